"""What an ingest keeps of each prompt. The plan follows it, and so does a worker whose model has answered."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from attnlake.ingest.capture.measurer import Measurer
from attnlake.ingest.capture.task import KeyReading
from attnlake.ingest.study.options import CaptureOptions
from attnlake.ingest.tokens.prompt import FieldSpan
from attnlake.store.definitions.arrays import HEAD_ROWS, LayerArray
from attnlake.store.definitions.kinds import Kind
from attnlake.store.definitions.readout_tables import FIELD_SPANS
from attnlake.store.definitions.records import Capture, Entry, Model
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import RunId

if TYPE_CHECKING:
    from attnlake.ingest.model.architecture import Architecture


@dataclass(frozen=True)
class CaptureRecipe:
    """The options of a capture, without the inputs, so that a task can carry them to a cluster."""

    arrays: frozenset[LayerArray]
    score: bool | None
    lens: bool
    tags: Mapping[str, str]
    spectra: bool
    measurer: Measurer | None
    """What computes the tables during the pass, or None if the tensors are kept."""

    @classmethod
    def of(cls, options: CaptureOptions, measurer: Measurer | None) -> "CaptureRecipe":
        measurer = measurer if options.keep == "none" else None
        return cls(options.arrays, options.score, options.lens, options.tags, options.spectra, measurer)

    @property
    def keeps_tensors(self) -> bool:
        return self.measurer is None

    def keeps(self, stored: Capture | None) -> bool:
        """Return whether a pass stores its tensors. A capture that has some never loses them."""
        return self.keeps_tensors or bool(stored and stored.tensors)

    def scores(self, kind: Kind) -> bool:
        return kind.is_whole if self.score is None else self.score

    def reads_heads(self, kind: Kind) -> bool:
        return kind.is_whole and HEAD_ROWS in self.arrays

    def reading(self, entry: Entry, kind: Kind, fields: tuple[FieldSpan, ...]) -> KeyReading:
        reads_heads = self.reads_heads(kind)
        return KeyReading(entry, reads_heads, self.lens, fields if reads_heads else ())


def capture_bytes(model: Model, shape: "Architecture", n: int, arrays: frozenset[LayerArray]) -> int:
    """Return about how many bytes the arrays of a capture of n nodes take."""
    layers = model.layers or shape.attention_layers
    return sum(
        array.bytes_in_layer(n, shape.width, shape.heads[layer - 1], model.precision)
        for array in arrays
        for layer in (layers[-1:] if array.with_last_layer else layers)
    )


def spans_part(run: RunId, fields: tuple[FieldSpan, ...]) -> NewPart:
    return NewPart(FIELD_SPANS, run, FIELD_SPANS.frame([span._asdict() for span in fields]))
