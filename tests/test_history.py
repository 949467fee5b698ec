"""The history of a lake: one row for each command that changed it, and nothing of this machine."""

import getpass
import hashlib
import json
import shutil
import signal
from pathlib import Path

import polars as pl
import pytest

import lakes
import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake

QUESTIONS = "question,level\nWhat is one?,1\nWhat is two and two?,2\n"


@pytest.fixture
def questions(tmp_path):
    path = tmp_path / "o'hara folder" / "questions.csv"
    path.parent.mkdir()
    path.write_text(QUESTIONS)
    return path


def test_the_command_line_of_a_graph_can_be_typed_again(lake, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = "attnlake graph --output one.graphml --family period-2"
    assert cli(*line.split()[1:], "--lake", lake).exit_code == 0
    assert api.history(lake)["command_line"][-1] == line


def test_a_command_has_one_row_with_its_resolved_options_and_a_repeat_has_none(
    tmp_path, model, questions, cli
):
    lake, study = tmp_path / "lake", questions.with_name("study.toml")
    study.write_text('prompts = "questions.csv"\ntemplate = "Q: {question}"\nlabel = "tiny"\n')
    for _ in range(2):
        options = "--model", model, "--heads", "stats", "--device", "cpu"
        assert cli("ingest", study, *options, "--lake", lake).exit_code == 0
    (row,) = api.history(lake).to_dicts()
    options = json.loads(row["options"])
    assert (
        row["command_line"]
        == f"attnlake ingest study.toml --model {Path(model).name} --device cpu --heads stats"
    )
    assert (row["command"], row["finished"], row["device"], row["seconds"] > 0) == (
        "ingest",
        True,
        "cpu",
        True,
    )
    assert (options["template"], options["heads"], options["unfit"]) == ("Q: {question}", "stats", "refuse")
    assert "scale" not in options
    assert "torch " in row["versions"]
    assert row["files"] == [
        {"name": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
        for path in (study, questions)
    ]
    assert row["command_line"] in cli("history", "--lake", lake).stdout
    assert api.sql(lake, "select distinct history_id from results").item() == row["history_id"]


def test_results_link_to_the_commands_that_made_them_through_compaction_and_merging(lake, tmp_path):
    api.compute(lake, lengths=16)
    api.intervene(lake, family="period-2", realization=0, lengths=24, **lakes.EDITS)
    api.compact(lake, now=True)
    api.merge(tmp_path / "merged", lake)
    query = """select n, command_line, tables from provenance join history using (history_id)
        where family = 'period-2' and realization = 0 order by n, time"""
    rows = api.sql(lake, query)
    assert api.sql(tmp_path / "merged", query).equals(rows)

    def makers(table):
        found = rows.filter(pl.col("tables").list.contains(table))
        return {n: line.split()[1:3] for n, line, _ in found.rows()}

    assert makers("keys") == {
        10: ["ingest", "--model"],
        16: ["compute", "--lengths"],
        24: ["ingest", "--model"],
    }
    assert makers("diagnostics") == {10: ["compute"], 16: ["compute", "--lengths"], 24: ["compute"]}
    assert makers("effects") == {24: ["intervene", "--edit"]}
    assert api.history(tmp_path / "merged")["command"].to_list() == [
        "ingest",
        "compute",
        "compute",
        "intervene",
        "merge",
    ]


@pytest.mark.slow
def test_older_results_have_no_history_even_after_they_are_copied(tmp_path):
    old = lakes.old(tmp_path / "old")
    assert api.history(old).is_empty()
    api.compact(old, now=True)
    api.merge(tmp_path / "new", old)
    for lake in (old, tmp_path / "new"):
        assert api.sql(lake, "from provenance").is_empty()
        assert api.sql(lake, "select count(history_id) from results").item() == 0


@pytest.mark.slow
def test_the_history_holds_no_path_user_name_address_or_typed_prompt(tmp_path, model, questions):
    lake = tmp_path / "lake"
    api.ingest(lake, model=model, prompts=questions, column="question", tag={"from": str(questions)})
    api.ingest(lake, model=str(model), prompt="a secret sentence")
    api.ingest(lake, model=str(model), prompts=["another secret"], name="listed")
    api.compute(lake)
    escaped = str(questions).replace("'", "''")
    api.intervene(
        lake, edit="skip", horizon=1, where=f"model = '{model}' and n / 2 > 1 and text <> '{escaped}'"
    )
    api.map_layers(lake, "mine", lambda attention, hidden: 1.0, model=str(model))
    api.rename(lake, "tiny", model=str(model))
    api.merge(tmp_path / "other", lake)
    text = api.history(lake).write_json() + api.history(tmp_path / "other").write_json()
    for private in (
        tmp_path.name,
        Path(model).parent.name,
        "hara",
        "secret",
        f"/{getpass.getuser()}",
    ):
        assert private not in text
    assert "n / 2 > 1" in text


def test_a_piece_for_sharing_does_not_tell_of_the_other_inputs_of_a_study(tmp_path, model, questions):
    study = questions.with_name("study.toml")
    study.write_text(
        '[[ingest]]\nfamily = "constant"\nlengths = 8\n'
        '[[ingest]]\nprompts = "questions.csv"\ntemplate = "Confidential: {question}"\n'
    )
    api.ingest(tmp_path / "lake", study, model=model)
    api.intervene(tmp_path / "lake", edit="skip", at=1, horizon=2, where="text not like 'Confidential%'")
    api.intervene(tmp_path / "lake", edit="skip", at=2, horizon=2, family="constant,questions")
    api.merge(tmp_path / "piece", tmp_path / "lake", family="constant", tensors=False)
    held = b"".join(lakes.contents(tmp_path / "piece").values())
    assert b"Confidential" not in held
    assert b"questions" not in held
    assert api.history(tmp_path / "piece")["command"].to_list() == [
        "ingest",
        "intervene",
        "intervene",
        "merge",
    ]


def test_a_run_is_one_row_which_a_later_failure_leaves_unfinished(tmp_path, model):
    study = tmp_path / "study.toml"
    study.write_text('family = "constant"\nlengths = 8\n[[intervene]]\nedit = "head=99"\n')
    with pytest.raises(AttnlakeError, match="has no head=99"):
        api.run(tmp_path / "lake", study, model=model)
    (row,) = api.history(tmp_path / "lake").to_dicts()
    assert (row["command"], row["finished"], row["seconds"] > 0) == ("run", False, True)
    assert json.loads(row["options"])["intervene"][0]["edit"] == ["head=99"]


def test_the_callers_lake_object_is_left_without_a_command(tmp_path):
    lake = Lake(tmp_path / "lake", must_exist=False)
    api.ingest(lake, model=tiny.model(), tokenizer=tiny.tokenizer(), label="m", family="constant", lengths=8)
    assert (lake.command, lake.id) == (None, Lake(tmp_path / "lake").id)


@pytest.mark.slow
def test_rows_that_workers_commit_link_to_the_drivers_command(tmp_path, model):
    with lakes.process_pool() as pool:
        api.ingest(tmp_path / "lake", model=model, scheduler=pool, **lakes.SMALL)
    (row,) = api.history(tmp_path / "lake").to_dicts()
    assert json.loads(row["options"])["scheduler"] == "<a cluster>"
    assert api.sql(tmp_path / "lake", "select distinct history_id from results").item() == row["history_id"]


@pytest.mark.slow
def test_a_killed_command_stays_unfinished(tmp_path, clean):
    commands, tally = [["compute", "--recompute"]], tmp_path / "tally"
    whole, killed = (shutil.copytree(clean, tmp_path / name) for name in ("whole", "killed"))
    assert lakes.finish(lakes.start(lakes.interrupted, whole, commands, at=0, tally=tally)) == 0
    half = int(tally.read_text()) // 2
    assert lakes.finish(lakes.start(lakes.interrupted, killed, commands, at=half)) == -signal.SIGKILL
    assert api.history(killed).select("command_line", "finished", "seconds").row(-1) == (
        "attnlake compute --recompute",
        False,
        None,
    )
