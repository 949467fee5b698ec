"""A lot of prompts that a worker answers, captures and commits together."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from attnlake.ingest.capture.openings import with_openings
from attnlake.ingest.capture.recipe import CaptureRecipe, capture_bytes, spans_part
from attnlake.ingest.capture.task import CaptureTask, KeysToCommit
from attnlake.ingest.generate.answer import Answer
from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.model.loader import ModelLoader
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions.answer_tables import ANSWERS
from attnlake.store.definitions.arrays import FINAL_HIDDEN
from attnlake.store.definitions.kinds import PROMPTS
from attnlake.store.definitions.records import Decoding, Entry, Model
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, digest
from attnlake.store.lake import Lake


@dataclass(frozen=True)
class AnswerTask:
    """One prompt to answer. The tasks that a worker gets together have the same decoding."""

    sample: Sample
    prompt: Prompt
    decoding: Decoding
    repeat: int
    """How many earlier records of its family have the same prompt. Each of them gets a sample of its own."""
    stored: Entry | None = None
    """The key that the lake has, if a repair has set aside its answer or its tokens."""

    @property
    def seed(self) -> int:
        """Return the seed of this answer's sampling, which depends on no other prompt and on no name."""
        return int(digest(self.decoding.seed, self.prompt.tokens.tolist(), self.repeat), 16)

    @property
    def longest_n(self) -> int:
        return self.prompt.n + self.decoding.max_tokens


def run_answers(
    lake: Lake,
    loader: ModelLoader,
    recipe: CaptureRecipe,
    tasks: list[AnswerTask],
    advance: Callable[[], None],
) -> list[str]:
    """Answer the prompts, commit their keys with their captures, and return how each answer ended."""
    from attnlake.ingest.capture.run import group_captures, run_captures
    from attnlake.ingest.generate.decoder import Decoder, end_tokens

    decoding, model, scored = tasks[0].decoding, loader.record, recipe.scores(PROMPTS)
    halves = itertools.count(1)

    def advance_by_half() -> None:
        """Count writing an answer as one half of its work, and capturing it as the other."""
        if next(halves) % 2 == 0:
            advance()

    with loader.running() as network:
        tokenizer = loader.tokenizer(network)
        ends = end_tokens(network, tokenizer)
        answers = [Answer(task.prompt.ids, decoding, tokenizer, ends) for task in tasks]
        network.once(Decoder.of).write(answers, decoding, [task.seed for task in tasks], advance_by_half)
        prompts = [
            task.prompt.answered(each.tokens, each.labels())
            for task, each in zip(tasks, answers, strict=True)
        ]

    catalog, captures = lake.catalog(), dict[str, CaptureTask]()
    for task, answer, prompt in zip(tasks, answers, prompts, strict=True):
        entry = _entry(task, prompt, model, recipe)
        if capture := captures.get(entry.capture):
            advance_by_half()
        else:
            arrays = recipe.arrays | {FINAL_HIDDEN} if scored else recipe.arrays
            arrays |= stored.arrays if (stored := catalog.captures.get(entry.capture)) else set()
            size = capture_bytes(model, network.architecture, prompt.n, arrays)
            serves_prefixes, keys = len(prompt.ids) <= network.shared_positions, KeysToCommit(recipe.tags)
            capture = CaptureTask(
                entry.capture,
                entry.key,
                prompt,
                serves_prefixes,
                arrays,
                size,
                keys,
                recipe.keeps(stored),
                scored,
            )
        row = {"text": answer.text, "tokens": len(answer.tokens), "ended": answer.ended, **dict(decoding)}
        capture.keys.add(task.sample, entry)
        capture.keys.parts.append(NewPart(ANSWERS, entry.run, ANSWERS.frame([row])))
        if prompt.fields:
            capture.keys.parts.append(spans_part(entry.run, prompt.fields))
        captures[capture.id] = replace(
            capture, readings=(*capture.readings, recipe.reading(entry, PROMPTS, prompt.fields))
        )
    for group in group_captures(with_openings(captures.values())):
        run_captures(lake, loader, recipe, group, advance_by_half)
    return [str(answer.ended) for answer in answers]


def _entry(task: AnswerTask, prompt: Prompt, model: Model, recipe: CaptureRecipe) -> Entry:
    key, answer_id = Key(model.name, *task.sample.source.id, prompt.n), prompt.prefix_ids[-1]
    if task.stored is None:
        return Entry(
            key=key,
            capture=model.capture_id(answer_id),
            pruned=not recipe.keeps_tensors,
            decoding=task.decoding,
            answer_id=answer_id,
        )
    if task.stored.answer_id != answer_id:
        raise AttnlakeError(
            f"A repair set aside the answer of ({key.run}), and this machine gives another. Remove that key "
            "with `attnlake prune --remove`, naming its --model, --family and --realization. Then ingest "
            "again."
        )
    return task.stored
