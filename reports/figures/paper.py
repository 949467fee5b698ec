"""The paper's figures, and those that show other inputs in the same way."""

import math
from functools import partial

from attnlake.reports import graphs, sources
from attnlake.reports.curves import Curves, traces
from attnlake.reports.figure import Figure, Graphs, Query, Section
from attnlake.reports.figures.pieces import (
    BY_N,
    CHANNELS,
    DIAGNOSTICS,
    NUMBERS,
    PROMPTS,
    kind_in,
    numeric,
    panels,
)
from attnlake.reports.places import Places
from attnlake.store.definitions import kinds
from attnlake.store.definitions.kinds import KINDS, Kind

_TEXT = kind_in(kind for kind in KINDS if kind.is_text and not kind.is_whole)
_MAIN_AND_OWN = kind_in(kind for kind in KINDS if kind.is_main or not (kind.is_generated or kind.is_whole))
_WIDE = partial(graphs.gallery, side=230, columns=4)


def _control(kind: Kind) -> str:
    return panels(
        "model, family, n", f"from diagnostic_summary join families using (family) where kind = '{kind}'"
    )


_CUTOFFS = {f"HFER at q = {q}": q for q in (0.4, 0.3, 0.2)}
_MATCHED = {
    "Fiedler value": "fiedler",
    "Gini of attention": "gini",
    "High-frequency energy ratio": "hfer",
    "Positional HFER": "positional_hfer",
    "Effective support": "effective_support",
    "Positional support": "positional_support",
}

_PROMPTS_BY_FIELD = f"""with prompts as (
    select family, realization, split_part(family, ':', 1) as prompts
    from sources join families using (family) where {PROMPTS}
),
fields as (
    select family, realization, field, value, number, count(distinct value) over own as distinct_values,
        count(number) over own = count(*) over own as is_numeric, median(number) over own as middle
    from records window own as (partition by family, field)
),
splits as (
    select family, realization, '(none)' as field, null as value from prompts
    union all
    select family, realization, field,
        case when distinct_values <= 12 then value
            else format('{{}} {{:g}}', if(number <= middle, '≤', '>'), middle) end
    from fields where distinct_values > 1 and (distinct_values <= 12 or is_numeric)
),
summary as (
    select model, prompts, field, family, layer,
        coalesce(nullif(concat_ws(': ', nullif(family[len(prompts) + 2:], ''), value), ''), family) as split,
        avg(columns('^(fiedler|hfer|effective_support)$')) as '\\1_mean',
        stddev_samp(columns('^(fiedler|hfer|effective_support)$')) as '\\1_std'
    from layer_diagnostics join prompts using (family, realization) join splits using (family, realization)
    group by all
),
stacked as (
{panels("model, prompts, field, family, split, layer", "from summary")}
)
from stacked
order by prompts, count(distinct split) over (partition by prompts, field) = 1,
    count(distinct split) over (partition by prompts, field), field, split"""

_LEARNING_CURVE = f"""with surprises as (
    select model, family, realization, n, t, -sum(logprob) as surprise
    from node_scores natural join nodes natural join {CHANNELS}
    where kind = 'number'
    group by model, family, realization, n, t, channels
    having count(logprob) = channels  -- A prompt may end within a state.
    qualify n = max(n) over (partition by model, family)
)
select model, family, t, 'Surprise (nats)' as panel, avg(surprise) as mean,
    mean - stddev_samp(surprise) as low, mean + stddev_samp(surprise) as high
from surprises join families using (family)
where {NUMBERS}
group by model, family, t"""

_QS = (1, 2, 3, 4, 6, 10, 20, 50, 100)
_SVD_ENERGY = f"""with all_layers as (
    {" union all ".join(f"select *, {q} as q from svd_energy_summary_at({q})" for q in _QS)}
),
curves as (
    select model, n, family, q, 'Mean over layers' as panel, cumulative_share_mean as mean,
        cumulative_share_std as std
    {numeric("all_layers")} and q <= n
    union all
    select model, n, null, q, 'Mean over layers', avg(cumulative_share_mean), null
    from all_layers join families using (family) where kind = '{kinds.MAIN}' and q <= n
    group by model, n, q
    union all
    select model, n, family, q, 'Last layer', cumulative_share_mean, cumulative_share_std
    {numeric("svd_energy_summary")} and q in {_QS}
)
select model, n, family, q, panel, family is null as dashed, mean, mean - std as low, mean + std as high
from curves"""

