"""The `[[ingest]]` tables of a recipe."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from attnlake.ingest.inputs.exchange import Exchange
from attnlake.ingest.inputs.readings import reading_options
from attnlake.ingest.study.study_file import TomlTable
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import arrays, tables
from attnlake.store.definitions.readout_tables import LENS
from attnlake.store.definitions.records import FOLDER_ELSEWHERE, Entry, Family, Model
from attnlake.store.keys import RunId, SourceId
from attnlake.store.lake import Lake
from attnlake.store.wording import as_ranges

MODEL_KEYS = ("model", "revision", "label", "dtype", "bos", "lead", "pool", "precision", "layers")


class Ingests:
    """The ingests that make exactly the given keys."""

    def __init__(self, lake: Lake, catalog: Catalog, entries: Sequence[Entry]) -> None:
        self._lake, self._catalog, self._entries = lake, catalog, entries
        names = dict.fromkeys(entry.key.family for entry in entries)
        readings = (catalog.families[name].reading for name in names)
        files = dict.fromkeys(reading.file for reading in readings if reading and reading.file)
        uses = Counter(file.name for file in files)
        self.paths = {
            file: file.name if uses[file.name] == 1 else f"{str(file.sha256)[:8]}/{file.name}"
            for file in files
        }
        """Where the study looks for each file. Files of one name lie in folders named after their hashes."""
        self._inputs = {name: self._input(catalog.families[name]) for name in names}

    @property
    def without_input(self) -> list[str]:
        """The user's families whose data are only in the lake."""
        families = self._catalog.families
        return [name for name, own in self._inputs.items() if not (own or families[name].kind.is_generated)]

    def tables(self) -> Iterator[TomlTable]:
        """Gather the keys that were made alike: first a run's lengths, then realizations, then families."""
        lengths: dict[tuple[str, str, int, str], list[int]] = defaultdict(list)
        for entry in self._entries:
            lengths[*entry.run, json.dumps(self._what_is_kept(entry))].append(entry.key.n)
        realizations: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        for (model, family, realization, kept), ns in lengths.items():
            own: TomlTable = {} if self._catalog.families[family].kind.is_whole else {"lengths": sorted(ns)}
            realizations[model, family, json.dumps(own | json.loads(kept))].append(realization)
        families: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for (model, family, kept), numbers in realizations.items():
            # A user's input may prove too short, which only `only_realizations` refuses.
            is_first = max(numbers) + 1 == len(numbers) and self._catalog.families[family].kind.is_generated
            own = {"realizations": len(numbers)} if is_first else {"only_realizations": as_ranges(numbers)}
            families[model, json.dumps(self._inputs[family]), json.dumps(own | json.loads(kept))].append(
                family
            )
        for (model, given, kept), names in families.items():
            table = _model_keys(self._catalog.models[model]) | json.loads(given)
            yield from (table | choice | json.loads(kept) for choice in self._choices_of_families(names))

    def _input(self, family: Family) -> TomlTable:
        """Return the keys that read the family from its input, or none if that is not known."""
        reading = family.reading
        if reading is None:
            return {}
        source: TomlTable
        if reading.file:
            source = {reading.option: self.paths[reading.file], "sha256": reading.file.sha256}
        elif reading.option == "prompt" and (texts := self._typed_prompts(family.name)):
            source = {"prompt": texts}
        else:
            return {}
        # A lake may come from anyone, so it chooses no option but those of reading.
        known = reading_options(reading.option)
        options = {name: value for name, value in json.loads(reading.options).items() if name in known}
        if "chat_option" in options:  # TOML has no null.
            options["chat_option"] = [
                f"{name}={json.dumps(each)}" for name, each in options["chat_option"].items()
            ]
        if (
            reading.option == "prompt"
        ):  # Its usual name is a hash of all the texts, some of which may be gone.
            options["name"] = reading.family
        return source | options | ({"season": family.season} if family.season else {})

    def _typed_prompts(self, family: str) -> list[str] | None:
        """Return the texts of `--prompt`, if the lake has them all and none was a whole chat."""
        count = self._catalog.sources.frame.filter(family=family).height
        slots = [tables.PROMPTS.slot(SourceId(family, realization)) for realization in range(count)]
        rows, texts = self._lake.rows(self._catalog, slots), []
        for slot in slots:
            if slot not in rows:
                return None
            messages = Exchange.from_json(*rows[slot].select("messages", "is_chat").row(0)).messages
            texts += [message["content"] for message in messages if message["role"] != "system"]
        return texts if len(texts) == count else None

    def _choices_of_families(self, names: list[str]) -> Iterator[TomlTable]:
        """Yield the keys that take these families from their one input, or from the built-in ones."""
        if not self._inputs[names[0]]:
            yield {"family": names}
            return
        readings = {name: reading for name in names if (reading := self._catalog.families[name].reading)}
        while readings:  # One family of a file may have been read twice, with a renaming in between.
            as_read = {reading.family: name for name, reading in readings.items()}
            is_all = len(as_read) == next(iter(readings.values())).families
            yield {} if is_all and list(as_read) == list(as_read.values()) else {"only_families": as_read}
            readings = {name: reading for name, reading in readings.items() if name not in as_read.values()}

    def _what_is_kept(self, entry: Entry) -> TomlTable:
        """Return the options that give a key its answer, its arrays, its forecasts and its tags."""
        catalog = self._catalog
        family, capture = catalog.families[entry.key.family], catalog.captures[entry.capture]
        options: dict[str, Any] = {}
        if decoding := entry.decoding:
            options |= {"generate": decoding.max_tokens, "stop": decoding.stop or None}
            options |= (
                {"temperature": decoding.temperature, "seed": decoding.seed} if decoding.temperature else {}
            )
            options |= {"answer": family.answer, "grade": family.grade}
        for array in arrays.LAYER_ARRAYS:  # In this order, `full` heads replace `stats`.
            if array in capture.arrays and array.option and array.choices:
                options[array.option] = None if array.by_default else array.choices[0]
            elif array.by_default:
                options[str(array.option)] = False
        is_scored = bool(catalog.covered(tables.NODE_SCORES.slot(capture.id)))
        return (
            options
            | {
                "score": None if is_scored == family.kind.is_whole else is_scored,
                "lens": entry.key.n in catalog.covered(LENS.slot(capture.id)) or None,
                "forecast": sorted(catalog.covered(tables.forecast_table(family).slot(entry.run))) or None,
                "keep": "none" if entry.pruned and self._was_made_with(entry, "keep", "none") else None,
                "spectra": None if capture.spectra else False,
                "tag": self._tags.get(entry.run),
            }
            | (
                {"unfit": "truncate"}
                if family.kind.is_whole and self._was_made_with(entry, "unfit", "truncate")
                else {}
            )
        )

    @cached_property
    def _tags(self) -> dict[RunId, dict[str, str]]:
        tags: dict[RunId, dict[str, str]] = defaultdict(dict)
        for tag in sorted(self._catalog.tags, key=lambda tag: tag.name):
            tags[tag.run][tag.name] = tag.value
        return tags

    def _was_made_with(self, entry: Entry, option: str, value: str) -> bool:
        command = self._catalog.history.get(str(entry.made_by))
        return command is not None and f'"{option}": "{value}"' in command.options


def _model_keys(model: Model) -> TomlTable:
    checkpoint = model.loaded_from or model.checkpoint
    if checkpoint.startswith(FOLDER_ELSEWHERE):
        checkpoint = "./" + checkpoint.removeprefix(FOLDER_ELSEWHERE)
    lead = {"lead": model.lead_text} if model.bos == "custom" else {"bos": model.bos}
    return (
        {"model": checkpoint, "label": model.name}
        | model.model_dump(include={*MODEL_KEYS} - {"bos", "lead"})
        | lead
    )
