"""Tiny files that stand for vast tables are read rightly or refused, under a cap on memory."""

import json
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
from openpyxl.styles import Font
from pyarrow import parquet

import capped
from attnlake import api
from attnlake.ingest.inputs.text import clean_prose

TEXTS = [f"The cat sat on mat {number}." for number in range(12)]
VALUES = [float(number % 5) for number in range(12)]
READERS = {
    "prompts": ("--prompts", []),
    "text": ("--text", ["--column", "text", "--lengths", 10]),
    "series": ("--series", ["--column", "value", "--lengths", 10]),
}


def workbook(path, values=None, formatted=(), replacing=None):
    """Save the table with further `values` and `formatted` empty cells, and then edit its sheet's XML."""
    book = openpyxl.Workbook()
    for row in [("text", "value"), *zip(TEXTS, VALUES, strict=True)]:
        book.active.append(row)
    for cell, value in (values or {}).items():
        book.active[cell] = value
    for cell in formatted:
        book.active[cell].font = Font(bold=True)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in (replacing or {}).items():
        assert old in members["xl/worksheets/sheet1.xml"]
        members["xl/worksheets/sheet1.xml"] = members["xl/worksheets/sheet1.xml"].replace(old, new)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


@pytest.fixture
def ingest(tmp_path, model):
    def run(reader, path):
        flag, options = READERS[reader]
        return capped.run("ingest", "--lake", tmp_path / "lake", "--model", model, flag, path, *options)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
def test_a_stray_cell_far_from_the_table_is_named(ingest, tmp_path, reader):
    status, errors = ingest(reader, workbook(tmp_path / "a.xlsx", {"XFD1048576": "oops"}))
    assert (status, "row 1,048,576 and column 16,384, though only 27 cells" in errors) == (1, True)
    assert "Delete any stray cell" in errors


@pytest.mark.slow
def test_two_stray_cells_that_span_a_vast_table_are_both_named(ingest, tmp_path):
    status, errors = ingest("prompts", workbook(tmp_path / "a.xlsx", {"XFD2": 1, "A500000": 1}))
    assert (status, "row 500,000 and column 16,384" in errors) == (1, True)


@pytest.mark.slow
def test_far_cells_that_hold_only_a_format_are_no_part_of_the_table(ingest, tmp_path):
    """The file also declares the largest size that a sheet can have."""
    assert ingest("prompts", workbook(tmp_path / "a.xlsx", formatted=["XFD3", "XFD1048576"]))[0] == 0
    query = "select text, field, number from texts natural join records order by realization"
    expected = [(text, "value", value) for text, value in zip(TEXTS, VALUES, strict=True)]
    assert api.sql(tmp_path / "lake", query).rows() == expected


@pytest.mark.slow
def test_a_series_is_read_beside_a_note_in_the_last_column(ingest, tmp_path):
    longer = {f"B{row}": (row - 2) % 5 for row in range(14, 200)}
    assert ingest("series", workbook(tmp_path / "a.xlsx", longer | {"XFD1": "note"}))[0] == 0
    states = api.sql(tmp_path / "lake", "select state from states where t <= 6 order by t")["state"]
    assert states.to_list() == [50, 275, 500, 725, 950, 50]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('<row r="2000000000"><c r="A2000000000"><v>1</v></c></row>', "the limit is 256.0 MB"),
        ("".join(f'<row r="{row}"><c r="XFD{row}"/></row>' for row in range(20, 30_000)), "256.0 MB"),
        ('<row r="20"><c r="AAAAA20"><v>1</v></c></row>', "no whole xlsx workbook"),
    ],
    ids=["a row past the last", "many wide rows", "a column past the last"],
)
def test_a_sheet_whose_empty_cells_would_fill_the_memory_is_refused(ingest, tmp_path, rows, message):
    path = workbook(tmp_path / "a.xlsx", replacing={"</sheetData>": f"{rows}</sheetData>"})
    status, errors = ingest("series", path)
    assert (status, message in errors) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_long_text_that_parquet_repeats_counts_each_time(ingest, tmp_path, dtype):
    texts = pl.Series("text", ["word " * 200_000], dtype).gather([0] * 4000)
    parquet.write_table(
        texts.cast(pl.Categorical).to_frame().to_arrow(),
        tmp_path / "a.parquet",
        store_schema=dtype == pl.Categorical,
    )
    status, errors = ingest("prompts", tmp_path / "a.parquet")
    assert (status, "unpacks to at least 4.0 GB" in errors) == (1, True)


def test_records_that_each_have_a_field_of_their_own_are_refused(ingest, tmp_path):
    lines = (json.dumps({"text": "The cat.", f"field {number}": 1}) for number in range(25_000))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    status, errors = ingest("prompts", tmp_path / "a.jsonl")
    assert (status, "25,001 different fields" in errors) == (1, True)


def test_an_array_of_countless_empty_rows_is_refused(ingest, tmp_path):
    np.save(tmp_path / "a.npy", np.empty((10**10, 0)))
    status, errors = ingest("series", tmp_path / "a.npy")
    assert (status, "it holds none" in errors) == (1, True)


def test_prose_with_a_long_run_of_spaces_is_cleaned():
    assert clean_prose(" " * 100_000 + "Salt\n" + " " * 100_000 + "---\npepper") == "Salt pepper"
