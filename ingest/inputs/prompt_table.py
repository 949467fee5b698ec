"""A user's prompts: each record is one realization, used whole, with its other fields beside it."""

import ast
import itertools
import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnlake.ingest.files import plain, unpacked
from attnlake.ingest.inputs import columns
from attnlake.ingest.inputs.exchange import Exchange, Message
from attnlake.ingest.inputs.fields import Field, as_text, fields_of
from attnlake.ingest.inputs.records import Records, read_records
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.inputs.unfit import UnfitError, leave_out
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import PromptOptions
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import digest
from attnlake.store.wording import abridge, require_whole_characters

_USUAL_COLUMNS = ("text", "prompt", "messages")
_LONGEST_LITERAL = 2_000_000
"""Python's parser takes up to some hundred bytes of memory for each character."""

log = logging.getLogger("attnlake")


def read_prompts(options: PromptOptions) -> list[Sample]:
    source, given = options.prompts, [str(name) for name in listed(options.column or ())]
    path = Path(source) if isinstance(source, str | Path) else None
    name = options.name or (unpacked(path).stem if path else "prompts")
    try:
        records = read_records(source, given or _USUAL_COLUMNS, options)
        require_whole_characters(records.names, "the names of its fields")
        texts = columns.find_all(records.names, given, records.has_header) or [_usual_column(records)]
        responses = columns.find_all(records.names, listed(options.response or ()), records.has_header)
        if both := set(texts) & set(responses):
            raise AttnlakeError(
                f"{records.names[min(both)]!r} is both the prompt and the response. Give two."
            )
    except AttnlakeError as error:
        raise AttnlakeError(f"Cannot use {path or 'the prompts'}. {error}") from error
    return _Table(records, path.name if path else "the prompts", texts, responses, options).samples(name)


def typed_prompts(options: PromptOptions) -> list[Sample]:
    """Named after their text, so that the next prompt that is typed does not clash with them."""
    texts = list(listed(options.prompt))
    records = Records(["1"], [texts], [f"number {place}" for place in range(1, len(texts) + 1)])
    name = options.name or f"prompt-{digest(texts, options.chat)[:6]}"
    return _Table(records, "--prompt", [0], [], options).samples(name)


def _usual_column(records: Records) -> int:
    for name in _USUAL_COLUMNS:
        if columns.matches(records.names, name):
            return columns.find(records.names, name)
    # A lone column's first line could be a name or a prompt.
    may_lack_header = records.has_header and not records.names_are_certain
    if len(records.names) == 1 and not may_lack_header:
        return 0
    raise AttnlakeError(
        f"It has no field `text`, `prompt` or `messages`. {'' if records.has_header else columns.UNNAMED}"
        f"Name the one that holds the prompts with --column: {abridge(records.names, most=20)}."
        + (
            " If its first line is a record, pass --no-header; if a title, --skip-rows."
            if may_lack_header
            else ""
        )
    )


