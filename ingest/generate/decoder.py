"""Decoding a batch of answers, so that each is what its prompt would get alone.

Transformers runs the loop and keeps the cache. The tokens are chosen here, for two reasons. Each answer draws
from a random stream of its own. And a batch rounds otherwise than a single prompt does, so a near tie between
two tokens is settled by a plain pass, which is the same in every batch.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from attnlake.ingest.generate.answer import Answer
from attnlake.ingest.model import probe
from attnlake.ingest.model.network import Network
from attnlake.ingest.model.transfer import to_device
from attnlake.store.definitions.records import Decoding

_LEAST_MARGIN, _MARGIN_OVER_ERROR = 1e-3, 10
_TRIED_STEPS = 4

log = logging.getLogger("attnlake")

Choose = Callable[[Tensor], list[int]]
"""A function that takes a step's logits, as (prompt, vocabulary), and returns each prompt's next token."""


@dataclass(frozen=True)
class Decoder:
    """A way of decoding that a model has been seen to allow."""

    network: Network
    uses_cache: bool
    margin: float = 0.0
    """The least gap between two logits that a batch's rounding cannot undo, or 0 if there are no batches."""

    @classmethod
    def of(cls, network: Network) -> "Decoder":
        """Return the quickest way whose logits agree with those of plain passes."""
        if network.is_hooked:  # A hook may count positions.
            return cls(network, uses_cache=False)
        # In 16 bits, a batch's rounding is as large as the usual gap between the two likeliest tokens.
        if network.dtype == "float32" and network.shared_positions:
            for way in (network, replace(network, attention_path="general")):
                if (error := cls(way, uses_cache=True)._error(prompts=3)) < probe.tolerance(way):
                    return cls(way, True, max(_LEAST_MARGIN, _MARGIN_OVER_ERROR * error))
        log.info("%s answers one prompt at a time, since a batch may give it other answers.", network.name)
        error = cls(probe.in_float32(network), uses_cache=True)._error(prompts=1)
        return cls(network, uses_cache=error < probe.COARSE_ROUNDING)

    def write(
        self,
        answers: Sequence[Answer],
        decoding: Decoding,
        seeds: Sequence[int],
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        """Write the answers, and call `on_end` as each ends. `seeds` seeds each one's own random stream."""
        longest = self.network.shared_positions - decoding.max_tokens if self.margin else 0
        together = [place for place, answer in enumerate(answers) if len(answer.prompt) <= longest]
        alone = [[place] for place in range(len(answers)) if place not in together]
        for places in filter(None, [together, *alone]):
            streams = [np.random.default_rng(seeds[place]) for place in places]
            margin = self.margin if places is together else 0.0
            self._write_batch([answers[place] for place in places], decoding, streams, margin, on_end)

    def _write_batch(
        self,
        answers: list[Answer],
        decoding: Decoding,
        streams: list[np.random.Generator],
        margin: float,
        on_end: Callable[[], None],
    ) -> None:
        def choose(logits: Tensor) -> list[int]:
            rows = [row for row, answer in enumerate(answers) if not answer.ended]
            noise = _noise([streams[row] for row in rows], decoding.temperature, logits)
            scores = logits[rows] + noise
            first, second = scores.topk(2).values.cpu().T
            if (first - second).isnan().any():
                raise self.network.not_finite("its logits")
            chosen = [0] * len(answers)
            for place, (row, token) in enumerate(zip(rows, scores.argmax(-1).tolist(), strict=True)):
                if first[place] - second[place] < margin:
                    ids = answers[row].prompt + answers[row].tokens
                    token = int(
                        (self.network.run(ids, [len(ids) - 1]).logits[0] + noise[place].cpu()).argmax()
                    )
                chosen[row] = token
                answers[row].add(token)
                if answers[row].ended:
                    on_end()
            return chosen

        prompts = [answer.prompt for answer in answers]
        self._decode(prompts, decoding.max_tokens, choose, lambda: all(answer.ended for answer in answers))

    def _decode(
        self, prompts: list[list[int]], steps: int, choose: Choose, is_done: Callable[[], bool]
    ) -> None:
        def force(_: Tensor, logits: Tensor) -> Tensor:
            if is_done():  # On MPS, transformers takes one more step before it stops.
                return logits
            tokens = to_device(torch.tensor(choose(logits)), logits.device)
            return torch.zeros_like(logits).scatter_(1, tokens[:, None], 1)

        def stop(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.full((len(ids),), is_done(), device=ids.device)

        config = GenerationConfig(max_new_tokens=steps, do_sample=False, use_cache=self.uses_cache)
        self.network.generate(
            prompts,
            config,
            logits_processor=LogitsProcessorList([force]),
            stopping_criteria=StoppingCriteriaList([stop]),
        )

    def _error(self, prompts: int) -> float:
        """Return how far this way of decoding moves any log-probability, on prompts of unlike lengths."""
        ids = probe.probe_ids(self.network)
        start, rest = ids[:-_TRIED_STEPS], ids[-_TRIED_STEPS:]
        batch, seen = [start, start[::-2], start[::5]][:prompts], []

        def choose(logits: Tensor) -> list[int]:
            seen.append(logits.cpu().log_softmax(-1))
            return [rest[len(seen) - 1]] * prompts

        with probe.tolerating_failure("Decoding", self.network):
            self._decode(batch, _TRIED_STEPS, choose, lambda: False)
            errors = []
            for own, found in zip(batch, torch.stack(seen, 1), strict=True):
                places = list(range(len(own) - 1, len(own) - 1 + _TRIED_STEPS))
                plain = self.network.run(own + rest, places).logits.log_softmax(-1)
                errors.append((found - plain).masked_fill(found == plain, 0).abs().max())
            return float(torch.stack(errors).max().nan_to_num(torch.inf))
        return np.inf


def _noise(streams: list[np.random.Generator], temperature: float, logits: Tensor) -> Tensor:
    """Return Gumbel noise from each stream. The largest of the logits plus this noise is a sampled token."""
    if not temperature:
        return logits.new_zeros(len(streams), 1)
    draws = np.stack([stream.standard_exponential(logits.shape[1], np.float32) for stream in streams])
    return -temperature * to_device(torch.from_numpy(draws), logits.device).clamp(min=1e-12).log()


def end_tokens(network: Network, tokenizer: Any) -> set[int]:
    """Return every token that the checkpoint's settings, or its tokenizer, name as an end of text."""
    model = network.model
    settings = model.generation_config, model.config, model.config.get_text_config(), tokenizer
    named = [getattr(each, "eos_token_id", None) for each in settings]
    return {int(token) for tokens in named if tokens is not None for token in np.ravel(tokens)}
