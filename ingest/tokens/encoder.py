"""Encoding a sample's states, text or conversation as a prompt of tokens."""

import copy
import functools
import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.sample import States
from attnlake.ingest.tokens import chat
from attnlake.ingest.tokens.excerpt import encode_start
from attnlake.ingest.tokens.prompt import FieldSpan, Prompt
from attnlake.store.errors import AttnlakeError

NumberTokens = tuple[tuple[int, ...], ...]
"""The tokens of each of the numbers 000…999."""

log = logging.getLogger("attnlake")


class Token(NamedTuple):
    id: int
    start: int
    end: int
    """The token's characters in the text run from `start` to `end`."""


class Encoder:
    """A tokenizer that turns data into prompts, and refuses data whose nodes and tokens do not line up."""

    def __init__(self, tokenizer: Any, lead: tuple[int, ...], chat_date: date | None = None) -> None:
        self._tokenizer, self._chat_date = tokenizer, chat_date or chat.USUAL_DATE
        self._spelling = functools.cache(self._spell)
        self._has_noted_reasoning = False
        self.lead = lead

    def encode(self, data: States | str | Exchange) -> Prompt:
        if isinstance(data, str):
            return self._plain(chat.Rendered(data, data, range(0)))
        if not isinstance(data, Exchange):
            return self._numbers(data)
        if data.is_chat:
            rendered = chat.render(self._tokenizer, data, self._special.values(), self._chat_date)
            if rendered.drops_earlier_reasoning and not self._has_noted_reasoning:
                self._has_noted_reasoning = True
                log.warning(
                    "The chat template leaves out the reasoning of earlier turns, as the model expects."
                )
        else:
            fields = [(field, range(start, end)) for field, _, start, end in data.field_places]
            rendered = chat.Rendered(data.text, data.text, data.response_span, fields)
            if not data.has_special_tokens:
                return self._plain(rendered)
        return encode_start(functools.partial(self._chat, rendered), len(rendered.text))

    def opening_special_token(self, text: str) -> str | None:
        """Return the special token whose spelling opens a text, as in text that a template has rendered."""
        return next(filter(text.lstrip().startswith, self._special.values()), None)

    def number_tokens(self) -> NumberTokens:
        """Return the tokens of each of 000…999, as they are after a comma."""
        prompt = self._numbers(np.arange(-1, 1000).clip(0)[:, None])
        return tuple(tuple(group) for group in prompt.groups[2::2])

    def tokens_as_nodes(self, text: str) -> Prompt:
        """Build a prompt with one node for each token and no labels, which works with any tokenizer."""
        return Prompt.of_tokens(_tokenize(self._tokenizer, text)["input_ids"], self.lead)

    @functools.cached_property
    def _untrimmed(self) -> Any:
        """Return the tokenizer without its last step, which may trim the spaces out of the offsets."""
        if not self._tokenizer.is_fast:
            raise AttnlakeError("Text needs a tokenizer that gives offsets. Use one with a tokenizer.json.")
        tokenizer = copy.deepcopy(self._tokenizer)
        tokenizer.backend_tokenizer.post_processor = None
        return tokenizer

    @functools.cached_property
    def _special(self) -> dict[int, str]:
        added = self._tokenizer.added_tokens_decoder
        return {id_: token.content for id_, token in added.items() if token.special}

    def _spell(self, token: int) -> str:
        piece = self._tokenizer.convert_ids_to_tokens(token)
        return str(self._tokenizer.convert_tokens_to_string([piece])).strip()

    def _numbers(self, states: States) -> Prompt:
        """Align tokens with nodes by spelling them out, which needs no offsets and shows unknown tokens."""
        channels = states.shape[1]
        separators = [","] * (channels - 1) + [";" if channels > 1 else ","]
        pairs = zip(states.ravel(), itertools.cycle(separators))
        labels = tuple(label for state, separator in pairs for label in (f"{state:03d}", separator))
        tokens = _tokenize(self._tokenizer, "".join(labels))["input_ids"]
        ends: list[int] = []
        spelled = ""
        for count, token in enumerate(tokens, 1):
            spelled += self._spelling(token)  # A leading `▁` spells nothing, and so joins the first node.
            label = labels[min(len(ends), len(labels) - 1)]
            if not label.startswith(spelled):
                break
            if spelled == label:
                ends.append(count)
                spelled = ""
        if len(ends) != len(labels):
            raise AttnlakeError(
                f"The tokenizer gives {spelled!r} where node {len(ends) + 1} should be "
                f"{labels[min(len(ends), len(labels) - 1)]!r}, so numbers and separators cannot be told "
                "apart. Use a model whose tokens do not span them, or ingest the sequence with --text."
            )
        return Prompt(self.lead, np.array(tokens, np.int64), np.array(ends, np.int64), labels, channels)

    def _tokens(self, text: str, shift: int = 0, as_text: bool = True) -> list[Token]:
        encoding = _tokenize(self._untrimmed, text, as_text, return_offsets_mapping=True)
        spans, tokens = encoding["offset_mapping"], []
        following = [start for start, _ in spans[1:]] + [len(text)]
        for id_, (start, end), next_start in zip(encoding["input_ids"], spans, following, strict=False):
            end = end if end > start else next_start  # Some tokenizers give every token no width.
            tokens.append(Token(id_, shift + start, shift + end))
        return tokens

    def _text(self, rendered: chat.Rendered, tokens: list[Token], done: int = 0) -> Prompt:
        """Label each token with its text. The first `done` characters belong to the lead, and to no node."""
        text, labels = rendered.text, []
        for _, start, end in tokens:
            # The tokens that share one character, such as the bytes of an emoji, each show all of it.
            labels.append(text[min(start, done) : end] or text[start : start + 1])
            done = end
        inside = [node for node, token in enumerate(tokens) if token.end - 1 in rendered.response]
        prompt = Prompt.of_tokens([token.id for token in tokens], self.lead, labels)
        prompt = replace(prompt, fields=tuple(_field_spans(rendered, tokens)))
        return replace(prompt, response=range(inside[0], inside[-1] + 1)) if inside else prompt

    def _plain(self, rendered: chat.Rendered) -> Prompt:
        text = rendered.text
        return encode_start(lambda size: self._text(rendered, self._tokens(text[:size])), len(text))

    def _chat(self, rendered: chat.Rendered, characters: int) -> Prompt:
        """Tokenize rendered text with its special tokens, except for the spellings that were masked."""
        tokens: list[Token] = []
        own = self._tokens(rendered.masked[:characters], as_text=False)
        for _, run in itertools.groupby(own, lambda token: token.id in self._special):
            stretch = list(run)
            start, end = stretch[0].start, stretch[-1].end
            is_masked = rendered.masked[start:end] != rendered.text[start:end]
            tokens += self._tokens(rendered.text[start:end], start) if is_masked else stretch
        doubled = chat.shared_start(self.lead, [token.id for token in tokens])
        done = tokens[doubled - 1].end if doubled else 0
        return self._text(rendered, tokens[doubled:], done)


def _field_spans(rendered: chat.Rendered, tokens: list[Token]) -> Iterator[FieldSpan]:
    """Yield the nodes of each field, which are all the tokens that hold any of its characters."""
    for field, span in rendered.fields:
        nodes = [
            node for node, token in enumerate(tokens, 1) if token.start < span.stop and token.end > span.start
        ]
        if nodes:
            yield FieldSpan(field, nodes[0], nodes[-1])


def _tokenize(tokenizer: Any, text: str, as_text: bool = True, **options: bool) -> Any:
    """Call the tokenizer. With `as_text`, the spelling of a special token is ordinary characters."""
    return tokenizer(text, add_special_tokens=False, split_special_tokens=as_text, verbose=False, **options)
