"""Bytes under a root, in a folder or on S3. Paths are relative, with forward slashes, and never globs."""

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

    def checksum(self, path: str) -> int | None:
        """A file's CRC-32, or None if it is not there."""
        data = self.read(path)
        return None if data is None else zlib.crc32(data)

    def move(self, file: str, target: str) -> None:
        if (data := self.read(file)) is not None:
            self.write(target, data)
            self.remove(file)

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """A file's bytes, or None if it is not there."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Write a file in place. Others may see it unfinished."""

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Make a file appear whole, unless it exists. True for the one writer that did."""

    @abstractmethod
    def replace(self, path: str, data: bytes) -> None:
        """Put a file in another's place at one stroke."""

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
