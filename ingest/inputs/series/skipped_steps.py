"""The time steps that a series skips, as when September follows January."""

import numpy as np

from attnlake.ingest.inputs.series.clocks import Clock
from attnlake.ingest.inputs.tables.table import Indices

_LONGEST_HOLIDAY = 12
"""The most days from one working day to the next, in a calendar that leaves weekends out."""
_THURSDAY = 3
"""The weekday on which 1970 began, counting from Monday as 0."""


def skipped_steps(clock: Clock, series: Indices, order: Indices) -> tuple[Indices, Indices]:
    """Return the positions in `order` before which steps are missing, and how many are missing at each.

    A series has steps only if most of its rows are equally far apart. Regular calendars skip nothing:
    months of unequal length, trading days, and opening hours.
    """
    none = np.zeros(0, np.int64)
    if not clock.is_spaced or clock.times.has_nulls() or len(order) < 4:
        return none, none
    is_inside = np.diff(series[order]) == 0
    times = clock.times.to_numpy()[order]
    steps = np.diff(times)
    sample = steps[:: 1 + len(steps) // 10_000][is_inside[:: 1 + len(steps) // 10_000]]
    sample = sample[sample > 0]
    if len(sample) < 3:
        return none, none
    usual = sample[np.isclose(sample, np.quantile(sample, 0.5, method="lower"), rtol=0.12)]
    if 2 * len(usual) <= len(sample):
        return none, none
    step = usual.mean()
    jumps = np.flatnonzero((steps > 1.5 * step) & is_inside)
    if len(jumps) and (day := clock.ticks_in_day) and step < 1.1 * day:
        days = np.unique(times // day)
        weekdays = {*((days + _THURSDAY) % 7)}
        has_weekends_off = bool({5, 6} & {*((np.arange(days[0], days[-1]) + _THURSDAY) % 7)} - weekdays)
        jumps = jumps[~_is_closed(times, jumps, step, day, len(days), has_weekends_off)]
        if has_weekends_off and step > 0.9 * day:
            before, after = ((times[at] // day).astype("datetime64[D]") for at in (jumps, jumps + 1))
            return jumps + 1, np.busday_count(before, after, [each in weekdays for each in range(7)]) - 1
    elif len(jumps) and times.dtype.kind == "i" and not clock.ticks_in_day:
        jumps = jumps[~_is_carry(times, jumps, step)]
    return jumps + 1, np.round(steps[jumps] / step).astype(np.int64) - 1


def _is_closed(
    times: np.ndarray, jumps: Indices, step: float, day: int, days: int, has_weekends_off: bool
) -> np.ndarray:
    """Return whether each jump is only a weekend, a holiday, or a break that recurs every day.

    `day` is the length of a day in `times`, and `days` is the number of days that have a row.
    """
    days_passed = times[jumps + 1] // day - times[jumps] // day
    # In a short series, one outage over a weekend is all that would show weekends to be off.
    is_short = days_passed <= (1 if not has_weekends_off else _LONGEST_HOLIDAY if days > 20 else 4)
    if step > 0.9 * day:
        return np.asarray(is_short & has_weekends_off)
    # A night or a lunch break ends at the same time on most days. On a holiday's eve it may start early.
    _, reopening, counts = np.unique(times[jumps + 1] % day, return_inverse=True, return_counts=True)
    recurs = counts[reopening] >= max(2, days / 2)
    return np.asarray(is_short & (recurs | (has_weekends_off & (days_passed > 1) & (days > 4))))


def _is_carry(times: np.ndarray, jumps: Indices, step: float) -> np.ndarray:
    """Return whether each jump is that of a number such as 1259 to 1300, or 202352 to 202401."""
    ends = times % 100
    restarts = (times[jumps + 1] // 100 == times[jumps] // 100 + 1) & (ends[jumps + 1] == ends.min())
    return np.asarray(restarts & (ends.max() < 60) & (ends[jumps] >= ends.max() - step))
