"""The options of an ingest, each declared once: as a flag, a key of a study file and a Python argument.

The command line reads this module to show `--help`, so it must import nothing slow.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, get_args, get_type_hints

from attnlake.ingest.numbers import MOST_REALIZATIONS, Numbers, parse_lengths, parse_numbers
from attnlake.store.definitions.settings import Bos, Dtype, Pool, Precision
from attnlake.store.errors import AttnlakeError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
USUAL_REALIZATIONS = 3
PAPER_FORECASTS = tuple(round(step / 50 * 999) for step in range(1, 50))

_FILES = ("series", "text", "prompts")


@dataclass(frozen=True)
class Option:
    help: str
    default: Any = None
    """What it is if it is not given. Where None leaves the matter open, `otherwise` says what happens."""
    otherwise: str | None = None
    metavar: str | None = None
    parse: Callable[[Any], Any] | None = None
    """Checks a value and gives it its one form. Without this, the declared type does."""
    least: int = 1
    """The smallest number, or the fewest characters."""
    most: int | None = None
    needs: tuple[str, ...] = ()
    """It has no effect unless one of these is given."""
    is_path: bool = False
    """In a study file, it is taken from that file's folder."""
    has_flag: bool = True
    is_repeatable: bool = False
    """Its flag may be given several times, which makes a list."""
    adds_up: bool = False
    """Its flag may be given several times, as if the values had commas between them."""


def listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def are_paths(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(v, os.PathLike) for v in value)


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(","))
    names = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise ValueError("Give a name, or a list of names")
    return names


def texts(value: Any) -> tuple[str, ...]:
    if not (listed(value) and all(isinstance(text, str) for text in listed(value))):
        raise ValueError("Give a text, or a list of texts")
    return listed(value)


def _layers(value: Any) -> tuple[int, ...]:
    return parse_numbers(value, "--layers", least=1)


def _forecast(value: Any) -> tuple[int, ...]:
    match value:
        case str("paper"):
            return PAPER_FORECASTS
        case str("none") | []:
            return ()
    return parse_numbers(value, "--forecast", least=1)


def _tags(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(name): str(text) for name, text in value.items()}
    tags: dict[str, str] = {}
    for item in listed(value):
        name, equals, text = str(item).partition("=")
        if not (name and equals) or tags.setdefault(name, text) != text:
            raise AttnlakeError(f"--tag {item!r} is malformed. Write each tag once, as name=value.")
    return tags


def _device(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value)):
        raise ValueError("Choose from: auto, cpu, cuda, cuda:INDEX, mps")
    return str(value)


def _scale(value: Any) -> str:
    text = ":".join(map(str, listed(value))).replace(" ", "")
    if not re.fullmatch(r"window|shared|first:([2-9]|[1-9]\d+)", text):
        number = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?"
        ends = re.fullmatch(f"({number}):({number})", text)
        if not (ends and float(ends[1]) < float(ends[2])):
            raise ValueError("Give window, shared, first:T with T from 2, or LOW:HIGH with LOW under HIGH")
    return text


def _path(value: Any) -> Any:
    if are_paths(value):
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError("Give the path of a file or a folder")
    return str(os.fspath(value))


class ModelOptions(TypedDict, total=False):
    model: Annotated[
        Any,
        Option("A hub name, a folder, or a name in the lake.", otherwise=DEFAULT_MODEL, is_repeatable=True),
    ]
    tokenizer: Annotated[Any, Option("The tokenizer of a model that is already loaded.", has_flag=False)]
    revision: Annotated[str | None, Option("A branch, tag or commit on the hub.")]
    label: Annotated[
        str | None,
        Option("The model's name in the lake, in which {model} stands for --model.", otherwise="--model"),
    ]
    trust_remote_code: Annotated[bool, Option("Let the checkpoint run its own code.", default=False)]
    device: Annotated[
        str | None, Option("cpu, cuda, cuda:INDEX or mps.", otherwise="the best there is", parse=_device)
    ]
    dtype: Annotated[
        Dtype | None,
        Option(
            "The type that it runs in.", otherwise="float32 if it fits, or else 16 bits that pass the check"
        ),
    ]
    gpu_dtype: Annotated[
        Dtype | None, Option("The dtype if the device turns out to be a GPU.", has_flag=False)
    ]
    bos: Annotated[Bos | None, Option("How to choose the lead.", otherwise="auto")]
    lead: Annotated[
        str | None,
        Option("The text before the first node, special tokens included.", metavar="TEXT", least=0),
    ]


