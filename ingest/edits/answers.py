"""Finding a prompt's two answers in its record, and the first token of each."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from attnlake.ingest.edits.donors import tokenization
from attnlake.ingest.edits.scored_prompt import AnswerTokens
from attnlake.ingest.inputs import columns
from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.fields import as_text
from attnlake.ingest.inputs.unfit import UnfitError
from attnlake.ingest.tokens.chat import shared_start
from attnlake.ingest.tokens.encoder import Encoder
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import SourceId
from attnlake.store.lake import Lake
from attnlake.store.wording import suggest


@dataclass(frozen=True)
class AnswerFields:
    """Where a record has its two answers. The fields are columns of the table `run_effects`."""

    answers: str
    right_field: str
    right_value: str
    wrong_field: str
    wrong_value: str


class _Answer(NamedTuple):
    field: str
    value: str
    text: str
    """The answer itself, which is the field's value or an item of it."""


class AnswerReader:
    """The prompts and records of some sources, as the lake has them."""

    def __init__(self, lake: Lake, catalog: Catalog, sources: set[SourceId]) -> None:
        if others := sorted(
            {each.family for each in sources if not catalog.families[each.family].kind.is_whole}
        ):
            raise AttnlakeError(
                f"--answers is for prompts, and {others[0]!r} is no family of prompts. Choose the keys with "
                "--family, or leave --answers out."
            )
        self._catalog = catalog
        slots = [table.slot(source) for table in (tables.PROMPTS, tables.RECORDS) for source in sources]
        self._rows = lake.rows(catalog, slots)

    def question(self, source: SourceId, prompt: Prompt) -> Prompt:
        """Return the part of a key's prompt that an answer follows, which leaves out any response."""
        exchange = self._exchange(source)
        # A chat that ends with the user's turn has an earlier turn marked as its response.
        is_open = exchange.response_turn not in (None, len(exchange.messages) - 1)
        if not prompt.response or (is_open and prompt.response.stop < prompt.n):
            return prompt
        if not prompt.response.start:
            raise self._refusal(source, "has no token before its response. Leave it out with --realization")
        return prompt.prefix(prompt.response.start)

    def answers(
        self, source: SourceId, question: Prompt, names: Sequence[str], encoder: Encoder
    ) -> tuple[AnswerFields, AnswerTokens]:
        """Return the record's two answers, and the token with which each would begin a response."""
        right, wrong = (self._answer(source, name) for name in names)
        tokens = AnswerTokens(
            *(self._first_token(source, question, each.text, encoder) for each in (right, wrong))
        )
        if tokens.right == tokens.wrong:
            raise self._refusal(
                source,
                f"has the answers {right.text!r} and {wrong.text!r}, which share their first token, so their "
                "logits cannot differ. Choose other answers, or move what they share, even a space, to the "
                "end of the prompt",
            )
        return AnswerFields(",".join(names), right.field, right.value, wrong.field, wrong.value), tokens

    def _answer(self, source: SourceId, name: str) -> _Answer:
        frame = self._rows.get(tables.RECORDS.slot(source))
        values: Mapping[str, str] = {} if frame is None else dict(frame.select("field", "value").rows())
        fields, steps = list(values), name.split(".")
        for count in range(len(steps), 0, -1):  # Dots reach into a field that holds a list.
            for place in columns.matches(fields, ".".join(steps[:count])):
                value = values[fields[place]]
                if text := _text_in(value, steps[count:]):
                    return _Answer(fields[place], value, text)
                raise self._refusal(
                    source, f"has no single text under {name!r}. Name a list's item as NAME.0"
                )
        raise self._refusal(
            source,
            f"has no value in a field {name!r}. A column that was read as the prompt or the response is no "
            f"field, so the answer needs a column of its own. {suggest(name, fields)}".removesuffix("."),
        )

    def _first_token(self, source: SourceId, question: Prompt, answer: str, encoder: Encoder) -> int:
        exchange = self._exchange(source)
        asked = exchange.messages[:-1] if exchange.messages[-1]["role"] == "assistant" else exchange.messages
        # The usual joiner depends on the response, so only one of the user's own is kept.
        joiner = None if replace(exchange, joiner=None).text == exchange.text else exchange.joiner
        messages = (*asked, {"role": "assistant", "content": answer})
        try:
            joined = encoder.encode(replace(exchange, messages=messages, joiner=joiner))
        except UnfitError as error:
            raise self._refusal(source, f"with the answer {answer!r} {error}") from error
        if not joined.response or joined.tokens[: joined.response.start].tolist() != question.tokens.tolist():
            around = shared_start(joined.tokens.tolist(), question.tokens.tolist())
            raise self._refusal(
                source,
                f"has other tokens once the answer {answer!r} is joined to it.\n"
                f"  Alone: {tokenization(question, around)}\n  Joined: {tokenization(joined, around)}\n"
                "Ingest it whole and without a space at its end, or with a --response",
            )
        return int(joined.tokens[joined.response.start])

    def _exchange(self, source: SourceId) -> Exchange:
        if (frame := self._rows.get(tables.PROMPTS.slot(source))) is None:
            raise self._refusal(source, "was set aside by a repair. Repeat its ingest")
        return Exchange.from_json(*frame.select("messages", "is_chat").row(0))

    def _refusal(self, source: SourceId, problem: str) -> AttnlakeError:
        origin = self._catalog.sources[source].origin
        return AttnlakeError(
            f"The prompt of {source} ({origin}) {problem}{'' if problem[-1] == '?' else '.'}"
        )


def _text_in(value: str, steps: Sequence[str]) -> str:
    """Return the text that some steps lead to in a field's value, or nothing if they lead to no one text.

    >>> _text_in("[sic]", []), _text_in('["a", "b"]', ["1"]), _text_in('["a", "b"]', [])
    ('[sic]', 'b', '')
    """
    found: Any
    try:
        found = json.loads(value) if value.startswith(("[", "{")) else value
    except ValueError:
        found = value
    for step in steps:
        items = {str(place): item for place, item in enumerate(found)} if isinstance(found, list) else found
        found = items.get(step) if isinstance(items, dict) else None
    return "" if isinstance(found, list | dict) else as_text(found)
