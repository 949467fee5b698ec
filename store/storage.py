"""Bytes under a root, in a folder or on S3. Paths are relative, with forward slashes, and never globs."""

import contextlib
import errno
import os
import shutil
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from attnlake.store import layout
from attnlake.store.errors import AttnlakeError


class FileInfo(NamedTuple):
    size: int
    modified: float
    stamp: str
    """Changes whenever the file is rewritten."""


class Storage(ABC):
    location: str
    folder: Path | None = None
    """The root, if it is on a mounted disk."""
    filesystem: Any = None
    """The fsspec filesystem that other libraries must read through, if it is not."""

    def url(self, path: str) -> str:
        return f"{self.location}/{path}"

    @property
    def writable(self) -> bool:
        return True

    def read_many(self, paths: list[str]) -> list[bytes | None]:
        return [self.read(path) for path in paths]

    def copy(self, file: str, target: str) -> None:
        self.write(target, self.read(file) or b"")

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """A file's bytes, or None if it is not there."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> FileInfo:
        """Write a file in place. Others may see it unfinished."""

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Make a file appear whole, unless it exists. True for the one writer that did."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What lies directly in a folder."""

    @abstractmethod
    def files(self, path: str) -> dict[str, FileInfo]:
        """Every file at or below a path."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file or a whole folder, if it is there."""

    @abstractmethod
    def flush(self, folder: str) -> None:
        """Make the files that another library wrote below a folder survive a power cut."""


class LocalStorage(Storage):
    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.location = str(self.folder)

    @property
    def writable(self) -> bool:
        # The mode bits too, since root may write where the owner meant no one to.
        return os.access(self.folder, os.W_OK) and bool(self.folder.stat().st_mode & 0o222)

    def read(self, path: str) -> bytes | None:
        try:
            return (self.folder / path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, path: str, data: bytes) -> FileInfo:
        target = self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        return _describe(target)

    def create(self, path: str, data: bytes) -> bool:
        draft, target = layout.scratch_file(), self.folder / path
        try:
            self.write(draft, data)
            target.parent.mkdir(exist_ok=True)
            os.link(self.folder / draft, target)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):
                raise
            raise AttnlakeError(
                f"The disk under {self.location} has no hard links, which commits need. "
                "Put the lake on another disk."
            ) from error
        finally:
            self.remove(draft)
        return True

    def copy(self, file: str, target: str) -> None:
        (self.folder / target).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            os.link(self.folder / file, self.folder / target)

    def names(self, folder: str) -> list[str]:
        try:
            return [child.name for child in (self.folder / folder).iterdir()]
        except FileNotFoundError:
            return []

    def files(self, path: str) -> dict[str, FileInfo]:
        top = self.folder / path
        found = {}
        below = (Path(parent, name) for parent, _, names in os.walk(top) for name in names)
        for file in [top] if top.is_file() else below:
            with contextlib.suppress(FileNotFoundError):  # Another writer has just dropped it.
                found[file.as_posix()[len(self.location) + 1 :]] = _describe(file)
        return found

    def remove(self, path: str) -> None:
        target = self.folder / path
        if target.is_dir():
            shutil.rmtree(target, ignore_errors=True)
        else:
            target.unlink(missing_ok=True)

    def flush(self, folder: str) -> None:
        for path in self.files(folder):
            with (self.folder / path).open("r+b") as file:
                os.fsync(file.fileno())


def _describe(file: Path) -> FileInfo:
    stat = file.stat()
    return FileInfo(stat.st_size, stat.st_mtime, str(stat.st_mtime_ns))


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


def open_storage(location: str | os.PathLike[str]) -> Storage:
    text = os.fspath(location)
    if text.startswith("s3://"):
        return S3Storage(text)
    if "://" in text or not text:
        raise AttnlakeError(f"{text!r} is no place for a lake. Give a folder or s3://bucket/path.")
    return LocalStorage(Path(text))
