"""The columns of a table that tell the time, each in every way in which it can be read."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import polars as pl

from attnlake.ingest.files import plain
from attnlake.ingest.inputs.cells import YEARS, is_numeric, is_year
from attnlake.ingest.inputs.series.values import parse
from attnlake.ingest.inputs.tables.table import InputTable, in_pieces, some_of
from attnlake.store.errors import AttnlakeError

_ORDERS = (["%Y", "%m", "%d"], ["%d", "%m", "%Y"], ["%m", "%d", "%Y"])
_DAYS = [
    *(mark.join(parts) for mark in "-/." for parts in _ORDERS),
    *("%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%Y%m%d"),
    *("%B %Y", "%B-%Y", "%Y %B", "%Y-%B", "%m/%Y", "%m.%Y"),
]
_SHORT_DAYS = [day.replace("%Y", "%y") for day in _DAYS if ("%d" in day or "%B" in day) and day != "%Y%m%d"]
"""The same with two-digit years, whose century is a guess."""
_HOURS = ("%H:%M:%S%.f", "%H:%M", "%H.%M.%S", "%I:%M:%S %p", "%I:%M %p")
_STAMPS = (*_HOURS, "%H:%M:%S%.f%#z", "%H:%M%#z", "%H%M%S", "%H%M%S%#z")
_ENDINGS = ["", *(f"{mark}{hour}" for mark in (" ", "T", ", ") for hour in _STAMPS)]
_WEEKDAY_OR_ZONE = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? | (UTC|GMT|[A-Z]{1,2}[SD]T|CET)$"
_PERIODS = (r"(?i)^(?<year>\d{4})(?:[-/]|[- ]?[QWM])(?<part>\d\d?)$", r"^Q(?<part>\d)[- ](?<year>\d{4})$")
_NAMES = re.compile(
    r"(t|ts|(open)?times?|time(stamp|step|period)|unix|date(time)?|ds|step|epoch|iter(ation)?|zeit|datum)"
    r"(\(.*\)|\[.*\])?"
)
_YEAR = ("year", "yr", "yyyy", "jahr")
_HOUR, _DAY = 3600, 86_400
_MONTH = round(365.25 * _DAY / 12)
_PARTS_OF_DAY = {"hour": _HOUR, "hr": _HOUR, "hh": _HOUR, "minute": 60, "mn": 60, "second": 1, "time": None}
_PARTS_OF_YEAR = {
    **dict.fromkeys(("quarter", "qtr"), 3 * _MONTH),
    **dict.fromkeys(("month", "mon", "mo", "monat"), _MONTH),
    **{"week": 7 * _DAY, "period": None},
    **dict.fromkeys(("day", "dy", "doy"), _DAY),
}
"""The usual names of a time's parts, each with the seconds in its unit if that is known."""
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_EPOCHS = (3 * 10**8, 4 * 10**9)
"""Seconds since 1970 from 1979 to 2096."""


@dataclass(frozen=True)
class Clock:
    """One reading of one or more columns as the time of each value."""

    name: str
    times: pl.Series
    """Numbers that rise with time, with null where the time is not known."""
    is_sure: bool
    """The column is a date, or the user named it. One that is only called `time` may be a measurement."""
    first_part: "Clock | None" = None
    """The most significant part, if the clock is made of several, such as a date and an hour."""
    goes_round: bool = False
    """The clock is a time of day."""
    ticks_in_day: int | None = None
    """How far `times` rises in a day, if it counts from the start of 1970."""
    is_guessed: bool = False
    """The column only looks like a time, so it never changes the order."""
    is_header: bool = False
    """The times are the names of columns, so a value that lacks a time is no fault of its row."""

    @property
    def is_spaced(self) -> bool:
        """Return whether `times` rises in step with time. Parts that add up to no date are only ranked."""
        return self.first_part is None or self.ticks_in_day is not None


def clocks_of(table: InputTable, values: Collection[int]) -> list[Clock]:
    """Return the table's dates if it has any, and otherwise its numbers that are named like times."""
    free = [index for index in range(min(len(table.names), 200)) if index not in values]
    named = {plain(table.names[index]): index for index in reversed(free)}
    texts = [index for index in free if index not in table.numeric]
    hours = [clock for index in texts for clock in _times_of_day(table.column(index), table.names[index])]

    def parts(names: Collection[str]) -> list[Clock]:
        found = (
            number_clock(table.column(named[name]), table.names[named[name]])
            for name in names
            if name in named
        )
        return [clock for clock in found if clock.times.count()]

    others = [index for index in texts if table.names[index] not in {clock.name for clock in hours}]
    dates = [clock for index in others for clock in read_dates(table.column(index), table.names[index])]
    if dates:
        return [
            _joined([date, *(hours[:1] or parts(_PARTS_OF_DAY))]) if _needs_hours(date) else date
            for date in dates
        ]
    if years := parts(_YEAR):
        finer = [*(parts(["doy"]) or parts(_PARTS_OF_YEAR)), *(hours[:1] or parts(_PARTS_OF_DAY))]
        is_sure = bool(finer) and all(map(is_year, some_of(years[0].times.drop_nulls(), 20)))
        return [_joined([replace(years[0], is_sure=is_sure), *finer])]
    # T is as often a temperature.
    found = [index for name, index in named.items() if _NAMES.fullmatch(name) and table.names[index] != "T"]
    unnamed = [index for index in free if index in table.index_columns or (index == 0 and not table.named)]
    found += [index for index in unnamed if all(map(is_year, table.sample[index]))]
    clocks = [number_clock(table.column(at), table.names[at]) for at in sorted(found) if at in table.numeric]
    if found and not (clocks or hours):
        raise unreadable(table.names[found[0]])
    return [*clocks, _joined(clocks)] if len(clocks) > 1 else clocks or hours


