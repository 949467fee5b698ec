"""Whether one model, on this machine, gives right numbers. It needs no lake."""

import time
from dataclasses import dataclass

import numpy as np

from attnlake.ingest import worker
from attnlake.ingest.examination import CheckInput, Examination, Line
from attnlake.ingest.lead import HUB_LIMIT
from attnlake.ingest.model.capture import hub_share
from attnlake.ingest.model.probe import Probe
from attnlake.ingest.step import Step
from attnlake.ingest.subject import Subject
from attnlake.store.catalog.state import Catalog
from attnlake.store.runner import Runner


@dataclass(frozen=True)
class Checked:
    lines: tuple[Line, ...]

    @property
    def passed(self) -> bool:
        return all(line.passed is not False for line in self.lines)

    def __str__(self) -> str:
        marks = {True: "ok", False: "FAILED", None: ""}
        table = [f"{line.topic:13}{marks[line.passed]:8}{line.finding}" for line in self.lines]
        fixes = dict.fromkeys(line.fix for line in self.lines if line.passed is False)
        verdict = (
            "Its numbers are right, to within the errors shown."
            if self.passed
            else "Do not trust its numbers yet."
        )
        return "\n".join([*table, "", " ".join([verdict, *fixes])])


def check(step: Step, runner: Runner) -> Checked:
    subject = Subject(step, Catalog(), runner)
    try:
        subject.try_out(must_work=False)
        with worker.holding(subject.runtime) as held:
            return Checked(_lines(subject, held.probe))
    finally:
        worker.unload()


def _lines(subject: Subject, probed: Probe) -> tuple[Line, ...]:
    network, given = probed.network, subject.check_input()
    examination, tokens = Examination(probed, given), len(given.prompt.ids)
    start = time.perf_counter()
    layers = examination.capture()
    rate = tokens / (time.perf_counter() - start)
    return (
        Line("model", f"{network.name} in {network.dtype} on {network.device}"),
        Line("path", f"{network.attention_path}, in {len(layers)} layers"),
        *examination.lines(layers),
        _lead(subject, probed),
        _tokens(given),
        Line("speed", f"{rate:,.0f} tokens a second, in a capture of {tokens} tokens"),
    )


def _lead(subject: Subject, probed: Probe) -> Line:
    share = hub_share(probed.network, subject.probe_prompt(subject.lead), probed.layers)
    fix = "Try another --lead." if subject.model.bos == "auto" else "Try --bos auto."
    finding = f"{subject.lead.text!r}, with a hub share of {share:.2f} (limit {HUB_LIMIT})"
    return Line("lead", finding, share <= HUB_LIMIT, fix)


def _tokens(given: CheckInput) -> Line:
    if given.refusal:
        return Line("tokens", given.refusal)
    counts = [len(tokens) for tokens in given.numbers]
    return Line("tokens", f"{np.mean(counts):.3g} a number on average, and at most {max(counts)}")
