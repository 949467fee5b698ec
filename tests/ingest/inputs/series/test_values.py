"""Missing codes, decimal marks and scales of a series."""

import logging

import numpy as np
import pytest

from attnlake.store import AttnlakeError

from .examples import V, assert_holds, lines


@pytest.mark.parametrize("code", ["-9999", "-999.9", "-99", "9999", "-32768", "1e+20"])
def test_a_customary_code_is_refused_until_it_is_declared_either_way(read, code):
    content = "v\n" + lines([*V[:3], code, *V[3:]])
    with pytest.raises(AttnlakeError, match=r"row 5 .*--missing none") as refusal:
        read(content, gaps="drop")
    assert f"--missing {code}," in str(refusal.value)
    with pytest.raises(AttnlakeError, match="--gaps drop"):
        read(content, missing=code)
    assert_holds(read(content, missing=code, gaps="drop"), V)
    assert_holds(read(content, missing="none"), [*V[:3], float(code), *V[3:]])


@pytest.mark.parametrize(
    "values", [[40, 99, 70], [-120, -99, 30], [97, 98, 99], [999, 1013, 1020], [999] * 3]
)
def test_nines_among_their_like_are_data(read, values):
    assert_holds(read(values), values)


def test_any_word_or_number_may_be_a_code_in_any_spelling(read):
    assert_holds(read("v\n" + lines(["M", *V[:4], -1.0, "*****", *V[4:]]), missing=["M", -1], gaps="drop"), V)
    assert_holds(read("a;v\nx;-99,90\nx;1,5\nx;2,5\n", missing="-99,9", gaps="drop"), [1.5, 2.5])
    assert_holds(read(np.float32([-99.99, *V]), missing=-99.99, gaps="drop"), V)
    with pytest.raises(AttnlakeError, match="--missing -999,"):
        read([-1, -999, *V], missing=-1, gaps="drop")


@pytest.mark.parametrize(
    ("scale", "ends", "clipped"),
    [
        ("shared", [(0, 40)] * 2, 0),
        ("1:11", [(1, 11)] * 2, 3),
        ((-5, 50), [(-5, 50)] * 2, 0),
        ("first:2", [(0, 4), (10, 11)], 3),
    ],
)
def test_a_scale_may_be_shared_given_or_taken_from_the_first_values(read, caplog, scale, ends, clipped):
    caplog.set_level(logging.INFO)
    windows = np.array([[0, 4, 2, 5], [10, 11, 12, 13], [40, 30, 20, 25]])
    samples = read(windows.ravel(), window=4, realizations=2, scale=scale)
    for sample, values, (low, high) in zip(samples, windows[:2], ends, strict=True):
        assert sample.scale == ([low], [high])
        assert sample.data.ravel().tolist() == np.round(np.interp(values, [low, high], [50, 950])).tolist()
    assert sum(len(sample.clipped) for sample in samples) == clipped
    assert scale == "shared" or f"Clipped {clipped} of the 8 values" in caplog.text


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        ("5:1", "LOW under HIGH"),
        ("first:1", "T from 2"),
        ("first:9", "only 4 states"),
        ("first:2", "all equal"),
    ],
)
def test_a_scale_that_is_none_is_refused(read, scale, message):
    with pytest.raises(AttnlakeError, match=message):
        read([3, 3, 4, 5], scale=scale)


@pytest.mark.parametrize(("mark", "doses"), [("\t", ["0,5", "1,250"]), (";", ["0.5", "1.250"])])
def test_a_field_has_one_decimal_mark_in_all_its_series(read, mark, doses):
    columns = ["id", *"aaaabbbb"], ["dose", *[doses[0]] * 4, *[doses[1]] * 4], ["y", *range(8)]
    samples = read(lines(*columns, mark=mark), group="id", column="y")
    assert [sample.fields[0].number for sample in samples] == [0.5, 1.25]


def test_a_missing_code_is_read_with_the_files_decimal_mark(read):
    written = [f"{value:.3f}".replace(".", ",") for value in (*V[:4], -1, *V[4:])]
    content = "t;y\n" + lines(range(9), written, mark=";")
    assert_holds(read(content, column="y", decimal=",", missing="-1,000", gaps="drop"), V)
