"""Keeping the tables, views and macros that a user has made in `lake.duckdb` when that file is replaced."""

import shutil
from pathlib import Path

import duckdb

from attnlake.queries import reference, schema
from attnlake.queries.snapshot import OFFLINE
from attnlake.queries.stored import identifier, quote

_OUR_SCHEMAS = ("stored", "internal", "user_tables")
_OBJECTS = """
    select 'table', schema_name, table_name, comment from duckdb_tables() where database_name = 'old'
    union all
    select 'view', schema_name, view_name, comment
    from duckdb_views() where database_name = 'old' and not internal
    union all
    select distinct if(function_type = 'macro', 'macro', 'macro table'), schema_name, function_name, comment
    from duckdb_functions() where database_name = 'old' and not internal
    union all
    select 'sequence', schema_name, sequence_name, comment from duckdb_sequences() where database_name = 'old'
    union all
    select 'type', schema_name, type_name, comment
    from duckdb_types() where database_name = 'old' and not internal
"""
_NO_DATABASE = ("not a valid DuckDB database", "Corrupt database file", "Could not read enough bytes")


def carry_over(old: Path, new: Path) -> None:
    """Copy the user's own objects from one database to the other.

    It raises `duckdb.Error` if a client has the old one open for writing, since that client's work would be
    lost with the file.
    """
    copy = new.with_name("old.duckdb")
    with duckdb.connect(config=OFFLINE) as connection:
        try:
            connection.execute(f"attach {quote(str(old))} as old (type duckdb, read_only)")
        except duckdb.Error as error:
            if any(words in str(error) for words in _NO_DATABASE):
                return
            raise
        objects = connection.sql(_OBJECTS).fetchall()
        ours = [each for each in objects if _is_ours(*each)]
        if len(ours) == len(objects):
            return
        connection.execute("detach old")
        for suffix in ("", ".wal"):
            if (file := Path(f"{old}{suffix}")).exists():
                shutil.copyfile(file, f"{copy}{suffix}")
        connection.execute(f"attach {quote(str(copy))} as old; attach {quote(str(new))} as new")
        connection.execute("set enable_external_access = false")  # The old file may be a stranger's.
        for kind, place, name, _ in ours:
            connection.execute(f"drop {kind} old.{identifier(place)}.{identifier(name)}")
        for place in _OUR_SCHEMAS:
            connection.execute(f"drop schema if exists old.{place}")
        connection.execute("copy from database old to new; checkpoint new")


def _is_ours(kind: str, place: str, name: str, comment: str | None) -> bool:
    is_known = name in schema.statements() or comment == reference.USER_TABLE_COMMENT
    return place in _OUR_SCHEMAS or (place == "main" and kind != "table" and is_known)
