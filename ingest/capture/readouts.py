"""Reading the published detectors' measurements, and the weight on each field, off the heads' own weights.

They use every token, the lead included, with no rescaling. So a longer prompt's values say nothing of its
prefix's, and each key is read for itself.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import torch
from torch import Tensor

from attnlake.ingest.capture.task import KeyInBatch
from attnlake.ingest.model.attention import Heads, block_rows
from attnlake.ingest.model.transfer import to_device
from attnlake.store.definitions.arrays import Array
from attnlake.store.definitions.readout_tables import FIELD_ATTENTION, HEAD_READOUTS
from attnlake.store.files.parts import NewPart

_LARGEST = 10
"""How many sink scores and eigenvalues of a head are kept."""

_ROW_SETS = _EVERY_ROW, _LAST_ROW, _RESPONSE_ROWS, _ROW_BEFORE = range(4)
_FROM_ROWS = {"from_last": _LAST_ROW, "from_response": _RESPONSE_ROWS, "from_before": _ROW_BEFORE}


class OpeningSums:
    """A watcher of an opening's pass, which keeps what the opening's rows add to each prompt's readouts."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self.received: dict[int, Tensor] = {}
        """In each layer, the weight that each token gets from all the rows, as (head, token)."""
        self.log_self: dict[int, Tensor] = {}

    def see(self, number: int, _: Tensor, heads: Heads | None) -> None:
        if heads is None:
            return
        received, logs = torch.zeros(heads.count, self.tokens, device=heads.device), []
        step = block_rows(heads.count, self.tokens, heads.device.type == "cpu")
        for rows in torch.arange(self.tokens).split(step):
            own = heads.own_weights(rows)
            received[:, : int(rows[-1]) + 1] += own.weights[0].sum(1)
            logs.append(own.log_self[0])
        self.received[number], self.log_self[number] = received, torch.cat(logs, 1)


