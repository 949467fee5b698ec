"""The figure of the user's own prompts, split by a field of their records."""

from attnlake.reports.charts.curves import Curves
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import PROMPTS, panels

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
        count(*) as size, min(n) as shortest, max(n) as longest, avg(n) as mean_n,
        avg(columns('^(fiedler|hfer|effective_support)$')) as '\\1_mean',
        stddev_samp(columns('^(fiedler|hfer|effective_support)$')) as '\\1_std'
    from layer_diagnostics join prompts using (family, realization) join splits using (family, realization)
    group by all
),
labelled as (
    select *, format('{{}} ({{:,}} prompt{{}}, {{}})', split, size, if(size = 1, '', 's'),
        if(shortest = longest, 'n = ' || longest,
            format('n = {{}}–{{}}, mean {{:.1f}}', shortest, longest, mean_n))
    ) as curve
    from summary
),
stacked as (
{panels("model, prompts, field, family, split, curve, size, mean_n, layer", "from labelled")}
)
from stacked
order by prompts, count(distinct split) over (partition by prompts, field) = 1,
    count(distinct split) over (partition by prompts, field), field, split"""

_LENS = """select model, family, layer, avg(logprob) as logprob_mean, stddev_samp(logprob) as logprob_std,
    avg(log10(rank)) as rank_mean, stddev_samp(log10(rank)) as rank_std
from lens group by all"""

FIGURES = (
    QueryFigure(
        "prompts",
        Section.PROMPTS,
        "Your prompts, layer by layer",
        "Means over prompts, with a band of one standard deviation. Choose a field to split them by; one "
        "with many numbers is split at its median. The legend gives each group's size and its length n. "
        "All three diagnostics change with a prompt's length, so compare the groups' lengths before you read "
        "a gap as meaning more.",
        _PROMPTS_BY_FIELD,
        Curves("layer", "layer", ("model", "prompts", "field"), by="curve", colours_follow_menus=True),
        "attnlake run --prompts FILE",
        unquoted_sql=f"from (\n{_PROMPTS_BY_FIELD}\n)\nwhere field = '(none)'",
    ),
    QueryFigure(
        "lens",
        Section.PROMPTS,
        "The logit lens",
        "What the model would make of the response's first token, were each layer's state put straight "
        "through its output head. The last layer is the model's real output. These are means over prompts, "
        "with a band of one standard deviation.",
        panels(
            "model, family, layer",
            _LENS,
            {"Log-probability of the first response token": "logprob", "Its rank, as log10": "rank"},
        ),
        Curves("layer", "layer"),
        "attnlake ingest --prompts FILE --generate 20 --lens",
    ),
)
