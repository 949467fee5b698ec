"""The work of `attnlake check`: telling whether a model gives right numbers here. It needs no lake."""

import time
from dataclasses import dataclass

import numpy as np

from attnlake.ingest.capture.forward_pass import hub_share
from attnlake.ingest.checks.examination import CheckInput, CheckLine, Examination
from attnlake.ingest.checks.trial import try_out
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.model.loader import unload
from attnlake.ingest.model.network import Network
from attnlake.ingest.study.options import ModelOptions
from attnlake.ingest.tokens.lead import HUB_LIMIT
from attnlake.store.catalog.state import Catalog
from attnlake.store.runner import Runner
from attnlake.store.wording import counted


@dataclass(frozen=True)
class Checked:
    """The result of `attnlake check`, which prints as a table."""

    lines: tuple[CheckLine, ...]

    @property
    def passed(self) -> bool:
        return all(line.passed is not False for line in self.lines)

    def __str__(self) -> str:
        marks = {True: "ok", False: "FAILED", None: ""}
        table = [f"{line.topic:13}{marks[line.passed]:8}{line.finding}" for line in self.lines]
        fixes = dict.fromkeys(line.fix for line in self.lines if line.passed is False)
        verdict = "The model's numbers are right, to within the errors shown."
        if not self.passed:
            verdict = "Do not trust the model's numbers yet."
        return "\n".join([*table, "", " ".join([verdict, *fixes])])


def check(options: ModelOptions, runner: Runner) -> Checked:
    model = ChosenModel(options, Catalog(), runner)
    model.keeps_trials = False
    try:
        try_out(model, runner, lead_must_work=False)
        with model.loader.running() as network:
            return Checked(_lines(model, network))
    finally:
        unload()


def _lines(model: ChosenModel, network: Network) -> tuple[CheckLine, ...]:
    given = CheckInput.for_model(model)
    examination, tokens = Examination(network, given), len(given.prompt.ids)
    start = time.perf_counter()
    layers = examination.capture()
    rate = tokens / (time.perf_counter() - start)
    return (
        CheckLine("model", f"{network.name} in {network.dtype} on {network.device}"),
        CheckLine("path", f"{network.attention_path}, in {counted(len(layers), 'layer')}"),
        *examination.lines(layers),
        _lead(model, network),
        _tokens(given),
        CheckLine("speed", f"{rate:,.0f} tokens a second, in a capture of {tokens} tokens"),
    )


def _lead(model: ChosenModel, network: Network) -> CheckLine:
    share = hub_share(network, model.trial_prompt(model.lead), network.layers)
    fix = "Try another --lead." if model.record.bos == "auto" else "Try --bos auto."
    finding = f"{model.lead.text!r}, with a hub share of {share:.2f} (limit {HUB_LIMIT})"
    return CheckLine("lead", finding, share <= HUB_LIMIT, fix)


def _tokens(given: CheckInput) -> CheckLine:
    if given.refusal:
        return CheckLine("tokens", given.refusal)
    counts = [len(tokens) for tokens in given.numbers]
    return CheckLine("tokens", f"{np.mean(counts):.3g} a number on average, and at most {max(counts)}")
