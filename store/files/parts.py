"""These functions write, read and check a table's Parquet files, each of which holds one or many parts."""

import io
import secrets
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from attnlake.store.definitions.records import UNRECORDED, WHOLE, MadeBy, OwnerId, Part, Slot, TableFile
from attnlake.store.definitions.table import Table
from attnlake.store.definitions.tables import table_of
from attnlake.store.errors import DamageError
from attnlake.store.files.storage import Storage

PART_COLUMN = "_part"

_ROW_GROUP_BYTES = 2**18


@dataclass(frozen=True)
class NewPart:
    """One owner's rows of one table, before they are written. The fields are as in `Part` and `Slot`."""

    table: Table
    owner: OwnerId
    frame: pl.DataFrame
    covers: tuple[int, ...] = WHOLE
    version: str = "1"
    detail: str = ""
    replace: bool = False
    """If true, these rows replace stored rows even of the same version."""
    made_by: MadeBy = None

    @classmethod
    def copy_of(cls, part: Part, frame: pl.DataFrame) -> "NewPart":
        slot, made_by = part.slot, part.made_by or UNRECORDED
        return cls(table_of(slot), slot.owner, frame, part.covers, part.version, slot.detail, made_by=made_by)

    @property
    def slot(self) -> Slot:
        return self.table.slot(self.owner, self.detail)

    def only(self, covers: tuple[int, ...]) -> "NewPart":
        """Return this part with only the rows for the given values of the column that divides its table."""
        if covers == self.covers or self.table.covers is None:
            return self
        return replace(self, frame=self.frame.filter(pl.col(self.table.covers).is_in(covers)), covers=covers)


def write_parts(storage: Storage, path: str, new: Sequence[NewPart]) -> list[Part]:
    """Write parts of one table into one file, and return their records."""
    table, first = new[0].table, secrets.randbits(62)
    numbers = first + np.arange(len(new))
    frame = table.conform([part.owner for part in new], [part.frame for part in new])
    heights = [part.frame.height for part in new]
    frame = frame.with_columns(pl.Series(PART_COLUMN, np.repeat(numbers, heights)))
    buffer = io.BytesIO()
    if table.has_long_lists:
        # Row groups of about one n each let a query skip the other lengths; the floats would not compress.
        lengths = sum(len(part.covers) for part in new)
        groups = min(lengths, 1 + int(frame.estimated_size()) // _ROW_GROUP_BYTES)
        frame.write_parquet(buffer, compression="lz4", row_group_size=max(1, frame.height // groups))
    else:
        frame.write_parquet(buffer)
    data = buffer.getvalue()
    storage.write(path, data)
    file = TableFile(path, len(data), zlib.crc32(data), parts=len(new))
    return [
        Part(
            slot=part.slot,
            covers=part.covers,
            version=part.version,
            number=int(number),
            made_by=part.made_by,
            **file._asdict(),
        )
        for part, number in zip(new, numbers, strict=True)
    ]


def read_parts(storage: Storage, parts: Iterable[Part]) -> Iterator[tuple[Part, pl.DataFrame]]:
    """Yield each part with its rows, reading one file at a time."""
    files: dict[TableFile, list[Part]] = defaultdict(list)
    for part in parts:
        files[part.file].append(part)
    for file, wanted in files.items():
        rows = scan(storage, file)
        if wanted[0].number is None:
            yield wanted[0], rows.collect()
            continue
        frame = rows.filter(pl.col(PART_COLUMN).is_in([part.number for part in wanted])).collect()
        found = frame.partition_by(PART_COLUMN, include_key=False, as_dict=True)
        empty = frame.drop(PART_COLUMN).clear()
        yield from ((part, found.get((part.number,), empty)) for part in wanted)


def scan(storage: Storage, file: TableFile) -> pl.LazyFrame:
    """Check a file, and return all its rows, including those of parts that the catalog has dropped."""
    # From bytes: Polars would take `[1]` in a path for a glob and `model=x` for a column.
    return pl.scan_parquet(checked_bytes(file, storage.read(file.path)))


def check_files(storage: Storage, files: Collection[TableFile]) -> None:
    """Refuse any file whose checksum is wrong, since DuckDB would take a flipped bit for data."""
    with ThreadPoolExecutor(4) as pool:
        for file, crc in zip(files, pool.map(storage.checksum, [file.path for file in files]), strict=True):
            _check(file, crc)


def checked_bytes(file: TableFile, data: bytes | None) -> bytes:
    _check(file, None if data is None else zlib.crc32(data))
    return data or b""


def _check(file: TableFile, crc: int | None) -> None:
    if crc != file.crc:
        reason = "missing" if crc is None else "wrong checksum"
        raise DamageError.of(f"The table file {file.path}", reason, file.path)
