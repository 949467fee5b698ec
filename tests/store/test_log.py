"""The commits and checkpoints: what opening a lake reads, and what damage to them does."""

import shutil
from unittest import mock

import duckdb
import pytest

import lakes
from attnlake import api
from attnlake.store import DamageError, Lake
from attnlake.store.definitions.records import Tag
from attnlake.store.draft import commit
from attnlake.store.files.local import LocalStorage
from attnlake.store.upkeep.log_repair import log_faults, repair_log


@pytest.fixture(scope="module")
def clean(tmp_path_factory, model):
    """The usual lake in three commits: its captures, its forecasts and its compute."""
    folder = tmp_path_factory.mktemp("clean") / "lake"
    with mock.patch.object(Lake, "is_in_history", False):  # No commit says that a command has ended.
        api.ingest(folder, model=model, **lakes.SMALL | {"forecast": None})
        lakes.build(folder, model)
    assert len(commits(folder)) == 3
    return folder


def commits(lake):
    return sorted((lake / "catalog").glob("*.json"))


def lose(commit):
    commit.unlink()
    commit.with_suffix(".copy").unlink()


def test_opening_reads_only_the_commits_since_the_checkpoint_and_committing_lists_nothing(
    pieces, monkeypatch
):
    api.compact(pieces)
    before, seen = commits(pieces), []
    for method in ("read", "names"):
        stock = getattr(LocalStorage, method)
        monkeypatch.setattr(
            LocalStorage, method, lambda self, path, stock=stock: seen.append(path) or stock(self, path)
        )
    lake = Lake(pieces)
    assert len(lake.catalog().keys) == 12
    assert [commit for commit in before if f"catalog/{commit.name}" in seen] == before[-2:]  # And its end.
    seen.clear()
    assert (
        len(commit(lake, [Tag(model="tiny", family="period-2", realization=0, name="a", value="b")]).put) == 1
    )
    assert "catalog" not in seen
    assert commits(pieces)[-1].stat().st_size < 300


def test_a_checkpoint_holds_what_the_commits_add_up_to(pieces):
    api.prune(pieces, realization=2, remove=True)
    api.prune(pieces, family="period-2")
    api.map_layers(pieces, "mine", lambda attention, hidden: 1)
    api.compact(pieces)
    from_checkpoint = Lake(pieces).catalog()
    shutil.rmtree(pieces / "checkpoints")
    replayed = Lake(pieces).catalog()
    for name, value in vars(replayed).items():
        if name == "tables":
            assert {n: list(s) for n, s in from_checkpoint.tables.items()} == {
                n: list(s) for n, s in value.items()
            }
        elif name in ("sources", "captures", "keys", "tags"):
            assert list(getattr(from_checkpoint, name)) == list(value)
        else:
            assert getattr(from_checkpoint, name) == value


def test_duckdb_reads_a_checkpoint_and_through_it_a_table(pieces, monkeypatch):
    api.compute(pieces, recompute=True)
    api.compact(pieces)
    monkeypatch.chdir(pieces)
    newest = max((pieces / "checkpoints").iterdir())
    parts = duckdb.sql(f"from '{newest}/parts.parquet' where \"table\" = 'diagnostics'").pl()
    found = duckdb.sql(
        f"""select model, family, realization, n, layer, hfer
        from read_parquet({parts["path"].unique().to_list()})
        join '{newest}/keys.parquet' using (capture_id, n)
        where _part in (select number from parts) order by all"""
    ).pl()
    assert found.equals(
        api.sql(pieces, f"select {', '.join(found.columns)} from layer_diagnostics order by all")
    )
    assert len(list((pieces / "checkpoints").iterdir())) == 2


@pytest.mark.slow
@pytest.mark.parametrize("harm", lakes.HARMS)
def test_damage_to_any_one_file_of_the_catalog_loses_and_revives_nothing(
    pieces, small_pieces, tmp_path, harm
):
    api.compute(pieces, lengths=16)
    api.map_layers(pieces, "mine", lambda attention, hidden: 1, version="old")
    api.prune(pieces, realization=2, remove=True)
    api.map_layers(pieces, "mine", lambda attention, hidden: 2, version="new", lengths=10, replace=True)
    files = lakes.contents(pieces / "catalog") | lakes.contents(pieces / "checkpoints")
    assert {path.suffix for path in files} == {".json", ".copy", ".parquet"}

    def contents(lake):
        catalog = Lake(lake).catalog()
        indexes = [catalog.sources, catalog.captures, catalog.keys, *catalog.tables.values()]
        return {record.model_dump_json() for index in indexes for record in index}

    expected = contents(pieces)
    for path in files:
        copy = shutil.copytree(pieces, tmp_path / "copy")
        lakes.HARMS[harm](copy / path.relative_to(pieces))
        assert contents(copy) == expected, path
        faults = log_faults(Lake(copy).log)
        is_spare = path.suffix == ".copy" or path.name == "manifest.json"
        assert len(faults) == (0 if harm == "missing" and is_spare else 1), path
        assert (repair_log(Lake(copy), faults), log_faults(Lake(copy).log)) == ([], [])
        assert contents(copy) == expected, path
        shutil.rmtree(copy)


