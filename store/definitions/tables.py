"""The definitions of the Parquet tables, which writing, merging, verifying and the schema's docs all follow.

A released table keeps its columns. New ones go in a new table.
"""

from dataclasses import replace

from attnlake.store.definitions import answer_tables, columns, edit_tables, readout_tables
from attnlake.store.definitions.columns import (
    BOOLEAN,
    GRAPH,
    INTEGER,
    INTEGERS,
    REAL,
    REALS,
    TEXT,
    Column,
)
from attnlake.store.definitions.records import Family, Slot
from attnlake.store.definitions.table import Owner, Table
from attnlake.store.definitions.variants import VARIANTS, WITH_OWN_VIEWS, Variant
from attnlake.store.keys import ModelId, RunId, SourceId

_USER_PREFIX = "user_"


def user_table(name: str) -> Table:
    return Table(_USER_PREFIX + name, Owner.CAPTURE, GRAPH, user_name=name, has_extra_columns=True)


def table_named(name: str) -> Table | None:
    """Return the definition of a table, or None if a later release added the table."""
    user_name = name.removeprefix(_USER_PREFIX)
    if user_name != name and user_name.isidentifier():
        return user_table(user_name)
    return BUILT_IN.get(name)


def table_of(slot: Slot) -> Table:
    """Return the definition of the table that a slot names: for a later release's, just enough to copy it."""
    owners = {str: Owner.CAPTURE, RunId: Owner.RUN, SourceId: Owner.SOURCE, ModelId: Owner.MODEL}
    owner = owners[type(slot.owner)]
    return table_named(slot.table) or Table(slot.table, owner, {}, covers=None, has_extra_columns=True)


def data_table(family: Family) -> Table:
    """Return the table that holds a family's states or text."""
    if family.kind.is_whole:
        return PROMPTS
    return TEXTS if family.kind.is_text else STATES


def forecast_table(family: Family) -> Table:
    """Return the table of a family's forecasts. Forecasts of a user's series also store their scale."""
    return FORECASTS if family.kind.is_generated else SERIES_FORECASTS


def variant_table(table: Table, variant: Variant) -> Table:
    return replace(table, name=variant.prefix + table.name)


_STATE = {
    "t": Column(INTEGER, "The state's place in the sequence, from 1."),
    "channel": Column(INTEGER, "The number's place in its state, from 1."),
    "state": Column(INTEGER, "The number, 0 to 999."),
}
_NODE = {"node": Column(INTEGER, "The node's place in the prompt, from 1.")}
_CHARACTERS = {"text": Column(TEXT, "The text itself.")}
_SPECTRAL = {
    "fiedler": Column(REAL, "The second smallest eigenvalue of the normalized Laplacian."),
    "hfer": Column(
        REAL, "The share of the energy in the upper half of the modes; a middle mode counts half."
    ),
    "spectral_entropy": Column(REAL, "−Σ p ln p over the modes' shares of the energy."),
    "effective_support": Column(REAL, "The exponential of the spectral entropy, taken in each layer."),
}
_SINGULAR = {"energy_shares": Column(REALS, "Each singular value's share of ‖X‖², descending.")}

