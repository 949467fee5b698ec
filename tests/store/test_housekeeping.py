import numpy as np
import pytest

import lakes
from attnlake import api
from attnlake.ingest.inputs import families
from attnlake.store import AttnlakeError, DamageError, Lake, NameTakenError


def with_tensors(lake):
    return api.sql(
        lake, "select distinct family, realization from keys where has_tensors order by all"
    ).rows()


def test_status_counts_what_is_done_and_pending(lake, model, cli):
    api.ingest(lake, model=model, **lakes.SMALL | {"family": "constant", "forecast": "none"})
    status = api.status(lake)
    assert status.families.select("family", "keys", "computed", "pending", "forecasts").rows() == [
        ("period-2", 6, 6, 0, 3),
        ("logistic-3.9", 6, 6, 0, 3),
        ("constant", 6, 0, 6, 0),
    ]
    assert [status.tensor_bytes, status.table_bytes] == [
        sum(map(len, lakes.contents(lake / f).values())) for f in ("tensors", "tables")
    ]
    assert "18 keys (6 pending) in 8 captures" in str(status)
    assert "18 keys (6 pending) in 8 captures" in cli("status", "--lake", lake).stdout


def test_pruned_keys_stay_queryable_and_are_not_captured_again(lake, clean, model):
    before = lakes.tables(clean)
    freed = api.prune(lake, family="logistic-3.9")
    assert freed.outcome == "Pruned 6 keys."
    assert (freed.captures, freed.bytes) == (
        3,
        api.status(clean).tensor_bytes - api.status(lake).tensor_bytes,
    )
    assert sum(map(len, lakes.contents(lake / "tensors").values())) == api.status(lake).tensor_bytes
    assert lakes.tables(lake)["layer_diagnostics"].equals(before["layer_diagnostics"])
    with pytest.raises(AttnlakeError, match=r"pruned.*--restore"):
        Lake(lake).hidden("tiny", "logistic-3.9", 0, 10, 1)
    assert api.ingest(lake, model=model, **lakes.SMALL).captures == 0
    assert api.ingest(lake, model=model, **lakes.SMALL | {"realizations": 1, "lengths": 16}).captures == 1
    assert api.ingest(lake, model=model, restore=True, **lakes.SMALL).captures == 2
    assert api.sql(lake, "from keys where n != 16 order by all").equals(
        api.sql(clean, "from keys order by all")
    )


@pytest.mark.slow
def test_a_pruned_key_with_tables_pending_is_captured_again(tmp_path, model, clean):
    api.ingest(tmp_path, model=model, **lakes.SMALL)
    assert "Tables are missing for 12 of the keys" in str(api.prune(tmp_path))
    lakes.build(tmp_path, model)
    lakes.assert_same_tables(tmp_path, clean)


def test_a_capture_goes_only_when_no_kept_key_needs_it(lake):
    assert api.prune(lake, lengths=24).captures == 0
    [twins] = api.sql(
        lake, "select list(realization) from keys where n = 10 group by capture_id having count(*) = 2"
    ).row(0)
    assert api.prune(lake, family="period-2", realization=twins[0]).shared_captures == 1
    assert len(with_tensors(lake)) == 6
    assert api.prune(lake, family="period-2", realization=twins[1], remove=True).captures == 1
    assert len(with_tensors(lake)) == 4
    assert api.sql(lake, "from diagnostics where family = 'period-2'").height == 4


@pytest.mark.slow
def test_removing_everything_frees_the_names(lake, model):
    assert api.prune(lake, family=[], remove=True).keys == ()
    api.prune(lake, remove=True)
    assert all(table.is_empty() for table in lakes.tables(lake).values())
    assert lakes.contents(lake / "tables") == lakes.contents(lake / "tensors") == {}
    lakes.build(lake, model, pool="mean")
    assert api.sql(lake, "select pool from models").item() == "mean"


def test_prune_says_what_it_will_delete_and_asks(lake, cli):
    declined = cli("prune", "--lake", lake, "--family", "period-2", input="n\n")
    assert (declined.exit_code, len(with_tensors(lake))) == (1, 6)
    assert "tensors of 2 captures but no table row of 6 keys" in declined.stderr
    assert cli("prune", "--lake", lake, "--family", "period2", "--yes").exit_code == 1
    assert cli("prune", "--lake", lake, "--family", "period-2", input="y\n").exit_code == 0
    assert len(with_tensors(lake)) == 3


