"""Whether one model, on this machine, gives right numbers. It needs no lake."""

import time
from dataclasses import dataclass, replace

import numpy as np

from attnlake.compute.spectral import graph, spectra
from attnlake.ingest import worker
from attnlake.ingest.inputs import families
from attnlake.ingest.lead import HUB_LIMIT
from attnlake.ingest.model import probe
from attnlake.ingest.model.capture import Wanted, hub_share, layers_of
from attnlake.ingest.model.forecast import Forecaster, afresh
from attnlake.ingest.model.network import Network
from attnlake.ingest.prompts import Prompt
from attnlake.ingest.step import Step
from attnlake.ingest.subject import Subject
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.arrays import Layer, LayerArray
from attnlake.store.errors import AttnlakeError
from attnlake.store.runner import Runner

_NODES = 100
_FORECAST_T = 20


@dataclass(frozen=True)
class Limits:
    """How far a dtype may move each result."""

    attention: float
    """In total variation."""
    diagnostics: float
    """The layer means of the Fiedler value and of HFER."""
    log_probability: float


_FLOAT32, _NARROW = Limits(2e-3, 1e-4, 2e-3), Limits(0.1, 0.01, 0.5)


@dataclass(frozen=True)
class Line:
    topic: str
    finding: str
    passed: bool | None = None
    """None if it is only for information."""
    fix: str = ""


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
            return Checked(tuple(_Examination(subject, held.probe, step.arrays).lines()))
    finally:
        worker.unload()


class _Examination:
    def __init__(self, subject: Subject, probed: probe.Probe, arrays: frozenset[LayerArray]) -> None:
        self._arrays = arrays
        self._subject, self._probe, self._network = subject, probed, probed.network
        self._exact = probe.in_float32(probed.network)
        narrow = self._network.dtype != "float32"
        self._limits = _NARROW if narrow else _FLOAT32
        self._fix = "Pass --dtype float32." if narrow else "Try another --device, or other library versions."
        sample = families.generate(families.choose(["logistic-3.9"], {})[0], 0)
        self._refusal = None
        try:
            prompt = subject.prompt(sample, _NODES)
        except AttnlakeError as error:  # Such a model still reads text.
            self._refusal, prompt = str(error), subject.probe_prompt(subject.lead)
        self._prompt = prompt.prefix(min(_NODES, prompt.nodes_within(subject.architecture.positions)))

    def lines(self) -> list[Line]:
        network = self._network
        start = time.perf_counter()
        layers = self._capture(network, self._prompt)
        rate = len(self._prompt.ids) / (time.perf_counter() - start)
        return [
            Line("model", f"{network.name} in {network.dtype} on {network.device}"),
            Line("path", f"{network.attention_path}, in {len(layers)} layers"),
            self._attention(),
            self._diagnostics(layers),
            self._prefixes(layers),
            self._forecasts(),
            self._lead(),
            self._tokens(),
            Line("speed", f"{rate:,.0f} tokens a second, in a capture of {len(self._prompt.ids)} tokens"),
        ]

    def _attention(self) -> Line:
        ids = self._prompt.ids
        reference = probe.Attention.of(replace(self._exact, attention_path="general"), ids)
        error = probe.Attention.of(self._network, ids).distance(reference)
        what = f"the worst layer against {self._exact.dtype} eager attention"
        return self._judged("attention", what, error, self._limits.attention)

    def _diagnostics(self, layers: list[Layer]) -> Line:
        ours = np.mean([_diagnostics(layer) for layer in layers], axis=0)
        exact = self._capture(self._exact, self._prompt) if self._exact.widened else layers
        slow = np.mean([_slow_diagnostics(layer) for layer in exact], axis=0)
        what = f"Fiedler value {ours[0]:.4f} and HFER {ours[1]:.4f} against a {self._exact.dtype} pass"
        return self._judged("diagnostics", what, np.abs(ours - slow).max(), self._limits.diagnostics)

    def _prefixes(self, layers: list[Layer]) -> Line:
        if len(self._prompt.ids) > self._probe.shared_positions:
            return Line("prefixes", "not shared: each n takes a pass of its own", passed=True)
        n = self._prompt.n // 2
        pairs = zip(layers, self._capture(self._network, self._prompt.prefix(n)), strict=True)
        error = max(np.abs(a.attention[:n, :n] - b.attention).sum(axis=1).mean() / 2 for a, b in pairs)
        return self._judged(
            "prefixes", "the worst layer against a pass of its own", error, self._limits.attention
        )

    def _forecasts(self) -> Line:
        if self._refusal or self._network.model.get_output_embeddings() is None:
            return Line("forecasts", "not available for this model")
        numbers, ids = self._subject.encoder.number_tokens(), self._prompt.ids
        context = self._prompt.positions(2 * min(_FORECAST_T, self._prompt.n // 2 - 1))
        forecaster = Forecaster(self._probe, numbers)
        [walk] = forecaster.choose_walks(ids, [context])
        found = forecaster.log_probabilities(ids, [context])[context]
        likeliest = np.argsort(found)[-3:]
        error = max(abs(found[v] - self._plain_log_probability(ids[:context], numbers[v])) for v in likeliest)
        what = f"log-probabilities, taken {walk.__name__.replace('_', ' ')}, against plain passes"
        return self._judged("forecasts", what, error, self._limits.log_probability)

    def _plain_log_probability(self, context: list[int], tokens: tuple[int, ...]) -> float:
        prefixes = [tokens[:depth] for depth in range(len(tokens))]
        [logits] = afresh(self._exact, context, [len(context)], prefixes)
        return float(logits.log_softmax(-1)[range(len(tokens)), tokens].sum())

    def _lead(self) -> Line:
        lead = self._subject.lead
        share = hub_share(self._network, self._subject.probe_prompt(lead), self._probe.layers)
        fix = "Try another --lead." if self._subject.model.bos == "auto" else "Try --bos auto."
        finding = f"{lead.text!r}, with a hub share of {share:.2f} (limit {HUB_LIMIT})"
        return Line("lead", finding, share <= HUB_LIMIT, fix)

    def _tokens(self) -> Line:
        if self._refusal:
            return Line("tokens", self._refusal)
        counts = [len(tokens) for tokens in self._subject.encoder.number_tokens()]
        return Line("tokens", f"{np.mean(counts):.3g} a number on average, and at most {max(counts)}")

    def _judged(self, topic: str, what: str, error: float, limit: float) -> Line:
        return Line(topic, f"off by {error:.2g} (limit {limit:g}): {what}", bool(error <= limit), self._fix)

    def _capture(self, network: Network, prompt: Prompt) -> list[Layer]:
        return layers_of(network, prompt, Wanted(self._probe.layers, arrays=self._arrays))


def _diagnostics(layer: Layer) -> tuple[float, float]:
    """The Fiedler value and HFER, as `compute` finds them."""
    weights = graph.symmetrize(layer.attention)
    energies = spectra.modal_spectrum(weights, layer.hidden)[1]
    return spectra.low_spectrum(weights)[1], graph.high_frequency_ratio(energies) or 0.0


def _slow_diagnostics(layer: Layer) -> tuple[float, float]:
    weights = graph.symmetrize(layer.attention)
    energies = spectra.dense_modal_spectrum(weights, layer.hidden)[1]
    second = np.linalg.eigvalsh(graph.normalized_adjacency(weights).astype(np.float64))[-2]
    return 1 - second, graph.high_frequency_ratio(energies) or 0.0
