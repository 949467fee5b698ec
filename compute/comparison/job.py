"""Running a comparison: choose the keys and the controls, test every measurement, and fit the probe."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from attnlake.compute.comparison.cohort import Cohort, choose_cohort, read_label
from attnlake.compute.comparison.controls import Controls, knots, residuals
from attnlake.compute.comparison.labels import Labels, centred_ranks
from attnlake.compute.comparison.probe import FOLDS, Fold, Inputs, Probe, folds_of, held_out_aurocs
from attnlake.compute.comparison.question import Column, MeasurementTables, Question, split
from attnlake.compute.comparison.result import LENGTHS, Comparison, ProbeAurocs
from attnlake.compute.comparison.search import is_testable, search
from attnlake.compute.spectral.graph import Doubles
from attnlake.store.errors import AttnlakeError
from attnlake.store.memory import release_freed_memory
from attnlake.store.runner import Runner
from attnlake.store.wording import counted, suggest

_HOW_TO_GET = {
    "mean_logprob": "Repeat their ingest with --score",
    "response_n": "Compare only keys that have a response",
    "cut_off": "Compare only keys that the model has answered",
    "distinct_states": "Compare only number sequences",
}
_LARGE_PROBE = 2**24
"""Each fold of the probe holds a copy of the measurements, so with more numbers than this they take turns."""


def compare(tables: MeasurementTables, question: Question, runner: Runner) -> Comparison:
    cohort = choose_cohort(tables, question)
    labels = cohort.labels
    names, values = tables.features(cohort.keys)
    without_layer = names.with_row_index().filter(pl.col("layer").is_null())
    key_features = {
        name: np.asarray(values[column]) for column, name in without_layer.select("index", "feature").rows()
    }
    chosen = _chosen_controls(tables, question, cohort, key_features)
    controls = _as_arrays(chosen, cohort.keys.height)
    searched = _asked_for(names, question) & is_testable(values, labels)
    if not searched.any():
        raise AttnlakeError(
            "Too few of these keys have the chosen features. Choose others, or leave --feature out."
        )
    names, values = names.filter(searched), list(compress(values, searched))
    rows = names.hstack(search(values, labels, controls, question.seed, runner))
    release_freed_memory()
    label_ranks = centred_ranks(labels.values)
    return Comparison(
        rows=rows.sort("p", -(pl.col("statistic") - labels.no_effect).abs(), maintain_order=True),
        by=question.by,
        groups=cohort.groups,
        keys=cohort.keys.select("model", "family", "realization", "n"),
        units=int(labels.units.max()) + 1,
        controls=tuple(control.name for control in chosen),
        explained=float(1 - residuals(label_ranks, controls.basis(labels)).var() / label_ranks.var()),
        lengths={
            name: labels.statistic(centred_ranks(key_features[name][:, None])).item()
            for name in LENGTHS
            if _varies(key_features.get(name))
        },
        probe=probe_aurocs(values, labels, controls, question.seed, runner),
        fewest_units=labels.fewest_units,
        group=question.group,
        joins=cohort.joins,
    )


@dataclass(frozen=True)
class _ProbeInputs:
    """The controls and the measurements as a probe's inputs. Each measurement is read only in its turn."""

    controls: Controls
    values: Sequence[Column]

    def __iter__(self) -> Iterator[Inputs]:
        yield Inputs(self.controls.numbers, pieces=knots(len(self.controls.numbers)))
        yield Inputs(self.controls.indicators)
        yield from (Inputs(np.asarray(column)[:, None]) for column in self.values)