def test_merging_overlapping_lakes_equals_one_run(tmp_path, model):
    lakes.build(tmp_path / "a", model, realizations=2, lengths="10,24", tag="site=x")
    lakes.build(tmp_path / "b", model, lengths="10,16,24", tag="site=x")
    assert api.merge(tmp_path / "a", tmp_path / "b").keys == 10
    assert api.merge(tmp_path / "a", tmp_path / "b").keys == 0
    lakes.assert_same_tables(tmp_path / "a", tmp_path / "b")
    assert (api.verify(tmp_path / "a").problems, api.status(tmp_path / "a").pending_keys) == ((), 0)


def test_merge_refuses_names_that_mean_different_things(lake, tmp_path, model):
    lakes.build(tmp_path / "pooled", model, pool="mean")
    for place, scale in ((lake, 1), (tmp_path / "scaled", 2)):
        api.ingest(place, model=model, label="tiny", series=scale * np.arange(9), lengths=10)
    before = lakes.contents(lake / "catalog")
    for other, message in (("pooled", "pool is last there and mean here"), ("scaled", "bound to other data")):
        with pytest.raises(NameTakenError, match=f"Nothing was merged.*{message}"):
            api.merge(lake, tmp_path / other)
    assert lakes.contents(lake / "catalog") == before


def test_merge_does_not_take_in_damage(lake, tmp_path):
    lakes.flip(min((lake / "tensors").rglob("c.0.0.0")))
    with pytest.raises(DamageError):
        api.merge(tmp_path / "new", lake)
    assert api.verify(tmp_path / "new").problems == ()


@pytest.mark.slow
def test_lorenz_states_from_another_cpu_do_not_split_a_study(tmp_path, model, monkeypatch):
    options = {"model": model, "family": "constant,lorenz", "realizations": 1, "lengths": 10}
    api.ingest(tmp_path / "here", label="a", **options)
    lorenz = families._lorenz
    monkeypatch.setattr(families, "_lorenz", lambda start: lorenz(start + 1e-12))
    first, again = (api.merge(tmp_path / "seeded", tmp_path / "here", inputs_only=True) for _ in range(2))
    assert (str(first), again.inputs) == ("Added the inputs of 2 realizations, and no keys.", 0)
    for place, label in (("seeded", "b"), ("apart", "c")):
        api.ingest(tmp_path / place, label=label, **options)
    seeded, apart = (api.merge(tmp_path / "here", tmp_path / place) for place in ("seeded", "apart"))
    assert (seeded.keys, seeded.skipped, apart.keys, apart.skipped) == (2, (), 1, (("lorenz", 0),))
    assert api.ingest(tmp_path / "here", label="c", **options).new_keys == 1
    assert (
        api.sql(tmp_path / "here", "select distinct node, text from nodes where family = 'lorenz'").height
        == 10
    )


@pytest.mark.slow
def test_a_piece_of_a_lake_is_handed_over_with_nothing_else(clean, tmp_path, cli):
    piece, key = tmp_path / "piece", ("tiny", "logistic-3.9", 1, 10)
    filters = ["--model", "tiny", "--family", "logistic-3.9", "--realization", "1", "--lengths", "10"]
    assert cli("merge", clean, "--lake", piece, *filters).stdout == "Added 1 key.\n"
    for name, table in lakes.tables(clean).items():
        wanted = table.filter(family=key[1], realization=key[2], **({"n": 10} if "n" in table else {}))
        assert lakes.tables(piece)[name].equals(wanted)
    np.testing.assert_array_equal(Lake(piece).hidden(*key, 2), Lake(clean).hidden(*key, 2))
    assert Lake(piece).capture(key).tensors.places == 1
    assert api.sql(piece, "select distinct n from stored.modes").item() == 10
    assert api.verify(piece).problems == ()
    assert "No key of" in cli("merge", clean, "--lake", piece, "--lengths", "11").stderr


@pytest.mark.slow
def test_tables_can_be_handed_over_first_and_tensors_later(clean, tmp_path, cli):
    cli("merge", clean, "--lake", tmp_path, "--no-tensors")
    assert (api.status(tmp_path).tensor_bytes, with_tensors(tmp_path)) == (0, [])
    assert lakes.tables(tmp_path)["layer_diagnostics"].equals(lakes.tables(clean)["layer_diagnostics"])
    assert api.merge(tmp_path, clean).keys == 0
    lakes.assert_same_tables(tmp_path, clean)
