"""The columns of a table that tell the time, each in every way in which it can be read."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import polars as pl

from attnlake.ingest.files import plain
from attnlake.ingest.inputs.series.header import YEARS
from attnlake.ingest.inputs.series.table import SeriesTable, in_pieces, some_of
from attnlake.ingest.inputs.series.values import parse
from attnlake.store.errors import AttnlakeError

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
_HOURS = ("%H:%M:%S%.f", "%H:%M", "%H.%M.%S", "%I:%M:%S %p", "%I:%M %p")
_ENDINGS = ["", *(f"{mark}{hour}" for mark in " T" for hour in (*_HOURS, "%H:%M:%S%.f%#z", "%H:%M%#z"))]
_WEEKDAY_OR_ZONE = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? | (UTC|GMT|[A-Z]{1,2}[SD]T|CET)$"
_PERIODS = (r"(?i)^(?<year>\d{4})(?:[-/]|[- ]?[QWM])(?<part>\d\d?)$", r"^Q(?<part>\d)[- ](?<year>\d{4})$")
_NAMES = re.compile(
    r"(t|ts|(open)?times?|time(stamp|step|period)|unix|date(time)?|ds|step|epoch|iter(ation)?|zeit|datum)"
    r"(\(.*\)|\[.*\])?"
)
_YEAR = ("year", "yr", "yyyy", "jahr")
_OF_A_DAY = ("hour", "hr", "hh", "minute", "mn", "second", "time")
_OF_A_YEAR = (
    "quarter",
    "qtr",
    "month",
    "mon",
    "mo",
    "monat",
    "week",
    "period",
    "day",
    "dy",
    "doy",
    *_OF_A_DAY,
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()


@dataclass(frozen=True)
class Clock:
    name: str
    times: pl.Series
    """Numbers that rise with time; null where it is not known."""
    is_sure: bool
    """It is a date. A column that is only called `time` might be a measurement."""
    first_part: "Clock | None" = None
    """If it is made of several, as a date and an hour."""
    goes_round: bool = False
    """It is a time of day."""


def clocks_of(table: SeriesTable, values: Collection[int]) -> list[Clock]:
    """Dates if it has any, and otherwise numbers that are named like times."""
    free = [index for index in range(min(len(table.names), 200)) if index not in values]
    named = {plain(table.names[index]): index for index in reversed(free)}
    texts = [index for index in free if index not in table.numeric]
    hours = [clock for index in texts for clock in _times_of_day(table.column(index), table.names[index])]

    def parts(names: Collection[str]) -> list[Clock]:
        found = (_numbers(table, named[name]) for name in names if name in named)
        return [clock for clock in found if clock.times.count()]

    others = [index for index in texts if table.names[index] not in {clock.name for clock in hours}]
    dates = [clock for index in others for clock in read_dates(table.column(index), table.names[index])]
    if dates:
        return [_joined([date, *hours[:1], *parts(_OF_A_DAY)]) for date in dates]
    if years := parts(_YEAR):
        return [_joined([years[0], *parts(_OF_A_YEAR), *hours[:1]])]
    # T is as often a temperature.
    found = [index for name, index in named.items() if _NAMES.fullmatch(name) and table.names[index] != "T"]
    unnamed = [index for index in free if index in table.index_columns or (index == 0 and not table.named)]
    found += [index for index in unnamed if all(map(_is_year, table.sample[index]))]
    clocks = [_numbers(table, index) for index in sorted(found) if index in table.numeric]
    if found and not (clocks or hours):
        raise AttnlakeError(
            f"{table.names[found[0]]!r} was not recognised as a time, so the order of the rows cannot be "
            "checked. Pass --order file if they run from the earliest to the latest, or else --order reverse."
        )
    return [*clocks, _joined(clocks)] if len(clocks) > 1 else clocks or hours


def _is_year(cell: object) -> bool:
    text = str(cell).removesuffix(".0")
    return text.isdecimal() and int(text) in YEARS


def read_dates(column: pl.Series, name: str) -> Iterator[Clock]:
    """Each reading under which nearly all the cells are dates: both, for `01/02/2024`."""
    if isinstance(column.dtype, pl.Date | pl.Datetime | pl.Duration):
        yield Clock(name, column.to_physical(), is_sure=True)
    if column.dtype != pl.String:
        return
    sample = some_of(column, 200)
    if not _is_most(sample.str.contains(r"\d\d").fill_null(False)):
        return
    for period in _PERIODS:
        if _is_most(sample.str.contains(period).fill_null(False)):
            year, part = (
                column.str.extract_groups(period).struct[each].cast(pl.Int32) for each in ("year", "part")
            )
            yield Clock(name, 100 * year + part, is_sure=True)
            return
    if sample.str.contains("[A-Za-z]{3}").any():
        column = column.str.replace_all(_WEEKDAY_OR_ZONE, "").str.to_titlecase()
        sample = some_of(column, 200)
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
        yield Clock(name, column.to_physical(), is_sure=False, goes_round=True)
    elif column.dtype == pl.String and column.head(20).str.contains(r"^\d\d?(:\d\d|\.\d\d\.\d\d$)").any():
        dated = "2000-01-01 " + column
        if formats := _fitting(some_of(dated, 200), [f"%Y-%m-%d {hour}" for hour in _HOURS]):
            yield Clock(name, _moments(dated, formats), is_sure=False, goes_round=True)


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


def _numbers(table: SeriesTable, index: int) -> Clock:
    column = table.column(index)
    if column.dtype == pl.String and index not in table.numeric:
        column = pl.concat(map(_parts_of_year, in_pieces(column)))
    elif column.dtype == pl.String:
        whole = column.cast(pl.Int64, strict=False)  # Nanoseconds are too many for a float.
        is_european = column.str.contains(",", literal=True).any()
        column = parse(column, "," if is_european else ".") if whole.has_nulls() else whole
    return Clock(
        table.names[index], column.fill_nan(None) if column.dtype.is_float() else column, is_sure=False
    )


def _parts_of_year(names: pl.Series) -> pl.Series:
    """Numbers for names such as `March`, `Q1` and `M01`."""
    months = names.str.slice(0, 3).str.to_lowercase().replace_strict(_MONTHS, range(12), default=None)
    return months.fill_null(names.str.extract(r"^[A-Z](\d\d?)$").cast(pl.Int64))


def _joined(parts: list[Clock]) -> Clock:
    if len(parts) == 1:
        return parts[0]
    frame = pl.DataFrame({str(place): part.times for place, part in enumerate(parts)})
    is_known = pl.all_horizontal(pl.all().is_not_null())
    times = frame.select(pl.when(is_known).then(pl.struct(pl.all()).rank("dense").cast(pl.Int64))).to_series()
    return Clock(", ".join(part.name for part in parts), times, parts[0].is_sure, first_part=parts[0])
