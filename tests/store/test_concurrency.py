import duckdb
import numpy as np

import lakes
from attnlake import api
from attnlake.ingest import tasks
from attnlake.ingest.inputs import families
from attnlake.store import Lake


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
    options, run_capture, generate = (
        {"model": model, "family": "lorenz", "realizations": 1},
        tasks.run_capture,
        families.generate,
    )

    def overtaken(lake, task):
        with monkeypatch.context() as other_cpu:
            monkeypatch.setattr(tasks, "run_capture", run_capture)
            other_cpu.setattr(
                families, "generate", lambda *a: generate(*a).with_data(np.full((1000, 1), 123))
            )
            api.ingest(tmp_path, lengths=4, **options)
        return run_capture(lake, task)

    monkeypatch.setattr(tasks, "run_capture", overtaken)
    api.ingest(tmp_path, lengths=10, **options)
    assert api.sql(
        tmp_path, "select n, list(distinct state) from nodes where kind = 'number' group by n order by n"
    ).rows() == [(4, [123]), (10, [123])]
