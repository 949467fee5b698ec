"""Any series file or array, as a table."""

import io
import math
import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from attnlake.ingest import files
from attnlake.ingest.inputs import cells, workbooks
from attnlake.ingest.inputs.columns import matches
from attnlake.ingest.inputs.series import lines
from attnlake.ingest.inputs.series.frames import table_of
from attnlake.ingest.inputs.series.layout import find_table
from attnlake.ingest.inputs.series.lines import Grid
from attnlake.ingest.inputs.series.table import SeriesTable, is_real, spelled
from attnlake.ingest.inputs.series.values import declared_codes
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import SeriesOptions
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge, suggest


def read_table(options: SeriesOptions) -> SeriesTable:
    source = options.series
    found = _read(Path(source), options) if isinstance(source, str | Path) else table_of(source, options.rows)
    if words := [code for code in declared_codes(options) if not cells.is_number(code)]:
        found = replace(found, cells=_as_gaps(found.cells, words))  # type: ignore[arg-type]
    return find_table(found, options) if isinstance(found, Grid) else found


def _read(path: Path, options: SeriesOptions) -> SeriesTable | Grid:
    suffix = files.suffix_of(path)
    files.refuse_unread(suffix)
    if suffix in files.WORKBOOKS:
        return _sheet(path, options.sheet, options.skip_rows)
    if suffix == ".tsf":
        return _monash(lines.read_lines(path))
    if suffix in files.PARQUET:
        data = files.read_parquet(path)
    elif suffix in files.JSON:
        data = files.read_json(path)
    elif suffix in (".npy", ".npz", ".mat"):
        data = _chosen_arrays(_matlab(path) if suffix == ".mat" else _numpy(path), options)
    else:
        return lines.split(lines.read_lines(path), options.skip_rows, options.decimal)
    return table_of(data, options.rows)


def _as_gaps(found: pl.DataFrame | pl.Series, words: list[str]) -> pl.DataFrame | pl.Series:
    gaps = dict.fromkeys(words, "NA")
    in_lists = pl.col(pl.List(pl.String)).list.eval(pl.element().replace(gaps))
    frame = pl.DataFrame(found).with_columns(pl.col(pl.String).replace(gaps), in_lists)
    return frame if isinstance(found, pl.DataFrame) else frame.to_series()


def _sheet(path: Path, name: str | None, skip: int) -> Grid:
    titles, sheets = workbooks.read_sheets(path, name)
    with_numbers = [sheet for sheet in sheets if any(is_real(cell) for row in sheet.rows for cell in row)]
    found = with_numbers or [sheet for sheet in sheets if sheet.rows]
    if len(found) != 1:
        raise AttnlakeError(f"Pick a sheet that has data with --sheet. {suggest(name or '', titles)}")
    texts = [[spelled(cell) or "" for cell in row] for row in found[0].rows]
    used = sorted({index for row in texts for index, cell in enumerate(row) if cell})
    found[0].check_not_too_sparse(len(used))
    rows = [[row[index] if index < len(row) else "" for index in used] for row in texts]
    values = [place for place, row in enumerate(rows) if len(row) == 1 and cells.is_number(row[0])]
    for place in range(values[0], values[-1]) if values else ():
        rows[place] = [rows[place][0] or "NA"]  # In a lone column, an empty cell is a gap.
    numbered = dict(list(enumerate(rows, 1))[skip:])
    comments = {line: row for line, row in numbered.items() if row and re.match(r"#+(\s|$)", row[0])}
    kept = {line: row for line, row in numbered.items() if line not in comments}
    return Grid(
        pl.Series(list(kept.values()), dtype=pl.List(pl.String)), np.array(list(kept), np.int32), comments
    )


def _monash(text: pl.Series) -> SeriesTable:
    """After `@data`, each line has its attributes and then its values, with colons between them."""
    text = text.str.strip_chars()
    start = text.str.to_lowercase().index_of("@data")
    if start is None:
        raise AttnlakeError("It has no line `@data`, as a .tsf file must. Check the file, or its suffix.")
    names = [*text[:start].str.extract(r"(?i)^@attribute\s+(\S+)").drop_nulls(), "values"]
    places = text.str.contains("^[^#]").arg_true()
    places = places.filter(places > start)
    parts = text[places].str.split(":")
    if places.is_empty() or (odd := places.filter(parts.list.len() != len(names))).len():
        where = f"Line {odd[0] + 1}" if len(places) else "It"
        raise AttnlakeError(f"{where} does not hold {':'.join(names)}. Mend it, or download the file again.")
    columns = [parts.list.get(index) for index in range(len(names) - 1)]
    columns.append(parts.list.last().str.split(",").list.eval(pl.element().str.strip_chars()))
    frame = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    return SeriesTable(names, frame, places.to_numpy() + 1, delimiter=",")


def _numpy(path: Path) -> dict[str, np.ndarray]:
    try:
        if files.suffix_of(path) == ".npy":
            return {"": np.lib.format.read_array(io.BytesIO(files.read_bytes(path)))}
        return dict(np.load(files.read_archive(path)))
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise AttnlakeError("It is no whole file of plain arrays. Save numbers with numpy.save.") from error


def _matlab(path: Path) -> dict[str, np.ndarray]:
    from scipy.io import loadmat, matlab, whosmat

    data = files.read_bytes(path)
    try:
        listing = whosmat(io.BytesIO(data))
        shapes = {
            name: shape for name, shape, kind in listing if re.fullmatch(r"double|single|u?int\d+", kind)
        }
        files.check_size(path, 8 * sum(map(math.prod, shapes.values())))
        arrays = loadmat(io.BytesIO(data), variable_names=list(shapes))
    except (
        matlab.MatReadError,
        NotImplementedError,
        ValueError,
        TypeError,
        IndexError,
        OSError,
        zlib.error,
    ) as error:
        raise AttnlakeError(
            "It is no whole MATLAB file of version 7 or earlier. Save it with -v7."
        ) from error
    return {name: arrays[name] for name in shapes}


def _chosen_arrays(arrays: dict[str, Any], options: SeriesOptions) -> Any:
    """One array, or several of one length as the columns of a table."""
    arrays = {name: array for name, array in arrays.items() if np.size(array) > 1 or len(arrays) == 1}
    arrays = {name: array for name, array in arrays.items() if array.nbytes}  # An empty one can be vast.
    names = list(arrays)
    if not names:
        raise AttnlakeError("It holds no array of numbers. Save the series as one.")
    if options.sheet:
        if not (found := matches(names, options.sheet)):
            raise AttnlakeError(f"It has no array {options.sheet!r}. {suggest(options.sheet, names)}")
        return arrays[names[found[0]]]
    vectors = {name: array.ravel() for name, array in arrays.items() if name and array.squeeze().ndim == 1}
    vectors = {name: array for name, array in vectors.items() if not array.dtype.names}
    asked = [part for name in listed(options.column or ()) for part in str(name).split(",")]
    named = [names[index] for part in asked for index in matches(names, part)] or names
    if all(name in vectors for name in named) and len({len(vectors[name]) for name in named}) == 1:
        columns = {name: array for name, array in vectors.items() if len(array) == len(vectors[named[0]])}
        return pl.DataFrame({name: table_of(array, False).column(0) for name, array in columns.items()})
    if len(arrays) > 1:
        shapes = (f"{name} ({' × '.join(map(str, array.shape))})" for name, array in arrays.items())
        raise AttnlakeError(f"It holds several arrays. Pick one with --sheet: {abridge(shapes, most=20)}.")
    return arrays[names[0]]
