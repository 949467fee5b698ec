"""Ingests that keep no tensors, or that solve no graphs."""

import shutil

import pytest
from polars.testing import assert_frame_equal

import lakes
from attnlake import api
from attnlake.ingest.model.network import Network
from attnlake.store import AttnlakeError, Lake

RECORDS = [
    {"q": f"Is {'so ' * (index % 5)}{index} odd?", "a": ["no", "yes"][index % 2], "odd": index % 2}
    for index in range(24)
]
PROMPTS = {"prompts": RECORDS, "template": "Q: {q}", "response": "a", "name": "odd", "label": "tiny"}
WITHOUT_GRAPHS = ("scores", "head_stats", "head_readouts", "field_attention", "lens", "vectors")
OF_GRAPHS = ("layer_diagnostics", "layer_baselines", "layer_hubs", "variant_diagnostics", "lookback")
READOUTS = {"heads": "stats", "lens": True, "vectors": True}


def assert_same(lake, other, *views):
    for view in views:
        ours, theirs = (api.sql(each, f"from {view} order by all") for each in (lake, other))
        assert theirs.height, view
        assert_frame_equal(ours, theirs, abs_tol=1e-5, rel_tol=1e-4)


def count(lake, rows):
    return api.sql(lake, f"select count(*) from {rows}").item()


@pytest.fixture(scope="module")
def kept(tmp_path_factory, model):
    lake = tmp_path_factory.mktemp("kept") / "lake"
    api.ingest(lake, model=model, **PROMPTS, **READOUTS)
    api.compute(lake, graph="response", lookback=2)
    return lake


@pytest.fixture(scope="module")
def light(tmp_path_factory, model):
    lake = tmp_path_factory.mktemp("light") / "lake"
    api.run(lake, model=model, keep="none", spectra=False, **PROMPTS, **READOUTS)
    return lake


def test_a_run_that_keeps_nothing_has_the_tables_of_one_that_keeps_all(tmp_path, model, kept):
    done = api.run(tmp_path, model=model, keep="none", graph="response", lookback=2, **PROMPTS, **READOUTS)
    assert_same(tmp_path, kept, *WITHOUT_GRAPHS, *OF_GRAPHS)
    assert (done.computed.graphs, api.status(tmp_path).pending_keys) == (0, 0)
    assert not (tmp_path / "tensors").exists()
    assert api.verify(tmp_path).problems == ()
    with pytest.raises(AttnlakeError, match="--restore"):
        Lake(tmp_path).attention("tiny", "odd", 0, layer=1)


def test_sequences_get_every_length_and_forecast_from_a_study_file(tmp_path, model, clean, small_pieces):
    (study := tmp_path / "study.toml").write_text('keep = "none"\n')
    api.ingest(tmp_path / "lake", study, model=model, **lakes.SMALL)
    assert_same(tmp_path / "lake", clean, "layer_diagnostics", "layer_baselines", "extrapolation")
    api.ingest(tmp_path / "lake", study, model=model, **lakes.SMALL | {"lengths": 16, "heads": "stats"})
    assert api.status(tmp_path / "lake").pending_keys == 0
    assert api.sql(tmp_path / "lake", "select distinct n from head_stats order by n")["n"].to_list() == [
        10,
        16,
        24,
    ]


def test_without_spectra_no_graph_is_solved_and_nothing_is_pending(light, kept):
    assert_same(light, kept, *WITHOUT_GRAPHS)
    assert [count(light, rows) for rows in ("layer_diagnostics", "captures where has_spectra")] == [0, 0]
    assert (api.status(light).pending_keys, (light / "tensors").exists()) == (0, False)
    assert api.sql(light, "from results")["hfer"].null_count() == len(RECORDS)


def test_compare_and_detect_use_what_a_lake_without_spectra_has(light):
    assert "induction" in api.compare(light, "odd").rows["feature"]
    readouts = set(api.detect(light, by="odd").rows["readout"])
    assert {"head-stats", "sink-scores", "hidden"} <= readouts
    assert "spectral" not in readouts


def test_the_same_command_runs_no_model_again_even_for_a_new_name(light, tmp_path, monkeypatch):
    lake = shutil.copytree(light, tmp_path / "lake")
    monkeypatch.setattr(Network, "observe_to_the_head", None)
    records = [record | {"q": f"Q: {record['q']}"} for record in RECORDS]
    renamed = PROMPTS | {"prompts": records, "template": None, "column": "q", "name": "again"}
    for options in (PROMPTS, renamed):
        assert api.ingest(lake, keep="none", spectra=False, **options, **READOUTS).captures == 0
    assert count(lake, "head_stats where family = 'again'") == count(light, "head_stats")


