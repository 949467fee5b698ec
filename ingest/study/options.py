"""The options of an ingest, grouped as `--help` shows them."""

import codecs
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from attnlake.ingest.study.answer_options import AnswerOptions
from attnlake.ingest.study.option import Count, Option, Options, Text, listed, parse_texts
from attnlake.ingest.study.ranges import (
    MOST_REALIZATIONS,
    Numbers,
    parse_lengths,
    parse_numbers,
    parse_realizations,
    parse_widths,
)
from attnlake.store.definitions.arrays import LayerArray, optional_arrays, required_arrays
from attnlake.store.definitions.settings import Bos, Dtype, Pool, Precision
from attnlake.store.definitions.variants import VARIANTS, variants_named
from attnlake.store.errors import AttnlakeError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
USUAL_REALIZATIONS = 3
PAPER_FORECASTS = tuple(round(step / 50 * 999) for step in range(1, 50))

NO_DELIMITER = "\x1f"
"""The delimiter that stands for none. It is a control character that text does not hold."""

_FILES = ("series", "text", "prompts")
_SERIES = ("series",)
_PROMPTS = ("prompts", "prompt")

Columns = str | int | Sequence[str | int] | None


def are_paths(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(v, os.PathLike) for v in value)


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(","))
    names = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise ValueError("Give a name, or a list of names")
    return names


def _revisions(value: Any) -> str | tuple[str, ...]:
    names = [name for several in _names(value) for name in _names(several)]
    if not (names and all(names)):
        raise ValueError("Give a revision, or a list of revisions")
    return tuple(names) if len(names) > 1 else names[0]


def _layers(value: Any) -> tuple[int, ...]:
    return parse_numbers(value, "--layers", least=1)


def _forecast(value: Any) -> tuple[int, ...]:
    match value:
        case str("paper"):
            return PAPER_FORECASTS
        case str("none") | []:
            return ()
    return parse_numbers(value, "--forecast", least=1)


def parse_tags(value: Any, flag: str = "--tag") -> dict[str, str]:
    return {name: str(text) for name, text in _named_values(value, flag).items()}


def _chat_options(value: Any) -> dict[str, Any]:
    """Return the options by name. A typed value is read as JSON if it is JSON, and otherwise as text."""
    options = _named_values(value, "--chat-option")
    for name, text in () if isinstance(value, Mapping) else options.items():
        with suppress(ValueError):
            options[name] = json.loads(text.lower() if text in ("True", "False") else text)
    return options


def _named_values(value: Any, flag: str) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {str(name): each for name, each in value.items()}
    values: dict[str, Any] = {}
    for item in listed(value):
        name, equals, text = str(item).partition("=")
        if not (name and equals) or values.setdefault(name, text) != text:
            raise AttnlakeError(f"{flag} {item!r} is malformed. Give each name once, as name=value.")
    return values


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except (LookupError, TypeError) as error:
        raise ValueError("Give the name of an encoding, such as cp1252, cp1251 or shift_jis") from error
    return codecs.lookup(value).name.removesuffix("-sig")


def _delimiter(value: Any) -> str:
    mark = {"tab": "\t", r"\t": "\t", "space": " ", "none": NO_DELIMITER}.get(str(value), str(value))
    if len(mark) != 1 or mark in '"\r\n':
        raise ValueError("Give one character, or tab, space or none")
    return mark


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


def _variant_names(value: Any) -> tuple[str, ...]:
    return tuple(variant.name for variant in variants_named(listed(value)))


class RunningOptions(Options):
    """How a model is run. None of these options changes what its name in the lake means."""

    heading = "The model"

    tokenizer: Annotated[Any, Option("The tokenizer of a model that is already loaded.", has_flag=False)] = (
        None
    )
    trust_remote_code: Annotated[bool, Option("Let the checkpoint run its own code.")] = False
    device: Annotated[
        str | None, Option("cpu, cuda, cuda:INDEX or mps.", otherwise="the best there is", parse=_device)
    ] = None


