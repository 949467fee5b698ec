"""What one record gives a model to read."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Message = dict[str, Any]
"""A message has a `role` and a `content`, and whatever else a chat template may use."""
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


class FieldPlace(NamedTuple):
    """Where a template put a field's text: the message, from 0, and the characters of its content."""

    field: str
    turn: int
    start: int
    end: int


@dataclass(frozen=True)
class Exchange:
    """A prompt, perhaps with a response; or a whole conversation."""

    messages: tuple[Message, ...]
    is_chat: bool
    joiner: str | None = None
    """The text between a plain prompt and its response, or None for the usual one."""
    template_options: dict[str, Any] = field(default_factory=dict)
    has_special_tokens: bool = False
    """The spellings of special tokens in the messages are those tokens, and not text."""
    field_places: tuple[FieldPlace, ...] = ()

    @classmethod
    def from_json(cls, stored: str, is_chat: bool) -> "Exchange":
        found = json.loads(stored)
        settings = found if isinstance(found, dict) else {"messages": found}
        joiner, options = settings.get("joiner"), settings.get("template_options", {})
        places = tuple(map(FieldPlace._make, settings.get("field_places", ())))
        return cls(
            tuple(settings["messages"]), is_chat, joiner, options, "special_tokens" in settings, places
        )

    def to_json(self) -> str:
        stored = {"messages": self.messages, **self.settings} if self.settings else self.messages
        return json.dumps(stored, ensure_ascii=False, default=str)

    @property
    def settings(self) -> dict[str, Any]:
        """Return what, besides the messages, decides the tokens, the response and the fields' nodes."""
        settings: dict[str, Any] = (
            {"template_options": self.template_options} if self.template_options else {}
        )
        if self.has_special_tokens:
            settings["special_tokens"] = True
        if self.field_places:
            settings["field_places"] = self.field_places
        turn = self.response_turn
        if turn is not None and self.messages[turn].keys() & {*REASONING_FIELDS, "tool_calls"}:
            settings["whole_response"] = True  # In lakes of format 2, these are no part of the response.
        if not self.is_chat and len(self.messages) > 1:
            prompt, response = (message["content"] for message in self.messages)
            # Lakes of format 2 keep no joiner. In these two cases their tokens and responses are right.
            is_implied = (
                self._joiner == ""
                if prompt[-1:].isspace()
                else self._joiner == " " and re.match("[A-Za-z]", response)
            )
            if not is_implied:
                settings["joiner"] = self._joiner
        return settings

    @property
    def response_turn(self) -> int | None:
        turns = [turn for turn, message in enumerate(self.messages) if message["role"] == "assistant"]
        return turns[-1] if turns else None

    @property
    def text(self) -> str:
        """Return what the model reads or, for a chat, what a person would.

        >>> turns = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}
        >>> Exchange(turns, is_chat=False).text, Exchange(turns, is_chat=True).text
        ('Why? So.', 'user: Why?\\nassistant: So.')
        """
        if self.is_chat:
            return "\n".join(f"{message['role']}: {message['content']}" for message in self.messages)
        return self._joiner.join(message["content"] for message in self.messages)

    @property
    def response_span(self) -> range:
        """Return the characters of a plain `text` that are its response, the joiner included."""
        return range(len(self.messages[0]["content"]), len(self.text))

    @property
    def _joiner(self) -> str:
        prompt, response = self.messages[0]["content"], self.messages[-1]["content"]
        usual = "" if prompt[-1:].isspace() or response[:1].isspace() else " "
        return usual if self.joiner is None else self.joiner

    def __len__(self) -> int:
        return len(self.text)
