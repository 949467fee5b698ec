"""Splitting a text file into cells. DuckDB parses a file that has quoted cells, and Polars any other."""

import re
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from attnlake.ingest.files import check_cells
from attnlake.ingest.inputs.cells import is_number
from attnlake.ingest.inputs.tables.table import Indices, TableRequest, in_pieces, some_of
from attnlake.ingest.study.options import NO_DELIMITER
from attnlake.store.errors import AttnlakeError
from attnlake.store.progress_bar import hide_progress_bar

_READ_CSV = """from read_csv($1, columns = $2, sep = $3, max_line_size = $4, buffer_size = $4, quote = '"',
escape = '"', nullstr = chr(1), header = false, auto_detect = false, null_padding = true, parallel = false)"""
_QUOTING = (
    "Pass --quote none if quotation marks are part of the text, or --quote double if they enclose cells. "
    "A mark inside such a cell must be doubled."
)


def choose_delimiter(lines: pl.Series, request: TableRequest, marks: str) -> str:
    """Return the first of the marks that sets off a wanted name, or else the first that splits most lines."""
    for line in () if request.of_numbers else lines.head(20).str.slice(0, 10**5).str.replace_all('"', ""):
        for mark in NO_DELIMITER + marks:
            if request.count_in(line.split(mark)):
                return mark
    sample = some_of(lines, 500).str.slice(0, 2000).str.replace_all('"[^"]*"', "0").str.strip_chars(" ")
    sample = sample.filter(sample.str.contains(r"^[^#%].*\d|^#?\d" if request.of_numbers else r"\S"))
    has_decimal_commas = request.options.decimal == "," or sample.str.contains(r"\d +-?\d+,\d+$").all()
    if request.of_numbers and has_decimal_commas:
        marks = marks.replace(",", "")  # In `1,5 2,5` the commas are decimal marks.
    fitting, even = [], []  # An even mark gives every line the same number of cells.
    for mark in marks:
        rows = sample.str.split(mark).to_list()
        has_number = not request.of_numbers or any(is_number(cell) for row in rows for cell in row)
        if 2 * sum(len(row) > 1 for row in rows) > len(rows) and has_number:
            fitting.append(mark)
            if len(set(map(len, rows))) == 1 and not request.of_numbers:
                even.append(mark)
    if len(even) > 1 and "\t" not in fitting:
        raise AttnlakeError(f"It can be split at {even[0]!r} or at {even[1]!r}. Say which with --delimiter.")
    return "\t" if "\t" in fitting else [*even, *fitting, NO_DELIMITER][0]


def split(lines: pl.Series, mark: str, quote: str | None, is_text: bool) -> tuple[pl.Series, Indices]:
    """Return each record's cells, and the place of its first line. `quote` is None if it is not known."""
    escaped = pl.escape_regex(mark)
    is_bare = quote == "none" or not lines.str.contains(f'(^|{escaped}) ?"').any()
    simple_cell = f'("[^"{escaped}]+"|[^"{escaped}]*)'  # Its quotation marks can simply be deleted.
    if is_bare or (not is_text and lines.str.contains(f"^{simple_cell}({escaped}{simple_cell})*$").all()):
        pieces = (piece if is_bare else piece.str.replace_all('"', "") for piece in in_pieces(lines))
        return pl.concat(piece.str.split(mark) for piece in pieces), np.arange(len(lines), dtype=np.int32)
    # Many programs never quote cells between tabs. Those that do, quote in every line, or double a mark.
    is_quoted = lines.str.contains('""').any() or (lines.str.contains('"') | (lines == "")).all()
    may_be_text = is_text and quote is None and mark in ("\t", NO_DELIMITER) and not is_quoted
    try:
        cells, starts, is_multiline = _read_csv(lines, mark)
    except AttnlakeError:
        if may_be_text:
            return split(lines, mark, "none", is_text)
        raise
    if quote is None and mark == "\t":
        is_whole_row = lines[starts].str.count_matches("\t") == cells.list.len() - 1
        is_needless = lines[starts].str.contains(r'(^|\t) ?"[^"\t]*"(\t|$)') & may_be_text
        if len(doubtful := starts[(is_needless | (is_multiline & is_whole_row)).to_numpy()]):
            raise AttnlakeError(f"Line {doubtful[0] + 1} can be read in two ways. {_QUOTING}")
    return cells, starts


def _read_csv(lines: pl.Series, mark: str) -> tuple[pl.Series, Indices, pl.Series]:
    """Return each record's cells, the place of its first line, and whether it has several lines."""
    import duckdb

    size, quotes = int(lines.estimated_size()) + len(lines), lines.str.count_matches('"', literal=True)
    opening = lines.filter((quotes.cum_sum() - quotes) % 2 == 0)
    unquoted = (piece.str.replace_all('"[^"]*("|$)', "") for piece in in_pieces(opening))
    width = max(int(each.str.count_matches(mark, literal=True).to_numpy().max()) for each in unquoted) + 2
    check_cells(max(len(opening), 2048), width, allowance=size)
    del quotes, opening
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        hide_progress_bar(connection)
        file, columns = Path(folder, "table.csv"), {str(index): "varchar" for index in range(width)}
        lines.to_frame().write_csv(file, include_header=False, quote_style="never")
        longest = min(size + 99, 2**25)
        try:
            frame = pl.DataFrame(connection.sql(_READ_CSV, params=[str(file), columns, mark, longest]))
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            line = re.findall(r"Original Line:\s*(.{0,80})", str(error)) or [str(error)[:80]]
            raise AttnlakeError(f"It cannot be split at {mark!r} near {line[0]!r}. {_QUOTING}") from error
    as_list = pl.concat_list(pl.all()).list.drop_nulls()
    pieces = [each.select(as_list).to_series() for each in frame.iter_slices(2**18 // width + 1)]
    # DuckDB passes over empty lines, and drops the rest of a file after a quotation mark that is not closed.
    filled = (lines != "").arg_true().to_numpy()
    spans = np.hstack([0, *(each.list.join(" ").str.count_matches("\n+") + 1 for each in pieces)])
    if spans.sum() < len(filled):
        raise AttnlakeError(
            f"A quotation mark near line {filled[spans.sum()] + 1} is never closed. {_QUOTING}"
        )
    return pl.concat(pieces), filled[np.cumsum(spans)[:-1]], pl.Series(spans[1:] > 1)
