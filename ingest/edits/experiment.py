"""Measuring how edits change a model's predictions of one prompt's scored nodes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attnlake.compute.spectral import fourier, graph
from attnlake.compute.spectral.graph import Doubles, Floats
from attnlake.ingest.capture.forward_pass import CaptureRequest, layers_of
from attnlake.ingest.edits import hooks
from attnlake.ingest.edits.activation import Activation
from attnlake.ingest.edits.hooks import LayerHooks
from attnlake.ingest.edits.passes import EditedPass
from attnlake.ingest.edits.scored_prompt import ScoredPrompt
from attnlake.ingest.edits.shortcuts import EditShortcuts, ResumingNetwork, batching
from attnlake.ingest.edits.site import Site
from attnlake.ingest.forecast.forecaster import Forecaster
from attnlake.ingest.inputs.sample import STATE_RANGE
from attnlake.ingest.model import surgery
from attnlake.ingest.model.network import Network
from attnlake.store.definitions import kinds
from attnlake.store.definitions.settings import Pool

_Sizes = dict[int, list[Tensor]]
"""The sizes of the changes that an edit made in each layer."""


@dataclass(frozen=True)
class Effect:
    """The measures of one edited pass, as the tables of edits define them."""

    logprob_change: float | None
    kl: float
    size: float | None
    error_change: float | None
    logit_diff: float | None
    logit_diff_change: float | None
    donor_logit_diff: float | None


class Experiment:
    """The edited and unedited passes over one prompt. All run the same way, so a null edit has no effect."""

    def __init__(
        self, network: Network, scored_prompt: ScoredPrompt, pool: Pool, passes: Sequence[EditedPass]
    ) -> None:
        self._scored_prompt, self._prompt, self._pool = scored_prompt, scored_prompt.prompt, pool
        self._ids, self._passes = self._prompt.ids, sorted(passes, key=lambda edited: edited.layers)
        self._forecaster = network.once(Forecaster, scored_prompt.numbers) if scored_prompt.numbers else None
        self._context_graph = lru_cache(1)(self._graph_of)
        graphs = sorted({layer for edited in passes if edited.edit.edits_context for layer in edited.layers})
        # A graph that held the scored nodes would leak them into the context.
        captured = (
            layers_of(network, scored_prompt.context, CaptureRequest(tuple(graphs), pool)) if graphs else []
        )
        self._context = {layer.number: layer for layer in captured}
        self._shortcuts, self._plain_network = network.once(EditShortcuts), network
        start = min(edited.first_needed(scored_prompt) for edited in passes)
        donor = scored_prompt.donor
        has_donors_start = donor is not None and donor.ids[:start] == self._ids[:start]
        self._reading = self._shortcuts.reading(self._ids, start, is_cut=has_donors_start)
        self._donor_cache: Any = None
        self._donated: dict[Activation, Tensor] = {}
        self._donor_logit_diff: float | None = None
        self._unedited_error = self._error() if self._forecaster else 0.0

    def effects(self) -> Iterator[tuple[EditedPass, Effect]]:
        """Run the passes, as many at once as the prompt and the model allow, and yield each one's effect."""
        joinable = [edited for edited in self._passes if not edited.edit.has_size]
        batches = self._shortcuts.batches(self._reading, self._scored_prompt, joinable)
        for batch in [*batches, *([edited] for edited in self._passes if edited.edit.has_size)]:
            self._run_donor(batch)
            yield from self._together(batch) if len(batch) > 1 else [(batch[0], self._alone(batch[0]))]

    @cached_property
    def _network(self) -> Network:
        """Return the network of the edited passes. With a donor, it is first asked for after the donor's."""
        if not self._reading.start:
            return self._plain_network
        return ResumingNetwork.after(self._plain_network, self._ids[: self._reading.start], self._donor_cache)

    def _together(self, batch: list[EditedPass]) -> list[tuple[EditedPass, Effect]]:
        """Run a batch whose first row is unedited. Each edit's row forks from it at the edit's layer."""
        replaying, places = self._replaying(batch[0].layers[0] - 1), self._scored_prompt.predicting
        forks = Counter(edited.layers[0] for edited in batch)
        with (
            batching(self._network, forks, last_tokens=len(self._ids) - places[0]),
            self._editing(dict(enumerate(batch, 1)), {}),
            replaying,
        ):
            logits = self._network.run(self._ids, places).logits
        unedited, *rows = map(self._log_probabilities, logits.split(len(places)), [None, *batch])
        pairs = zip(batch, rows, strict=True)
        return [(edited, self._effect(edited, logs, unedited, {})) for edited, logs in pairs]

    def _alone(self, edited: EditedPass) -> Effect:
        edit = edited.edit
        to_match: _Sizes = {}
        unedited, _ = self._unedited
        # With several layers a control changes what later layers would cut, so it is told the edit's sizes.
        if edit.cuts_edges and edit.control and len(edited.layers) > 1:
            _, to_match = self._edited(replace(edited, edit=replace(edit, control=None)), {})
        logs, sizes = self._edited(edited, to_match)
        return self._effect(edited, logs, unedited, sizes)

    def _edited(self, edited: EditedPass, to_match: _Sizes) -> tuple[Tensor, _Sizes]:
        """Run an edited pass, and return its log-probabilities and the sizes of the change in each layer."""
        is_whole = not edited.nodes.numbers and edited.first_edited(self._scored_prompt) == 0
        is_unused = edited.edit.replaces_output and is_whole
        replaying = self._replaying(edited.layers[0] if is_unused else edited.layers[0] - 1)
        with self._editing({None: edited}, to_match) as sites, replaying:
            logits = self._network.run(self._ids, self._scored_prompt.predicting).logits
        return self._log_probabilities(logits, edited), {site.layer: site.sizes for site in sites}

    @cached_property
    def _unedited(self) -> tuple[Tensor, list[Any]]:
        """Return the unedited log-probabilities, and the output of each block."""
        with surgery.recording(self._network) as outputs:
            logits = self._network.run(self._ids, self._scored_prompt.predicting).logits
        return self._log_probabilities(logits), outputs

    def _replaying(self, layers: int) -> surgery.Surgery:
        """Return a context in which the first layers are not run again. Call this before any edit is made."""
        outputs = self._unedited[1][:layers] if layers and self._shortcuts.can_replay(self._reading) else []
        return surgery.replaying(self._network, outputs)

    def _run_donor(self, batch: list[EditedPass]) -> None:
        """Record what the batch needs of the donor. Only patterns are too large to keep for all passes."""
        donor, places = self._scored_prompt.donor, self._scored_prompt.predicting
        if donor is None or _donated(batch).keys() <= self._donated.keys():
            return
        small = {each: text for each, text in _donated(self._passes).items() if each.kind != "pattern"}
        with hooks.recording(self._plain_network, small | _donated(batch), donor) as self._donated:
            output = self._plain_network.run(donor.ids, places, use_cache=self._reading.is_cut)
        self._donor_cache = output.cache if self._reading.is_cut else None
        self._donor_logit_diff = self._logit_diff(self._log_probabilities(output.logits))

    @contextmanager
    def _editing(self, rows: dict[int | None, EditedPass], to_match: _Sizes) -> Iterator[list[Site]]:
        """Make each edit in its row of a batch, or under the row None in a pass of its own."""
        with ExitStack() as undo:
            cached = undo.enter_context(surgery.counting_cached(self._network))
            sites = []
            for row, edited in rows.items():
                for layer in edited.layers:
                    site = Site(
                        LayerHooks(self._network, layer, edited.edit.text),
                        self._scored_prompt,
                        edited.first_edited(self._scored_prompt),
                        edited.nodes.numbers,
                        self._pool,
                        cached,
                        self._context_graph,
                        self._donated,
                        row,
                        iter(to_match[layer]) if to_match else None,
                    )
                    if edited.edit.needs_attention and layer not in self._network.heads:
                        raise site.hooks.refusal(f"layer {layer} shows no attention")
                    undo.enter_context(edited.edit.apply(site))
                    sites.append(site)
            yield sites

    def _log_probabilities(self, logits: Tensor, edited: EditedPass | None = None) -> Tensor:
        """Return the whole vocabulary's log-probabilities in each scored token's place."""
        logs = logits.log_softmax(-1)
        if logs[:, 0].isnan().any():  # One logit that is not a number spoils its whole row.
            raise self._network.not_finite(f"its logits after {edited.edit.text}" if edited else "its logits")
        return logs

    def _effect(self, edited: EditedPass, logs: Tensor, unedited: Tensor, sizes: _Sizes) -> Effect:
        error_change = None
        if self._forecaster and not edited.edit.cuts_edges:
            with self._editing({None: edited}, {}):
                error_change = self._error() - self._unedited_error
        by_layer = [torch.cat([each.flatten() for each in own]) for own in sizes.values() if own]
        mean_sizes = [float(layer_sizes.cpu().double().mean()) for layer_sizes in by_layer]
        divergences = (unedited.exp() * (unedited - logs)).nan_to_num(posinf=torch.inf).sum(-1)
        after, before = self._logit_diff(logs), self._logit_diff(unedited)
        # A donor that is the same prompt must not differ from it by rounding, which `restored` divides by.
        is_own_donor = self._scored_prompt.donor and self._scored_prompt.donor.ids == self._ids
        return Effect(
            logprob_change=self._mean_change(logs, unedited),
            kl=max(0.0, float(divergences.double().mean())),
            size=float(np.mean(mean_sizes)) if mean_sizes else None,
            error_change=error_change,
            logit_diff=after,
            logit_diff_change=None if after is None or before is None else after - before,
            donor_logit_diff=before if is_own_donor else self._donor_logit_diff,
        )

    def _logit_diff(self, logs: Tensor) -> float | None:
        answers = self._scored_prompt.answers
        return float(logs[0, answers.right]) - float(logs[0, answers.wrong]) if answers else None

    def _mean_change(self, logs: Tensor, unedited: Tensor) -> float | None:
        """Return the mean change in log-probability over the scored nodes, apart from separators."""
        prompt, tokens = self._prompt, self._scored_prompt.targets
        places = range(len(tokens))
        changes = logs.numpy()[places, tokens].astype(float) - unedited.numpy()[places, tokens]
        if prompt.channels == kinds.NO_CHANNELS:
            return float(changes.mean())
        nodes = prompt.node_of_tokens[self._scored_prompt.first_scored :]
        counts = nodes % 2 == 0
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


def _donated(passes: Sequence[EditedPass]) -> dict[Activation, str]:
    """Return what the passes need of the donor, each with the text of an edit that needs it."""
    return {
        activation: edited.edit.text
        for edited in passes
        for layer in edited.layers
        for activation in edited.edit.donated(layer)
    }
