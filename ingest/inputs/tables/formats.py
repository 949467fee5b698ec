"""Reading a table from a file of any format, or from a Python object."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from attnlake.ingest import files
from attnlake.ingest.inputs import binary_files
from attnlake.ingest.inputs.cells import is_real, spelled
from attnlake.ingest.inputs.columns import matches
from attnlake.ingest.inputs.fields import as_text
from attnlake.ingest.inputs.tables.delimited import choose_delimiter, split
from attnlake.ingest.inputs.tables.header import find_table
from attnlake.ingest.inputs.tables.objects import table_of
from attnlake.ingest.inputs.tables.table import InputTable, TableRequest
from attnlake.ingest.study.options import NO_DELIMITER
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import abridge, suggest


def read_table(source: Any, request: TableRequest) -> InputTable:
    """Return the table in a file, a folder or a Python object."""
    try:
        if isinstance(source, str | Path):
            return _read_file(Path(source), request)
        return table_of(source, request)
    except RecursionError as error:
        raise AttnlakeError(files.TOO_DEEP) from error


def _read_file(path: Path, request: TableRequest) -> InputTable:
    suffix, options = files.suffix_of(path), request.options
    if suffix in files.ARROW or path.is_dir():
        return table_of(binary_files.read_arrow(path), request)
    if suffix in files.PARQUET:
        return table_of(binary_files.read_parquet(path), request)
    if suffix in files.JSON:
        return table_of(files.read_json(path, options.encoding, request.of_numbers), request)
    if suffix in (".npy", ".npz", ".mat"):
        return table_of(_chosen_arrays(binary_files.read_arrays(path, suffix), request), request)
    if suffix in (*files.WORKBOOKS, ".xls", ".ods"):  # The last two are refused, with the fix.
        return _chosen_sheet(binary_files.read_sheets(path), request)
    if suffix in (".ts", ".tsf"):
        return _series_archive(_lines(path, request).str.strip_chars())
    return _delimited(path, request, is_prose=suffix == ".txt" and not request.of_numbers)


def _lines(path: Path, request: TableRequest) -> pl.Series:
    data = files.read_text(path, request.options.encoding, request.of_numbers).encode()
    return pl.read_lines(data or b"\n").to_series()


def _delimited(path: Path, request: TableRequest, is_prose: bool) -> InputTable:
    """Read a text file. Prose has one text a line, unless it has tabs or a header, or columns are named."""
    lines, options = _lines(path, request), request.options
    declared = re.fullmatch(r'(?i)"?sep=(.)"?', lines[0])
    skipped = max(options.skip_rows, bool(declared))
    lines = lines[skipped:]
    first_line = "".join(lines.head(1))
    marks = "\t;|, " if request.of_numbers else "\t;|,"
    if is_prose and not (request.named or request.count_in(re.split(r"[,;|](?! )", first_line))):
        marks = "\t"
    mark = options.delimiter or (declared[1] if declared else choose_delimiter(lines, request, marks))
    if is_prose and mark == NO_DELIMITER and not options.header:
        if not options.delimiter and first_line.startswith('{"') and first_line.endswith("}"):
            raise AttnlakeError("Its lines look like JSON. Name it .jsonl, or else pass --delimiter none.")
        places = lines.str.contains(r"\S").arg_true().to_numpy()
        return InputTable(["1"], [lines[places]], places + skipped + 1, named=False, unit="line")
    if request.of_numbers and mark == " ":
        lines = lines.str.strip_chars().str.replace_all(r"[ \t]{2,}|\t", " ")
    elif request.of_numbers and mark == NO_DELIMITER and (lines == '""').any():
        lines = lines.replace('""', "NA")  # This is how pandas writes a gap in a lone column.
    grid, line_numbers = split(lines, mark, options.quote, is_text=not request.of_numbers)
    del lines
    line_numbers += skipped + 1
    return find_table(grid, line_numbers, mark, request)


def _series_archive(lines: pl.Series) -> InputTable:
    """Read a Monash or sktime file, which has a line for each series, with colons between its parts."""
    start = lines.str.to_lowercase().index_of("@data") or 0
    settings, places = "\n".join(lines[:start]), lines.str.contains("^[^#@%]").arg_true()
    before = re.findall(r"(?im)^@attribute\s+(\S+)", settings)
    after = ["label"] if re.search(r"(?i)@(class|target)label\s+true", settings) else []
    parts = lines[places].str.split(":")
    count = len(parts[0]) - len(before) - len(after) if parts.list.len().n_unique() == 1 else 0
    if not start or count < 1 or re.search(r"(?i)@timestamps\s+true", settings):
        raise AttnlakeError(
            "It needs a line `@data`, and then plain values as its header says. Save it as CSV."
        )
    values = [f"dimension {index + 1}" for index in range(count)] if count > 1 else ["values"]
    columns: list[Any] = [parts.list.get(index) for index in range(len(parts[0]))]
    for index in range(len(before), len(before) + count):
        columns[index] = columns[index].str.split(",").list.eval(pl.element().str.strip_chars())
    return InputTable([*before, *values, *after], columns, places.to_numpy() + 1, unit="line", delimiter=",")


def _chosen_sheet(sheets: dict[str, binary_files.SheetCells], request: TableRequest) -> InputTable:
    """Read the sheet that --sheet names, or else the only one that has numbers or a wanted name."""
    name, spell = request.options.sheet, spelled if request.of_numbers else as_text
    filled = [cells for title, cells in sheets.items() if cells and (not name or matches([title], name))]
    with_numbers = [cells for cells in filled if request.of_numbers and any(map(is_real, cells.values()))]
    with_names = [cells for cells in filled if request.count_in([*map(str, cells.values())][:2000])]
    if len(found := with_numbers or with_names or filled) != 1:
        raise AttnlakeError(f"Pick a sheet that has data with --sheet. {suggest(name or '', sheets)}")
    [cells] = found
    rows, columns = range(request.options.skip_rows + 1, max(cells)[0] + 1), sorted({at for _, at in cells})
    if len(rows) * len(columns) > max(10**6, 100 * len(cells)):
        raise AttnlakeError(
            f"It reaches row {rows[-1]:,} and column {columns[-1] + 1:,}, though only {len(cells):,} cells "
            "hold anything. Delete any stray cell there."
        )
    texts = [[spell(cells.get((row, column))) or "" for column in columns] for row in rows]
    return find_table(pl.Series(texts, dtype=pl.List(pl.String)), np.array(rows), None, request)


def _chosen_arrays(arrays: dict[str, np.ndarray], request: TableRequest) -> Any:
    """Return one array, or several of one length as the columns of a table."""
    sheet = request.options.sheet
    arrays = {name: each.squeeze() for name, each in arrays.items() if each.size > 1 and each.nbytes}
    wanted = [name for name in arrays if (matches([name], sheet) if sheet else request.count_in([name]))]
    wanted = wanted or ([] if sheet else list(arrays))
    shapes = {arrays[name].shape for name in wanted}
    if all(wanted) and not sheet and len(shapes) == 1 and arrays[wanted[0]].ndim == 1:
        return {name: each for name, each in arrays.items() if each.shape in shapes}
    if len(wanted) != 1:
        listing = abridge((f"{name} ({' × '.join(map(str, arrays[name].shape))})" for name in arrays), 20)
        raise AttnlakeError(f"Pick one array of numbers with --sheet: {listing or 'it holds none'}.")
    return arrays[wanted[0]]
