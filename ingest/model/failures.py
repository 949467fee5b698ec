"""Turning whatever the hub or transformers raises, while fetching or loading, into its cause and fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from attnlake.store.errors import AttnlakeError


class DtypeError(AttnlakeError):
    """A model cannot run in the dtype that it was given, though it may in another."""


@contextmanager
def explaining_failures(location: str) -> Iterator[None]:
    try:
        yield
    except AttnlakeError:
        raise
    except Exception as error:
        raise AttnlakeError(_explain(location, error)) from error


def _explain(location: str, error: BaseException) -> str:
    from huggingface_hub import errors

    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(link, kinds) for link in chain)

    statuses = {link.response.status_code for link in chain if isinstance(link, errors.HfHubHTTPError)}
    if caused_by(errors.GatedRepoError):
        return (
            f"{location} is gated. Accept its terms at https://huggingface.co/{location} and run "
            "`hf auth login`, or choose an open model such as HuggingFaceTB/SmolLM3-3B-Base with --model."
        )
    if caused_by(errors.RevisionNotFoundError):
        return f"{location} has no such revision. Check --revision against its branches and tags."
    if caused_by(errors.RepositoryNotFoundError, errors.HFValidationError) or statuses & {401, 403, 404}:
        return (
            f"{location!r} is not a folder, and the hub has no such model that you may read. "
            "Check the spelling, and any --revision. If it is private or gated, get access and run "
            "`hf auth login`."
        )
    broke_off = any(type(link).__module__.startswith("httpx") for link in chain)
    if broke_off or caused_by(errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled):
        return (
            f"{location} is not downloaded, and the hub cannot be reached. "
            "Check the network and HF_HUB_OFFLINE, or give --model a folder."
        )
    if caused_by(ImportError):
        return f"{location} needs a package that is not installed: {first_line(error)}"
    if "trust_remote_code" in str(error):
        return f"{location} runs code of its own. Read that code, then pass --trust-remote-code."
    return (
        f"{location} cannot be loaded: {first_line(error)} Check that it is a whole transformers checkpoint."
    )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]
