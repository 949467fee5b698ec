"""A conversation under a model's chat template."""

import itertools
import operator
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from attnlake.ingest.inputs.exchange import Exchange, Message
from attnlake.ingest.inputs.unfit import UnfitError

USUAL_DATE = date(2024, 7, 26)
"""What a template that asks for today's date is told. Llama 3's templates fall back on the same day."""
_DATE_CODES = [f"%{letter}" for letter in "aAbBcdHIjmMpSUwWxXyYzZ"]
_DATE_CODES += [] if sys.platform == "win32" else "%-d %-m %-H %-I %e %D %F %T".split()
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set result = namespace(text=format) %}"
    "{% for code, part in date_parts.items() %}{% set result.text = result.text.replace(code, part) %}"
    "{% endfor %}{{ result.text }}{% endmacro %}"
)
"""A macro that hides transformers' own clock, since a template can be passed no function."""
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


def asks_for_date(template: object) -> bool:
    """Return whether a chat template, or any of a tokenizer's several, reads the clock."""
    return "strftime_now" in str(template)


def render(tokenizer: Any, exchange: Exchange, special: Collection[str], today: date) -> Rendered:
    messages = list(exchange.messages)
    text = masked = _apply(tokenizer, messages, today)
    if (harmless := _masked(messages, special)) != messages:
        masked = _apply(tokenizer, harmless, today)
        if len(masked) != len(text):
            raise UnfitError("spells a special token that the chat template acts on")
    if (turn := exchange.response_turn) is None:
        return Rendered(text, masked, range(0))
    # A template may trim a message, so the response is what lies between the template's own words.
    messages[turn] = {**messages[turn], "content": _MARK}
    before, mark, after = _apply(tokenizer, messages, today).rpartition(_MARK)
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


def _apply(tokenizer: Any, messages: Sequence[Message], today: date) -> str:
    """Where the model is to speak next, it ends with the words that open the model's turn."""
    is_open = messages[-1]["role"] != "assistant"
    try:
        template, dated = tokenizer.get_chat_template(), {}
        if asks_for_date(template):
            template = _FIXED_CLOCK + template
            dated = {"date_parts": {code: today.strftime(code) for code in _DATE_CODES}}
        return str(
            tokenizer.apply_chat_template(
                messages, chat_template=template, tokenize=False, add_generation_prompt=is_open, **dated
            )
        )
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
