"""Running `detect`: fitting each readout to a label, or scoring keys with a saved detector."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import special

from attnlake.compute.comparison.bootstrap import draw_weights, intervals
from attnlake.compute.comparison.cohort import Cohort, choose_cohort
from attnlake.compute.comparison.labels import Integers, centred_ranks
from attnlake.compute.comparison.probe import FOLDS, Inputs, Probe, choose_inputs, inner_folds
from attnlake.compute.comparison.question import MeasurementTables, Question
from attnlake.compute.detection import curves
from attnlake.compute.detection.readouts import LOGPROB, READOUTS, Keys
from attnlake.compute.detection.result import Detected, Detection, Evaluation
from attnlake.compute.detection.saved import Detector
from attnlake.compute.detection.scoring import score_readouts
from attnlake.compute.spectral.graph import Doubles
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.answer_tables import DETECTIONS
from attnlake.store.draft import commit
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import Key, RunId, digest
from attnlake.store.lake import Lake
from attnlake.store.runner import Runner
from attnlake.store.wording import abridge, counted

_KEYS_AT_ONCE = 2048

log = logging.getLogger("attnlake")


def fit(
    lake: Lake,
    catalog: Catalog,
    tables: MeasurementTables,
    question: Question,
    readout: str | None,
    name: str | None,
    runner: Runner,
) -> tuple[Detection, Detector | None]:
    """Score the readouts. Given a `name`, also fit the named or the best readout to all the keys."""
    cohort = _two_groups(tables, question)
    if cohort.labels.fewest_units < FOLDS:
        raise AttnlakeError(
            " ".join(
                [
                    f"The smaller group has {cohort.labels.fewest_units} independent units, and a detector "
                    f"needs at least {FOLDS}.",
                    *cohort.joins,
                    "Ingest more records.",
                ]
            )
        )
    readouts, notes = _available(Keys(cohort.keys, tables, lake, catalog), readout)
    scores = score_readouts(readouts, cohort.labels, question.seed, runner)
    best = readout or scores.rows["readout"][scores.rows["auroc"].arg_max() or 0]
    evaluation = _evaluation(cohort, question, scores.log_odds[best], [fold.test for fold in scores.folds])
    result = Detection(scores.rows, best, evaluation, (*_answer_notes(tables, cohort), *notes), name)
    return result, _detector(name, result, readouts[best], cohort, question.seed) if name else None


def use(
    lake: Lake,
    catalog: Catalog,
    tables_of: Callable[[pl.DataFrame], MeasurementTables],
    selected: pl.DataFrame,
    detector: Detector,
    question: Question | None,
) -> Detected:
    """Score the selected keys, and commit their rows. Given a question, judge the detector by its label."""
    tables = tables_of(selected)
    keys = _scorable(tables.keys(), detector)
    pieces = [
        detector.log_odds(Keys(rows, tables, lake, catalog)) for rows in keys.iter_slices(_KEYS_AT_ONCE)
    ]
    log_odds, trained = np.concatenate(pieces), detector.training_ids
    in_training = pl.col("prompt_id").is_in(trained) | pl.col("record").is_in(trained).fill_null(False)
    keys = keys.with_columns(log_odds=log_odds, probability=special.expit(log_odds), in_training=in_training)
    rows = keys.select(
        pl.lit(detector.detector).alias("detector"), *Key._fields, "probability", "in_training"
    )
    result = Detected(rows, detector.detector, f"{detector.label} is {detector.value}")
    if question and (unseen := keys.filter(~pl.col("in_training"))).height:
        cohort = _two_groups(tables_of(unseen), question)
        labels = cohort.labels
        scores = cohort.keys.join(unseen, on=Key._fields, how="left", maintain_order="left")[
            "log_odds"
        ].to_numpy()
        weights = draw_weights(labels, np.random.default_rng([question.seed, 1]))
        low, high = intervals(labels, weights, scores[:, None]).ravel()
        evaluation = _evaluation(cohort, question, scores, [np.arange(len(scores))])
        auroc = labels.statistic(centred_ranks(scores[:, None])).item()
        result = replace(result, auroc=auroc, low=low, high=high, evaluation=evaluation)
        *_, value = cohort.groups
        if (question.by, value) != (detector.label, detector.value):
            result = replace(result, judged_by=f"{question.by} is {value}")
    by_run = rows.with_columns(detector_id=pl.lit(detector.detector_id)).partition_by(
        RunId._fields, as_dict=True
    )
    parts = [
        NewPart(DETECTIONS, RunId(*run), own, tuple(own["n"]), detector.detector_id, detector.detector)
        for run, own in by_run.items()
    ]
    sources = [catalog.sources[RunId(*run).source] for run in by_run]
    commit(lake, parts=parts, made_from=[catalog.models[detector.model], *sources])
    return result


def _two_groups(tables: MeasurementTables, question: Question) -> Cohort:
    cohort = choose_cohort(tables, question)
    if len(models := cohort.keys["model"].unique(maintain_order=True)) > 1:
        raise AttnlakeError(f"A detector belongs to one model. Pick one with --model: {abridge(models, 20)}.")
    if not cohort.groups:
        raise AttnlakeError(
            f"{question.by} has more than two values, and a detector tells two apart. Pick two with "
            "--between A,B, or use `attnlake compare`."
        )
    return cohort


def _available(keys: Keys, asked: str | None) -> tuple[dict[str, list[Inputs]], list[str]]:
    """Return the readouts that all the keys have, and a sentence on each fix that would add others.

    Were some keys to lack a readout, its gaps alone might give their labels away.
    """
    found, missing = {}, dict[str, list[str]]()
    for readout in READOUTS:
        candidates = readout.candidates(keys)
        if complete := [inputs for inputs in candidates if not keys.lacking(inputs).any()]:
            found[readout.name] = complete
        elif readout.name == asked or (readout is LOGPROB and candidates):
            lacking = keys.rows.filter(readout.lacking(keys))
            raise AttnlakeError(
                f"The readout {readout.name} is missing for {lacking.height:,} of these "
                f"{keys.rows.height:,} keys, such as ({Key(*lacking.select(Key._fields).row(0))}). "
                f"{readout.how_to_get}."
            )
        else:
            missing.setdefault(readout.how_to_get, []).append(readout.name)
    return found, [
        f"Some or all of these keys lack {', '.join(names)}. {fix}." for fix, names in missing.items()
    ]


def _answer_notes(tables: MeasurementTables, cohort: Cohort) -> list[str]:
    ended = tables.label("answers.ended", cohort.keys)
    cut_off = 0 if ended is None else (ended["value"] == "limit").sum()
    empty = (cohort.keys["response_n"] == 0).sum()
    if not (cut_off or empty):
        return []
    return [
        f"The limit cut off {counted(int(cut_off), 'answer')}, and {empty:,} had no token. The baseline is "
        "told which, so no readout gains by spotting them."
    ]


def _evaluation(
    cohort: Cohort, question: Question, log_odds: Doubles, folds: Sequence[Integers]
) -> Evaluation:
    labels = cohort.labels
    if not any(np.ptp(labels.values[rows]) for rows in folds):
        raise AttnlakeError("No fold holds both values of the label. Choose a narrower --group.")
    return Evaluation(
        by=question.by,
        groups=cohort.groups,
        keys=cohort.keys.select(Key._fields),
        units=int(labels.units.max()) + 1,
        fewest_units=labels.fewest_units,
        joins=cohort.joins,
        roc=curves.roc(log_odds, labels.values, folds),
        calibration=curves.calibration(log_odds, labels.values),
    )


def _detector(name: str, result: Detection, candidates: list[Inputs], cohort: Cohort, seed: int) -> Detector:
    keys, labels, every = cohort.keys, cohort.labels, np.arange(cohort.keys.height)
    inputs = choose_inputs(candidates, [], labels, inner_folds(labels, every, seed))
    probe = Probe.fit([inputs], labels, every)
    [terms], (other_value, value) = probe.terms, cohort.groups
    fitted_to = keys["prompt_id"].to_list(), labels.values.tolist(), labels.units.tolist()
    return Detector(
        model=keys["model"][0],
        detector=name,
        detector_id=digest(
            result.evaluation.by, list(cohort.groups), result.best, inputs.setting, seed, fitted_to
        ),
        label=result.evaluation.by,
        other_value=other_value,
        value=value,
        readout=result.best,
        setting=inputs.setting,
        auroc=result.rows.filter(readout=result.best)["auroc"].item(),
        training_keys=keys.height,
        training_n=next(iter(keys.filter(~pl.col("is_whole"))["n"]), None),
        needs_response=not keys["response_n"].has_nulls(),
        intercept=probe.intercept,
        features=[inputs.names[column] for column in terms.columns],
        fills=terms.fills.tolist(),
        lows=terms.lows.tolist(),
        highs=terms.highs.tolist(),
        weights=probe.weights.tolist(),
        training_ids=sorted({*keys["prompt_id"], *keys["record"].drop_nulls()}),
    )


def _scorable(keys: pl.DataFrame, detector: Detector) -> pl.DataFrame:
    """Return the keys that are like those of the training: prompts, or windows of the same n."""
    is_alike = (
        pl.col("is_whole")
        if detector.training_n is None
        else ~pl.col("is_whole") & (pl.col("n") == detector.training_n)
    )
    alike, trained = (
        keys.filter(is_alike),
        "prompts" if detector.training_n is None else f"windows of n = {detector.training_n}",
    )
    if alike.is_empty():
        raise AttnlakeError(
            f"The detector {detector.detector!r} was fitted to {trained}, and no such key matches."
        )
    if alike.height < keys.height:
        log.warning(
            "Left out %s, since the detector was fitted to %s.",
            counted(keys.height - alike.height, "key"),
            trained,
        )
    return alike
