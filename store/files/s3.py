"""The storage of a lake in an S3 bucket."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from attnlake.store.errors import AttnlakeError
from attnlake.store.files.s3_filesystem import CHECK_SETTINGS, ExplainingS3FileSystem, error_code
from attnlake.store.files.storage import FileInfo, Storage

_PAUSES = [0.05 * 2**attempt for attempt in range(8)]


class S3Storage(Storage):
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self.filesystem = ExplainingS3FileSystem(use_listings_cache=False)

    def read(self, path: str) -> bytes | None:
        try:
            return bytes(self.filesystem.cat_file(self.url(path)))
        except FileNotFoundError:
            return None
        except PermissionError as error:
            raise AttnlakeError(f"Cannot read {self.location}. {error}. {CHECK_SETTINGS}") from error

    def read_many(self, paths: list[str]) -> list[bytes | None]:
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.read, paths))

    def write(self, path: str, data: bytes) -> None:
        self.filesystem.pipe_file(self.url(path), data)

    def replace(self, path: str, data: bytes) -> None:
        self.write(path, data)

    def create(self, path: str, data: bytes) -> bool:
        """Create a file unless it exists. A file that holds exactly these bytes counts as this writer's."""
        for pause in _PAUSES:
            try:
                self.filesystem.pipe_file(self.url(path), data, mode="create")
            except (OSError, AttnlakeError) as error:
                # No error tells who won. Servers differ in how they refuse the loser, and a write that
                # landed may be answered with a 500, or be sent again by the client and then refused.
                if (stored := self.read(path)) is not None:
                    return stored == data
                # After this error, another write of the same key was in flight, and neither may have won.
                if error_code(error) != "ConditionalRequestConflict":
                    raise
                time.sleep(pause * random.random())
            else:
                return True
        raise AttnlakeError(
            f"Writers keep colliding on {self.url(path)}. Finished work is kept: run the same command again."
        )

    def names(self, folder: str) -> list[str]:
        inside = self.url(folder).removeprefix("s3://").rstrip("/")
        try:
            # A folder that was made in a console is an empty object, which lists as itself.
            listed = {name.rstrip("/") for name in self.filesystem.ls(self.url(folder))} - {inside}
            return [name.rsplit("/", 1)[-1] for name in listed]
        except FileNotFoundError as error:
            if error_code(error) == "NoSuchBucket":
                message = f"There is no bucket {self.location.split('/')[2]!r}. Check its name, or create it."
                raise AttnlakeError(message) from error
            return []

    def files(self, path: str) -> dict[str, FileInfo]:
        root = len(self.location.removeprefix("s3://")) + 1
        found = self.filesystem.find(self.url(path), detail=True)
        files = {name[root:]: info for name, info in found.items() if info["type"] == "file"}
        return {key: FileInfo(info["size"], info["LastModified"].timestamp()) for key, info in files.items()}

    def remove(self, path: str) -> None:
        for file in self.files(path):
            self.filesystem.rm_file(self.url(file))

    def flush(self, folder: str) -> None:
        """Do nothing, since an object is durable once it is written."""
