"""Zarr groups that someone has rewritten, with every checksum made to match."""

import json
import pickle
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
import zarr
from zarr import registry
from zarr.codecs import Crc32cCodec

import lakes
from attnlake import api
from attnlake.store import DamageError, Lake
from attnlake.store.definitions.records import Change

KEY = ("tiny", "period-2", 0, 10)


class MakesMarker:
    """Unpickling it makes an empty file."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """The file that appears if a lake's code runs, or if Zarr so much as sets up the codec `foreign`."""

    class Foreign(Crc32cCodec):
        @classmethod
        def from_dict(cls, data):
            path.touch()
            return Crc32cCodec()

    path, find_codec = tmp_path / "marker", registry.get_codec_class
    monkeypatch.setattr(
        "zarr.core.metadata.v3.get_codec_class",
        lambda name: Foreign if name == "foreign" else find_codec(name),
    )
    monkeypatch.setattr("numcodecs.pickles.ALLOW_UNSAFE_PICKLE_DECODE", True)  # As it was before 0.16.6.
    return path


def groups(lake):
    return sorted((lake / "tensors").rglob("*.zarr"))


def sign(lake, adding=(), leaving_out=()):
    """Commit the checksums of the groups as they now are."""
    signed = []
    for capture in Lake(lake).catalog().captures:
        names = [name for name in (*capture.tensors.arrays, *adding) if name not in leaving_out]
        documents = [(lake / capture.path / name / "zarr.json").read_bytes() for name in ("", *names)]
        update = {"arrays": tuple(names), "metadata_crc": zlib.crc32(b"".join(documents)), "size": 0}
        signed.append(capture.with_tensors(capture.tensors.model_copy(update=update)))
    Lake(lake).log.commit(lambda catalog: Change(put=tuple(signed)))


def rewrite(folder, change):
    metadata = json.loads((folder / "zarr.json").read_text())
    change(metadata)
    (folder / "zarr.json").write_text(json.dumps(metadata))


def as_pickle(folder, marker):
    shape = json.loads((folder / "zarr.json").read_text())["shape"]
    metadata = {"zarr_format": 2, "node_type": "array", "shape": shape, "chunks": shape, "dtype": "|O"}
    metadata |= {
        "compressor": {"id": "pickle"},
        "filters": [{"id": "vlen-utf8"}],
        "fill_value": "",
        "order": "C",
    }
    (folder / "zarr.json").write_text(json.dumps(metadata))
    (folder / ".".join("0" * len(shape))).write_bytes(pickle.dumps(MakesMarker(marker)))


def forge(group, how, marker):
    def last_codec(codecs):
        codecs[-1] = {"name": "foreign"}

    def sharding(metadata):
        return metadata["codecs"][0]["configuration"]

    match how:
        case "pickle":
            as_pickle(group / "attention", marker)
        case "codec":
            rewrite(group / "hidden_scale", lambda metadata: last_codec(metadata["codecs"]))
        case "codec in a shard":
            rewrite(group / "attention", lambda metadata: last_codec(sharding(metadata)["codecs"]))
        case "codec of a shard's index":
            rewrite(group / "attention", lambda metadata: last_codec(sharding(metadata)["index_codecs"]))
        case "consolidated":
            inline = {"kind": "inline", "must_understand": False, "metadata": {}}
            rewrite(group, lambda metadata: metadata.update(consolidated_metadata=inline))


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", ["pickle", "codec", "codec in a shard", "codec of a shard's index", "consolidated"]
)
def test_no_command_uses_a_format_or_codec_that_we_do_not_write(pieces, tmp_path, marker, how, caplog):
    for group in groups(pieces):
        forge(group, how, marker)
    sign(pieces)
    before, reason = lakes.contents(pieces / "tensors"), "a format or a codec that attnlake does not write"
    for command in (
        lambda: Lake(pieces).attention(*KEY, 1),
        lambda: Lake(pieces).hidden(*KEY, 1),
        lambda: api.compute(pieces, lengths=5),
        lambda: api.merge(tmp_path / "whole", pieces),
        lambda: api.merge(tmp_path / "piece", pieces, family="logistic-3.9", realization=1),
    ):
        with pytest.raises(DamageError, match=reason):
            command()
    api.compact(pieces, now=True)
    assert (reason in caplog.text, lakes.contents(pieces / "tensors")) == (True, before)
    assert reason in api.verify(pieces).problems[0]
    api.verify(pieces, repair=True)
    assert (api.verify(pieces).problems, groups(pieces), marker.exists()) == ((), [], False)


def test_plain_zarr_does_run_the_pickle_of_these_tests(lake, marker):
    as_pickle(folder := groups(lake)[0] / "attention", marker)
    with suppress(TypeError, ValueError):  # What the pickle returns is no chunk.
        zarr.open_array(folder, mode="r", zarr_format=3)[...]
    assert marker.exists()


def test_an_unknown_array_is_checked_like_the_others(lake, marker):
    for group in groups(lake):
        as_pickle(shutil.copytree(group / "gini", group / "extra"), marker)
    sign(lake, adding=["extra"])
    assert "does not write" in api.verify(lake).problems[0]
    assert not marker.exists()


def test_an_array_that_the_checksum_leaves_out_is_not_opened(lake, marker):
    for group in groups(lake):
        as_pickle(group / "attention", marker)
    sign(lake, leaving_out=["attention"])
    with pytest.raises(DamageError, match=r"zarr\.json of attention is missing"):
        Lake(lake).attention(*KEY, 1)
    assert not marker.exists()


@pytest.mark.parametrize("name", ["../../../../../../outside", "gini/../gini", "./gini", "a\\b"])
def test_an_array_whose_name_is_a_path_is_refused(lake, name):
    for group in groups(lake):
        if not (group / name).exists():
            shutil.copytree(group / "gini", group / name)
    sign(lake, adding=[name])
    assert "not a plain name" in api.verify(lake).problems[0]
