"""The result of a comparison, as rows and in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from attnlake.store.wording import counted

LEVEL = 0.05
LENGTHS = {"n": "the whole input", "response_n": "the response"}

FEW_UNITS = 15


@dataclass(frozen=True)
class ProbeAurocs:
    """The probe's AUROCs on held-out units."""

    features: float
    """The AUROC from all the features together with the controls."""
    controls: float | None
    """The AUROC from the controls alone, or None if there are no controls."""


@dataclass(frozen=True)
class Comparison:
    """The result of `api.compare`, which prints as a few sentences."""

    rows: pl.DataFrame
    """One row for each feature, layer and head, the strongest first. docs/prompts.md has the columns."""
    by: str
    groups: dict[str, int]
    """Each group's count of keys, or nothing for a numeric label. The AUROC is that of the last group."""
    keys: pl.DataFrame
    """The keys that were compared."""
    units: int
    fewest_units: int
    """The number of independent units in the smaller group."""
    group: str | None
    joins: tuple[str, ...]
    """Sentences that say which keys were joined into units without being asked."""
    controls: tuple[str, ...]
    explained: float
    """The share of the labels' variance, in ranks, that the controls account for."""
    lengths: dict[str, float]
    """The statistic of each length that varies."""
    probe: ProbeAurocs | None

    @property
    def title(self) -> str:
        return f"Comparison by {self.by}"

    @property
    def measure(self) -> str:
        return "AUROC" if self.groups else "Spearman's ρ"

    @property
    def no_effect(self) -> float:
        return 0.5 if self.groups else 0.0

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def sentences(self) -> list[str]:
        findings = [*self._length(), self._survivors(), *self._probe()]
        return [self._design(), *self.joins, *findings, *self._cautions()]

    def _design(self) -> str:
        lengths = self.keys["n"].unique()
        where = f"in {self.units:,} independent units"
        if len(lengths) == 1:
            where += f", at n = {lengths[0]}"
        if not self.groups:
            return f"By {self.by}: {self.keys.height:,} keys {where}. The statistic is {self.measure}."
        (first, in_first), (last, in_last) = self.groups.items()
        return (
            f"By {self.by}: {in_first:,} keys of {first} against {in_last:,} of {last}, {where}. The "
            f"statistic is the AUROC, which is over 0.5 where {last} has the larger values."
        )

    def _length(self) -> list[str]:
        if not self.lengths:
            return []
        each = []
        for name, statistic in sorted(self.lengths.items(), key=lambda item: -abs(item[1] - self.no_effect)):
            if self.groups:
                first, last = self.groups
                longer = last if statistic > 0.5 else first
                if round(statistic, 2) == 0.5:
                    longer = "neither"
                auroc = max(statistic, 1 - statistic)
                each.append(f"{auroc:.2f} for {LENGTHS[name]} ({name}, longer in {longer})")
            else:
                each.append(f"{statistic:.2f} for {LENGTHS[name]} ({name})")
        opening = "tells them apart with an AUROC of" if self.groups else f"follows {self.by} with a ρ of"
        return [f"Length alone {opening} {', and '.join(each)}."]

    def _survivors(self) -> str:
        found = self.rows.filter(pl.col("p") < LEVEL).height
        total = counted(self.rows.height, "measurement")
        text = f"Of {total}, {_count(found)} p < {LEVEL}, corrected for the search."
        if not self.controls:
            return f"{text} Nothing was controlled for."
        strength = (pl.col("adjusted") - self.no_effect).abs()
        left = self.rows.filter(pl.col("adjusted_p") < LEVEL)
        left = left.sort("adjusted_p", -strength, maintain_order=True)
        survive = left.filter(pl.col("p") < LEVEL).height
        text += f" After controlling for {_and(self.controls)}, "
        if left.is_empty():
            return text + "none has."
        text += f"{_count(left.height)}"
        if survive < left.height:
            text += f" ({left.height - survive:,} of them only after controlling)"
        best = left.row(0, named=True)
        return (
            f"{text}. The strongest is {describe(best)}: {best['statistic']:.2f} before and "
            f"{best['adjusted']:.2f} after ({best['adjusted_low']:.2f} to {best['adjusted_high']:.2f})."
        )

    def _probe(self) -> list[str]:
        if self.probe is None:
            return []
        opening, features = "On held-out units, a probe on", f"{self.probe.features:.2f}"
        if self.probe.controls is None:
            return [f"{opening} all the measurements reaches an AUROC of {features}."]
        return [
            f"{opening} the controls alone reaches an AUROC of {self.probe.controls:.2f}, and with all the "
            f"measurements {features}."
        ]

    def _cautions(self) -> list[str]:
        cautions = []
        if self.explained > 0.5:
            cautions.append(
                f"The controls account for {self.explained:.0%} of the variation in {self.by}, so regressing "
                "them out weakens a real effect too."
            )
        if self.fewest_units < FEW_UNITS:
            caution = (
                f"With only {self.fewest_units} units{' in the smaller group' if self.groups else ''}, the "
                f"intervals are rough, and a real effect can easily miss p < {LEVEL}."
            )
            if self.groups and self.units < 8:
                caution += " With five pairs, or seven units in all, p can never be that small."
            cautions.append(caution)
        if self.keys["family"].n_unique() > 2 and self.by != "family" and not self.group:
            cautions.append(
                "The result is about these families. To ask whether it holds for others, add --group family."
            )
        return cautions


def describe(row: dict[str, Any]) -> str:
    """Return the name of a row's measurement.

    >>> describe({"feature": "entropy", "layer": 3, "head": 2})
    'entropy (layer 3, head 2)'
    """
    place = ", ".join(f"{name} {row[name]}" for name in ("layer", "head") if row[name] is not None)
    return f"{row['feature']} ({place})" if place else str(row["feature"])


def _count(rows: int) -> str:
    return counted(rows, "has", "have") if rows else "none has"


def _and(names: Sequence[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else names[0]
