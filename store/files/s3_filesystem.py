"""The s3fs filesystem through which every request to S3 goes, those of Zarr and DuckDB too.

s3fs reports a fault in the credentials as one of many errors, of which some look like a bad path and some
like damaged data. This module gives each fault its true cause and its fix.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import BotoCoreError, HTTPClientError
from botocore.exceptions import ConnectionError as NoConnectionError
from s3fs import S3FileSystem

from attnlake.store.errors import AttnlakeError

CHECK_SETTINGS = (
    "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_PROFILE and AWS_ENDPOINT_URL."
)

_EXPIRED = (
    "The S3 credentials have expired. Renew them, for example with `aws sso login` or a new "
    "AWS_SESSION_TOKEN. Finished work is kept: run the same command again."
)
_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
_REJECTED_CODES = {
    "AuthorizationHeaderMalformed",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidIdentityToken",
    "InvalidSecurity",
    "InvalidToken",
    "InvalidTokenId",
    "SignatureDoesNotMatch",
}


class ExplainingS3FileSystem(S3FileSystem):  # type: ignore[misc]
    """An S3 filesystem that explains its faults. A denied write is a `PermissionError`, as on a disk."""

    async def _call_s3(self, method: str, *arguments: Any, **options: Any) -> Any:
        with _explaining_faults():
            try:
                return await super()._call_s3(method, *arguments, **options)
            except OSError as error:
                if method == "head_object" and error_code(error) in ("400", "403"):
                    # An answer to HEAD has no body, and so gives no reason. The answer to GET does.
                    answer = await super()._call_s3("get_object", *arguments, **options)
                    answer["Body"].close()
                raise

    async def _lsdir(self, *arguments: Any, **options: Any) -> Any:
        with _explaining_faults():  # Older releases of s3fs list a folder without `_call_s3`.
            return await super()._lsdir(*arguments, **options)


def error_code(error: BaseException) -> str:
    """Return the server's name for the error, such as `NoSuchBucket`, or an empty string if it gave none."""
    while error.__cause__ and not hasattr(error, "response"):
        error = error.__cause__
    response = getattr(error, "response", None) or {}
    return str(response.get("Error", {}).get("Code", ""))


@contextmanager
def _explaining_faults() -> Iterator[None]:
    try:
        yield
    except (NoConnectionError, HTTPClientError) as error:
        raise AttnlakeError(
            f"The S3 server cannot be reached ({error}). Check the network and AWS_ENDPOINT_URL."
        ) from error
    except BotoCoreError as error:
        raise AttnlakeError(f"No request can be made to S3 ({error}). {CHECK_SETTINGS}") from error
    except RuntimeError as error:
        if "credentials are still expired" in str(error):  # botocore has no class for this error.
            raise AttnlakeError(_EXPIRED) from error
        raise
    except OSError as error:
        code = error_code(error)
        if code in _EXPIRED_CODES:
            raise AttnlakeError(_EXPIRED) from error
        if code in _REJECTED_CODES:
            raise AttnlakeError(
                f"The S3 server rejects the credentials ({code}). {CHECK_SETTINGS}"
            ) from error
        if code == "RequestTimeTooSkewed":
            raise AttnlakeError(
                "The S3 server rejects the credentials, because this machine's clock is wrong. Set the clock."
            ) from error
        if code in ("AccessDenied", "403"):
            raise PermissionError("The S3 server denies these credentials access") from error
        raise
