"""`connect`, and the `lake.duckdb` that other clients open."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest

from attnlake import api
from attnlake.queries.connection import connect, refresh
from attnlake.store import Lake
from attnlake.store.files.table_filesystem import TableFilesystem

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


def test_threads_that_share_an_open_table_file_each_get_their_own_bytes(clean):
    lake = Lake(clean)
    filesystem, [file] = TableFilesystem(lake.storage), lake.catalog().files("diagnostics")
    filesystem.add([file])
    with filesystem.open(filesystem.url(file.path)) as opened, ThreadPoolExecutor(1) as other:
        opened.seek(10)
        other.submit(opened.seek, 50).result()
        data = (clean / file.path).read_bytes()
        assert (opened.read(8), other.submit(opened.read, 8).result()) == (data[10:18], data[50:58])
