import duckdb
import numpy as np
import pytest

import lakes
import tiny
from attnlake import api
from attnlake.compute import job, lengths
from attnlake.ingest.capture import plan as capture_plan
from attnlake.ingest.capture import run as capturing
from attnlake.ingest.inputs import families, gather
from attnlake.ingest.job import run as ingest_job
from attnlake.queries import connect, stored
from attnlake.store import AttnlakeError, Lake, batch
from attnlake.store.files.group_reader import GroupReader


@pytest.mark.slow
def test_overlapping_writers_and_an_open_reader_all_succeed(tmp_path, model):
    lake = tmp_path / "lake"
    api.status(Lake.create(lake))
    asks = [
        {"lengths": "10,24"},
        {"lengths": "10,24"},
        {"lengths": "16,24,30"},
        {"family": "constant", "lengths": "10,16,24,30"},
    ]
    with duckdb.connect(lake / "lake.duckdb") as reader:
        writers = [lakes.start(lakes.build, lake, model, **ask) for ask in asks]
        assert [lakes.finish(writer) for writer in writers] == [0] * 4
        computes = [
            lakes.start(api.compute, lake, lengths=lengths) for lengths in ("12,14", "14,18", "12,18")
        ]
        assert [lakes.finish(compute) for compute in computes] == [0] * 3
        assert reader.sql("select count(*) from keys").fetchall() == [(0,)]
    with duckdb.connect(lake / "lake.duckdb", read_only=True) as reader:
        assert reader.sql("select count(*) from layer_diagnostics").fetchall() == [(3 * 3 * 7 * 2,)]
    lakes.build(
        tmp_path / "alone", model, family="period-2,logistic-3.9,constant", lengths="10,12,14,16,18,24,30"
    )
    lakes.assert_same_tables(lake, tmp_path / "alone")
    assert api.status(lake).leftover_bytes == 0


@pytest.mark.slow
def test_several_processes_can_create_one_lake(tmp_path):
    creators = [lakes.start(Lake.create, tmp_path / "lake") for _ in range(4)]
    assert [lakes.finish(creator) for creator in creators] == [0] * 4


def test_a_reader_keeps_working_while_its_tables_are_replaced(lake):
    api.status(lake)
    with duckdb.connect(lake / "lake.duckdb", read_only=True) as reader:
        api.compute(lake, recompute=True)
        api.compute(lake)
        assert reader.sql("select count(hfer) from layer_diagnostics").fetchall() == [(24,)]


def test_the_loser_of_a_race_to_generate_states_adopts_the_winners(tmp_path, model, monkeypatch):
    options, run_captures, generate = (
        {"model": model, "family": "lorenz", "realizations": 1},
        capturing.run_captures,
        families.generate,
    )

    def overtaken(lake, *work):
        with monkeypatch.context() as other_cpu:
            monkeypatch.setattr(capturing, "run_captures", run_captures)
            other_cpu.setattr(
                families, "generate", lambda *a: generate(*a).with_data(np.full((1000, 1), 123))
            )
            api.ingest(tmp_path, lengths=4, **options)
        return run_captures(lake, *work)

    monkeypatch.setattr(capturing, "run_captures", overtaken)
    api.ingest(tmp_path, lengths=10, **options)
    assert api.sql(
        tmp_path, "select n, list(distinct state) from nodes where kind = 'number' group by n order by n"
    ).rows() == [(4, [123]), (10, [123])]


X = {"label": "m", "name": "x", "lengths": 4}


def before_first(monkeypatch, owner, name, act):
    """As if the process were suspended just before its first call of that function, while another acts."""
    stock = getattr(owner, name)

    def suspended(*arguments, **options):
        monkeypatch.setattr(owner, name, stock)
        act()
        return stock(*arguments, **options)

    monkeypatch.setattr(owner, name, suspended)


@pytest.mark.slow
def test_forecasts_do_not_outlive_the_series_they_were_made_from(tmp_path, model, monkeypatch, caplog):
    def swap():
        api.prune(tmp_path, family="x", remove=True)
        api.ingest(tmp_path, model=model, series=[9, 8, 7, 0], **X)

    api.ingest(tmp_path, model=model, series=[0, 1, 2, 9], **X)
    before_first(monkeypatch, ingest_job, "run_forecast", swap)
    api.ingest(tmp_path, model=model, series=[0, 1, 2, 9], forecast=2, **X)
    assert api.sql(tmp_path, "from extrapolation").is_empty()
    assert "Left out the results of x, realization 0" in caplog.text
    api.ingest(tmp_path, model=model, series=[9, 8, 7, 0], forecast=2, **X)
    assert api.sql(tmp_path, "select actual from forecast_errors").item() == 7


