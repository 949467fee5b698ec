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
