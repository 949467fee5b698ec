"""`connect`, and the `lake.duckdb` that other clients open."""

import shutil
from pathlib import Path

import duckdb
import pytest

from attnlake.queries.connection import connect, refresh
from attnlake.store import Lake

FIXTURES = Path(__file__).parents[1] / "fixtures"
DEFINITIONS = (
    "select table_name, column_name, data_type, comment from duckdb_columns() where not internal",
    "select schema_name, view_name, comment from duckdb_views() where not internal",
    "select schema_name, function_name, comment from duckdb_functions() where not internal",
)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_database_file_has_the_views_types_and_comments_of_a_connection(tmp_path, version):
    lake = shutil.copytree(FIXTURES / f"format-{version}/lake", tmp_path / "lake")
    refresh(Lake(lake))
    with duckdb.connect(lake / "lake.duckdb", read_only=True) as client, connect(lake) as connection:
        for query in (*DEFINITIONS, "from layer_diagnostics", "from own"):
            found = client.sql(f"{query} order by all").fetchall()
            assert found == connection.sql(f"{query} order by all").fetchall() != []
