"""The pieces of SQL that several figures use, and their usual chart against n."""

from collections.abc import Iterable

from attnlake.queries.stored import quote
from attnlake.reports.charts.curves import Curves
from attnlake.store.definitions.kinds import KINDS, Kind


def kind_in(chosen: Iterable[Kind]) -> str:
    """Return a condition that names kinds of family, which a reader can run again on the public views."""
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


def panels(keys: str, source: str, titles: dict[str, str] = DIAGNOSTICS) -> str:
    """Return a query for `Curves` with a panel for each title, from its columns `…_mean` and `…_std`."""
    pairs = ",\n".join(f'    ({column}_mean, {column}_std) as "{panel}"' for panel, column in titles.items())
    return (
        f"select {keys}, panel, mean, mean - std as low, mean + std as high\nfrom ({source})\n"
        f"unpivot include nulls ((mean, std) for panel in (\n{pairs}\n))\nwhere mean is not null"
    )


def numeric(view: str) -> str:
    """Return a query of a view's rows for the families of numbers, without the control families."""
    return f"from {view} join families using (family) where {NUMBERS}"