def probe_aurocs(
    values: Sequence[Column], labels: Labels, controls: Controls, seed: int, runner: Runner
) -> ProbeAurocs | None:
    """Cross-validate the probe, at a fixed penalty. Return None unless two groups have units to hold out."""
    keys = len(labels.values)
    folds = folds_of(labels, np.arange(keys), FOLDS, seed) if labels.is_two_groups else []
    if sum(bool(np.ptp(labels.values[fold.test])) for fold in folds) < 2:
        return None

    def auroc(stage: str, measurements: Sequence[Column]) -> float:
        inputs, scores = _ProbeInputs(controls, measurements), np.zeros(keys)
        turns = threading.Semaphore(1 if keys * len(measurements) > _LARGE_PROBE else FOLDS)

        def score(fold: Fold) -> None:
            with turns:
                scores[fold.test] = Probe.fit(inputs, labels, fold.train).log_odds(fold.test)

        list(runner.run(stage, score, folds, len(folds)))
        return float(held_out_aurocs(scores, labels, folds).item())

    has_controls = controls.numbers.size or controls.indicators.size
    return ProbeAurocs(auroc("probe", values), auroc("controls", []) if has_controls else None)


def _asked_for(names: pl.DataFrame, question: Question) -> NDArray[np.bool_]:
    known = names["feature"].unique(maintain_order=True).to_list()
    wanted = split(question.features, known)
    for name in wanted:
        if name not in known:
            raise AttnlakeError(f"These keys have no feature {name!r}. {suggest(name, known)}")
    return names["feature"].is_in(wanted or known).to_numpy()


def _varies(values: Doubles | None) -> bool:
    """Return whether the feature is known for every key and is not constant."""
    return values is not None and bool(np.ptp(values) > 0)


def _chosen_controls(
    tables: MeasurementTables, question: Question, cohort: Cohort, key_features: dict[str, Doubles]
) -> list[pl.Series]:
    """Return each control's values. `key_features` has the features that are one number for each key."""
    known = [*key_features, *tables.label_names()]
    names = split(question.controls, known) or _usual_controls(cohort.keys, key_features)
    chosen = []
    for name in names if names != ["none"] else []:
        if name == question.by and question.controls:
            raise AttnlakeError(f"{name!r} is what is compared, so it cannot be a control too. Leave it out.")
        if name in key_features:
            control = pl.Series(key_features[name]).fill_nan(None)
        elif name in known or name.startswith(("keys.", "tags.", "records.", "labels.", "answers.")):
            label = read_label(tables, name, cohort.keys)
            control = label["number" if label["number"].count() == label["value"].count() else "value"]
        else:
            raise AttnlakeError(f"There is no feature, tag or field {name!r}. {suggest(name, known)}")
        if control.has_nulls():
            first = cohort.keys.filter(control.is_null()).row(0, named=True)
            raise AttnlakeError(
                f"The control {name!r} is missing for {counted(control.null_count(), 'key')}, such as "
                f"{first['family']}, realization {first['realization']}. Add it to them, or leave them out."
            )
        chosen.append(control.alias(name))
    return chosen


def _usual_controls(keys: pl.DataFrame, key_features: dict[str, Doubles]) -> list[str]:
    needed = ["mean_logprob"] if keys["is_whole"].any() else []
    needed += [] if keys["is_text"].all() else ["distinct_states"]
    needed += [name for name in ("response_n", "cut_off") if name in key_features]
    usual = [name for name in dict.fromkeys([*LENGTHS, *needed]) if _varies(key_features.get(name))]
    for name in needed:
        if lacking := int(np.isnan(key_features[name]).sum()) if name in key_features else keys.height:
            raise AttnlakeError(
                f"{name} is a usual control, and is missing for {lacking:,} of these {keys.height:,} keys. "
                f"{_HOW_TO_GET[name]}, or choose the controls yourself, as with --control "
                f"{','.join(usual) or 'none'}."
            )
    return usual


def _as_arrays(controls: list[pl.Series], keys: int) -> Controls:
    nothing = np.empty((keys, 0))
    numbers = [control.to_numpy() for control in controls if control.dtype.is_numeric()]
    indicators = [control.to_dummies().to_numpy() for control in controls if not control.dtype.is_numeric()]
    return Controls(np.column_stack([nothing, *numbers]), np.column_stack([nothing, *indicators]))
