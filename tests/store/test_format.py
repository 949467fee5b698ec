"""Every released format version has a lake in fixtures/, which every later release must open whole.

Never write a fixture again: for a new version, add another. `expected.json` holds each view's columns and
rows, and each key's tensors, as the release that wrote the lake read them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lakes
from attnlake import api
from attnlake.store import AttnlakeError, Lake
from attnlake.store.files import paths

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def old(request, tmp_path):
    expected = json.loads((request.param / "expected.json").read_text("utf-8"))
    return shutil.copytree(request.param / "lake", tmp_path / "lake"), expected


def test_the_current_version_has_a_fixture(clean):
    assert json.loads((clean / "lake.json").read_text())["format_version"] == paths.FORMAT_VERSION
    assert FIXTURES[-1].name == f"format-{paths.FORMAT_VERSION}"


def test_an_old_lake_opens_whole(old):
    lake, expected = old
    assert api.verify(lake).problems == ()
    for view, (columns, count, first) in expected["views"].items():
        names = ", ".join(f'"{column}"' for column in columns)
        assert api.sql(lake, f"select count(*) from {view}").item() == count, view
        found = api.sql(
            lake, f"select columns(*)::varchar from (select {names} from {view} order by all limit 1)"
        )
        for ours, theirs in zip(found.row(0), first, strict=True):
            assert ours == theirs or float(ours) == pytest.approx(float(theirs), rel=1e-9), view
    for key, attention, hidden in expected["tensors"]:
        np.testing.assert_array_equal(Lake(lake).attention(*key)[-1], attention)
        np.testing.assert_array_equal(Lake(lake).hidden(*key)[-1], hidden)


def test_an_old_lake_takes_new_work(old, model):
    lake, _ = old
    lakes.build(lake, model)
    api.compute(lake, lengths=5)
    assert api.status(lake).pending_keys == 0


@pytest.mark.parametrize(
    ("marker", "message"), [('{"format_version": 2}', "version 2.*Upgrade"), ('{"format_ver', "damaged")]
)
def test_a_newer_or_unreadable_version_is_refused(lake, marker, message):
    (lake / "lake.json").write_text(marker)
    with pytest.raises(AttnlakeError, match=message):
        Lake(lake)
