"""After a file is edited, old and new rows are never mixed."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lakes
import tiny
from attnlake import api
from attnlake.ingest.inputs import families
from attnlake.ingest.inputs.sample import Sample
from attnlake.store import AttnlakeError
from tiers import slow_after

TABLE = pl.DataFrame({"text": [f"the cat {k} sat" for k in range(5)], "label": list("ababa")})
SERIES = np.random.default_rng(0).normal(size=36)


@pytest.fixture
def ingest(tmp_path, model):
    def run(lake=tmp_path / "lake", **options):
        done = api.ingest(lake, **{"model": model, "label": "m"} | options)
        if not options.get("dry_run"):
            api.compute(lake)
        return done

    return run


def assert_as_if_new(lake, fresh):
    for view in ("layer_diagnostics", "records", "texts", "scores", "nodes", "states", "tags"):
        ours, theirs = (api.sql(each, f"from {view} order by all") for each in (lake, fresh))
        assert_frame_equal(ours, theirs, abs_tol=1e-4)
    assert api.status(lake).captures == api.status(fresh).captures
    assert api.verify(lake).problems == ()


@pytest.mark.parametrize(
    ("edited", "complaint", "passes"),
    slow_after(
        1,
        [
            (
                TABLE.with_columns(pl.col("text").str.replace("2", "two")),
                "other data.* realization 2 of",
                1,
            ),
            (TABLE[:3], "the input no longer has, realizations 3, 4 of 'prompts'", 0),
            (TABLE[1:], "bound to other data.* realizations 0, 1, 2, 3 of 'prompts'", 0),
            (pl.concat([TABLE[:1].with_columns(text=pl.lit("a dog")), TABLE]), "is bound to other data", 1),
        ],
    ),
)
def test_an_edited_table_is_refused_and_then_replaced_with_no_needless_pass(
    tmp_path, ingest, edited, complaint, passes
):
    ingest(prompts=TABLE, tag="run=1")
    before = lakes.contents(tmp_path / "lake")
    with pytest.raises(AttnlakeError, match=f"(?s){complaint}.*--replace"):
        ingest(prompts=edited)
    assert ingest(prompts=edited, replace=True, dry_run=True).captures == passes
    assert lakes.contents(tmp_path / "lake") == before
    assert ingest(prompts=edited, replace=True, tag="run=1").captures == passes
    ingest(tmp_path / "fresh", prompts=edited, tag="run=1")
    assert_as_if_new(tmp_path / "lake", tmp_path / "fresh")


@pytest.mark.slow
def test_other_models_keep_their_results_for_texts_that_only_moved(tmp_path, ingest):
    for lake, table in ((tmp_path / "lake", TABLE), (tmp_path / "fresh", TABLE[1:])):
        ingest(lake, prompts=table)
        ingest(lake, prompts=table, label="other", lead="he", tag="own=1")
    ingest(prompts=TABLE[1:], replace=True)
    assert_as_if_new(tmp_path / "lake", tmp_path / "fresh")


def test_labels_are_never_corrected_for_only_some_records(tmp_path, ingest):
    ingest(prompts=TABLE)
    assert ingest(prompts=TABLE, realizations=3).captures == 0
    corrected = TABLE.with_columns(label=pl.lit("c"))
    with pytest.raises(AttnlakeError, match=r"old fields would stay on realizations 3, 4"):
        ingest(prompts=corrected, realizations=3)
    assert ingest(prompts=corrected, realizations=3, replace=True).captures == 0
    assert (
        api.sql(tmp_path / "lake", "select value from records natural join keys")["value"].to_list()
        == ["c"] * 5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edited", "windows"),
    [(SERIES[:18], 3), (np.append(SERIES[:-1], 9), 6)],
    ids=["shortened", "changed late"],
)
def test_a_series_is_checked_beyond_the_windows_that_are_taken(tmp_path, ingest, edited, windows):
    options = {"window": 6, "lengths": 12, "forecast": 4}
    ingest(series=SERIES, realizations=6, **options)
    assert ingest(series=SERIES, **options).captures == 0
    with pytest.raises(AttnlakeError, match="--replace"):
        ingest(series=edited, **options)
    ingest(series=edited, replace=True, **options)
    ingest(tmp_path / "fresh", series=edited, realizations=6, **options)
    assert_as_if_new(tmp_path / "lake", tmp_path / "fresh")
    assert api.sql(tmp_path / "lake", "select realizations from forecast_summary").item() == windows


def test_a_change_too_small_for_the_states_is_still_a_change(tmp_path, ingest):
    ingest(series=[0, 500, 300, 900], lengths=8, forecast=2)
    with pytest.raises(AttnlakeError, match="--replace"):
        ingest(series=[0, 500, 300.1, 900], lengths=8, forecast=2)
    assert ingest(series=[0, 500, 300.1, 900], lengths=8, forecast=2, replace=True).captures == 0
    assert api.sql(tmp_path / "lake", "select actual from forecast_errors").item() == 300.1


def test_a_shortened_text_is_refused(tmp_path, ingest):
    records = pl.DataFrame({"text": [f"the cat {k} sat on it" for k in range(3)]})
    for rows in (3, 2):
        records[:rows].write_ndjson(tmp_path / f"{rows}.jsonl")
    ingest(text=tmp_path / "3.jsonl", name="words", window=19, lengths=4)
    with pytest.raises(AttnlakeError, match="no longer has, realization 2 of 'words'"):
        ingest(text=tmp_path / "2.jsonl", name="words", window=19, lengths=4)


def test_a_step_that_fails_to_plan_replaces_nothing(tmp_path, ingest):
    ingest(prompts=TABLE)
    before = lakes.contents(tmp_path / "lake")
    with pytest.raises(AttnlakeError, match="chat template"):
        ingest(prompts=TABLE[:2], chat=True, replace=True)
    assert lakes.contents(tmp_path / "lake") == before


@pytest.mark.slow
def test_shards_replace_a_family_once(tmp_path, ingest):
    ingest(prompts=TABLE)
    edited = TABLE.with_columns(pl.col("text").str.replace("[12]", "${0}0"))[1:]
    assert [ingest(prompts=edited, replace=True, shard=f"{k}/2").captures for k in (0, 1)] == [1, 1]
    ingest(tmp_path / "fresh", prompts=edited)
    assert_as_if_new(tmp_path / "lake", tmp_path / "fresh")


def test_the_logistic_map_has_no_transient_and_its_r_is_a_field(tmp_path, ingest):
    ingest(family="logistic-2.8,logistic-3.0,logistic-3.2,logistic-3.9", realizations=2, lengths=8)
    query = "select list_sort(list(distinct state)) from states where family < 'logistic-3.9' "
    query += "group by family order by family"
    assert api.sql(tmp_path / "lake", query).to_series().to_list() == [[629], [650], [50, 950]]
    assert '\\"parameter\\":[2.8,3.0,3.2,3.9]' in api.chart(tmp_path / "lake", "sweep").to_json()


@pytest.mark.slow
def test_a_logistic_family_that_was_stored_with_its_transient_is_not_continued(tmp_path, ingest, monkeypatch):
    def with_transient(family, realization, x0):
        return Sample.quantized(family, realization, families._logistic(2.8, x0, 1000)[:, None])

    options = {"family": "logistic-2.8", "lengths": 8}
    with monkeypatch.context() as patch:
        patch.setattr(families, "_settled", with_transient)
        ingest(realizations=4, **options)
    with pytest.raises(AttnlakeError, match="--replace"):
        ingest(**options)
    ingest(replace=True, **options)
    found = api.sql(
        tmp_path / "lake",
        "select count(distinct realization), list(distinct state) from states natural join keys",
    )
    assert found.row(0) == (4, [629])


def test_a_later_step_of_a_study_may_take_fewer_records(tmp_path, ingest):
    (tmp_path / "study.toml").write_text('[[ingest]]\n[[ingest]]\nrealizations = 2\nlabel = "other"\n')
    assert ingest(study=tmp_path / "study.toml", prompts=TABLE, label=None).new_keys == 7


@pytest.mark.slow
def test_every_model_of_a_replacing_ingest_gets_all_the_windows_again(tmp_path, ingest, model):
    options = {
        "model": [model, tiny.save(tmp_path / "other", seed=1)],
        "label": None,
        "window": 6,
        "lengths": 12,
    }
    ingest(series=SERIES, realizations=6, **options)
    ingest(series=SERIES[::-1], replace=True, **options)
    assert api.sql(tmp_path / "lake", "select count(*) from keys group by model").rows() == [(6,), (6,)]


def test_one_step_of_a_study_never_replaces_another(tmp_path, ingest):
    (tmp_path / "study.toml").write_text("[[ingest]]\nwindow = 6\n[[ingest]]\nwindow = 9\n")
    with pytest.raises(AttnlakeError, match="Give each its own `name`"):
        ingest(study=tmp_path / "study.toml", series=SERIES, lengths=12, replace=True)
