"""A conversation under a model's chat template."""

import itertools
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from attnlake.ingest.inputs.exchange import Exchange, Message
from attnlake.ingest.inputs.unfit import UnfitError

_MASK = "x"
_MARK = "\ue000"
"""Of private use, so that no template has it."""


@dataclass(frozen=True)
class Rendered:
    text: str
    masked: str
    """As long as `text`. The only special tokens that it spells are the template's own."""
    response: range
    """Of characters."""


def render(tokenizer: Any, exchange: Exchange, special: Collection[str]) -> Rendered:
    messages = list(exchange.messages)
    text = masked = _apply(tokenizer, messages)
    if (harmless := _masked(messages, special)) != messages:
        masked = _apply(tokenizer, harmless)
        if len(masked) != len(text):
            raise UnfitError("spells a special token that the chat template acts on")
    if (turn := exchange.response_turn) is None:
        return Rendered(text, masked, range(0))
    # A template may trim a message, so the response is what lies between the template's own words.
    messages[turn] = {**messages[turn], "content": _MARK}
    before, mark, after = _apply(tokenizer, messages).rpartition(_MARK)
    if not mark:
        raise UnfitError("has a response that the chat template leaves out")
    start, end = shared_start(text, before), len(text) - shared_start(text[::-1], after[::-1])
    return Rendered(text, masked, range(start, end))


def shared_start(ours: Sequence[object], theirs: Sequence[object]) -> int:
    """
    >>> shared_start("attend", "attach")
    3
    """
    return len(list(itertools.takewhile(bool, map(operator.eq, ours, theirs))))


def _apply(tokenizer: Any, messages: Sequence[Message]) -> str:
    """Where the model is to speak next, it ends with the words that open the model's turn."""
    is_open = messages[-1]["role"] != "assistant"
    try:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=is_open))
    except Exception as error:  # A template may raise anything.
        raise UnfitError(f"is refused by the chat template ({error})") from error


def _masked(value: Any, special: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {name: _masked(item, special) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, special) for item in value]
    if isinstance(value, str):
        for spelling in special:
            value = value.replace(spelling, _MASK * len(spelling))
    return value
