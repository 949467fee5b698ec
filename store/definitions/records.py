"""What the catalog can say. These classes are the JSON of a commit, so they are part of the format."""

from datetime import date
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from attnlake.store.definitions import kinds
from attnlake.store.definitions.arrays import LayerArray, optional_arrays, required_arrays
from attnlake.store.definitions.settings import AttentionPath, Bos, Dtype, Pool, Precision
from attnlake.store.keys import Key, RunId, SourceId

OTHER_BEHAVIOUR = "the same weights give other outputs, as they do under a hook or with an adapter switched"

FOLDER_ELSEWHERE = "a folder named "
"""A shared lake has this and the folder's own name in place of a checkpoint's path."""
_SKETCH_TOLERANCE = 2e-3


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class Behaviour(Frozen):
    """What a loaded model did with a fixed prompt. Hooks and switches change it, and leave the weights."""

    sketch: tuple[float, ...]
    """Random projections of its log-probabilities, scaled so that each moves about as far as they do."""
    hooked: bool
    """It had forward hooks of the user's own, which may act on other prompts than this one."""

    def matches(self, other: "Behaviour") -> bool:
        return all(abs(a - b) <= _SKETCH_TOLERANCE for a, b in zip(self.sketch, other.sketch, strict=True))


class Model(Frozen):
    """A model's name, bound to one checkpoint, one lead and one set of capture settings."""

    type: Literal["model"] = "model"
    name: str
    checkpoint: str
    """Where it was first loaded from. A folder may move, so the revision is what identifies it."""
    revision: str
    dtype: Dtype
    bos: Bos | Literal["custom"]
    """The option that picked the lead. It is no part of what the name means."""
    pool: Pool
    precision: Precision
    layers: tuple[int, ...] | None
    """The layers asked for; None is all that have attention."""
    lead: tuple[int, ...] | None = None
    """The tokens before the first node; None until they are chosen."""
    lead_text: str | None = None
    behaviour: Behaviour | None = None
    chat_template: str | None = None
    """A hash of it, once the model has read a chat. A folder's fingerprint leaves it out."""
    chat_date: date | None = None
    """The day that the chat template is told it is, if the template asks."""
    lead_hub_share: float | None = None
    """The hub share of the trial prompt after the lead, once the lead has been tried."""

    @property
    def id(self) -> str:
        return self.name

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(include={"revision", "dtype", "pool", "precision", "layers"})

    def differences(self, other: "Model") -> list[str]:
        """In words, what the two mean differently. This one is `there`, and the other `here`."""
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
        """With what the other record of the same model knows, and an earlier release did not keep."""
        optional = ("lead", "lead_text", "behaviour", "chat_template", "chat_date", "lead_hub_share")
        unknown = [name for name in optional if getattr(self, name) is None]
        return self.model_copy(update={name: getattr(other, name) for name in unknown})


class Family(Frozen):
    type: Literal["family"] = "family"
    name: str
    kind: Annotated[kinds.Kind, PlainValidator(lambda kind: kinds.BY_NAME[str(kind)]), PlainSerializer(str)]
    complexity_rank: int | None = None
    channels: int = 1
    """Numbers in a state."""
    scale: str | None = None
    """How a user's series became states. Releases before 0.3 did not record it."""
    season: int | None = None
    """The period of a user's series, for the seasonal forecast that the model is set against."""
    folder: str | None = None
    """The name of the folder that a family of text was read from, so that no output overwrites its files."""

    @property
    def id(self) -> str:
        return self.name

    def updated_by(self, other: "Family") -> "Family":
        """Return this record with whichever of its optional fields a later ingest has given."""
        return self.model_copy(
            update=other.model_dump(include={"scale", "season", "folder"}, exclude_none=True)
        )

    @property
    def has_forecasts(self) -> bool:
        return self.channels == 1 and not self.kind.is_shuffled


class Source(Frozen):
    """A (family, realization), bound to its states or characters."""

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


_FORMAT_1_ARRAYS = (
    "attention",
    "hidden",
    "hidden_scale",
    "gini",
    "sink_mass",
    "node_text",
    "node_kind",
    "states",
)


class Tensors(Frozen):
    """A capture's Zarr group, and its place among the captures that share it."""

    folder: str
    size: int
    """Of the whole group."""
    metadata_crc: int
    arrays: tuple[str, ...] = _FORMAT_1_ARRAYS
    """Those that the checksum goes through, in its order. A later release may have added some."""
    place: int = 0
    places: int = 1

    @property
    def share(self) -> int:
        """The capture's bytes."""
        return self.size // self.places


class Provenance(Frozen):
    time: str
    device: str
    attention_path: AttentionPath = Field(validation_alias="path", serialization_alias="path")
    versions: dict[str, str]
    underflowed_rows: int = 0
    """Rows of single heads left out because the general path saw no weight off the lead in them."""


