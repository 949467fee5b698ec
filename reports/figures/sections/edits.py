"""Figures of what edits of the model, such as skipping a layer, do to its predictions."""

from attnlake.reports.charts.curves import Curves
from attnlake.reports.charts.head_map import HeadMap
from attnlake.reports.charts.layer_points import layer_points
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import MAIN

MEANS = """unpivot (mean for measure in (
    restored, logit_diff_change_mean as "change in logit difference",
    logprob_change_mean as "change in log-probability", kl_mean as "KL divergence",
    error_change_mean as "change in forecast error"
))"""
MEASURE_ORDER = "measure <> 'restored', measure not like '%logit%', measure not like '%log-prob%', measure"


def setting(with_nodes: bool = True) -> str:
    """Return the column `setting`, which keeps apart in a menu all that must not be drawn together."""
    nodes = "'nodes ' || nullif(nodes, 'all'), " if with_nodes else ""
    return f"""concat_ws(', ', 'n = ' || n,
        coalesce('answers ' || answers, 'last ' || horizon || ' nodes', 'response'), 'scope ' || scope,
        {nodes}'from ' || donor, 'mean of ' || mean_over) as setting"""


def by_head(edits: str) -> str:
    """Return the query of the effects of single heads, for the edits whose names match a pattern."""
    return f"""select model, {setting()},
    family, split_part(edit, '=', 1) as edit, measure, layer, split_part(edit, '=', 2)::integer as head, mean,
    dense_rank() over (order by answers is null, n desc, setting) as rank
from (from effect_summary where regexp_full_match(edit, '({edits})=[0-9]+') and layer is not null)
{MEANS}
order by edit, {MEASURE_ORDER}, head"""


_BY_LAYER = f"""with measured as (
    from (select *, size_mean is not null as has_size from effect_summary)
    unpivot include nulls ((effect, effect_std, difference, difference_std) for measure in (
        (logit_diff_change_mean, logit_diff_change_std, logit_diff_difference_mean, logit_diff_difference_std)
            as "change in logit difference",
        (logprob_change_mean, logprob_change_std, logprob_difference_mean, logprob_difference_std)
            as "change in log-probability",
        (kl_mean, kl_std, kl_difference_mean, kl_difference_std) as "KL divergence",
        (error_change_mean, error_change_std, error_difference_mean, error_difference_std)
            as "change in forecast error"
    ))
    where effect is not null and not (regexp_matches(edit, '(head|pattern)=[0-9]+$') and layer is not null)
),
shown as (
    from measured
    unpivot include nulls ((mean, std) for quantity in (
        (effect, effect_std) as "1", (size_mean, size_std) as "2", (difference, difference_std) as "3"
    ))
    where mean is not null
)
select model, {setting()},
    edit || if(layer is null, ' in layers ' || array_to_string(layers, ', '), '') as edit, measure, family,
    case quantity
        when '1' then if(control = 'none', 'The edit', 'Control: ' || control)
        when '2' then 'Size of ' || if(control = 'none', 'the edit', control)
        else 'The edit minus ' || control
    end as panel,
    quantity::integer as axis, layer is null as together, unnest(layers) as layer,
    mean, mean - std as low, mean + std as high,
    dense_rank() over (
        order by answers is null, n desc, scope, horizon, nodes <> 'all', node, setting, not has_size, edit,
            layer is null, axis, control <> 'none', control
    ) as rank
from shown
order by {MEASURE_ORDER}"""

_AGAINST_DIAGNOSTICS = f"""with layers as (
    select model, n, {setting()}, layer,
        case when answers is not null then family when complexity_rank = 7 then 'Chaotic'
            when complexity_rank <= 3 then 'Periods 2 to 8' else 'Periods 16 to 64' end as inputs,
        avg(logit_diff_change) as "change in logit difference",
        avg(logprob_change) as "change in log-probability", avg(kl) as "KL divergence",
        case when count(error_change) = count(*) then avg(error_change) end as "change in forecast error",
        avg(fiedler) as "Fiedler value", avg(hfer) as "High-frequency energy ratio",
        avg(effective_support) as "Effective support"
    from (select * replace (if(answers is null, n, null) as n) from effects natural join layer_diagnostics)
    join families using (family)
    where edit = 'skip' and (answers is not null or {MAIN} and complexity_rank > 0)
    group by all
)
select model, setting, measure, inputs, diagnostic, layer, value, effect, -n as rank
from layers
unpivot (effect for measure in (
    "change in logit difference", "change in log-probability", "KL divergence", "change in forecast error"
))
unpivot (value for diagnostic in ("Fiedler value", "High-frequency energy ratio", "Effective support"))
order by setting, {MEASURE_ORDER}, inputs = 'Periods 16 to 64', inputs"""

FIGURES = (
    QueryFigure(
        "effects",
        Section.EDITS,
        "Each edit beside its controls",
        "What an edit at one layer does to the predictions of the scored nodes, with a band of one standard "
        "deviation. Layers that were edited together all show their joint effect, and no line crosses a "
        "layer that was left out. A control is a change that is blind to the graph, so only a difference "
        "from it is evidence about the graph. Below the effects are the sizes of the changes, and then the "
        "differences, paired by prompt. A difference is drawn only where the control's size is within 5% of "
        "the edit's. The axes are logarithmic away from zero.",
        _BY_LAYER,
        Curves("layer", "edited layer", ("model", "setting", "edit", "measure"), is_effect=True),
        "attnlake run causal",
    ),
    QueryFigure(
        "head-effects",
        Section.EDITS,
        "Silencing one head",
        "Each cell is the mean effect, over the family's realizations, of setting that head's output to "
        "zero, or to its mean. Blue is below zero, which for a log-probability or a logit difference is "
        "harm. Heads can stand in for one another, so a pale cell does not show that a head does nothing.",
        by_head("head|mean-head"),
        HeadMap(("model", "setting", "family", "edit", "measure"), is_signed=True),
        "attnlake intervene --edit head=all --scope scored --realization 0",
    ),
    QueryFigure(
        "skip-against-diagnostics",
        Section.EDITS,
        "Skipping a layer, against its own diagnostics",
        "A point for each layer: its unedited diagnostic across, and the effect of skipping it up. Both are "
        "means over the same prompts. If a diagnostic marked the layers that matter, its points would slope.",
        _AGAINST_DIAGNOSTICS,
        layer_points,
        "attnlake run causal",
    ),
)