FIGURES = (
    Figure(
        "prompts",
        Section.PROMPTS,
        "Your prompts, layer by layer",
        "Means over prompts, with a band of one standard deviation. Choose a field to split them by; one "
        "with many numbers is split at its median. All three diagnostics change with a prompt's length, so "
        "compare the groups' lengths before you read a gap as meaning more.",
        Query(
            _PROMPTS_BY_FIELD,
            Curves("layer", "layer", ("model", "prompts", "field"), by="split", is_regrouped=True),
            "attnlake run --prompts FILE",
            unquoted_sql=f"from (\n{_PROMPTS_BY_FIELD}\n)\nwhere field = '(none)'",
        ),
    ),
    Figure(
        "diagnostics",
        Section.DIAGNOSTICS,
        "The three diagnostics",
        "Figure 3. Means over layers, then over realizations, with a band of one standard deviation. A "
        "high Fiedler value is a well-connected attention graph. A low high-frequency ratio and a narrow "
        "support are hidden states that vary smoothly over it.",
        Query(panels("model, family, n", numeric("diagnostic_summary")), BY_N),
        claims=(
            "chaos-lowers-fiedler",
            "hfer-rises-with-complexity",
            "support-grows-with-n",
            "support-grows-faster-with-complexity",
            "families-separate-with-n",
            "hfer-falls-with-n",
            "hfer-falls-most-for-simple-inputs",
            "long-periods-turn-up",
        ),
    ),
    Figure(
        "one-layer",
        Section.DEPTH,
        "One layer against length",
        "Figure 9, top. The same diagnostics in a single layer. Choose others to see where the families "
        "part.",
        Query(
            panels("model, layer, family, n", numeric("layer_summary")),
            Curves("n", "n (nodes)", ("model", "layer")),
        ),
    ),
    Figure(
        "all-layers",
        Section.DEPTH,
        "Every layer at one length",
        "Figure 9, bottom. Where the curves keep their order from left to right, the order of the layer "
        "means holds in every layer.",
        Query(
            panels("model, n, family, layer", numeric("layer_summary")),
            Curves("layer", "layer", ("model", "n")),
        ),
        claims=("ordering-holds-in-most-layers",),
    ),
    Figure(
        "spectrum",
        Section.ROBUSTNESS,
        "The low normalized spectrum",
        "Figure 7. Layer means of eigenvalues 2 to 11; the first point is the Fiedler value. Low curves "
        "are graphs that fall into several loosely joined clusters.",
        Query(
            panels(
                "model, n, family, k",
                numeric("normalized_spectrum_summary") + " and k > 1",
                {"Eigenvalue": "eigenvalue"},
            ),
            Curves("k", "k", ("model", "n")),
        ),
        claims=("chaos-lowers-spectrum",),
    ),
    Figure(
        "cutoffs",
        Section.ROBUSTNESS,
        "Other high-frequency cutoffs",
        "Figure 8. The share of energy in the top fraction q of the modes. An ordering that is real "
        "survives the choice of q.",
        Query(
            "\nunion all\n".join(
                f"select model, family, n, '{title}' as panel, hfer_mean as mean,\n"
                f"    mean - hfer_std as low, mean + hfer_std as high\n{numeric(f'hfer_summary_at({q})')}"
                for title, q in _CUTOFFS.items()
            ),
            BY_N,
        ),
    ),
    Figure(
        "shuffled",
        Section.ROBUSTNESS,
        "Control: states shuffled",
        "The same states in a random order. What differs from Figure 3 comes from order, not from the set "
        "of values.",
        Query(_control(kinds.SHUFFLED), BY_N, "attnlake run --family shuffled --lengths 200,400"),
        claims=("ordering-survives-shuffling", "ordering-survives-distinct-states"),
    ),
    Figure(
        "three-channel",
        Section.ROBUSTNESS,
        "Control: three channels",
        "Each state is three numbers, and takes six nodes.",
        Query(_control(kinds.THREE_CHANNEL), BY_N, "attnlake run --family three-channel --lengths 60:420:60"),
    ),
    Figure(
        "numeric-only",
        Section.ROBUSTNESS,
        "Control: numbers alone",
        "The graph without its separators. What survives is not an effect of commas.",
        Query(
            panels("model, family, n", numeric("numeric_diagnostic_summary")),
            BY_N,
            "attnlake compute --graph numeric",
        ),
    ),
    Figure(
        "baselines",
        Section.BASELINES,
        "Diagnostics and their baselines",
        "Figure 19. Each diagnostic is followed by a measure that uses no graph, on the same axis. "
        "Curves that lie far apart for the width of their bands are well separated.",
        Query(
            panels(
                "model, family, n,\n    case when panel like '%support' then 3 when panel similar to "
                "'High.*|.*HFER' then 2 else 1 end as axis",
                "from diagnostic_summary join baseline_summary using (model, family, n)\n    join families "
                f"using (family) where {NUMBERS}",
                _MATCHED,
            ),
            Curves("n", "n (nodes)", columns=2),
        ),
        claims=("baselines-share-trends", "baselines-separate-less"),
    ),
    Figure(
        "svd-energy",
        Section.BASELINES,
        "Cumulative SVD energy",
        "Figure 12. The share of the hidden states' energy in their first q singular values. The paper "
        "averages it over all layers, which takes attnlake compute --svd, and then over the main families. "
        "At q = 3, it is how much of the states the colours of a token graph show.",
        Query(_SVD_ENERGY, Curves("q", "q (singular values)", ("model", "n"), log_x=True)),
    ),
    Figure(
        "sink-mass",
        Section.BASELINES,
        "Attention on the lead",
        "The weight that rows give to the lead, the tokens before the first node. The graph is made of the "
        "rest, renormalised. Near 0, the lead has failed to take the attention sink.",
        Query(panels("model, family, n", numeric("baseline_summary"), {"Sink mass": "sink_mass"}), BY_N),
    ),
    Figure(
        "extrapolation",
        Section.EXTRAPOLATION,
        "Error in the next state",
        "Figure 5. The geometric mean of |expected − true| / 900, with a band of one standard deviation of "
        "its log. The dashed line is one quantization step. Your own series are scaled by their past, and "
        "the built-in families by their whole window, so their steps differ.",
        Query(
            "select model, family, t, 'Error' as panel, error_geomean as mean,\n"
            "    mean / exp(log_error_std) as low, mean * exp(log_error_std) as high\n"
            "from extrapolation_summary\nwhere scale <> 'unknown'",
            Curves("t", "t (states seen)", log_y=True, reference=1 / 900),
            "attnlake ingest --forecast 20,50,100",
        ),
        claims=("error-falls-with-context", "error-largest-for-chaos"),
    ),
    Figure(
        "learning-curve",
        Section.EXTRAPOLATION,
        "Learning in context",
        "Minus the log-probability of each state, given those before it, at each family's longest n. It "
        "falls as the model picks the pattern up. The dashed line is a blind guess at one number of 1,000; "
        "a state of several channels counts that once for each.",
        Query(
            _LEARNING_CURVE,
            Curves("t", "t (the state predicted)", reference=math.log(1000)),
            "attnlake ingest --score",
        ),
    ),
    Figure(
        "inputs",
        Section.INPUTS,
        "What the model read",
        "The states that the longest prompt of each family's first realization holds, up to 80.",
        Query(
            "select family, channel, t, state, value\nfrom states\n"
            "semi join nodes using (family, realization, t, channel)\nwhere t <= 80\n"
            "qualify realization = min(realization) over (partition by family)",
            traces,
        ),
    ),
    Figure(
        "state-entropy",
        Section.INPUTS,
        "State entropy",
        "Figure 6; its right edge is Table 1. How varied the first t states are, with no model involved. "
        "It goes on to the end of each window, past the states that the model read.",
        Query(
            panels("family, t", "from state_entropy_summary", {"Entropy (bits)": "entropy_bits"}),
            Curves("t", "t (states)", choosers=()),
        ),
    ),
    Figure(
        "gallery",
        Section.TOKEN_GRAPHS,
        "A graph for each family",
        "Figures 4 and 16. Nodes that attend to each other lie close, and a thicker edge is more attention. "
        "Coloured by state, like colours within a panel are like hidden states.",
        Graphs(Places.at_three_depths),
    ),
    Figure(
        "growth",
        Section.TOKEN_GRAPHS,
        "One family as the context grows",
        "Figures 2 and 20. In the paper, simple inputs draw together as n grows, and chaotic ones stay "
        "in clusters.",
        Graphs(Places.growing, _WIDE),
    ),
    Figure(
        "growth-projections",
        Section.TOKEN_GRAPHS,
        "Its hidden states as the context grows",
        "Figures 2 and 20, lower rows. The same nodes at their first two SVD coordinates.",
        Graphs(Places.growing, graphs.projections, sources.NODES),
    ),
    Figure(
        "clusters",
        Section.TOKEN_GRAPHS,
        "Clusters and the trajectory",
        "Figure 4. Clusters are Louvain communities of the graph. Click or tap a node in either panel to "
        "light its cluster in both, and again to clear it. A cluster may be a stretch of time, or a phase "
        "of a cycle.",
        Graphs(Places.one_at_a_time, graphs.linked),
    ),
    Figure(
        "attention",
        Section.TOKEN_GRAPHS,
        "The attention matrix",
        "Figure 10. The head mean, rescaled to leave out the lead, on a log scale floored at 0.0001. Beyond "
        "100 nodes each cell is the mean of a square of them.",
        Graphs(Places.one_at_a_time, graphs.heat_map, sources.CELLS),
    ),
    Figure(
        "projections",
        Section.TOKEN_GRAPHS,
        "Hidden states in their SVD plane",
        "Figure 11. The first two uncentred SVD coordinates, which are also red and green; the third "
        "is blue.",
        Graphs(Places.side_by_side, graphs.projections, sources.NODES),
    ),
    Figure(
        "sheet-iterations",
        Section.TOKEN_GRAPHS,
        "The layout by iteration",
        "Figure 13. Every layout starts from this spiral. Structure that settles early is the graph's own.",
        Graphs(lambda places: places.varying("iterations")),
    ),
    Figure(
        "sheet-jitter",
        Section.TOKEN_GRAPHS,
        "The layout from jittered starts",
        "Figure 14. Trust what survives noise in the starting positions.",
        Graphs(lambda places: places.varying("jitter"), _WIDE),
    ),
    Figure(
        "sheet-kappa",
        Section.TOKEN_GRAPHS,
        "The edges above κ/n",
        "Figure 15. An edge weighs half the attention between its two nodes. The threshold changes which "
        "edges are drawn, and nothing else.",
        Graphs(lambda places: places.varying("kappa")),
    ),
    Figure(
        "models",
        Section.MODEL_COMPARISON,
        "Each model's diagnostics",
        "Figures 17 and 18. One diagnostic for every model, on the same axis.",
        Query(
            "select model, model as panel, panel as diagnostic, 1 as axis, family, n, mean, low, high\n"
            "from (\n"
            + panels("model, family, n", numeric("diagnostic_summary"))
            + "\n)\nwhere (select count(distinct model) from diagnostics) > 1",
            Curves("n", "n (nodes)", ("diagnostic",)),
            "attnlake run --model EleutherAI/pythia-160m",
        ),
    ),
    Figure(
        "separation",
        Section.MODEL_COMPARISON,
        "How far each model separates the families",
        "The spread between the main families' means over the spread within a family. Higher tells them "
        "apart better. Every point rests on the families named above, which all these models have. A model "
        "with no more than half of the families is left out.",
        Query(
            "select model, n, diagnostic as panel, separation as mean, family_names\nfrom model_separation\n"
            "where separation is not null and (select count(distinct model) from model_separation) > 1",
            Curves("n", "n (nodes)", choosers=("family_names",), by="model"),
            "attnlake run --model EleutherAI/pythia-160m",
        ),
    ),
    Figure(
        "text",
        Section.TEXT,
        "Text, code and numbers",
        "Figure 21. Text and code are solid, and the numeric families dashed. A node of text is one token.",
        Query(
            panels(
                f"model, family, n, not ({_TEXT}) as dashed",
                f"from diagnostic_summary join families using (family)\n    where {_MAIN_AND_OWN}\n"
                f"    qualify bool_or({_TEXT}) over (partition by model)",
            ),
            BY_N,
            "attnlake run --text FOLDER",
        ),
        claims=("text-lies-beyond-numbers",),
    ),
)

PANEL_ORDER = (
    *_MATCHED,
    *_CUTOFFS,
    "Mean over layers",
    *DIAGNOSTICS.values(),
)