def test_forecasts_from_a_captures_pass_do_not_go_to_a_series_that_took_the_name(
    tmp_path, model, monkeypatch
):
    def take_the_name():
        api.ingest(tmp_path, model=model, series=[9, 8, 7, 0], **X)

    before_first(monkeypatch, capturing, "run_captures", take_the_name)
    with pytest.raises(AttnlakeError, match="--name"):
        api.ingest(tmp_path, model=model, series=[0, 1, 2, 9], forecast=2, **X)
    assert api.sql(tmp_path, "from extrapolation").is_empty()
    assert api.sql(tmp_path, "select state from nodes where node = 1").item() == 950


@pytest.mark.slow
def test_forecasts_and_diagnostics_do_not_outlive_their_model(tmp_path, monkeypatch):
    def ingest(hooked, **options):
        model = tiny.model()
        if hooked:
            model.model.embed_tokens.register_forward_hook(lambda _, __, output: output.flip(-1))
        api.ingest(tmp_path, model=model, tokenizer=tiny.tokenizer(), series=[0, 1, 2, 9], **X, **options)

    def swap(hooked):
        api.prune(tmp_path, remove=True)
        ingest(hooked)

    ingest(hooked=False)
    before_first(monkeypatch, batch, "commit", lambda: swap(hooked=True))
    ingest(hooked=False, forecast=2)
    assert api.sql(tmp_path, "from extrapolation").is_empty()
    capture = api.sql(tmp_path, "select capture_id from keys").item()
    before_first(monkeypatch, batch, "commit", lambda: swap(hooked=False))
    api.compute(tmp_path)
    assert api.sql(tmp_path, "select capture_id from keys").item() == capture
    assert api.sql(tmp_path, "from diagnostics", partial=True).is_empty()


@pytest.mark.slow
def test_added_lengths_do_not_outlive_their_series(tmp_path, model, monkeypatch):
    for name in ("x", "twin"):
        api.ingest(tmp_path, model=model, series=[0, 1, 2, 9], **X | {"name": name})

    def swap():
        api.prune(tmp_path, family="x", remove=True)
        api.ingest(tmp_path, model=model, series=[9, 8, 7, 0], **X)

    before_first(monkeypatch, lengths, "commit", swap)
    api.compute(tmp_path, lengths=2)
    first = api.sql(tmp_path, "select family, n, state from nodes where node = 1 order by all")
    assert first.rows() == [("twin", 2, 50), ("twin", 4, 50), ("x", 4, 950)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name"),
    [(capture_plan, "stored_prompts"), (gather, "_realizations"), (capturing, "run_captures")],
)
def test_a_restore_beside_a_removal_finds_no_damage(lake, clean, model, monkeypatch, owner, name):
    api.prune(lake)
    before_first(monkeypatch, owner, name, lambda: api.prune(lake, family="logistic-3.9", remove=True))
    for _ in range(2):  # The second time, for the forecasts that the first found done.
        lakes.build(lake, model, restore=True)
    lakes.assert_same_tables(lake, clean)
    assert api.verify(lake).problems == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "read", "expected"),
    [
        (stored, "check_files", lambda lake: api.sql(lake, "from diagnostics").height, 8),
        (stored, "check_files", lambda lake: len(connect(lake).execute("from keys").fetchall()), 8),
        (GroupReader, "slabs", lambda lake: len(Lake(lake).hidden("tiny", "period-2", 0, 10, 1)), 10),
        (GroupReader, "slabs", lambda lake: api.verify(lake).problems, ()),
        (GroupReader, "slabs", lambda lake: api.merge(lake.with_name("new"), lake).keys, 8),
        (job, "_run", lambda lake: api.compute(lake, graph="numeric", workers=1).captures, 3),
    ],
)
def test_a_reader_follows_the_files_that_a_prune_rewrites_under_it(
    lake, monkeypatch, owner, name, read, expected
):
    before_first(monkeypatch, owner, name, lambda: api.prune(lake, realization=1, remove=True))
    assert read(lake) == expected
