"""The order of the claims, and the summary of what was run, with which the report opens."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from attnlake.reports.charts.palette import Palette
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.kinds import Kind
from attnlake.store.keys import Key

OUTCOMES = ("does not hold", "holds", "inconclusive", "too few realizations", "not run")
"""What can come of testing a claim, in the order in which the report lists claims."""


@dataclass(frozen=True)
class RunSummary:
    """One line of the summary: families of one kind, with the same models, lengths and realizations."""

    models: list[str]
    kind: Kind
    families: list[str]
    lengths: str
    realizations: int


def claims_in_order(findings: Iterable[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Return each claim's rows. The claims that fail anywhere come first, and those not run come last."""
    claims = defaultdict(list)
    for row in findings:
        claims[row["claim"]].append(row)

    def place(rows: list[dict[str, Any]]) -> tuple[int, int]:
        return min(OUTCOMES.index(row["outcome"]) for row in rows), rows[0]["number"]

    return sorted(claims.values(), key=place)


def what_was_run(keys: Iterable[Key], catalog: Catalog, palette: Palette) -> list[RunSummary]:
    read: dict[str, dict[str, list[Key]]] = defaultdict(lambda: defaultdict(list))
    for key in keys:
        read[key.family][key.model].append(key)
    alike: dict[tuple[tuple[str, ...], Kind, str, int], list[str]] = defaultdict(list)
    for family in palette.order(read):
        models: dict[tuple[str, int], list[str]] = defaultdict(list)
        for model, own in read[family].items():
            lengths = lengths_in_words({key.n for key in own})
            models[lengths, len({key.realization for key in own})].append(model)
        for (lengths, realizations), names in models.items():
            alike[tuple(names), catalog.families[family].kind, lengths, realizations].append(family)
    return [
        RunSummary(list(names), kind, families, lengths, realizations)
        for (names, kind, lengths, realizations), families in alike.items()
    ]


def lengths_in_words(lengths: Collection[int]) -> str:
    """Describe a set of lengths briefly.

    >>> lengths_in_words({40, 20}), lengths_in_words(range(50, 401, 50)), lengths_in_words({3, 4, 7, 8, 12})
    ('20, 40', '50 to 400 in steps of 50', '3 to 12 (5 lengths)')
    """
    ordered = sorted(lengths)
    if len(ordered) <= 4:
        return ", ".join(map(str, ordered))
    span, step = f"{ordered[0]} to {ordered[-1]}", ordered[1] - ordered[0]
    is_even = ordered == list(range(ordered[0], ordered[-1] + 1, step))
    return f"{span} in steps of {step}" if is_even else f"{span} ({len(ordered)} lengths)"
