"""Choosing the keys that a comparison rests on, with their labels and their independent units."""

import logging
from dataclasses import dataclass

import polars as pl

from attnlake.compute.comparison.labels import Labels
from attnlake.compute.comparison.question import MeasurementTables, Question, split
from attnlake.compute.comparison.units import NO_GROUP, find_units
from attnlake.store.errors import AttnlakeError, PendingError
from attnlake.store.wording import abridge, counted, suggest

_MAIN_SUITE_LABELS = ("chaotic", "complexity_rank")

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Cohort:
    keys: pl.DataFrame
    labels: Labels
    groups: dict[str, int]
    """The two groups in order, with their counts of keys. A numeric label has no groups."""
    joins: tuple[str, ...]
    """Sentences that say which keys were joined into units without being asked."""


def choose_cohort(tables: MeasurementTables, question: Question) -> Cohort:
    keys = tables.keys()
    if keys.is_empty():
        raise AttnlakeError("No key matches. `attnlake status` shows what the lake has.")
    keys = _keep_labelled(keys.hstack(read_label(tables, question.by, keys)), question)
    if not keys["is_computed"].any():
        raise AttnlakeError("These keys have no diagnostics yet. Run `attnlake compute` first.")
    if (waiting := keys["is_waiting"].sum()) and not question.is_partial:
        raise PendingError(
            f"Rows are pending for {waiting:,} of {counted(keys.height, 'key')}. {PendingError.FIX}"
        )
    keys = _filter_with_note(keys, pl.col("is_computed"), "no diagnostics")
    keys = _choose_models(keys, tables, question)
    keys = _at_one_length(keys)
    # A number that is spelled in two ways is one label.
    keys = keys.with_columns(label="number" if keys["number"].is_not_null().all() else "value")
    is_first = pl.struct("model", "prompt_id", "label").is_first_distinct()
    keys = _filter_with_note(keys, is_first, "for having the same prompt as another key")
    groups = _groups(keys, question.by)
    ranks = keys["label"].rank("dense").to_numpy() - 1.0
    group = None
    if question.group is not None and question.group != NO_GROUP:
        group = read_label(tables, question.group, keys)["value"]
    units, joins = find_units(keys, ranks, tables, group, by_default=question.group != NO_GROUP)
    labels = Labels(ranks, units, is_two_groups=bool(groups))
    if labels.fewest_units < (2 if groups else 3):
        where = "in the smaller group" if groups else "in all"
        problem = f"There are too few independent units: {labels.fewest_units} {where}."
        fix = "Ingest more inputs that are independent." if group is None else "Choose a narrower --group."
        raise AttnlakeError(" ".join([problem, *joins, fix]))
    return Cohort(keys, labels, groups, joins)


def read_label(tables: MeasurementTables, name: str, keys: pl.DataFrame) -> pl.DataFrame:
    if (values := tables.label(name, keys)) is not None:
        return values
    if name in (known := tables.label_names()):
        raise AttnlakeError(f"None of these keys has a {name!r}. Choose other keys, or another name.")
    raise AttnlakeError(f"The lake has no label, tag or field {name!r}. {suggest(name, known)}")


def _filter_with_note(keys: pl.DataFrame, test: pl.Expr, reason: str) -> pl.DataFrame:
    kept = keys.filter(test)
    if kept.height < keys.height:
        log.warning(f"Left out {keys.height - kept.height:,} of {counted(keys.height, 'key')} {reason}.")
    return kept


def _keep_labelled(keys: pl.DataFrame, question: Question) -> pl.DataFrame:
    keys = _filter_with_note(keys, pl.col("value").is_not_null(), f"for having no value of {question.by}")
    if question.by in _MAIN_SUITE_LABELS and not question.names_families and not keys["is_control"].all():
        reason = "for being shuffled or three-channel. Name their families with --family to keep them"
        keys = _filter_with_note(keys, ~pl.col("is_control"), reason)
    values = keys["value"].unique(maintain_order=True).to_list()
    tests = []
    for value in split(question.between, values):
        is_alike = (pl.col("value") == value.lower()) | (
            pl.col("number") == pl.lit(value).cast(float, strict=False)
        )
        tests.append(pl.col("value") == value if value in values else is_alike)
        if keys.filter(tests[-1]).is_empty():
            raise AttnlakeError(
                f"No key has {value!r} as its {question.by}. Choose from: {abridge(values, 20)}."
            )
    return keys.filter(pl.any_horizontal(tests)) if tests else keys


def _choose_models(keys: pl.DataFrame, tables: MeasurementTables, question: Question) -> pl.DataFrame:
    """Refuse keys of several models, unless each model has one label. Then keep the inputs that all have."""
    models = keys["model"].unique(maintain_order=True).to_list()
    if len(models) == 1:
        return keys
    is_by_model = keys.n_unique(["model", "value"]) == len(models) and keys["value"].n_unique() > 1
    if not is_by_model:
        raise AttnlakeError(f"The keys are of several models. Pick one with --model: {abridge(models, 20)}.")
    if question.by == "model" and len(models) > 2:
        raise AttnlakeError(
            f"Models are compared two at a time. Pick them with --model A,B: {abridge(models, 20)}."
        )
    # Two tokenizers give one prompt two lengths.
    same_input = "family", "realization", pl.when(~pl.col("is_whole")).then("n")
    keys = _filter_with_note(keys, pl.len().over(*same_input) == len(models), "that another model lacks")
    if keys.is_empty():
        raise AttnlakeError(f"{abridge(models)} have no input in common. Ingest the same ones with each.")
    settings = tables.settings().filter(pl.col("model").is_in(models))
    for setting in settings.drop("model"):
        if setting.drop_nulls().n_unique() > 1:
            each = ", ".join(
                f"{value} in {model}" for model, value in zip(settings["model"], setting, strict=True)
            )
            log.warning(
                "The models differ in their %s: %s. That alone may tell them apart.", setting.name, each
            )
    return keys


def _at_one_length(keys: pl.DataFrame) -> pl.DataFrame:
    """Keep the keys at the longest n that all runs share. A whole prompt keeps its own n."""
    windows = keys.filter(~pl.col("is_whole"))
    runs = windows.n_unique(["model", "family", "realization"]) if windows.height else 0
    shared = windows.filter(pl.len().over("n") == runs)["n"].max()
    if shared is not None:
        return keys.filter(pl.col("is_whole") | (pl.col("n") == shared))
    if windows.height > runs:
        raise AttnlakeError(
            "These realizations have no n in common. Choose one with --lengths, or add one to all with "
            f"`attnlake compute --lengths {windows['n'].min()!s}`."
        )
    return keys


def _groups(keys: pl.DataFrame, by: str) -> dict[str, int]:
    groups = keys.group_by("label").agg(pl.col("value").first(), pl.len()).sort("label")
    if groups.height == 2:
        return dict(groups.select("value", "len").rows())
    if groups.height == 1:
        raise AttnlakeError(
            f"Every key has {groups['value'][0]!r} as its {by}, so there is nothing to compare. Choose other "
            "keys, or another --by."
        )
    if not groups["label"].dtype.is_numeric():
        raise AttnlakeError(
            f"{by} has {groups.height:,} values that are not all numbers: {abridge(groups['value'], 12)}. "
            "Pick two with --between A,B."
        )
    return {}
