"""The order of a series' rows, and the ids that tell several series apart."""

import json
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from attnlake import api
from attnlake.store import AttnlakeError

from .examples import DAYS, MIXED, V, W, assert_holds, fields, joined, lines

TIMES = {
    **{
        form: [day.strftime(form) for day in DAYS]
        for form in ("%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", '"%B %d, %Y"', "%Y-%m-%dT10:30:00.5Z")
    },
    "quarters": [f"{2020 + step // 4}Q{step % 4 + 1}" for step in range(8)],
    "months": [date(2020 + (step + 8) // 12, 1 + (step + 8) % 12, 1).strftime("%b %Y") for step in range(8)],
    "the clocks go back": [f"2023-10-29 02:{m:02}:00+0{zone}:00" for zone in (2, 1) for m in (0, 15, 30, 45)],
    "twelve hours": [
        (datetime(2023, 1, 13, 9) + timedelta(hours=h)).strftime("%m/%d/%Y %I:%M %p") for h in range(8)
    ],
    "capitals": [day.strftime('"%a, %b %d, %Y"').upper() for day in DAYS],
    "a zone": [f"{day} 10:00:00 EST" for day in DAYS],
    "quarter first": [f"Q{step % 4 + 1} {2020 + step // 4}" for step in range(8)],
    "numbers": [step / 2 for step in range(8)],
}


@pytest.mark.parametrize("form", TIMES)
@pytest.mark.parametrize(
    ("order", "note"), [(range(8), ""), (range(7, -1, -1), "reversed"), (MIXED, "sorted")]
)
def test_rows_go_in_time_order_with_a_note(read, caplog, form, order, note):
    content = "time,v\n" + lines([TIMES[form][at] for at in order], [V[at] for at in order])
    assert_holds(read(content, column="v"), V)
    assert (note in caplog.text, bool(caplog.text)) == (True, bool(note))
    assert_holds(read(content, column="v", order="file"), [V[at] for at in order])
    assert_holds(read(content, column="v", order="reverse"), [V[at] for at in order][::-1])


def test_a_time_may_be_in_several_columns_a_frames_own_type_or_jsons_keys(read):
    hours = [f"{hour}:00" for hour in (9, 10, 11, 12)] * 2
    assert_holds(read("day,at,v\n" + lines(np.repeat(DAYS[1::-1], 4), hours[::-1], V[::-1]), gaps="drop"), V)
    months = "Feb Jan Dec Nov Oct Sep Aug Jul".split()
    assert_holds(read("Year,Month,v\n" + lines([2021] * 2 + [2020] * 6, months, V[::-1]), column="v"), V)
    assert_holds(read(lines(range(2020, 2012, -1), V[::-1], mark=" "), column=2), V)
    assert_holds(read(pl.DataFrame({"when": DAYS, "v": V})[MIXED]), V)
    assert_holds(read({"elapsed": [timedelta(hours=-hour) for hour in range(8)], "v": V[::-1]}), V)
    by_day = {str(day): {"close": value} for day, value in zip(DAYS[::-1], V[::-1], strict=True)}
    assert_holds(read(json.dumps(by_day), "a.json"), V)


def test_what_only_might_be_a_time_is_never_sorted_unasked(read, caplog):
    assert_holds(read("T,v\n" + lines(W, V), column="v"), V)
    assert_holds(read("year,v\n" + lines([2020] * 4 + [2021] * 4, V), column="v"), V)
    assert_holds(read("released,v\n" + lines([DAYS[0]] * 8, V)), V)
    assert not caplog.text
    durations = "time,v\n" + lines([0.3, 0.1, 0.9, 0.4], V[:4])
    with pytest.raises(AttnlakeError, match=r"--order time.*--order file"):
        read(durations, column="v")
    assert_holds(read(durations, column="v", order="file"), V[:4])
    assert_holds(read(durations, column="v", order="time"), [V[1], V[0], V[3], V[2]])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("d,v\n02/03/2020,1\n01/05/2020,2\n04/01/2020,3\n03/04/2020,4\n", {}, "day or the month first"),
        ("d,v\n" + lines([DAYS[at] if at else "" for at in MIXED], V), {}, "row 3 lacks"),
        (
            "d,v\n" + lines([*DAYS[:7], DAYS[6]], V),
            {},
            r"repeats a time in 1 row, such as row 9.*--order file",
        ),
        ("d,site,v\n" + lines(DAYS[:4] * 2, "aaaabbbb", V), {}, "pass --group site"),
        ("t,run id,v\n" + lines(np.arange(8) // 2, [7, 9] * 4, V), {"column": "v"}, "--group 'run id'"),
        ("v\n1\n2\n", {"order": "time"}, "None of its columns was recognised as a time"),
    ],
)
def test_an_order_that_is_not_clear_is_asked_for(read, content, options, message):
    with pytest.raises(AttnlakeError, match=message):
        read(content, **options)


def test_each_group_is_put_in_order_and_keeps_its_constant_columns(read):
    rows = [
        (day, site, gain, values[at])
        for at, day in enumerate(DAYS)
        for site, gain, values in (("b", 0.5, V), ("a", 2, W))
    ]
    samples = read(
        "d,site,gain,v\n" + "".join(joined(row) + "\n" for row in rows[::-1]), group="site", column="v"
    )
    assert_holds(samples, W, V)
    assert list(map(fields, samples)) == [{"site": "a", "gain": "2"}, {"site": "b", "gain": "0.5"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    "content", ["d,v\n" + lines(DAYS[::-1], V), "d,id,v\n" + lines(DAYS[:4] * 2, "aaaabbbb", V)]
)
def test_a_family_that_the_lake_has_in_file_order_goes_on_only_if_that_is_asked_for(tmp_path, model, content):
    (tmp_path / "a.csv").write_text(content)
    options = {"model": model, "series": tmp_path / "a.csv", "realizations": 1}
    api.ingest(tmp_path / "lake", order="file", lengths=8, **options)
    with pytest.raises(AttnlakeError, match=r"read with other options|--order file"):
        api.ingest(tmp_path / "lake", lengths="8,12", **options)
    assert api.ingest(tmp_path / "lake", lengths="8,12", order="file", **options).new_keys == 1


@pytest.mark.parametrize(
    "content",
    [
        "time,v\n" + lines([f"{hour % 24:02}:00" for hour in range(15, 39, 3)], V),
        "day,time,v\n" + lines(np.repeat(DAYS[:4], 2), [0, 1200] * 4, V),
        "day,time,v\n"
        + lines(
            np.repeat([DAYS[0] + timedelta(day) for day in range(4)], 2), ["09.00.00", "21.00.00"] * 4, V
        ),
        "iter,time,v\n" + lines(range(8), range(90, 10, -10), V),
        "epoch,step,v\n" + lines(np.arange(8) // 4, np.arange(8) % 4, V),
        "event,v\n" + lines(["launch", *[""] * 6, "sale"], V),
        "#day v\n#utc mm\n" + lines(DAYS, V, mark=" "),
        '"v" "w"\n' + lines([f'"{row}"' for row in range(1, 9)], V, W, mark=" "),
    ],
)
def test_rows_that_are_in_order_stay_so_and_all_count(read, content):
    assert_holds(read(content, column="v"), V)


def test_fields_that_were_not_asked_for_are_no_obstacle(read, caplog):
    assert_holds(read(json.dumps([{"target": V, "dynamic": [[1, 0]]}] * 2), "a.json"), V, V)
    with pytest.raises(AttnlakeError, match="repeats a time"):
        read(pl.DataFrame({"d": DAYS[:4] * 2, "raw": [b"\xff"] * 8, "v": V}))
    unclear = "id,date,v\n" + lines("aaaaAAAA", "pqrspqrs", V)
    with pytest.raises(AttnlakeError, match=r"not recognised as a time.*--order file"):
        read(unclear, group="id")
    read(unclear, group="id", order="file")
    assert "spelled nearly alike" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("first", [1, 2])
def test_a_series_stays_in_time_order_though_its_first_window_is_so_in_the_file(tmp_path, model, first):
    rows = [0, 1, 2, 3, 4, 6, 5, 7]
    (tmp_path / "a.csv").write_text("d,v\n" + lines([DAYS[i] for i in rows], [V[i] for i in rows]))
    options = {"model": model, "series": tmp_path / "a.csv", "window": 4, "lengths": 8}
    for realizations in (first, 2):
        api.ingest(tmp_path / "lake", realizations=realizations, **options)
    stored = api.sql(tmp_path / "lake", "select value from states order by realization, t")["value"]
    assert stored.to_list() == pytest.approx(V, abs=0.01)


def test_only_a_numeric_id_is_the_same_with_and_without_a_decimal(read):
    ids = ["v1"] * 4 + ["v1.0"] * 4
    assert_holds(read("id,y\n" + lines(ids, V), group="id"), V[:4], V[4:])
    assert_holds(read("id,y\n" + lines(["1"] * 4 + ["1.0"] * 4, V), group="id", column="y"), V)
