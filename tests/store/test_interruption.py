"""Real processes, stopped at any moment."""

import errno
import os
import random
import shutil
import signal
import time

import polars as pl
import pytest

import lakes
from attnlake import api
from attnlake.store import AttnlakeError, Lake
from attnlake.store.draft import drafting
from attnlake.store.files import paths
from attnlake.store.files.local import LocalStorage
from attnlake.store.upkeep.leftovers import reclaim


def flags(model):
    return ["--model", model, *(item for name, value in lakes.SMALL.items() for item in (f"--{name}", value))]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory, model, clean_in_pieces):
    """Each job's starting lake, its commands, the lake it should leave, and how many files it changes.

    They all run in small pieces, so that they make several batches and checkpoints, and compact.
    """
    folder = tmp_path_factory.mktemp("jobs")
    api.ingest(folder / "ingested", model=model, **lakes.SMALL)
    prunes = [
        ["prune", "--yes", "--family", "period-2"],
        ["prune", "--yes", "--remove", "--realization", "1"],
    ]
    (folder / "labels.csv").write_text("family,realization,verdict\nown,0,good\nown,1,bad\n")
    (folder / "own.txt").write_text("One two.\nThree four.\nFive six.\n")
    with_own = shutil.copytree(clean_in_pieces, folder / "with own")
    api.ingest(with_own, model="tiny", prompts=folder / "own.txt", tag="kind=own")
    api.compute(with_own)
    api.label(with_own, pl.DataFrame({"family": "own", "realization": [0, 2], "verdict": "unsure"}))
    (folder / "own.txt").write_text("Five six.\nSeven eight.\nOne two.\n")
    corrections = [
        ["ingest", "--model", "tiny", "--prompts", folder / "own.txt", "--replace"],
        ["label", folder / "labels.csv", "--replace"],
        ["compute"],
    ]
    renamings = [
        ["rename", "--model", "tiny", "small"],
        ["rename", "--family", "own", "mine"],
        ["tag", "step=1", "--remove", "kind"],
    ]
    found = []
    for name, start, commands in [
        ("ingest", None, [["ingest", *flags(model)], ["compute"]]),
        ("compute", folder / "ingested", [["compute", "--lengths", "16"], ["compute", "--recompute"]]),
        ("prune", clean_in_pieces, prunes),
        ("merge", None, [["merge", clean_in_pieces]]),
        ("compact", clean_in_pieces, [["compact", "--now"]]),
        ("upgrade", lakes.old(folder / "old"), [["compute", "--lengths", "6"], ["compact"]]),
        ("replace and label", with_own, corrections),
        ("rename and tag", with_own, renamings),
        ("keep none", None, [["ingest", *flags(model), "--keep", "none"]]),
    ]:
        end = shutil.copytree(start, folder / name) if start else folder / name
        assert lakes.finish(lakes.start(lakes.interrupted, end, commands, at=0, tally=folder / "tally")) == 0
        assert list((end / "checkpoints").iterdir())
        found.append((start, commands, end, int((folder / "tally").read_text())))
    return found


def assert_resumes(lake, commands, end):
    finished = set()
    if (lake / "lake.json").exists():
        assert api.verify(lake).problems == ()
        assert all(table.is_unique().all() for table in lakes.tables(lake, partial=True).values())
        finished = set(api.sql(lake, "select capture_id, captured_at from captures where has_tensors").rows())
        if b'"format": 2' in b"".join(lakes.contents(lake / "catalog").values()):
            assert Lake(lake).is_current
    for arguments in commands:
        lakes.succeed(*arguments, "--lake", lake)
    lakes.assert_same_tables(lake, end)
    assert api.verify(lake).problems == ()
    if commands[0][0] not in ("prune", "rename") and "--replace" not in commands[0]:
        assert finished <= set(api.sql(lake, "select capture_id, captured_at from captures").rows())
    catalog = Lake(lake).catalog()
    units = {paths.item_containing(path.relative_to(lake).as_posix()) for path in lakes.contents(lake)} - {
        None
    }
    assert units - catalog.paths <= catalog.retired.keys() - catalog.abandoned


