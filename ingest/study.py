"""What to do: one set of ingest's options, or a TOML file of several, with tables and edits."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from attnlake.ingest.edits.options import HowItRuns
from attnlake.ingest.edits.request import EditRequest, read_request
from attnlake.ingest.inputs.files import TOO_DEEP, read_text
from attnlake.ingest.numbers import parse_widths
from attnlake.ingest.options import DECLARED, listed
from attnlake.ingest.step import Step, check_needs, read_step
from attnlake.store.definitions.variants import variants_named
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest

BUILT_IN = ("quick", "paper", "causal")

_PROMPTS = {"prompts", "prompt"}
_WITH_LENGTHS = {"family", "series", "text"}
_OF_NUMBERS = {"family", "realizations", "lengths", "forecast"}
"""What a built-in study gives up, so that prompts run alone and all of them."""


@dataclass(frozen=True)
class Study:
    steps: list[Step]
    """One for each model of each `[[ingest]]` table."""
    graphs: tuple[str, ...]
    svd: bool
    widths: tuple[int, ...]
    """Of the lookback."""
    edits: list[EditRequest]


def read_study(
    study: str | Path | None, overrides: Mapping[str, Any], edit_overrides: Mapping[str, Any] | None = None
) -> Study:
    """The overrides are laid over its ingests, and `edit_overrides` over its edits."""
    top = _load(study) if study else {}
    where = f"In {study}: " if study else ""
    ingests, edits = _tables(top, "ingest", where) or [{}], _tables(top, "intervene", where)
    graphs, svd = listed(top.pop("graph", ())), top.pop("svd", False)
    widths = parse_widths(top.pop("lookback", None))
    if not isinstance(svd, bool):
        raise AttnlakeError(f"{where}svd cannot be {svd!r}. Write true or false.")
    if misplaced := [name for table in edits for name in table if name in HowItRuns.__annotations__]:
        raise AttnlakeError(
            f"{where}edits run the model as its ingest does. Move {misplaced[0]} out of [[intervene]]."
        )
    given = {name: value for name, value in (edit_overrides or {}).items() if value is not None}
    return Study(
        _steps(study, top, ingests, overrides, where),
        tuple(variant.name for variant in variants_named(graphs)),
        svd,
        widths,
        [read_request(table | given, where) for table in edits],
    )


def read_edits(study: str | Path, overrides: Mapping[str, Any]) -> Study:
    """With `intervene`'s options laid over it. Those that say how the model runs go to its ingests."""
    if overrides.get("label"):
        raise AttnlakeError(
            "A study names its own models. Leave --label out, or give the edit without a study."
        )
    how = {name: value for name, value in overrides.items() if name in HowItRuns.__annotations__}
    read = read_study(study, how, {name: value for name, value in overrides.items() if name not in how})
    if not read.edits:
        raise AttnlakeError(f"{study} has no [[intervene]] table. Add one, or give --edit without the study.")
    return read


def _tables(top: dict[str, Any], name: str, where: str) -> list[dict[str, Any]]:
    """Takes them out of `top`."""
    tables = top.pop(name, [])
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise AttnlakeError(f"{where}write each {name} as a table headed [[{name}]].")
    return tables


def _steps(
    study: str | Path | None,
    top: dict[str, Any],
    tables: list[dict[str, Any]],
    overrides: Mapping[str, Any],
    where: str,
) -> list[Step]:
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
            steps.append(read_step(values | {"model": model}, where))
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
    except RecursionError as error:
        raise AttnlakeError(f"{path} cannot be read. {TOO_DEEP}") from error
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
