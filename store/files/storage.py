"""The interface to a lake's files, in a folder or on S3. Paths are relative, use `/`, and are never globs."""

import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple


class FileInfo(NamedTuple):
    size: int
    modified: float


class Storage(ABC):
    location: str
    folder: Path | None = None
    """The lake's folder, or None if the lake is not on a mounted disk."""
    filesystem: Any = None
    """The fsspec filesystem that other libraries must read through, or None if the lake is in a folder."""

    def url(self, path: str) -> str:
        return f"{self.location}/{path}"

    @property
    def writable(self) -> bool:
        return True

    def read_many(self, paths: list[str]) -> list[bytes | None]:
        return [self.read(path) for path in paths]

    def checksum(self, path: str) -> int | None:
        """Return a file's CRC-32, or None if the file is missing."""
        data = self.read(path)
        return None if data is None else zlib.crc32(data)

    def move(self, file: str, target: str) -> None:
        if (data := self.read(file)) is not None:
            self.write(target, data)
            self.remove(file)

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """Return a file's bytes, or None if the file is missing."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Write a file in place. Other processes may see it unfinished."""

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Create a file atomically unless it exists, and return whether this call created it."""

    @abstractmethod
    def replace(self, path: str, data: bytes) -> None:
        """Write a file atomically, replacing any file of that name."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """List the names of the files and folders directly inside a folder."""

    @abstractmethod
    def files(self, path: str) -> dict[str, FileInfo]:
        """Return every file at or below a path."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file or a whole folder, if it is there."""

    @abstractmethod
    def flush(self, folder: str) -> None:
        """Make the files that another library wrote below a folder survive a power cut."""
