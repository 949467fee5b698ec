"""The storage of a lake in a folder."""

import contextlib
import errno
import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

from attnlake.store.errors import AttnlakeError
from attnlake.store.files import paths
from attnlake.store.files.storage import FileInfo, Storage

_NO_LINKS = {errno.EPERM, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.EXDEV}
"""The error codes by which file systems say that they have no hard links."""


class LocalStorage(Storage):
    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.location = str(self.folder)

    def inside(self, path: str) -> Path:
        """Return a file's full path. Refuse a path that leads through a link or out of the lake."""
        target = self.folder / path
        if not target.is_relative_to(self.folder) or os.path.realpath(target) != str(target):
            raise _link_error(target)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            _describe(target)
        return target

    def url(self, path: str) -> str:
        self.inside(path)
        return super().url(path)

    @property
    def writable(self) -> bool:
        # Check the mode bits too, since root can write to a folder that was meant to be read-only.
        return os.access(self.folder, os.W_OK) and bool(self.folder.stat().st_mode & 0o222)

    def read(self, path: str) -> bytes | None:
        try:
            return self.inside(path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def checksum(self, path: str) -> int | None:
        """Compute a file's CRC-32 in blocks that fit the processor's cache. A missing file gives None."""
        crc = 0
        try:
            with self.inside(path).open("rb", buffering=0) as file:
                block = memoryview(bytearray(min(2**19, os.fstat(file.fileno()).st_size)))
                while size := file.readinto(block):
                    crc = zlib.crc32(block[:size], crc)
        except FileNotFoundError:
            return None
        return crc

    def write(self, path: str, data: bytes) -> None:
        target = self.inside(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def create(self, path: str, data: bytes) -> bool:
        with self._temporary_file(path, data) as temporary:
            try:
                os.link(temporary, self.inside(path))
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in _NO_LINKS:
                    raise
                raise AttnlakeError(
                    f"The disk under {self.location} has no hard links, which commits need. "
                    "Put the lake on another disk."
                ) from error
        return True

    def replace(self, path: str, data: bytes) -> None:
        with self._temporary_file(path, data) as temporary:
            temporary.replace(self.inside(path))

    def move(self, file: str, target: str) -> None:
        self.inside(target).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            self.inside(file).replace(self.inside(target))

    def names(self, folder: str) -> list[str]:
        try:
            return [child.name for child in self.inside(folder).iterdir()]
        except FileNotFoundError:
            return []

    def files(self, path: str) -> dict[str, FileInfo]:
        top = self.inside(path)
        found = {}
        below = (Path(parent, name) for parent, folders, names in os.walk(top) for name in (*folders, *names))
        for file in [top] if top.is_file() else below:
            with contextlib.suppress(FileNotFoundError):  # Another writer has just dropped it.
                if info := _describe(file):
                    found[file.as_posix()[len(self.location) + 1 :]] = info
        return found

    def remove(self, path: str) -> None:
        target = self.inside(path)
        if target.is_dir():
            shutil.rmtree(target, ignore_errors=True)
        else:
            target.unlink(missing_ok=True)

    def flush(self, folder: str) -> None:
        for path in self.files(folder):
            with self.inside(path).open("r+b") as file:
                os.fsync(file.fileno())

    @contextlib.contextmanager
    def _temporary_file(self, path: str, data: bytes) -> Iterator[Path]:
        temporary = paths.temporary_beside(path)
        try:
            self.write(temporary, data)
            yield self.inside(temporary)
        finally:
            self.remove(temporary)


def _describe(file: Path) -> FileInfo | None:
    """Return None for a folder, and refuse whatever is neither a file nor a folder."""
    found = file.lstat()
    if stat.S_ISDIR(found.st_mode):
        return None
    if not stat.S_ISREG(found.st_mode):
        raise _link_error(file)
    return FileInfo(found.st_size, found.st_mtime)


def _link_error(path: Path) -> AttnlakeError:
    return AttnlakeError(
        f"{path} is a symbolic link or a special file, or lies behind one. It could lead out of the lake, so "
        "attnlake does not follow it. Delete it or, if it is your own, put what it points to in its place."
    )
