import io
import json
import logging

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnlake import api
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.study.options import IngestOptions
from attnlake.store import AttnlakeError

VALUES = [1200.5, -3.25, 17.0, 2500000.75, 980.0, 44.5]
STATES = [round(50 + (v + 3.25) / 2500004 * 900) for v in VALUES]
DAYS = [f"2020-01-0{day}" for day in range(1, 7)]


def table(header="day,Höhe", row="{d},{v}", number=str, end="\n"):
    return "".join(
        line + end
        for line in [
            *([header] if header else []),
            *(row.format(d=d, v=number(v)) for d, v in zip(DAYS, VALUES, strict=True)),
        ]
    )


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet {index}")
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


RECORDS = [{"day": d, "Höhe": v} for d, v in zip(DAYS, VALUES, strict=True)]
FORMS = {
    "plain.csv": table(),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.tsv": table("day\tHöhe", "{d}\t{v}", end="\r\n").encode("utf-16"),
    "windows.csv": table(end="\r\n").encode("cp1252"),
    "old-mac.csv": table(end="\r"),
    "semicolons.csv": table("day;Höhe", "{d};{v}", european),
    "declared.csv": "sep=;\n" + table("day;Höhe", "{d};{v}", european),
    "quoted-decimal-commas.csv": table(row='{d},"{v}"', number=european),
    "thousands.csv": table(row='"{d}","{v}"', number="{:,}".format),
    "spaced-thousands.csv": table("day;Höhe", "{d};{v}", lambda v: european(v).replace(".", "\u202f")),
    "currency.csv": table(row='{d},"{v}"', number=lambda v: f"${v:,}" if v > 0 else f"(${-v})"),
    "title.csv": "Heights, measured in 2020\n\n" + table(),
    "padded-title.csv": "Heights,\n,\n" + table(),
    "comments.txt": "# made 2020\n# by hand, 1 of 2\n" + table("day   Höhe", " {d}   {v}"),
    "no-header.csv": table(None),
    "blank-rows.csv": table(end="\n\n,\n"),
    "note.csv": table() + "\nSource: a survey of 2020, revised\n",
    "total.csv": table() + f"Total,{sum(VALUES)}\n",
    "numeric-name.csv": table("day,2019"),
    "summary-rows.csv": table() + "Gesamt,9\nMax,8\nCopyright ACME, 2024\n",
    "whitespace-note.txt": table(None, "{d} {v}") + "Updated 2024\n",
    "with-metadata.json": json.dumps({"values": VALUES, "meta": [{"id": 7}, {"id": 9}]}),
    "frame-index.csv": ",Höhe\n" + "".join(f"{i},{v}\n" for i, v in enumerate(VALUES)),
    "lines.txt": table(None, "{v}", "{:e}".format) + " \n\n",
    "lone-column.csv": "Heights\n" + table("Höhe", "{v}") + "end of data\n",
    "list.json": json.dumps(VALUES),
    "records.json": json.dumps({"count": 6, "data": RECORDS}),
    "columns.json": json.dumps({"day": DAYS, "Höhe": VALUES}),
    "indexed.json": json.dumps({"day": dict(enumerate(DAYS)), "Höhe": dict(enumerate(VALUES))}),
    "split.json": json.dumps(
        {"columns": ["day", "Höhe"], "index": list(range(6)), "data": list(zip(DAYS, VALUES, strict=True))}
    ),
    "records.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "a [1].parquet": saved(pl.DataFrame(RECORDS).write_parquet),
    "array.npy": saved(lambda file: np.save(file, VALUES)),
    "book.xlsx": workbook(
        [["Read me"]], [[None, "Heights"], [], [None, "day", "Höhe"], *([None, *r.values()] for r in RECORDS)]
    ),
}


