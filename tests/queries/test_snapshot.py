"""A query makes and checks only what it uses."""

import shutil

import pytest

import lakes
from attnlake import api
from attnlake.queries import connect, schema, stored
from attnlake.store import AttnlakeError


@pytest.fixture
def checked(monkeypatch):
    """The tables whose files were checked, once for each time."""
    tables, stock = [], stored.check_files

    def check(storage, files):
        tables.extend({file.path.split("/")[1] for file in files})
        stock(storage, files)

    monkeypatch.setattr(stored, "check_files", check)
    return tables


def test_a_snapshot_checks_each_table_when_it_is_first_used_and_sees_no_later_commit(lake, checked):
    with api.snapshot(lake) as snapshot:
        assert (snapshot.sql("from keys").height, checked) == (12, [])
        for view in ("diagnostics", "layer_summary", "hfer_at(0.3)", "modes"):
            snapshot.sql(f"from {view}")
        assert checked == ["diagnostics", "modes"]
        api.compute(lake, lengths=12)
        assert snapshot.sql("from baselines").height == 12


@pytest.mark.slow
def test_each_view_alone_gives_what_it_gives_among_all(clean):
    with connect(clean) as connection:
        for view in schema.views():
            arguments = f"({', '.join('1' for _ in view.parameters.split(','))})" if view.parameters else ""
            query = f"select count(*) from {view.name}{arguments}"
            with api.snapshot(clean) as snapshot:
                assert snapshot.sql(query).rows() == connection.sql(query).fetchall()


@pytest.fixture(scope="module")
def with_own_table(tmp_path_factory, clean):
    lake = shutil.copytree(clean, tmp_path_factory.mktemp("own") / "lake")
    api.map_layers(lake, "mine", lambda attention, hidden: 1)
    return lake


@pytest.mark.parametrize(
    "query",
    [
        'from "Diagnostics"',
        "from main . diagnostics",
        "from memory.main.DIAGNOSTICS as d",
        'from "user_tables"."mine" where layer = 1',
        "from/**/mine where layer = 1",
        "from query_table('diag' || 'nostics')",
        "create view mine_too as from diagnostics; from mine_too",
        pytest.param("from keys where (select count(*) from (show tables)) > 30", marks=pytest.mark.slow),
        pytest.param(
            "from keys where (select count(comment) from duckdb_views()) > 30", marks=pytest.mark.slow
        ),
    ],
)
def test_a_view_is_found_however_it_is_named(with_own_table, query):
    assert api.sql(with_own_table, query).height == 12


def test_a_misspelt_view_gets_the_near_one(clean):
    with pytest.raises(AttnlakeError, match='Did you mean "layer_summary"'):
        api.sql(clean, "from layer_sumary")


@pytest.mark.parametrize(
    ("query", "is_lost"),
    [
        ("create table kept as from diagnostics", True),
        ("create view kept as from diagnostics", True),
        ("create table t (i int); insert into t values (1)", True),
        ("create table t as from diagnostics; select count(*) from t", False),
        ("attach 'own.duckdb'; create table own.kept as from diagnostics", False),
        ("copy diagnostics to 'kept.csv'", False),
    ],
)
def test_a_statement_whose_work_is_gone_at_once_says_so(clean, cli, tmp_path, monkeypatch, query, is_lost):
    monkeypatch.chdir(tmp_path)
    result = cli("sql", query, "--lake", clean)
    assert (result.exit_code, "Nothing was kept" in result.stderr) == (0, is_lost)


def test_a_snapshot_that_has_met_a_damaged_table_still_answers_from_the_others(lake):
    for file in (lake / "tables/modes").iterdir():
        lakes.flip(file)
    with api.snapshot(lake) as snapshot:
        with pytest.raises(AttnlakeError, match="damaged"):
            snapshot.sql("show tables")
        assert snapshot.sql("from diagnostics").height == 12
