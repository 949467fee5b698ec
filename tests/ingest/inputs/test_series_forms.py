"""Series as people keep them: missing codes, orders, headers, ids, rows and packed files."""

import gzip
import io
import json
import logging
import zipfile
from datetime import date, datetime, timedelta

import numpy as np
import openpyxl
import polars as pl
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st

from attnlake import api
from attnlake.ingest import files
from attnlake.ingest.inputs.sample import quantize
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.study.options import IngestOptions
from attnlake.store import AttnlakeError

V = [12.5, 14.25, 11.0, 17.75, 13.5, 16.0, 10.25, 15.5]
W = [value + 20 for value in V[::-1]]
DAYS = [date(2023, 11, 20) + timedelta(9 * step) for step in range(8)]
MIXED = [3, 0, 7, 1, 6, 2, 5, 4]


def lines(*columns, mark=","):
    return "".join(mark.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def joined(values, mark=","):
    return mark.join(map(str, values))


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", /, **options):
        if isinstance(content, str | bytes):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
            content = tmp_path / name
        return read_series(IngestOptions.read({"series": content, **options}))

    return read


def assert_holds(samples, *expected):
    found = [(sample.data.ravel().tolist(), sample.scale) for sample in samples]
    assert found == [
        (quantize(np.array(values, float), min(values), max(values)).tolist(), ([min(values)], [max(values)]))
        for values in expected
    ]


def fields(sample):
    return {field.field: field.value for field in sample.fields}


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


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book.save)


SHORT = W[:5]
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


SEVERAL = {"x": np.array(V), "t": np.arange(8), "table": np.column_stack([W, V]), "dt": 0.1}


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_arrays_are_chosen_by_name(read, name):
    def packed(arrays):
        return saved(
            lambda f: np.savez_compressed(f, **arrays) if name == "a.npz" else scipy.io.savemat(f, arrays)
        )

    assert_holds(read(packed({"x": V, "dt": 0.1}), name), V)
    assert_holds(read(packed(SEVERAL), name, column="x"), V)
    assert_holds(read(packed(SEVERAL), name, sheet="table", column=2), V)
    with pytest.raises(AttnlakeError, match=r"--sheet: x .*table \(8 × 2\)"):
        read(packed(SEVERAL), name)


def test_tensors_and_arrays_of_any_harmless_shape_are_read(read):
    tensor = torch.tensor(V, requires_grad=True)
    for data in (
        tensor,
        tensor.bfloat16(),
        list(tensor),
        [V],
        tensor[:, None, None],
        list(tensor[:, None]),
    ):
        assert_holds(read(data), V)
    assert_holds(read([tensor, torch.tensor(SHORT)], rows=True), V, SHORT)
    assert_holds(read({"t": np.arange(8)[::-1], "v": tensor.flip(0)}, column="v"), V)
    assert_holds(read(np.ma.masked_equal([*V, 7], 7), gaps="drop"), V)
    with pytest.raises(AttnlakeError, match=r"shape is \(2, 3, 4\)"):
        read(np.zeros((2, 3, 4)))


def test_the_size_limit_is_of_what_a_file_unpacks_to(read, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 20_000)
    zeros = np.zeros(10_000)
    for name, content in {
        "a.csv.gz": gzip.compress(b"1\n" * 20_000),
        "a.npz": saved(lambda file: np.savez_compressed(file, zeros)),
        "a.mat": saved(lambda file: scipy.io.savemat(file, {"x": zeros}, do_compression=True)),
        "a.parquet": saved(pl.DataFrame({"x": zeros}).write_parquet),
        "a.xlsx": workbook([[0]] * 1000),
    }.items():
        assert len(content) < files.LARGEST_FILE
        with pytest.raises(AttnlakeError, match="unpacks to at least"):
            read(content, name)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.npz", "a.mat", "a.tsf"])
def test_a_packed_file_that_is_cut_short_or_is_something_else_is_refused(read, name):
    for content in (
        b"not that",
        gzip.compress(b"1\n2\n" * 99)[:20],
        saved(lambda file: zipfile.ZipFile(file, "w").close()),
    ):
        with pytest.raises(AttnlakeError, match=f"Cannot use .*{name}"):
            read(content, name)


@pytest.mark.parametrize("depth", [900, 5000])
def test_deep_nesting_gets_a_message(read, tmp_path, depth):
    for content in (
        "[" * depth + "1" + "]" * depth,
        "[" + '{"a":' * (depth + 90) + "1" + "}" * (depth + 90) + "]",
    ):
        with pytest.raises(AttnlakeError):
            read(content, "a.json")
    (tmp_path / "a.toml").write_text("lengths = " + "[" * depth + "]" * depth)
    with pytest.raises(AttnlakeError, match="nested too deeply"):
        api.ingest(tmp_path / "lake", tmp_path / "a.toml")


