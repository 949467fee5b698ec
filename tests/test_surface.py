"""A program written against a release keeps working.

Each file in fixtures/surface/ is what `python tests/surface.py` prints for a release. For a new
release, add another.
"""

from pathlib import Path

import pytest

import surface

RELEASES = sorted((Path(__file__).parent / "fixtures/surface").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_call_flag_and_column_is_still_there(release):
    released = set(release.read_text("utf-8").splitlines())
    assert len(released) > 700
    assert sorted(released - set(surface.lines())) == []
