"""A user's prompts. Each record is one realization, used whole, with its other fields beside it."""

import itertools
import logging
from collections.abc import Sequence
from datetime import date
from functools import cache, partial
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from attnlake.ingest.files import stem_of
from attnlake.ingest.inputs import columns, templates
from attnlake.ingest.inputs.exchange import Exchange, FieldPlace, Message
from attnlake.ingest.inputs.fields import Field, as_text, fields_of
from attnlake.ingest.inputs.messages import (
    conversation,
    parse_cell,
    spells_messages,
    without_nulls,
    without_reasoning,
)
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.inputs.tables.formats import read_table
from attnlake.ingest.inputs.tables.objects import TEMPLATE_OPTIONS
from attnlake.ingest.inputs.tables.table import InputTable, TableRequest
from attnlake.ingest.inputs.unfit import UnfitError, leave_out
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import PromptOptions
from attnlake.store.definitions import kinds
from attnlake.store.definitions.records import Family
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import digest
from attnlake.store.wording import abridge, counted, require_whole_characters

_USUAL_COLUMNS = ("text", "prompt", "messages", "conversations")

log = logging.getLogger("attnlake")


def read_prompts(options: PromptOptions) -> list[Sample]:
    path = Path(options.prompts) if isinstance(options.prompts, str | Path) else None
    if options.template and options.column:
        raise AttnlakeError("--template and --column both say what the prompt is. Give one of them.")
    named = [*map(str, listed(options.column or ())), *templates.fields_in(options.template)]
    others = [*map(str, listed(options.response or ())), *templates.fields_in(options.system)]
    try:
        request = TableRequest(options, named + others, usual=() if named else _USUAL_COLUMNS)
        records = _Records(
            read_table(options.prompts, request), path.name if path else "the prompts", options
        )
    except AttnlakeError as error:
        raise AttnlakeError(f"Cannot use {path or 'the prompts'}. {error}") from error
    return records.samples(options.name or (stem_of(path) if path else "prompts"))


def typed_prompts(options: PromptOptions) -> list[Sample]:
    """Read the prompts of `--prompt`. They are named after their text, so the next ones do not clash."""
    texts = list(listed(options.prompt))
    table = InputTable(["1"], [texts], np.arange(len(texts)) + 1, named=False, unit="number")
    own = options.model_copy(update={"column": None, "template": None, "response": None, "joiner": None})
    settings = [options.system, options.chat_options, options.special_tokens]
    name = options.name or f"prompt-{digest(texts, options.chat, *settings * any(settings))[:6]}"
    return _Records(table, "--prompt", own).samples(name)