class CaptureOptions(TypedDict, total=False):
    layers: Annotated[
        Numbers | None, Option("Layers to capture, from 1.", otherwise="all", parse=_layers, adds_up=True)
    ]
    pool: Annotated[Pool | None, Option("How a number's tokens become a node.", otherwise="last")]
    precision: Annotated[Precision | None, Option("How tensors are stored.", otherwise="as the model ran")]
    gini: Annotated[bool | None, Option("Skip Gini for speed, or capture again what lacks it.")]
    heads: Annotated[
        Literal["none", "stats", "full"] | None,
        Option("Keep each head's statistics, or its whole attention too.", otherwise="none"),
    ]
    score: Annotated[bool | None, Option("Keep each node's log-probability.", otherwise="for prompts only")]
    forecast: Annotated[
        Numbers,
        Option(
            "Values of t to extrapolate from: 20,50, a range, paper or none.",
            default="none",
            parse=_forecast,
            adds_up=True,
        ),
    ]
    tag: Annotated[
        str | Sequence[str] | Mapping[str, object] | None,
        Option("A tag to slice by in SQL.", metavar="NAME=VALUE", parse=_tags, is_repeatable=True),
    ]
    restore: Annotated[bool, Option("Capture pruned keys again.", default=False)]


class InputOptions(TypedDict, total=False):
    family: Annotated[
        str | Iterable[str] | None,
        Option(
            "Families or suites (main, extra, shuffled, three-channel, none): a,b.",
            parse=_names,
            adds_up=True,
        ),
    ]
    realizations: Annotated[
        int | None,
        Option("Realizations 0 to K−1.", otherwise="3, or every prompt", metavar="K", most=MOST_REALIZATIONS),
    ]
    lengths: Annotated[
        Numbers,
        Option(
            "Values of n: 60,140 or START:STOP:STEP.", default="50:400:50", parse=parse_lengths, adds_up=True
        ),
    ]
    name: Annotated[
        str | None, Option("Your own family's name.", otherwise="the file's", needs=(*_FILES, "prompt"))
    ]
    replace: Annotated[
        bool,
        Option("Make the family exactly what its file now says, if that has been edited.", default=False),
    ]
    window: Annotated[
        int | None,
        Option("States (1,000) or characters (12,000) in a realization.", needs=("series", "text")),
    ]


class TableOptions(InputOptions, total=False):
    column: Annotated[
        str | int | Sequence[str | int] | None,
        Option(
            "Its columns, by name or number; each is a family.",
            parse=listed,
            needs=_FILES,
            is_repeatable=True,
        ),
    ]
    decimal: Annotated[
        Literal[".", ","] | None,
        Option("The decimal mark, where the file leaves it open.", needs=("series", "prompts")),
    ]
    header: Annotated[bool | None, Option("Whether the first row holds names.", needs=_FILES)]
    skip_rows: Annotated[int, Option("Lines to pass over at the top.", default=0, least=0, needs=_FILES)]
    sheet: Annotated[
        str | None, Option("The sheet of a workbook, or the array of an npz or mat file.", needs=_FILES)
    ]


