"""Reading a conversation in any of the forms in which data sets publish one."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from attnlake.ingest.inputs.exchange import REASONING_FIELDS, Message
from attnlake.ingest.inputs.unfit import UnfitError

_REASONING_IN_CONTENT = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("tool", "observation"), "tool"),
    "system": "system",
}
_LONGEST_LITERAL = 2_000_000
"""Python's parser takes up to some hundred bytes of memory for each character."""


def spells_messages(text: str) -> bool:
    """Return whether a cell's text is a list of messages, as a CSV file has to hold one."""
    first_key = r"""\[\s*\{\s*["'](role|content|from|value|name|tool_calls|reasoning\w*)["']"""
    return bool(re.match(first_key, text.strip())) and text.rstrip().endswith("]")


def parse_cell(text: str) -> Any:
    """Return the list or record that a cell spells, in JSON or, as pandas writes it, in Python."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if len(text) > _LONGEST_LITERAL:
        raise UnfitError(f"spells a list in {len(text):,} characters, and so must be valid JSON")
    with suppress(ValueError, SyntaxError, RecursionError):
        return ast.literal_eval(text)
    raise UnfitError(f"holds {text[:40]!r}, which is not valid JSON")


def conversation(messages: list[Any]) -> list[Message]:
    """Return the messages in the form that chat templates take: each with a `role`, and text as `content`."""
    if not (messages and all(isinstance(message, dict) for message in messages)):
        raise UnfitError("is a list, and no list of messages. Name one of its items, as in --column turns.0")
    return [_standard(without_nulls(message)) for message in messages]


def without_reasoning(message: Message) -> Message:
    if message["role"] != "assistant":
        return message
    kept = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
    return kept | {"content": _REASONING_IN_CONTENT.sub("", message["content"])}


def without_nulls(value: Any) -> Any:
    """Drop the fields that have no value. Parquet gives each record every field that any record has."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def _standard(message: Message) -> Message:
    if "role" not in message and "from" in message:
        message["role"], message["content"] = message.pop("from"), message.pop("value", None)
        if str(message["role"]).lower() not in _ROLES:
            raise UnfitError(
                f"has a message from {message['role']!r}, which is no role that a template knows"
            )
    message["role"] = _ROLES.get(str(message.get("role")).lower(), message.get("role"))
    if "function_call" in message:
        message["tool_calls"] = [{"type": "function", "function": message.pop("function_call")}]
    if isinstance(parts := message.get("content"), list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
            raise UnfitError("has a message with a part that is not text, such as an image")
        message["content"] = "".join(part["text"] for part in parts)
    if calls := message.get("tool_calls"):
        message.setdefault("content", "")
        for call in calls if isinstance(calls, list) else ():
            # An API gives a call's arguments as JSON text, and chat templates take them as a record.
            with suppress(KeyError, TypeError, ValueError):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    if not all(isinstance(message.get(key), str) for key in ("role", "content")):
        raise UnfitError("has a message without text under `role` and `content`, or `from` and `value`")
    return dict(sorted(message.items()))
