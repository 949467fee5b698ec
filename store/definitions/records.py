"""The records that make up the catalog. They are the JSON of a commit, and so are part of the format."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from attnlake.store.definitions import kinds
from attnlake.store.definitions.arrays import LayerArray, optional_arrays, required_arrays
from attnlake.store.definitions.settings import AttentionPath, Bos, Dtype, Grade, Pool, Precision
from attnlake.store.keys import Key, ModelId, RunId, SourceId, digest

OTHER_BEHAVIOUR = "the same weights give other outputs, as they do under a hook or with an adapter switched"

FOLDER_ELSEWHERE = "a folder named "
"""The prefix that a shared lake puts before a checkpoint folder's name, in place of its path."""
_SKETCH_TOLERANCE = 2e-3

MadeBy = str | None
"""The id of the `Command` that made a result. A new result that has None gets the running command's."""
UNRECORDED = ""
"""The `made_by` of a copy of a result that is older than the history."""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class Behaviour(Frozen):
    """A model's output on a fixed prompt. Hooks and adapters change it without changing the weights."""

    sketch: tuple[float, ...]
    """Random projections of the log-probabilities, scaled so that each moves about as far as they do."""
    hooked: bool
    """The model had the user's own forward hooks, which may act on other prompts than the fixed one."""

    def matches(self, other: "Behaviour") -> bool:
        return all(abs(a - b) <= _SKETCH_TOLERANCE for a, b in zip(self.sketch, other.sketch, strict=True))


class Model(Frozen):
    """A model's name, bound to one checkpoint, one lead and one set of capture settings."""

    type: Literal["model"] = "model"
    name: str
    checkpoint: str
    """Where the model was first loaded from. A folder may move, so `revision` identifies the weights."""
    revision: str
    dtype: Dtype
    bos: Bos | Literal["custom"]
    """The option that picked the lead. Only the lead itself is part of the model's identity."""
    pool: Pool
    precision: Precision
    layers: tuple[int, ...] | None
    """The layers asked for; None is all that have attention."""
    lead: tuple[int, ...] | None = None
    """The tokens before the first node; None until they are chosen."""
    lead_text: str | None = None
    behaviour: Behaviour | None = None
    chat_template: str | None = None
    """A hash of the chat template, once a chat has been run. A folder's fingerprint leaves it out."""
    chat_date: date | None = None
    """The day that the chat template is told it is, if the template asks."""
    lead_hub_share: float | None = None
    """The hub share of the trial prompt after the lead, once the lead has been tried."""
    loaded_from: str | None = None
    """The checkpoint that a model loaded in Python came from. Its weights may have changed since."""

    @property
    def id(self) -> str:
        return self.name

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(include={"revision", "dtype", "pool", "precision", "layers"})

    def capture_id(self, prompt_id: str) -> str:
        """Return the id of this model's pass over the prompt that has the given hash."""
        return digest(self.name, self.settings, prompt_id)

    def differences(self, other: "Model") -> list[str]:
        """Describe each difference between the models. This model is called `there`, and the other `here`."""
        found = [
            f"{setting} is {value or 'all'} there and {other.settings[setting] or 'all'} here"
            for setting, value in self.settings.items()
            if value != other.settings[setting]
        ]
        if self.lead is not None and other.lead is not None and self.lead != other.lead:
            found.append(f"the lead is {self.shown_lead} there and {other.shown_lead} here")
        if self.chat_template and other.chat_template and self.chat_template != other.chat_template:
            found.append("the chat template has changed")
        if self.chat_date and other.chat_date and self.chat_date != other.chat_date:
            found.append(f"the chat template's date is {self.chat_date} there and {other.chat_date} here")
        if not found and self.behaviour and other.behaviour and not self.behaviour.matches(other.behaviour):
            found.append(OTHER_BEHAVIOUR)
        return found

    @property
    def shown_lead(self) -> str:
        if not self.lead:
            return "nothing"
        return f"the tokens {list(self.lead)}" if self.lead_text is None else repr(self.lead_text)

    def completed_by(self, other: "Model") -> "Model":
        """Return this record with its unknown fields filled in from another record of the same model."""
        unknown = [name for name, value in self if value is None and name not in self.settings]
        return self.model_copy(update={name: getattr(other, name) for name in unknown})


class InputFile(Frozen):
    """The name of a file or folder that a command read, without its path."""

    name: str
    sha256: str | None
    """The hash of its bytes; None for a pipe, which cannot be read twice."""


class Reading(Frozen):
    """How a family was read from the user's input, so that a recipe can read it again."""

    option: Literal["series", "text", "prompts", "prompt"]
    """The option that gave the input."""
    file: InputFile | None
    """None if the input was typed, or was an object in Python."""
    options: str
    """The other options that were given for reading it, as JSON."""
    family: str
    """The name that those options give the family, which may have been renamed since."""
    families: int
    """How many families those options make of the input."""


