"""The tables of what is read off single heads and single tokens: readouts, fields, vectors and the lens."""

from attnlake.store.definitions import columns
from attnlake.store.definitions.columns import GRAPH, INTEGER, REAL, REALS, TEXT, Column
from attnlake.store.definitions.table import Owner, Table

_FIELD = {"field": Column(TEXT, "A field of `--template` or `--system`.")}
_STATES = columns.N | {
    "layer": Column(
        INTEGER, "The layer that the states enter, from 1. The last block's output is layer L + 1."
    )
}

TABLES = (
    HEAD_READOUTS := Table(
        "head_readouts",
        Owner.CAPTURE,
        {
            **GRAPH,
            **columns.HEAD,
            "sink_scores": Column(
                REALS,
                "The ten largest sink scores, falling. A token's sink score is the mean weight that it gets "
                "from itself and from the later tokens.",
            ),
            "lap_eigvals": Column(
                REALS, "The ten largest of a token's sink score minus its weight on itself, falling."
            ),
            "log_self": Column(
                REAL, "The mean logarithm of a token's weight on itself; null if the model rounds one to 0."
            ),
            "lookback_ratio": Column(
                REAL,
                "The mean of c / (c + g) over the response's tokens, where c is a token's mean weight on the "
                "tokens before the response and g on the response so far. Null with no response.",
            ),
        },
    ),
    FIELD_SPANS := Table(
        "field_spans",
        Owner.RUN,
        {
            **_FIELD,
            "first_node": Column(INTEGER, "The first node that holds some of the field's text, from 1."),
            "last_node": Column(INTEGER, "The last such node."),
        },
        covers=None,
    ),
    FIELD_ATTENTION := Table(
        "field_attention",
        Owner.RUN,
        {
            **GRAPH,
            **columns.HEAD,
            **_FIELD,
            "from_last": Column(
                REAL, "The head's own weight from the key's last token to the field's tokens."
            ),
            "from_response": Column(
                REAL, "The same from a token of the response, on average; null with no response."
            ),
            "from_before": Column(
                REAL, "The same from the token just before the response; null with no response."
            ),
        },
    ),
    VECTORS := Table(
        "vectors",
        Owner.CAPTURE,
        {
            **_STATES,
            "pool": Column(
                TEXT,
                "`last` for the response's last node, `mean` for the mean of its nodes, or `before` for the "
                "node before it. With no response, `last` and `mean` are of all the nodes.",
            ),
            "vector": Column(REALS, "The hidden state."),
        },
        has_long_lists=True,
    ),
    LENS := Table(
        "lens",
        Owner.CAPTURE,
        {
            **_STATES,
            "top_token": Column(TEXT, "The likeliest next token, by this layer's state."),
            "top_token_id": Column(INTEGER, "That token's id."),
            "top_logprob": Column(REAL, "That token's log-probability."),
            "logprob": Column(
                REAL, "The log-probability of the response's first token; null with no response."
            ),
            "rank": Column(INTEGER, "That token's rank, where 1 is the likeliest; null with no response."),
        },
    ),
)
