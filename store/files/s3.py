"""A lake in an S3 bucket."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from attnlake.store.errors import AttnlakeError
from attnlake.store.files.storage import FileInfo, Storage


class S3Storage(Storage):
    def __init__(self, url: str) -> None:
        try:
            import s3fs
        except ImportError as error:
            raise AttnlakeError("A lake on S3 needs the s3 extra: pip install '.[s3]'.") from error
        self.location = url.rstrip("/")
        self.filesystem = s3fs.S3FileSystem(use_listings_cache=False)

    def read(self, path: str) -> bytes | None:
        from botocore.exceptions import BotoCoreError

        try:
            return bytes(self.filesystem.cat_file(self.url(path)))
        except FileNotFoundError:
            return None
        except (BotoCoreError, PermissionError) as error:
            raise AttnlakeError(
                f"Cannot read {self.location}: {error}. "
                "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_PROFILE and AWS_ENDPOINT_URL."
            ) from error

    def read_many(self, paths: list[str]) -> list[bytes | None]:
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.read, paths))

    def write(self, path: str, data: bytes) -> FileInfo:
        self.filesystem.pipe_file(self.url(path), data)
        return _describe_object(self.filesystem.info(self.url(path)))

    def create(self, path: str, data: bytes) -> bool:
        try:
            self.filesystem.pipe_file(self.url(path), data, mode="create")
        except OSError:
            # Servers differ in how they refuse the loser of a conditional write.
            if self.read(path) is None:
                raise
            return False
        return True

    def names(self, folder: str) -> list[str]:
        try:
            return [name.rstrip("/").rsplit("/", 1)[-1] for name in self.filesystem.ls(self.url(folder))]
        except FileNotFoundError as error:
            if not self.filesystem.exists(bucket := self.location.split("/")[2]):
                raise AttnlakeError(
                    f"There is no bucket {bucket!r}. Check its name, or create it."
                ) from error
            return []

    def files(self, path: str) -> dict[str, FileInfo]:
        root = len(self.location.removeprefix("s3://")) + 1
        found = self.filesystem.find(self.url(path), detail=True)
        return {name[root:]: _describe_object(info) for name, info in found.items() if info["type"] == "file"}

    def remove(self, path: str) -> None:
        for file in self.files(path):
            self.filesystem.rm_file(self.url(file))

    def flush(self, folder: str) -> None:
        """An object is durable once it is written."""


def _describe_object(info: dict[str, Any]) -> FileInfo:
    return FileInfo(info["size"], info["LastModified"].timestamp(), info["ETag"])