class Capture(Frozen):
    """One forward pass."""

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
    """The names of its optional arrays."""
    provenance: Provenance
    tensors: Tensors | None
    response: tuple[int, int] | None = None
    """The first and the last node of its response, from 1."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"optional": ["gini"] if fields.get("gini") else []} | fields

    @property
    def arrays(self) -> frozenset[LayerArray]:
        """Those that this release knows."""
        return required_arrays() | {array for array in optional_arrays() if array.name in self.optional}

    @property
    def is_text(self) -> bool:
        return self.channels == kinds.NO_CHANNELS

    @property
    def response_nodes(self) -> range:
        """From 0."""
        return range(self.response[0] - 1, self.response[1]) if self.response else range(0)

    def holds(self, arrays: frozenset[LayerArray]) -> bool:
        return self.tensors is not None and arrays <= self.arrays

    def improves_on(self, old: "Capture | None") -> bool:
        """It has tensors where another record of the same pass has none, or has fewer arrays."""
        return self.tensors is not None and (not (old and old.tensors) or self.arrays > old.arrays)

    def with_tensors(self, tensors: Tensors | None) -> "Capture":
        return self.model_copy(update={"tensors": tensors})

    @property
    def path(self) -> str:
        """The tensors' folder; empty if there are none."""
        return self.tensors.folder if self.tensors else ""

    def __str__(self) -> str:
        return f"capture {self.id} ({self.first_key})"


class Entry(Frozen):
    """A key and the capture that serves it."""

    type: Literal["key"] = "key"
    key: Key
    capture: str
    pruned: bool = False
    """The key has given up its claim on the capture's tensors."""

    @property
    def id(self) -> Key:
        return self.key

    @property
    def run(self) -> RunId:
        return self.key.run


class Tag(Frozen):
    type: Literal["tag"] = "tag"
    model: str
    family: str
    realization: int
    name: str
    value: str

    @property
    def run(self) -> RunId:
        return RunId(self.model, self.family, self.realization)

    @property
    def id(self) -> tuple[RunId, str]:
        return self.run, self.name


OwnerId = str | RunId | SourceId
"""What rows belong to: a capture, by its id; a run; or a source."""


class Slot(Frozen):
    """The share of a table that belongs to one owner."""

    table: str
    capture: str | None = None
    model: str | None = None
    family: str | None = None
    realization: int | None = None
    detail: str = Field(default="", validation_alias="variant", serialization_alias="variant")
    """Divides the share further, as by layer and layout."""

    @classmethod
    def of(cls, table: str, owner: OwnerId, detail: str = "") -> "Slot":
        if isinstance(owner, str):
            return cls(table=table, capture=owner, detail=detail)
        return cls(table=table, detail=detail, **owner._asdict())

    @property
    def owner(self) -> OwnerId:
        if self.capture is not None:
            return self.capture
        assert self.family is not None
        assert self.realization is not None
        if self.model is None:
            return SourceId(self.family, self.realization)
        return RunId(self.model, self.family, self.realization)


WHOLE = (0,)
"""What a part covers if its table is not divided."""


class TableFile(NamedTuple):
    """One immutable Parquet file, with the parts of one owner or of many."""

    path: str
    size: int
    crc: int
    parts: int
    """How many it was written with. Those that the catalog no longer has are dead rows in it."""


class Part(Frozen):
    """One owner's rows of one table, and the file that holds them."""

    type: Literal["part"] = "part"
    slot: Slot
    covers: tuple[int, ...]
    """The values that it holds of the column that divides its table."""
    version: str
    number: int | None = None
    """What its rows have in the file's column `_part`. In format 1, a part is its whole file."""
    path: str
    size: int
    crc: int
    parts: int = 1

    @property
    def id(self) -> Slot:
        return self.slot

    @property
    def file(self) -> TableFile:
        return TableFile(self.path, self.size, self.crc, self.parts)


Record = Annotated[Model | Family | Source | Capture | Entry | Tag | Part, Field(discriminator="type")]


class Change(Frozen):
    """One commit: drops first, then puts. A put replaces the record of the same type and id."""

    put: tuple[Record, ...] = ()
    drop: tuple[Record, ...] = ()
    abandon: tuple[str, ...] = ()
    """Uncommitted paths that are about to be deleted, and that no later commit may name."""
    repair: int | None = None
    """The commit's own number, if it is a repair. What it drops is taken back if its files come back."""
    time: float = 0.0

    @property
    def size(self) -> int:
        return len(self.put) + len(self.drop) + len(self.abandon)

    def __bool__(self) -> bool:
        return self.size > 0
