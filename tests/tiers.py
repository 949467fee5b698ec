"""Dividing a test's cases between the quick tier and the slow one."""

import pytest


def slow_except(cases, *quick):
    """Return the cases for `parametrize`, with all but the quick ones marked as slow."""
    cases = list(cases)
    assert all(case in cases for case in quick)
    return [case if case in quick else _slow(case) for case in cases]


def slow_after(count, cases):
    """Return the cases for `parametrize`, with all but the first `count` marked as slow."""
    return [*cases[:count], *map(_slow, cases[count:])]


def _slow(case):
    values = case if isinstance(case, tuple) else (case,)
    return pytest.param(*values, marks=pytest.mark.slow)
