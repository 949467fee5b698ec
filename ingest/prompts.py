"""From a sample to tokens, and which tokens make each node."""

import copy
import functools
import hashlib
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.ingest.inputs.sample import States
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Capture
from attnlake.store.errors import AttnlakeError


@dataclass(frozen=True)
class Prompt:
    lead: tuple[int, ...]
    """The tokens before the first node."""
    tokens: NDArray[np.int64]
    ends: NDArray[np.int64]
    """For each node, the number of tokens up to and including its last."""
    labels: tuple[str, ...]
    channels: int
    """Numbers in a state."""

    @classmethod
    def of(cls, capture: Capture, nodes: pl.DataFrame) -> "Prompt":
        tokens = np.concatenate(nodes["tokens"].to_list()).astype(np.int64)
        ends = nodes["tokens"].list.len().cum_sum().to_numpy().astype(np.int64)
        return cls(capture.lead, tokens, ends, tuple(nodes["text"]), capture.channels)

    @property
    def n(self) -> int:
        return len(self.ends)

    @property
    def ids(self) -> list[int]:
        return [*self.lead, *self.tokens.tolist()]

    def positions(self, n: int) -> int:
        """How many tokens the first n nodes take, the lead included."""
        return len(self.lead) + int(self.ends[n - 1])

    def nodes_within(self, positions: int) -> int:
        return int(np.searchsorted(self.ends, positions - len(self.lead), side="right"))

    def prefix(self, n: int) -> "Prompt":
        return Prompt(
            self.lead, self.tokens[: self.ends[n - 1]], self.ends[:n], self.labels[:n], self.channels
        )

    @functools.cached_property
    def prefix_ids(self) -> list[str]:
        """For each node, a hash of the prompt up to it: its tokens, and how they are grouped and meant."""
        running, ids = hashlib.sha256(repr((self.channels, self.lead)).encode()), []
        for group in self.groups:
            running.update(repr(group).encode())
            ids.append(running.hexdigest()[:20])
        return ids

    @property
    def groups(self) -> list[list[int]]:
        """Each node's tokens."""
        tokens = self.tokens.tolist()
        return [tokens[start:end] for start, end in itertools.pairwise([0, *self.ends.tolist()])]

    def nodes(self) -> pl.DataFrame:
        places = range(self.n)
        columns: dict[str, Any] = {
            "node": np.arange(1, self.n + 1),
            "text": self.labels,
            "prompt_id": self.prefix_ids,
        }
        columns["tokens"] = pl.Series(self.groups, dtype=pl.List(pl.Int64))
        if self.channels == kinds.NO_CHANNELS:
            return pl.DataFrame(columns | {"kind": "token", "t": None, "channel": None, "state": None})
        numbers = np.arange(self.n) // 2
        return pl.DataFrame(
            {
                **columns,
                "kind": ["separator" if place % 2 else "number" for place in places],
                "t": numbers // self.channels + 1,
                "channel": numbers % self.channels + 1,
                "state": [None if place % 2 else int(self.labels[place]) for place in places],
            }
        )


class Encoder:
    """A tokenizer, used so that nodes are either aligned with tokens or refused."""

    def __init__(self, tokenizer: Any, lead: tuple[int, ...]) -> None:
        self._tokenizer = tokenizer
        self._spelling = functools.cache(self._spell)
        self.lead = lead

    def encode(self, data: States | str) -> Prompt:
        return self._text(data) if isinstance(data, str) else self._numbers(data)

    def number_tokens(self) -> list[tuple[int, ...]]:
        """The tokens of each of 000…999 where it follows a comma."""
        prompt = self._numbers(np.arange(-1, 1000).clip(0)[:, None])
        return [tuple(group) for group in prompt.groups[2::2]]

    def tokens_as_nodes(self, text: str) -> Prompt:
        """With no labels, and so with any tokenizer."""
        tokens = np.array(_tokenize(self._tokenizer, text)["input_ids"], np.int64)
        return Prompt(
            self.lead, tokens, np.arange(1, len(tokens) + 1), ("",) * len(tokens), kinds.NO_CHANNELS
        )

    @functools.cached_property
    def _untrimmed(self) -> Any:
        """The tokenizer without its last step, which may trim the spaces out of each token's offsets."""
        tokenizer = copy.deepcopy(self._tokenizer)
        tokenizer.backend_tokenizer.post_processor = None
        return tokenizer

    def _spell(self, token: int) -> str:
        piece = self._tokenizer.convert_ids_to_tokens(token)
        return str(self._tokenizer.convert_tokens_to_string([piece])).strip()

    def _numbers(self, states: States) -> Prompt:
        """Aligned by spelling the tokens out, which needs no offsets and shows up any unknown token."""
        channels = states.shape[1]
        separators = [","] * (channels - 1) + [";" if channels > 1 else ","]
        pairs = zip(states.ravel(), itertools.cycle(separators))
        labels = tuple(label for state, separator in pairs for label in (f"{state:03d}", separator))
        tokens = _tokenize(self._tokenizer, "".join(labels))["input_ids"]
        ends: list[int] = []
        spelled = ""
        for count, token in enumerate(tokens, 1):
            spelled += self._spelling(token)  # A leading `▁` spells nothing, and so joins the first node.
            label = labels[min(len(ends), len(labels) - 1)]
            if not label.startswith(spelled):
                break
            if spelled == label:
                ends.append(count)
                spelled = ""
        if len(ends) != len(labels):
            raise AttnlakeError(
                f"The tokenizer gives {spelled!r} where node {len(ends) + 1} should be "
                f"{labels[min(len(ends), len(labels) - 1)]!r}, so numbers and separators cannot be told "
                "apart. Use a model whose tokens do not span them, or ingest the sequence with --text."
            )
        return Prompt(self.lead, np.array(tokens, np.int64), np.array(ends, np.int64), labels, channels)

    def _text(self, text: str) -> Prompt:
        if not self._tokenizer.is_fast:
            raise AttnlakeError("Text needs a tokenizer that gives offsets. Use one with a tokenizer.json.")
        encoding = _tokenize(self._untrimmed, text, return_offsets_mapping=True)
        spans, labels, done = encoding["offset_mapping"], [], 0
        for (start, end), (following, _) in zip(spans, [*spans[1:], (len(text), 0)], strict=False):
            end = end if end > start else following  # Some tokenizers give every token no width.
            # The tokens that share one character, such as the bytes of an emoji, each show all of it.
            labels.append(text[min(start, done) : end] or text[start : start + 1])
            done = end
        tokens = np.array(encoding["input_ids"], np.int64)
        return Prompt(self.lead, tokens, np.arange(1, len(tokens) + 1), tuple(labels), kinds.NO_CHANNELS)


def _tokenize(tokenizer: Any, text: str, **options: bool) -> Any:
    return tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False, **options)
