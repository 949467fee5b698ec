"""Opening binary formats with their libraries, without letting a small file fill the memory."""

import io
import math
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from attnlake.ingest.files import check_size, read_bytes
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge

SheetCells = dict[tuple[int, int], Any]
"""The filled cells of a sheet, by their row from 1 and their column from 0."""

_BROKEN = (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, ValueError, TypeError, EOFError)


def read_parquet(path: Path) -> pl.DataFrame:
    from pyarrow import ArrowException, parquet

    data = read_bytes(path)
    try:
        about = parquet.read_metadata(io.BytesIO(data))
        groups = [about.row_group(index) for index in range(about.num_row_groups)]
        # Repeated values take next to no room, even before they are compressed.
        cells = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        check_size(path, max(sum(group.total_byte_size for group in groups), 4 * cells))
        frame = pl.read_parquet(data)
    except (pl.exceptions.PolarsError, ArrowException, OSError) as error:
        raise AttnlakeError(f"{path} is not a whole Parquet file. Save or copy it again.") from error
    # A repeated text is still held only once. The 8 bytes that any cell may take were counted above.
    categories = frame.select(pl.col(pl.Categorical, pl.Enum).cat.len_bytes().cast(pl.Int64))
    size = int(frame.estimated_size()) + sum(int(column.sum()) for column in categories)
    check_size(path, size - 8 * cells)
    return frame


def read_arrow(path: Path) -> pl.DataFrame:
    """Return the rows of an Arrow file or stream, or of a folder that Hugging Face `datasets` has saved."""
    if (path / "dataset_dict.json").is_file():
        splits = abridge(sorted(str(each.parent) for each in path.glob("*/state.json")))
        raise AttnlakeError(f"{path} holds several splits. Name the folder of one: {splits}.")
    parts = sorted(path.glob("data-*.arrow")) if path.is_dir() else [path]
    check_size(path, sum(part.stat().st_size for part in parts if part.exists()), "is")
    try:
        frame = pl.concat(
            pl.read_ipc(data) if data.startswith(b"ARROW1") else pl.read_ipc_stream(data)
            for data in map(read_bytes, parts)
        )
    except (pl.exceptions.PolarsError, OSError, ValueError) as error:
        raise AttnlakeError(
            f"{path} is no whole Arrow file, and no folder saved by `datasets`. Check it."
        ) from error
    check_size(path, int(frame.estimated_size()))
    return frame


def read_arrays(path: Path, suffix: str) -> dict[str, np.ndarray]:
    """Return the arrays of a NumPy or MATLAB file. The one array of an `.npy` file has an empty name."""
    from scipy.io import loadmat, matlab, whosmat

    try:
        if suffix == ".npy":
            return {"": np.lib.format.read_array(io.BytesIO(read_bytes(path)))}
        if suffix == ".npz":
            return dict(np.load(_archive(path)))
        file = io.BytesIO(read_bytes(path))
        shapes = {name: shape for name, shape, kind in whosmat(file) if re.match("double|single|u?int", kind)}
        check_size(path, 8 * sum(map(math.prod, shapes.values())))
        return {name: loadmat(file, variable_names=[name])[name] for name in shapes}
    except (*_BROKEN, MemoryError, matlab.MatReadError, NotImplementedError, OSError) as error:
        raise AttnlakeError("It is no whole file of arrays. Use numpy.save, or MATLAB's -v7.") from error


def read_sheets(path: Path) -> dict[str, SheetCells]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    sheets: dict[str, SheetCells] = {}
    size = 0
    try:
        for sheet in openpyxl.load_workbook(_archive(path), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # The size that a file declares can be wrong.
            cells = sheets[sheet.title] = {}
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                size += 64 + 8 * len(row) + sum(len(cell) for cell in row if isinstance(cell, str))
                check_size(path, size)
                for column, cell in enumerate(row):
                    if isinstance(cell, str) and cell:
                        cells[number, column] = unescape(cell).replace("\r\n", "\n")
                    elif cell not in (None, ""):
                        cells[number, column] = cell
    except _BROKEN as error:
        raise AttnlakeError("It is no whole xlsx workbook. Save it again, as xlsx or CSV.") from error
    return sheets


def _archive(path: Path) -> io.BytesIO:
    """Return the bytes of a file that is a zip archive inside, as xlsx and npz files are."""
    data = io.BytesIO(read_bytes(path))
    with zipfile.ZipFile(data) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    data.seek(0)
    return data
