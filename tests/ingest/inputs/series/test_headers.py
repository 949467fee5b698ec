"""Telling the data of a series from the headers, titles, totals and comments around it."""

import numpy as np
import polars as pl
import pytest

from attnlake.store import AttnlakeError

from .examples import DAYS, V, W, assert_holds, fields, joined, lines

HEADERS = {
    "units": ("time,temp,rain\ns,K,mm\n", "temp"),
    "a unit by name": ("time,temp,rain\ns,K,mm\n", "K"),
    "a logger's": ('"LOG5","roof","1.2"\n"time","temp","rain"\n"TS","K","mm"\n"","Avg","Tot"\n', "temp"),
    "tickers": ("Price,Close,Close\nTicker,AA,BB\nDate,,\n", "AA"),
    "a preamble": ("Updated,2024,7\n\ntime,temp,rain\n", "temp"),
    "years": ("step,2021,2022\n", "2021"),
    "savetxt": ("# made by a script\n# time,temp,rain\n", "temp"),
    "MATLAB": ("% run 3, seed 7\n% time,temp,rain\n", "temp"),
}


@pytest.mark.parametrize("kind", HEADERS)
def test_the_names_come_from_the_right_row(read, kind):
    header, column = HEADERS[kind]
    [sample] = read(header + lines(range(8), V, W), column=column)
    assert_holds([sample], V)
    assert f"column {column!r}" in sample.origin


def test_the_first_of_several_header_rows_names_the_columns_by_default(read):
    with pytest.raises(AttnlakeError, match=r"time \(starts 0\), temp \(starts 12.5\)"):
        read("time,temp\ns,K\n" + lines(range(8), V))


@pytest.mark.parametrize(
    "content",
    [
        "771667,772151\n" + lines(V, W),
        "id,402,517\n" + lines("abcdefgh", V, W),
        "2021\n" + lines(V),
        "11,12,13\n" + lines(V, W, W),
    ],
)
def test_a_header_of_numbers_is_asked_about(read, content):
    column = 2 if content.startswith("id") else 1
    with pytest.raises(AttnlakeError, match="--header or --no-header"):
        read(content, column=column)
    assert_holds(read(content, column=column, header=True), V)
    assert len(read(content, column=column, header=False)[0].data) == 9


@pytest.mark.parametrize(
    "ids",
    [
        ["A7", "B2", *range(101, 107)],
        [*range(101, 107), "A7", "B2"],
        [*"abcdefg", "Total Wine"],
        ["total", *"abcdefg"],
        [*"abc", "mean", *"defg"],
        [f"#{1001 + step}" for step in range(8)],
        [*"abcd", "#1001", "#1002", *"ef"],
    ],
)
@pytest.mark.parametrize(
    "header", ["id,v\n", "Sales\n\nid,v\n", "Updated,2024\n\nid,v\n", "Year:,2024\n\n", ""]
)
def test_no_id_makes_a_row_a_title_a_total_or_a_comment(read, ids, header):
    assert_holds(read(header + lines(ids, V)), V)


def test_real_totals_and_rows_that_are_commented_out_are_left_out(read):
    body = lines("abcdefgh", V)
    for content in (
        f"id,v\n{body}Total sales,{sum(V)}\n",
        f"id,v\nTotal,{sum(V)}\n{body}",
        f"id,v\n{body}Total,1\n",
    ):
        assert_holds(read(content), V)
    assert_holds(read("t,v\n0,1.5\n#1,7.5\n2,2.5\n", column="v"), [1.5, 2.5])
    words = "id,v\n" + lines(["north", "south", *range(101, 107)], V)
    with pytest.raises(AttnlakeError, match=r"Line 2 may be data.*--header"):
        read(words, column="v")
    assert_holds(read(words, column="v", header=True), V)


def test_the_rows_above_a_repeated_header_are_no_preamble(read):
    content = "site,v\n" + lines("ab", W[:2]) + "\nsite,v\n" + lines("cdefghij", V)
    with pytest.raises(AttnlakeError, match=r"Line 5 repeats the header.*--skip-rows 4"):
        read(content)
    assert_holds(read(content, skip_rows=4), V)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("Year,Half,v\n2021,a,3\n,b,4\n2020,a,1\n,b,2\n", {"column": "v"}, "many rows lack it"),
        (
            "day,at,v\n" + lines(np.repeat(DAYS[:2], 4), ["6:00", "12:00", "18:00", "0:00"] * 2, V),
            {},
            "--order file",
        ),
        ("d,due,v\n" + lines(DAYS[::-1], DAYS, V), {}, "backwards and 'due' forwards"),
        (
            "geo,2019,2020,2021,2022\nA,1.5,2.5,3.5 p,4.5\nB,1.5,5.5,6.5 p,7.5\n",
            {"rows": True, "header": True},
            "'3.5 p'",
        ),
        ("id,1,2,3,4\nA,50,60,70,65\nB,80,90,40,45\n", {"rows": True}, "--header"),
        (f"1,{joined(V)}\n1,{joined(W)}\n", {"rows": True}, "--group 1"),
        ("id,d,v\na,2020-01,about 5\na,2020-02,6\na,2020-03,7\n", {"group": "id"}, "'about 5'"),
    ],
)
def test_what_would_lose_add_or_misplace_a_value_is_refused(read, content, options, message):
    with pytest.raises(AttnlakeError, match=message):
        read(content, **options)


def test_years_under_a_header_are_data_and_counted_ids_far_from_their_columns_are_asked_about(read):
    assert_holds(read("name,a,b\nx,2001,2002\ny,15,9\nz,30,8\n", column="a"), [2001, 15, 30])
    with pytest.raises(AttnlakeError, match="--header or --no-header"):
        read("501,502,503\n" + "5,7,9\n6,8,4\n" * 3, column=1)


@pytest.mark.parametrize("place", [0, 3, -1])
def test_a_stray_delimiter_at_the_end_of_one_row_changes_nothing(read, place):
    rows = [f"north,{value}" for value in V]
    rows[place] += ","
    [sample] = read("site,v\n" + "\n".join(rows))
    assert_holds([sample], V)
    assert fields(sample) == {"site": "north"}


def test_a_first_column_named_1_is_data_if_the_next_is_named_2(read):
    [sample] = read(pl.DataFrame({"1": V, "2": W, "3": V[::-1]}), channels=True)
    assert sample.family.channels == 3


@pytest.mark.parametrize("mark", ",;\t")
def test_a_header_with_a_cell_too_few_never_shifts_the_names(read, mark):
    assert_holds(read(f"a{mark}b\n" + lines(V, W, [""] * 8, mark=mark), column="a"), V)
    with pytest.raises(AttnlakeError, match="no column 'v'"):
        read("day,v\n" + lines(DAYS, [str(value).replace(".", ",") for value in V]), column="v")
