"""A table's Parquet files."""

import io
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from attnlake.store.definitions.records import WHOLE, OwnerId, Part, Slot
from attnlake.store.definitions.tables import Table
from attnlake.store.errors import DamageError
from attnlake.store.files import paths
from attnlake.store.files.storage import Storage

SMALL_FILE = 2**20


@dataclass(frozen=True)
class NewPart:
    """One owner's rows, on their way into a table."""

    table: Table
    owner: OwnerId
    frame: pl.DataFrame
    covers: tuple[int, ...] = WHOLE
    version: str = "1"
    detail: str = ""
    replace: bool = False
    """Take the place of rows that are already there, even from the same version."""

    @property
    def slot(self) -> Slot:
        return self.table.slot(self.owner, self.detail)

    def rows(self, covers: tuple[int, ...]) -> pl.DataFrame:
        """Those of some of the values that it covers, as they are stored."""
        frame = self.table.conform(self.owner, self.frame)
        if self.table.covers is None:
            return frame
        return frame.filter(pl.col(self.table.covers).is_in(covers))


def write_part(storage: Storage, file: str, new: NewPart, covers: tuple[int, ...]) -> Part:
    frame, buffer = new.rows(covers), io.BytesIO()
    if new.table.is_bulky:
        # A row group for each n lets a query skip the other lengths; the floats would not compress.
        frame.write_parquet(buffer, compression="lz4", row_group_size=max(1, frame.height // len(covers)))
    else:
        frame.write_parquet(buffer)
    data = buffer.getvalue()
    stamp = storage.write(file, data).stamp
    return Part(
        slot=new.slot,
        covers=covers,
        version=new.version,
        path=file,
        size=len(data),
        crc=zlib.crc32(data),
        stamp=stamp,
    )


def read_part(storage: Storage, part: Part) -> pl.DataFrame:
    # From bytes: Polars would take `[1]` in a path for a glob and `model=x` for a column.
    return pl.read_parquet(checked(part, storage.read(part.path)))


def check_parts(storage: Storage, parts: Iterable[Part]) -> None:
    """Checksum the files that SQL is about to read, since DuckDB would take a flipped bit for data.

    A large or remote file is passed over if it still has the size and stamp it was written with.
    """
    files = storage.files(paths.TABLES)
    for part in parts:
        info = files.get(part.path)
        untouched = info is not None and (info.size, info.stamp) == (part.size, part.stamp)
        if not untouched or (storage.folder and part.size <= SMALL_FILE):
            checked(part, storage.read(part.path))


def checked(part: Part, data: bytes | None) -> bytes:
    if data is not None and zlib.crc32(data) == part.crc:
        return data
    owner = f"capture {part.slot.capture}" if part.slot.capture else part.slot.owner
    raise DamageError.of(
        f"The table file {part.path} of {owner}", "missing" if data is None else "wrong checksum"
    )