class _WhichModel(Options):
    heading = "The model"

    model: Annotated[Any, Option("A hub name or a folder.", otherwise=DEFAULT_MODEL)] = None
    revision: Annotated[Text | None, Option("A branch, tag or commit on the hub.")] = None
    label: Annotated[
        Text | None,
        Option(
            "The model's name in the lake, which may hold {model}, {revision} and {step}.",
            otherwise="--model",
        ),
    ] = None
    dtype: Annotated[
        Dtype | None,
        Option(
            "The type that it runs in.", otherwise="float32 if it fits, or else 16 bits that pass the check"
        ),
    ] = None
    gpu_dtype: Annotated[Dtype | None, Option("The dtype if the device is a GPU.", has_flag=False)] = None
    bos: Annotated[
        Bos | None,
        Option("How to choose the lead, which is the text before the first node.", otherwise="auto"),
    ] = None
    lead: Annotated[str | None, Option("The lead itself, special tokens included.", metavar="TEXT")] = None

    @model_validator(mode="after")
    def _refuse_two_leads(self) -> Self:
        if self.bos is not None and self.lead is not None:
            raise AttnlakeError("--bos and --lead both choose the lead. Give one of them.")
        return self


class LoadingOptions(RunningOptions, _WhichModel):
    """Which model is run, with which lead, and how."""


class ModelOptions(LoadingOptions):
    """All that a model's name is bound to. An option that is not given is taken from the lake."""

    model: Annotated[
        Any,
        Option("A hub name, a folder, or a name in the lake.", otherwise=DEFAULT_MODEL, repeats="as a list"),
    ] = None
    revision: Annotated[
        Any,
        Option("A branch, tag or commit on the hub; or several.", parse=_revisions, repeats="as a list"),
    ] = None
    layers: Annotated[
        Numbers | None,
        Option(
            "Layers to capture, from 1.", otherwise="all with attention", parse=_layers, repeats="with commas"
        ),
    ] = None
    pool: Annotated[Pool | None, Option("How a number's tokens become a node.", otherwise="last")] = None
    precision: Annotated[
        Precision | None, Option("How tensors are stored.", otherwise="as the model ran")
    ] = None


class InputOptions(Options):
    heading = "The inputs"

    family: Annotated[
        str | Iterable[str] | None,
        Option(
            "Families or suites (main, extra, shuffled, three-channel, none): a,b.",
            otherwise="main; none for prompts, or for an ingest of a file",
            parse=_names,
            repeats="with commas",
        ),
    ] = None
    realizations: Annotated[
        Annotated[Count, Field(le=MOST_REALIZATIONS)] | None,
        Option("Realizations 0 to K−1.", otherwise="3, or every prompt", metavar="K"),
    ] = None
    lengths: Annotated[
        Numbers, Option("Values of n: 60,140 or START:STOP:STEP.", parse=parse_lengths, repeats="with commas")
    ] = "50:400:50"
    name: Annotated[
        Text | None, Option("Your own family's name.", otherwise="the file's", needs=(*_FILES, "prompt"))
    ] = None
    replace: Annotated[
        bool, Option("Make the family exactly what its file now says, if that has been edited.")
    ] = False
    window: Annotated[
        Count | None,
        Option("States (1,000) or characters (12,000) in a realization.", needs=("series", "text")),
    ] = None
    only_realizations: Annotated[
        Numbers | None,
        Option("Take just these realizations, such as 0,5:9.", parse=parse_realizations, has_flag=False),
    ] = None
    only_families: Annotated[
        Mapping[str, Text] | None,
        Option(
            "Take just these of the input's families, each under the name that follows it.",
            needs=(*_FILES, "prompt"),
            has_flag=False,
        ),
    ] = None
    sha256: Annotated[
        Text | None, Option("Refuse an input file that has another hash.", needs=_FILES, has_flag=False)
    ] = None

    @property
    def family_names(self) -> tuple[str, ...]:
        return _names(self.family or ())

    @property
    def n_values(self) -> tuple[int, ...]:
        return parse_lengths(self.lengths)


class TableOptions(InputOptions):
    heading = "Reading your table"

    column: Annotated[
        Columns,
        Option(
            "Its columns, by name or number; each is a family.",
            parse=listed,
            needs=_FILES,
            repeats="as a list",
        ),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        Option("The decimal mark, where the file leaves it open.", needs=("series", "prompts")),
    ] = None
    encoding: Annotated[
        str | None,
        Option(
            "The encoding of a text file, such as cp1251.", otherwise="Unicode", parse=_encoding, needs=_FILES
        ),
    ] = None
    delimiter: Annotated[
        str | None,
        Option("The character between cells; or tab, space or none.", parse=_delimiter, needs=_FILES),
    ] = None
    quote: Annotated[
        Literal["double", "none"] | None,
        Option("Whether double quotation marks enclose cells, or are part of the text.", needs=_FILES),
    ] = None
    header: Annotated[bool | None, Option("Whether the first row holds names.", needs=_FILES)] = None
    skip_rows: Annotated[
        int, Field(strict=True, ge=0), Option("Lines to pass over at the top.", needs=_FILES)
    ] = 0
    sheet: Annotated[
        Text | None,
        Option(
            "The sheet of a workbook, the array of an npz or mat file, or the list of a JSON object.",
            needs=_FILES,
        ),
    ] = None


