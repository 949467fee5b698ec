"""Tables that hold a series in each row, across their columns or as a list."""

import gzip
import json

import numpy as np
import polars as pl
import pytest

from attnlake.store import AttnlakeError

from .examples import DAYS, SHORT, V, W, assert_holds, fields, joined, saved, workbook

IN_ROWS = {
    "labelled.tsv": (f"1\t{joined(V, chr(9))}\n2\t{joined(SHORT, chr(9))}\tNaN\tNaN\tNaN\n", {"group": 1}),
    "ragged.txt": (f"{joined(V, ' ')}\n{joined(SHORT, ' ')}\n", {}),
    "padded.csv": (
        f'"V1",{joined(f"V{i}" for i in range(2, 10))}\n"D1",{joined(V)}\n"D2",{joined(SHORT)},,,\n',
        {},
    ),
    "years.csv": (
        f'"Source","Made up",\n\n"Updated","2031-01-01",\n\nPlace,Area,{joined(range(2001, 2009))},\n'
        f'"Lo, Rep.",17,{joined(V)},\nNowhere,3{"," * 9}\nHi,4,,,,{joined(SHORT)},\n',
        {},
    ),
    "newest-first.csv": (f"id,{joined(DAYS[::-1])}\na,{joined(V[::-1])}\nb,{joined(SHORT[::-1])},,,\n", {}),
    "label-last.csv": (
        f"{joined(f't{i}' for i in range(8))},class\n{joined(V)},1\n{joined(SHORT)},,,,0\n",
        {},
    ),
    "book.xlsx": (workbook([["id", *range(2001, 2009)], ["a", *V], ["b", *SHORT]]), {}),
    "lists.json": (json.dumps([V, SHORT]), {}),
    "wide.parquet": (
        saved(pl.DataFrame([["a", *V], ["b", *SHORT, None, None, None]], orient="row").write_parquet),
        {},
    ),
    "batch.npy": (saved(lambda file: np.save(file, np.array([V, [*SHORT, *[np.nan] * 3]])[:, :, None])), {}),
}


@pytest.mark.parametrize("name", IN_ROWS)
def test_each_row_may_be_a_series(read, name):
    content, options = IN_ROWS[name]
    assert_holds(read(content, name, rows=True, **options), V, SHORT)
    with pytest.raises(AttnlakeError, match="--rows"):
        read(content, name)


def test_rows_keep_their_labels_and_a_label_is_never_taken_for_a_value_unasked(read):
    content = "".join(f"{label},{joined(V)}\n" for label in (1, 2, 2, 1))
    assert [fields(sample) for sample in read(content, rows=True, group=1)] == [
        {"column 1": label} for label in "122"
    ]
    with pytest.raises(AttnlakeError, match=r"--group 1.*--group none"):
        read(content, rows=True)
    assert_holds(read(content, rows=True, group="none", realizations=1), [1, *V])
    assert fields(read(IN_ROWS["years.csv"][0], rows=True)[0]) == {"Place": "Lo, Rep.", "Area": "17"}
    with pytest.raises(AttnlakeError, match=r"1 gap .* rows 1\."):
        read("1.5,,2.5,3.5\n4.5,5.5,6.5,7.5\n", rows=True)


RECORDS = [{"id": 71, "target": V, "static": [0]}, {"id": 95, "target": [*SHORT, "NaN"], "static": [1]}]
IN_LISTS = {
    "a.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "a.jsonl.gz": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode()),
    "a.parquet": saved(
        pl.DataFrame({"id": [71, 95], "time": [DAYS[::-1], DAYS[:5]], "y": [V[::-1], SHORT]}).write_parquet
    ),
    "a.tsf": f"# Made up\n@relation a\n@attribute id string\n@data\n71:{joined(V)}\n95:{joined(SHORT)},?\n",
}


@pytest.mark.parametrize("name", IN_LISTS)
def test_a_record_that_holds_a_list_is_a_series(read, name):
    samples = read(IN_LISTS[name], name)
    assert_holds(samples, V, SHORT)
    assert [(sample.family.name, fields(sample)) for sample in samples] == [
        ("a", {"id": "71"}),
        ("a", {"id": "95"}),
    ]


@pytest.mark.parametrize(
    "content",
    [
        f"Year,{joined('abcdefgh')},Total\n2001,{joined(V)},9\n2002,{joined(W)},9\n",
        f"About,{joined('x' * 8)}\nid,{joined(range(2001, 2009))}\na,{joined(V)}\nb,{joined(W)}\n",
        f"id,{joined(range(2008, 2000, -1))},\na,{joined(V[::-1])},\nb,{joined(W[::-1])},\n",
        f"State,Lat,{joined(DAYS)}\nNorth,31.5,{joined(V)}\n,12.5,{joined(W)}\n",
    ],
)
def test_no_label_or_header_becomes_part_of_a_row(read, content):
    assert_holds(read(content, rows=True), V, W)
