"""The lead: the tokens before the first node, whose job is to take the attention sink."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from attnlake.ingest.inputs.sample import LOWEST_STATE, STATE_RANGE
from attnlake.ingest.tokens.encoder import Encoder
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.errors import AttnlakeError

HUB_LIMIT = 0.2
"""The hub share over which the first nodes have become the sink. The view `lead_warnings` has it too."""

_END_OF_TEXT = "<|endoftext|>"
_TRIAL_STATES = 32

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Lead:
    tokens: tuple[int, ...]
    text: str

    @classmethod
    def of(cls, tokenizer: Any, tokens: Sequence[int]) -> "Lead":
        return cls(tuple(tokens), tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))


NO_LEAD = Lead((), "")


def from_text(tokenizer: Any, text: str) -> Lead:
    """Return the lead that a text spells. Unlike in a prompt, a special token's spelling is that token."""
    if "\\n" in text and "\n" not in text:
        raise AttnlakeError(
            r"The lead holds a backslash and an n, and no line break. For a newline, write $'...\n' in a "
            "shell, or use double quotes in a study file."
        )
    tokens = tokenizer(text, add_special_tokens=False, split_special_tokens=False)["input_ids"]
    return Lead.of(tokenizer, tokens)


def added_by(tokenizer: Any) -> Lead:
    """Return the tokens that the tokenizer puts first by itself."""
    bare = tokenizer("123", add_special_tokens=False)["input_ids"]
    dressed = tokenizer("123")["input_ids"]
    return Lead.of(tokenizer, list(itertools.takewhile(lambda token: [token] != bare[:1], dressed)))


def first_choice(tokenizer: Any, config_bos: int | None) -> Lead:
    """Return the lead to try first. BOS and EOS come last, since a chat variant has its own as those."""
    if (added := added_by(tokenizer)).tokens:
        return added
    end_of_text = tokenizer.get_vocab().get(_END_OF_TEXT)
    for token in (end_of_text, tokenizer.bos_token_id, config_bos, tokenizer.eos_token_id):
        if token is not None and 0 <= token < len(tokenizer):
            return Lead.of(tokenizer, [token])
    raise AttnlakeError("The tokenizer has no BOS and no end-of-text token. Pass --lead TEXT or --bos none.")


def with_newline(tokenizer: Any, lead: Lead) -> Lead:
    return Lead.of(tokenizer, lead.tokens + from_text(tokenizer, "\n").tokens)


def trial_prompt(tokenizer: Any, lead: Lead, positions: int) -> Prompt:
    """Return the prompt on which a lead is tried: random states, with one node for each token."""
    states = np.random.RandomState(0).randint(LOWEST_STATE, LOWEST_STATE + STATE_RANGE + 1, _TRIAL_STATES)
    prompt = Encoder(tokenizer, lead.tokens).tokens_as_nodes("".join(f"{state:03d}," for state in states))
    return prompt.prefix(prompt.nodes_within(positions))


def require_working(name: str, hub_shares: dict[Lead, float]) -> None:
    """Refuse to go on unless one of the leads that were tried takes the attention sink."""
    if min(hub_shares.values()) > HUB_LIMIT:
        raise AttnlakeError(
            f"No lead that was tried takes the attention sink of {name}: the hub share is "
            f"{_in_words(hub_shares)}. Over {HUB_LIMIT} the graphs are stars, and the diagnostics describe "
            "the sink instead of the input. Look for a lead that works with `attnlake check --lead TEXT`, "
            "and ingest with it, under a new --label if the lake has this name. To go on with a lead that "
            "fails, name it yourself with --lead or --bos."
        )


def explain_choice(name: str, lead: Lead, hub_shares: dict[Lead, float]) -> None:
    log.info(
        "The lead of %s is %r, which goes before each prompt. It works, since it takes the attention "
        "sink: the hub share is %s (the limit is %g).",
        name,
        lead.text,
        _in_words(hub_shares),
        HUB_LIMIT,
    )


def _in_words(hub_shares: dict[Lead, float]) -> str:
    return "; ".join(f"{share:.2f} after {lead.text!r}" for lead, share in hub_shares.items())
