import csv
import io
import json

import polars as pl
import pytest
from markdown_it import MarkdownIt

from attnlake import api

TEXTS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "plain", 'a,"b"\nc', "é🙂"]
LIST = ", ".join(f"'{text}'" for text in TEXTS)
QUERY = f'select unnest([{LIST}]) as "=text", -1.5 as number, sum(2) as total, 0.1::double + 0.2 as real'


def test_csv_text_cannot_run_as_a_formula_unless_raw(clean, cli):
    guarded, raw = (
        list(csv.reader(io.StringIO(cli("sql", QUERY, "--lake", clean, "--format", "csv", *flag).stdout)))
        for flag in ([], ["--raw"])
    )
    assert [row[0] for row in raw] == ["=text", *TEXTS]
    assert [row[0] for row in guarded] == ["'=text", *(f"'{text}" for text in TEXTS[:6]), *TEXTS[6:]]
    assert guarded[1][1:] == ["-1.5", "2", "0.30000000000000004"]


def test_json_and_parquet_are_exact(clean, cli, tmp_path):
    expected = [{"=text": text, "number": -1.5, "total": 2, "real": 0.1 + 0.2} for text in TEXTS]
    assert json.loads(cli("sql", QUERY, "--lake", clean, "--format", "json").stdout) == expected
    cli("sql", QUERY, "--lake", clean, "--output", tmp_path / "a [1].parquet")
    assert pl.read_parquet((tmp_path / "a [1].parquet").read_bytes()).to_dicts() == expected
    assert api.sql(clean, QUERY).schema.dtypes()[1:3] == [pl.Float64, pl.Int64]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select 1 where false", []),
        ("select 'nan'::double as a, [date '2020-01-02'] as a", [{"a": "NaN", "a_1": ["2020-01-02"]}]),
        ("create table t as select 4 as a; from t", [{"a": 4}]),
        ("select distinct n from keys order by n desc", [{"n": 24}, {"n": 10}]),
        ("pivot (select n from keys) on n using count(*)", [{"10": 6, "24": 6}]),
    ],
)
def test_json_is_always_an_array_of_objects(clean, cli, query, expected):
    assert json.loads(cli("sql", query, "--lake", clean, "--format", "json").stdout) == expected


def test_a_query_comes_from_a_file_however_it_was_saved(clean, cli, tmp_path):
    (tmp_path / "q.sql").write_bytes("-- note\r\nselect 'é' as a;\r\n".encode("utf-16"))
    assert cli("sql", "--file", tmp_path / "q.sql", "--lake", clean).stdout == "a\n-\né\n"


@pytest.mark.parametrize(
    "query",
    ["selct 1", "from diagnostic", "select if(i > 300000, error('late'), i) from range(400000) t (i)"],
)
def test_bad_sql_leaves_the_output_file_as_it_was(clean, cli, tmp_path, query):
    (tmp_path / "out.csv").write_text("precious")
    result = cli("sql", query, "--lake", clean, "--output", tmp_path / "out.csv")
    assert (result.exit_code, result.stderr.startswith("Error: ")) == (1, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "precious"}


def test_a_long_table_says_that_it_is_cut(clean, cli):
    assert cli("sql", "from range(1001)", "--lake", clean).stdout.endswith(
        "999\n… Only the first 1,000 rows are shown. Use --format csv for all.\n"
    )


def test_a_file_is_never_cut_nor_written_in_a_format_it_is_not_named_for(clean, cli, tmp_path):
    codes = [
        cli("sql", "from range(1001)", "--lake", clean, "--output", tmp_path / name).exit_code
        for name in ("a.txt", "a.xlsx")
    ]
    assert (codes, (tmp_path / "a.txt").read_text().split()[-1]) == ([0, 1], "1000")


MARKED = [
    "a|b",
    "*x* _y_ z_z",
    "<b>&amp;</b>",
    "[a](b) `c` ~~d~~",
    "$1 #2 5% {x} ^ \\",
    "--- '' << ,,",
    '"é"',
    "[1]",
]
MARKED_LIST = ", ".join("'" + text.replace("'", "''") + "'" for text in MARKED)
MARKED_QUERY = f'select unnest([{MARKED_LIST}]) as "a_b|c", -1.5e-9::double as tiny, null as nothing'


def test_markdown_shows_text_as_it_is(clean, cli, tmp_path):
    cli("sql", MARKED_QUERY, "--lake", clean, "--output", tmp_path / "a.md")
    tokens = MarkdownIt("js-default", {"html": True}).parse((tmp_path / "a.md").read_text("utf-8"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert ["".join(part.content for part in cell) for cell in cells[::3]] == ["a_b|c", *MARKED]


def test_latex_escapes_every_sign_that_means_something_to_it(clean, cli):
    lines = cli("sql", MARKED_QUERY, "--lake", clean, "--format", "latex").stdout.splitlines()
    assert (lines[:2], lines[3]) == ([r"\begin{tabular}{lrl}", r"\toprule"], r"\midrule")
    texts, numbers, _ = zip(*(map(str.strip, line.split(" & ")) for line in lines[4:-2]), strict=True)
    assert texts == (
        r"a\textbar{}b",
        r"{*}x{*} \_y\_ z\_z",
        r"\textless{}b\textgreater{}\&amp;\textless{}/b\textgreater{}",
        r"{[}a{]}(b) \textasciigrave{}c\textasciigrave{} \textasciitilde{}\textasciitilde{}d"
        r"\textasciitilde{}\textasciitilde{}",
        r"\$1 \#2 5\% \{x\} \textasciicircum{} \textbackslash{}",
        r"-\/-\/- \textquotesingle{}\textquotesingle{} \textless{}\textless{} ,\/,",
        r"\texttt{\char34}é\texttt{\char34}",
        "{[}1{]}",
    )
    assert set(numbers) == {r"$-1.5 \times 10^{-9}$"}


def test_spaces_that_would_be_dropped_and_infinities_are_kept(clean, cli):
    query = "select ' a  b' as token, '-inf'::double as logprob"
    shown = {
        form: cli("sql", query, "--lake", clean, "--format", form).stdout for form in ("latex", "markdown")
    }
    assert r"~a ~b & $-\infty$" in shown["latex"]
    assert "&nbsp;a &nbsp;b" in shown["markdown"]
