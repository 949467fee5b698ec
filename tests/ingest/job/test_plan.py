import shutil
from collections import namedtuple

import pytest

import lakes
import tiny
from attnlake import api
from attnlake.ingest.inputs import families
from attnlake.store import AttnlakeError, Lake, NameTakenError

KEYS = "select model, family, realization, n, capture_id from keys order by all"


def test_equal_prompts_run_once_and_still_count_as_realizations(clean):
    assert api.sql(clean, "select count(*), count(distinct capture_id) from keys").row(0) == (12, 5)
    summary = api.sql(
        clean,
        "select family, realizations, distinct_realizations from diagnostic_summary where n = 24 order by "
        "all",
    )
    assert summary.rows() == [("logistic-3.9", 3, 3), ("period-2", 3, 2)]


def test_a_second_run_does_nothing_and_loads_no_model(lake, model, monkeypatch):
    monkeypatch.setattr("attnlake.ingest.model.loading._loading", None)
    before = lakes.contents(lake / "catalog")
    lakes.build(lake, model)
    assert lakes.contents(lake / "catalog") == before


@pytest.mark.slow
def test_a_lake_grows_without_changing_or_repeating_what_it_had(lake, model, tmp_path):
    before = api.sql(lake, KEYS).rows()
    larger = {"family": "period-2,logistic-3.9,constant", "realizations": 4, "lengths": "10,16,24,40"}
    assert api.ingest(lake, model=model, **lakes.SMALL | {"lengths": 16}).captures == 0
    for place in (lake, tmp_path / "at once"):
        lakes.build(place, model, **larger)
        lakes.build(place, model, label="second", pool="mean")
    assert set(before) <= set(api.sql(lake, KEYS).rows())
    lakes.assert_same_tables(lake, tmp_path / "at once")


def test_later_ingests_inherit_the_settings_and_may_not_change_them(tmp_path, model):
    lakes.build(tmp_path, model, pool="mean", precision="half", layers=2)
    api.ingest(tmp_path, label="tiny", family="constant", lengths=10)
    assert api.sql(tmp_path, "select distinct pool, precision, layers from captures").rows() == [
        ("mean", "half", [2])
    ]
    with pytest.raises(NameTakenError, match=r"the lead is '<s>' there and nothing here.*--label"):
        lakes.build(tmp_path, model, bos="none")


def test_a_folder_is_known_by_its_contents(lake, model, tmp_path):
    moved = shutil.copytree(model, tmp_path / "moved")
    assert api.ingest(lake, model=moved, **lakes.SMALL).captures == 0
    tiny.model(seed=1).save_pretrained(moved)
    with pytest.raises(NameTakenError, match="revision is files:"):
        api.ingest(lake, model=moved, **lakes.SMALL)


def test_stored_states_are_used_rather_than_generated_again(lake, model, monkeypatch):
    monkeypatch.setattr(families, "generate", None)
    assert api.ingest(lake, model=model, **lakes.SMALL | {"lengths": 30}).new_keys == 6


@pytest.mark.slow
def test_gini_can_be_left_out_and_added_later(tmp_path, model, clean):
    lakes.build(tmp_path, model, gini=False, realizations=1)
    lakes.build(tmp_path, model)
    assert api.sql(tmp_path, "select count(gini_mean), count(sink_mass_mean) from baseline_summary").row(
        0
    ) == (0, 4)
    lakes.build(tmp_path, model, gini=True)
    lakes.assert_same_tables(tmp_path, clean)


def test_tags_slice_keys_and_keep_their_meaning(lake, model):
    api.ingest(lake, model=model, **lakes.SMALL | {"family": "period-2", "tag": ["step=100", "note=a=b"]})
    tagged = api.sql(
        lake, "select distinct family, tag, value from diagnostics natural join tags order by all"
    )
    assert tagged.rows() == [("period-2", "note", "a=b"), ("period-2", "step", "100")]
    with pytest.raises(NameTakenError, match="already tagged step=100"):
        api.ingest(lake, model=model, **lakes.SMALL | {"tag": {"step": 200}})


@pytest.mark.slow
def test_shards_divide_the_work_and_add_up_to_the_whole(tmp_path, model, clean):
    captures = [api.ingest(tmp_path, model=model, shard=f"{i}/3", **lakes.SMALL).captures for i in (2, 0, 1)]
    computed = [api.compute(tmp_path, shard=f"{i}/2").captures for i in (1, 0)]
    assert (captures, computed) == ([1, 2, 2], [2, 3])
    lakes.assert_same_tables(tmp_path, clean)


def test_an_n_beyond_the_models_positions_gives_the_largest_that_fits(tmp_path):
    options = {
        "model": tiny.model("gpt2", n_positions=64),
        "tokenizer": tiny.tokenizer(),
        "label": "m",
        "family": "constant",
    }
    with pytest.raises(
        AttnlakeError, match=r"n = 40 takes 81 tokens, but m has 64 positions. The largest n that fits is 31"
    ):
        api.ingest(tmp_path, lengths=40, **options)
    assert api.ingest(tmp_path, lengths=31, **options).new_keys == 3


def test_a_dry_run_estimates_the_disk_without_weights_or_a_lake(tmp_path, model, monkeypatch):
    options = {"model": model, "family": "logistic-3.9", "realizations": 2, "lengths": "300,600"}
    with monkeypatch.context() as patch:
        patch.setattr("attnlake.ingest.model.loading.load_model", None)
        estimate = api.ingest(tmp_path / "lake", dry_run=True, **options)
    assert not (tmp_path / "lake").exists()
    api.ingest(tmp_path / "lake", **options)
    api.compute(tmp_path / "lake")
    status = api.status(tmp_path / "lake")
    assert (estimate.captures, estimate.tokens) == (2, 2 * 1201)
    assert estimate.disk_bytes == pytest.approx(
        status.tensor_bytes + status.table_bytes + status.catalog_bytes, rel=0.2
    )


@pytest.mark.slow
def test_the_estimate_for_many_small_captures_is_what_status_and_the_disk_then_show(tmp_path, model):
    options = {"model": model, "family": "logistic-3.9", "realizations": 400, "lengths": 20}
    estimate = api.ingest(tmp_path, dry_run=True, **options)
    api.ingest(tmp_path, **options)
    api.compute(tmp_path)
    status = api.status(tmp_path)
    shown = status.tensor_bytes + status.table_bytes + status.catalog_bytes
    assert shown == pytest.approx(sum(map(len, lakes.contents(tmp_path).values())), rel=0.01)
    assert estimate.disk_bytes == pytest.approx(shown, rel=0.2)


def test_a_run_that_cannot_fit_the_disk_is_refused_at_the_start(tmp_path, model, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(5000))
    with pytest.raises(AttnlakeError, match="the disk has 5 kB free"):
        lakes.build(tmp_path / "lake", model)
    assert not (tmp_path / "lake").exists()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (("tinny", "period-2", 0, 10), "no such model. Did you mean 'tiny'"),
        (("tiny", "period-2", 7, 10), "no such realization. Choose from: 0, 1, 2"),
        (("tiny", "period-2", 0, 11), "no such n. Choose from: 10, 24"),
    ],
)
def test_reading_a_key_that_is_not_there_says_what_is(clean, key, message):
    with pytest.raises(AttnlakeError, match=message):
        Lake(clean).attention(*key, layer=1)