class SeriesOptions(TableOptions, total=False):
    series: Annotated[
        Any,
        Option(
            "Your own numbers: CSV, TSV, text, xlsx, Parquet, JSON, npy, npz, mat or tsf.",
            metavar="FILE",
            is_path=True,
            is_repeatable=True,
        ),
    ]
    channels: Annotated[
        bool, Option("Take the columns as the channels of one family.", default=False, needs=("series",))
    ]
    rows: Annotated[bool, Option("Each row is a series.", default=False, needs=("series",))]
    group: Annotated[
        str | None,
        Option(
            "The id column of a table in long format or, with --rows, the columns of ids and labels.",
            metavar="COLUMN",
            parse=str,
            needs=("series",),
        ),
    ]
    order: Annotated[
        Literal["time", "file", "reverse"] | None,
        Option("The order of the rows.", otherwise="by time, where that is clear", needs=("series",)),
    ]
    missing: Annotated[
        str | float | Sequence[str | float] | None,
        Option(
            "A code that stands for a missing value, or none.",
            metavar="VALUE",
            parse=listed,
            needs=("series",),
            is_repeatable=True,
        ),
    ]
    scale: Annotated[
        str,
        Option(
            "The range that becomes states 50 to 950: window, shared, LOW:HIGH or first:T. No forecast is "
            "scaled by later values.",
            default="window",
            parse=_scale,
            needs=("series",),
        ),
    ]
    season: Annotated[
        int | None,
        Option("Also set each forecast against the value this many steps earlier.", needs=("series",)),
    ]
    gaps: Annotated[
        Literal["refuse", "drop", "interpolate"],
        Option("What to do with missing values.", default="refuse", needs=("series",)),
    ]


class TextOptions(TableOptions, total=False):
    text: Annotated[
        str | os.PathLike[str] | None,
        Option(
            "Your own prose or code: a file, a folder, JSON Lines or Parquet.",
            metavar="PATH",
            parse=_path,
            is_path=True,
            is_repeatable=True,
        ),
    ]
    clean: Annotated[
        Literal["auto", "prose", "code"], Option("How to clean the text.", default="auto", needs=("text",))
    ]


class PromptOptions(TableOptions, total=False):
    prompts: Annotated[
        Any,
        Option(
            "A table of prompts, each used whole: CSV, TSV, xlsx, JSON, JSON Lines, Parquet, or one a line.",
            metavar="FILE",
            is_path=True,
            is_repeatable=True,
        ),
    ]
    prompt: Annotated[
        str | Sequence[str] | None,
        Option(
            "One prompt; - reads it from standard input.", metavar="TEXT", parse=texts, is_repeatable=True
        ),
    ]
    response: Annotated[
        str | int | Sequence[str | int] | None,
        Option(
            "The columns that follow the prompt; each is a family.",
            metavar="COLUMN",
            parse=listed,
            needs=("prompts",),
            is_repeatable=True,
        ),
    ]
    chat: Annotated[
        bool, Option("Apply the model's chat template.", default=False, needs=("prompts", "prompt"))
    ]
    unfit: Annotated[
        Literal["refuse", "skip", "truncate"],
        Option("What to do with a prompt that is too long, or too short.", default="refuse"),
    ]


class Options(ModelOptions, CaptureOptions, SeriesOptions, TextOptions, PromptOptions, total=False):
    """All of them. What a model's name is bound to is inherited from the lake, unless it is given."""


_HEADINGS: dict[type, str] = {
    ModelOptions: "The model",
    InputOptions: "The inputs",
    TableOptions: "Reading your table",
    PromptOptions: "Your own prompts",
    SeriesOptions: "Your own series",
    TextOptions: "Your own text",
    CaptureOptions: "What is kept",
}


@dataclass(frozen=True)
class Declared:
    """An option, with what its declaration adds."""

    name: str
    type: Any
    option: Option
    heading: str
    """That of its concern."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def declare(headings: Mapping[type, str]) -> dict[str, Declared]:
    found: dict[str, Declared] = {}
    for concern, heading in headings.items():
        for name, annotation in get_type_hints(concern, include_extras=True).items():
            type_, option = get_args(annotation)
            found.setdefault(name, Declared(name, type_, option, heading))
    return found


DECLARED = declare(_HEADINGS)