_TABLES = (
    STATES := Table(
        "states",
        Owner.SOURCE,
        {
            **_STATE,
            "low": Column(REAL, "The value that became state 50."),
            "high": Column(REAL, "The value that became state 950."),
        },
        covers=None,
    ),
    CLIPPED := Table(
        "clipped",
        Owner.SOURCE,
        {
            "t": _STATE["t"],
            "channel": _STATE["channel"],
            "value": Column(REAL, "A value outside the scale, whose state is therefore 50 or 950."),
        },
        covers=None,
    ),
    OBSERVATIONS := Table(
        "observations",
        Owner.SOURCE,
        {
            "t": _STATE["t"],
            "channel": _STATE["channel"],
            "observed": Column(REAL, "The value as the file has it; null in a gap, or if it was not kept."),
        },
        covers=None,
        is_user_data=True,
    ),
    TEXTS := Table("texts", Owner.SOURCE, _CHARACTERS, covers=None),
    PROMPTS := Table(
        "prompts",
        Owner.SOURCE,
        {
            **_CHARACTERS,
            "messages": Column(TEXT, "The prompt and its response, or the whole chat, as JSON."),
            "is_chat": Column(BOOLEAN, "True if the model's chat template is applied to the messages."),
        },
        covers=None,
    ),
    RECORDS := Table(
        "records",
        Owner.SOURCE,
        {
            "field": Column(TEXT, "The name of the column or field."),
            "value": Column(TEXT, "The field's value, as text."),
            "number": Column(REAL, "The field's value as a number, if it is one."),
        },
        covers=None,
        is_user_data=True,
    ),
    NODES := Table(
        "nodes",
        Owner.CAPTURE,
        {
            **_NODE,
            **_CHARACTERS,
            "kind": Column(TEXT, "`number`, `separator`, or `token` for text."),
            **_STATE,
            "tokens": Column(INTEGERS, "The node's token ids."),
            "prompt_id": Column(TEXT, "A hash of the prompt up to this node."),
        },
        covers=None,
    ),
    NODE_SCORES := Table(
        "node_scores",
        Owner.CAPTURE,
        {
            **_NODE,
            "logprob": Column(
                REAL,
                "The natural log of the node's probability, given all before it. Null for a first node that "
                "no lead precedes.",
            ),
        },
        covers=None,
    ),
    DIAGNOSTICS := Table(
        "diagnostics",
        Owner.CAPTURE,
        {
            **GRAPH,
            **_SPECTRAL,
            "normalized_eigenvalues": Column(
                REALS, "The normalized Laplacian's smallest eigenvalues, ascending."
            ),
        },
    ),
    MODES := Table(
        "modes",
        Owner.CAPTURE,
        {
            **GRAPH,
            "eigenvalues": Column(REALS, "The eigenvalues of the combinatorial Laplacian, ascending."),
            "energies": Column(REALS, "‖uᵀX‖² for each mode u."),
            "total_energy": Column(REAL, "The sum of the modes' energies."),
        },
        has_long_lists=True,
    ),
    *(variant_table(table, variant) for variant in WITH_OWN_VIEWS for table in (DIAGNOSTICS, MODES)),
    VARIANT_DIAGNOSTICS := Table(
        "variant_diagnostics",
        Owner.CAPTURE,
        {
            **GRAPH,
            "variant": Column(TEXT, " ".join(f"`{each.name}`: {each.meaning}." for each in VARIANTS)),
            **_SPECTRAL,
        },
    ),
    LOOKBACK := Table(
        "lookback",
        Owner.CAPTURE,
        {
            **GRAPH,
            "width": Column(INTEGER, "How many rows after each boundary count."),
            "shares": Column(
                REALS, "One share for each boundary before nodes `width` + 1 to n − `width` + 1."
            ),
        },
    ),
    HEAD_STATS := Table(
        "head_stats",
        Owner.CAPTURE,
        {
            **GRAPH,
            **columns.HEAD,
            "sink_mass": Column(REAL, "The weight that goes to no node: to the lead, or to a learned sink."),
            "self_weight": Column(REAL, "The weight that a node gives itself, before renormalising."),
            "previous": Column(REAL, "The weight on the previous node, before renormalising; from row 2."),
            "duplicate": Column(
                REAL, "The weight on earlier nodes that are alike, in the rows that have some; else null."
            ),
            "induction": Column(
                REAL, "The weight on the nodes that follow earlier like nodes, in the same rows."
            ),
            "entropy": Column(REAL, "−Σ p ln p of a renormalised row."),
            "distance": Column(REAL, "How many nodes back a renormalised row looks, on average."),
        },
    ),
    HEAD_DIAGNOSTICS := Table("head_diagnostics", Owner.CAPTURE, {**GRAPH, **columns.HEAD, **_SPECTRAL}),
    BASELINES := Table(
        "baselines",
        Owner.CAPTURE,
        {
            **GRAPH,
            "gini": Column(
                REAL,
                "The Gini coefficient of a head's row, scaled to [0, 1], averaged over heads and rows 2 "
                "to n.",
            ),
            "sink_mass": Column(
                REAL, "The weight on the lead before renormalising, averaged over heads and rows."
            ),
            "positional_hfer": Column(
                REAL, "`hfer` with the DCT-II along nodes in place of the graph's modes."
            ),
            "positional_support": Column(
                REAL, "`effective_support` with the DCT-II along nodes in place of the graph's modes."
            ),
        },
    ),
    HUBS := Table(
        "hubs",
        Owner.CAPTURE,
        {
            **GRAPH,
            "hub_share": Column(REAL, "The largest mean weight that one node gets from the rows i > ⌊n/2⌋."),
            "hub_node": Column(INTEGER, "The node that gets the hub share, from 1."),
        },
    ),
    SVD := Table("svd", Owner.CAPTURE, {**GRAPH, **_SINGULAR}),
    LAYER_SVD := Table(
        "layer_svd",
        Owner.CAPTURE,
        {
            **GRAPH,
            "effective_rank": Column(
                REAL,
                "The exponential of the entropy of s / Σs, for the singular values s of the uncentred X.",
            ),
            "mean_share": Column(REAL, "The share of ‖X‖² that is in the mean over nodes."),
            **_SINGULAR,
        },
    ),
    FORECASTS := Table(
        "forecasts",
        Owner.RUN,
        {
            "t": Column(INTEGER, "How many states the model has seen."),
            "target": Column(INTEGER, "The true next state."),
            "log_probabilities": Column(REALS, "The log-probabilities of 000 to 999, normalised over them."),
            "numeric_mass": Column(
                REAL, "The probability of all 1,000 numbers together, before normalising."
            ),
        },
        covers="t",
    ),
    SERIES_FORECASTS := Table(
        "series_forecasts",
        Owner.RUN,
        {
            **FORECASTS.columns,
            "scale": Column(TEXT, "How the values so far became states: `past`, `first:T` or `LOW:HIGH`."),
            "low": Column(REAL, "The value that is state 50 in this forecast."),
            "high": Column(REAL, "The value that is state 950 in this forecast."),
        },
        covers="t",
    ),
    *answer_tables.TABLES,
    *readout_tables.TABLES,
    *edit_tables.TABLES,
    GRAPH_NODES := Table(
        "graph_nodes",
        Owner.CAPTURE,
        {
            **GRAPH,
            "layout": Column(TEXT, "The method, iterations and jitter."),
            **_NODE,
            "cluster": Column(INTEGER, "The node's Louvain community, from 1."),
            "x": Column(REAL, "The position across, in [−1, 1]."),
            "y": Column(REAL, "The position up, in [−1, 1]."),
            "red": Column(REAL, "The first SVD coordinate of the hidden state, scaled to [0, 1]."),
            "green": Column(REAL, "The second SVD coordinate, scaled to [0, 1]."),
            "blue": Column(REAL, "The third SVD coordinate, scaled to [0, 1]."),
            "high_frequency_share": Column(
                REAL, "The node's share of the energy in the top half of the modes. They sum to `hfer`."
            ),
        },
    ),
    GRAPH_EDGES := Table(
        "graph_edges",
        Owner.CAPTURE,
        {
            **GRAPH,
            "source": Column(INTEGER, "The earlier node."),
            "target": Column(INTEGER, "The later node."),
            "weight": Column(REAL, "The entry of W = (A + Aᵀ)/2."),
        },
    ),
    ATTENTION_MAPS := Table(
        "attention_maps",
        Owner.CAPTURE,
        {
            **GRAPH,
            "query": Column(INTEGER, "The first attending node of the square."),
            "key": Column(INTEGER, "The first attended node of the square."),
            "span": Column(INTEGER, "The square's side, in nodes."),
            "weight": Column(REAL, "The mean attention over the square's causal entries."),
        },
    ),
)
BUILT_IN = {table.name: table for table in _TABLES}
