"""The mean output of each head over some prompts, which `mean-head` puts in the place of its own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from attnlake.compute.spectral.graph import Doubles
from attnlake.ingest.edits.activation import Activation
from attnlake.ingest.model.loader import ModelLoader
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.runner import Runner


def head_means(
    loader: ModelLoader, prompts: Sequence[Prompt], layers: Mapping[int, str], runner: Runner
) -> dict[int, Doubles]:
    """Return each layer's mean over the tokens of all the prompts' nodes, with the heads side by side.

    `layers` has, for each layer, the text of an edit that needs its mean.
    """
    distinct = {prompt.prefix_ids[-1]: prompt for prompt in prompts}
    counts = Counter(prompt.prefix_ids[-1] for prompt in prompts)
    tasks = [(prompt, counts[id_]) for id_, prompt in distinct.items()]
    totals: dict[int, Doubles] = {}
    for sums in runner.run("mean", partial(_head_sums, loader, layers), tasks, len(tasks)):
        totals = {layer: totals.get(layer, 0) + values for layer, values in sums.items()}
    tokens = sum(len(prompt.tokens) for prompt in prompts)
    return {layer: total / tokens for layer, total in totals.items()}


def _head_sums(
    loader: ModelLoader, layers: Mapping[int, str], task: tuple[Prompt, int]
) -> dict[int, Doubles]:
    """Return each layer's sum over the tokens of a prompt's nodes, times how many keys have that prompt."""
    from attnlake.ingest.edits import hooks

    prompt, count = task
    wanted = {Activation("heads", layer): text for layer, text in layers.items()}
    with loader.running() as network, hooks.recording(network, wanted, prompt) as recorded:
        network.observe([prompt.ids], lambda *_: None)
    return {
        activation.layer: count * outputs[len(prompt.lead) :].cpu().double().sum(0).numpy()
        for activation, outputs in recorded.items()
    }
