"""The user's cache of a model's trials, and of the built-in views."""

import subprocess
import sys
from unittest import mock

import duckdb
import pytest
from polars.testing import assert_frame_equal

import tiny
from attnlake import api
from attnlake.ingest.model.network import Network
from attnlake.store import cache

PROMPTS = ["One and two", "Red or blue or green"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNLAKE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def passes_of(call, *args, **options):
    with mock.patch.object(Network, "_call", autospec=True, side_effect=Network._call) as calls:
        call(*args, **options)
    return calls.call_count


def test_a_second_ingest_repeats_no_trial_and_gives_the_same_rows(tmp_path, model):
    first, second = (passes_of(api.run, tmp_path / name, model=model, prompts=PROMPTS) for name in "ab")
    assert (first > 10, second) == (True, 2)  # One pass is the batch's, and one gives its logits.
    for view in ("layer_diagnostics", "scores", "models"):
        assert_frame_equal(*(api.sql(tmp_path / name, f"from {view} order by all") for name in "ab"))


@pytest.mark.parametrize("change", ["weights", "dtype", "installation", "damage"])
def test_a_verdict_serves_nothing_else(tmp_path, folder, monkeypatch, change):
    options = {"model": tiny.save(tmp_path / "model"), "prompts": PROMPTS}
    first = passes_of(api.ingest, tmp_path / "a", **options)
    if change == "weights":
        other = tiny.model()
        other.lm_head.weight.data *= 2
        other.save_pretrained(tmp_path / "model")
    elif change == "dtype":
        options["dtype"] = "bfloat16"
    elif change == "installation":
        monkeypatch.setattr(cache, "_installation", lambda: "another")
    else:
        for file in folder.iterdir():
            file.write_bytes(file.read_bytes().replace(b'"change": ', b'"change":  '))
    assert passes_of(api.ingest, tmp_path / "b", **options) >= first


def test_a_loaded_model_and_a_check_are_always_tried(tmp_path, model):
    options = {"model": tiny.model(), "tokenizer": tiny.tokenizer(), "label": "tiny", "prompts": PROMPTS}
    assert len({passes_of(api.ingest, tmp_path / name, **options) for name in "ab"}) == 1
    before = passes_of(api.check, model=model)
    api.ingest(tmp_path / "c", model=model, prompts=PROMPTS)
    assert passes_of(api.check, model=model) == before


@pytest.mark.slow
def test_another_process_builds_a_whole_database_from_the_kept_views(lake, folder):
    for _ in range(2):
        (lake / "lake.duckdb").unlink()
        subprocess.run([sys.executable, "-m", "attnlake.cli", "status", "--lake", lake], check=True)
        assert len(list(folder.iterdir())) == 1
        with duckdb.connect(lake / "lake.duckdb", read_only=True) as connection:
            assert len(connection.sql("from results").fetchall()) == api.sql(lake, "from keys").height
