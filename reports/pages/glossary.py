"""Plain words for the edits, controls, features and readouts that a page shows."""

from collections import defaultdict
from collections.abc import Iterable

from attnlake.store.definitions.variants import VARIANTS
from attnlake.store.wording import abridge

_EDITS = {
    "skip": "The layer is left out: its output is its input.",
    "head": "That head's output is set to zero.",
    "band": "A band of graph frequencies is taken out of the hidden states that enter the layer. They run "
    "from 0, the smoothest on the attention graph, to 1, the roughest. So 0.5:1 is the rough half, which "
    "hfer measures.",
    "keep-near": "Each node attends only to itself and to that many nodes just before it.",
    "cut-near": "No node attends to that many nodes just before it.",
    "patch-residual": "The hidden states that enter the layer are those of another prompt, the donor.",
    "patch-attention": "The output of the layer's attention is that of another prompt, the donor.",
    "patch-mlp": "The output of the layer's MLP is that of another prompt, the donor.",
    "patch-head": "That head's output is that of another prompt, the donor.",
    "patch-pattern": "That head's attention weights are those of another prompt, the donor.",
    "mean-head": "That head's output is its mean over a family's prompts. This is mean ablation.",
}
_CONTROLS = {
    "permuted": "A control for a band: a change of the same size, by the graph's modes on shuffled nodes.",
    "positional": "A control for a band: a change of the same size, by cosines along the prompt.",
    "uniform": "A control for keep-near and cut-near: the attention moves toward equal weights on all nodes, "
    "as far as the edit moved it or until the weights are equal.",
    "matched": "A control for keep-near and cut-near: like uniform, but it goes on toward the least attended "
    "nodes until it has moved as much attention as the edit.",
    "random": "A control for a set of heads: the same edit of as many other heads in the same layers, which "
    "are drawn afresh for each prompt.",
}
_FEATURES = {
    "fiedler": "The Fiedler value. It is high if attention connects all the nodes well, and near 0 if they "
    "fall into separate clusters.",
    "hfer": "The high-frequency energy ratio, from 0 to 1. It is high if nodes that attend to each other "
    "have unlike hidden states.",
    "effective_support": "About how many of the graph's patterns of variation, its modes, the hidden states "
    "use.",
    "spectral_entropy": "The logarithm of the number of the graph's modes that the hidden states use.",
    "gini": "How unevenly the heads spread their attention, from 0 for equal weights to 1.",
    "sink_mass": "The attention that goes to no node: to the tokens put before the prompt, or to a learned "
    "sink.",
    "positional_hfer": "The share of the hidden states that varies quickly along the prompt. It uses no "
    "attention.",
    "positional_support": "About how many cosines along the prompt the hidden states use. It uses no "
    "attention.",
    "effective_rank": "About how many directions the hidden states span.",
    "mean_share": "The share of the hidden states' energy that is in their mean over nodes.",
    "self_weight": "The attention that a node gives to itself.",
    "previous": "The attention that a node gives to the node before it.",
    "duplicate": "The attention that a node gives to earlier copies of itself.",
    "induction": "The attention that a node gives to what followed earlier copies of itself.",
    "entropy": "How widely a head spreads its attention. It is 0 if all of it goes to one node.",
    "distance": "How many nodes back a head looks, on average.",
    "top_sink_score": "The largest mean attention that one token gets from itself and the later tokens.",
    "top_lap_eigval": "The largest of a token's mean attention received, minus its attention to itself.",
    "log_self": "The mean logarithm of a token's attention to itself.",
    "lookback_ratio": "How much the response attends to the prompt, rather than to itself, from 0 to 1.",
    "logprob": "The log-probability that the model gave to the whole input, in nats.",
    "mean_logprob": "The mean log-probability of a node. It is low if the model was surprised.",
    "response_logprob": "The log-probability that the model gave to the response, in nats.",
    "n": "The input's length in nodes. A node is a token of text, a number, or the comma after a number.",
    "response_n": "The response's length in nodes.",
    "cut_off": "1 if the model's answer was stopped by the limit on its length, and otherwise 0.",
    "distinct_states": "How many different states a sequence of numbers holds.",
}
_READOUTS = {
    "length": "The lengths of the prompt and the response, and whether the answer was cut off.",
    "logprob": "The log-probabilities that the model gave to the prompt and the response.",
    "baseline": "The lengths and the log-probabilities together. Any other readout has to add to this one.",
    "spectral": "Each layer's diagnostics: how well attention connects the tokens, and how smoothly their "
    "hidden states vary over that graph.",
    "head-stats": "Seven statistics of where each head looks, such as at the token before.",
    "lap-eigvals": "For each head, the largest values of a token's mean attention received, minus its "
    "attention to itself.",
    "sink-scores": "For each head, the largest values of a token's mean attention received.",
    "log-self": "For each head, the mean logarithm of a token's attention to itself.",
    "lookback": "For each head, how much the response attends to the prompt, rather than to itself.",
    "hidden": "One hidden state, from a layer that is chosen in training.",
}


def explain_edits(edits: Iterable[str], controls: Iterable[str]) -> dict[str, str]:
    """Return the meaning of each edit and control. Edits of one kind share an entry.

    >>> explain_edits(["head=1", "head=2"], ["none"])
    {'head=1, head=2': "That head's output is set to zero."}
    """
    by_kind = defaultdict(list)
    for edit in dict.fromkeys(edits):
        by_kind[edit.partition("=")[0]].append(edit)
    meanings = {abridge(by_kind[kind], 3): meaning for kind, meaning in _EDITS.items() if kind in by_kind}
    used = set(controls)
    return meanings | {control: meaning for control, meaning in _CONTROLS.items() if control in used}


def explain_readouts(readouts: Iterable[str]) -> dict[str, str]:
    """Return what each readout of a detector reads."""
    return {name: _READOUTS[name] for name in readouts}


def explain_features(features: Iterable[str]) -> dict[str, str]:
    """Return the meaning of each feature of a comparison, in alphabetical order.

    >>> explain_features(["unit_hfer"])["unit_hfer"]
    'The same as hfer, but with each hidden state scaled to length 1.'
    """
    names = set(features)
    meanings = {name: _FEATURES[name] for name in names if name in _FEATURES}
    for name in names - meanings.keys():
        table, dot, column = name.partition(".")
        variant = next((each for each in VARIANTS if name.startswith(each.prefix)), None)
        if dot:
            meanings[name] = f"The column {column} of the lake's own table {table}."
        elif variant and (plain := name.removeprefix(variant.prefix)) in _FEATURES:
            meanings[name] = f"The same as {plain}, but with {variant.meaning}."
            meanings[plain] = _FEATURES[plain]
    return dict(sorted(meanings.items()))
