import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tiny
from attnlake import api
from attnlake.ingest.inputs.text import clean_prose, read_texts
from attnlake.ingest.study.options import IngestOptions
from attnlake.store import AttnlakeError, Lake

PROSE = " ".join(f"Sentence number {i} is here." for i in range(400))
CODE = "".join(f"def f{i}(x):\n\treturn g(x,  {i})\n" for i in range(200))


def read(path, **options):
    return read_texts(path, IngestOptions.read(options))


def test_windows_are_seeded_disjoint_and_independent_of_how_many_are_taken(tmp_path):
    (tmp_path / "a.txt").write_text(PROSE)
    few, many = ([s.data for s in read(tmp_path / "a.txt", window=1000, realizations=k)] for k in (2, 50))
    starts = [PROSE.index(window) for window in many]
    assert (few, len(many), {len(window) for window in many}) == (many[:2], len(PROSE) // 1000, {1000})
    assert starts != sorted(starts)
    assert np.diff(sorted(starts)).min() >= 1000


def test_prose_is_cleaned_and_code_keeps_its_whitespace(tmp_path):
    (tmp_path / "a.txt").write_bytes("Café &amp; tea,\r\n\r\n  twice.\nCopyright 2020 Someone\n".encode())
    (tmp_path / "a.py").write_bytes("if x:\r\n\ty = '&amp;'\x07\r\n".encode("utf-16"))
    assert [(s.family.kind.name, s.data) for name in ("a.txt", "a.py") for s in read(tmp_path / name)] == [
        ("text", "Café & tea, twice."),
        ("code", "if x:\n\ty = '&amp;'\n"),
    ]
    book = "Licence.\n*** START OF THE {0} ***\nIt began.\n*** END OF THE {0} ***\nLicence."
    assert clean_prose(book.format("PROJECT GUTENBERG EBOOK")) == "It began."
    assert clean_prose(book.format("LOG")).count("Licence.") == 2


def test_a_folder_gives_distinct_files_first_and_names_what_it_leaves_out(tmp_path, caplog):
    for name in "abc":
        (tmp_path / f"{name}.py").write_text(CODE.replace("g(", f"{name}("))
    (tmp_path / "README.md").write_text(PROSE)
    (tmp_path / "logo.png").write_bytes(b"\x89PNG\x00\x00")
    samples = read(tmp_path, window=2000, name="python")
    assert sorted(sample.origin[:4] for sample in samples) == ["a.py", "b.py", "c.py"]
    assert "README.md" in caplog.text
    assert "logo.png" in caplog.text


@pytest.mark.parametrize("name", ["samples.jsonl", "samples.parquet"])
def test_records_keep_their_families_and_order_and_short_ones_are_joined(tmp_path, name):
    rows = [
        ("english", PROSE[:3000]),
        ("python", CODE),
        ("english", PROSE[3000:6000]),
        ("chat", "Hi  there (Bob)"),
        ("chat", "Bye."),
    ]
    frame = pl.DataFrame(rows, schema=["Family", "text"], orient="row")
    (frame.write_ndjson if name.endswith("l") else frame.write_parquet)(tmp_path / name)
    assert [(s.family.name, s.family.kind.name, s.data) for s in read(tmp_path / name)] == [
        ("english", "text", PROSE[:3000].strip()),
        ("english", "text", PROSE[3000:6000].strip()),
        ("python", "code", CODE),
        ("chat", "text", "Hi there (Bob) Bye."),
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.unknown"])
def test_code_that_opens_with_a_long_docstring_keeps_its_whitespace(tmp_path, name):
    source = '"""\n' + "This line only explains the module.\n" * 150 + '"""\n' + CODE
    (tmp_path / name).write_text(json.dumps({"text": source}) if name == "a.jsonl" else source)
    assert [(s.family.kind.name, s.data) for s in read(tmp_path / name)] == [("code", source)]


def test_a_record_without_text_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"body": "b"}\n')
    with pytest.raises(AttnlakeError, match=r"record 2 has no text under 'text'"):
        read(tmp_path / "a.jsonl")


def test_text_stands_beside_numbers_with_a_token_for_a_node(tmp_path, model):
    source = Path(json.decoder.__file__)
    options = {"model": model, "label": "m", "text": source, "realizations": 1}
    api.ingest(tmp_path, **options, family="constant", lengths="20,30")
    api.compute(tmp_path, graph="numeric")
    assert api.sql(tmp_path, "select family, n from diagnostic_summary order by all").rows() == [
        (family, n) for family in ("constant", "decoder") for n in (20, 30)
    ]
    assert api.sql(tmp_path, "select distinct family from numeric_diagnostics").item() == "constant"
    nodes = api.sql(tmp_path, "from nodes where family = 'decoder' and n = 30 order by node")
    assert "".join(nodes["text"]) in source.read_text()
    slow = tiny.slow_layers(tiny.model(), nodes["tokens"].to_list())[2]["attention"]
    np.testing.assert_allclose(Lake(tmp_path).attention("m", "decoder", 0, 30, 2), slow, atol=1e-5)
    assert api.ingest(tmp_path, **options, lengths=50).new_keys == 1  # The same window, whatever the lengths.
    with pytest.raises(AttnlakeError, match=r"too few for n = 16000. The largest n that fits is \d+"):
        api.ingest(tmp_path, **options, lengths=16000)


def test_a_notebook_gives_the_source_of_its_cells_and_no_output_or_picture(tmp_path):
    cells = [
        {"cell_type": "markdown", "source": "# Look\n![](data:image/png;base64,iVBORw0KGgo=)"},
        {
            "cell_type": "code",
            "source": ["if x:\n", "    y = 1"],
            "outputs": [{"data": {"image/png": "iVBOR"}}],
        },
    ]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells, "nbformat": 4}))
    for path in (tmp_path, tmp_path / "a.ipynb"):
        [sample] = read(path)
        assert (sample.family.kind.name, sample.data) == ("code", "# Look\n![]()\n\nif x:\n    y = 1\n")


@pytest.mark.parametrize(
    ("suffix", "text", "kind"),
    [
        ("agda", "zero-right : ∀ n → n + 0 ≡ n\nzero-right zero = refl\n", "code"),
        ("asm", "start:\n    mov eax, 1\n    int 80h\n", "code"),
        ("cob", "MOVE A TO B\n    DISPLAY B\n    STOP RUN\n", "code"),
        ("en", "The sitting is resumed (as planned), and\nthe minutes of 3 May are approved.\n", "text"),
        ("zh", "会议继续进行。\n议程获得通过。\n", "text"),
    ],
)
def test_files_with_an_unlisted_suffix_are_all_read_one_way(tmp_path, suffix, text, kind):
    (tmp_path / f"a.{suffix}").write_text(text * 20, "utf-8")
    (tmp_path / f"b.{suffix}").write_text("end\n")
    [sample] = read(tmp_path)
    assert (sample.family.kind.name, text in sample.data, "end" in sample.data) == (
        kind,
        kind == "code",
        True,
    )


def test_spellings_of_one_family_are_one_family_with_a_note(tmp_path, caplog):
    names = [" Café ", "other", "CAFE\u0301", "ｃａｆé\u200b"]
    rows = [json.dumps({"family": name, "text": f"Text {index}."}) for index, name in enumerate(names)]
    (tmp_path / "a.jsonl").write_text("\n".join(rows))
    found = {sample.family.name: sample.data for sample in read(tmp_path / "a.jsonl")}
    assert found == {"Café": "Text 0. Text 2. Text 3.", "other": "Text 1."}
    assert "for one family" in caplog.text
