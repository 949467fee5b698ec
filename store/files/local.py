"""A lake in a folder."""

import contextlib
import errno
import os
import shutil
from pathlib import Path

from attnlake.store.errors import AttnlakeError
from attnlake.store.files import paths
from attnlake.store.files.storage import FileInfo, Storage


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
        draft, target = paths.scratch_file(), self.folder / path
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
