"""The results of `detect`, as rows and in plain words."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from attnlake.compute.comparison.result import FEW_UNITS
from attnlake.compute.detection.readouts import BASELINE, LOGPROB
from attnlake.store.wording import abridge, counted


@dataclass(frozen=True)
class Evaluation:
    """The keys on which a detector was judged, and the curves of its predictions for them."""

    by: str
    groups: dict[str, int]
    """Each value's count of keys. A probability is that of the last value."""
    keys: pl.DataFrame
    units: int
    fewest_units: int
    """The number of independent units in the smaller group."""
    joins: tuple[str, ...]
    """Sentences that say which keys were joined into units without being asked."""
    roc: pl.DataFrame
    calibration: pl.DataFrame

    def sentences(self) -> list[str]:
        (first, in_first), (last, in_last) = self.groups.items()
        found = [
            f"By {self.by}: {in_first:,} keys of {first} against {in_last:,} of {last}, in {self.units:,} "
            "independent units.",
            *self.joins,
        ]
        if self.fewest_units < FEW_UNITS:
            found.append(
                f"With only {self.fewest_units} units in the smaller group, every number here is rough."
            )
        return found


@dataclass(frozen=True)
class Detection:
    """The result of `api.detect` with `by`, which prints as a few sentences."""

    rows: pl.DataFrame
    """One row for each readout. docs/answers.md has the columns."""
    best: str
    """The readout that was named, or else the one with the largest AUROC."""
    evaluation: Evaluation
    """The keys, and the curves of the best readout."""
    notes: tuple[str, ...]
    saved: str | None = None
    """The name under which the best readout's detector was kept."""

    @property
    def title(self) -> str:
        return f"Detecting {self.evaluation.by} in {_families(self.evaluation.keys)}"

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def sentences(self) -> list[str]:
        best = self._row(self.best)
        alone = f"On held-out units, {self.best} alone has an AUROC of {_with_interval(best, 'auroc', '')}."
        if self.rows.height > 1 and best["auroc"] == self.rows["auroc"].max():
            alone += f" It is the best of {self.rows.height}, so new data will likely give a little less."
        saved = [f"Saved {self.best} as the detector {self.saved!r}."] if self.saved else []
        return [self._verdict(), alone, *self.evaluation.sentences(), *self.notes, *saved]

    def _verdict(self) -> str:
        baseline = "length and log-probability" if LOGPROB.name in self.rows["readout"] else "length"
        reached = f"{self._row(BASELINE.name)['auroc']:.2f}"
        rivals = self.rows.drop_nulls("gain").sort("gain", descending=True, maintain_order=True)
        if rivals.is_empty():
            return f"No readout was set against {baseline}, whose AUROC is {reached}."
        winners = rivals.filter(pl.col("gain_low") > 0)
        if winners.is_empty():
            first = rivals.row(0, named=True)
            return (
                f"No readout is shown to beat {baseline}, whose AUROC is {reached}: the largest gain, from "
                f"{first['readout']}, is {_with_interval(first, 'gain', 'gain_')}."
            )
        first, others = winners.row(0, named=True), winners["readout"][1:]
        verdict = (
            f"Yes, {first['readout']} beats {baseline}: it adds {_with_interval(first, 'gain', 'gain_')} to "
            f"their AUROC of {reached}."
        )
        return (
            f"{verdict} So {'does' if len(others) == 1 else 'do'} {', '.join(others)}."
            if len(others)
            else verdict
        )

    def _row(self, readout: str) -> dict[str, Any]:
        return self.rows.row(by_predicate=pl.col("readout") == readout, named=True)


@dataclass(frozen=True)
class Detected:
    """The result of `api.detect` with `use`, which prints as a few sentences."""

    rows: pl.DataFrame
    """The scored keys' rows of the view `detections`."""
    detector: str
    predicts: str
    """The label and the value whose probability the detector gives, in words."""
    auroc: float | None = None
    """With `by`, the AUROC on the keys that were not in training."""
    low: float | None = None
    high: float | None = None
    evaluation: Evaluation | None = None
    judged_by: str | None = None
    """The label and the value that the AUROC takes a high probability to mean, if not those of `predicts`."""

    @property
    def title(self) -> str:
        return f"The detector {self.detector} on {_families(self.rows)}"

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def sentences(self) -> list[str]:
        found = [
            f"Scored {counted(self.rows.height, 'key')} with {self.detector!r}. The view `detections` has "
            f"each one's probability that {self.predicts}."
        ]
        if in_training := self.rows["in_training"].sum():
            found.append(
                f"It was fitted to {in_training:,} of them, whose probabilities are too good, and which "
                "count in no AUROC."
            )
        if self.evaluation:
            found.append(
                f"On the keys that it has not seen, its AUROC is {_with_interval(vars(self), 'auroc', '')}."
            )
            if self.judged_by:
                found.append(
                    f"That takes a high probability to mean that {self.judged_by}. If that is the opposite "
                    f'of "{self.predicts}", the AUROC is 1 minus this one.'
                )
            found += self.evaluation.sentences()
        return found


def _families(keys: pl.DataFrame) -> str:
    return abridge(keys["family"].unique().sort(), most=3)


def _with_interval(row: dict[str, Any], name: str, prefix: str) -> str:
    return f"{row[name]:.2f} ({row[f'{prefix}low']:.2f} to {row[f'{prefix}high']:.2f})"
