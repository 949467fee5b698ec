"""Keeping the tables, views and macros that a user has made in `lake.duckdb` when that file is replaced."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import duckdb

from attnlake.queries import reference, schema
from attnlake.queries.snapshot import OFFLINE
from attnlake.queries.stored import identifier, is_stored_table, quote
from attnlake.store.files import paths
from attnlake.store.files.storage import Storage
from attnlake.store.upkeep.database import held_files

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


def keep_own_objects(storage: Storage, new: Path) -> list[Path]:
    """Copy the user's objects into the new database, and return the held files that are now needless.

    A client that has the old file open for writing may yet add to it. If that file has nothing of the user's
    so far, it is held under another name until the client closes it. Otherwise it must not be replaced.
    """
    old, held = Path(storage.url(paths.DATABASE)), held_files(storage)
    closed = [file for file in held if not _is_in_use(file)]
    is_in_use, has_log = old.exists() and _is_in_use(old), Path(f"{old}.wal").exists()
    has_objects = old.exists() and _carry_over(old, new)
    if (is_in_use and has_objects) or (has_log and (is_in_use or closed != held)):
        raise BlockingIOError("a client is writing to it")
    for file in closed:
        if not (old.exists() and file.samefile(old)):
            _carry_over(file, new)
    if is_in_use:
        with contextlib.suppress(FileExistsError):
            old.with_name(f"{paths.HELD_DATABASE}{old.stat().st_ino}").hardlink_to(old)
    return closed


def _is_in_use(file: Path) -> bool:
    with duckdb.connect(config=OFFLINE) as connection:
        try:
            connection.execute(f"attach {quote(str(file))} as old (type duckdb, read_only)")
        except duckdb.Error as error:
            return "Could not set lock" in str(error) or "file handle conflict" in str(error)
    return False


def _carry_over(old: Path, new: Path) -> bool:
    """Copy the user's objects to `new`, and return whether there were any. `old` is never changed."""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=OFFLINE) as connection:
        copy = Path(folder, "old.duckdb")
        for suffix in ("", ".wal"):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(f"{old}{suffix}", f"{copy}{suffix}")
        try:
            connection.execute(f"attach {quote(str(copy))} as old (type duckdb)")
            connection.execute(f"attach {quote(str(new))} as new")
        except duckdb.Error as error:
            if any(words in str(error) for words in _NO_DATABASE):
                return False
            raise
        connection.execute("set enable_external_access = false")  # The old file may be a stranger's.
        objects = connection.sql(_OBJECTS).fetchall()
        ours = [each for each in objects if _is_ours(*each)]
        if len(ours) == len(objects):
            return False
        for kind, place, name, _ in set(objects) - set(ours):
            # The user may have taken the name before a release gave it to a view.
            if place == "main" and kind in ("table", "view") and name.lower() in schema.statements():
                connection.execute(f"drop view new.main.{identifier(name)}")
        for kind, place, name, _ in ours:
            connection.execute(f"drop {kind} old.{identifier(place)}.{identifier(name)}")
        connection.execute("copy from database old to new; checkpoint new")
    return True


def _is_ours(kind: str, place: str, name: str, comment: str | None) -> bool:
    is_known = name in schema.statements() or comment == reference.USER_TABLE_COMMENT
    if kind == "view" and comment is None:  # Every release has put a comment on its own public views.
        is_known = False
    if kind == "table":
        return place == "stored" and is_stored_table(name)
    return place in _OUR_SCHEMAS or (place == "main" and is_known)
