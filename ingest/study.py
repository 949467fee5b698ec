"""What to ingest: one set of options, or a TOML file of several."""

import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from attnlake.ingest.inputs.files import read_text
from attnlake.store.errors import AttnlakeError, suggest
from attnlake.store.lengths import parse_lengths, parse_numbers
from attnlake.store.records import Bos, Dtype, Pool, Precision

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
BUILT_IN = ("quick", "paper")
PAPER_FORECASTS = tuple(round(step / 50 * 999) for step in range(1, 50))


def _listed(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _comma_separated(value: Any) -> Any:
    return tuple(name.strip() for name in value.split(",")) if isinstance(value, str) else value


def _forecast(value: Any) -> tuple[int, ...]:
    if isinstance(value, str) and value in ("paper", "none"):
        return PAPER_FORECASTS if value == "paper" else ()
    return (
        () if isinstance(value, list | tuple) and not value else parse_numbers(value, "--forecast", least=1)
    )


def _tags(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: str(text) for name, text in value.items()}
    tags: dict[str, str] = {}
    for item in _listed(value):
        name, equals, text = str(item).partition("=")
        if not (name and equals) or tags.setdefault(name, text) != text:
            raise AttnlakeError(f"--tag {item!r} is malformed. Write each tag once, as name=value.")
    return tags


Count = Annotated[int, Field(strict=True, ge=1)]
Name = Annotated[str, Field(min_length=1)]


class Options(BaseModel):
    """The options of one ingest. Each is a flag of `attnlake ingest` and a key of a study file.

    A capture setting left at None is inherited from the lake, or else takes its default.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: Any = None
    """A hub name, a folder, a name in the lake, or a loaded model."""
    tokenizer: Any = None
    """The tokenizer of a loaded model."""
    revision: Name | None = None
    label: Name | None = None
    """The model's name in the lake; `{model}` stands for the name it was loaded by."""
    trust_remote_code: bool = False
    device: Name | None = None
    dtype: Dtype | None = None
    gpu_dtype: Dtype | None = None
    """The dtype if the device turns out to be a GPU and `dtype` is not set."""
    bos: Bos | None = None
    lead: str | None = None
    pool: Pool | None = None
    precision: Precision | None = None
    layers: Annotated[tuple[int, ...] | None, BeforeValidator(lambda v: parse_numbers(v, "--layers", 1))] = (
        None
    )
    gini: bool | None = None
    """None takes Gini in new captures; True also captures again those that lack it."""
    restore: bool = False

    family: Annotated[tuple[str, ...] | None, BeforeValidator(_comma_separated)] = None
    realizations: Annotated[Count, Field(le=10_000)] = 3
    lengths: Annotated[tuple[int, ...], BeforeValidator(parse_lengths)] = tuple(range(50, 401, 50))
    forecast: Annotated[tuple[int, ...], BeforeValidator(_forecast)] = ()
    tag: Annotated[dict[str, str], BeforeValidator(_tags)] = {}

    series: Any = None
    """A file, or an array."""
    column: Annotated[tuple[str, ...], BeforeValidator(lambda v: tuple(map(str, _listed(v))))] = ()
    channels: bool = False
    group: Name | None = None
    gaps: Literal["refuse", "drop", "interpolate"] = "refuse"
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    skip_rows: Annotated[int, Field(strict=True, ge=0)] = 0
    sheet: Name | None = None
    text: Path | None = None
    clean: Literal["auto", "prose", "code"] = "auto"
    name: Name | None = None
    window: Count | None = None

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise ValueError("Choose from: auto, cpu, cuda, cuda:INDEX, mps")
        return device


def read_options(values: Mapping[str, Any], where: str = "") -> Options:
    if values.get("bos") is not None and values.get("lead") is not None:
        raise AttnlakeError(f"{where}--bos and --lead both choose the lead. Give one of them.")
    try:
        return Options(**{key: value for key, value in values.items() if value is not None})
    except AttnlakeError as error:
        raise AttnlakeError(f"{where}{error}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        key, value = str(problem["loc"][0]), problem["input"]
        if problem["type"] == "extra_forbidden":
            reason = f"There is no option {key!r}. {suggest(key, Options.model_fields)}"
        elif problem["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
            reason = f"{key} cannot be {value!r}. {suggest(str(value), choices)}"
        else:
            reason = f"{key} cannot be {value!r}. {problem['msg'].removeprefix('Value error, ')}."
        raise AttnlakeError(where + reason) from error


def read_study(study: str | Path | None, overrides: Mapping[str, Any]) -> list[Options]:
    """One set of options for each model of each `[[ingest]]` table, the overrides laid over all."""
    top = _load(study) if study else {}
    tables = top.pop("ingest", [{}])
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise AttnlakeError(f"In {study}: write each ingest as a table headed [[ingest]].")
    given = {key: value for key, value in overrides.items() if value is not None}
    read_options(given)
    steps = []
    for table in tables:
        values = _overlay(_overlay(top, table), given)
        if "model" in given and "revision" not in given:
            values.pop("revision", None)  # It belongs to the model that was swapped out.
        for model in _listed(values.get("model")) or [None]:
            steps.append(read_options(values | {"model": model}, f"In {study}: " if study else ""))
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
    for key in ("series", "text"):
        if isinstance(table.get(key), str):
            table[key] = folder / Path(table[key]).expanduser()
    if "model" in table:
        table["model"] = [
            folder / name if isinstance(name, str) and name.startswith(".") else name
            for name in _listed(table["model"])
        ]
