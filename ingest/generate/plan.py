"""Deciding how each family is answered, and which of its prompts still lack an answer."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import cast

from attnlake.ingest.capture.task import choose_layers
from attnlake.ingest.generate.task import AnswerTask
from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.model.chosen import ChosenModel
from attnlake.ingest.study.options import IngestOptions
from attnlake.store.catalog.decodings import check_decoding, decodings_of
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.answer_tables import ANSWERS
from attnlake.store.definitions.records import Decoding
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.wording import abridge

LOT_PROMPTS, LOT_TOKENS = 128, 2**14
"""The most that is answered as one batch. This bounds the cache, and the work that an interruption loses."""

log = logging.getLogger("attnlake")


def choose_decodings(
    catalog: Catalog, model: str, samples: list[Sample], options: IngestOptions
) -> dict[str, Decoding]:
    """Return how each family is answered. Without `--generate`, a family goes on as the lake has it."""
    families = {sample.family.name for sample in samples if sample.family.kind.is_whole}
    if samples and not families and (options.generate or options.answer or options.grade):
        raise AttnlakeError("Only prompts are answered and graded. Give --prompts, or a --family of prompts.")
    if options.generate and options.response:
        raise AttnlakeError("--generate and --response both give the response. Give one of them.")
    bound, found = decodings_of(catalog.keys.frame) if families else {}, {}
    for family in sorted(families):
        if options.decoding:
            check_decoding(bound, model, family, options.decoding)
        if decoding := options.decoding or bound.get((model, family)):
            found[family] = decoding
        elif options.answer or options.grade:
            raise AttnlakeError(f"{model} has no answers to {family!r} to grade. Add --generate N.")
    return found


def plan_answers(
    catalog: Catalog, model: ChosenModel, keys: Mapping[Key, Sample], decodings: Mapping[str, Decoding]
) -> dict[Key, AnswerTask]:
    """Return a task for each key that lacks its answer. The n of a new key is still that of its prompt."""
    tasks = {}
    for key in sorted(key for key in keys if key.family in decodings):
        sample, stored = keys[key], catalog.keys.get(key)
        slots = [ANSWERS.slot(key.run), tables.NODES.slot(stored.capture)] if stored else []
        if not (stored and all(map(catalog.covered, slots))):
            tasks[key] = AnswerTask(
                sample, model.prompt(sample, key.n), decodings[key.family], sample.repeat, stored
            )
    if tasks:
        model.require_head("answer with", "--generate")
        choose_layers(model.record, model.architecture.attention_layers)
        _note_unused_chat_template(model, tasks.values())
    return tasks


def _note_unused_chat_template(model: ChosenModel, tasks: Iterable[AnswerTask]) -> None:
    """Warn, and do not refuse, since base models may have a chat template too."""
    plain = {task.sample.family.name for task in tasks if not cast(Exchange, task.sample.data).is_chat}
    if plain and model.tokenizer.chat_template:
        log.warning(
            "%s has a chat template, but it will continue the prompts of %s as plain text. A model that was "
            "tuned to chat then often writes nothing. If this is one, pass --chat.",
            model.name,
            abridge(sorted(plain)),
        )


def lots_of(tasks: list[AnswerTask]) -> Iterator[list[AnswerTask]]:
    """Divide the tasks into batches of one decoding and of like lengths, the longest first."""
    lot: list[AnswerTask] = []
    for task in sorted(tasks, key=lambda task: (str(task.decoding), -task.prompt.n)):
        is_full = lot and len(lot) >= min(LOT_PROMPTS, LOT_TOKENS // lot[0].longest_n)
        if lot and (is_full or task.decoding != lot[0].decoding):
            yield lot
            lot = []
        lot.append(task)
    if lot:
        yield lot
