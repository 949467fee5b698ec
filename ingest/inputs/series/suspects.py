"""Columns that were not recognised as a time, but look like one. They never set the order, only check it."""

import re
import shlex
from collections.abc import Iterable

import numpy as np
import polars as pl

from attnlake.ingest.inputs.cells import is_numeric
from attnlake.ingest.inputs.series.clocks import Clock, number_clock, unreadable
from attnlake.store.errors import AttnlakeError


def likely_times(columns: Iterable[tuple[str, pl.Series]], has_clock: bool) -> list[str]:
    """Return the names of the columns that count like a time, and refuse any that does so backwards.

    The cells are the first of one series. `has_clock` says that a recognised time rises over them.
    """
    clocks, texts = [], []
    for name, cells in columns:
        clock = number_clock(cells, name)
        has_numbers = clock.times.drop_nulls().n_unique() > 2
        if has_numbers:
            clocks.append(clock)
        is_text = cells.dtype == pl.String and not is_numeric(cells.to_list())
        if is_text and not (has_numbers and _is_filled(clock)):
            texts.append((name, cells.drop_nulls().to_list()))
    counts = [clock for clock in clocks if _is_filled(clock) and _counts(clock)]
    rising = [clock for clock in counts if clock.times.drop_nulls().is_sorted()]
    # A column that only numbers the rows rises in either order, and so says nothing.
    is_vouched = has_clock or any(not _numbers_the_rows(clock) for clock in rising)
    for clock in clocks:
        refuse_if_falling(clock, has_clock=is_vouched or (bool(rising) and not _counts(clock)))
    for name, spellings in [] if is_vouched else texts:
        if _is_like_months(spellings) or (_is_like_dates(spellings) and not _rises(spellings)):
            raise unreadable(name)
    telling = [clock for clock in counts if not _numbers_the_rows(clock)]
    return [clock.name for clock in telling or counts]


def refuse_if_falling(clock: Clock, has_clock: bool = False) -> None:
    """Refuse a column that always falls, or a count that mostly does. Beside a clock, refuse only dates."""
    steps = _steps(clock)
    mostly_falls = (steps < 0).all() or (_counts(clock) and np.mean(steps < 0) > 0.6)
    fewest_steps = 2 if _counts(clock) else 3
    if len(steps) >= fewest_steps and mostly_falls and (_is_date(clock) or not has_clock):
        raise AttnlakeError(
            f"{clock.name!r} looks like a time that does not rise. If it is the time, pass --time "
            f"{shlex.quote(clock.name)}, or --order reverse if the newest row is first. If the earliest "
            "is first, name the real time with --time, or pass --order file."
        )


def _is_filled(clock: Clock) -> bool:
    return 2 * clock.times.count() > len(clock.times)


def _steps(clock: Clock) -> np.ndarray:
    steps = np.diff(clock.times.drop_nulls().to_numpy())
    return np.asarray(steps[steps != 0])


def _is_date(clock: Clock) -> bool:
    """Return whether numbers are dates. Measurements can be as large, but then jump by decades."""
    return clock.ticks_in_day is not None and bool((np.abs(_steps(clock)) < 3700 * clock.ticks_in_day).all())


def _counts(clock: Clock) -> bool:
    """Return whether a column mostly takes one step, or would do so if its distinct values were sorted."""
    times, steps = clock.times.drop_nulls().to_numpy(), _steps(clock)
    if not len(steps):
        return False
    spacing = np.diff(np.sort(times))
    is_shuffled = len(times) > 5 and spacing[0] > 0 and np.allclose(spacing, spacing[0])
    usual = np.quantile(steps, 0.5, method="nearest")
    return _is_date(clock) or is_shuffled or bool(np.mean(np.isclose(steps, usual, rtol=0.02, atol=0)) > 0.7)


def _numbers_the_rows(clock: Clock) -> bool:
    times = clock.times.drop_nulls()
    return times[0] in (0, 1) and bool((times.diff().drop_nulls() == 1).all())


def _is_like_dates(cells: list[str]) -> bool:
    """Return whether most cells are short and have their words and numbers in the same places."""
    shapes = pl.Series(re.sub(r"[^\W\d]+\.?", "a", re.sub(r"\d+", "0", cell)) for cell in cells)
    usual = shapes.mode()[0] if len(set(cells)) > 2 else ""
    return "0" in usual and len(usual) < 20 and (shapes == usual).sum() > 0.8 * len(cells)


def _is_like_months(cells: list[str]) -> bool:
    """Return whether the cells go round twelve different words, as the months do in any language."""
    year = cells[:12]
    are_words = all(re.fullmatch(r"[^\d\s]{2,}", cell) for cell in year)
    return are_words and len(set(year)) == 12 and cells[12:] == cells[:-12]


def _rises(cells: list[str]) -> bool:
    """Return whether the numbers in the cells rise, when read from the left or from the right."""
    numbers = [[int(digits[:18]) for digits in re.findall(r"\d+", cell)] for cell in cells]
    years = [[number for number in each if 1700 < number < 2200] for each in numbers]
    readings = [years] if years[0] != years[-1] else []
    if len({re.sub(r"\d", "", cell) for cell in cells}) == 1 or len(numbers[0]) == 1:
        readings += [numbers, [each[::-1] for each in numbers]]
    return any(each == sorted(each) and each[0] != each[-1] for each in readings)
