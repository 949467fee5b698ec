"""Many captures in few files."""

import numpy as np
import polars as pl
import pytest
import zarr

import lakes
import tiny
from attnlake import api
from attnlake.store import Lake
from attnlake.store.draft import Draft

MANY = {"label": "tiny", "family": "logistic-4.0", "lengths": 8}


def files(lake, folder=""):
    return len(lakes.contents(lake / folder))


def tensors(lake):
    opened = Lake(lake)
    keys = api.sql(lake, "select model, family, realization, n from keys where has_tensors").rows()
    return {
        (*key, layer): (opened.attention(*key, layer).tobytes(), opened.hidden(*key, layer).tobytes())
        for key in keys
        for layer in (1, 2)
    }


@pytest.mark.slow
def test_many_small_captures_take_no_more_files_than_a_few(tmp_path, model):
    for count in (40, 120):
        api.ingest(tmp_path / str(count), model=model, realizations=count, **MANY)
        api.compute(tmp_path / str(count))
    lake = tmp_path / "120"
    assert api.status(lake).captures > 100
    assert [files(lake, folder) for folder in ("tensors", "tables")] == [17, 8]
    assert len(list((lake / "catalog").glob("*.json"))) == 4  # Each command has its work and its end.
    assert files(lake) <= files(tmp_path / "40") + 6  # One more checkpoint.


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["single", "half"])
def test_a_capture_reads_the_same_alone_in_a_shared_group_and_after_compaction(
    tmp_path, model, monkeypatch, precision
):
    def build(lake):
        for family, n in (("logistic-3.9", 15), ("logistic-4.0", 9)):
            lakes.build(lake, model, family=family, lengths=n, precision=precision)
        lakes.build(lake, model, family="shuffled-lorenz", lengths="8,11,14", forecast="none")

    build(tmp_path / "shared")
    monkeypatch.setattr("attnlake.ingest.capture.run.SMALL_CAPTURE", 0)
    monkeypatch.setattr("attnlake.store.upkeep.compact._CROWD", 99)
    build(alone := tmp_path / "alone")
    groups = "select count(distinct path) from captures"
    assert [api.sql(tmp_path / name, groups).item() for name in ("shared", "alone")] == [3, 15]
    expected = tensors(alone)
    api.compact(alone, now=True)
    assert (api.sql(alone, groups).item(), api.status(alone).leftover_bytes) == (1, 0)
    assert tensors(alone) == tensors(tmp_path / "shared") == expected
    lakes.assert_same_tables(alone, tmp_path / "shared")
    assert api.verify(alone).problems == ()


def test_a_large_captures_layers_share_files_and_one_is_read_without_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("attnlake.store.files.group_writer._SHARD_BYTES", 4 * 200 * 200 * 4)
    options = {"model": tiny.model(num_hidden_layers=6), "tokenizer": tiny.tokenizer(), "label": "m"}
    api.ingest(tmp_path, family="lorenz", realizations=1, lengths=200, **options)
    [group] = (tmp_path / "tensors").rglob("*.zarr")
    assert sorted(path.name for path in (group / "attention").iterdir()) == [
        "c.0.0.0",
        "c.1.0.0",
        "zarr.json",
    ]
    expected = Lake(tmp_path).attention("m", "lorenz", 0, 200, 1)
    lakes.flip(group / "attention/c.0.0.0", where=0.6)
    np.testing.assert_array_equal(zarr.open(group)["attention"][0], expected)
    with pytest.raises(ValueError, match="checksum"):
        zarr.open(group)["attention"][2]


@pytest.mark.slow
def test_small_files_are_compacted_by_themselves_and_an_open_reader_goes_on(tmp_path, model, monkeypatch):
    monkeypatch.setattr("attnlake.store.upkeep.compact._CROWD", 4)
    for count in range(1, 5):
        reader = api.snapshot(Lake.create(tmp_path))
        api.ingest(tmp_path, model=model, realizations=count, **MANY)
        api.compute(tmp_path)
    assert len(Lake(tmp_path).catalog().paths) == 1 + 8
    assert [reader.sql("from diagnostics").height, api.sql(tmp_path, "from diagnostics").height] == [3, 4]


def test_compact_keeps_the_old_files_until_it_is_told_not_to(pieces, clean, cli):
    before = files(pieces, "tables")
    assert cli("compact", "--lake", pieces).stdout.startswith("Rewrote ")
    assert files(pieces, "tables") > before
    assert cli("compact", "--now", "--lake", pieces).stdout == "Nothing to compact.\n"
    assert (files(pieces, "tables"), files(pieces, "tensors")) == (9, 17)
    lakes.assert_same_tables(pieces, clean)


@pytest.mark.slow
@pytest.mark.parametrize("overtaken", range(1, 4))
def test_what_is_removed_during_a_compaction_stays_removed(pieces, monkeypatch, overtaken):
    conclude, calls = Draft.conclude, []

    def late(draft, decide):
        calls.append(None)
        if len(calls) == overtaken:
            api.prune(pieces, realization=1, remove=True)
        return conclude(draft, decide)

    monkeypatch.setattr(Draft, "conclude", late)
    api.compact(pieces)
    assert len(calls) > overtaken
    assert {
        name: 1 in table["realization"] for name, table in lakes.tables(pieces).items() if table.height
    } == dict.fromkeys(lakes.VIEWS.keys() - {"tags", "labels"}, False)
    assert (api.verify(pieces).problems, api.sql(pieces, "from layer_diagnostics").height) == ((), 16)


def test_removed_rows_leave_the_disk_with_the_prune(lake):
    api.prune(lake, family="logistic-3.9", remove=True)
    states = pl.concat(pl.read_parquet(path) for path in (lake / "tables/states").iterdir())
    assert states["family"].unique().to_list() == ["period-2"]
    assert api.status(lake).leftover_bytes == 0