class PromptOptions(TableOptions):
    heading = "Your own prompts"

    prompts: Annotated[
        Any,
        Option(
            "Prompts, each used whole: CSV, TSV, xlsx, JSON, JSON Lines, Parquet, Arrow, or one a line.",
            metavar="FILE",
            is_path=True,
            repeats="as a list",
        ),
    ] = None
    prompt: Annotated[
        str | Sequence[str] | None,
        Option(
            "One prompt; - reads it from standard input.",
            metavar="TEXT",
            parse=parse_texts,
            repeats="as a list",
        ),
    ] = None
    response: Annotated[
        Columns,
        Option(
            "The columns that follow the prompt; each is a family.",
            metavar="COLUMN",
            parse=listed,
            needs=("prompts",),
            repeats="as a list",
        ),
    ] = None
    template: Annotated[
        Text | None,
        Option(
            "Build each prompt from its record: {name} is a field.", is_exact_text=True, needs=("prompts",)
        ),
    ] = None
    joiner: Annotated[
        str | None,
        Option(
            "The text between the prompt and the response, which counts as part of the response.",
            otherwise="a space, unless either side has whitespace there",
            is_exact_text=True,
            needs=("response",),
        ),
    ] = None
    chat: Annotated[bool, Option("Apply the model's chat template.", needs=_PROMPTS)] = False
    system: Annotated[
        str | None,
        Option(
            "A system message, which may name fields. It implies --chat.", is_exact_text=True, needs=_PROMPTS
        ),
    ] = None
    chat_option: Annotated[
        str | Sequence[str] | Mapping[str, object] | None,
        Option(
            "An option for the chat template, such as enable_thinking=false.",
            metavar="NAME=VALUE",
            parse=_chat_options,
            needs=_PROMPTS,
            repeats="as a list",
        ),
    ] = None
    reasoning: Annotated[
        Literal["keep", "drop"],
        Option("What to do with the reasoning in a chat's messages.", needs=("prompts",)),
    ] = "keep"
    special_tokens: Annotated[
        bool | None, Option("Read the spellings of special tokens in a prompt as those tokens, or as text.")
    ] = None
    unfit: Annotated[
        Literal["refuse", "skip", "truncate"],
        Option("What to do with a prompt that is too long, or too short."),
    ] = "refuse"

    @property
    def chat_options(self) -> dict[str, Any]:
        return _chat_options(self.chat_option or {})


class SeriesOptions(TableOptions):
    heading = "Your own series"

    series: Annotated[
        Any,
        Option(
            "Your own numbers: CSV, TSV, text, xlsx, Parquet, JSON, Arrow, npy, npz, mat, ts or tsf.",
            metavar="FILE",
            is_path=True,
            repeats="as a list",
        ),
    ] = None
    channels: Annotated[bool, Option("Take the columns as the channels of one family.", needs=_SERIES)] = (
        False
    )
    rows: Annotated[bool, Option("Each row is a series.", needs=_SERIES)] = False
    group: Annotated[
        str | None,
        Option(
            "The id columns of a table in long format or, with --rows, the columns of ids and labels.",
            metavar="COLUMN",
            parse=str,
            needs=_SERIES,
        ),
    ] = None
    time: Annotated[
        str | None,
        Option(
            "The column that tells the time, or its parts, as year,month.",
            metavar="COLUMN",
            parse=str,
            needs=_SERIES,
        ),
    ] = None
    order: Annotated[
        Literal["time", "file", "reverse"] | None,
        Option("The order of the rows.", otherwise="by time, where that is clear", needs=_SERIES),
    ] = None
    missing: Annotated[
        str | float | Sequence[str | float] | None,
        Option(
            "A code that stands for a missing value, or none.",
            metavar="VALUE",
            parse=listed,
            needs=_SERIES,
            repeats="as a list",
        ),
    ] = None
    scale: Annotated[
        str,
        Option(
            "The range that becomes states 50 to 950: window, shared, LOW:HIGH or first:T. No forecast is "
            "scaled by later values.",
            parse=_scale,
            needs=_SERIES,
        ),
    ] = "window"
    season: Annotated[
        Count | None,
        Option("Also set each forecast against the value this many steps earlier.", needs=_SERIES),
    ] = None
    gaps: Annotated[
        Literal["refuse", "drop", "interpolate"], Option("What to do with missing values.", needs=_SERIES)
    ] = "refuse"


