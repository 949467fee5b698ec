"""The probe: a logistic regression that tells two groups apart, scored on units that it has not seen."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from attnlake.compute.comparison.controls import Controls, curves
from attnlake.compute.comparison.labels import Integers, Labels
from attnlake.compute.spectral.graph import Doubles
from attnlake.store.runner import Runner

_FOLDS = 5
_INVERSE_PENALTY = 0.1
"""The penalty is fixed, so that nothing is chosen by how it does on the data."""


@dataclass(frozen=True)
class ProbeAurocs:
    """The probe's mean AUROCs over the held-out folds."""

    features: float
    """The AUROC from all the features together with the controls."""
    controls: float | None
    """The AUROC from the controls alone, or None if there are no controls."""


def probe(
    values: Doubles, labels: Labels, controls: Controls, seed: int, runner: Runner
) -> ProbeAurocs | None:
    """Cross-validate the probe. Return None unless there are two groups, each with units to hold out."""
    if not labels.is_two_groups:
        return None
    splitter = StratifiedGroupKFold(min(_FOLDS, labels.fewest_units), shuffle=True, random_state=seed)
    folds = [
        fold
        for fold in splitter.split(values, labels.values, labels.units)
        if all(set(labels.values[side]) == {0, 1} for side in fold)
    ]
    if len(folds) < 2:
        return None

    def mean_auroc(stage: str, inputs: Doubles) -> float:
        score = partial(_held_out_auroc, inputs, controls.numbers.shape[1], labels.values)
        return float(np.mean(sorted(runner.run(stage, score, folds, len(folds)))))

    alone = np.hstack([controls.numbers, controls.indicators])
    with_features = mean_auroc("probe", np.hstack([alone, values]))
    return ProbeAurocs(with_features, mean_auroc("controls", alone) if alone.size else None)


def _held_out_auroc(inputs: Doubles, numbers: int, labels: Doubles, fold: tuple[Integers, Integers]) -> float:
    """Fit and score one fold. The first `numbers` columns are controls, which get the regression's curves."""
    train, test = fold
    curved = make_pipeline(
        QuantileTransformer(n_quantiles=min(len(train), 1000), subsample=None), curves(len(train))
    )
    imputer = SimpleImputer(keep_empty_features=True)
    model = make_pipeline(
        make_column_transformer((curved, list(range(numbers))), remainder=imputer),
        StandardScaler(),
        LogisticRegression(C=_INVERSE_PENALTY, max_iter=5000),
    ).fit(inputs[train], labels[train])
    return float(roc_auc_score(labels[test], model.decision_function(inputs[test])))