class Family(Frozen):
    """The record of a family, which is one kind of input with numbered realizations."""

    type: Literal["family"] = "family"
    name: str
    kind: Annotated[kinds.Kind, PlainValidator(lambda kind: kinds.BY_NAME[str(kind)]), PlainSerializer(str)]
    complexity_rank: int | None = None
    channels: int = 1
    """How many numbers make one state."""
    scale: str | None = None
    """How a user's series became states. Releases before 0.3 did not record it."""
    season: int | None = None
    """The period of a user's series, for the seasonal forecast that the model is compared with."""
    folder: str | None = None
    """The name of the folder that a family of text was read from, so that no output overwrites its files."""
    answer: str | None = None
    """The field of its records that holds the right answer."""
    grade: Grade | None = None
    """The rule by which every model's answers are graded."""
    reading: Reading | None = None
    """The latest reading of the user's input, with which all the family's realizations agree."""

    @property
    def id(self) -> str:
        return self.name

    def updated_by(self, other: "Family") -> "Family":
        """Return this record with whichever of its optional fields a later ingest has given."""
        optional = ("scale", "season", "folder", "answer", "grade", "reading")
        return self.model_copy(update={name: value for name, value in other if name in optional and value})

    @property
    def has_forecasts(self) -> bool:
        return self.channels == 1 and not self.kind.is_shuffled


class Source(Frozen):
    """The record of one input, which binds a (family, realization) to a hash of its states or text."""

    type: Literal["source"] = "source"
    family: str
    realization: int
    digest: str
    length: int
    origin: str
    record: str | None = None
    """A hash of the row, or the rows, of a user's table. Families from one table have it in common."""

    @property
    def id(self) -> SourceId:
        return SourceId(self.family, self.realization)


_FORMAT_1_ARRAYS = tuple("attention hidden hidden_scale gini sink_mass node_text node_kind states".split())


class Tensors(Frozen):
    """A capture's Zarr group, and its place among the captures that share it."""

    folder: str
    size: int
    """The size of the whole group, in bytes."""
    metadata_crc: int
    arrays: tuple[str, ...] = _FORMAT_1_ARRAYS
    """The arrays that `metadata_crc` covers, in order. A later release may have added some."""
    place: int = 0
    places: int = 1

    @property
    def share(self) -> int:
        """The capture's share of the group's bytes."""
        return self.size // self.places


class Provenance(Frozen):
    """When, where and with which software a capture was made."""

    time: str
    device: str
    attention_path: AttentionPath = Field(validation_alias="path", serialization_alias="path")
    versions: dict[str, str]
    underflowed_rows: int = 0
    """How many rows of single heads were left out because the general path saw weight only on the lead."""


class Capture(Frozen):
    """The record of one forward pass."""

    type: Literal["capture"] = "capture"
    id: str
    first_key: Key
    n: int
    lead: tuple[int, ...]
    """The tokens before the first node."""
    channels: int
    serves_prefixes: bool
    layers: tuple[int, ...]
    optional: tuple[str, ...]
    """The names of the optional arrays that the capture has."""
    provenance: Provenance
    tensors: Tensors | None
    response: tuple[int, int] | None = None
    """The first and the last node of the prompt's response, from 1."""
    final_layer: int | None = None
    """The count of blocks plus 1, if the capture has the last block's output, which is read as that layer."""
    spectra: bool = True
    """False if it was made with `--no-spectra`, so that its graphs are not to be solved."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"optional": ["gini"] if fields.get("gini") else []} | fields

    @property
    def arrays(self) -> frozenset[LayerArray]:
        """The capture's arrays, leaving out any that only a later release knows."""
        return required_arrays() | {array for array in optional_arrays() if array.name in self.optional}

    @property
    def is_text(self) -> bool:
        return self.channels == kinds.NO_CHANNELS

    @property
    def response_nodes(self) -> range:
        """The nodes of the prompt's response, counted from 0."""
        return range(self.response[0] - 1, self.response[1]) if self.response else range(0)

    def holds(self, arrays: frozenset[LayerArray]) -> bool:
        return self.tensors is not None and arrays <= self.arrays

    def improves_on(self, old: "Capture | None") -> bool:
        """Return whether this record has tensors that an older record of the same pass lacks."""
        return self.tensors is not None and (not (old and old.tensors) or self.arrays > old.arrays)

    def updated_by(self, later: "Capture") -> "Capture":
        """Return this record with whatever a later record of the same pass adds to it."""
        has_more_rows = not (self.tensors or later.tensors) and later.arrays > self.arrays
        better = later if later.improves_on(self) or has_more_rows else self
        return better.model_copy(update={"spectra": self.spectra or later.spectra})

    def with_tensors(self, tensors: Tensors | None) -> "Capture":
        return self.model_copy(update={"tensors": tensors})

    @property
    def path(self) -> str:
        """The tensors' folder; empty if there are none."""
        return self.tensors.folder if self.tensors else ""

    def __str__(self) -> str:
        return f"capture {self.id} ({self.first_key})"