class HeadReader:
    """A watcher that fills `head_readouts` and `field_attention` for some keys of a batch."""

    def __init__(
        self, keys: Sequence[KeyInBatch], layers: tuple[int, ...], opening: OpeningSums | None = None
    ) -> None:
        self._keys, self._layers, self._opening = keys, layers, opening
        self._places = torch.tensor([key.place for key in keys])
        self._tokens = max(len(key.prompt.ids) for key in keys)
        self._fields = [list(dict.fromkeys(span.field for span in key.reading.fields)) for key in keys]
        self._row_sets = torch.zeros(len(keys), len(_ROW_SETS), self._tokens)
        self._before_response = torch.zeros(len(keys), self._tokens)
        self._in_field = torch.zeros(len(keys), self._tokens, max(map(len, self._fields)))
        for index, (_, prompt, reading) in enumerate(keys):
            lead, tokens, response, rows = (
                len(prompt.lead),
                len(prompt.ids),
                prompt.response,
                self._row_sets[index],
            )
            rows[_EVERY_ROW, :tokens] = rows[_LAST_ROW, tokens - 1] = 1
            if response and (start := lead + response.start):
                rows[_RESPONSE_ROWS, start : lead + response.stop] = rows[_ROW_BEFORE, start - 1] = 1
                self._before_response[index, :start] = 1
            for field, first, last in reading.fields:
                self._in_field[index, lead + first - 1 : lead + last, self._fields[index].index(field)] = 1
        self._found: list[dict[str, Tensor]] = []
        self._heads: list[tuple[int, int]] = []

    def see(self, number: int, _: Tensor, heads: Heads | None) -> None:
        if heads is None or number not in self._layers:
            return
        row_sets, before, in_field = (
            to_device(each, heads.device) for each in (self._row_sets, self._before_response, self._in_field)
        )
        is_token, in_response = row_sets[:, None, _EVERY_ROW] > 0, row_sets[:, None, _RESPONSE_ROWS]
        received, of_rows = self._sums(number, heads, row_sets, torch.stack([before, in_response[:, 0]], -1))
        log_self, on_context, on_response = of_rows.unbind(-1)

        seeing_rows = is_token.flip(-1).cumsum(-1).flip(-1)
        sink_scores = (received[:, :, _EVERY_ROW] / seeing_rows).masked_fill(~is_token, -torch.inf)
        eigenvalues = sink_scores - log_self.exp().masked_fill(~is_token, 0)
        context = on_context / before.sum(-1)[:, None, None]
        ratios = context / (context + on_response / in_response.cumsum(-1))
        on_fields = received @ in_field[:, None] / row_sets.sum(-1)[:, None, :, None]
        largest = min(_LARGEST, self._tokens)
        self._heads += [(number, head + 1) for head in range(heads.count)]
        self._found.append(
            {
                "sink_scores": sink_scores.topk(largest).values,
                "lap_eigvals": eigenvalues.topk(largest).values,
                "log_self": _mean_where(is_token, log_self),
                "lookback_ratio": _mean_where(in_response > 0, ratios),
                **{name: on_fields[:, :, rows] for name, rows in _FROM_ROWS.items()},
            }
        )

    def _sums(self, number: int, heads: Heads, row_sets: Tensor, key_sets: Tensor) -> tuple[Tensor, Tensor]:
        """Go through the weights a block of rows at a time, and return two arrays that start (key, head).

        The first has the weight that each token gets from each set of rows. The second has, for each row,
        the logarithm of its weight on itself, and then its weight on each set of tokens.
        """
        places, of_rows = to_device(self._places, heads.device), []
        received = torch.zeros(len(places), heads.count, len(_ROW_SETS), self._tokens, device=heads.device)
        step = block_rows(len(places) * heads.count, self._tokens, heads.device.type == "cpu")
        skipped = self._opening.tokens if self._opening else 0
        if self._opening:  # Its rows are in no set but that of every row, and so need no weights on the sets.
            received[:, :, _EVERY_ROW, :skipped] = self._opening.received[number]
            of_rows.append(received.new_zeros(len(places), heads.count, skipped, 3))
            of_rows[0][..., 0] = self._opening.log_self[number]
        for rows in torch.arange(skipped, self._tokens).split(step):
            own, first, end = heads.own_weights(rows - skipped), int(rows[0]), int(rows[-1]) + 1
            weights, logs = own.weights[places], own.log_self[places]
            received[..., :end] += row_sets[:, None, :, first:end] @ weights
            of_rows.append(torch.cat([logs[..., None], weights @ key_sets[:, None, :end]], -1))
        return received, torch.cat(of_rows, 2)

    def parts(self) -> Iterator[NewPart]:
        found = {
            name: torch.cat([layer[name].cpu() for layer in self._found], 1).numpy()
            for name in self._found[0]
        }
        heads = pl.DataFrame(self._heads, ["layer", "head"], orient="row")
        for index, (_, prompt, reading) in enumerate(self._keys):
            own, rows = (
                {name: values[index] for name, values in found.items()},
                heads.with_columns(n=prompt.n),
            )
            if reading.readouts:
                lists = {
                    name: own[name][:, : len(prompt.ids)].copy() for name in ("sink_scores", "lap_eigvals")
                }
                frame = rows.with_columns(
                    *(pl.Series(name, values).arr.to_list() for name, values in lists.items()),
                    *(_finite_or_null(name, own[name]) for name in ("log_self", "lookback_ratio")),
                )
                yield NewPart(HEAD_READOUTS, reading.entry.capture, frame, (prompt.n,))
            if reading.fields:
                frames = [
                    rows.with_columns(
                        *(_finite_or_null(name, own[name][:, at]) for name in _FROM_ROWS), field=pl.lit(field)
                    )
                    for at, field in enumerate(self._fields[index])
                ]
                yield NewPart(FIELD_ATTENTION, reading.entry.run, pl.concat(frames), (prompt.n,))


def _mean_where(counts: Tensor, values: Tensor) -> Tensor:
    return values.masked_fill(~counts, 0).sum(-1) / counts.sum(-1)


def _finite_or_null(name: str, values: Array) -> pl.Series:
    return pl.Series(name, np.where(np.isfinite(values), values, np.nan), nan_to_null=True)
