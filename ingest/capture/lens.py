"""The logit lens: what each layer's hidden state would predict, if the model's later blocks were left out."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import torch
from torch import Tensor

from attnlake.ingest.capture.task import KeyInBatch
from attnlake.ingest.model import probe, surgery
from attnlake.ingest.model.attention import Heads
from attnlake.ingest.model.network import LOGITS_AT_ONCE, Network
from attnlake.ingest.model.transfer import to_device
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.readout_tables import LENS
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart


class LensReader:
    """A watcher that fills the table `lens` for some keys of a batch."""

    def __init__(
        self,
        keys: Sequence[KeyInBatch],
        layers: tuple[int, ...],
        network: Network,
        tokenizer: Any,
        skipped: int = 0,
    ) -> None:
        """Prepare for a pass that leaves out the first `skipped` tokens."""
        network.once(_check_lens)
        self._keys, self._network, self._tokenizer = keys, network, tokenizer
        self._layers = *layers, len(network.blocks) + 1
        self._places = torch.tensor([[key.place, _predicting_token(key.prompt) - skipped] for key in keys]).T
        self._states: list[Tensor] = []

    def see(self, number: int, states: Tensor, _: Heads | None) -> None:
        if number in self._layers:
            prompts, tokens = to_device(self._places, states.device)
            self._states.append(to_device(states[prompts, tokens], self._network.device))

    def parts(self) -> Iterator[NewPart]:
        states, layers = torch.stack(self._states, 1), len(self._layers)
        step = max(1, LOGITS_AT_ONCE // (layers * self._network.architecture.vocabulary))
        for start in range(0, len(states), step):
            logits = self._network.logits_after_blocks(states[start : start + step].flatten(0, 1)).cpu()
            if logits.isnan().any():
                raise self._network.not_finite("its logit lens")
            for key, logs in zip(self._keys[start:], logits.log_softmax(-1).split(layers), strict=False):
                yield NewPart(LENS, key.reading.entry.capture, self._rows(key.prompt, logs), (key.prompt.n,))

    def _rows(self, prompt: Prompt, logs: Tensor) -> pl.DataFrame:
        top, following = logs.max(-1), prompt.ids[_predicting_token(prompt) + 1 :]
        of_next = logs[:, following[0]] if following else None
        texts = [
            self._tokenizer.decode([token], clean_up_tokenization_spaces=False)
            for token in top.indices.tolist()
        ]
        return pl.DataFrame(
            {
                "n": prompt.n,
                "layer": self._layers,
                "top_token": texts,
                "top_token_id": top.indices.numpy(),
                "top_logprob": top.values.numpy(),
                "logprob": None if of_next is None else of_next.numpy(),
                "rank": None if of_next is None else 1 + (logs > of_next[:, None]).sum(-1).numpy(),
            }
        )


def _predicting_token(prompt: Prompt) -> int:
    """Return the place of the token before the response, or else of the last token."""
    has_before = prompt.response and prompt.response.start
    return prompt.positions(prompt.response.start if has_before else prompt.n) - 1


def _check_lens(network: Network) -> None:
    """Refuse a model whose lens, on the last block's output, does not give the logits of a plain pass."""
    network, ids = probe.in_float32(network), probe.probe_ids(network)
    with probe.tolerating_failure("The logit lens", network):
        with surgery.recording(network) as outputs:
            plain = network.run(ids, list(range(len(ids)))).logits.log_softmax(-1)
        states = outputs[-1] if isinstance(outputs[-1], Tensor) else outputs[-1][0]
        found = network.logits_after_blocks(states[0]).cpu().log_softmax(-1)
        if (found - plain).masked_fill(found == plain, 0).abs().mean() < probe.tolerance(network):
            return
    raise AttnlakeError(
        f"{network.name} ({network.model.config.model_type}) has no logit lens: its logits depend on more "
        "than its last block's output. Leave --lens out."
    )
