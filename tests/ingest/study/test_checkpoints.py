"""Following a model through training in one command."""

import json
import shutil

import pytest

from attnlake import api
from attnlake.ingest.study.study_file import read_study
from attnlake.store import AttnlakeError
from pages import charted_rows


def spelled_out(**options):
    return [(step.revision, step.label, step.tags) for step in read_study(None, options).steps]


def test_several_revisions_each_get_a_label_and_their_step():
    assert spelled_out(model="a/b", revision="step1000,step0", tag="seed=1") == [
        ("step1000", "{model}@step1000", {"seed": "1", "step": "1000"}),
        ("step0", "{model}@step0", {"seed": "1", "step": "0"}),
    ]
    assert spelled_out(model="a/b", revision=["step5", "main"], label="m") == [
        ("step5", "m@step5", {"step": "5"}),
        ("main", "m@main", {}),
    ]


def test_one_checkpoint_is_named_and_tagged_only_as_asked():
    assert spelled_out(model="a/b", revision="step5") == [("step5", None, {})]
    assert spelled_out(model="run/checkpoint-50", label="m-{step}", tag="step={step}") == [
        (None, "m-50", {"step": "50"})
    ]
    with pytest.raises(AttnlakeError, match="a model has none"):
        spelled_out(model="a/b", label="m-{step}")


@pytest.mark.slow
def test_folders_of_checkpoints_are_charted_against_their_steps(tmp_path, model, cli):
    lake, folders = tmp_path / "lake", []
    for run, step in (("a", 1000), ("a", 200), ("b", 200), ("b", 1000)):
        folders += ["--model", shutil.copytree(model, tmp_path / run / f"checkpoint-{step}")]
    prompts = ["--prompt", "One two.", "--prompt", "Three four five.", "--name", "few"]
    assert cli("ingest", *folders, *prompts, "--lake", lake).exit_code == 0
    api.compute(lake)
    curves = charted_rows(api.chart(lake, "checkpoints", diagnostic="hfer"))
    assert {row["curve"][-14:]: sorted(row["number"]) for row in curves} == {
        "a/checkpoint-…": [200, 1000],
        "b/checkpoint-…": [200, 1000],
    }
    mean = api.sql(lake, "select avg(hfer) from results where step = 200").item()
    assert curves[0]["mean"][0] == pytest.approx(mean, rel=1e-3)
    assert len(charted_rows(api.chart(lake, "models", diagnostic="hfer"))) == 4
    plotted = api.plot(
        lake, "select value, hfer, family from diagnostics natural join tags", x="value", y="hfer"
    )
    encoding = json.loads(plotted.to_json())["encoding"]
    assert encoding["x"]["type"] == "quantitative"
    assert [field["title"] for field in encoding["tooltip"]] == ["value", "hfer", "family"]
