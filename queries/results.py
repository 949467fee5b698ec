"""Running a user's query, and writing its result as a table, CSV, JSON or Parquet."""

import csv
import difflib
import io
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import IO, Any

import duckdb
import polars as pl

from attnlake.store.errors import AttnlakeError

FORMATS = ("table", "csv", "json", "parquet")
TABLE_ROWS = 1000

_CHANGES = ("CREATE", "INSERT", "UPDATE", "DELETE", "DROP", "ALTER", "MERGE_INTO")
_BATCH = 65_536
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


@contextmanager
def querying(
    connection: duckdb.DuckDBPyConnection, query: str, views: Sequence[str]
) -> Iterator[duckdb.DuckDBPyRelation]:
    """The last statement's result. DuckDB is lazy, so its errors may come at any time inside the block."""
    try:
        relation = connection.sql(query)
        # Projecting makes repeated column names distinct.
        yield connection.sql("select true as done") if relation is None else relation.project("*")
    except duckdb.Error as error:
        message = str(error).strip()
        if missing := re.search(r"Table (?:Function )?with name (\S+) does not exist!", message):
            # DuckDB would suggest only among the views that were made for this query.
            near = difflib.get_close_matches(missing[1].lower(), views, n=1)
            message = re.sub(r'\nDid you mean ".*"\?', "", message) + "".join(
                f'\nDid you mean "{name}"?' for name in near
            )
        raise AttnlakeError(
            f"{message}\nRun `attnlake sql` with no query to list the views and their columns."
        ) from error
    except OSError as error:
        if error.errno is not None:
            raise
        raise AttnlakeError(str(error).strip()) from error  # DuckDB's, relayed by Arrow in mid-stream.


def ends_in_vain(connection: duckdb.DuckDBPyConnection, query: str) -> bool:
    """Whether a valid query's last act is to change the connection's own database, which nothing keeps."""
    statements = connection.extract_statements(query)
    kinds = [statement.type.name for statement in statements]
    return bool(kinds) and kinds[-1] in _CHANGES and "ATTACH" not in kinds


def to_frame(relation: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """With plain numbers for the decimals that DuckDB makes of sums and literals."""
    frame: pl.DataFrame = relation.pl()
    decimals = {name: dtype for name, dtype in frame.schema.items() if isinstance(dtype, pl.Decimal)}
    fits = {name for name, dtype in decimals.items() if not dtype.scale and (frame[name].abs() < 2**63).all()}
    return frame.with_columns(frame[name].cast(pl.Int64 if name in fits else pl.Float64) for name in decimals)


def write(
    relation: duckdb.DuckDBPyRelation, file: IO[bytes], form: str, raw: bool, most: int | None = TABLE_ROWS
) -> None:
    """A batch at a time, so that a result larger than memory can be saved."""
    batches = relation.to_arrow_reader(_BATCH)
    if form == "parquet":
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(file, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return
    names = batches.schema.names
    rows = (
        row
        for batch in batches
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
    )
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        if form == "csv":
            lines = csv.writer(text)
            lines.writerow(names if raw else map(_defuse, names))
            lines.writerows(rows if raw else (map(_defuse, row) for row in rows))
        elif form == "json":
            text.write("[")
            for index, row in enumerate(rows):
                record = json.dumps(
                    _jsonable(dict(zip(names, row, strict=True))), ensure_ascii=False, default=str
                )
                text.write(f",\n{record}" if index else record)
            text.write("]\n")
        else:
            text.write(format_table(names, rows, most) + "\n")
    finally:
        text.detach()


def format_table(names: Sequence[str], rows: Iterable[Sequence[Any]], most: int | None = None) -> str:
    """Aligned text, numbers to the right.

    >>> print(format_table(["family", "hfer"], [("lorenz", 0.123456789), ("a\\nb", None)]))
    family      hfer
    ------  --------
    lorenz  0.123457
    a\\nb        NULL
    """
    shown = list(itertools.islice(rows, most and most + 1))
    cells = [[_show(value) for value in row] for row in [names, *shown[:most]]]
    widths = [max(len(row[index]) for row in cells) for index in range(len(names))]
    right = [
        any(isinstance(row[index], int | float | Decimal) for row in shown) for index in range(len(names))
    ]
    cells.insert(1, ["-" * width for width in widths])
    lines = [
        "  ".join(
            c.rjust(w) if r else c.ljust(w) for c, w, r in zip(row, widths, right, strict=True)
        ).rstrip()
        for row in cells
    ]
    if most and len(shown) > most:
        lines.append(f"… and more than these {most:,} rows. Use --format csv for all.")
    return "\n".join(lines)


def _show(value: Any) -> str:
    text = "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _defuse(value: Any) -> Any:
    """A spreadsheet would run text that opens like a formula; an apostrophe keeps it text."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
