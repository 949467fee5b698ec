"""The comparisons that tell whether a running model gives right numbers.

`attnlake check` prints them, and an ingest needs them to pass before it chooses 16 bits by itself.
"""

from dataclasses import dataclass, replace

import numpy as np

from attnlake.compute.spectral import graph, spectra
from attnlake.ingest.capture.forward_pass import CaptureRequest, layers_of
from attnlake.ingest.forecast.forecaster import Forecaster, by_plain_passes
from attnlake.ingest.inputs import families
from attnlake.ingest.model import probe
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.model.network import Network
from attnlake.ingest.study.options import CaptureOptions
from attnlake.ingest.tokens.encoder import NumberTokens
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.arrays import Layer
from attnlake.store.errors import AttnlakeError

_NODES = 100
"""The length of the prompt, if the model has positions enough."""
_FORECAST_T = 20


@dataclass(frozen=True)
class ErrorLimits:
    """The largest errors that a dtype is allowed to make."""

    attention: float
    """The limit for attention, in total variation."""
    diagnostics: float
    """The limit for the means over layers of the Fiedler value and of HFER."""
    log_probability: float


_FLOAT32, _NARROW = ErrorLimits(2e-3, 1e-4, 2e-3), ErrorLimits(0.1, 0.01, 0.5)


@dataclass(frozen=True)
class CheckLine:
    """One line of what `attnlake check` prints."""

    topic: str
    finding: str
    passed: bool | None = None
    """The verdict, or None if the line is only for information."""
    fix: str = ""


@dataclass(frozen=True)
class CheckInput:
    """The prompt and the numbers on which a model is examined."""

    prompt: Prompt
    numbers: NumberTokens
    """The tokens of each of 000…999. It is empty if the tokenizer is unfit for numbers."""
    refusal: str | None = None
    """The reason that the tokenizer is unfit for numbers, if it is."""

    @classmethod
    def for_model(cls, model: ChosenModel) -> "CheckInput":
        sample, refusal = families.generate(families.choose(["logistic-3.9"], {})[0], 0), None
        try:
            prompt, numbers = model.prompt(sample, _NODES), model.encoder.number_tokens()
        except AttnlakeError as error:  # Such a model still reads text.
            prompt, numbers, refusal = model.trial_prompt(model.lead), (), str(error)
        n = min(_NODES, prompt.nodes_within(model.architecture.positions))
        return cls(prompt.prefix(n), numbers, refusal)


class Examination:
    """A running model's results on one prompt, compared with those of slower and more exact methods."""

    def __init__(self, network: Network, given: CheckInput) -> None:
        self._network, self._prompt, self._numbers = network, given.prompt, given.numbers
        self._exact = probe.in_float32(network)
        narrow = self._network.dtype != "float32"
        self._limits = _NARROW if narrow else _FLOAT32
        self._fix = "Pass --dtype float32." if narrow else "Try another --device, or other library versions."

    @property
    def has_float32_reference(self) -> bool:
        """Return whether rounding can be measured. Some quantized models' kernels take only 16 bits."""
        return self._exact.dtype == "float32"

    def capture(self) -> list[Layer]:
        """Return the prompt's layers, as an ingest would capture them."""
        return self._capture(self._network, self._prompt)

    def lines(self, layers: list[Layer]) -> list[CheckLine]:
        """Return the verdicts on the captured layers and on a forecast."""
        return [self._attention(), self._diagnostics(layers), self._prefixes(layers), self._forecasts()]

    def _attention(self) -> CheckLine:
        ids = self._prompt.ids
        reference = probe.ObservedAttention.of(replace(self._exact, attention_path="general"), ids)
        error = probe.ObservedAttention.of(self._network, ids).distance(reference)
        what = f"the worst layer against {self._exact.dtype} eager attention"
        return self._judged("attention", what, error, self._limits.attention)

    def _diagnostics(self, layers: list[Layer]) -> CheckLine:
        ours = np.mean([_diagnostics(layer) for layer in layers], axis=0)
        exact = self._capture(self._exact, self._prompt) if self._exact.widened else layers
        slow = np.mean([_slow_diagnostics(layer) for layer in exact], axis=0)
        what = f"Fiedler value {ours[0]:.4f} and HFER {ours[1]:.4f} against a {self._exact.dtype} pass"
        return self._judged("diagnostics", what, np.abs(ours - slow).max(), self._limits.diagnostics)

    def _prefixes(self, layers: list[Layer]) -> CheckLine:
        if len(self._prompt.ids) > self._network.shared_positions:
            return CheckLine("prefixes", "not shared: each n takes a pass of its own", passed=True)
        n = self._prompt.n // 2
        pairs = zip(layers, self._capture(self._network, self._prompt.prefix(n)), strict=True)
        error = max(np.abs(a.attention[:n, :n] - b.attention).sum(axis=1).mean() / 2 for a, b in pairs)
        what = "the worst layer against a pass of its own"
        return self._judged("prefixes", what, error, self._limits.attention)

    def _forecasts(self) -> CheckLine:
        if not self._numbers or self._network.model.get_output_embeddings() is None:
            return CheckLine("forecasts", "not available for this model")
        numbers, ids = self._numbers, self._prompt.ids
        context = self._prompt.positions(2 * min(_FORECAST_T, self._prompt.n // 2 - 1))
        forecaster = Forecaster(self._network, numbers)
        [method] = forecaster.choose_methods(ids, [context])
        found = forecaster.log_probabilities(ids, [context])[context]
        likeliest = np.argsort(found)[-3:]
        error = max(abs(found[v] - self._plain_log_probability(ids[:context], numbers[v])) for v in likeliest)
        what = f"log-probabilities, taken {method.__name__.replace('_', ' ')}, against plain passes"
        return self._judged("forecasts", what, error, self._limits.log_probability)

    def _plain_log_probability(self, context: list[int], tokens: tuple[int, ...]) -> float:
        prefixes = [tokens[:depth] for depth in range(len(tokens))]
        [logits] = by_plain_passes(self._exact, context, [len(context)], prefixes)
        return float(logits.log_softmax(-1)[range(len(tokens)), tokens].sum())

    def _judged(self, topic: str, what: str, error: float, limit: float) -> CheckLine:
        return CheckLine(
            topic, f"off by {error:.2g} (limit {limit:g}): {what}", bool(error <= limit), self._fix
        )

    def _capture(self, network: Network, prompt: Prompt) -> list[Layer]:
        return layers_of(
            network, prompt, CaptureRequest(self._network.layers, arrays=CaptureOptions().arrays)
        )


def _diagnostics(layer: Layer) -> tuple[float, float]:
    """Return the Fiedler value and HFER, computed as `compute` does."""
    weights = graph.symmetrize(layer.attention)
    energies = spectra.modal_spectrum(weights, layer.hidden)[1]
    return spectra.low_spectrum(weights)[1], graph.high_frequency_ratio(energies) or 0.0


def _slow_diagnostics(layer: Layer) -> tuple[float, float]:
    weights = graph.symmetrize(layer.attention)
    energies = spectra.dense_modal_spectrum(weights, layer.hidden)[1]
    second = np.linalg.eigvalsh(graph.normalized_adjacency(weights).astype(np.float64))[-2]
    return 1 - second, graph.high_frequency_ratio(energies) or 0.0