def test_quotation_marks_count_only_at_the_start_of_a_cell(read):
    notes = ['12" pipe', '"two\nlines, 3"', ' "a, ""b"""', "", "it's", '""', "x", "y"]
    [sample] = read("note,v\n" + lines(notes, V))
    assert_holds([sample], V)
    assert sample.origin.endswith("rows 2–10")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["Temp °C €\nNA \n81\nNA ***", "µg/m³\n   \n", "“Café” – naïve.\n", "1,2\n"])
def test_short_text_full_of_signs_is_decoded_rightly(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert files.read_text(tmp_path / "a", may_be_western=True) == text
    assert files.read_text(tmp_path / "a", encoding.removesuffix("-sig")) == text


KINDS = {
    "newest first": ([("day", "v"), *zip(DAYS[::-1], V[::-1], strict=True)], {}),
    "units": ([("day", "v"), ("UTC", "°C"), *zip(DAYS, V, strict=True)], {"column": "v"}),
    "code": (
        [("day", "v"), ("2020-01-01", -9999), *zip(DAYS, V, strict=True)],
        {"missing": -9999, "gaps": "drop"},
    ),
    "years": ([("id", *range(2001, 2009)), ("é", *V), ("b", *W)], {"rows": True}),
    "long": (
        [("id", "day", "v"), *zip(["total"] * 8 + ["#7"] * 8, DAYS * 2, V + W, strict=True)],
        {"group": "id"},
    ),
    "bare": ([(value,) for value in V], {}),
}


@pytest.mark.slow
@given(
    st.sampled_from(sorted(KINDS)),
    st.sampled_from([",", ";", "\t", "|", "  "]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(
        ["", "Readings\n", "Station 12, 2020 to 2023\n\n", "# a note\n% 1 of 2\n\n", "Roof\nRaw data\n\n"]
    ),
)
def test_delimiter_encoding_line_ends_and_titles_never_change_the_states(
    tmp_path_factory, kind, mark, encoding, end, title
):
    rows, options = KINDS[kind]
    text = title + "".join(joined(row, mark) + "\n" for row in rows)
    (path := tmp_path_factory.mktemp("any") / "a.csv").write_bytes(text.replace("\n", end).encode(encoding))
    assert_holds(read_series(IngestOptions.read({"series": path, "realizations": 1, **options})), V)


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


def test_fields_that_were_not_asked_for_are_no_obstacle(read, caplog):
    assert_holds(read(json.dumps([{"target": V, "dynamic": [[1, 0]]}] * 2), "a.json"), V, V)
    with pytest.raises(AttnlakeError, match="repeats a time"):
        read(pl.DataFrame({"d": DAYS[:4] * 2, "raw": [b"\xff"] * 8, "v": V}))
    unclear = "id,date,v\n" + lines("aaaaAAAA", "pqrspqrs", V)
    with pytest.raises(AttnlakeError, match=r"not recognised as a time.*--order file"):
        read(unclear, group="id")
    read(unclear, group="id", order="file")
    assert "spelled nearly alike" in caplog.text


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


@pytest.mark.parametrize(("mark", "doses"), [("\t", ["0,5", "1,250"]), (";", ["0.5", "1.250"])])
def test_a_field_has_one_decimal_mark_in_all_its_series(read, mark, doses):
    columns = ["id", *"aaaabbbb"], ["dose", *[doses[0]] * 4, *[doses[1]] * 4], ["y", *range(8)]
    samples = read(lines(*columns, mark=mark), group="id", column="y")
    assert [sample.fields[0].number for sample in samples] == [0.5, 1.25]


def test_only_a_numeric_id_is_the_same_with_and_without_a_decimal(read):
    ids = ["v1"] * 4 + ["v1.0"] * 4
    assert_holds(read("id,y\n" + lines(ids, V), group="id"), V[:4], V[4:])
    assert_holds(read("id,y\n" + lines(["1"] * 4 + ["1.0"] * 4, V), group="id", column="y"), V)


def test_a_first_column_named_1_is_data_if_the_next_is_named_2(read):
    [sample] = read(pl.DataFrame({"1": V, "2": W, "3": V[::-1]}), channels=True)
    assert sample.family.channels == 3


def test_a_missing_code_is_read_with_the_files_decimal_mark(read):
    written = [f"{value:.3f}".replace(".", ",") for value in (*V[:4], -1, *V[4:])]
    content = "t;y\n" + lines(range(9), written, mark=";")
    assert_holds(read(content, column="y", decimal=",", missing="-1,000", gaps="drop"), V)


@pytest.mark.parametrize("mark", ",;\t")
def test_a_header_with_a_cell_too_few_never_shifts_the_names(read, mark):
    assert_holds(read(f"a{mark}b\n" + lines(V, W, [""] * 8, mark=mark), column="a"), V)
    with pytest.raises(AttnlakeError, match="no column 'v'"):
        read("day,v\n" + lines(DAYS, [str(value).replace(".", ",") for value in V]), column="v")
