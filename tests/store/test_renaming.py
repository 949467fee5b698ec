"""Renaming models and families, changing tags, and removing inputs that have no key."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lakes
import tiny
from attnlake import api
from attnlake.queries.measurements import Measurements
from attnlake.store import AttnlakeError, Lake, NameTakenError
from attnlake.store.definitions.records import Change
from attnlake.store.upkeep import rename

PAIRS = pl.DataFrame({"good": ["a b\n", "e f\n"], "bad": ["a d\n", "e k\n"], "right": "x", "wrong": "y"})
PATCH = {"family": "p:bad", "edit": "patch-mlp", "answers": "right,wrong"}


@pytest.fixture
def patched(tmp_path, model):
    lake = tmp_path / "lake"
    api.ingest(lake, model=model, label="tiny", prompts=PAIRS, column="good,bad", name="p", tag="a=1")
    api.compute(lake)
    api.intervene(lake, donor="p:good", **PATCH)
    api.label(
        lake, pl.DataFrame({"family": "p:good", "realization": [0, 1], "model": "tiny", "ok": ["y", "n"]})
    )
    return lake


def test_a_renamed_model_has_all_its_results_and_needs_no_pass(lake, model, cli):
    before, tensors = lakes.tables(lake), lakes.contents(lake / "tensors")
    assert cli("rename", "--model", "tiny", "new, name", "--lake", lake).stdout == "Renamed 12 keys.\n"
    for name, table in lakes.tables(lake).items():
        renamed = before[name].with_columns(
            pl.selectors.by_name("model", require_all=False).replace("tiny", "new, name")
        )
        assert_frame_equal(table, renamed)
    assert lakes.contents(lake / "tensors") == tensors
    again = api.ingest(lake, **lakes.SMALL | {"model": model, "label": "new, name", "lengths": "10,16,24"})
    assert (again.captures, again.forecast_passes) == (0, 0)
    api.compact(lake, now=True)
    assert api.verify(lake).problems == ()


def test_a_later_model_of_the_old_name_gets_captures_of_its_own(tmp_path):
    lake, network = tmp_path / "lake", tiny.model()
    own = {"model": network, "tokenizer": tiny.tokenizer(), "label": "m", "family": "constant", "lengths": 8}
    api.ingest(lake, **own)
    api.rename(lake, "plain", model="m")
    hook = network.model.layers[0].mlp.register_forward_hook(lambda _, __, output: 3 * output)
    try:
        api.ingest(lake, **own)
    finally:
        hook.remove()
    plain, hooked = (Lake(lake).hidden(name, "constant", 0, 8, 2) for name in ("plain", "m"))
    assert abs(plain - hooked).max() > 1e-3


def test_a_renamed_donor_keeps_its_patches_labels_and_tags(patched):
    effects, results = api.sql(patched, "from effects order by all"), api.sql(patched, "from results")
    assert api.rename(patched, "z", family="p:good") == 2
    assert_frame_equal(api.sql(patched, "from effects order by all"), effects.with_columns(donor=pl.lit("z")))
    assert_frame_equal(
        api.sql(patched, "from results"), results.with_columns(pl.col("family").replace("p:good", "z"))
    )
    assert api.intervene(patched, donor="z", **PATCH).passes == 0


@pytest.mark.parametrize(
    ("name", "which", "message"),
    [
        ("tiny", {"model": "tiny"}, "already has a model"),
        ("x", {"model": "tyni"}, "no model named"),
        ("x", {"family": "period-2"}, "built-in"),
        ("main", {"family": "mine"}, "built-in"),
        (" ", {"model": "tiny"}, "the new name"),
        ("a{model}", {"model": "tiny"}, "Only an ingest fills in"),
        ("x", {}, "either --model"),
    ],
)
def test_a_renaming_that_would_confuse_names_is_refused(clean, name, which, message):
    with pytest.raises(AttnlakeError, match=message):
        api.rename(clean, name, **which)


def test_rows_that_are_committed_during_a_renaming_are_renamed_too(lake, monkeypatch):
    rewrite, others = rename._rewrite, [lambda: api.compute(lake, lengths=16)]

    def overtaken(*arguments):
        while others:
            others.pop()()
        return rewrite(*arguments)

    monkeypatch.setattr(rename, "_rewrite", overtaken)
    assert api.rename(lake, "new", model="tiny") == 18
    assert api.sql(lake, "select model, count(*) from diagnostics group by all").rows() == [("new", 18)]
    assert api.status(lake).pending_keys == 0


def test_tags_are_added_changed_and_removed(lake, cli):
    def tags():
        return api.sql(lake, "select distinct family, tag, value from tags order by all").rows()

    assert (
        cli("tag", "a=1", "b=x=y", "--family", "period-2", "--lake", lake).stdout
        == "Added 6 tags, and removed 0.\n"
    )
    with pytest.raises(NameTakenError, match="--replace"):
        api.tag(lake, {"a": 2})
    assert tags() == [("period-2", "a", "1"), ("period-2", "b", "x=y")]
    api.tag(lake, {"a": 2}, remove="b", replace=True)
    assert tags() == [("logistic-3.9", "a", "2"), ("period-2", "a", "2")]
    with pytest.raises(AttnlakeError, match="no tag named 'b'"):
        api.tag(lake, remove="b")


@pytest.mark.slow
def test_remove_drops_the_chosen_inputs_that_have_no_key(patched, tmp_path):
    bare = tmp_path / "bare"
    api.merge(bare, patched, inputs_only=True)
    assert api.prune(bare, family="p:bad").sources == ()
    assert api.prune(bare, family="p:bad", lengths=5, remove=True).sources == ()
    assert "2 inputs without any key" in api.prune(bare, family="p:bad", remove=True).outcome
    api.prune(bare, realization=0, remove=True)
    assert api.sql(bare, "select family, realization, text from texts").rows() == [("p:good", 1, "e f\n")]
    assert api.sql(bare, "select family from families").item() == "p:good"
    rows = pl.concat(map(pl.read_parquet, (bare / "tables/prompts").iterdir()))
    assert rows["text"].to_list() == ["e f\n"]


@pytest.mark.parametrize("is_of_older_release", [False, True])
@pytest.mark.slow
def test_the_columns_of_one_file_stay_paired_under_new_names(tmp_path, model, is_of_older_release):
    words = {name: [f"{name} {'abcdefgh'[index] * 3} " * 40 for index in range(8)] for name in ("en", "fr")}
    pl.DataFrame(words).write_ndjson(tmp_path / "tx.jsonl")
    lake = Lake.create(tmp_path / "lake")
    api.ingest(
        lake, model=model, text=tmp_path / "tx.jsonl", column="en,fr", window=200, realizations=8, lengths=10
    )
    if is_of_older_release:
        families = [
            family.model_copy(update={"reading": None}) for family in lake.catalog().families.values()
        ]
        lake.commit(lambda _: Change(put=tuple(families)))
    api.rename(lake, "english", family="tx:en")
    with api.snapshot(lake, partial=True) as snapshot:
        keys = Measurements(snapshot, lake.catalog().keys.frame).keys()
    assert keys["sibling"].value_counts()["count"].to_list() == [2] * 8
