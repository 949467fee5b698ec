"""Random tables, written in random dialects by Python's own CSV writer, and read back."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attnlake.ingest.inputs.prompt_table import read_prompts
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.study.options import IngestOptions
from attnlake.store import AttnlakeError


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("inner/a.csv", data)
    return file.getvalue()


PACKERS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".zip": zipped,
}
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
        "ending": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
        "packing": st.sampled_from(sorted(PACKERS)),
        "title": st.sampled_from(["", "My table\n\n"]),
    }
)
TEXTS = st.text(st.sampled_from([*"ab1 ,;|\t\n\"'#\\é猫😀", "\u2028"]), min_size=1, max_size=12).filter(
    str.strip
)


def write(folder, rows, delimiter, quoting, ending, encoding, packing, title):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    path = folder.mktemp("table") / f"a.csv{packing}"
    path.write_bytes(PACKERS[packing]((title + text.getvalue()).replace("\n", ending).encode(encoding)))
    return path


def settled(read, options):
    """Read a file, and give `--quote double` only if a refusal asks for it."""
    try:
        return read(IngestOptions.read(options))
    except AttnlakeError as refusal:
        if "can be read in two ways. Pass --quote" not in str(refusal):
            raise
    return read(IngestOptions.read(options | {"quote": "double"}))


@settings(max_examples=150)
@given(
    st.lists(st.tuples(TEXTS, TEXTS, st.integers(0, 9)), min_size=1, max_size=8),
    st.permutations(range(3)),
    DIALECTS,
)
def test_prompts_come_back_exactly(tmp_path_factory, records, order, dialect):
    rows = [[row[index] for index in order] for row in [("text", "note", "label"), *records]]
    samples = settled(read_prompts, {"prompts": write(tmp_path_factory, rows, **dialect)})
    found = [(each.data.text, each.fields[1].value, each.fields[0].number) for each in samples]
    assert found == [(text, note.strip(), label) for text, note, label in records]


@given(
    st.lists(st.integers(-(10**6), 10**6), min_size=4, max_size=20),
    st.sampled_from(["north", 'a "b"', "x,y;z", "two\nlines"]),
    st.booleans(),
    st.booleans(),
    DIALECTS,
)
def test_series_come_back_exactly(tmp_path_factory, cents, site, has_decimal_comma, is_newest_first, dialect):
    values = [each / 100 for each in cents]
    spelled = [f"{value:.2f}".replace(".", "," if has_decimal_comma else ".") for value in values]
    rows = [(f"2024-03-{day:02}", site, value) for day, value in enumerate(spelled, 1)]
    path = write(tmp_path_factory, [("day", "site", "v"), *rows[:: -1 if is_newest_first else 1]], **dialect)
    [sample] = settled(read_series, {"series": path, "missing": "none"})
    assert sample.observed.ravel().tolist() == values


def test_arrow_files_and_saved_data_sets_are_tables(tmp_path):
    frame = pl.DataFrame({"text": ["One.", "Two.", "Three."], "label": [0, 1, 0]})
    frame.write_ipc(tmp_path / "a.arrow")
    (folder := tmp_path / "all/train").mkdir(parents=True)
    for index, shard in enumerate([frame[:2], frame[2:]]):
        shard.write_ipc_stream(folder / f"data-{index:05}-of-00002.arrow")
    (folder / "state.json").write_text("{}")
    (tmp_path / "all/dataset_dict.json").write_text("{}")
    for source in (tmp_path / "a.arrow", folder):
        samples = read_prompts(IngestOptions.read({"prompts": source}))
        assert [(each.data.text, each.fields[0].number) for each in samples] == frame.rows()
    with pytest.raises(AttnlakeError, match=r"several splits.*train"):
        read_prompts(IngestOptions.read({"prompts": tmp_path / "all"}))


def test_text_is_never_decoded_by_guess(tmp_path):
    (tmp_path / "a.csv").write_bytes("text\nКошка спит.\n".encode("cp1251"))
    with pytest.raises(AttnlakeError, match="--encoding"):
        read_prompts(IngestOptions.read({"prompts": tmp_path / "a.csv"}))
    [sample] = read_prompts(IngestOptions.read({"prompts": tmp_path / "a.csv", "encoding": "windows-1251"}))
    assert sample.data.text == "Кошка спит."
