"""Running a user's query."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
import polars as pl

from attnlake.store.errors import AttnlakeError, PendingError

_CHANGES = ("CREATE", "INSERT", "UPDATE", "DELETE", "DROP", "ALTER", "MERGE_INTO")


@contextmanager
def querying(
    connection: duckdb.DuckDBPyConnection, query: str, views: Sequence[str]
) -> Iterator[duckdb.DuckDBPyRelation]:
    """Yield the last statement's result, and explain any error that DuckDB raises inside the block."""
    try:
        relation = connection.sql(query)
        # Projecting makes repeated column names distinct.
        yield connection.sql("select true as done") if relation is None else relation.project("*")
    except duckdb.Error as error:
        message = str(error).strip()
        if PendingError.FIX in message:
            raise PendingError(message.partition("Invalid Input Error: ")[2]) from error
        if missing := re.search(r"Table (?:Function )?with name (\S+) does not exist!", message):
            # DuckDB would suggest only among the views that were made for this query.
            near = difflib.get_close_matches(missing[1].lower(), views, n=1)
            message = re.sub(r'\nDid you mean ".*"\?', "", message)
            if near:
                message += f'\nDid you mean "{near[0]}"?'
        raise AttnlakeError(
            f"{message}\n`attnlake sql` lists the views, and with --describe VIEW the columns of one."
        ) from error
    except OSError as error:
        if error.errno is not None:
            raise
        kind = PendingError if PendingError.FIX in str(error) else AttnlakeError
        raise kind(str(error).strip()) from error  # DuckDB's, relayed by Arrow in mid-stream.


def changes_only_temporary_database(connection: duckdb.DuckDBPyConnection, query: str) -> bool:
    """Return whether a valid query ends by changing the in-memory database, which nothing keeps."""
    statements = connection.extract_statements(query)
    kinds = [statement.type.name for statement in statements]
    return bool(kinds) and kinds[-1] in _CHANGES and "ATTACH" not in kinds


def to_frame(relation: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """Return the result as a frame, with plain numbers for the decimals of DuckDB's sums and literals."""
    return with_plain_numbers(relation.pl())


def with_plain_numbers(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the frame with integers or floats in the place of decimals."""
    decimals = {name: dtype for name, dtype in frame.schema.items() if isinstance(dtype, pl.Decimal)}
    fits = {name for name, dtype in decimals.items() if not dtype.scale and (frame[name].abs() < 2**63).all()}
    return frame.with_columns(frame[name].cast(pl.Int64 if name in fits else pl.Float64) for name in decimals)