@pytest.mark.parametrize("keep", ["none", "all"])
def test_asking_again_with_spectra_adds_them(light, kept, tmp_path, keep):
    lake = shutil.copytree(light, tmp_path / "lake")
    assert api.ingest(lake, keep=keep, **PROMPTS).captures == len(RECORDS)
    api.compute(lake)
    assert_same(lake, kept, "layer_diagnostics", "layer_baselines", *WITHOUT_GRAPHS)
    assert count(lake, "keys where has_tensors") == (len(RECORDS) if keep == "all" else 0)
    assert api.ingest(lake, keep=keep, **PROMPTS).captures == 0


def test_tensors_that_were_kept_without_spectra_give_them_later_with_no_pass(tmp_path, model, kept):
    api.ingest(tmp_path, model=model, spectra=False, **PROMPTS)
    assert (api.compute(tmp_path).graphs, api.status(tmp_path).pending_keys) == (0, 0)
    assert api.ingest(tmp_path, **PROMPTS).captures == 0
    assert api.status(tmp_path).pending_keys == len(RECORDS)
    api.compute(tmp_path)
    assert_same(tmp_path, kept, "layer_diagnostics", "layer_baselines")


def test_keeping_none_takes_no_tensors_away_and_restore_brings_them(lake, tmp_path, light, model, kept):
    api.ingest(lake, model=model, keep="none", heads="stats", **lakes.SMALL)
    api.compute(lake)
    assert (count(lake, "keys where not has_tensors"), count(lake, "head_stats") > 0) == (0, True)
    restored = shutil.copytree(light, tmp_path / "restored")
    api.ingest(restored, restore=True, **PROMPTS)
    ours, theirs = (Lake(each).hidden("tiny", "odd", 3, layer=2) for each in (restored, kept))
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_answers_keep_nothing_too_and_their_recipe_and_merge_say_so(tmp_path, model):
    (file := tmp_path / "asked.txt").write_text("One and\nRed or\n")
    options = {"model": model, "prompts": file, "generate": 4, "heads": "stats"}
    api.run(tmp_path / "whole", **options)
    api.ingest(tmp_path / "light", keep="none", spectra=False, **options)
    api.recipe(tmp_path / "light", tmp_path / "recipe.toml")
    api.ingest(tmp_path / "again", tmp_path / "recipe.toml")
    api.merge(tmp_path / "merged", tmp_path / "light")
    for name in ("light", "again", "merged"):
        assert_same(tmp_path / name, tmp_path / "whole", "answers", "head_stats", "head_readouts")
        assert (
            count(tmp_path / name, "captures where has_tensors or has_spectra"),
            api.status(tmp_path / name).pending_keys,
        ) == (0, 0)


@pytest.mark.slow
def test_other_processes_can_make_the_tables(tmp_path, model, kept):
    with lakes.process_pool() as pool:
        api.ingest(tmp_path, model=model, keep="none", scheduler=pool, **PROMPTS, **READOUTS)
    assert_same(tmp_path, kept, "layer_diagnostics", *WITHOUT_GRAPHS)


def test_a_run_that_does_not_fit_is_told_of_these_options_and_then_fits(tmp_path, model, monkeypatch):
    options = {"model": model, "family": "lorenz", "realizations": 2, "lengths": 1000}
    needed = api.ingest(tmp_path, dry_run=True, keep="none", **options).disk_bytes
    usage = shutil.disk_usage(tmp_path)._replace(free=needed)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(AttnlakeError, match=r"--keep none.*--no-spectra"):
        api.ingest(tmp_path, **options)
    api.ingest(tmp_path, keep="none", **options)
    assert sum(map(len, lakes.contents(tmp_path).values())) == pytest.approx(needed, rel=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"keep": "none", "restore": True},
        {"spectra": False, "svd": True},
        {"spectra": False, "graph": "value"},
        {"spectra": False, "keep": "none", "heads": "full"},
    ],
)
def test_an_option_that_would_give_nothing_is_refused(tmp_path, model, options):
    with pytest.raises(AttnlakeError, match="Leave one"):
        api.run(tmp_path, model=model, **PROMPTS, **options)
