"""Computing each node's log-probability from the states that enter the model's head."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attnlake.ingest.model.network import LOGITS_AT_ONCE, Network
from attnlake.ingest.tokens.prompt import Prompt

LogProbabilities = NDArray[np.float64]
"""Each node's log-probability, which is NaN for a first node that no lead precedes."""


def node_scores(network: Network, prompts: Sequence[Prompt], states: Tensor) -> list[LogProbabilities]:
    """Score the prompts from `states`, as (prompt, token, feature), making a few logits at a time."""
    predicted = [prompt.ids[1:] for prompt in prompts]
    contexts = torch.cat([own[: len(ids)] for own, ids in zip(states, predicted, strict=True)])
    targets = torch.tensor([token for ids in predicted for token in ids])
    step = max(1, LOGITS_AT_ONCE // network.architecture.vocabulary)
    pieces = []
    for some, tokens in zip(contexts.split(step), targets.split(step), strict=True):
        logs = network.logits_of(some).log_softmax(-1)
        pieces.append(logs.gather(1, tokens[:, None].to(logs.device))[:, 0].cpu())
    found = torch.cat(pieces).double()
    if found.isnan().any():
        raise network.not_finite("its logits")
    each = found.split(list(map(len, predicted)))
    return [_by_node(prompt, logs.numpy()) for prompt, logs in zip(prompts, each, strict=True)]


def _by_node(prompt: Prompt, logs: NDArray[np.float64]) -> LogProbabilities:
    """Sum the tokens' log-probabilities by node. `logs` lacks the first token, which nothing predicts."""
    of_tokens = np.concatenate([[np.nan], logs])[len(prompt.lead) :]
    return np.add.reduceat(of_tokens, [0, *prompt.ends[:-1]])