def _needs_hours(date: Clock) -> bool:
    """Return whether dates are whole days that repeat, so that another column must tell the time of day."""
    return bool((date.times % (_DAY * 10**6) == 0).all()) and date.times.n_unique() < len(date.times)


def named_clocks(table: InputTable, columns: list[int]) -> list[Clock]:
    """Return the readings of the columns that `--time` names, from the most significant to the least."""
    readings = []
    for index in columns:
        column, name = table.column(index), table.names[index]
        dates = (
            [] if index in table.numeric else [*_times_of_day(column, name)] or [*read_dates(column, name)]
        )
        readings.append(dates or [number_clock(column, name)])
        if 2 * readings[-1][0].times.null_count() > len(column):
            raise AttnlakeError(
                f"{name!r} cannot be read as a time. Leave --time out, and pass --order file if the earliest "
                "row is first, or else --order reverse."
            )
    return [
        _joined([replace(first, is_sure=True), *(part[0] for part in readings[1:])]) for first in readings[0]
    ]


def unreadable(name: str) -> AttnlakeError:
    return AttnlakeError(
        f"{name!r} was not recognised as a time, so the order of the rows cannot be checked. Name another "
        "column with --time. Or pass --order file if the earliest row is first, or else --order reverse."
    )


def read_dates(column: pl.Series, name: str) -> Iterator[Clock]:
    """Yield each reading under which nearly all the cells are dates. `01/02/2024` has two."""
    if isinstance(column.dtype, pl.Date | pl.Datetime):
        yield _dated(name, column.cast(pl.Datetime("us")).to_physical(), is_sure=True)
    elif isinstance(column.dtype, pl.Duration):
        yield Clock(name, column.to_physical(), is_sure=True)
    if column.dtype != pl.String:
        return
    sample = some_of(column, 200)
    if not _is_most(sample.str.contains(r"\d\d").fill_null(False)):
        return
    for period in _PERIODS:
        if _is_most(sample.str.contains(period).fill_null(False)):
            yield _periods(name, column.str.extract_groups(period), sample.str.join()[0].upper())
            return
    if sample.str.contains("[A-Za-z]{3}").any():
        column = column.str.replace_all(_WEEKDAY_OR_ZONE, "").str.to_titlecase()
        sample = some_of(column, 200)
    if _fitting("2000 " + sample, ["%Y %B %d"]):  # `Apr 23` is a day, or else a month of 2023.
        yield _dated(name, _moments("2000 " + column, ["%Y %B %d"]), is_sure=False)
    without_hours = sample.str.replace(r"(,? |T)(\d\d?[:.]\d\d|\d{6}).*", "")
    for days, is_sure in ((_DAYS, True), (_SHORT_DAYS, False)):
        likely = [day for day in days if _moments(without_hours, [day]).count()]
        readings = [
            formats for day in likely if (formats := _fitting(sample, [day + each for each in _ENDINGS]))
        ]
        counts = [_moments(sample, formats).count() for formats in readings]
        for formats, count in zip(readings, counts, strict=True):
            if count == max(counts):
                yield _dated(name, _moments(column, formats), is_sure)
        if readings:
            return


def _periods(name: str, groups: pl.Series, spelling: str) -> Clock:
    """Read a year with its month, quarter or week; or with the next year, as in the season `1998-99`."""
    year, part = (groups.struct[each].cast(pl.Int64) for each in ("year", "part"))
    if (part == (year + 1) % 100).all():
        return Clock(name, year, is_sure=True)
    unit, most = (7 * _DAY, 53) if "W" in spelling else (3 * _MONTH, 4) if "Q" in spelling else (_MONTH, 12)
    if "W" not in spelling and (part > 13).any():  # These count weeks or days, or some period of their own.
        return Clock(name, 100 * year + part, is_sure=True)
    return Clock(name, year * 12 * _MONTH + part.set(part > most, None) * unit, is_sure=True)


