"""A program written against a release keeps working.

Each file in fixtures/surface/ is what `python tests/surface.py` prints for a release. For a new
release, add another.
"""

from pathlib import Path

import pytest

import surface

RELEASES = sorted((Path(__file__).parent / "fixtures/surface").iterdir())


def required(lines):
    """Return the arguments that each call requires. A later release may require fewer."""
    pairs = (line.split(": requires ") for line in lines if ": requires " in line)
    return {call: set(names.split(", ")) - {"nothing"} for call, names in pairs}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_call_flag_and_column_is_still_there(release):
    released = set(release.read_text("utf-8").splitlines())
    assert len(released) > 700
    now = set(surface.lines())
    required_then, required_now = required(released), required(now)
    assert sorted(line for line in released - now if ": requires " not in line) == []
    assert [call for call, names in required_then.items() if not required_now[call] <= names] == []
