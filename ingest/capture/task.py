"""The task that a plan hands to the worker that makes a capture."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from attnlake.ingest.inputs.sample import Sample
from attnlake.ingest.tokens.prompt import FieldSpan, Prompt
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.arrays import LayerArray
from attnlake.store.definitions.readout_tables import FIELD_ATTENTION, HEAD_READOUTS, LENS
from attnlake.store.definitions.records import Capture, Entry, Model, OwnerId, Record, Tag
from attnlake.store.definitions.table import Table
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, SourceId
from attnlake.store.wording import abridge

if TYPE_CHECKING:
    from attnlake.ingest.model.network import Network, Output, OutputRequest


@dataclass
class KeysToCommit:
    """Some keys, with the samples and tags that must be committed together with them."""

    tags: Mapping[str, str]
    samples: dict[SourceId, Sample] = field(default_factory=dict)
    new: list[Entry] = field(default_factory=list)
    kept: list[Entry] = field(default_factory=list)
    """The keys that the lake already has. They are committed again if another job has removed them."""
    parts: list[NewPart] = field(default_factory=list)
    """Rows that need no pass: answers, the nodes of fields, and nodes that a repair has set aside."""
    captures: list[Capture] = field(default_factory=list)
    """The stored captures that had no spectra, and are now to get them."""

    def add(self, sample: Sample, *new: Entry) -> None:
        self.samples[sample.source.id] = sample
        self.new += new

    def names(self, model: Model) -> list[Record]:
        """Return the records of the keys' model, families, sources and tags."""
        samples = self.samples.values()
        tags = [
            Tag(model=model.name, family=family, realization=realization, name=name, value=value)
            for family, realization in self.samples
            for name, value in self.tags.items()
        ]
        return [model, *(each.family for each in samples), *(each.source for each in samples), *tags]

    def records(self, model: Model) -> list[Record]:
        return [*self.names(model), *self.new, *self.kept, *self.captures]

    def lacking_parts(self, catalog: Catalog) -> list[NewPart]:
        """Return the rows of the samples that the lake lacks, and the other rows that need no pass."""
        of_samples = [part for sample in self.samples.values() for part in sample.lacking_parts(catalog)]
        return of_samples + self.parts


class PassSharer(Protocol):
    """Other work on the same prompt, such as its forecasts, which can use the end of a capture's pass."""

    def output_request(self, network: "Network", ids: list[int]) -> "OutputRequest | None":
        """Return what the pass over these tokens must give, or None if the pass cannot be shared."""

    def parts_after(self, network: "Network", ids: list[int], output: "Output") -> list[NewPart]:
        """Finish the work from the output that it requested, and return its rows."""


@dataclass(frozen=True)
class KeyReading:
    """What a pass is to read off for one key, straight into tables."""

    entry: Entry
    readouts: bool
    lens: bool
    fields: tuple[FieldSpan, ...]
    """The fields whose attention is wanted."""

    def lacking(self, catalog: Catalog) -> "KeyReading":
        """Return the part of this reading that the lake has no rows for."""
        entry = self.entry

        def lacks(table: Table, owner: OwnerId) -> bool:
            return entry.key.n not in catalog.covered(table.slot(owner))

        return KeyReading(
            entry,
            self.readouts and lacks(HEAD_READOUTS, entry.capture),
            self.lens and lacks(LENS, entry.capture),
            self.fields if self.fields and lacks(FIELD_ATTENTION, entry.run) else (),
        )

    def __bool__(self) -> bool:
        return self.readouts or self.lens or bool(self.fields)


class KeyInBatch(NamedTuple):
    place: int
    """The place in the batch of the capture that serves the key."""
    prompt: Prompt
    """The key's own prompt, which may be shorter than its capture's."""
    reading: KeyReading


class SharedOpening(NamedTuple):
    """The start of a prompt that other prompts have too, and that is run once for them all."""

    id: str
    nodes: int


@dataclass(frozen=True)
class CaptureTask:
    """One forward pass to make, with the keys that it will serve."""

    id: str
    first_key: Key
    prompt: Prompt
    serves_prefixes: bool
    arrays: frozenset[LayerArray]
    """The capture's arrays. A pass that only scores or reads a stored capture has none."""
    size: int
    """The approximate size of the tensors, in bytes."""
    keys: KeysToCommit
    keeps_tensors: bool
    """If false, the arrays are measured as they come, and are not stored."""
    scored: bool = False
    readings: tuple[KeyReading, ...] = ()
    sharer: PassSharer | None = None
    opening: SharedOpening | None = None


def choose_layers(model: Model, available: tuple[int, ...]) -> tuple[int, ...]:
    """Return the layers to capture, and refuse any chosen layer that has no attention."""
    if unknown := sorted(set(model.layers or ()) - set(available)):
        raise AttnlakeError(
            f"{model.name} has no attention in layer {abridge(unknown)}. "
            f"Give --layers some of: {abridge(available, most=40)}."
        )
    return model.layers or available
