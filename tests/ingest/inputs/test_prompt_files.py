"""Tables of prompts, however they were saved."""

import csv
import io
import json

import openpyxl
import polars as pl
import pytest

from attnlake.ingest.inputs.prompt_table import read_prompts
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.inputs.text import read_texts
from attnlake.ingest.study.options import IngestOptions
from attnlake.store import AttnlakeError

TEXTS = ['She said, "no; never".', "Two lines:\n\n  café\t| 3,5", " NA ", "=1+1"]
ROWS = [{"id": f"00{i}", "text": text, "label": i % 2} for i, text in enumerate(TEXTS)]
FIELDS = [(("id", f"00{i}", i), ("label", str(i % 2), i % 2)) for i in range(4)]


def read(source, **options):
    return read_prompts(IngestOptions.read({"prompts": source, **options}))


def saved(tmp_path, content, name="p.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(content.encode(encoding))
    return tmp_path / name


def texts(samples):
    return [sample.data.text for sample in samples]


def delimited(delimiter, ending="\n"):
    writer = csv.DictWriter(text := io.StringIO(), ROWS[0], delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(ROWS)
    return text.getvalue().replace("\n", ending)


def assert_read_rightly(samples):
    assert texts(samples) == TEXTS
    assert [(sample.realization, sample.fields) for sample in samples] == list(enumerate(FIELDS))


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", " "])
@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_cells_are_kept_exactly_in_every_delimiter_and_encoding(tmp_path, delimiter, encoding, ending):
    options = {
        "encoding": encoding if encoding == "cp1252" else None,
        "delimiter": " " if delimiter == " " else None,
    }
    assert_read_rightly(read(saved(tmp_path, delimited(delimiter, ending), encoding=encoding), **options))


@pytest.mark.parametrize("top", ["My study\n\n", "Text,,\n", "sep=,\n", "# Exported today, by me\n"])
def test_titles_above_the_header_are_left_out(tmp_path, top):
    assert_read_rightly(read(saved(tmp_path, top + delimited(",") + ",,\n\n")))


def test_every_other_format_gives_the_same_records(tmp_path):
    frame, book = pl.DataFrame(ROWS), openpyxl.Workbook()
    frame.write_parquet(tmp_path / "p.parquet")
    frame.write_ndjson(tmp_path / "p.jsonl")
    book.active.append(["Notes on the next sheet"])
    sheet = book.create_sheet()
    for row in [["A title"], [], list(ROWS[0]), *(row.values() for row in ROWS)]:
        sheet.append(list(row))
    sheet["B7"].data_type = "s"  # As when it is typed after an apostrophe.
    book.save(tmp_path / "p.xlsx")
    documents = [ROWS, {"version": 1, "data": ROWS}, frame.to_dict(as_series=False)]
    files = [saved(tmp_path, json.dumps(each), f"{index}.json") for index, each in enumerate(documents)]
    for source in (
        *tmp_path.glob("p.*"),
        *files,
        frame,
        frame.lazy(),
        ROWS,
        saved(tmp_path, delimited("\t"), "tabs.txt"),
    ):
        assert_read_rightly(read(source))
    assert texts(read(TEXTS)) == TEXTS
    assert texts(read(saved(tmp_path, json.dumps(ROWS[0]), "one.jsonl"))) == TEXTS[:1]


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("p.csv", 'text\nHello, you\n"a, b"\n', {}, ["Hello, you", "a, b"]),
        ("p.tsv", 'text\tlabel\n"Hi," she said\t1\n"Go"\t0\n', {}, ['"Hi," she said', '"Go"']),
        ("p.csv", 'label, Text\n1, "a, b"\n', {}, ["a, b"]),
        ("p.csv", "1,One\n0,Two\n", {"header": False, "column": 2}, ["One", "Two"]),
        ("p.csv", "One\nTwo\n", {"header": False}, ["One", "Two"]),
        ("p.txt", '"Text" me, now\n\ntext\n', {}, ['"Text" me, now', "text"]),
        ("p.txt", "An image, text, or so\nOne, two, three", {}, ["An image, text, or so", "One, two, three"]),
        ("p.csv", "sentence,rating\nOne,1\nTwo,2\n", {"column": 1}, ["One", "Two"]),
        ("p.csv", "text,medium\nOne,text\nTwo,film\n", {}, ["One", "Two"]),
        ("p.csv", "text\nOne\ntext\nTwo\n", {}, ["One", "text", "Two"]),
        ("p.csv", "text\n" + "long " * 40_000, {}, ["long " * 40_000]),
        ("p.csv", "id, text\n1, One\n2, Two\n", {}, ["One", "Two"]),
        ("p.csv", "text\nHello, you\nYes, sir\nNo, thanks\n", {}, ["Hello, you", "Yes, sir", "No, thanks"]),
        ("p.csv", "sep=:\ntext:label\na, b:1\n", {}, ["a, b"]),
    ],
    ids=range(14),
)
def test_files_that_are_not_quite_csv_keep_their_text(tmp_path, name, content, options, expected):
    assert texts(read(saved(tmp_path, content, name), **options)) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("p.csv", "sentence,label\nHi,1\n", {}, "with --column: sentence, label"),
        ("p.csv", "sentence,medium\nOne,text\nTwo,film\n", {}, "with --column: sentence, medium"),
        ("p.csv", "messages\n[{'role': 'user'} {'role': 'user'}]\n", {}, "line 2.*not valid JSON"),
        ("p.csv", "Hi there\nYou too\n", {}, "--no-header"),
        ("p.csv", "sentence,label\nHi,1\n", {"column": "sentense"}, "Did you mean 'sentence'"),
        ("p.csv", "text,label\nHi,1\nHi, you,0\n", {}, "Line 3 has 3 cells.*quotation marks"),
        ("p.csv", 'text,label\n"a\nb",1\n"Hi," she said,0\n', {}, "near '\"Hi,\" she said,0'.*--quote none"),
        ("p.csv", "text,label\nHi,1\n ,0\n", {}, r"p.csv, line 3.*is empty(.|\n)*--unfit skip"),
        ("p.csv", "text,a\nHi,\n", {"response": "a"}, "line 2.*missing under 'a'"),
        ("p.csv", "text,a\nHi,b\n", {"response": "text"}, "both the prompt and the response"),
        ("p.csv", "text,text\na,b\n", {}, "Columns 1, 2 are all named"),
        ("p.csv", "text\n", {}, "no records"),
        ("p.jsonl", '{"text": "a"}\n{"txt": "b"}', {}, "record 2.*missing under 'text'"),
        ("p.jsonl", '{"text": "a \\ud83d"}', {}, "record 1.*half of a character"),
        ("p.jsonl", '{"messages": [{"who": "human", "says": "a"}]}', {}, "`role` and `content`"),
        ("p.jsonl", '{"text": "", "a": 1}', {"unfit": "skip"}, "No prompt is left"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_row_and_the_fix(tmp_path, name, content, options, message):
    with pytest.raises(AttnlakeError, match=message):
        read(saved(tmp_path, content, name), **options)


def test_a_first_record_with_a_missing_label_is_not_taken_for_the_header(tmp_path):
    file = saved(tmp_path, "Nice film,NA\nBad one,1\nFine,0\n")
    with pytest.raises(AttnlakeError, match="--no-header"):
        read(file, column=1)
    assert texts(read(file, column=1, header=False)) == ["Nice film", "Bad one", "Fine"]


def test_one_of_several_lists_of_records_must_be_chosen(tmp_path):
    file = saved(tmp_path, json.dumps({"train": ROWS[:3], "test": ROWS[3:]}), "p.json")
    with pytest.raises(AttnlakeError, match="--sheet: train, test"):
        read(file)
    assert texts(read(file, sheet="train")) == TEXTS[:3]
    assert texts(read(file, sheet="test")) == TEXTS[3:]


@pytest.mark.parametrize("data", [ROWS, [list(row.values()) for row in ROWS]], ids=["records", "lists"])
def test_rows_may_stand_beside_a_list_of_their_columns(tmp_path, data):
    document = {"columns": list(ROWS[0]), "data": data}
    assert_read_rightly(read(saved(tmp_path, json.dumps(document), "p.json")))


@pytest.mark.parametrize("names", [["text", "text"], ["text"]])
def test_a_list_of_columns_that_does_not_fit_its_rows_names_nothing(tmp_path, names):
    file = saved(tmp_path, json.dumps({"columns": names, "data": [["a", "b"], ["c", "d"]]}), "p.json")
    with pytest.raises(AttnlakeError, match="--column"):
        read(file)
    assert texts(read(file, column=2)) == ["b", "d"]


def test_stray_quotation_marks_that_join_tab_separated_rows_are_refused(tmp_path):
    with pytest.raises(AttnlakeError, match=r"Line 3 can be read in two ways.*--quote none"):
        read(saved(tmp_path, 'text\tlabel\nOne\t0\n"Hi\t1\n5"\t0\n', "p.tsv"))


def test_several_columns_stay_paired_when_an_empty_cell_is_skipped(tmp_path, caplog):
    file = saved(tmp_path, "good,bad,label\na b,a c,x\nd e,,y\nf g,f h,z\n")
    samples = read(file, column="good,bad", unfit="skip")
    assert [(*s.source.id, s.data.text, s.fields[0].value) for s in samples if s.realization] == [
        ("p:good", 1, "d e", "y"),
        ("p:good", 2, "f g", "z"),
        ("p:bad", 2, "f h", "z"),
    ]
    assert "p.csv, line 3, 'bad'" in caplog.text


def test_a_field_is_text_and_where_it_is_one_a_number(tmp_path):
    record = {"text": "a", "id": 2**70 + 1, "ok": True, "meta": {"p": 0.5}, "tags": ["é"], "none": None}
    assert read([record])[0].fields == (
        ("id", "1180591620717411303425", 2.0**70),
        ("meta.p", "0.5", 0.5),
        ("ok", "true", None),
        ("tags", '["é"]', None),
    )
    samples = read(saved(tmp_path, "text;p\na;0,125\nb;1,250\nc;NA\n"))
    assert [sample.fields[0][1:] for sample in samples] == [("0,125", 0.125), ("1,250", 1.25), ("NA", None)]


def test_messages_are_a_chat_in_json_parquet_and_csv(tmp_path):
    messages = [{"role": "user", "content": "a", "name": "x"}, {"role": "assistant", "content": "b"}]
    pl.DataFrame({"messages": [messages]}).write_parquet(tmp_path / "p.parquet")
    pl.DataFrame({"messages": [json.dumps(messages)]}).write_csv(tmp_path / "p.csv")
    pl.DataFrame({"prompt": [repr(messages)]}).write_csv(tmp_path / "pandas.csv")
    line = saved(tmp_path, json.dumps({"messages": messages}), "p.jsonl")
    for source in (tmp_path / "p.parquet", *tmp_path.glob("*.csv"), line, [messages]):
        [sample] = read(source)
        assert (sample.data.messages, sample.data.is_chat) == (tuple(messages), True)


def test_text_points_a_table_to_prompts_and_takes_a_named_column(tmp_path, caplog):
    def windows(file, **options):
        return [sample.data for sample in read_texts(file, IngestOptions.read({"text": file, **options}))]

    caplog.set_level("INFO")
    table = saved(tmp_path, "body,label\nOne.,yes\nTwo.,no\n")
    lines = saved(tmp_path, '{"body": "One."}\n{"body": "Two."}', "p.jsonl")
    for file in (table, lines):
        with pytest.raises(AttnlakeError, match=r"--prompts.*--column"):
            windows(file)
        assert windows(file, column="body") == ["One. Two."]
    assert "Joined 2 documents" in caplog.text
    assert windows(saved(tmp_path, "120,340,560,", "numbers.csv")) == ["120,340,560,"]


def test_a_series_record_has_its_groups_id_and_constant_columns(tmp_path):
    file = saved(
        tmp_path, "id,t,y,site,dose\n7,1,5,north,0.5\n7,2,6,north,0.5\n8,1,5,south,1\n8,2,9,south,2\n"
    )
    samples = read_series(IngestOptions.read({"series": file, "column": "y", "group": "id"}))
    assert [sample.fields for sample in samples] == [
        (("dose", "0.5", 0.5), ("id", "7", 7), ("site", "north", None)),
        (("id", "8", 8), ("site", "south", None)),
    ]


def test_python_rows_are_records_and_a_value_that_is_no_text_is_refused():
    assert texts(read([("One.", 1), ("Two.", 0)], column=1)) == ["One.", "Two."]
    with pytest.raises(AttnlakeError, match="no text, but a value of the type bytes"):
        read([b"One."])
