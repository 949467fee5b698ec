"""The columns of a table that tell the time, each in every way in which it can be read."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import polars as pl

from attnlake.ingest.inputs.files import plain
from attnlake.ingest.inputs.series.header import YEARS
from attnlake.ingest.inputs.series.table import Table, some_of
from attnlake.ingest.inputs.series.values import parse

_DAYS = [
    *(
        mark.join(parts)
        for mark in "-/."
        for parts in (["%Y", "%m", "%d"], ["%d", "%m", "%Y"], ["%m", "%d", "%Y"])
    ),
    *("%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%B %Y", "%B-%Y", "%Y %B", "%Y-%B", "%m/%Y", "%m.%Y"),
]
_SHORT_DAYS = [day.replace("%Y", "%y") for day in _DAYS if "%d" in day or day == "%B-%Y"]
"""Their century is a guess."""
_HOURS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_ENDINGS = [
    "",
    *(f"{mark}{hour}" for mark in " T" for hour in (*_HOURS, "%H:%M:%S%.f%#z", "%H:%M:%S%.f UTC")),
]
_PERIOD = r"^(\d{4})(?:[-/]|[- ]?[QWM])(\d\d?)$"
_NAMES = re.compile(
    r"(t|time|times|timestamp|timestep|date|datetime|ds|step|epoch|zeit|datum)(\(.*\)|\[.*\])?"
)
_YEAR = ("year", "yr", "yyyy", "jahr")
_OF_A_DAY = ("hour", "hr", "hh", "minute", "second")
_OF_A_YEAR = ("quarter", "qtr", "month", "mon", "mo", "monat", "week", "period", "day", "doy", *_OF_A_DAY)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()


@dataclass(frozen=True)
class Clock:
    name: str
    times: pl.Series
    """Numbers that rise with time; null where it is not known."""
    is_sure: bool
    """It is a date. A column that is only called `time` might be a measurement."""
    has_parts: bool = False


def clocks_of(table: Table, values: Collection[int]) -> list[Clock]:
    """Dates if it has any, and otherwise numbers that are named like times."""
    free = [index for index in range(min(len(table.names), 200)) if index not in values]
    named = {plain(table.names[index]): index for index in reversed(free)}
    texts = [index for index in free if index not in table.numeric]
    hours = [clock for index in texts for clock in _times_of_day(table.column(index), table.names[index])]

    def parts(names: Collection[str]) -> list[Clock]:
        return [_numbers(table, named[name]) for name in names if name in named]

    dates = [clock for index in texts for clock in read_dates(table.column(index), table.names[index])]
    if dates:
        return [_joined([date, *hours[:1], *parts(_OF_A_DAY)]) for date in dates]
    if years := parts(_YEAR):
        return [_joined([years[0], *parts(_OF_A_YEAR), *hours[:1]])]
    # T is as often a temperature.
    found = [index for name, index in named.items() if _NAMES.fullmatch(name) and table.names[index] != "T"]
    if (
        not table.named
        and 0 in free
        and all(str(cell).isdecimal() and int(str(cell)) in YEARS for cell in table.sample[0])
    ):
        found = [0]
    return [_numbers(table, index) for index in found if index in table.numeric] or hours


def read_dates(column: pl.Series, name: str) -> Iterator[Clock]:
    """Each reading under which nearly all the cells are dates: both, for `01/02/2024`."""
    if isinstance(column.dtype, pl.Date | pl.Datetime | pl.Duration):
        yield Clock(name, column.to_physical(), is_sure=True)
    if column.dtype != pl.String:
        return
    sample = some_of(column, 200)
    if not _is_most(sample.str.contains(r"\d\d").fill_null(False)):
        return
    if _is_most(sample.str.contains(_PERIOD).fill_null(False)):
        year, period = (column.str.extract(_PERIOD, group).cast(pl.Int32) for group in (1, 2))
        yield Clock(name, 100 * year + period, is_sure=True)
        return
    for days, is_sure in ((_DAYS, True), (_SHORT_DAYS, False)):
        readings = [
            formats for day in days if (formats := _fitting(sample, [day + each for each in _ENDINGS]))
        ]
        counts = [_moments(sample, formats).count() for formats in readings]
        for formats, count in zip(readings, counts, strict=True):
            if count == max(counts):
                yield Clock(name, _moments(column, formats), is_sure)
        if readings:
            return


def _times_of_day(column: pl.Series, name: str) -> Iterator[Clock]:
    if column.dtype == pl.Time:
        yield Clock(name, column.to_physical(), is_sure=False)
    elif column.dtype == pl.String and column.head(20).str.contains(r"^\d\d?:\d\d").any():
        dated = "2000-01-01 " + column
        if formats := _fitting(some_of(dated, 200), [f"%Y-%m-%d {hour}" for hour in _HOURS]):
            yield Clock(name, _moments(dated, formats), is_sure=False)


def _fitting(sample: pl.Series, formats: list[str]) -> list[str]:
    """Those that fit some cell, if between them they fit nearly all."""
    fitting = [form for form in formats if _moments(sample, [form]).count()]
    return fitting if fitting and _is_most(_moments(sample, fitting).is_not_null()) else []


def _moments(column: pl.Series, formats: list[str]) -> pl.Series:
    each = [
        pl.first().str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.replace_time_zone(None)
        for form in formats
    ]
    moments = column.to_frame().select(pl.coalesce(each)).to_series()
    # %Y would take the 20 of 01/02/20 for a year.
    return moments.to_physical().set((moments.dt.year() < 1000).fill_null(False), None)


def _is_most(flags: pl.Series) -> bool:
    return flags.sum() >= 0.8 * len(flags) > 0


def _numbers(table: Table, index: int) -> Clock:
    column = table.column(index)
    if column.dtype == pl.String and index not in table.numeric:
        months = column.str.slice(0, 3).str.to_lowercase().replace_strict(_MONTHS, range(12), default=None)
        column = months.fill_null(column.str.extract(r"^[A-Z](\d\d?)$").cast(pl.Int64))  # As Q1 or M01.
    elif column.dtype == pl.String:
        whole = column.cast(pl.Int64, strict=False)  # Nanoseconds are too many for a float.
        is_european = column.str.contains(",", literal=True).any()
        column = parse(column, "," if is_european else ".") if whole.has_nulls() else whole
    return Clock(
        table.names[index], column.fill_nan(None) if column.dtype.is_float() else column, is_sure=False
    )


def _joined(parts: list[Clock]) -> Clock:
    if len(parts) == 1:
        return parts[0]
    frame = pl.DataFrame({str(place): part.times for place, part in enumerate(parts)})
    is_known = pl.all_horizontal(pl.all().is_not_null())
    times = frame.select(pl.when(is_known).then(pl.struct(pl.all()).rank("dense").cast(pl.Int64))).to_series()
    return Clock(", ".join(part.name for part in parts), times, parts[0].is_sure, has_parts=True)
