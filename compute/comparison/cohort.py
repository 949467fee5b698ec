"""Which keys a comparison rests on, with their labels and their units."""

import logging
from dataclasses import dataclass

import polars as pl

from attnlake.compute.comparison.labels import Labels
from attnlake.compute.comparison.question import Question, Tables, split
from attnlake.compute.comparison.units import NO_GROUP, find_units
from attnlake.store.errors import AttnlakeError, PendingError
from attnlake.store.wording import abridge, suggest

_OF_THE_MAIN_SUITE = ("chaotic", "complexity_rank")

log = logging.getLogger("attnlake")


@dataclass(frozen=True)
class Cohort:
    keys: pl.DataFrame
    labels: Labels
    groups: dict[str, int]
    """The two groups in order, with their counts of keys; empty for a number."""
    joins: tuple[str, ...]
    """Sentences that say which keys were joined into units without being asked."""


def choose_cohort(tables: Tables, question: Question) -> Cohort:
    keys = tables.keys()
    if keys.is_empty():
        raise AttnlakeError("No key matches. `attnlake status` shows what the lake has.")
    keys = _labelled(keys.hstack(read_label(tables, question.by, keys)), question)
    if not keys["is_computed"].any():
        raise AttnlakeError("These keys have no diagnostics yet. Run `attnlake compute` first.")
    if (waiting := keys["is_waiting"].sum()) and not question.is_partial:
        raise PendingError(f"{waiting:,} of these {keys.height:,} keys have rows pending. {PendingError.FIX}")
    keys = _keeping(keys, pl.col("is_computed"), "have no diagnostics")
    keys = _of_models(keys, tables, question)
    keys = _at_one_length(keys)
    # A number that is spelled in two ways is one label.
    keys = keys.with_columns(label="number" if keys["number"].is_not_null().all() else "value")
    is_first = pl.struct("model", "prompt_id", "label").is_first_distinct()
    keys = _keeping(keys, is_first, "have the same prompt as another")
    groups = _groups(keys, question.by)
    ranks = keys["label"].rank("dense").to_numpy() - 1.0
    group = (
        None if question.group in (None, NO_GROUP) else read_label(tables, str(question.group), keys)["value"]
    )
    units = find_units(keys, ranks, tables, group, by_default=question.group != NO_GROUP)
    labels = Labels(ranks, units.numbers, is_two_groups=bool(groups))
    if labels.fewest_units < (2 if groups else 3):
        raise AttnlakeError(
            f"There are too few independent units: {labels.fewest_units} "
            + ("in the smaller group. " if groups else "in all. ")
            + "".join(f"{sentence} " for sentence in units.joins)
            + (
                "Choose a narrower --group."
                if group is not None
                else "Ingest more inputs that are independent."
            )
        )
    return Cohort(keys, labels, groups, units.joins)


def read_label(tables: Tables, name: str, keys: pl.DataFrame) -> pl.DataFrame:
    if (values := tables.label(name, keys)) is not None:
        return values
    if name in (known := tables.label_names()):
        raise AttnlakeError(f"None of these keys has a {name!r}. Choose other keys, or another name.")
    raise AttnlakeError(f"The lake has no tag or field {name!r}. {suggest(name, known)}")


def _keeping(keys: pl.DataFrame, test: pl.Expr, reason: str) -> pl.DataFrame:
    kept = keys.filter(test)
    if kept.height < keys.height:
        log.warning(
            "Left out: %s of %s keys, which %s.", f"{keys.height - kept.height:,}", f"{keys.height:,}", reason
        )
    return kept


def _labelled(keys: pl.DataFrame, question: Question) -> pl.DataFrame:
    keys = _keeping(keys, pl.col("value").is_not_null(), f"have no {question.by}")
    if question.by in _OF_THE_MAIN_SUITE and not question.names_families and not keys["is_control"].all():
        keys = _keeping(keys, ~pl.col("is_control"), "are shuffled or three-channel (--family takes them in)")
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


def _of_models(keys: pl.DataFrame, tables: Tables, question: Question) -> pl.DataFrame:
    """Those of one model. If each model has one label, as by model, those that all the models have."""
    models = keys["model"].unique(maintain_order=True).to_list()
    if len(models) == 1:
        return keys
    is_of_models = keys.n_unique(["model", "value"]) == len(models) and keys["value"].n_unique() > 1
    if not is_of_models:
        raise AttnlakeError(f"The keys are of several models. Pick one with --model: {abridge(models, 20)}.")
    if question.by == "model" and len(models) > 2:
        raise AttnlakeError(
            f"Models are compared two at a time. Pick them with --model A,B: {abridge(models, 20)}."
        )
    # Two tokenizers give one prompt two lengths.
    same_input = "family", "realization", pl.when(~pl.col("is_whole")).then("n")
    keys = _keeping(keys, pl.len().over(*same_input) == len(models), "another of the models lacks")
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
    """The longest n that all share, apart from prompts, each of which has its own."""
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
