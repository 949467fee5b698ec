"""Damage to tensors and table files."""

import os
import shutil

import numpy as np
import pytest

import lakes
import made_up
from attnlake import api
from attnlake.store import DamageError, Lake

KEY = ("tiny", "logistic-3.9", 1, 24)


def folder_of(lake):
    return lake / Lake(lake).capture(KEY).path


@pytest.mark.parametrize("harm", lakes.HARMS)
@pytest.mark.parametrize("file", ["attention/c.0.0.0", "hidden_scale/c.0.0", "hidden/zarr.json"])
def test_a_damaged_capture_is_an_error_never_zeros(lake, file, harm):
    lakes.HARMS[harm](folder_of(lake) / file)
    read = Lake(lake).attention if "attention" in file else Lake(lake).hidden
    with pytest.raises(DamageError, match=r"logistic-3.9, realization 1, n = 24.*verify --repair"):
        read(*KEY, layer=2)


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_verify_reads_every_file_of_a_group(pieces, tmp_path, version):
    lake = pieces if version == 2 else lakes.old(tmp_path / "old")
    group = min((lake / "tensors").rglob("*.zarr"))
    captures = [capture for capture in Lake(lake).catalog().captures if lake / capture.path == group]
    assert Lake(lake).tensors(captures[0]).damaged(captures) == {}
    for path, data in lakes.contents(group).items():
        for harm in lakes.HARMS.values():
            harm(path)
            assert Lake(lake).tensors(captures[0]).damaged(captures), path
            path.write_bytes(data)


@pytest.mark.parametrize("harm", [lambda folder: lakes.flip(folder / "hidden/c.0.0.0"), shutil.rmtree])
def test_a_damaged_capture_is_set_aside_and_made_again(pieces, clean, model, cli, harm):
    folder = folder_of(pieces)
    harm(folder)
    lakes.assert_found_and_mended(pieces, clean, model, cli, folder.name)
    assert (pieces / "damaged" / folder.relative_to(pieces)).exists() == (harm is not shutil.rmtree)


def test_one_bad_capture_spares_the_others_of_its_group(tmp_path, model, cli, monkeypatch):
    monkeypatch.setattr("attnlake.store.files.group_writer._CHUNK_BYTES", 1)
    api.ingest(tmp_path, model=model, **lakes.SMALL)
    assert Lake(tmp_path).capture(KEY).tensors.place == 3
    lakes.flip(folder_of(tmp_path) / "hidden/c.0.0.0", where=0.65)
    result = cli("compute", "--lake", tmp_path)
    assert (result.exit_code, "Apart from these, 4 captures were computed" in result.stderr) == (1, True)
    assert api.sql(
        tmp_path,
        "select family, realization from keys anti join diagnostics using (family, realization, n)",
        partial=True,
    ).unique().rows() == [KEY[1:3]]
    assert api.verify(tmp_path, repair=True).set_aside == (
        "tensors of 1 capture: (tiny, logistic-3.9, realization 1)",
    )
    assert api.sql(tmp_path, "from captures where has_tensors").height == 4
    assert api.verify(tmp_path).problems == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "view", "harm"),
    [
        ("diagnostics", "diagnostic_summary", "flipped"),
        ("modes", "hfer_at(0.3)", "truncated"),
        ("nodes", "nodes", "missing"),
        ("states", "table_1", "flipped"),
        ("forecasts", "findings", "emptied"),
    ],
)
def test_a_damaged_table_file_stops_the_queries_that_use_it_and_is_made_again(
    lake, clean, model, cli, table, view, harm
):
    path = min((lake / "tables" / table).iterdir())
    lakes.HARMS[harm](path)
    with pytest.raises(DamageError, match=path.name):
        api.sql(lake, f"from {view}")
    assert api.sql(lake, "from baselines").height == 12
    lakes.assert_found_and_mended(lake, clean, model, cli, path.name)


@pytest.mark.parametrize("n", [5, 400_000])
def test_rot_that_leaves_a_files_time_alone_is_found_whatever_its_size(tmp_path, n):
    row = {"n": 5, "layer": 1, "energies": np.random.default_rng(0).random(n, np.float32)}
    made_up.add(Lake.create(tmp_path), "m", "lorenz", 0, [5], {"modes": [row]})
    [path] = (tmp_path / "tables/modes").iterdir()
    stat = path.stat()
    assert (stat.st_size > 2**20) == (n > 5)
    lakes.flip(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(DamageError, match=path.name):
        api.sql(tmp_path, "select sum(energy) from modes")


@pytest.mark.slow
def test_on_a_pruned_lake_a_damaged_nodes_file_costs_only_the_nodes(lake, clean, model, cli):
    api.prune(lake)
    [path] = (lake / "tables/nodes").iterdir()
    lakes.flip(path)
    damaged = path.read_bytes()
    assert (
        "rows of `nodes` of 5 captures: (tiny, period-2" in cli("verify", "--repair", "--lake", lake).stdout
    )
    assert (lake / "damaged" / path.relative_to(lake)).read_bytes() == damaged
    for view in ("layer_diagnostics", "diagnostic_summary", "extrapolation", "findings"):
        query = f"from {view} order by all"
        lakes.assert_frame_equal(api.sql(lake, query), api.sql(clean, query))
    assert api.ingest(lake, model=model, **lakes.SMALL).captures == 0
    assert lakes.tables(lake)["nodes"].equals(lakes.tables(clean)["nodes"])


def test_a_capture_that_has_lost_its_nodes_and_its_tensors_is_made_again(lake, clean, model):
    lakes.flip(next((lake / "tables/nodes").iterdir()))
    shutil.rmtree(folder_of(lake))
    api.verify(lake, repair=True)
    assert api.ingest(lake, model=model, **lakes.SMALL).captures == 5
    lakes.assert_same_tables(lake, clean)


@pytest.mark.slow
@pytest.mark.parametrize("write", [api.compute, lambda lake: api.verify(lake, repair=True)])
def test_files_that_come_back_from_a_backup_are_taken_back(pieces, clean_in_pieces, write):
    lakes.flip(min((pieces / "tables/diagnostics").iterdir()))
    (folder_of(pieces) / "hidden/c.0.0.0").unlink()
    assert len(api.verify(pieces, repair=True).set_aside) == 2
    for folder in ("tables", "tensors"):
        shutil.copytree(clean_in_pieces / folder, pieces / folder, dirs_exist_ok=True)
    write(pieces)
    assert api.status(pieces).pending_keys == 0
    lakes.assert_same_tables(pieces, clean_in_pieces)
    assert api.verify(pieces).problems == ()


@pytest.mark.slow
def test_rows_that_were_set_aside_do_not_come_back_under_other_data(tmp_path, model):
    lake, options = tmp_path / "lake", {"model": model, "name": "x", "lengths": 4}
    api.ingest(lake, series=[0, 1, 2, 9], forecast=2, **options)
    [path] = (lake / "tables/series_forecasts").iterdir()
    backup = path.read_bytes()
    path.unlink()
    api.verify(lake, repair=True)
    api.prune(lake, remove=True)
    api.ingest(lake, series=[9, 8, 7, 0], **options)
    path.write_bytes(backup)
    api.verify(lake, repair=True)
    assert api.sql(lake, "from extrapolation").is_empty()


def test_a_damaged_database_is_replaced(lake):
    import duckdb

    api.status(lake)
    (lake / "lake.duckdb").write_bytes(b"rubbish")
    api.status(lake)
    with duckdb.connect(lake / "lake.duckdb") as connection:
        assert connection.sql("select count(*) from keys").fetchall() == [(12,)]
