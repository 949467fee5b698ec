"""Every feature gives the CPU's results on the stand-in GPU: on one CUDA device, on MPS, and split over two.

To cover a new feature, add a function with `@feature`. It fills a lake, on whatever device attnlake chooses,
and its decorator lists the views to compare and the architectures to try. The quick tier runs the first of
those on one CUDA device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import torch
from polars.testing import assert_frame_equal

import lakes
import standin
import tiny
from attnlake import api
from attnlake.ingest.capture import passes
from attnlake.ingest.edits import kinds
from attnlake.ingest.model.network import Network
from attnlake.store import Lake
from tiers import slow_except

ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": "10,24"}
WITHOUT_DONOR = "skip,head=1,band=0:0.5,keep-near=2,cut-near=2"
WITH_DONOR = "patch-residual,patch-attention,patch-mlp,patch-head=1,patch-pattern=1,mean-head=1"
EDITS = f"{WITHOUT_DONOR},{WITH_DONOR}"


@dataclass(frozen=True)
class Case:
    run: Callable
    views: tuple[str, ...]
    architecture: str
    tokenizer: str

    def __str__(self):
        return f"{self.run.__name__}-{self.architecture}-{self.tokenizer}"

    def results(self, lake, model):
        self.run(lake, model)
        with api.snapshot(lake) as snapshot:
            return {view: snapshot.sql(f"from {view} order by all") for view in self.views}


CASES = []


def feature(views, architectures=("llama",), tokenizer="digit"):
    def add(run):
        CASES.extend(Case(run, tuple(views), architecture, tokenizer) for architecture in architectures)
        return run

    return add


@feature(["layer_diagnostics", "layer_baselines"], ["llama", "gemma2", "gpt_oss", "lfm2", "bloom"])
def captures(lake, model):
    api.ingest(lake, model=model, **ONE)
    api.compute(lake)


@feature(["layer_diagnostics", "head_stats", "head_diagnostics"], ["mistral", "bloom"])
def heads(lake, model):
    api.ingest(lake, model=model, heads="full", pool="mean", **ONE)
    api.compute(lake)


@feature(["layer_diagnostics", "node_scores"], ["gemma2", "bloom"])
def batches_and_scores(lake, model):
    prompts = ["a b " * 7, "the cat sat " * 3, "x y z " * 5]  # Alike enough in length to share a batch.
    stock = Network.observe_to_the_head
    with mock.patch.object(Network, "observe_to_the_head", autospec=True, side_effect=stock) as observed:
        api.ingest(lake, model=model, label="m", prompts=prompts, heads="stats")
    assert len(observed.call_args.args[1]) == len(prompts)
    api.compute(lake)


@feature(
    ["answers", "head_readouts", "field_attention", "lens", "vectors", "variant_diagnostics"],
    ["gemma2", "gpt2"],
)
def answers_and_readouts(lake, model):
    records = [{"x": text} for text in ("a b " * 5, "the cat sat " * 2, "x y z " * 3)]
    kept = {"heads": "stats", "lens": True, "graph": "value"}
    api.ingest(
        lake, model=model, label="m", prompts=records, template="So {x}?", generate=3, temperature=1, **kept
    )
    api.compute(lake, vectors=True)


@feature(["layer_diagnostics", "node_scores", "head_stats", "head_readouts", "lens"])
def a_shared_opening_with_no_tensors_kept(lake, model):
    prompts = [f"{'the cat sat ' * 10}{index}" for index in range(40)]
    with mock.patch.object(passes, "open_with", side_effect=passes.open_with) as opened:
        api.ingest(lake, model=model, label="m", prompts=prompts, heads="stats", lens=True, keep="none")
    assert opened.call_count == 1


@feature(["extrapolation"], ["llama", "gpt_neo"])
@feature(["extrapolation"], tokenizer="three")
def forecasts(lake, model):
    api.ingest(lake, model=model, forecast=5, **ONE)
    api.compute(lake)


@feature(["effects"], ["llama"], tokenizer="three")
def edits(lake, model):
    api.ingest(lake, model=model, **ONE | {"lengths": 16})
    api.intervene(lake, edit=WITHOUT_DONOR, horizon=4, forecast=True)
    api.intervene(lake, edit="keep-near=2,band=0:0.5", horizon=4, together=True)
    api.intervene(lake, edit="skip,head=1,cut-near=2", horizon=4, scope="scored")


@feature(["effects"], ["bloom"])
def edits_on_the_general_path(lake, model):
    api.ingest(lake, model=model, **ONE | {"lengths": 16})
    api.intervene(lake, edit="skip,head=1,band=0:0.5", horizon=4)


@feature(["effects"], ["gpt2", "mistral"])
def patches(lake, model):
    pair = {"a": "x=1;y=2;x=\n", "b": "x=1;y=2;y=\n", "right": "1", "wrong": "2"}
    api.ingest(lake, model=model, label="m", prompts=[pair], column="a,b", name="p")
    api.intervene(lake, edit=WITH_DONOR, nodes="9,11", family="p:b", donor="p:a", answers="right,wrong")


QUICK_CASES = {case.run: case for case in reversed(CASES)}
"""Each feature's first case."""
MACHINES = {"cuda": standin.cuda, "mps": standin.mps, "two-gpus": standin.split_over_two}