class Decoding(Frozen):
    """How a model chooses the tokens of its own answers. As a string, it is the options that ask for it."""

    max_tokens: int
    stop: tuple[str, ...] = ()
    temperature: float = 0.0
    """At 0, decoding is greedy."""
    seed: int = 0

    def __str__(self) -> str:
        sampling = f" --temperature {self.temperature} --seed {self.seed}" if self.temperature else ""
        return f"--generate {self.max_tokens}{sampling}" + "".join(f" --stop {text!r}" for text in self.stop)


class Entry(Frozen):
    """The record of a key, which names the capture that serves it."""

    type: Literal["key"] = "key"
    key: Key
    capture: str
    pruned: bool = False
    """The key has given up its claim on the capture's tensors."""
    decoding: Decoding | None = None
    """How the model wrote the key's response, if the response is its own answer."""
    answer_id: str | None = None
    """A hash of the tokens of such a key, which does not depend on the model's name."""
    made_by: MadeBy = None

    @property
    def id(self) -> Key:
        return self.key

    @property
    def run(self) -> RunId:
        return self.key.run


class Tag(Frozen):
    """The record of a user's NAME=VALUE label on one run."""

    type: Literal["tag"] = "tag"
    model: str
    family: str
    realization: int
    name: str
    value: str
    made_by: MadeBy = None

    @property
    def run(self) -> RunId:
        return RunId(self.model, self.family, self.realization)

    @property
    def id(self) -> tuple[RunId, str]:
        return self.run, self.name


OwnerId = str | RunId | SourceId | ModelId
"""The owner of some rows: a capture (by its id), a run, a source or a model."""


class Slot(Frozen):
    """The address of one owner's rows in a table. An owner is a capture, a run, a source or a model."""

    table: str
    capture: str | None = None
    model: str | None = None
    family: str | None = None
    realization: int | None = None
    detail: str = Field(default="", validation_alias="variant", serialization_alias="variant")
    """A label that divides the share further, for example by layer and layout."""

    @classmethod
    def of(cls, table: str, owner: OwnerId, detail: str = "") -> "Slot":
        if isinstance(owner, str):
            return cls(table=table, capture=owner, detail=detail)
        return cls(table=table, detail=detail, **owner._asdict())

    @property
    def owner(self) -> OwnerId:
        if self.capture is not None:
            return self.capture
        if self.family is None or self.realization is None:
            return ModelId(str(self.model))
        if self.model is None:
            return SourceId(self.family, self.realization)
        return RunId(self.model, self.family, self.realization)


WHOLE = (0,)
"""The `covers` of a part whose table is not divided by n or by any other column."""


class TableFile(NamedTuple):
    """One immutable Parquet file, with the parts of one owner or of many."""

    path: str
    size: int
    crc: int
    parts: int
    """How many parts the file was written with, including any that the catalog has since dropped."""


class Part(Frozen):
    """One owner's rows of one table, and the file that holds them."""

    type: Literal["part"] = "part"
    slot: Slot
    covers: tuple[int, ...]
    """The part's values of the column that divides its table, which is usually n."""
    version: str
    number: int | None = None
    """The value of the file's column `_part` in this part's rows. In format 1 a part is a whole file."""
    path: str
    size: int
    crc: int
    parts: int = 1
    made_by: MadeBy = None

    @property
    def id(self) -> Slot:
        return self.slot

    @property
    def file(self) -> TableFile:
        return TableFile(self.path, self.size, self.crc, self.parts)


class Command(Frozen):
    """One row of the history: a command, or a call from Python, that changed the lake."""

    type: Literal["command"] = "command"
    id: str
    time: str
    name: str
    line: str
    """The options that were given, as they would be typed."""
    options: str
    """All the options, with the defaults and the study's, as JSON."""
    files: tuple[InputFile, ...] = ()
    own_families: tuple[str, ...] = ()
    """The present names of the user's own families that it ingested."""
    device: str = "cpu"
    versions: dict[str, str]
    finished: bool = False
    seconds: float | None = None
    """None while it runs, and for good if it was killed."""


Record = Annotated[
    Model | Family | Source | Capture | Entry | Tag | Part | Command, Field(discriminator="type")
]


def paths_of(records: Iterable[Record]) -> set[str]:
    """Return the table files and tensor folders that the records name."""
    return {r.path for r in records if isinstance(r, Part) or (isinstance(r, Capture) and r.tensors)}


class Change(Frozen):
    """One commit: drops first, then puts. A put replaces the record of the same type and id."""

    put: tuple[Record, ...] = ()
    drop: tuple[Record, ...] = ()
    abandon: tuple[str, ...] = ()
    """Uncommitted paths that are about to be deleted, and that no later commit may name."""
    repair: int | None = None
    """The commit's own number, if it is a repair. What it drops returns if the files are restored."""
    time: float = 0.0

    @property
    def size(self) -> int:
        """The number of records and paths that the commit names."""
        return len(self.put) + len(self.drop) + len(self.abandon)

    def __bool__(self) -> bool:
        return self.size > 0
