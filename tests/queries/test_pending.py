"""No result silently leaves out keys that are yet to be computed."""

import shutil
from pathlib import Path

import duckdb
import pytest

import lakes
from attnlake import api
from attnlake.queries.connection import connect, refresh
from attnlake.store import Lake, PendingError


@pytest.fixture(scope="module")
def half_computed(tmp_path_factory, clean, model):
    """Twelve keys are computed, and four are not."""
    lake = shutil.copytree(clean, tmp_path_factory.mktemp("growing") / "lake")
    api.ingest(lake, model=model, **lakes.SMALL | {"realizations": 4})
    return lake


@pytest.fixture
def growing(half_computed, tmp_path):
    """A copy that a test may change."""
    lake = shutil.copytree(half_computed, tmp_path / "lake")
    refresh(Lake(lake))
    return lake


@pytest.mark.parametrize(
    "query",
    [
        "from diagnostic_summary",
        "from layer_diagnostics limit 1",
        "select count(*) from layer_baselines where layer = 2 and gini > 0",
        "from hfer_summary_at(0.3)",
        "from keys natural left join diagnostics",
        "create table mine as from modes; from mine",
        pytest.param("from query_table('find' || 'ings')", marks=pytest.mark.slow),
    ],
)
def test_a_query_of_a_table_with_pending_rows_is_refused(half_computed, query):
    with pytest.raises(PendingError, match=r"^\d+ of 16 keys.*attnlake compute.*--partial"):
        api.sql(half_computed, query)
    assert api.sql(half_computed, query, partial=True).height


def test_other_queries_are_not_affected_whatever_words_they_use(growing):
    assert api.sql(growing, "select count(*) as diagnostics from keys where family <> 'modes'").item() == 16
    assert api.sql(growing, "from extrapolation").height == 8


def test_the_command_line_prints_no_row_unless_it_is_told_to(growing, cli):
    arguments = "sql", "select realizations from diagnostic_summary", "--format", "csv", "--lake", growing
    refused = cli(*arguments)
    assert (refused.exit_code, "3" in refused.stdout, "--partial" in refused.stderr) == (1, False, True)
    assert "3" in cli(*arguments, "--partial").stdout
    api.compute(growing)
    assert cli(*arguments).stdout.split()[1:] == ["4"] * 4


def test_other_clients_are_refused_too(growing):
    for client in (connect(growing), duckdb.connect(growing / "lake.duckdb", read_only=True)):
        with client:
            with pytest.raises(duckdb.Error, match="set variable partial = true"):
                client.sql("from diagnostics").fetchall()
            client.execute("set variable partial = true")
            assert len(client.sql("from diagnostics").fetchall()) >= 12


def test_rows_that_can_never_be_computed_block_nothing(growing):
    api.prune(growing, realization=3)
    assert api.sql(growing, "select min(realizations) from diagnostic_summary").item() == 3


@pytest.mark.slow
def test_what_was_once_asked_for_is_pending_for_later_keys(lake, model):
    api.compute(lake, graph="uniform,numeric", svd=True, lookback=2)
    lakes.build(lake, model, family="lorenz")
    for view in ("variant_diagnostics", "numeric_diagnostics", "layer_svd", "lookback"):
        assert api.sql(lake, f"from keys natural semi join {view}").height == 18, view


@pytest.mark.slow
def test_a_variant_that_only_some_keys_have_is_pending(lake, model, tmp_path):
    lakes.build(tmp_path / "other", model, family="lorenz")
    api.compute(lake, graph="uniform")
    api.merge(lake, tmp_path / "other")
    assert (api.status(lake).pending_keys, api.sql(lake, "from diagnostics").height) == (6, 18)
    with pytest.raises(PendingError, match="6 of 18 keys"):
        api.sql(lake, "from variant_summary")


def test_charts_and_comparisons_wait_too(growing):
    with pytest.raises(PendingError):
        api.chart(growing, "diagnostics")
    with pytest.raises(PendingError):
        api.compare(growing, "family")
    assert api.compare(growing, "family", realization="0:2").units > 3
    assert api.compare(growing, "family", partial=True).units > 3


@pytest.mark.slow
def test_a_report_leaves_out_the_charts_of_pending_tables(growing):
    assert '<figure id="diagnostics">' not in Path(api.report(growing)).read_text()
    assert '<figure id="diagnostics">' in Path(api.report(growing, partial=True)).read_text()