@pytest.fixture(scope="module", params=slow_except(CASES, *QUICK_CASES.values()), ids=str)
def reference(request, tmp_path_factory):
    """A case, its model, and its results on the CPU."""
    case, folder = request.param, tmp_path_factory.mktemp("reference")
    model = tiny.save(folder / "model", case.architecture, case.tokenizer)
    with (
        mock.patch("torch.cuda.is_available", return_value=False),
        mock.patch("torch.backends.mps.is_available", return_value=False),
    ):
        return case, model, case.results(folder / "lake", model)


@pytest.mark.parametrize("machine", slow_except(MACHINES, "cuda"))
def test_a_feature_gives_the_results_of_the_cpu(tmp_path, reference, machine):
    case, model, expected = reference
    with MACHINES[machine]() as gpus:
        found = case.results(tmp_path, model)
    assert min(gpu.allocations for gpu in gpus) > 100  # Far more than the weights, so each did some work.
    assert_same_views(found, expected)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="Needs CUDA")
def test_a_feature_gives_the_results_of_the_cpu_on_a_real_gpu(tmp_path, reference):
    case, model, expected = reference
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    found = case.results(tmp_path, model)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] - before > 100
    assert_same_views(found, expected)


def assert_same_views(found, expected):
    for view, rows in expected.items():
        assert not rows.is_empty()
        assert_frame_equal(found[view], rows, abs_tol=1e-5, rel_tol=1e-4)


def test_the_cases_hold_every_kind_of_edit():
    assert {edit.partition("=")[0] for edit in EDITS.split(",")} == {
        kind.form.partition("=")[0] for kind in kinds.EDITS
    }


@pytest.mark.parametrize(
    ("machine", "dtype"), [("cuda", "float32"), ("mps", "float16"), ("two-gpus", "bfloat16")]
)
def test_the_check_passes(model, machine, dtype):
    with MACHINES[machine]():
        result = api.check(model=model, dtype=dtype)
    assert (result.passed, "on cpu" in str(result), "fast, in" in str(result)) == (True, False, True), result


@pytest.mark.parametrize("machine", ["cuda", "mps"])
def test_a_loaded_model_runs_where_it_is_and_keeps_the_identity_that_it_has_on_the_cpu(tmp_path, machine):
    model, options = tiny.model(), ONE | {"tokenizer": tiny.tokenizer()}
    with MACHINES[machine]():
        api.ingest(tmp_path / "ours", model=tiny.model().to(machine), **options)
    assert api.ingest(tmp_path / "ours", model=model, **options).captures == 0
    api.ingest(tmp_path / "theirs", model=model, **options)
    graphs = (Lake(tmp_path / name).attention("m", "logistic-3.9", 0, 24, 2) for name in ("ours", "theirs"))
    np.testing.assert_allclose(*graphs, atol=1e-5)


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_eigensolves_on_a_gpu_equal_those_on_the_cpu(lake, clean, cli, device, monkeypatch):
    monkeypatch.setattr("attnlake.compute.solving._SMALL", 0)  # Smaller graphs would stay on the CPU.
    with standin.cuda(gpus=2) as gpus:
        assert cli("compute", "--lake", lake, "--device", device, "--recompute").exit_code == 0
    assert [gpu.allocations > 0 for gpu in gpus] == [device == "cuda", device == "cuda:1"]
    lakes.assert_same_tables(lake, clean)
