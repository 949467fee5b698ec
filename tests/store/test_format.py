"""Every released format version has a lake in fixtures/, which every later release must open whole.

Never write a fixture again: for a new version, add another. `expected.json` holds each view's columns and
rows, and each key's tensors, as the release that wrote the lake read them. `format-2-release` has the heads,
variants and edits that release 0.2 added after `format-2` was written.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import lakes
from attnlake import api
from attnlake.ingest.capture.pooling import Pooling
from attnlake.store import AttnlakeError, Lake
from attnlake.store.definitions import arrays
from attnlake.store.definitions.arrays import LayerArray
from attnlake.store.definitions.columns import GRAPH, REAL, Column
from attnlake.store.definitions.table import Table
from attnlake.store.definitions.tables import Owner
from attnlake.store.draft import commit
from attnlake.store.files import paths
from attnlake.store.files.local import LocalStorage
from attnlake.store.files.parts import NewPart
from tiers import slow_after

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def old(request, tmp_path):
    expected = json.loads((request.param / "expected.json").read_text("utf-8"))
    return shutil.copytree(request.param / "lake", tmp_path / "lake"), expected


def test_the_current_version_has_a_fixture(clean):
    assert json.loads((clean / "lake.json").read_text())["format_version"] == paths.FORMAT_VERSION
    assert FIXTURES[-1].name == f"format-{paths.FORMAT_VERSION}"


def assert_whole(lake, expected, moved=False):
    assert api.verify(lake).problems == ()
    with api.snapshot(lake) as snapshot:
        for view, (columns, count, first) in expected["views"].items():
            names = ", ".join(f'"{column}"' for column in columns)
            # Later releases have added checks of their own.
            rows = "findings where origin = 'paper'" if view == "findings" else view
            assert snapshot.sql(f"select count(*) from {rows}").item() == count, view
            found = snapshot.sql(
                f"select columns(*)::varchar from (select {names} from {rows} order by all limit 1)"
            )
            for column, ours, theirs in zip(columns, found.row(0), first, strict=True):
                if not (moved and column in ("path", "bytes")):
                    assert ours == theirs or float(ours) == pytest.approx(float(theirs), rel=1e-9), view
    for key, attention, hidden in expected["tensors"]:
        np.testing.assert_array_equal(Lake(lake).attention(*key)[-1], attention)
        np.testing.assert_array_equal(Lake(lake).hidden(*key)[-1], hidden)


@pytest.mark.parametrize("mode", slow_after(1, [0o755, 0o555]), ids=["writable", "read-only"])
def test_an_old_lake_opens_whole_and_is_left_unchanged(old, mode):
    lake, expected = old
    for path in [lake, *lake.rglob("*")]:
        path.chmod(mode)
    before = lakes.contents(lake)
    assert_whole(lake, expected)
    assert api.status(lake).keys == expected["views"]["keys"][1]
    assert {
        path: data for path, data in lakes.contents(lake).items() if "lake.duckdb" not in path.name
    } == before


@pytest.mark.slow
def test_an_old_lake_is_whole_after_it_is_compacted_and_after_it_is_merged(old, tmp_path):
    lake, expected = old
    api.merge(tmp_path / "merged", lake)
    api.compact(lake, now=True)
    for place in (lake, tmp_path / "merged"):
        assert_whole(place, expected, moved=True)


def test_the_first_write_upgrades_a_lake_before_it_commits(tmp_path, monkeypatch):
    lake, create, versions = lakes.old(tmp_path / "lake"), LocalStorage.create, []
    marker = json.loads((lake / "lake.json").read_text())

    def watched(storage, path, data):
        versions.append(json.loads((lake / "lake.json").read_text())["format_version"])
        return create(storage, path, data)

    monkeypatch.setattr(LocalStorage, "create", watched)
    assert api.prune(lake, confirm=lambda plan: False) is None
    assert json.loads((lake / "lake.json").read_text()) == marker
    api.compute(lake)
    assert set(versions) == {3}
    assert json.loads((lake / "lake.json").read_text()) == marker | {"format_version": 3}


@pytest.fixture
def later(tmp_path, model):
    """A lake from a release that has one more table and one more array."""
    table = Table("future", Owner.CAPTURE, {**GRAPH, "guess": Column(REAL)})
    array, stock = LayerArray("extra", ("node",), option="gini", by_default=True), Pooling.attention
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "LAYER_ARRAYS", (*arrays.LAYER_ARRAYS, array))
        patch.setattr(
            Pooling, "attention", lambda *a: (made := stock(*a)) | {array: made[arrays.SINK_MASS] + 1}
        )
        lakes.build(lake := tmp_path / "later", model)
    for capture in Lake(lake).catalog().captures:
        rows = table.frame([{"n": n, "layer": 1, "guess": n / 2} for n in (10, 24)])
        commit(Lake(lake), parts=[NewPart(table, capture.id, rows, (10, 24))])
    return lake


@pytest.mark.slow
def test_a_later_releases_table_and_array_are_checked_and_kept(later, clean, tmp_path):
    api.compact(later, now=True)
    api.merge(tmp_path / "merged", later)
    for lake in (later, tmp_path / "merged"):
        assert api.verify(lake).problems == ()
        lakes.assert_same_tables(lake, clean)
        api.prune(lake, family="period-2", remove=True)
        [file], [group] = (lake / "tables/future").iterdir(), (lake / "tensors").rglob("*.zarr")
        assert pl.read_parquet(file)["guess"].to_list() == [5, 12] * 3
        assert {capture.optional for capture in Lake(lake).catalog().captures} == {("extra", "gini")}
        lakes.flip(group / "extra/c.0.0")
        assert "a chunk of extra" in api.verify(lake).problems[0]


@pytest.mark.slow
def test_an_old_lake_takes_new_work(old, model):
    lake, _ = old
    lakes.build(lake, model)
    api.compute(lake, lengths=5)
    assert api.status(lake).pending_keys == 0


@pytest.mark.parametrize(
    ("marker", "message"), [('{"format_version": 4}', "version 4.*Upgrade"), ('{"format_ver', "damaged")]
)
def test_a_newer_or_unreadable_version_is_refused(lake, marker, message):
    (lake / "lake.json").write_text(marker)
    with pytest.raises(AttnlakeError, match=message):
        Lake(lake)
