import socket

import dask
import pytest
from polars.testing import assert_frame_equal

import lakes
from attnlake import api
from attnlake.store import AttnlakeError


@pytest.mark.slow
def test_a_cluster_that_loses_workers_gives_the_tables_of_one_machine(tmp_path, model, edited, monkeypatch):
    monkeypatch.setattr("attnlake.ingest.model.loading.load_model", None)  # Only the workers may.
    lakes.build_on_cluster(tmp_path, model)
    lakes.assert_same_tables(tmp_path, edited)
    assert_frame_equal(lakes.effects(tmp_path), lakes.effects(edited), abs_tol=1e-5)


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer_is_explained(lake):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(AttnlakeError, match="No Dask scheduler answers"):
            api.compute(lake, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
