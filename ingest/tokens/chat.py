"""A conversation under a model's chat template."""

import itertools
import operator
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

from attnlake.ingest.inputs.exchange import Exchange, Message
from attnlake.ingest.inputs.messages import without_reasoning
from attnlake.ingest.inputs.unfit import UnfitError

USUAL_DATE = date(2024, 7, 26)
"""The date for a template that asks for today's. Llama 3's templates fall back on the same day."""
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
"""A character of private use, which no template holds."""


@dataclass(frozen=True)
class Rendered:
    """The text that a model reads, before it is tokenized."""

    text: str
    masked: str
    """The text, with any spelling of a special token that is to stay text overwritten by plain letters."""
    response: range
    """The characters of the response."""
    fields: Sequence[tuple[str, range]] = ()
    """The characters of each field of `--template` and `--system`."""
    drops_earlier_reasoning: bool = False


def asks_for_date(template: object) -> bool:
    """Return whether a chat template, or any of a tokenizer's several, reads the clock."""
    return "strftime_now" in str(template)


def render(tokenizer: Any, exchange: Exchange, special: Collection[str], today: date) -> Rendered:
    """Apply the chat template, and refuse a chat of which it would leave out something that matters."""
    messages, options = list(exchange.messages), exchange.template_options
    apply = partial(_apply, tokenizer, today)
    text = masked = apply(messages, options)
    harmless = _masked(messages, special), _masked(options, special)
    if not exchange.has_special_tokens and harmless != (messages, options):
        masked = apply(*harmless)
        if len(masked) != len(text):
            raise UnfitError("spells a special token that the chat template acts on")
    if "tools" in options and apply(messages, options | {"tools": None}) == text:
        raise UnfitError("has tools, which the chat template leaves out. --chat-option tools=null allows it")
    drops_reasoning = _check_nothing_is_lost(messages, text, partial(apply, options=options))
    fields = (
        _field_characters(exchange, text, partial(apply, options=options)) if exchange.field_places else []
    )
    turn = exchange.response_turn
    if turn is None:
        return Rendered(text, masked, range(0), fields, drops_reasoning)
    # The response is all that the turn adds to the template's own words: its reasoning, text and tool calls.
    messages[turn] = _without_tool_calls(without_reasoning(messages[turn])) | {"content": _MARK}
    before, mark, after = apply(messages, options).rpartition(_MARK)
    if not mark:
        raise UnfitError("has a response that the chat template leaves out")
    start, end = shared_start(text, before), len(text) - shared_start(text[::-1], after[::-1])
    return Rendered(text, masked, range(start, end), fields, drops_reasoning)


def _field_characters(
    exchange: Exchange, text: str, apply: Callable[[list[Message]], str]
) -> list[tuple[str, range]]:
    """Return where each field lies in a chat's rendered `text`, by rendering the chat again with marks."""
    messages, places = list(exchange.messages), exchange.field_places
    for number, (_, turn, start, end) in reversed(list(enumerate(places))):
        content, mark = messages[turn]["content"], f"{_MARK}{number}{_MARK}"
        messages[turn] = messages[turn] | {
            "content": mark.join([content[:start], content[start:end], content[end:]])
        }
    pieces = re.split(f"{_MARK}([0-9]+){_MARK}", apply(messages))
    numbers, edges = pieces[1::2], list(itertools.accumulate(map(len, pieces[::2])))
    if "".join(pieces[::2]) != text or numbers[::2] != numbers[1::2] or len(set(numbers)) != len(places):
        raise UnfitError("has fields whose text the chat template changes, so they cannot be found in it")
    return [
        (places[int(numbers[at])].field, range(edges[at], edges[at + 1])) for at in range(0, len(numbers), 2)
    ]


def _check_nothing_is_lost(messages: list[Message], text: str, apply: Callable[[list[Message]], str]) -> bool:
    """Refuse a chat that loses a part in its text. Return whether an earlier turn loses its reasoning."""

    def is_left_out(turns: Collection[int], without: Callable[[Message], Message]) -> bool:
        changed = [without(each) if turn in turns else each for turn, each in enumerate(messages)]
        return changed != messages and apply(changed) == text

    marks = {turn: f"{_MARK}{turn}{_MARK}" for turn, each in enumerate(messages) if each["content"].strip()}
    marked = [each | {"content": each["content"] + marks.get(turn, "")} for turn, each in enumerate(messages)]
    shown = set(re.findall(f"{_MARK}[0-9]+{_MARK}", apply(marked)))
    if lost := [messages[turn]["role"] for turn, mark in marks.items() if mark not in shown]:
        raise UnfitError(f"has a message of the role {lost[0]!r}, which the chat template leaves out")
    if is_left_out(range(len(messages)), _without_tool_calls):
        raise UnfitError("has tool calls, which the chat template leaves out")
    if is_left_out([len(messages) - 1], without_reasoning):
        raise UnfitError("has reasoning, which the chat template leaves out. --reasoning drop allows it")
    with_reasoning = [turn for turn, each in enumerate(messages) if without_reasoning(each) != each]
    return is_left_out(with_reasoning[:1], without_reasoning)


def _without_tool_calls(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != "tool_calls"}


def shared_start(ours: Sequence[object], theirs: Sequence[object]) -> int:
    """Return how many items two sequences share at their start.

    >>> shared_start("attend", "attach")
    3
    """
    return len(list(itertools.takewhile(bool, map(operator.eq, ours, theirs))))


def _apply(tokenizer: Any, today: date, messages: Sequence[Message], options: dict[str, Any]) -> str:
    """Return the chat as text. If the model is to speak next, the text ends by opening the model's turn."""
    is_open = messages[-1]["role"] != "assistant"
    try:
        template, dated = tokenizer.get_chat_template(tools=options.get("tools")), {}
        if asks_for_date(template):
            template = _FIXED_CLOCK + template
            dated = {"date_parts": {code: today.strftime(code) for code in _DATE_CODES}}
        return str(
            tokenizer.apply_chat_template(
                messages,
                chat_template=template,
                tokenize=False,
                add_generation_prompt=is_open,
                **dated,
                **options,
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