@pytest.mark.slow
@pytest.mark.parametrize("number", [1, 2])
def test_a_commit_that_is_lost_with_its_copy_stops_every_reader_and_is_made_again(
    lake, clean, model, cli, number
):
    lose(path := lake / "catalog" / f"{number:08d}.json")
    with pytest.raises(DamageError, match=path.name):
        api.status(lake)
    lakes.assert_found_and_mended(lake, clean, model, cli, path.name)


@pytest.mark.slow
def test_losing_any_one_commit_whole_never_duplicates_or_strands_a_row(lake, tmp_path):
    api.compute(lake, lengths=16)
    api.prune(lake, realization=2, remove=True)
    api.compute(lake, recompute=True)
    for path in commits(lake):
        copy = shutil.copytree(lake, tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoints"))
        for file in (copy / "catalog").glob(f"{path.stem}.*"):
            file.write_bytes(b"")
        assert any("what it removed may be back" in loss for loss in api.verify(copy, repair=True).set_aside)
        api.compute(copy)
        assert api.verify(copy).problems == ()
        with api.snapshot(copy) as snapshot:
            rows = snapshot.sql("select family, realization, n, layer from layer_diagnostics")
            lacking = snapshot.sql("from keys natural anti join diagnostics where has_tensors")
        assert (rows.is_unique().all(), lacking.height) == (True, 0), path
        shutil.rmtree(copy)


@pytest.mark.slow
def test_a_lost_prune_does_not_attach_old_results_to_new_data(tmp_path, model):
    lake, options = tmp_path / "lake", {"model": model, "name": "x", "lengths": 4}
    api.ingest(lake, series=[0, 1, 2, 9], forecast=2, **options)
    backup = shutil.copytree(lake / "tables", tmp_path / "backup")
    api.prune(lake, remove=True)
    pruning = commits(lake)[-1]
    api.ingest(lake, series=[9, 8, 7, 0], **options)
    shutil.copytree(backup, lake / "tables", dirs_exist_ok=True)
    lose(pruning)
    api.verify(lake, repair=True)
    assert api.sql(lake, "from extrapolation").is_empty()
    assert api.sql(lake, "select state from nodes where node = 1").item() == 950


@pytest.fixture
def caught_midway(lake, tmp_path):
    """A copy that got the first of the commits, and all else."""
    copy = shutil.copytree(lake, tmp_path / "copy")
    for path in commits(copy)[1:]:
        lose(path)
    return copy


def test_a_lake_copied_during_a_job_is_read_as_it_once_was_and_not_written(caught_midway, caplog):
    before = lakes.contents(caught_midway / "tables")
    assert [
        api.sql(caught_midway, f"from {view}", partial=True).height for view in ("keys", "diagnostics")
    ] == [12, 0]
    assert "as it was at an earlier time" in caplog.text
    with pytest.raises(DamageError, match=r"00000002.json on.*Copy the lake again"):
        api.compute(caught_midway)
    assert lakes.contents(caught_midway / "tables") == before


@pytest.mark.slow
@pytest.mark.parametrize("meanwhile", [api.status, api.compute, api.compact])
def test_copying_the_source_over_a_repaired_copy_brings_every_commit_back(lake, caught_midway, meanwhile):
    assert "6 files and groups that no commit names" in api.verify(caught_midway, repair=True).set_aside
    assert len(lakes.contents(caught_midway / "damaged")) == 6
    meanwhile(caught_midway)
    shutil.copytree(lake, caught_midway, dirs_exist_ok=True)
    lakes.assert_same_tables(caught_midway, lake)
    api.compute(caught_midway)
    lakes.assert_same_tables(caught_midway, lake)
    assert api.verify(caught_midway).problems == ()


@pytest.mark.slow
def test_two_histories_that_a_copy_has_mixed_are_damage(lake, tmp_path):
    other = shutil.copytree(lake, tmp_path / "other")
    api.compute(other, lengths=12)
    api.prune(lake, realization=0, remove=True)
    api.compute(lake, lengths=14)
    shutil.copytree(other, lake, dirs_exist_ok=True)
    with pytest.raises(DamageError, match="copying one lake over another"):
        api.sql(lake, "from keys")
    api.verify(lake, repair=True)
    api.compute(lake)
    assert api.verify(lake).problems == ()
    assert api.sql(lake, "from layer_diagnostics where n = 12").height == 12


@pytest.mark.parametrize("checkpoints_lost", [1, 2])
def test_a_commit_that_only_checkpoints_hold_is_never_dropped_unsaid(lake, clean, checkpoints_lost):
    api.compact(lake)
    lakes.flip(commits(lake)[2])
    assert api.verify(lake, repair=True).set_aside == ()
    for folder in sorted((lake / "checkpoints").iterdir())[-checkpoints_lost:]:
        lakes.flip(folder / "keys.parquet")
    if checkpoints_lost == 1:
        assert api.verify(lake, repair=True).set_aside == ()
        lakes.assert_same_tables(lake, clean)
        assert len(list((lake / "checkpoints").iterdir())) == 2
    else:
        with pytest.raises(DamageError, match=r"00000003\.json"):
            api.status(lake)
        assert "what it added is gone" in api.verify(lake, repair=True).set_aside[0]
    assert api.verify(lake).problems == ()
