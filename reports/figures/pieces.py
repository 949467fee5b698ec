"""The pieces of SQL that figures share."""

from collections.abc import Iterable

from attnlake.queries.stored import quote
from attnlake.reports.curves import Curves
from attnlake.store.definitions.kinds import KINDS, Kind


def kind_in(chosen: Iterable[Kind]) -> str:
    """By name, since readers run a figure's SQL again on the public views."""
    names = ", ".join(quote(kind.name) for kind in chosen)
    return f"kind in ({names})"


DIAGNOSTICS = {
    "Fiedler value": "fiedler",
    "High-frequency energy ratio": "hfer",
    "Effective support": "effective_support",
}
NUMBERS = kind_in(kind for kind in KINDS if not (kind.is_text or kind.is_control))
MAIN = kind_in(kind for kind in KINDS if kind.is_main)
PROMPTS = kind_in(kind for kind in KINDS if kind.is_whole)
CHANNELS = "(select family, channels from families)"
BY_N = Curves("n", "n (nodes)")
_BAND = "mean, mean - std as low, mean + std as high"


def panels(keys: str, source: str, titles: dict[str, str] = DIAGNOSTICS) -> str:
    """A summary's `…_mean` and `…_std` columns, stacked with one panel each."""
    pairs = ",\n".join(f'    ({column}_mean, {column}_std) as "{panel}"' for panel, column in titles.items())
    return (
        f"select {keys}, panel, {_BAND}\nfrom ({source})\n"
        f"unpivot include nulls ((mean, std) for panel in (\n{pairs}\n))\nwhere mean is not null"
    )


def numeric(view: str) -> str:
    return f"from {view} join families using (family) where {NUMBERS}"
