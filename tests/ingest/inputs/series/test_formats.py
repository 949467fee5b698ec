"""Series in arrays, tensors, packed files and any dialect of text."""

import gzip
import zipfile

import numpy as np
import polars as pl
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st

from attnlake import api
from attnlake.ingest import files
from attnlake.ingest.inputs.series import read_series
from attnlake.ingest.study.options import IngestOptions
from attnlake.store import AttnlakeError

from .examples import DAYS, SHORT, V, W, assert_holds, joined, lines, saved, workbook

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
