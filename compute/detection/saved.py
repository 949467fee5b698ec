"""A detector as the lake keeps it, which is plain numbers."""

from dataclasses import asdict, dataclass, fields

import numpy as np
import polars as pl

from attnlake.compute.comparison.probe import Terms
from attnlake.compute.detection.readouts import BASELINE, BY_NAME, LOGPROB, Keys
from attnlake.compute.spectral.graph import Doubles
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.answer_tables import DETECTORS
from attnlake.store.definitions.records import Change, Part
from attnlake.store.draft import drafting
from attnlake.store.errors import AttnlakeError, NameTakenError, OvertakenError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, ModelId
from attnlake.store.lake import Lake
from attnlake.store.wording import suggest


@dataclass(frozen=True)
class Detector:
    """One row of the table `detectors`, which explains the fields."""

    model: str
    detector: str
    detector_id: str
    label: str
    other_value: str
    value: str
    readout: str
    setting: str
    auroc: float
    training_keys: int
    training_n: int | None
    needs_response: bool
    intercept: float
    features: list[str]
    fills: list[float]
    lows: list[float]
    highs: list[float]
    weights: list[float]
    training_ids: list[str]

    @classmethod
    def read(cls, lake: Lake, catalog: Catalog, name: str) -> "Detector":
        if not (parts := _parts_named(catalog, name)):
            known = catalog.parts(DETECTORS.name).frame["detail"]
            raise AttnlakeError(f"The lake has no detector {name!r}. {suggest(name, known)}")
        [rows] = lake.rows(catalog, [parts[0].slot]).values()
        return cls(**rows.select(field.name for field in fields(cls)).row(0, named=True))

    def save(self, lake: Lake, catalog: Catalog, replace: bool) -> None:
        """Commit the detector, unless the lake has it. `catalog` is the one that it was fitted from."""
        frame = DETECTORS.frame([asdict(self)])
        new = NewPart(DETECTORS, ModelId(self.model), frame, version=self.detector_id, detail=self.detector)

        def decide(latest: Catalog) -> Change:
            old = _parts_named(latest, self.detector)
            if any(part.version == self.detector_id for part in old):
                return Change()
            if old and not replace:
                raise NameTakenError(
                    f"The lake has a detector {self.detector!r} that was fitted to other keys, or in another "
                    "way. Choose another name, or pass --replace."
                )
            if not latest.has_unchanged(catalog.models[self.model]):
                raise OvertakenError("Another job has removed the model meanwhile. Run the command again.")
            return Change(drop=tuple(old), put=tuple(written))

        with drafting(lake) as draft:
            written = draft.write([new])
            draft.conclude(decide)

    def own_keys(self, selected: pl.DataFrame, names_models: bool) -> pl.DataFrame:
        """Return the selected keys of the detector's model, and refuse a request for another model's."""
        own, others = selected.filter(model=self.model), selected.filter(pl.col("model") != self.model)
        if others.height and (names_models or own.is_empty()):
            raise AttnlakeError(
                f"The detector {self.detector!r} was fitted to {self.model}, and its numbers mean nothing "
                f"for {others['model'][0]}. Fit one to that model with --by and --save."
            )
        return own

    def log_odds(self, keys: Keys) -> Doubles:
        """Return the log-odds of each key, and refuse keys that lack what the detector reads."""
        readout = BY_NAME[self.readout]
        if self.needs_response and (is_lacking := keys.rows["response_n"].is_null().to_numpy()).any():
            raise self._refusal(keys.rows.filter(is_lacking), "no response", "Ingest them with one")
        found = [inputs for inputs in readout.candidates(keys) if inputs.setting == self.setting]
        are_lacking = keys.lacking(found[0]) if found else np.full(keys.rows.height, True)
        if found and readout is BASELINE and "logprob" in self.features:  # Every key has a length.
            are_lacking = LOGPROB.lacking(keys)
        if are_lacking.any():
            raise self._refusal(
                keys.rows.filter(are_lacking), f"no readout {self.readout}", readout.how_to_get
            )
        places = {name: place for place, name in enumerate(found[0].names)}
        values = np.pad(found[0].values, ((0, 0), (0, 1)), constant_values=np.nan)
        columns = np.array([places.get(name, -1) for name in self.features], np.int64)
        terms = Terms(columns, np.array(self.fills), np.array(self.lows), np.array(self.highs))
        return np.asarray(terms(values) @ np.array(self.weights) + self.intercept).round(10)

    def _refusal(self, lacking: pl.DataFrame, what: str, fix: str) -> AttnlakeError:
        first = Key(*lacking.select(Key._fields).row(0))
        return AttnlakeError(
            f"The detector {self.detector!r} cannot score keys that have {what}, such as ({first}). {fix}, "
            "or choose other keys with --family."
        )


def _parts_named(catalog: Catalog, name: str) -> list[Part]:
    return catalog.parts(DETECTORS.name).where(detail=name)
