"""Prompts that open alike run their opening once, and get the numbers of separate passes."""

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import tiny
from attnlake import api
from attnlake.ingest.capture import passes
from attnlake.ingest.model import continuation
from attnlake.ingest.model.network import Network
from attnlake.store import Lake
from tiers import slow_except

OPENINGS = ["The rules are: be brief. " * 4, "The rules are: be brief. Or do not, as you wish. " * 2]
RECORDS = [
    {"start": OPENINGS[index % 2], "q": f"{index} and {'so ' * (index % 4)}", "a": "yes" * (1 + index % 2)}
    for index in range(40)
]
# One has nothing of its own before its response, and one shares nothing.
RECORDS += [{"start": OPENINGS[0][:-1], "q": " ", "a": "no"}, {"start": "Alone", "q": "!", "a": "no"}]
OPTIONS = {"prompts": RECORDS, "template": "{start}{q}", "response": "a", "name": "p", "label": "tiny"}
OPTIONS |= {"lens": True, "vectors": True}
VIEWS = ("node_scores", "head_stats", "head_readouts", "field_attention", "lens", "vectors")
PLAIN_CAUSAL = ("llama", "smollm3", "phi3", "qwen3", "gpt2", "gpt_neox", "opt", "gptj")


def ingest(lake, model, monkeypatch, **options):
    """Return how many tokens of the prompts' own passes went through the model."""
    counted, observe = [], Network.observe_to_the_head

    def counting(network, batch, *rest):
        counted.append(len(batch) * len(batch[0]))
        return observe(network, batch, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Network, "observe_to_the_head", counting)
        api.ingest(lake, model=model, tokenizer=tiny.tokenizer(), **OPTIONS | options)
    api.compute(lake)
    return sum(counted)


def compare_with_separate_passes(tmp_path, model, monkeypatch, **options):
    """Check that the tables agree, and return the share of the tokens that were run."""
    shared = ingest(tmp_path / "shared", model, monkeypatch, **options)
    monkeypatch.setattr(passes, "can_share_openings", lambda *_: False)
    separate = ingest(tmp_path / "separate", model, monkeypatch, **options)
    for view in (*VIEWS, *(["layer_diagnostics", "layer_baselines"] if options.get("spectra", True) else [])):
        ours, theirs = (api.sql(tmp_path / name, f"from {view}") for name in ("shared", "separate"))
        order = [name for name in ("realization", "layer", "head", "node", "field", "pool") if name in ours]
        assert theirs.height
        assert_frame_equal(ours.sort(order), theirs.sort(order), abs_tol=1e-4, rel_tol=1e-4)
    return shared / separate


@pytest.mark.parametrize("kind", slow_except(tiny.ARCHITECTURES, "llama", "mistral"))
def test_the_results_are_those_of_separate_passes_and_a_model_that_cannot_share_does_not(
    tmp_path, monkeypatch, kind
):
    options = {"heads": "stats", "keep": "none", "spectra": False}
    share = compare_with_separate_passes(tmp_path, tiny.model(kind), monkeypatch, **options)
    assert share < 0.5 if kind in PLAIN_CAUSAL else share >= 1


@pytest.mark.parametrize(
    "options",
    slow_except([{"heads": "full"}, {"heads": "stats", "bos": "none", "layers": 1}], {"heads": "full"}),
)
def test_stored_tensors_hold_the_opening_too_and_it_runs_once_for_all_groups(tmp_path, monkeypatch, options):
    monkeypatch.setattr("attnlake.ingest.capture.run.GROUP_CAPTURES", 8)
    opened, open_with = [], passes.open_with
    monkeypatch.setattr(passes, "open_with", lambda *given: opened.append(given[2]) or open_with(*given))
    assert compare_with_separate_passes(tmp_path, tiny.model(), monkeypatch, **options) < 0.5
    assert len(opened) == len(OPENINGS)
    for realization in (0, 7, 40):
        for array in ("attention", "hidden"):
            ours, theirs = (
                getattr(Lake(tmp_path / name), array)("tiny", "p", realization, layer=1)
                for name in ("shared", "separate")
            )
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_continuation_that_goes_wrong_is_caught_by_the_check(tmp_path, monkeypatch, caplog):
    begin = continuation.Continuation.__init__
    monkeypatch.setattr(continuation.Continuation, "__init__", lambda self, kept: begin(self, kept[::-1]))
    with caplog.at_level("INFO", "attnlake"):
        assert compare_with_separate_passes(tmp_path, tiny.model(), monkeypatch, heads="stats") >= 1
    assert "runs each prompt whole" in caplog.text
