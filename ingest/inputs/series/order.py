"""The order in which a table's values are taken."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from attnlake.ingest.inputs.series.clocks import Clock
from attnlake.ingest.inputs.series.suspects import refuse_if_falling
from attnlake.ingest.inputs.tables.table import Indices
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import counted

_SAY_WHICH = "Name the time with --time, or pass --order file or --order reverse."


class Order(NamedTuple):
    places: Indices
    """The places of all the values: those of the first series in order, then those of the second."""
    reason: str
    """A sentence that says what set the order."""
    clocks: Sequence[Clock] = ()
    """The readings of the time that rise in this order."""


def in_file_order(series: Indices) -> Indices:
    if (series[1:] >= series[:-1]).all():
        return np.arange(len(series), dtype=np.int32)
    return np.argsort(series, kind="stable").astype(np.int32)


def in_reverse(series: Indices) -> Indices:
    return len(series) - 1 - in_file_order(series[::-1])


def numbered(column: pl.Series) -> Indices:
    """Return each cell's number among the distinct cells, in the order in which they first appear."""
    distinct = column.unique(maintain_order=True)
    return column.replace_strict(distinct, np.arange(len(distinct), dtype=np.int32)).to_numpy()


@dataclass(frozen=True)
class _ClockInSeries:
    """How a clock runs within each series."""

    clock: Clock
    series: Indices

    @property
    def _times(self) -> np.ndarray:
        return self.clock.times.fill_null(0).to_numpy()

    @cached_property
    def _is_known(self) -> np.ndarray:
        return self.clock.times.is_not_null().to_numpy()

    @cached_property
    def in_order(self) -> Indices:
        return np.lexsort((self._times, self.series)).astype(np.int32)

    def _steps(self, places: Indices) -> tuple[np.ndarray, Indices]:
        """Return the step from each known time to the next of its series, and the place where each ends."""
        if not self._is_known.all():
            places = places[self._is_known[places]]
        is_inside, steps = np.diff(self.series[places]) == 0, np.diff(self._times[places])
        return (steps, places[1:]) if is_inside.all() else (steps[is_inside], places[1:][is_inside])

    @cached_property
    def directions(self) -> set[int]:
        steps, _ = self._steps(in_file_order(self.series))
        return {sign for sign, are in ((-1, steps < 0), (0, steps == 0), (1, steps > 0)) if are.any()}

    @cached_property
    def repeats(self) -> Indices:
        steps, places = self._steps(self.in_order)
        return np.asarray(places[steps == 0])

    @property
    def can_sort(self) -> bool:
        """Return whether the clock is surely a time. A column of numbers is, if it goes in equal steps."""
        if part := self.clock.first_part:
            # Within years or days that rise, the rest may not, as in a fiscal year or a night shift.
            return part.is_sure and -1 in _ClockInSeries(part, self.series).directions
        steps, _ = self._steps(self.in_order)
        is_even = len(steps) > 2 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
        return self.clock.is_sure or (is_even and not (self.clock.goes_round or self.clock.is_guessed))


def in_time_order(
    clocks: Sequence[Clock],
    series: Indices,
    rows: Indices,
    ids: Callable[[], Iterable[tuple[str, pl.Series]]],
    is_asked: bool,
) -> Order:
    """Order the values by the clocks. `ids` gives the columns that may hold ids, the likeliest first."""
    runs = [run for run in (_ClockInSeries(clock, series) for clock in clocks) if run.directions - {0}]
    if is_asked and not runs:
        raise AttnlakeError(f"None of its columns was recognised as a time. {_SAY_WHICH}")
    rising, falling = ([run.clock for run in runs if run.directions == {sign}] for sign in (1, -1))
    if (
        rising
        and falling
        and falling[0] is runs[0].clock
        and falling[0].is_sure
        and falling[0].name != rising[0].name
    ):
        raise AttnlakeError(
            f"{falling[0].name!r} runs backwards and {rising[0].name!r} forwards. {_SAY_WHICH}"
        )
    if rising or falling:
        _refuse_rows_without_time((rising or falling)[0], rows)
    if rising:
        return Order(in_file_order(series), f"The rows are in the order of {rising[0].name!r}.", rising)
    if not runs:
        return _as_in_file(series)
    if falling and not falling[0].is_guessed:
        clock = falling[0]
        if clock.times.null_count() > len(series) / 5:
            raise AttnlakeError(f"{clock.name!r} runs backwards, but many rows lack it. {_SAY_WHICH}")
        return Order(
            in_reverse(series), f"{clock.name!r} runs backwards, so the rows were reversed.", falling
        )
    if distinct := [run for run in runs if not len(run.repeats)]:
        return _sorted(distinct, rows, is_asked)
    return _despite_repeats(runs[0], rows, ids, is_asked)