def _times_of_day(column: pl.Series, name: str) -> Iterator[Clock]:
    if column.dtype == pl.Time:
        yield Clock(name, column.to_physical() // 1000, is_sure=False, goes_round=True)
    elif column.dtype == pl.String and column.head(20).str.contains(r"^\d\d?(:\d\d|\.\d\d\.\d\d$)").any():
        dated = "1970-01-01 " + column
        if formats := _fitting(some_of(dated, 200), [f"%Y-%m-%d {hour}" for hour in _HOURS]):
            yield Clock(name, _moments(dated, formats), is_sure=False, goes_round=True)


def _fitting(sample: pl.Series, formats: list[str]) -> list[str]:
    """Return the formats that fit some cell, if between them they fit nearly all the cells."""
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


def number_clock(column: pl.Series, name: str) -> Clock:
    """Read numbers, or names such as `March`, as a time. Numbers such as 20231122 are read as dates."""
    if column.dtype == pl.String and not is_numeric(some_of(column, 200).to_list()):
        column = pl.concat(map(_numbers_in, in_pieces(column)))
    elif column.dtype == pl.String:
        whole = column.cast(pl.Int64, strict=False)  # Nanoseconds are too many for a float.
        is_european = column.str.contains(",", literal=True).any()
        column = parse(column, "," if is_european else ".") if whole.has_nulls() else whole
    elif not column.dtype.is_numeric():
        column = pl.Series([None] * len(column), dtype=pl.Int64)
    column = column.fill_nan(None) if column.dtype.is_float() else column.cast(pl.Int64, strict=False)
    sample = some_of(column, 200).drop_nulls()
    for form, ending in (
        ("%Y%m%d", "01"),
        ("%Y%m%d", ""),
        ("%Y%m%d%H%M", "00"),
        ("%Y%m%d%H%M", ""),
        ("%Y%m%d%H%M%S", ""),
    ):
        texts = sample.cast(pl.String) + ending
        is_form = texts.str.contains(r"^(1[7-9]|2[01])\d+$") & (texts.str.len_chars() == len(form) + 2)
        if len(sample) and is_form.all() and not _moments(texts, [form]).has_nulls():
            return _dated(name, _moments(column.cast(pl.String) + ending, [form]), is_sure=False)
    for ticks in (1, 10**3, 10**6, 10**9):
        if len(sample) and sample.is_between(_EPOCHS[0] * ticks, _EPOCHS[1] * ticks).all():
            return Clock(name, column, is_sure=False, ticks_in_day=_DAY * ticks)
    return Clock(name, column, is_sure=False)


def _dated(name: str, microseconds: pl.Series, is_sure: bool) -> Clock:
    return Clock(name, microseconds, is_sure, ticks_in_day=_DAY * 10**6)


def _numbers_in(cells: pl.Series) -> pl.Series:
    """Return the numbers of months' names, or the one number in cells such as `Q1` and `FY2023`."""
    names = cells.str.to_lowercase().str.extract(r"^([a-z]{3})[a-z]*\.?$")
    months = names.replace_strict(MONTHS, range(1, 13), default=None)
    return months.fill_null(cells.str.extract(r"^\D*(\d{1,18})\D*$").cast(pl.Int64))


def _joined(parts: list[Clock]) -> Clock:
    """Make one clock of several, from the most significant to the least."""
    first, name = parts[0], ", ".join(part.name for part in parts)
    if len(parts) == 1:
        return first
    if (moments := _moments_of(parts)) is not None:
        return replace(_dated(name, moments, first.is_sure), first_part=first)
    frame = pl.DataFrame({str(place): part.times for place, part in enumerate(parts)})
    is_known = pl.all_horizontal(pl.all().is_not_null())
    ranks = frame.select(pl.when(is_known).then(pl.struct(pl.all()).rank("dense").cast(pl.Int64))).to_series()
    return Clock(name, ranks, first.is_sure, first_part=first)


def _unit(part: Clock) -> int | None:
    """Return the seconds in one step of a time's part. A 13th period is the year's mean in some tables."""
    if plain(part.name) == "period" and part.times.max() in (12, 13):
        return _MONTH
    return (_PARTS_OF_YEAR | _PARTS_OF_DAY).get(plain(part.name))


def _moments_of(parts: list[Clock]) -> pl.Series | None:
    """Add a time's parts up to microseconds since 1970, or return None if some part's unit is unknown."""
    first, *rest = parts
    units = list(map(_unit, rest))
    if not all(unit or part.goes_round for unit, part in zip(units, rest, strict=True)) or any(
        part.times.dtype.is_float() for part in parts
    ):
        return None
    if first.ticks_in_day == _DAY * 10**6:
        moments = first.times
    elif first.times.drop_nulls().is_between(YEARS[0], YEARS[-1]).all():
        months = [part.times for unit, part in zip(units, rest, strict=True) if unit == _MONTH]
        months = [each.set(~each.is_between(1, 12).fill_null(False), None) for each in months]
        moments = (
            pl.select(pl.datetime(pl.lit(first.times), pl.lit(months[0]) if months else 1, 1))
            .to_series()
            .to_physical()
        )
    else:
        return None
    if len({unit for unit in units if unit and unit >= _DAY} - {_MONTH, _DAY}) and len(units) > 1:
        return None  # A quarter or a week beside a month or a day says the same thing twice.
    for unit, part in zip(units, rest, strict=True):
        if part.goes_round:
            moments = moments + part.times
        elif unit and unit != _MONTH:
            moments = moments + (part.times - (unit >= _DAY)) * unit * 10**6
    return moments
