"""A lake is data: whatever it holds, no command runs its code, or reads or changes anything outside it."""

import json
import os
import shutil
from pathlib import Path

import pytest

import lakes
import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake
from attnlake.store.catalog import checkpoints
from attnlake.store.catalog.envelope import Envelope
from attnlake.store.definitions.records import Change

COMMANDS = {
    "prune": lambda lake: api.prune(lake),
    "remove": lambda lake: api.prune(lake, remove=True),
    "repair": lambda lake: api.verify(lake, repair=True),
    "compact": lambda lake: api.compact(lake, now=True),
    "merge": lambda lake: api.merge(lake.parent / "mine", lake),
}


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/x").write_text("private")
    return tmp_path / "outside"


def edited_change(lake, kind, path):
    catalog = Lake(lake).catalog()
    [capture, *_], [part, *_] = catalog.captures, catalog.parts("nodes")
    return {
        "folder": Change(put=(capture.with_tensors(capture.tensors.model_copy(update={"folder": path})),)),
        "part": Change(put=(part.model_copy(update={"path": f"{path}/x"}),)),
        "abandoned": Change(abandon=(path,)),
    }[kind]


@pytest.mark.parametrize("in_checkpoint", [False, True], ids=["commit", "checkpoint"])
@pytest.mark.parametrize("kind", ["folder", "part", "abandoned"])
@pytest.mark.parametrize("path", ["../outside", "{outside}", "tensors/../../outside", "catalog"])
def test_a_path_in_the_catalog_cannot_lead_anywhere_else(lake, outside, path, kind, in_checkpoint):
    change, opened = edited_change(lake, kind, path.format(outside=outside)), Lake(lake)
    if in_checkpoint:
        checkpoints.write(opened.storage, opened.catalog().after([change]))
    else:
        opened.commit(lambda _: change)
    before = lakes.contents(lake.parent)
    for command in COMMANDS.values():
        with pytest.raises(AttnlakeError, match="cannot have written and will not touch"):
            command(lake)
    assert lakes.contents(lake.parent) == before


def test_a_commit_that_is_no_change_is_refused_in_words(lake):
    position = Lake(lake).catalog().position
    line = bytes(Envelope(json.dumps({"put": [{"type": "family"}]}).encode(), position.crc))
    (lake / f"catalog/{position.commits + 1:08d}.json").write_bytes(line)
    with pytest.raises(AttnlakeError, match="edited by hand"):
        api.status(lake)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["report.html", "lake.head", "lake.duckdb", "lake.duckdb.wal", "lake.duckdb.stamp"]
)
def test_a_link_in_place_of_a_file_is_never_written_through(lake, outside, name):
    lake = Path(Lake.create(lake.parent / "empty").location) if name == "report.html" else lake
    (lake / name).unlink(missing_ok=True)
    (lake / name).symlink_to(outside / "x")
    with pytest.raises(AttnlakeError, match="symbolic link"):
        api.report(lake) if name == "report.html" else api.compute(lake, lengths=6)
    assert lakes.contents(outside) == {outside / "x": b"private"}


def test_an_output_is_not_written_through_a_link_in_a_lake(lake, outside):
    (lake / "table.csv").symlink_to(outside / "x")
    with pytest.raises(AttnlakeError, match="symbolic link"):
        api.export(lake, "from keys", lake / "table.csv")
    assert (outside / "x").read_text() == "private"


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["tables", "tensors"])
def test_a_link_in_place_of_a_folder_is_not_followed(lake, outside, name, command):
    (lake / name).symlink_to(shutil.move(lake / name, outside))
    before = lakes.contents(outside)
    with pytest.raises(AttnlakeError, match="symbolic link"):
        COMMANDS[command](lake)
    assert lakes.contents(outside) == before


def test_a_link_in_a_zarr_group_is_neither_copied_nor_read(lake, outside):
    [group] = (lake / "tensors").rglob("*.zarr")
    (group / "attention/notes").symlink_to(outside / "x")
    for read in (COMMANDS["merge"], lambda lake: Lake(lake).attention("tiny", "period-2", 0, 10, 1)):
        with pytest.raises(AttnlakeError, match="symbolic link"):
            read(lake)
    assert b"private" not in lakes.contents(lake.parent / "mine").values()


def test_a_pipe_in_a_lake_is_refused_and_not_waited_for(lake):
    (lake / "lake.head").unlink()
    os.mkfifo(lake / "lake.head")
    with pytest.raises(AttnlakeError, match="special file"):
        api.status(lake)


@pytest.fixture
def with_code(tmp_path, monkeypatch):
    """A checkpoint whose own code leaves a mark, and a lake that has it as `org/name`."""
    folder, mark = Path(tiny.save(tmp_path / "theirs")), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"open({str(mark)!r}, 'w').close()\n"
        "from transformers import LlamaConfig\nclass Own(LlamaConfig): pass\n"
    )
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoConfig": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    api.ingest(tmp_path / "lake", model=folder, label="org/name", family="constant", lengths=8)
    return tmp_path / "lake", folder, mark


def test_a_lake_cannot_choose_the_code_that_is_trusted(with_code):
    lake, folder, mark = with_code
    trusting = {"trust_remote_code": True, "dry_run": True}
    for named in ({"model": "org/name"}, {"label": "org/name"}, {"model": "org/name", "label": "org/name"}):
        with pytest.raises(AttnlakeError, match="that you name yourself"):
            api.ingest(lake, family="lorenz", **named, **trusting)
    for named in ({}, {"model": "org/name"}, {"label": "org/name"}):
        with pytest.raises(AttnlakeError, match="that you name yourself"):
            api.intervene(lake, edit="skip", horizon=2, **named, **trusting)
    assert not mark.exists()
    with pytest.raises(AttnlakeError, match="cannot load"):  # Its own code makes no whole model.
        api.ingest(lake, model=folder, label="org/name", family="lorenz", **trusting)
    assert mark.exists()


def test_a_lake_cannot_make_a_hub_name_mean_another_model(with_code):
    lake, _, _ = with_code
    with pytest.raises(AttnlakeError, match="does not mean the hub's model"):
        api.ingest(lake, model="org/name", family="lorenz", lengths=8)
    assert api.ingest(lake, label="org/name", family="lorenz", lengths=8).captures == 3


def test_a_lake_cannot_pick_the_commit_whose_code_is_trusted(lake, monkeypatch):
    theirs = {"name": "org/name", "checkpoint": "org/name", "revision": "b" * 40}
    Lake(lake).commit(lambda catalog: Change(put=(catalog.models["tiny"].model_copy(update=theirs),)))
    monkeypatch.setattr("attnlake.ingest.model.checkpoint._hub_revision", lambda name, revision: "a" * 40)
    monkeypatch.setattr("attnlake.ingest.model.checkpoint._hub_file", lambda *_: lake)
    with pytest.raises(AttnlakeError, match=f"revision is {'b' * 40} there and {'a' * 40} here"):
        api.ingest(lake, model="org/name", trust_remote_code=True, dry_run=True)
