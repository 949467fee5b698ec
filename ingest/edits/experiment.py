"""Measuring how edits change a model's predictions of one prompt's scored nodes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from attnlake.compute.spectral import fourier, graph
from attnlake.compute.spectral.graph import Doubles, Floats
from attnlake.ingest.capture.forward_pass import CaptureRequest, layers_of
from attnlake.ingest.edits.kinds import Edit, Layers
from attnlake.ingest.edits.scored_prompt import ScoredPrompt
from attnlake.ingest.edits.shortcuts import EditShortcuts
from attnlake.ingest.edits.site import Site
from attnlake.ingest.forecast.forecaster import Forecaster
from attnlake.ingest.inputs.sample import STATE_RANGE
from attnlake.ingest.model import surgery
from attnlake.ingest.model.network import Network
from attnlake.store.definitions import kinds
from attnlake.store.definitions.settings import Pool


@dataclass(frozen=True)
class Effect:
    """The measures of one edited pass, as the table `effects` defines them."""

    logprob_change: float | None
    kl: float
    size: float | None
    error_change: float | None


class Experiment:
    """The edited and unedited passes over one prompt. All run the same way, so a null edit has no effect."""

    def __init__(
        self, network: Network, scored_prompt: ScoredPrompt, pool: Pool, edits: Sequence[tuple[Edit, Layers]]
    ) -> None:
        """Run the unedited prompt. `edits` lists every edit that is to come, with its layers."""
        self._scored_prompt, self._prompt, self._pool = scored_prompt, scored_prompt.prompt, pool
        self._ids, self._first_scored = self._prompt.ids, scored_prompt.first_scored
        self._forecaster = network.once(Forecaster, scored_prompt.numbers) if scored_prompt.numbers else None
        self._context_graph = lru_cache(1)(self._graph_of)
        graphs = sorted({layer for edit, layers in edits if edit.edits_context for layer in layers})
        # A graph that held the scored nodes would leak them into the context.
        captured = (
            layers_of(network, scored_prompt.context, CaptureRequest(tuple(graphs), pool)) if graphs else []
        )
        self._context = {layer.number: layer for layer in captured}
        shortcuts = network.once(EditShortcuts)
        self._network = shortcuts.network_for(self._ids, scored_prompt.first_edited)
        with surgery.recording(self._network) as outputs:
            self._unedited = self._log_probabilities()
        self._outputs = outputs if shortcuts.can_replay else []
        self._unedited_error = self._error() if self._forecaster else 0.0

    def effect(self, edit: Edit, layers: Layers) -> Effect:
        # With several layers a control changes what later layers would cut, so it is told the edit's sizes.
        copies_sizes = edit.cuts_edges and edit.control and len(layers) > 1
        to_match = self._edited(replace(edit, control=None), layers, {})[1] if copies_sizes else {}
        logs, sizes = self._edited(edit, layers, to_match)
        error_change = None
        if self._forecaster and not edit.cuts_edges:
            with self._editing(edit, layers, {}):
                error_change = self._error() - self._unedited_error
        by_layer = [torch.cat([each.flatten() for each in own]) for own in sizes.values() if own]
        mean_sizes = [float(layer_sizes.cpu().double().mean()) for layer_sizes in by_layer]
        divergences = (self._unedited.exp() * (self._unedited - logs)).nan_to_num(posinf=torch.inf).sum(-1)
        return Effect(
            logprob_change=self._mean_change(logs),
            kl=max(0.0, float(divergences.double().mean())),
            size=float(np.mean(mean_sizes)) if mean_sizes else None,
            error_change=error_change,
        )

    def _edited(
        self, edit: Edit, layers: Layers, to_match: dict[int, list[Tensor]]
    ) -> tuple[Tensor, dict[int, list[Tensor]]]:
        """Run an edited pass, and return its log-probabilities and the sizes of the change in each layer."""
        is_unused = edit.replaces_output and self._scored_prompt.first_edited == 0
        below = self._outputs[: layers[0] if is_unused else layers[0] - 1]
        with self._editing(edit, layers, to_match) as sites, surgery.replaying(self._network, below):
            return self._log_probabilities(f" after {edit.text}"), {site.layer: site.sizes for site in sites}

    @contextmanager
    def _editing(self, edit: Edit, layers: Layers, to_match: dict[int, list[Tensor]]) -> Iterator[list[Site]]:
        with ExitStack() as undo:
            cached = undo.enter_context(surgery.counting_cached(self._network))
            sites = []
            for layer in layers:
                matched = iter(to_match[layer]) if to_match else None
                site = Site(
                    self._network,
                    layer,
                    edit.text,
                    self._scored_prompt,
                    self._pool,
                    cached,
                    self._context_graph,
                    matched,
                )
                if edit.needs_attention and layer not in self._network.heads:
                    raise site.refusal(f"layer {layer} shows no attention")
                undo.enter_context(edit.apply(site))
                sites.append(site)
            yield sites

    def _log_probabilities(self, when: str = "") -> Tensor:
        """Run a pass, and return the whole vocabulary's log-probabilities in each scored token's place."""
        logits = self._network.run(self._ids, list(range(self._first_scored - 1, len(self._ids) - 1))).logits
        logs = logits.log_softmax(-1)
        if logs.isnan().any():
            raise self._network.not_finite(f"its logits{when}")
        return logs

    def _mean_change(self, logs: Tensor) -> float | None:
        """Return the mean change in log-probability over the scored nodes, apart from separators."""
        prompt, tokens = self._prompt, self._ids[self._first_scored :]
        places = range(len(tokens))
        changes = (logs[places, tokens].double() - self._unedited[places, tokens]).numpy()
        nodes = prompt.node_of_tokens[self._first_scored :]
        counts = np.full(len(nodes), True) if prompt.channels == kinds.NO_CHANNELS else nodes % 2 == 0
        return float(changes[counts].sum() / len(set(nodes[counts]))) if counts.any() else None

    def _error(self) -> float:
        """Return the paper's extrapolation error, for the forecast of the first scored state."""
        assert self._forecaster
        context = self._scored_prompt.scored.context
        prompt, node = self._prompt, context + context % 2
        length = prompt.positions(node)
        logs = self._forecaster.log_probabilities(self._ids, [length], self._network)[length]
        expected = np.exp(logs - np.logaddexp.reduce(logs)) @ np.arange(len(logs))
        return float(abs(expected - int(prompt.labels[node])) / STATE_RANGE)

    def _graph_of(self, layer: int) -> tuple[Doubles, Floats]:
        captured = self._context[layer]
        return fourier.fourier_basis(graph.symmetrize(captured.attention))[1], captured.hidden
