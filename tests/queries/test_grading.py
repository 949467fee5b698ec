"""Grading stored answers, and adding labels that were made elsewhere."""

import json
import re
import shutil
import string
from collections import Counter
from unittest import mock

import polars as pl
import pytest
from scipy.stats import binomtest

import tiny
from attnlake import api
from attnlake.ingest.generate.decoder import Decoder
from attnlake.ingest.model.loader import ModelLoader
from attnlake.store import AttnlakeError

CASES = [  # The answer, the right answer, and its grade by `contains`, `exact` and `number`.
    (" Paris.", "paris", True, True, None),
    ("It is Paris, I think", "Paris", True, False, None),
    ("Parisian", "Paris", False, False, None),
    ("New York", "York New", False, False, None),
    ("the Hague", "Hague", True, True, None),
    ("Port au Prince", "Port-au-Prince", True, True, None),
    ("US", "U.S.", True, True, None),
    ("“Lome\u0301”", "LOMÉ", True, True, None),
    ("首都是北京。", "北京", True, False, None),
    ("A.", "A", True, True, None),
    ("The", "A", False, False, None),
    ("", "A", False, False, None),
    ("Kiev", ["Kyiv", "Kiev"], True, True, None),
    ("Kiev", "['Kyiv', 'Kiev']", True, True, None),
    ("Kyiv Kiev", ["Rome", ""], False, False, None),
    ("2 + 2", "+", True, False, None),
    ("<think>Rome?</think> Oslo", "Rome", False, False, None),
    ("<think>Rome?</think> Oslo", "Oslo", True, True, None),
    ("3.5", "5", False, False, False),
    ("-5", "5", False, False, False),
    ("10-5", "5", True, False, True),
    ("5, or else 6.", "5", True, False, False),
    ("$1,234,567.00", "1234567", True, True, True),
    ("So it is 18.", "9 * 2 = 18\n#### 18", False, False, True),
    ("1, 2,3", 3, True, False, True),
    ("−0.5", "-.50", False, False, True),
    ("1/2", "3/2", False, False, False),
    ("1/2", 0.5, False, False, True),
    ("0.00001", 1e-05, False, False, True),
    ("12345678901234567891", "12345678901234567892", False, False, False),
    ("**-5**", "5", False, False, False),
    ("**-5**", "-5", True, True, True),
    ("$\\boxed{-5}$", "5", False, False, False),
    ("$\\boxed{-5}$", "-5", True, False, True),
    ("\u20135", "5", False, False, False),
    ("-$5", "5", False, False, False),
    ("-€5", "-5", True, False, True),
    ("1914\u20131918", "1918", True, False, True),
    ("10%-20%", "20", True, False, True),
    ("5€\u201310€", "10", True, False, True),
    ("COVID-19", "19", True, False, True),
    (".5", "5", False, False, False),
    (".5", "0.5", True, True, True),
    ("so...5", "5", True, False, True),
    ("1/2", "12", False, False, False),
    ("1/2.5", "0.4", False, False, True),
    ("1/1,000", "0.001", False, False, True),
    ("-\\frac{1}{2}", "-0.5", False, False, True),
    ("1{,}000\\,000", "1000000", True, True, True),
    ("25°C", "25", True, False, True),
    ("£5", "€5", False, False, True),
    ("Paris✅", "Paris", True, False, None),
    ("no idea", "7", False, False, False),
    ("anything", None, None, None, None),
]
RECORDS = [{"text": f"question {place}", "right": case[1]} for place, case in enumerate(CASES)]


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """A lake whose model is made to write the answers of `CASES`."""
    folder, tokenizer = tmp_path_factory.mktemp("graded"), tiny.tokenizer()

    def write(_, answers, *__):
        for answer in answers:
            place = int(tokenizer.decode(answer.prompt).split()[-1])
            for token in [*tokenizer.encode(CASES[place][0]), 1]:
                answer.add(token)

    with mock.patch.object(Decoder, "write", write):
        api.ingest(
            folder / "lake",
            model=tiny.save(folder / "m"),
            label="m",
            prompts=RECORDS,
            generate=40,
            answer="right",
        )
    return folder / "lake"


@pytest.fixture
def copy(graded, tmp_path):
    with mock.patch.object(ModelLoader, "running", side_effect=AssertionError("No model is to run.")):
        yield shutil.copytree(graded, tmp_path / "lake")


def grades(lake):
    return api.sql(lake, "select text, correct from answers order by realization").rows()


@pytest.mark.parametrize(("rule", "column"), [(None, 2), ("exact", 3), ("number", 4)])
def test_each_rule_grades_from_the_stored_text(copy, rule, column):
    api.ingest(copy, label="m", family="prompts", grade=rule)
    api.ingest(copy, label="m", prompts=RECORDS)  # This keeps the rule.
    assert grades(copy) == [(case[0], case[column]) for case in CASES]
    known = [case[column] for case in CASES if case[column] is not None]
    found = api.sql(copy, "select graded, accuracy, low, high from accuracy").row(0)
    interval = binomtest(sum(known), len(known)).proportion_ci(method="wilson")
    assert found == pytest.approx((len(known), sum(known) / len(known), *interval))


