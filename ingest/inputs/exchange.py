"""What one record gives a model to read."""

from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]
"""It has a `role` and a `content`, and whatever else a chat template may use."""


@dataclass(frozen=True)
class Exchange:
    """A prompt, perhaps with a response; or a whole conversation."""

    messages: tuple[Message, ...]
    is_chat: bool

    @property
    def response_turn(self) -> int | None:
        turns = [turn for turn, message in enumerate(self.messages) if message["role"] == "assistant"]
        return turns[-1] if turns else None

    @property
    def text(self) -> str:
        """What the model reads, or for a chat what a person would.

        >>> turns = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}
        >>> Exchange(turns, is_chat=False).text, Exchange(turns, is_chat=True).text
        ('Why? So.', 'user: Why?\\nassistant: So.')
        """
        if self.is_chat:
            return "\n".join(f"{message['role']}: {message['content']}" for message in self.messages)
        prompt, *responses = (message["content"] for message in self.messages)
        return ("" if prompt[-1:].isspace() else " ").join([prompt, *responses])

    @property
    def response_span(self) -> range:
        """In `text`, unless it is a chat."""
        length = 0 if self.response_turn is None else len(self.messages[self.response_turn]["content"])
        return range(len(self.text) - length, len(self.text))

    def __len__(self) -> int:
        return len(self.text)
