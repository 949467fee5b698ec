"""One answer as the model writes it: its tokens, its text, and how it ends."""

from collections.abc import Collection
from typing import Any, Literal

from attnlake.ingest.tokens.chat import shared_start
from attnlake.store.definitions.records import Decoding

_CONTEXT_TOKENS = 8
"""An answer is decoded after the prompt's last tokens, since some tokenizers drop a text's first space."""


class Answer:
    def __init__(
        self, prompt: list[int], decoding: Decoding, tokenizer: Any, end_tokens: Collection[int]
    ) -> None:
        self.prompt = prompt
        self.tokens: list[int] = []
        self.ended: Literal["end", "stop", "limit"] | None = None
        self.text = ""
        """The answer's text, once it has ended."""
        self._decoding, self._tokenizer, self._end_tokens = decoding, tokenizer, end_tokens
        self._context = self._decode([])

    def add(self, token: int) -> None:
        """Take the model's next token. A token that ends the answer is no part of it."""
        if token in self._end_tokens:
            self.ended, self.text = "end", self._text_of(self.tokens)
            return
        if self._decoding.stop:
            text = self._text_of([*self.tokens, token])
            if places := [text.index(stop) for stop in self._decoding.stop if stop in text]:
                self.ended, self.text = "stop", text[: min(places)]
                return
        self.tokens.append(token)
        if len(self.tokens) == self._decoding.max_tokens:
            self.ended, self.text = "limit", self._text_of(self.tokens)

    def labels(self) -> list[str]:
        """Return each token's text. The tokens that share one character each show all of it."""
        whole, labels, done = self._text_of(self.tokens), [], 0
        for count in range(1, len(self.tokens) + 1):
            so_far = self._text_of(self.tokens[:count])
            end = max(done, len(so_far) if whole.startswith(so_far) else shared_start(so_far, whole))
            ends_within_character = end < len(so_far)
            labels.append(whole[done : end + ends_within_character])
            done = end
        return labels

    def _text_of(self, tokens: list[int]) -> str:
        text = self._decode(tokens)
        return text[shared_start(self._context, text) :]

    def _decode(self, tokens: list[int]) -> str:
        ids = self.prompt[-_CONTEXT_TOKENS:] + tokens
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))
