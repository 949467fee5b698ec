"""`connect`, and the `lake.duckdb` that other clients open."""

import shutil
from pathlib import Path

import duckdb
import pytest

from attnlake import api
from attnlake.queries.connection import connect, refresh
from attnlake.store import Lake

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSIONS = [pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow), 3]
DEFINITIONS = (
    "select table_name, column_name, data_type, comment from duckdb_columns() where not internal",
    "select schema_name, view_name, comment from duckdb_views() where not internal",
    "select schema_name, function_name, comment from duckdb_functions() where not internal",
)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_database_file_has_the_views_types_and_comments_of_a_connection(tmp_path, version):
    lake = shutil.copytree(FIXTURES / f"format-{version}/lake", tmp_path / "lake")
    refresh(Lake(lake))
    with duckdb.connect(lake / "lake.duckdb", read_only=True) as client, connect(lake) as connection:
        for query in (*DEFINITIONS, "from layer_diagnostics", "from own"):
            found = client.sql(f"{query} order by all").fetchall()
            assert found == connection.sql(f"{query} order by all").fetchall() != []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_snapshot_and_a_connection_change_nothing_in_the_lake(tmp_path, version):
    lake = shutil.copytree(FIXTURES / f"format-{version}/lake", tmp_path / "lake")

    def times():  # A folder's time changes even if a file in it is made and deleted again.
        return {path: path.stat().st_mtime_ns for path in (lake, *lake.rglob("*"))}

    before = times()
    with api.snapshot(lake, partial=True) as snapshot, connect(lake, partial=True) as connection:
        for query in ("from layer_diagnostics", "from modes", "show tables"):
            assert snapshot.sql(query).height == len(connection.sql(query).fetchall()) > 0
    assert times() == before
