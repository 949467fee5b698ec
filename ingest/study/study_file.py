"""Reading a study: a TOML file, or a built-in one, with the options that the user lays over it."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from attnlake.ingest.files import TOO_DEEP, read_text
from attnlake.ingest.study.checkpoints import each_checkpoint, is_exact, is_loaded_model
from attnlake.ingest.study.option import listed
from attnlake.ingest.study.options import ExtraTables, IngestOptions
from attnlake.store.definitions.variants import VALUE
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest

BUILT_IN = ("quick", "paper", "causal")

TomlTable = dict[str, Any]


@dataclass(frozen=True)
class Study:
    steps: list[IngestOptions]
    """One step for each checkpoint of each `[[ingest]]` table."""
    extra_tables: ExtraTables
    edit_tables: list[TomlTable]
    """The `[[intervene]]` tables, which `ingest/edits/options.py` reads."""
    detect_tables: list[TomlTable]
    """The `[[detect]]` tables, whose keys are the options of `detect`."""
    label_files: list[Path]
    """The files of the key `labels`, each of which is given to `label`."""
    where: str
    """The words that open a message about a mistake in the file."""


def read_study(
    study: str | Path | None, overrides: Mapping[str, Any], more_tables: ExtraTables | None = None
) -> Study:
    """Read a study, lay the overriding options over each of its ingests, and add to its further tables."""
    top = _load(study) if study else {}
    where = f"In {study}: " if study else ""
    ingest_tables, edit_tables = _pop_tables(top, "ingest", where), _pop_tables(top, "intervene", where)
    extra_tables = ExtraTables.read({name: top.pop(name, None) for name in ExtraTables.model_fields}, where)
    extra_tables = extra_tables.plus(more_tables or ExtraTables())
    if VALUE.name in listed(extra_tables.graph):
        top["value_graph"] = True
    detect_tables = _pop_tables(top, "detect", where)
    label_files = [
        Path(study or "").parent / Path(str(name)).expanduser() for name in listed(top.pop("labels", ()))
    ]
    if study in (None, *BUILT_IN) and _has_only_prompts(overrides):
        if "lengths" in overrides:
            raise AttnlakeError("A prompt is used whole, so --lengths has no effect on it. Leave it out.")
        ingest_tables = []  # The prompts take the place of a built-in study's own inputs.
    steps = []
    wants_loaded_model = "tokenizer" in overrides and any(
        is_loaded_model(table.get("revision")) for table in ingest_tables
    )
    for table in ingest_tables or [{}]:
        own = _overlay(top, table)
        values = _overlay(own, overrides)
        swaps_model = "model" in overrides and "revision" not in overrides
        if wants_loaded_model and not is_loaded_model(own.get("revision")):
            values |= {"model": own.get("model"), "tokenizer": None}  # This step names a model of its own.
        elif swaps_model and not _is_bound_to_weights(own, overrides):
            values.pop("revision", None)  # It belongs to the model that was swapped out.
        steps += [IngestOptions.read(each, where) for each in each_checkpoint(values, where)]
        steps[-1].refuse_ineffective()
        _refuse_what_is_not_kept(steps[-1], extra_tables)
    return Study(steps, extra_tables, edit_tables, detect_tables, label_files, where)


def with_shared_keys_on_top(ingests: list[TomlTable], movable: Collection[str] | None = None) -> TomlTable:
    """Return a study of these `[[ingest]]` tables, with the keys in which they all agree said once.

    >>> with_shared_keys_on_top([{"model": "m", "family": "a"}, {"model": "m", "family": "b"}])
    {'model': 'm', 'ingest': [{'family': 'a'}, {'family': 'b'}]}
    """
    shared = {
        key: value
        for key, value in ingests[0].items()
        if (movable is None or key in movable) and all(table.get(key) == value for table in ingests)
    }
    rest = [{key: value for key, value in table.items() if key not in shared} for table in ingests]
    return shared | {"ingest": rest} if any(rest) else shared


def _refuse_what_is_not_kept(step: IngestOptions, tables: ExtraTables) -> None:
    if step.restore and step.keep == "none":
        raise AttnlakeError("--restore brings tensors back, and --keep none stores none. Leave one out.")
    asked = {"--graph": tables.graph, "--svd": tables.svd, "--lookback": tables.lookback}
    asked["--heads full with --keep none"] = step.heads == "full" and step.keep == "none"
    if not step.spectra and (wasted := [name for name, is_given in asked.items() if is_given]):
        raise AttnlakeError(f"{wasted[0]} gives nothing with --no-spectra. Leave one of them out.")


def _is_bound_to_weights(table: TomlTable, overrides: Mapping[str, Any]) -> bool:
    """Return whether a table gives one name to exact weights, as a recipe does, and the name is to stay."""
    has_fixed_name = "label" not in overrides and "{" not in str(table.get("label", "{model}"))
    return has_fixed_name and is_exact(table.get("revision"))


def _has_only_prompts(options: Mapping[str, Any]) -> bool:
    return bool(options.keys() & {"prompts", "prompt"}) and not options.keys() & {"family", "series", "text"}


def _pop_tables(top: TomlTable, name: str, where: str) -> list[TomlTable]:
    tables = top.pop(name, [])
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise AttnlakeError(f"{where}write each {name} as a table headed [[{name}]].")
    return tables


def _overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> TomlTable:
    """Lay some options over others. Either way of choosing the lead overrides both ways."""
    rivals = {"bos", "lead"} if over.keys() & {"bos", "lead"} else set()
    return {key: value for key, value in under.items() if key not in rivals} | dict(over)


def _load(study: str | Path) -> TomlTable:
    if study in BUILT_IN:
        return tomllib.loads((resources.files(__package__) / "built_in" / f"{study}.toml").read_text("utf-8"))
    path = Path(study)
    if not path.is_file():
        raise AttnlakeError(
            f"{str(study)!r} is no study file and no built-in study. {suggest(path.name, BUILT_IN)}"
        )
    try:
        top = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise AttnlakeError(f"{path} is not valid TOML: {error}. Mend that line.") from error
    except RecursionError as error:
        raise AttnlakeError(f"{path} cannot be read. {TOO_DEEP}") from error
    tables = top.get("ingest")
    for table in [top, *(tables if isinstance(tables, list) else [])]:
        if isinstance(table, dict):
            _standardize(table, path.parent)
    return top


def _standardize(table: TomlTable, folder: Path) -> None:
    """Accept keys spelled as their flags are, and take paths from the study's own folder."""
    for key in list(table):
        table[key.replace("-", "_")] = table.pop(key)
    for key in IngestOptions.model_fields:
        if IngestOptions.option(key).is_path and isinstance(table.get(key), str):
            table[key] = folder / Path(table[key]).expanduser()
    if "model" in table:
        table["model"] = [
            folder / name if isinstance(name, str) and name.startswith(".") else name
            for name in listed(table["model"])
        ]
