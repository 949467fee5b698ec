"""What to ingest: one set of options, or a TOML file of several."""

import tomllib
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from attnlake.ingest.inputs.files import read_text
from attnlake.ingest.options import DECLARED, listed
from attnlake.ingest.step import Step, check_needs, read_step
from attnlake.store.errors import AttnlakeError, suggest

BUILT_IN = ("quick", "paper")

_PROMPTS = {"prompts", "prompt"}
_WITH_LENGTHS = {"family", "series", "text"}
_OF_NUMBERS = {"family", "realizations", "lengths", "forecast"}
"""What a built-in study gives up, so that prompts run alone and all of them."""


def read_study(study: str | Path | None, overrides: Mapping[str, Any]) -> list[Step]:
    """One step for each model of each `[[ingest]]` table, the overrides laid over all."""
    top = _load(study) if study else {}
    tables = top.pop("ingest", [{}])
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise AttnlakeError(f"In {study}: write each ingest as a table headed [[ingest]].")
    # An iterator is used up by its first reading, and a step may be planned more than once.
    given = {
        key: list(value) if isinstance(value, Iterator) else value
        for key, value in overrides.items()
        if value is not None
    }
    read_step(given)
    if given.keys() & _PROMPTS and not given.keys() & _WITH_LENGTHS and study in (None, *BUILT_IN):
        if "lengths" in given:
            raise AttnlakeError("A prompt is used whole, so --lengths has no effect on it. Leave it out.")
        top = {key: value for key, value in top.items() if key not in _OF_NUMBERS}
    steps = []
    for table in tables:
        values = _overlay(_overlay(top, table), given)
        if "model" in given and "revision" not in given:
            values.pop("revision", None)  # It belongs to the model that was swapped out.
        for model in listed(values.get("model")) or [None]:
            steps.append(read_step(values | {"model": model}, f"In {study}: " if study else ""))
        check_needs(values)
    return steps


def _overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Either way of choosing the lead overrides both."""
    rivals = {"bos", "lead"} if over.keys() & {"bos", "lead"} else set()
    return {key: value for key, value in under.items() if key not in rivals} | dict(over)


def _load(study: str | Path) -> dict[str, Any]:
    if study in BUILT_IN:
        return tomllib.loads((resources.files(__package__) / "studies" / f"{study}.toml").read_text("utf-8"))
    path = Path(study)
    if not path.is_file():
        raise AttnlakeError(
            f"{str(study)!r} is no study file and no built-in study. {suggest(path.name, BUILT_IN)}"
        )
    try:
        top = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise AttnlakeError(f"{path} is not valid TOML: {error}. Mend that line.") from error
    tables = top.get("ingest")
    for table in [top, *(tables if isinstance(tables, list) else [])]:
        if isinstance(table, dict):
            _tidy(table, path.parent)
    return top


def _tidy(table: dict[str, Any], folder: Path) -> None:
    """Accept keys spelled as their flags are, and take paths from the study's own folder."""
    for key in list(table):
        table[key.replace("-", "_")] = table.pop(key)
    for key, declared in DECLARED.items():
        if declared.option.is_path and isinstance(table.get(key), str):
            table[key] = folder / Path(table[key]).expanduser()
    if "model" in table:
        table["model"] = [
            folder / name if isinstance(name, str) and name.startswith(".") else name
            for name in listed(table["model"])
        ]