def _refuse_rows_without_time(clock: Clock, rows: Indices) -> None:
    """Refuse a few rows that lack a time, since they are often totals. Some tables date only a few rows."""
    if 0 < clock.times.null_count() <= max(1, len(rows) / 5) and not clock.is_header:
        row = rows[clock.times.is_null().arg_true()[0]]
        raise AttnlakeError(
            f"Row {row} has no time that can be read under {clock.name!r}. Delete the row if it is a total. "
            "Otherwise mend it, or pass --order file or --order reverse."
        )


def _sorted(runs: list[_ClockInSeries], rows: Indices, is_asked: bool) -> Order:
    first, name = runs[0], runs[0].clock.name
    if not (is_asked or first.can_sort):
        if first.clock.goes_round:  # The hours fall where a day ends.
            return _as_in_file(first.series, first.clock)
        raise AttnlakeError(
            f"Its rows are not in the order of {name!r}, which may be a time. Pass --order time to sort by "
            "it, or name the time with --time. Or pass --order file to take the rows as they stand."
        )
    if first.clock.times.has_nulls():
        row = rows[first.clock.times.is_null().arg_true()[0]]
        raise AttnlakeError(f"Its rows are not in the order of {name!r}, which row {row} lacks. {_SAY_WHICH}")
    for other in runs[1:]:
        if not np.array_equal(other.in_order, first.in_order):
            rival = (
                "with the day or the month first" if other.clock.name == name else f"or {other.clock.name!r}"
            )
            raise AttnlakeError(f"Its rows could be sorted in two ways, by {name!r} {rival}. {_SAY_WHICH}")
    return Order(first.in_order, f"The rows were sorted by {name!r}.", [run.clock for run in runs])


def _despite_repeats(
    run: _ClockInSeries, rows: Indices, ids: Callable[[], Iterable[tuple[str, pl.Series]]], is_asked: bool
) -> Order:
    name, likely = run.clock.name, next((name for name, column in ids() if _explains(column, run)), None)
    count, row = counted(len(run.repeats), "row"), rows[run.repeats.min()]
    where = f"{name!r} repeats a time in {count}, such as row {row}."
    if likely:
        raise AttnlakeError(
            f"{where} It seems to hold several series: pass --group {shlex.quote(likely)}. If it is one, "
            "name all the parts of its time with --time, or pass --order file."
        )
    # A coarse time, such as the year of monthly rows, repeats in most rows and never falls.
    is_coarse = -1 not in run.directions and 2 * len(run.repeats) >= len(rows)
    if run.clock.is_sure or is_asked or not (is_coarse or run.clock.goes_round):
        raise AttnlakeError(f"{where} If it holds several series, name their id with --group. {_SAY_WHICH}")
    return _as_in_file(run.series, run.clock)


def _as_in_file(series: Indices, doubtful: Clock | None = None) -> Order:
    """Keep the file's order, unless a clock that could not settle the order mostly falls in it."""
    places = in_file_order(series)
    if doubtful:
        refuse_if_falling(replace(doubtful, times=doubtful.times[first_places(series, places)]))
    return Order(places, "No column settles the order, so the rows are taken as they stand.")


def first_places(series: Indices, order: Indices) -> Indices:
    """Return the first places of the first series, in that order. They are enough to judge a column by."""
    first = order[:1000]
    return np.asarray(first[series[first] == series[first[0]]])


def _explains(column: pl.Series, run: _ClockInSeries) -> bool:
    """Return whether each of a column's values has a series of its own."""
    ids = numbered(column)
    if 2 * (count := int(ids.max()) + 1) > len(ids):
        return False
    within = _ClockInSeries(run.clock, run.series.astype(np.int64) * count + ids)
    return within.directions in ({1}, {-1}) or (run.clock.is_sure and not len(within.repeats))