@pytest.mark.slow
def test_a_killed_job_leaves_whole_entries_and_resumes_to_the_same_tables(tmp_path, jobs, pytestconfig):
    rng = random.Random(0)
    for index in range(pytestconfig.getoption("kills")):
        start, commands, end, changes = jobs[index % len(jobs)]
        lake = shutil.copytree(start, tmp_path / str(index)) if start else tmp_path / str(index)
        at, delay = rng.randint(1, int(changes * 0.9)), rng.choice([0, 0.002 * rng.random()])
        assert lakes.finish(lakes.start(lakes.interrupted, lake, commands, at, delay)) == -signal.SIGKILL
        assert_resumes(lake, commands, end)


@pytest.mark.slow
@pytest.mark.parametrize(
    "job", range(9), ids="ingest compute prune merge compact upgrade replace rename keep-none".split()
)
def test_ctrl_c_stops_a_job_cleanly(tmp_path, jobs, job):
    start, commands, end, changes = jobs[job]
    lake = shutil.copytree(start, tmp_path / "lake") if start else tmp_path / "lake"
    assert (
        lakes.finish(lakes.start(lakes.interrupted, lake, commands, changes // 3, stop=signal.SIGINT)) == 130
    )
    assert_resumes(lake, commands, end)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "limit"), [(0, 1000), (0, 2900), (0, 4000), (1, 2000), (3, 2900), (4, 2900), (5, 20), (5, 2000)]
)
def test_a_write_that_fails_partway_loses_nothing(tmp_path, jobs, job, limit):
    start, commands, end, _ = jobs[job]
    lake = shutil.copytree(start, tmp_path / "lake") if start else tmp_path / "lake"
    assert lakes.finish(lakes.start(lakes.with_small_files, limit, *commands[0], "--lake", lake)) == 1
    assert api.status(lake).leftover_bytes == 0
    assert_resumes(lake, commands, end)


@pytest.mark.slow
def test_a_dead_worker_is_reported_and_commits_nothing(lake):
    before = lakes.contents(lake / "catalog")
    with lakes.process_pool() as pool, pytest.raises(AttnlakeError, match="A worker died"):
        api.map_layers(lake, "doomed", lakes.die, scheduler=pool)
    assert lakes.contents(lake / "catalog") == before


def test_a_live_writers_files_are_kept_on_this_machine_and_on_any_other(lake):
    ours, theirs = (
        lake / paths.table_file("modes"),
        lake / "tables/modes/0000beef-4194000-0123456789ab.parquet",
    )
    foreign = lake / "tables/modes/notes.txt"
    for path in (ours, theirs, foreign):
        path.write_bytes(b"unfinished")
    reclaim(Lake(lake))
    assert all(path.exists() for path in (ours, theirs, foreign))
    for path in (theirs, foreign):
        os.utime(path, (time.time() - 25 * 3600,) * 2)
    reclaim(Lake(lake))
    assert [path.exists() for path in (ours, theirs, foreign)] == [True, False, True]


def test_a_writer_that_stalled_for_a_day_cannot_commit_what_was_reclaimed(lake):
    opened = Lake(lake)
    capture = next(iter(opened.catalog().captures))
    with drafting(opened) as draft:
        chunk = lake / draft.tensor_folder(capture.first_key) / "zarr.json"
        chunk.parent.mkdir()
        chunk.write_text("{}")
        os.utime(chunk, (time.time() - 25 * 3600,) * 2)
        reclaim(Lake(lake))
        with pytest.raises(AttnlakeError, match="reclaimed"):
            draft.commit([capture.model_copy(update={"id": "late"})])


@pytest.fixture
def full_disk(lake, monkeypatch):
    """The lake may take no more bytes than it has now."""
    write = LocalStorage.write

    def used():
        return sum(map(len, lakes.contents(lake).values()))

    def limited(storage, path, data):
        if used() + len(data) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(storage, path, data)

    for path in lake.glob("lake.duckdb*"):
        path.unlink()
    room = used()
    monkeypatch.setattr(LocalStorage, "write", limited)
    return lake


@pytest.mark.slow
def test_prune_makes_room_on_a_disk_that_is_quite_full(full_disk, clean, cli):
    assert "free some disk space" in cli("compute", "--lengths", 12, "--lake", full_disk).stderr
    assert cli("prune", "--yes", "--lake", full_disk).exit_code == 0
    assert (api.verify(full_disk).problems, lakes.contents(full_disk / "tensors")) == ((), {})
    assert lakes.tables(full_disk)["layer_diagnostics"].equals(lakes.tables(clean)["layer_diagnostics"])
