"""Checking, in float32, that batches, shared openings and scores give the same numbers as plain passes."""

import logging
from dataclasses import replace

import numpy as np

from attnlake.ingest.capture.forward_pass import CaptureRequest, CaptureResult, Opening, capture
from attnlake.ingest.model import continuation, probe
from attnlake.ingest.model.network import Network
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.arrays import Layer
from attnlake.store.errors import AttnlakeError

_TOLERANCE = 1e-4
"""The error allowed in a layer's attention, and in its hidden states relative to the largest."""

log = logging.getLogger("attnlake")


def can_batch(network: Network, scored: bool) -> bool:
    """Return whether a prompt gives the same numbers in a padded batch as it does alone."""
    # A hook may act only on prompts longer than the ones that are tried here.
    may_pad = network.shared_positions and not network.is_hooked
    if may_pad and network.recall(_batch_agrees, scored):
        return True
    log.info("%s runs one prompt at a time, since a batch may give it other numbers.", network.name)
    return False


def _batch_agrees(network: Network, scored: bool) -> bool:
    network, ids = probe.in_float32(network), probe.probe_ids(network)
    prompts = [Prompt.of_tokens(tokens) for tokens in (ids, ids[::-2], ids[::4])]
    request = CaptureRequest(network.layers, scores=scored)
    together: list[Layer] = []
    apart: list[Layer] = []
    alone = [capture(network, [prompt], request, apart.append)[0] for prompt in prompts]
    batched = None
    with probe.tolerating_failure("A batch", network, may_be_refused=True):
        batched = capture(network, prompts, request, together.append)
    if batched is None:
        return False
    return all(map(_agree, together, apart)) and _scores_agree(network, batched, alone)


def can_share_openings(network: Network, tokens: int, scored: bool) -> bool:
    """Return whether prompts of up to `tokens` tokens give the same numbers after a shared opening."""
    if network.attention_path == "fast" and tokens <= network.shared_positions and not network.is_hooked:
        with probe.tolerating_failure("A shared opening", network, may_be_refused=True):
            if network.recall(_opening_agrees, tokens, scored):
                return True
    log.info("%s runs each prompt whole, since a shared opening may give it other numbers.", network.name)
    return False


def _opening_agrees(network: Network, tokens: int, scored: bool) -> bool:
    """Compare with plain passes: for a short prompt in every layer, and for a long one in the last."""
    network, ids = probe.in_float32(network), probe.probe_ids(network)
    longest = np.random.default_rng(0).choice(ids, tokens).tolist()
    for own, layers in ((ids, network.layers), (longest, network.layers[-1:])):
        nodes = max(len(own) // 2, len(own) - len(ids))
        prompts, request = [Prompt.of_tokens(own[1:], (own[0],))] * 2, CaptureRequest(layers, scores=scored)
        whole: list[Layer] = []
        shared: list[Layer] = []
        # The plain pass is the opening's too, so that a window which hides any of its tokens is refused.
        with continuation.keeping(1 + nodes) as kept:
            [plain] = capture(network, prompts[:1], request, whole.append)
        start = {layer.number: layer.prefix(nodes) for layer in whole}
        scores = None if plain.scores is None else plain.scores[: nodes + 1]
        opening = Opening(nodes, 1 + nodes, kept, start, scores)
        results = capture(network, prompts, replace(request, opening=opening), shared.append)
        if not (all(map(_agree, shared, whole * 2)) and _scores_agree(network, results, [plain] * 2)):
            return False
    return True


def _scores_agree(network: Network, results: list[CaptureResult], plain: list[CaptureResult]) -> bool:
    return all(
        np.allclose(ours.scores, theirs.scores, rtol=0, atol=probe.tolerance(network), equal_nan=True)
        for ours, theirs in zip(results, plain, strict=True)
        if ours.scores is not None and theirs.scores is not None
    )


def check_scores(network: Network) -> None:
    """Refuse a model whose scores, made a few positions at a time, differ from those of a plain pass."""
    with probe.tolerating_failure("Scoring", network):
        if network.recall(_scores_are_plain):
            return
    raise AttnlakeError(
        f"{network.name} ({network.model.config.model_type}) cannot be scored: its head does not give, "
        "a few positions at a time, the logits of a plain pass. Pass --no-score."
    )


def _scores_are_plain(network: Network) -> bool:
    network, ids = probe.in_float32(network), probe.probe_ids(network)
    [captured] = capture(network, [Prompt.of_tokens(ids)], CaptureRequest((), scores=True), lambda _: None)
    places = list(range(len(ids) - 1))
    plain = replace(network, attention_path="general").run(ids, places).logits.log_softmax(-1)
    assert captured.scores is not None
    error = np.abs(captured.scores[1:] - plain[places, ids[1:]].numpy()).mean()
    return bool(error < probe.tolerance(network))


def _agree(ours: Layer, theirs: Layer) -> bool:
    return all(
        np.abs(values - theirs.arrays[array]).max() <= _TOLERANCE * max(1, np.abs(values).max())
        for array, values in ours.arrays.items()
    )