@dataclass(frozen=True)
class _Table:
    records: Records
    file: str
    texts: list[int]
    responses: list[int]
    options: PromptOptions

    def samples(self, name: str) -> list[Sample]:
        """One family for each column of prompts, with each column of responses."""
        fields = self._fields()[: self.options.realizations]
        samples, unfit = [], {}
        responses: Sequence[int | None] = self.responses
        for text, response in itertools.product(self.texts, responses or [None]):
            family = Family(
                name=self._name(name, text, response), kind=kinds.PROMPTS, channels=kinds.NO_CHANNELS
            )
            for realization, own in enumerate(fields):
                origin = self._origin(realization, text, response)
                try:
                    exchange = self._exchange(realization, text, response)
                except UnfitError as error:
                    unfit[origin] = str(error)
                else:
                    samples.append(
                        Sample(
                            family,
                            realization,
                            exchange,
                            origin,
                            fields=own,
                            record=self._record(realization),
                        )
                    )
        leave_out(unfit, self.options.unfit, fitting=len(samples))
        self._note(samples, taken=len(fields))
        return samples

    def _name(self, name: str, text: int, response: int | None) -> str:
        words = [name]
        if len(self.texts) > 1:
            words.append(self.records.names[text])
        if response is not None and len(self.responses) > 1:
            words.append(self.records.names[response])
        return ":".join(words)

    def _record(self, row: int) -> str:
        return digest(self.records.names, [as_text(column[row]) for column in self.records.columns])

    def _origin(self, row: int, text: int, response: int | None) -> str:
        place = f"{self.file}, {self.records.places[row]}"
        if len(self.records.names) == 1:
            return place
        names = [repr(self.records.names[index]) for index in (text, response) if index is not None]
        return f"{place}, {' and '.join(names)}"

    def _fields(self) -> list[tuple[Field, ...]]:
        records, others = self.records, []
        for index, (name, values) in enumerate(zip(records.names, records.columns, strict=True)):
            if index not in (*self.texts, *self.responses):
                distinct = name if records.names.index(name) == index else f"{name} ({index + 1})"
                others.append(fields_of(distinct, values, records.delimiter, self.options.decimal))
        return [
            tuple(sorted(filter(None, (column[row] for column in others))))
            for row in range(len(records.places))
        ]

    def _exchange(self, row: int, text: int, response: int | None) -> Exchange:
        name, value = self.records.names[text], self.records.columns[text][row]
        if isinstance(value, str) and _spells_messages(name, value):
            value = _parsed(value)
        is_conversation = isinstance(value, list)
        messages = (
            _conversation(value) if is_conversation else [{"role": "user", "content": _text(name, value)}]
        )
        if response is not None:
            content = _text(self.records.names[response], self.records.columns[response][row])
            messages.append({"role": "assistant", "content": content})
        exchange = Exchange(tuple(messages), is_chat=is_conversation or self.options.chat)
        try:
            exchange.text.encode()
        except UnicodeEncodeError as error:
            raise UnfitError(f"holds half of a character, {error.object[error.start]!a}") from error
        return exchange

    def _note(self, samples: Sequence[Sample], taken: int) -> None:
        families = dict.fromkeys(repr(sample.family.name) for sample in samples)
        fields = dict.fromkeys(field.field for sample in samples for field in sample.fields or ())
        total = len(self.records.places)
        words = [
            f"Read {total:,} {'record' if total == 1 else 'records'} from {self.file} as {abridge(families)}."
        ]
        if taken < total:
            words.append(f"Took the first {taken:,}; --realizations takes more.")
        words.append(f"Fields: {abridge(fields, most=20) or 'none'}.")
        if repeats := len(samples) - len({sample.content for sample in samples}):
            words.append(f"{repeats:,} of the prompts repeat another, whose pass they share.")
        log.info(" ".join(words))


def _text(name: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise UnfitError(f"holds a list or a record under {name!r}, where text should be")
    if not (text := as_text(value)).strip():
        raise UnfitError("is empty" if name == "1" else f"is empty or missing under {name!r}")
    return text


def _spells_messages(name: str, text: str) -> bool:
    opening = r"\[\s*\{" if plain(name) == "messages" else r"""\[\s*\{\s*["'](role|content)["']"""
    return bool(re.match(opening, text.strip())) and text.strip().endswith("]")


def _parsed(messages: str) -> Any:
    """As a CSV file holds them: in JSON or, from pandas, in Python's spelling."""
    with suppress(ValueError, RecursionError):
        return json.loads(messages)
    if len(messages) > _LONGEST_LITERAL:
        raise UnfitError(f"is a list of messages of {len(messages):,} characters, which must be valid JSON")
    with suppress(ValueError, SyntaxError, RecursionError):
        return ast.literal_eval(messages)
    raise UnfitError("starts as a list of messages, and is not valid JSON")


def _conversation(messages: list[Any]) -> list[Message]:
    def is_message(value: Any) -> bool:
        return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("role", "content"))

    if not (messages and all(map(is_message, messages))):
        raise UnfitError("is no list of messages that each have text under `role` and `content`")
    # Parquet gives each message every key that any has.
    return [
        {key: message[key] for key in sorted(message) if message[key] is not None} for message in messages
    ]