class TextOptions(TableOptions):
    heading = "Your own text"

    text: Annotated[
        str | os.PathLike[str] | None,
        Option(
            "Your own prose or code: a file, a folder, JSON Lines or Parquet.",
            metavar="PATH",
            parse=_path,
            is_path=True,
            repeats="as a list",
        ),
    ] = None
    clean: Annotated[Literal["auto", "prose", "code"], Option("How to clean the text.", needs=("text",))] = (
        "auto"
    )


class CaptureOptions(Options):
    heading = "What is kept"

    gini: Annotated[
        bool | None, Option("Keep Gini coefficients, even if that takes a new pass; or skip them for speed.")
    ] = None
    heads: Annotated[
        Literal["none", "stats", "full"] | None,
        Option("Keep each head's statistics, or its whole attention too.", otherwise="none"),
    ] = None
    score: Annotated[
        bool | None,
        Option(
            "Keep each node's log-probability, and the last block's output.", otherwise="for prompts only"
        ),
    ] = None
    lens: Annotated[bool, Option("Keep what each layer's state would predict, which is the logit lens.")] = (
        False
    )
    value_graph: Annotated[
        bool, Option("Keep the value graph, as `graph` does if it names `value`.", has_flag=False)
    ] = False
    forecast: Annotated[
        Numbers,
        Option(
            "Values of t to extrapolate from: 20,50, a range, paper or none.",
            parse=_forecast,
            repeats="with commas",
        ),
    ] = "none"
    tag: Annotated[
        str | Sequence[str] | Mapping[str, object] | None,
        Option("A tag to slice by in SQL.", metavar="NAME=VALUE", parse=parse_tags, repeats="as a list"),
    ] = None
    keep: Annotated[
        Literal["all", "none"],
        Option("Keep the attention and hidden states, or compute the tables during the pass and keep none."),
    ] = "all"
    spectra: Annotated[
        bool, Option("Solve each layer's graph; or keep only scores, answers, readouts, heads and vectors.")
    ] = True
    restore: Annotated[bool, Option("Capture pruned keys again.")] = False

    @property
    def forecast_times(self) -> tuple[int, ...]:
        return _forecast(self.forecast)

    @property
    def tags(self) -> dict[str, str]:
        return parse_tags(self.tag or {})

    @property
    def demanded_arrays(self) -> frozenset[LayerArray]:
        """Return the arrays that were asked for. A stored capture that lacks one of them is made again."""
        chosen = dict(self)
        return required_arrays() | {
            each for each in optional_arrays() if chosen[each.option or ""] in each.choices
        }

    @property
    def arrays(self) -> frozenset[LayerArray]:
        """Return the arrays that a new capture gets: the demanded ones, and the defaults not turned off."""
        usual = {
            each for each in optional_arrays() if each.by_default and each.option not in self.model_fields_set
        }
        return self.demanded_arrays | (usual if self.spectra or self.keep == "all" else set())


class IngestOptions(CaptureOptions, TextOptions, SeriesOptions, AnswerOptions, PromptOptions, ModelOptions):
    """All the options of one ingest, which is one step of a study."""


Graphs = Annotated[
    str | Sequence[str] | None,
    Option(
        "Also compute these variants of the graph or the signal: a,b.",
        choices=(*(variant.name for variant in VARIANTS), "all"),
        parse=_variant_names,
        repeats="as a list",
    ),
]
Svd = Annotated[bool, Option("Also compute the singular values of every layer's hidden states.")]
Vectors = Annotated[
    bool, Option("Also keep each key's pooled hidden states, in a table that outlasts pruning.")
]
Lookback = Annotated[
    Numbers | None,
    Option(
        "Also compute how far the W nodes after each boundary attend to those before it.",
        metavar="W",
        parse=parse_widths,
        repeats="with commas",
    ),
]


class ExtraTables(Options):
    """The tables that a study asks `compute` for, besides the ones that every key gets."""

    heading = "Further tables"

    graph: Graphs = None
    svd: Svd = False
    lookback: Lookback = None
    vectors: Vectors = False

    def plus(self, other: "ExtraTables") -> "ExtraTables":
        """Return the tables that either of the two asks for."""
        graphs = [*listed(self.graph or ()), *listed(other.graph or ())]
        widths = [*parse_widths(self.lookback), *parse_widths(other.lookback)]
        switches = {"svd": self.svd or other.svd, "vectors": self.vectors or other.vectors}
        return ExtraTables.read({"graph": graphs, "lookback": widths or None, **switches})
