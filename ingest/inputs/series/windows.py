"""Cutting series into windows, and the range of each that becomes states 50 to 950."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from attnlake.ingest.inputs.sample import Values
from attnlake.ingest.inputs.tables.table import Indices
from attnlake.ingest.study.options import USUAL_REALIZATIONS, SeriesOptions
from attnlake.store.errors import AttnlakeError

WINDOW = 1000


class Window(NamedTuple):
    series: int
    places: Indices
    values: Values


@dataclass(frozen=True)
class Cut:
    taken: list[Window]
    count: int
    """The number of all the windows, taken or not."""
    short: list[int]
    """The series that are too short for one."""
    unfilled: Indices
    """The places of the gaps at the ends, which cannot be interpolated."""


def cut(values: Values, series: Indices, order: Indices, options: SeriesOptions) -> Cut:
    """Cut the series into windows. Each series' first window comes before any second one."""
    is_whole = np.logical_and.reduce([~np.isnan(channel) for channel in values.T])[order]
    is_kept = _is_between(is_whole, series[order]) if options.gaps == "interpolate" else is_whole
    kept, unfilled = order, order[:0]
    if not is_kept.all():
        kept = order[is_kept]
        if options.gaps == "interpolate":
            unfilled = order[~is_kept]
    lengths = np.zeros(series.max(initial=0) + 1, np.int64)
    np.add.at(lengths, series, 1)  # `bincount` would first copy the series to int64.
    present = np.flatnonzero(lengths)
    np.subtract.at(lengths, series[order[~is_kept]], 1)
    ends = np.cumsum(lengths[present])
    starts = ends - lengths[present]
    sizes = np.full(len(present), options.window) if options.window else np.clip(ends - starts, 1, WINDOW)
    counts = (ends - starts) // sizes
    if not counts.any():
        which, longest = "It" if len(present) == 1 else "Its longest series", max(ends - starts, default=0)
        raise AttnlakeError(
            f"{which} has {longest:,} usable rows, too few for a window of {options.window or 1:,}."
        )

    def windows() -> Iterator[Window]:
        for turn in range(counts.max()):
            for index in np.flatnonzero(counts > turn):
                members, size = kept[starts[index] : ends[index]], sizes[index]
                steps = np.arange(turn * size, (turn + 1) * size)
                yield Window(int(present[index]), members[steps], _filled(values, members, steps))

    taken = list(itertools.islice(windows(), options.realizations or USUAL_REALIZATIONS))
    return Cut(taken, int(counts.sum()), present[counts == 0].tolist(), np.sort(unfilled))


def _is_between(is_whole: np.ndarray, series: Indices) -> np.ndarray:
    """Return whether each place has a whole row of its own series at or before it, and one at or after it."""
    before = np.maximum.accumulate(np.where(is_whole, series, -1))
    after = np.minimum.accumulate(np.where(is_whole, series, np.iinfo(np.int32).max)[::-1])[::-1]
    return np.asarray((before == series) & (after == series))


def _filled(values: Values, members: Indices, steps: Indices) -> Values:
    """Return those steps of a series, with gaps filled linearly."""
    window = values[members[steps]]
    for channel in np.flatnonzero(np.isnan(window).any(axis=0)):
        whole = values[members, channel]
        known = np.flatnonzero(~np.isnan(whole))
        window[:, channel] = np.interp(steps, known, whole[known])
    return window


def ends_of(window: Values, overall: tuple[Values, Values], options: SeriesOptions) -> tuple[Values, Values]:
    """Return the values that become states 50 and 950, for each channel."""
    match options.scale.split(":"):
        case ["window"]:
            return window.min(axis=0), window.max(axis=0)
        case ["shared"]:
            return overall
        case ["first", count]:
            first = window[: int(count)]
            if len(first) < int(count):
                raise AttnlakeError(f"A window has only {len(window):,} states. Lower --scale first:{count}.")
            if (np.ptp(first, axis=0) == 0).any() and (np.ptp(window, axis=0) > np.ptp(first, axis=0)).any():
                raise AttnlakeError(
                    f"A window's first {count} values are all equal, so they give no scale. Take more with "
                    "--scale first:T, or pass --scale LOW:HIGH."
                )
            return first.min(axis=0), first.max(axis=0)
        case limits:
            low, high = (np.full(window.shape[1], float(limit)) for limit in limits)
            return low, high
