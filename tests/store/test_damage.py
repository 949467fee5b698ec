import os
import shutil

import pytest

import lakes
from attnlake import api
from attnlake.store import DamageError, Lake

KEY = ("tiny", "logistic-3.9", 1, 24)
HARMS = {
    "flipped": lakes.flip,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
}


def folder_of(lake):
    return lake / Lake(lake).capture(KEY).path


def assert_found_and_mended(lake, clean, model, cli, name):
    found = cli("verify", "--lake", lake)
    assert (found.exit_code, name in found.stdout, "verify --repair" in found.stdout) == (1, True, True)
    assert cli("verify", "--repair", "--lake", lake).exit_code == 0
    assert api.verify(lake).problems == ()
    lakes.build(lake, model)
    lakes.assert_same_tables(lake, clean)
    assert (Lake(lake).attention(*KEY, 2) == Lake(clean).attention(*KEY, 2)).all()


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("file", ["attention/c.1.0.0", "hidden_scale/c.0.0", "hidden/zarr.json"])
def test_a_damaged_capture_is_an_error_never_zeros(lake, file, harm):
    HARMS[harm](folder_of(lake) / file)
    read = Lake(lake).attention if "attention" in file else Lake(lake).hidden
    with pytest.raises(DamageError, match=r"logistic-3.9, realization 1, n = 24.*verify --repair"):
        read(*KEY, layer=2)


def test_verify_reads_every_file_of_a_capture(lake):
    for path, data in lakes.contents(folder_of(lake)).items():
        for harm in ("flipped", "missing"):
            HARMS[harm](path)
            with pytest.raises(DamageError):
                Lake(lake).tensors(Lake(lake).capture(KEY)).check()
            path.write_bytes(data)


@pytest.mark.parametrize("harm", [lambda folder: lakes.flip(folder / "hidden/c.0.0.0"), shutil.rmtree])
def test_a_damaged_capture_is_set_aside_and_made_again(lake, clean, model, cli, harm):
    folder = folder_of(lake)
    harm(folder)
    assert_found_and_mended(lake, clean, model, cli, folder.name)
    assert (lake / "damaged" / folder.relative_to(lake)).exists() == (harm is not shutil.rmtree)


def test_one_bad_capture_does_not_stop_compute_on_the_others(tmp_path, model, cli):
    api.ingest(tmp_path, model=model, **lakes.SMALL)
    lakes.flip(folder_of(tmp_path) / "attention/c.0.0.0")
    result = cli("compute", "--lake", tmp_path)
    assert (result.exit_code, "The other 4 captures were computed" in result.stderr) == (1, True)
    assert api.sql(
        tmp_path, "select family, realization from keys anti join diagnostics using (family, realization, n)"
    ).unique().rows() == [KEY[1:3]]


@pytest.mark.parametrize(
    ("table", "harm"),
    [
        ("diagnostics", "flipped"),
        ("modes", "truncated"),
        ("nodes", "missing"),
        ("states", "flipped"),
        ("forecasts", "emptied"),
    ],
)
def test_a_damaged_table_file_stops_a_query_and_is_made_again(lake, clean, model, cli, table, harm):
    path = min((lake / "tables" / table).iterdir())
    HARMS[harm](path)
    with pytest.raises(DamageError, match=path.name):
        api.sql(lake, "from diagnostic_summary")
    assert_found_and_mended(lake, clean, model, cli, path.name)


def test_rot_that_leaves_a_files_time_alone_is_found(tmp_path, model):
    lakes.build(tmp_path, model)
    path = min((tmp_path / "tables/diagnostics").iterdir())
    stat = path.stat()
    lakes.flip(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(DamageError, match=path.name):
        api.sql(tmp_path, "from diagnostics")


@pytest.mark.parametrize(
    ("number", "harm"), [(1, "flipped"), (3, "missing"), (7, "emptied"), (13, "truncated")]
)
def test_a_damaged_commit_stops_every_reader_and_is_made_again(lake, clean, model, cli, number, harm):
    path = lake / "catalog" / f"{number:08d}.json"
    HARMS[harm](path)
    with pytest.raises(DamageError, match=path.name):
        api.status(lake)
    assert_found_and_mended(lake, clean, model, cli, path.name)


@pytest.mark.parametrize("kept", [0, 3])
def test_a_catalog_that_lost_its_end_is_damage_and_nothing_is_deleted(lake, clean, model, cli, kept):
    tensors = sorted(lakes.contents(lake / "tensors").values())
    for path in sorted((lake / "catalog").iterdir())[kept:]:
        path.unlink()
    with pytest.raises(DamageError, match=f"{kept + 1:08d}.json"):
        api.compute(lake)
    assert sorted(lakes.contents(lake / "tensors").values()) == tensors
    assert_found_and_mended(lake, clean, model, cli, f"{kept + 1:08d}.json")
    assert len(list((lake / "damaged").rglob("*.zarr"))) == 5 - kept


def test_losing_any_one_commit_never_duplicates_or_strands_a_row(lake, model, tmp_path):
    api.compute(lake, lengths=16)
    api.prune(lake, realization=2, remove=True)
    api.compute(lake, recompute=True)
    commits = sorted((lake / "catalog").iterdir())
    for path in commits:
        copy = shutil.copytree(lake, tmp_path / "copy")
        lakes.flip(copy / "catalog" / path.name)
        api.verify(copy, repair=True)
        api.compute(copy)
        counts = api.sql(
            copy,
            "select (select count(*) from keys) * 2, count(*), count(distinct (family, realization, n, "
            "layer)) from layer_diagnostics",
        )
        assert len(set(counts.row(0))) == 1
        shutil.rmtree(copy)


def test_a_damaged_database_is_replaced(lake):
    import duckdb

    api.status(lake)
    (lake / "lake.duckdb").write_bytes(b"rubbish")
    api.status(lake)
    with duckdb.connect(lake / "lake.duckdb") as connection:
        assert connection.sql("select count(*) from keys").fetchall() == [(12,)]
