"""The view `results`, the condition `--where` on it, and the list of views."""

import shutil

import duckdb
import polars as pl
import pytest

from attnlake import api
from attnlake.queries import schema
from attnlake.store import AttnlakeError
from attnlake.store.errors import PendingError
from pages import charted_rows

RECORDS = pl.DataFrame(
    {
        "q": [f"a {word} c" for word in "bdefghijklmn"],
        "a": [" yes", " no, never"] * 6,
        "level": list(range(12)),
        "weight": [0.5, 2.0, 1.25] * 4,
        "is_hard": [True, False] * 6,
        "zip": ["007", "12"] * 6,
        "long": ["9007199254740993", "0.5"] * 6,
        "f1": [1] * 12,
        "hfer": ["mine"] * 12,
        "Model": ["m"] * 12,
        'it\'s "odd"': ["'; drop"] * 12,
    }
)


@pytest.fixture(scope="module")
def uncomputed(tmp_path_factory, model):
    lake = tmp_path_factory.mktemp("results") / "lake"
    own = {"model": model, "label": "tiny"}
    api.ingest(lake, prompts=RECORDS, column="q", response="a", tag=["step=1000", "level=top"], **own)
    api.ingest(lake, family="period-2", realizations=1, lengths=4, **own)
    return lake


@pytest.fixture(scope="module")
def computed(tmp_path_factory, uncomputed):
    lake = shutil.copytree(uncomputed, tmp_path_factory.mktemp("computed") / "lake")
    api.compute(lake)
    api.label(lake, pl.DataFrame({"family": "prompts", "realization": [0, 1], "version": ["1.1", "1.10"]}))
    return lake


def test_results_has_one_row_for_each_key_with_typed_labels_and_hides_none(computed):
    results = api.sql(computed, "from results")
    numbers, first = results.row(0, named=True), results.row(1, named=True)
    assert results.height == 13
    assert {name: first[name] for name in results.columns[4 : results.columns.index("fiedler")]} == {
        "text": "a b c",
        "response": " yes",
        "records.Model": "m",
        "records.hfer": "mine",
        "is_hard": True,
        'it\'s "odd"': "'; drop",
        "records.level": 0,
        "weight": 0.5,
        "zip": "007",
        "long": "9007199254740993",
        "records.f1": 1,
        "tags.level": "top",
        "step": 1000,
        "version": "1.1",
    }
    assert [results.schema[name] for name in ("step", "weight", "is_hard")] == [
        pl.Int64,
        pl.Float64,
        pl.Boolean,
    ]
    assert (numbers["text"].count(","), numbers["response"], numbers["step"]) == (2, None, None)
    scored = "diagnostics natural left join scores"
    joined = api.sql(computed, f"select hfer, response_logprob from {scored} order by family, realization")
    assert results.select(joined.columns).to_numpy() == pytest.approx(joined.to_numpy(), nan_ok=True)
    with duckdb.connect(computed / "lake.duckdb", read_only=True) as client:
        assert client.sql("from results").columns == results.columns
    assert "- `step`: The tag `step`" in api.schema(computed, "results")


def test_results_refuses_only_the_columns_that_are_pending(uncomputed):
    assert api.sql(uncomputed, "select text from results where is_hard and logprob < 0").height == 6
    with pytest.raises(PendingError):
        api.sql(uncomputed, "select avg(hfer) from results")


def test_where_narrows_every_view_of_a_query(computed, cli):
    counts = """select (select sum(realizations) from diagnostic_summary),
        (select count(*) from texts), (select count(*) from families)"""
    assert api.sql(computed, counts, where="weight > 1 -- heavy").row(0) == (8, 8, 1)
    narrowed = api.sql(computed, "from results", where="family = 'period-2'")
    assert narrowed.schema == api.sql(computed, "from results").schema
    assert api.sql(computed, "from keys", where='"records.f1" = 1').height == 12
    for condition, message in (
        ("f1 is null", 'write "records.f1"'),
        (" ", "is empty"),
        ("weight > 9", "No key meets"),
        ("wieght > 1", '"weight"'),
    ):
        refused = cli("sql", "from keys", "--where", condition, "--lake", computed)
        assert (refused.exit_code, message in refused.stderr) == (1, True)


def test_where_chooses_the_keys_that_are_edited_and_keeps_a_donor_that_it_leaves_out(tmp_path, model):
    lake, pairs = (
        tmp_path / "lake",
        pl.DataFrame({"x": ["a b c", "e f g"], "y": ["a d c", "e k g"], "id": [1, 2]}),
    )
    api.ingest(lake, model=model, prompts=pairs, column="x,y", name="p")
    api.intervene(lake, family="p:y", donor="p:x", edit="patch-mlp", at=1, horizon=1, where="id = 2")
    assert api.sql(lake, "select realization from effects", where="family = 'p:y'").rows() == [(1,)]


def test_where_gives_compare_the_keys_that_the_other_filters_would(computed):
    chosen = api.compare(computed, "is_hard", where='"records.level" between 1 and 10', feature="hfer")
    same = api.compare(computed, "is_hard", family="prompts", realization="1:10", feature="hfer")
    assert chosen.rows.equals(same.rows)
    with pytest.raises(AttnlakeError, match="is_hard"):
        api.detect(computed, "is_hard", where="is_hard")


def test_where_narrows_the_means_of_a_chart(clean):
    def means(**options):
        return charted_rows(
            api.chart(clean, "diagnostics", diagnostic="hfer", family="logistic-3.9", **options)
        )

    (only,) = means(where="realization = 1 and n = 24")
    one = api.sql(clean, "select hfer from results where (family, realization, n) = ('logistic-3.9', 1, 24)")
    assert only["mean"] == pytest.approx([one.item()], rel=1e-3)
    assert means()[0]["mean"][-1] != only["mean"][0]


@pytest.mark.slow
def test_sql_lists_exactly_the_views_that_have_rows(computed, cli):
    lines = cli("sql", "--lake", computed).stdout.splitlines()
    listed = {line[13:].split()[0] for line in lines[:-2]}
    with api.snapshot(computed) as snapshot:
        filled = {
            v.name for v in schema.views() if not v.parameters and snapshot.sql(f"from {v.name}").height
        }
    assert {name for name in listed if "(" not in name} == filled
    assert ("hfer_at(…)" in listed, "svd_energy_at(…)" in listed) == (True, False)
    assert lines[0].split()[:3] == ["Start", "here", "results"]
    assert len(lines) < 50


def test_an_empty_view_says_what_would_fill_it(clean, cli):
    advice = "The view `effects` is empty. This would fill it: attnlake intervene --edit skip"
    assert advice in cli("sql", "--describe", "effects", "--lake", clean).stdout
    assert advice in cli("sql", "from effects", "--lake", clean).stderr
    assert cli("sql", "from keys where n > 99", "--lake", clean).stderr == ""
    assert "effects" in cli("sql", "--describe", "efects", "--lake", clean).stderr


@pytest.mark.parametrize("kind", ["view", "table"])
def test_a_users_own_object_in_lake_duckdb_outlasts_a_built_in_view_of_its_name(lake, kind):
    with duckdb.connect(lake / "lake.duckdb") as client:
        client.execute(f"drop view results; create {kind} results as select 42 as mine")
    api.tag(lake, "a=1")
    with duckdb.connect(lake / "lake.duckdb", read_only=True) as client:
        assert client.sql("select mine, (select count(*) from tags) from results").fetchall() == [(42, 12)]