def squad_f1(answer, right):
    said, wanted = (
        re.sub(
            r"\b(a|an|the)\b", " ", "".join(c for c in text.lower() if c not in string.punctuation)
        ).split()
        for text in (answer, right)
    )
    shared = (Counter(said) & Counter(wanted)).total()
    return 2 * shared / (len(said) + len(wanted)) if said and wanted else float(said == wanted)


def test_f1_is_that_of_squad(graded):
    rows = api.sql(
        graded, "select text, right_answer, f1 from answers where right_answer[1] <> '[' and text[1] <> '<'"
    )
    assert rows["f1"].to_list() == pytest.approx([squad_f1(text, right) for text, right, _ in rows.rows()])
    assert rows["f1"].n_unique() > 3


def test_corrected_right_answers_change_the_grades_and_a_list_of_records_gives_one_list(copy):
    inner = [record | {"right": [{"text": "x"}, {"text": "think"}]} for record in RECORDS]
    api.ingest(copy, label="m", prompts=inner, answer="right.text")
    assert [text for text, correct in grades(copy) if correct] == ["It is Paris, I think"]
    with pytest.raises(AttnlakeError, match=r"no field 'right.text'.*fields: right"):
        api.ingest(copy, label="m", prompts=RECORDS)


@pytest.mark.parametrize(
    ("right", "message"),
    [([1, 2], "one text or several"), ([{"text": "a"}], "--answer right.text"), ("x", "has a number")],
)
def test_a_right_answer_that_cannot_be_used_is_refused(graded, right, message):
    with pytest.raises(AttnlakeError, match=message):
        api.ingest(
            graded,
            label="m",
            name="new",
            prompts=[{"text": "a b", "right": right}],
            generate=2,
            answer="right",
            grade="number",
        )


def test_labels_come_from_a_file_and_a_models_own_hide_those_of_every_model(copy, tmp_path, cli):
    (tmp_path / "all.csv").write_text("Family;realization;judge;score\nprompts;0;<b>ok;0,5\nprompts;1;bad;\n")
    assert (
        "3 values of judge, score, 3 of them new. They hold for every"
        in cli("label", tmp_path / "all.csv", "--lake", copy).stdout
    )
    own = {"model": "m", "family": "prompts", "realization": 1.0, "judge": True}
    (tmp_path / "own.jsonl").write_text(json.dumps(own))
    assert [api.label(copy, tmp_path / "own.jsonl").changed for _ in range(2)] == [1, 0]
    query = "select realization, label, value, number from labels order by all"
    expected = [(0, "judge", "<b>ok", None), (0, "score", "0,5", 0.5), (1, "judge", "true", None)]
    api.merge(tmp_path / "merged", copy)
    assert api.sql(tmp_path / "merged", query).rows() == expected
    with pytest.raises(AttnlakeError, match=r"another value of 'judge'.*--replace"):
        api.label(copy, pl.DataFrame([own | {"judge": False}]))
    api.label(copy, pl.DataFrame([own | {"judge": False}]), replace=True)
    assert api.sql(copy, query).row(2) == (1, "judge", "false", None)
    with pytest.raises(AttnlakeError, match="different `run_labels` 'judge'"):
        api.merge(tmp_path / "merged", copy)


def test_labels_beside_the_text_of_other_answers_are_refused(copy):
    judged = api.sql(
        copy, "select model, family, realization, upper(trim(text)) as text, 1 as x from answers order by all"
    )
    api.label(copy, judged, column="x")
    api.label(
        copy,
        api.sql(copy, "select model, family, realization, text, response, 1 as y from results"),
        column="y",
    )
    with pytest.raises(AttnlakeError, match="2 rows have another text than the lake's answer"):
        api.label(copy, judged.head(2).with_columns(pl.col("realization").reverse()), column="x")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"realization": 99}], "record 1.*no key of .prompts, realization 99"),
        ([{"realization": "one"}], "whole number"),
        ([{"family": "promts"}], "Did you mean 'prompts'"),
        ([{"model": None}], "no model ''"),
        ([{"n": 3}], "and not 3"),
        ([{}, {"x": 2}], "two values of 'x'"),
        ([{"x": None}], "holds no label"),
    ],
)
def test_labels_that_fit_no_key_are_refused(graded, rows, message):
    with pytest.raises(AttnlakeError, match=message):
        api.label(graded, [{"family": "prompts", "realization": 0, "x": 1} | row for row in rows])


@pytest.mark.slow
def test_the_report_shows_the_answers_as_text_unless_it_is_to_quote_nothing(copy, tmp_path):
    api.compute(copy)
    api.report(copy, tmp_path / "all.html")
    api.report(copy, tmp_path / "none.html", prompts=False)
    page, bare = ((tmp_path / name).read_text() for name in ("all.html", "none.html"))
    assert ("&lt;think&gt;Rome?" in page, "<think>" in page, "<th>accuracy" in page) == (True, False, True)
    assert ("Parisian" in bare, "<th>accuracy" in bare) == (False, True)
