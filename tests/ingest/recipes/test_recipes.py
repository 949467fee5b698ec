"""A lake's recipe, run in an empty folder, makes equal tables."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import lakes
import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake
from attnlake.store.definitions.records import Change

VIEWS = """models families sources keys tags nodes states texts records answers scores layer_diagnostics
    layer_baselines variant_diagnostics layer_svd lookback head_stats head_diagnostics head_readouts
    field_attention lens vectors extrapolation effects""".split()
FILES = {
    "weather.csv": "day;rain;wind\n"
    + "".join(f"{day};{day * 7 % 11},5;{day * day % 13}\n" for day in range(1, 61)),
    "pairs.csv": "clean,corrupted,right,wrong\n"
    '"a b\n","a d\n",x,y\n"e f g\n","e k g\n",y,x\n"m n\n","m p\n",x,z\n',
    "sums.jsonl": "".join(f'{{"sum": "{a} + 1", "total": {a + 1}}}\n' for a in (1, 2, 1, 1)),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory, model):
    """A lake that many commands have made, and then changed."""
    folder = tmp_path_factory.mktemp("made")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    lake, own = folder / "lake", {"model": model, "label": "tiny"}
    api.ingest(
        lake, family="period-2,logistic-3.9", realizations=2, lengths="10,24", forecast=5, pool="mean", **own
    )
    api.ingest(lake, family="period-2", realizations=1, lengths=30, heads="full", tag="kind=long", **own)
    series = {"column": "rain,wind", "window": 20, "scale": "shared", "season": 3, "forecast": "4,6"}
    api.ingest(lake, series=folder / "weather.csv", lengths=16, score=True, **series, **own)
    api.ingest(
        lake,
        prompts=folder / "pairs.csv",
        column="clean,corrupted",
        name="p",
        lens=True,
        graph="value",
        **own,
    )
    sampling = {"generate": 4, "temperature": 1.5, "seed": 3, "answer": "total", "heads": "stats"}
    api.ingest(lake, prompts=folder / "sums.jsonl", template='Say "{sum}":\n', **sampling, **own)
    api.ingest(lake, prompt=["Typed once.", "Typed twice."], gini=False, **own)
    api.ingest(
        lake, family="constant", realizations=1, lengths=8, model=model, label="bare", lead="", layers=2
    )
    api.compute(lake, lengths=12, graph="numeric,centered", svd=True, lookback=2, vectors=True)
    api.intervene(lake, model="tiny", family="period-2", lengths=24, forecast=True, **lakes.EDITS)
    api.intervene(
        lake, family="weather:rain", realization=1, edit="head=all", at="1,2", together=True, horizon=2
    )
    api.intervene(lake, family="weather:wind", edit="cut-near=2", horizon=2, controls=False, scope="scored")
    patch = {"family": "p:corrupted", "donor": "p:clean", "answers": "right,wrong"}
    api.intervene(lake, edit="patch-residual", nodes="each", at=2, **patch)
    api.intervene(lake, edit="patch-head=L0H1+L1H0,mean-head=1", realization="0:1", **patch)
    api.intervene(
        lake, family="period-2", edit="mean-head=2", at=1, horizon=2, where="realization = 1 and n = 12"
    )
    api.ingest(lake, model="tiny", family="sums", grade="number")
    api.rename(lake, "donors", family="p:clean")
    api.rename(lake, "small", model="tiny")
    api.tag(lake, "odd=yes", family="sums", realization="1,3")
    api.prune(lake, family="logistic-3.9", realization=0, remove=True)
    return lake


def run_recipe(lake, folder, **filters):
    """Run the recipe in a folder that has only the files which it names."""
    study = api.recipe(lake, folder / "recipe.toml", **filters)
    for name in FILES:
        if repr(name) in study.partition("\n\n")[0]:
            shutil.copy(lake.parent / name, folder)
    api.run(folder / "lake", folder / "recipe.toml")
    return folder / "lake"


def assert_equal_views(lake, other, views, where=None):
    with api.snapshot(lake, where=where) as ours, api.snapshot(other, where=where) as theirs:
        for view in views:
            query = f"select columns(lambda c: c <> 'capture_id') from {view} order by all"
            assert ours.sql(query).height, view
            assert_frame_equal(ours.sql(query), theirs.sql(query), abs_tol=1e-4, rel_tol=1e-3)


@pytest.mark.slow
def test_running_the_recipe_in_an_empty_folder_gives_equal_tables(made, tmp_path):
    again = run_recipe(made, tmp_path)
    assert_equal_views(made, again, VIEWS)
    assert tomllib.loads(api.recipe(again)).keys() == tomllib.loads(api.recipe(made)).keys()


@pytest.mark.slow
def test_a_recipe_of_some_keys_makes_them_and_their_donors_alone(made, tmp_path):
    again = run_recipe(made, tmp_path, family="p:corrupted,sums", realization="2,3")
    runs = api.sql(again, "select family, realization from keys order by all").rows()
    assert runs == [("donors", 2), ("p:corrupted", 2), ("sums", 2), ("sums", 3)]
    # Both of these records repeat the first, and each repeat is sampled in its own way.
    where = "family in ('p:corrupted', 'sums') and realization >= 2"
    assert_equal_views(made, again, ["answers", "effects", "tags", "layer_diagnostics"], where)


def test_a_recipe_refuses_a_changed_file_and_changed_weights(tmp_path, model):
    own, file = shutil.copytree(model, tmp_path / "model"), tmp_path / "pairs.csv"
    file.write_text(FILES["pairs.csv"])
    api.ingest(tmp_path / "lake", model=own, prompts=file, column="clean")
    api.recipe(tmp_path / "lake", tmp_path / "recipe.toml")
    assert api.ingest(tmp_path / "new", tmp_path / "recipe.toml", dry_run=True).keys == 3
    (own / "config.json").write_text((own / "config.json").read_text() + " ")
    with pytest.raises(AttnlakeError, match="weights or its tokenizer differ"):
        api.ingest(tmp_path / "new", tmp_path / "recipe.toml")
    file.write_text(FILES["pairs.csv"].replace("a b", "a c"))
    with pytest.raises(AttnlakeError, match="is not the file that the study was made with"):
        api.ingest(tmp_path / "new", tmp_path / "recipe.toml")


@pytest.mark.slow
def test_what_came_from_python_is_asked_for_and_never_replaced_by_something_else(tmp_path, model):
    from transformers import AutoModelForCausalLM

    loaded = {"model": AutoModelForCausalLM.from_pretrained(model), "tokenizer": tiny.tokenizer()}
    lake, new, recipe = tmp_path / "lake", tmp_path / "new", tmp_path / "recipe.toml"
    api.ingest(lake, series=np.arange(9.0) ** 2, name="squares", lengths=8, label="mine", **loaded)
    assert api.sql(lake, "select checkpoint from models").item() == f"a folder named {Path(model).name}"
    study = api.recipe(lake, recipe)
    assert "--inputs-only" in study
    assert "was loaded in Python" in study
    api.merge(new, lake, inputs_only=True)
    with pytest.raises(AttnlakeError, match="ingested as a loaded model"):
        api.ingest(new, recipe)
    api.ingest(new, recipe, **loaded)
    assert_equal_views(lake, new, ["models", "nodes"])


def test_a_lake_cannot_put_other_options_into_its_recipe(tmp_path, model):
    (tmp_path / "pairs.csv").write_text(FILES["pairs.csv"])
    lake = Lake.create(tmp_path / "lake")
    api.ingest(lake, model=model, prompts=tmp_path / "pairs.csv", column="clean")
    family, (row,) = lake.catalog().families["pairs"], lake.catalog().history.values()
    reading = family.reading.model_copy(update={"options": '{"trust_remote_code": true}'})
    changed = (
        family.model_copy(update={"reading": reading}),
        row.model_copy(update={"device": "cpu\ntrust_remote_code = true\n#"}),
    )
    lake.commit(lambda _: Change(put=changed))
    assert "trust_remote_code" not in str(tomllib.loads(api.recipe(lake)))


def test_a_lake_of_an_earlier_release_has_a_recipe_for_its_built_in_families(tmp_path):
    lake = lakes.old(tmp_path / "old")
    study = tomllib.loads(api.recipe(lake))
    named = {family for table in study["ingest"] for family in table["family"]}
    assert named == set(api.sql(lake, "select family from keys")["family"])


@pytest.mark.slow
def test_a_model_that_is_passed_to_a_recipe_must_have_the_pinned_weights(tmp_path, model):
    lake, recipe, keys = tmp_path / "lake", tmp_path / "recipe.toml", {"family": "constant", "lengths": 8}
    loaded = {"model": tiny.model(seed=1), "tokenizer": tiny.tokenizer()}
    api.ingest(lake, model=model, label="folder", **keys)
    api.ingest(lake, label="loaded", **loaded, **keys)
    api.recipe(lake, recipe)
    with pytest.raises(AttnlakeError, match="weights or its tokenizer differ"):
        api.ingest(tmp_path / "new", recipe, **loaded | {"model": tiny.model(seed=2)})
    api.ingest(tmp_path / "new", recipe, **loaded)
    assert_equal_views(lake, tmp_path / "new", ["models"])
    api.recipe(lake, recipe, model="folder")
    with pytest.raises(AttnlakeError, match="weights or its tokenizer differ"):
        api.ingest(tmp_path / "other", recipe, model=tiny.save(tmp_path / "m", made=loaded["model"]))


@pytest.mark.slow
def test_after_a_merge_a_recipe_asks_for_the_file_that_has_every_record(tmp_path, model):
    file, recipe = tmp_path / "lines.txt", tmp_path / "recipe.toml"
    for name, text in (("short", "One.\n"), ("long", "One.\nTwo.\n")):
        file.write_text(text)
        api.ingest(tmp_path / name, model=model, prompts=file)
    api.merge(tmp_path / "short", tmp_path / "long")
    study = api.recipe(tmp_path / "short", recipe)
    assert api.ingest(tmp_path / "new", recipe, dry_run=True).keys == 2
    recipe.write_text(study.replace("sha256", "# sha256"))
    file.write_text("One.\n")
    with pytest.raises(AttnlakeError, match="asks for 1 of 'lines'"):
        api.ingest(tmp_path / "new", recipe)


def test_two_files_of_one_name_are_looked_for_in_two_folders(tmp_path, model):
    for name in ("one", "two"):
        (tmp_path / "test.txt").write_text(f"Number {name}.\n")
        api.ingest(tmp_path / "lake", model=model, prompts=tmp_path / "test.txt", name=name)
    tables = tomllib.loads(api.recipe(tmp_path / "lake"))["ingest"]
    assert [table["prompts"] for table in tables] == [f"{table['sha256'][:8]}/test.txt" for table in tables]
