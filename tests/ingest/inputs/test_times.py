"""The order of a series' rows under any name and spelling of time, and the steps that it skips."""

import json
import logging
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.study.options import IngestOptions
from attnlake.store import AttnlakeError

COUNT = 40
VALUES = np.random.default_rng(0).normal(20, 5, COUNT).round(2).tolist()
HOURS = [datetime(2023, 11, 22, 0, 30, tzinfo=UTC) + timedelta(hours=step) for step in range(COUNT)]
DAYS = [date(2023, 11, 22) + timedelta(step) for step in range(COUNT)]
MONTHS = [date(2021 + step // 12, 1 + step % 12, 1) for step in range(COUNT)]


def spelled(moments, form):
    return [moment.strftime(form) for moment in moments]


TIMES = {
    "created_at": [int(hour.timestamp()) for hour in HOURS],
    "unix_time": [int(hour.timestamp()) * 1000 for hour in HOURS],
    "month": spelled(MONTHS, "%Y%m"),
    "week": list(range(1, COUNT + 1)),
    "day": spelled(DAYS, "%Y%m%d"),
    "global_step": list(range(0, 500 * COUNT, 500)),
    "fecha": spelled(DAYS, "%d/%m/%Y"),
    "local": spelled(HOURS, "%m/%d/%Y, %I:%M %p"),
    "compact": spelled(HOURS, "%Y%m%dT%H%M%S"),
    "period": spelled(MONTHS, "%b %y"),
    "month and day": spelled(DAYS, "%b %d"),
    "aika": [round(step * 0.25, 2) for step in range(COUNT)],
}


@pytest.fixture
def read(tmp_path):
    def read(columns, **options):
        pl.DataFrame(columns).write_csv(tmp_path / "a.csv")
        samples = read_series(IngestOptions.read({"series": tmp_path / "a.csv", "column": "v", **options}))
        return samples[0].observed.ravel().tolist()

    return read


@pytest.mark.parametrize("name", TIMES)
def test_a_newest_first_series_is_never_read_backwards(read, name):
    backwards = {name: TIMES[name][::-1], "v": VALUES[::-1]}
    try:
        found = read(backwards)
    except AttnlakeError as refusal:
        found = "--time" in str(refusal) and VALUES
    assert found == VALUES
    assert read(backwards, time=name) == VALUES
    assert read({name: TIMES[name], "v": VALUES}) == VALUES


def test_dates_that_are_not_understood_are_refused_unless_they_rise(read):
    months = "enero febrero marzo abril mayo".split()
    dates = [f"{day} de {month} de 2023" for month in months for day in range(1, 9)]
    with pytest.raises(AttnlakeError, match="'cuando' was not recognised as a time"):
        read({"cuando": dates[::-1], "v": VALUES[::-1]})
    assert read({"cuando": dates[::-1], "v": VALUES[::-1]}, order="reverse") == VALUES


@pytest.mark.parametrize("count", [12, COUNT])
def test_months_in_an_unknown_language_need_an_order(read, count):
    names = "январь февраль март апрель май июнь июль август сентябрь октябрь ноябрь декабрь".split()
    backwards = {"месяц": (names * 4)[:count][::-1], "v": VALUES[:count][::-1]}
    with pytest.raises(AttnlakeError, match=r"'месяц' was not recognised as a time.*--order reverse"):
        read(backwards)
    assert read(backwards, order="reverse") == VALUES[:count]
    assert read({"день": DAYS[:count], "месяц": (names * 4)[:count], "v": VALUES[:count]}) == VALUES[:count]


def test_a_column_that_is_named_the_header_must_have_its_times_like_any_other(read):
    with pytest.raises(AttnlakeError, match="Row 41 has no time"):
        read({"the header": [*DAYS[:-1], None], "v": VALUES})


@pytest.mark.parametrize(
    ("columns", "options", "note"),
    [
        ({"d": DAYS}, {}, "in the order of 'd'"),
        ({"d": DAYS[::-1]}, {}, "'d' runs backwards"),
        ({}, {}, "No column settles the order"),
        ({"d": DAYS}, {"order": "file"}, "as --order file says"),
    ],
)
def test_what_set_the_order_is_always_said(read, caplog, columns, options, note):
    caplog.set_level(logging.INFO)
    read(columns | {"v": VALUES}, **options)
    assert note in caplog.text


def test_ids_that_are_timed_by_a_year_and_a_months_name_are_not_joined(read):
    months = MONTHS[:20] * 2
    table = {"Port": ["A"] * 20 + ["B"] * 20, "Year": spelled(months, "%Y"), "Month": spelled(months, "%B")}
    with pytest.raises(AttnlakeError, match="--group Port"):
        read(table | {"v": VALUES})
    assert read(table | {"v": VALUES}, group="Port") == VALUES[:20]


@pytest.mark.parametrize("times", [DAYS, HOURS, MONTHS, TIMES["month"], TIMES["created_at"]], ids=range(5))
def test_missing_time_steps_are_gaps(read, times):
    kept = [step for step in range(COUNT) if not 10 <= step < 17]
    table = {"time": [times[step] for step in kept], "v": [VALUES[step] for step in kept]}
    with pytest.raises(AttnlakeError, match=r"7 missing time steps by 'time', before rows 12\..*--gaps"):
        read(table)
    assert read(table, gaps="drop") == table["v"]
    filled = [value if step in kept else np.nan for step, value in enumerate(VALUES)]
    np.testing.assert_equal(read(table, gaps="interpolate"), filled)


WORKING_DAYS = [
    day
    for day in (date(2023, 11, 20) + timedelta(step) for step in range(70))
    if day.weekday() < 5 and day not in (date(2023, 11, 23), date(2023, 12, 25), date(2024, 1, 1))
]
CALENDARS = {
    "trading days": WORKING_DAYS,
    "opening hours": [datetime(*day.timetuple()[:3], hour) for day in WORKING_DAYS for hour in range(10, 16)],
    "month ends": [month - timedelta(1) for month in MONTHS],
    "quarters": [date(2000 + step // 4, 1 + step % 4 * 3, 1) for step in range(COUNT)],
    "events": [DAYS[0] + timedelta(step**2) for step in range(COUNT)],
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_regular_calendar_has_no_gaps(read, calendar):
    assert read({"date": CALENDARS[calendar][:COUNT], "v": VALUES}) == VALUES


def test_a_list_of_times_beside_a_list_of_values_orders_it(tmp_path):
    record = {"id": "a", "at": TIMES["created_at"][::-1], "v": VALUES[::-1]}
    (tmp_path / "a.json").write_text(json.dumps([record]))
    options = {"series": tmp_path / "a.json", "column": "v"}
    with pytest.raises(AttnlakeError, match="--time at"):
        read_series(IngestOptions.read(options))
    assert read_series(IngestOptions.read(options | {"time": "at"}))[0].observed.ravel().tolist() == VALUES


def test_a_ts_file_keeps_the_last_value_of_each_series_and_its_label(tmp_path):
    (tmp_path / "a.ts").write_text("# Made up\n@classLabel true x y\n@data\n1.5,2,7:x\n4,3,9.5:y\n")
    samples = read_series(IngestOptions.read({"series": tmp_path / "a.ts"}))
    assert [(each.observed.ravel().tolist(), each.fields[0].value) for each in samples] == [
        ([1.5, 2, 7], "x"),
        ([4, 3, 9.5], "y"),
    ]


MONTH_NAMES = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember".split()
UNREAD_TIMES = {
    "German months": [f"{MONTH_NAMES[month.month - 1]} {month.year}" for month in MONTHS],
    "fiscal years": [f"FY{1980 + step}" for step in range(COUNT)],
    "quarters": [f"{step % 4 + 1}Q{10 + step // 4}" for step in range(COUNT)],
    "checkpoints": [f"checkpoint-{100 * step}" for step in range(1, COUNT + 1)],
    "seasons": [f"{1980 + step}-{(81 + step) % 100:02}" for step in range(COUNT)],
}


@pytest.mark.parametrize("form", UNREAD_TIMES)
def test_a_time_in_any_spelling_is_kept_if_it_rises_and_never_taken_backwards(read, form):
    assert read({"x": UNREAD_TIMES[form], "v": VALUES}) == VALUES
    try:
        found = read({"x": UNREAD_TIMES[form][::-1], "v": VALUES[::-1]})
    except AttnlakeError as refusal:
        found = "--order reverse" in str(refusal) and VALUES
    assert found == VALUES


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"global_step": [*range(0, 200, 10), *range(500, 700, 10)]}, "30 missing time steps"),
        ({"epoch": [*range(20)] * 2}, "repeats a time"),
        ({"año": [*range(2000, 2020)] * 2, "geo": ["a"] * 20 + ["b"] * 20}, "--group geo"),
        ({"x": np.random.default_rng(0).permutation(COUNT) * 50}, "not in the order of 'x'"),
        ({"row": range(COUNT), "semana": range(COUNT + 5, 5, -1)}, "'semana' looks like a time"),
        ({"date": [*map(str, DAYS[:-1]), None]}, "Row 41 has no time"),
        ({"year": [*map(str, range(1980, 2019)), "2019 (p), est. 2"]}, "Row 41 has no time"),
        (
            {
                "Year": [2020 + step // 12 for step in range(COUNT)],
                "Month": [(s + 3) % 12 + 1 for s in range(COUNT)],
            },
            "--order file",
        ),
    ],
    ids=[
        "a gap",
        "two runs",
        "ids",
        "shuffled",
        "beside an index",
        "a total",
        "a spoiled time",
        "fiscal years",
    ],
)
def test_a_column_that_speaks_against_the_files_order_is_refused(read, columns, message):
    with pytest.raises(AttnlakeError, match=message):
        read(columns | {"v": VALUES})
    assert read(columns | {"v": VALUES}, order="file") == VALUES


def test_a_falling_setting_beside_a_rising_count_is_no_time(read):
    assert read({"global_step": TIMES["global_step"], "lr": np.linspace(1, 0, COUNT), "v": VALUES}) == VALUES


def test_an_outage_in_a_trading_calendar_is_filled_on_working_days_alone(read):
    days = [day for day in (DAYS[0] + timedelta(step) for step in range(70)) if day.weekday() < 5]
    filled = read({"date": days[:20] + days[30:], "v": VALUES}, gaps="interpolate")
    np.testing.assert_equal(filled, [*VALUES[:20], *[np.nan] * 10, *VALUES[20:]])


def test_several_columns_may_make_the_id(read):
    table = {"store": ["a"] * 20 + ["b"] * 20, "item": (["x"] * 10 + ["y"] * 10) * 2, "d": DAYS[:10] * 4}
    assert read(table | {"v": VALUES}, group="store,item") == VALUES[:10]


@pytest.mark.parametrize(
    ("header", "message"),
    [("FY2022,FY2021,FY2020,FY2019", "does not rise"), ("1990,2000,2010,2020", "--header")],
)
def test_a_header_of_times_is_never_taken_backwards_or_for_a_series(tmp_path, header, message):
    (tmp_path / "a.csv").write_text(f"name,{header}\na,1.5,2.5,3.5,4.5\nb,5.5,3.5,1.5,2.5\n")
    with pytest.raises(AttnlakeError, match=message):
        read_series(IngestOptions.read({"series": tmp_path / "a.csv", "rows": True}))