class _Records:
    """A table of records, with the columns that make the prompts and the responses."""

    def __init__(self, table: InputTable, file: str, options: PromptOptions) -> None:
        require_whole_characters(table.names, "the names of its fields")
        self._table, self._file, self._options, self._values = table, file, options, cache(table.values)
        self._chat_options = options.chat_options
        used = [*templates.fields_in(options.template), *templates.fields_in(options.system)]
        self._in_templates = {name: columns.find(table.names, name, table.named) for name in used}
        self._responses = columns.find_all(table.names, listed(options.response or ()), table.named)
        self._texts = columns.find_all(table.names, listed(options.column or ()), table.named)
        if not (self._texts or options.template):
            self._texts = [_usual_column(table)]
        if both := {*self._texts, *self._in_templates.values()} & set(self._responses):
            raise AttnlakeError(f"{table.names[min(both)]!r} is both the prompt and the response. Give two.")

    def samples(self, name: str) -> list[Sample]:
        """Return one family for each column of prompts, with each column of responses."""
        fields = self._fields()[: self._options.realizations]
        samples, unfit = [], {}
        texts: Sequence[int | None] = self._texts
        responses: Sequence[int | None] = self._responses
        for text, response in itertools.product(texts or [None], responses or [None]):
            family = Family(
                name=self._name(name, text, response), kind=kinds.PROMPTS, channels=kinds.NO_CHANNELS
            )
            for row, own in enumerate(fields):
                origin = self._origin(row, text, response)
                try:
                    exchange = self._exchange(row, text, response)
                except UnfitError as error:
                    unfit[origin] = str(error)
                else:
                    samples.append(
                        Sample(family, row, exchange, origin, fields=own, record=self._digest(row))
                    )
        leave_out(unfit, self._options.unfit, fitting=len(samples))
        self._note(samples, taken=len(fields))
        return samples

    def _name(self, name: str, text: int | None, response: int | None) -> str:
        varying = [(text, self._texts), (response, self._responses)]
        return ":".join(
            [name, *(self._table.names[own] for own, all_ in varying if own is not None and len(all_) > 1)]
        )

    def _digest(self, row: int) -> str:
        names = self._table.names
        return digest(names, [as_text(self._values(index)[row]) for index in range(len(names))])

    def _origin(self, row: int, text: int | None, response: int | None) -> str:
        table = self._table
        place = f"{self._file}, {table.unit} {table.rows[row]}"
        names = [repr(table.names[index]) for index in (text, response) if index is not None]
        return f"{place}, {' and '.join(names)}" if names and len(table.names) > 1 else place

    def _fields(self) -> list[tuple[Field, ...]]:
        table, labels = self._table, []
        for index, name in enumerate(table.names):
            if index not in (*self._texts, *self._responses):
                distinct = name if table.names.index(name) == index else f"{name} ({index + 1})"
                labels.append(
                    fields_of(distinct, self._values(index), table.delimiter, self._options.decimal)
                )
        return [
            tuple(sorted(filter(None, (column[row] for column in labels)))) for row in range(len(table.rows))
        ]

    def _exchange(self, row: int, text: int | None, response: int | None) -> Exchange:
        options, value_of = self._options, partial(self._field_text, row)
        if text is None:
            messages, is_chat = [_message("user", templates.fill(str(options.template), value_of))], False
        else:
            messages, is_chat = self._messages(row, text, "user")
        if response is not None:
            replies, are_messages = self._messages(row, response, "assistant")
            messages = _followed_by(messages, replies)
            is_chat |= are_messages
            if messages[-1]["role"] != "assistant":
                raise UnfitError("has a response that does not end with the assistant's message")
        has_own = any(self._values(index)[row] for index in columns.matches(self._table.names, "system"))
        if is_chat and has_own and options.system is None and messages[0]["role"] != "system":
            raise AttnlakeError(  # The field may as well name the system that wrote the chat.
                "The chats have a field `system`. Pass --system '{system}' if it holds their system "
                "messages, or else --system ''."
            )
        if system := templates.fill(options.system or "", value_of):
            if messages[0]["role"] == "system":
                raise UnfitError("has a system message of its own, beside that of --system")
            messages.insert(0, _message("system", system))
        is_chat |= options.chat or bool(options.system)
        if is_chat and options.joiner is not None:
            raise AttnlakeError(
                "In a chat, the template joins the prompt and the response. Leave --joiner out."
            )
        if self._chat_options and not is_chat:
            raise AttnlakeError("--chat-option has no effect on plain text. Add --chat, or leave it out.")
        if options.reasoning == "drop":
            messages = list(map(without_reasoning, messages))
        template_options = self._template_options(row) if is_chat else {}
        places = self._field_places(row, messages)
        exchange = Exchange(
            tuple(messages), is_chat, options.joiner, template_options, bool(options.special_tokens), places
        )
        try:
            exchange.to_json().encode()
        except UnicodeEncodeError as error:
            raise UnfitError(f"holds half of a character, {error.object[error.start]!a}") from error
        return exchange

    def _field_places(self, row: int, messages: list[Message]) -> tuple[FieldPlace, ...]:
        value_of, found = partial(self._field_text, row), []
        for role, template in (("system", self._options.system), ("user", self._options.template)):
            filled = _message(role, templates.fill(template or "", value_of))
            if template and filled in messages:
                found += [
                    FieldPlace(
                        self._table.names[self._in_templates[name]], messages.index(filled), start, end
                    )
                    for name, start, end in templates.places(template, value_of)
                ]
        return tuple(found)

    def _messages(self, row: int, column: int, role: str) -> tuple[list[Message], bool]:
        """Return what a cell holds as messages, and whether it held messages and not plain text."""
        name, value = self._table.names[column], self._values(column)[row]
        if isinstance(value, str) and spells_messages(value):
            value = parse_cell(value)
        if isinstance(value, list):
            return conversation(value), True
        if not (value is None or isinstance(value, str | Number | date)):
            raise UnfitError(f"is no text, but a value of the type {type(value).__name__}")
        if not as_text(value).strip():
            raise UnfitError("is empty" if name == "1" else f"is empty or missing under {name!r}")
        return [_message(role, as_text(value))], False

    def _field_text(self, row: int, name: str) -> str:
        value = self._values(self._in_templates[name])[row]
        if isinstance(value, list | dict):
            raise UnfitError(f"holds a list under {name!r}. Name one of its items, as {{{name}.0}}")
        if value != "" and not as_text(value):
            raise UnfitError(f"has no value under {name!r}")
        return as_text(value)

    def _template_options(self, row: int) -> dict[str, Any]:
        """Return the record's own `tools` and `chat_template_kwargs`, with `--chat-option` laid over them."""
        own = {}
        for name, kind in (("tools", list), (TEMPLATE_OPTIONS, dict)):
            found = columns.matches(self._table.names, name)
            if found and name not in self._chat_options and (value := self._values(found[0])[row]):
                own[name] = without_nulls(parse_cell(value) if isinstance(value, str) else value)
                if not isinstance(own[name], kind):
                    raise UnfitError(
                        f"has {name} that no template takes. --chat-option {name}=null leaves them out"
                    )
        options = own.pop(TEMPLATE_OPTIONS, {}) | own | self._chat_options
        return {name: options[name] for name in sorted(options) if options[name] not in (None, [])}

    def _note(self, samples: Sequence[Sample], taken: int) -> None:
        families = dict.fromkeys(repr(sample.family.name) for sample in samples)
        fields = dict.fromkeys(field.field for sample in samples for field in sample.fields or ())
        total = len(self._table.rows)
        words = [f"Read {counted(total, 'record')} from {self._file} as {abridge(families)}."]
        if taken < total:
            words.append(f"Took the first {taken:,}; --realizations takes more.")
        words.append(f"Fields: {abridge(fields, most=20) or 'none'}.")
        if repeats := len(samples) - len({sample.content for sample in samples}):
            words.append(f"Repeated prompts, which share a pass: {repeats:,}.")
        log.info(" ".join(words))


def _message(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def _followed_by(prompt: list[Message], replies: list[Message]) -> list[Message]:
    """Return the whole chat. In preference data sets, each response repeats the prompt at its start."""
    if replies[0]["role"] == "assistant":
        return prompt + replies
    said = [message["content"].strip() for message in replies]
    if not all(message["content"].strip() in said for message in prompt):
        raise UnfitError(
            "has a response that is another whole chat. To use that alone, name it with --column"
        )
    return replies


def _usual_column(table: InputTable) -> int:
    usual = [name for name in _USUAL_COLUMNS if columns.matches(table.names, name)]
    if len(usual) > 1:
        raise AttnlakeError(
            f"It has both `{usual[0]}` and `{usual[1]}`. Name the prompts' field with --column."
        )
    if usual:
        return columns.find(table.names, usual[0])
    if len(table.names) == 1:
        return 0
    raise AttnlakeError(
        f"It has no field `text`, `prompt` or `messages`. {'' if table.named else columns.UNNAMED}"
        f"Name the prompts' field with --column: {abridge(table.names, most=20)}. Or see --template."
    )