def read(tmp_path, content, name="data.csv", /, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_series(IngestOptions.read({"series": tmp_path / name, **options}))


def values_of(sample):
    [low], [high] = sample.scale
    return (low + (sample.data.ravel() - 50) / 900 * (high - low)).tolist()


@pytest.mark.parametrize("name", FORMS)
def test_a_file_gives_the_same_states_however_it_was_saved(tmp_path, name):
    [sample] = read(tmp_path, FORMS[name], name)
    assert sample.data.ravel().tolist() == STATES
    assert sample.scale == ([-3.25], [pytest.approx(2500000.75, rel=1e-6)])


@given(
    st.lists(st.integers(-(10**8), 10**8), min_size=3, max_size=30),
    st.sampled_from([",", ";", "\t", "|"]),
    st.sampled_from([str, "{:,.2f}".format, european]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "A title\n\n"]),
    st.booleans(),
)
def test_any_mix_of_conventions_gives_the_same_states(
    tmp_path_factory, cents, delimiter, spell, encoding, title, header
):
    values = np.array(cents) / 100
    rows = [f'site é{delimiter}"{spell(float(value))}"\r\n' for value in values]
    text = title + f"place{delimiter}value\r\n" * header + "".join(rows)
    [sample] = read(tmp_path_factory.mktemp("any"), text.encode(encoding), missing="none")
    span = np.ptp(values)
    assert sample.data.ravel().tolist() == (
        np.round(50 + (values - values.min()) / span * 900).tolist() if span else [500] * len(values)
    )
    assert sample.scale == ([values.min()], [values.max()])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4\n", r"Pick with --column: a \(starts 1\), b \(starts 2\)"),
        ("5,2,7\n3,4,1\n", "no header row, so its columns go by number"),
        ("value\n20,7\n17,9\n", "--decimal ,"),
        ("d;v\nx;987\ny;1.234\n", r"'1.234' in row 3 can be read two ways"),
        ("d\tv\nx\t1,250\ny\t2,375\n", "can be read two ways"),
        ("d,v\n2020,1\n2021,\n2022,NA\n2023,4\n2024,inf\n".replace("20", "y"), r"3 gaps .* rows 3–4, 6"),
        ("d,v\n2020-01,\n2020-02,1\n2020-03,2\n2020-04,\n", "rows 2, 5"),
        ("v\n1\n\n2\n \n3\n", "2 gaps .* rows 3, 5"),
        ('v\n""\n1\n2\n""\n', "rows 2, 5"),
        ("v\n#DIV/0!\n1\n2\n", "'#DIV/0!' in row 2"),
        ("v\nabout 20\n1\n2\n", "Line 2 may be data or a header"),
        ("d,v\n2020-01,1x\n2020-02,1\n2020-03,2\n", "'1x' in row 2"),
        ("d,v\n2020-01,1\n2020-02,2\n2020-03,unknown\n", "'unknown' in row 4"),
        ("d,v\na,1\nb,2,5\nc,3\n", "Line 3 has 3 cells"),
        ("d,v\na,$1\nb,€2\n", "mixes units"),
        (",0\n0,5\n1,7\n", "--header or --no-header"),
        ('d,v\na,1\n"b,2\n' + "c,3\n" * 9, "line 3 is never closed"),
        ("0\n1.5\n2.5\n", "--header or --no-header"),
        ("d,v\n2020-01,1\nTotal,1\n2021-01,2\n", "Line 3 looks like a total"),
        ("t,v\n1,5 kg\n2,6 kg\n3,7 kg\n", "just count the rows"),
        ("1.200\n1.350\n98\n", "can be read two ways"),
        ("1e308\n1\n-1e308\n", "2 gaps"),
        ("", "holds no numbers"),
        (b"\x00\x01\xff\xfe\x81" * 9, "not text"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(AttnlakeError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("name", ["a.parquet", "a.npy", "a.xlsx", "a.json", "a.xls"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name):
    with pytest.raises(AttnlakeError, match=f"Cannot use .*{name}"):
        read(tmp_path, "not that", name)


def test_options_settle_what_is_ambiguous(tmp_path):
    assert read(tmp_path, "value\n20,7\n17,9\n", decimal=",")[0].scale == ([17.9], [20.7])
    assert read(tmp_path, "d;v\nx;987\ny;1.234\n", decimal=",")[0].scale == ([987], [1234])
    assert read(tmp_path, ",0\n0,5\n1,7\n", header=True)[0].scale == ([5], [7])
    assert read(tmp_path, "rows,2\nd,v\na,5\nb,7\n", skip_rows=1)[0].scale == ([5], [7])
    assert read(tmp_path, "a, Max Temp \n1,5\n2,7\n", column="max_temp")[0].scale == ([5], [7])
    assert read(tmp_path, "1,5\n2,7\n", column=2)[0].scale == ([5], [7])
    two_sheets = workbook([[1], [2]], [[5], [7]])
    with pytest.raises(AttnlakeError, match="--sheet"):
        read(tmp_path, two_sheets, "a.xlsx")
    assert read(tmp_path, two_sheets, "a.xlsx", sheet="Sheet 1")[0].scale == ([5], [7])
    with pytest.raises(AttnlakeError, match="rows 2"):
        read(tmp_path, workbook([[1], [None], [2]]), "a.xlsx")


def test_gaps_are_dropped_or_interpolated_only_on_request_and_never_silently(tmp_path, caplog):
    content = "v\nNA\n0\nNA\nNA\n9\n3\n"
    assert values_of(read(tmp_path, content, gaps="drop")[0]) == pytest.approx([0, 9, 3])
    assert "Dropped 3 gaps" in caplog.text
    assert values_of(read(tmp_path, content, gaps="interpolate")[0]) == pytest.approx([0, 3, 6, 9, 3])
    assert "Dropped rows 2:" in caplog.text


def test_rows_left_out_are_named(tmp_path, caplog):
    read(tmp_path, "Title\nd,v\na,1\n\nb,2\nTotal,3\n")
    assert "notes: lines 1, 6." in caplog.text


def test_a_row_of_empty_cells_is_a_gap_in_a_table_that_has_only_numbers(tmp_path):
    with pytest.raises(AttnlakeError, match=r"1 gap .* rows 3\."):
        read(tmp_path, "a,b\n1,2\n,\n3,4\n", column="b")


def test_a_long_series_is_cut_into_windows_each_on_its_own_scale(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    samples = read(tmp_path, "v\n" + "".join(f"{i}\n" for i in range(35)), window=10, realizations=2)
    assert [(s.realization, s.scale, s.origin) for s in samples] == [
        (0, ([0], [9]), "data.csv, column 'v', rows 2–11"),
        (1, ([10], [19]), "data.csv, column 'v', rows 12–21"),
    ]
    assert "35 values, from 0 to 34. Took 2 of 3 windows" in caplog.text


def test_columns_become_families_or_channels_and_ids_become_realizations(tmp_path):
    content = "id,x,y\n7,1,10\n8,5,60\n7,2,30\n8,7,50\n"
    assert [s.family.name for s in read(tmp_path, content, column="x,y")] == ["data:x", "data:y"]
    first, second = read(tmp_path, content, channels=True, group="ID")
    assert (first.family.channels, first.scale, second.data.tolist()) == (
        2,
        ([1, 10], [2, 30]),
        [[50, 950], [950, 50]],
    )
    assert "id 8" in second.origin


def test_an_array_goes_through_and_its_states_map_back_to_its_units(tmp_path, model):
    values = 20 + 5 * np.sin(np.arange(30))
    api.ingest(tmp_path, model=model, series=values, name="mine", lengths=60)
    np.testing.assert_allclose(api.sql(tmp_path, "from states order by t")["value"], values, atol=10 / 1800)
    with pytest.raises(AttnlakeError, match=r"30 states, too few for n = 61. The largest n that fits is 60"):
        api.ingest(tmp_path, model=model, series=values, name="mine", lengths=61)
    with pytest.raises(AttnlakeError, match="bound to other data"):
        api.ingest(tmp_path, model=model, series=2 * values, name="mine", lengths=60)
    with pytest.raises(AttnlakeError, match="built-in family"):
        api.ingest(tmp_path, model=model, series=values, name="lorenz", lengths=60)
    assert (
        api.ingest(tmp_path, model=model, label="second", family="mine", realizations=1, lengths=20).new_keys
        == 1
    )


def test_a_file_beyond_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(300 * 10**6)
    with pytest.raises(AttnlakeError, match=r"limit is 256\.0 MB"):
        read_series(IngestOptions.read({"series": tmp_path / "big.csv"}))
