"""The views that have a value for single heads, and the choices among their rows."""

from dataclasses import dataclass, field

import polars as pl

from attnlake.queries.stored import identifier, quote
from attnlake.reports.explorer.filters import NO_VALUE
from attnlake.reports.explorer.live_lake import Moment
from attnlake.store.keys import Key

_OF_EDITS = ("edit", "control", "scope", "horizon", "nodes", "donor", "mean_over", "answers")
MENUS = ("model", "family", "n", "view", "field", *_OF_EDITS, "measure")
"""The menus in their order. Each offers the values that exist under those before it."""


@dataclass(frozen=True)
class Source:
    """A view with a row for each key, layer and head, and for each value of its own `menus`."""

    view: str
    measures: tuple[str, ...]
    menus: tuple[str, ...] = ()
    sample: str = "head = 1"
    """A condition that few rows meet, but some for every choice."""
    expressions: dict[str, str] = field(default_factory=dict)
    """The SQL of each measure, menu or place that is not just a column."""

    def sql(self, name: str) -> str:
        return self.expressions.get(name, identifier(name))

    def selected(self, *names: str) -> str:
        return ", ".join(
            f"{self.expressions[name]} as {name}" if name in self.expressions else self.sql(name)
            for name in names
        )

    def condition(self, chosen: dict[str, str]) -> str:
        """Return the condition that keeps the rows of one choice. A family of prompts counts at every n."""
        tests = []
        for menu in ("model", "family", "n", *self.menus):
            if chosen[menu] != NO_VALUE:
                tests.append(f"{self.sql(menu)} = {quote(chosen[menu])}")
            elif menu != "n":
                tests.append(f"{self.sql(menu)} is null")
        return "\n    and ".join(tests)


EDITS = Source(
    "effects",
    ("restored", "logit_diff_change", "logprob_change", "kl", "error_change"),
    _OF_EDITS,
    sample="regexp_full_match(head_name, 'L\\d+H\\d+')",
    expressions={
        "layer": "regexp_extract(head_name, 'L(\\d+)', 1)::integer + 1",
        "head": "regexp_extract(head_name, 'H(\\d+)', 1)::integer + 1",
        "edit": "split_part(edit, '=', 1)",
        "restored": "case when donor_logit_diff is not null then logit_diff_change end",
    },
)
"""The edits of one head. `restored` is a ratio of means, so a single prompt has only its numerator."""

_BUILT_IN = (
    Source(
        "head_stats",
        ("induction", "duplicate", "previous", "self_weight", "sink_mass", "entropy", "distance"),
    ),
    Source("head_diagnostics", ("fiedler", "hfer", "spectral_entropy", "effective_support")),
    Source(
        "head_readouts",
        ("log_self", "lookback_ratio", "top_sink_score", "top_lap_eigval"),
        expressions={"top_sink_score": "sink_scores[1]", "top_lap_eigval": "lap_eigvals[1]"},
    ),
    Source("field_attention", ("from_last", "from_response", "from_before"), ("field",)),
)


def sources(moment: Moment) -> dict[str, Source]:
    """Return the built-in sources that have rows, and the user's tables that have numbers for heads."""
    own = []
    for name in moment.user_tables:
        view = f"user_tables.{identifier(name)}"
        columns = moment.sql(f"from {view} limit 0")
        if "head" in columns:
            measures = columns.drop(*Key._fields, "layer", "head").select(pl.selectors.numeric()).columns
            own += [Source(view, tuple(measures), sample="true")] if measures else []
    filled = [source for source in _BUILT_IN if moment.has_rows(source.view)]
    return {source.view: source for source in (*([EDITS] if moment.has_edits else []), *filled, *own)}


def choices(moment: Moment) -> pl.DataFrame:
    """Return every setting of the `MENUS` for which there are values, as text."""
    found = [pl.DataFrame(schema=dict.fromkeys(MENUS, pl.String))]
    for source in sources(moment).values():
        counts = ", ".join(f"count({source.sql(name)})" for name in source.measures)
        rows = moment.sql(
            f"select model, family, case when not is_whole then n end as n, {source.selected(*source.menus)}"
            f"{', ' if source.menus else ''}[{counts}] as counts from {source.view} "
            "join (select family, is_whole from stored.families) using (family) "
            f"where {source.sample} group by all order by all"
        )
        rows = rows.with_columns(view=pl.lit(source.view), measure=pl.lit(list(source.measures)))
        found.append(
            rows.explode("counts", "measure").filter(pl.col("counts") > 0).drop("counts").cast(pl.String)
        )
    return pl.concat(found, how="diagonal").fill_null(NO_VALUE)
