"""What a model reads: tokens, and which of them make each node."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Capture


class FieldSpan(NamedTuple):
    """The nodes that hold the text of a template's field, counted from 1."""

    field: str
    first_node: int
    last_node: int


@dataclass(frozen=True)
class Prompt:
    lead: tuple[int, ...]
    """The tokens before the first node."""
    tokens: NDArray[np.int64]
    ends: NDArray[np.int64]
    """Each node's end, as the number of tokens up to and including its last."""
    labels: tuple[str, ...]
    channels: int
    """The count of numbers in each state."""
    response: range = range(0)
    """The nodes of its response, from 0."""
    fields: tuple[FieldSpan, ...] = ()
    """The nodes of its template's fields. A prompt that is read back from a capture has none."""

    @classmethod
    def of_tokens(
        cls, tokens: Sequence[int], lead: tuple[int, ...] = (), labels: Sequence[str] | None = None
    ) -> "Prompt":
        """Build a prompt with one node for each token."""
        ends, shown = np.arange(1, len(tokens) + 1), ("",) * len(tokens) if labels is None else tuple(labels)
        return cls(lead, np.array(tokens, np.int64), ends, shown, kinds.NO_CHANNELS)

    @classmethod
    def of(cls, capture: Capture, nodes: pl.DataFrame) -> "Prompt":
        tokens = np.concatenate(nodes["tokens"].to_list()).astype(np.int64)
        ends = nodes["tokens"].list.len().cum_sum().to_numpy().astype(np.int64)
        return cls(capture.lead, tokens, ends, tuple(nodes["text"]), capture.channels, capture.response_nodes)

    @property
    def n(self) -> int:
        return len(self.ends)

    @property
    def ids(self) -> list[int]:
        return [*self.lead, *self.tokens.tolist()]

    def positions(self, n: int) -> int:
        """Return how many tokens the first n nodes take, the lead included."""
        return len(self.lead) + int(self.ends[n - 1])

    def nodes_within(self, positions: int) -> int:
        return int(np.searchsorted(self.ends, positions - len(self.lead), side="right"))

    def prefix(self, n: int) -> "Prompt":
        if n == self.n:
            return self
        response = range(self.response.start, min(n, self.response.stop))
        tokens = self.tokens[: self.ends[n - 1]]
        fields = tuple(
            span._replace(last_node=min(n, span.last_node)) for span in self.fields if span.first_node <= n
        )
        return Prompt(self.lead, tokens, self.ends[:n], self.labels[:n], self.channels, response, fields)

    def answered(self, tokens: Sequence[int], labels: Sequence[str]) -> "Prompt":
        """Return this prompt of text with the model's own tokens after it, as its response."""
        whole = Prompt.of_tokens([*self.tokens.tolist(), *tokens], self.lead, [*self.labels, *labels])
        return replace(whole, response=range(self.n, whole.n), fields=self.fields)

    @functools.cached_property
    def prefix_ids(self) -> list[str]:
        """Return a hash of the prompt up to each node: its tokens, and how they are grouped and meant."""
        running, ids = hashlib.sha256(repr((self.channels, self.lead)).encode()), []
        for node, group in enumerate(self.groups):
            running.update(repr(group).encode())
            if node in self.response:
                running.update(b"response")
            ids.append(running.hexdigest()[:20])
        return ids

    @property
    def node_of_tokens(self) -> NDArray[np.int64]:
        """Return the node of each of `ids`, from 0. The lead's tokens get −1."""
        return np.arange(-1, self.n).repeat([len(self.lead), *np.diff(self.ends, prepend=0)])

    @property
    def likeness(self) -> NDArray[np.int64]:
        """Return a code for each node, which is equal for the same token, number, or number's separator."""
        if self.channels == kinds.NO_CHANNELS:
            return self.tokens
        numbers = np.array(self.labels[::2], np.int64).repeat(2)[: self.n]
        return 2 * numbers + np.arange(self.n) % 2

    @property
    def groups(self) -> list[list[int]]:
        """Return each node's tokens."""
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
