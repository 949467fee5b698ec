"""Figures of single attention heads: maps of a measure, and the heads that follow complexity."""

from attnlake.reports.charts.curves import Curves
from attnlake.reports.charts.head_map import HeadMap
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import MAIN, PROMPTS

_ADD_HEADS = "attnlake run --heads stats"

_AT_LONGEST = """\
with summary as (
    from head_summary
    where n is null or (model, n) in (select model, max(n) from head_summary group by model, family)
    qualify realizations = max(realizations) over (partition by model, family, n, measure)
)"""
_OF_EACH_FAMILY = f"""{_AT_LONGEST},
totals as (
    select model, family, if({PROMPTS}, null, n) as n, count(distinct realization) as total
    from head_stats join families using (family)
    group by all
)
select model, coalesce('n = ' || summary.n, 'whole prompts') as length, family, measure,
    format('{{}} of {{}} realizations', realizations, total) as counted, layer, head, value_mean as mean,
    -summary.n as rank
from summary join totals using (model, family)
where summary.n is not distinct from totals.n
order by measure = 'induction' desc, measure, head"""

_MOST_PAIRS = 28
_AT_SHARED_LENGTHS = f"""{_AT_LONGEST},
by_length as (
    select model, family, n, measure, layer, head, count(*) as prompts, avg(value) as mean
    from head_measures join families using (family)
    where {PROMPTS}
    group by model, family, n, measure, layer, head
    qualify prompts = max(prompts) over (partition by model, family, n, measure)
),
names as (select distinct model, family from by_length),
pairs as (
    select model, one.family as first, other.family as second,
        row_number() over (
            partition by model order by split_part(first, ':', 1) <> split_part(second, ':', 1), first, second
        ) as pair
    from names as one join names as other using (model)
    where first < second
    qualify pair <= {_MOST_PAIRS}
),
matched as (
    select pairs.model, pair, first, second, one.n, one.measure, one.layer, one.head,
        one.mean as of_first, other.mean as of_second, least(one.prompts, other.prompts) as weight
    from pairs
    join by_length as one on (one.model, one.family) = (pairs.model, first)
    join by_length as other on (other.model, other.family) = (pairs.model, second)
        and (other.n, other.measure, other.layer, other.head) = (one.n, one.measure, one.layer, one.head)
),
sides as (
    select model, 'shared lengths, pair ' || pair as length,
        unnest([first, second]) as family, measure, layer, head,
        unnest([sum(weight * of_first), sum(weight * of_second)]) / sum(weight) as mean, null as rank
    from matched
    group by model, pair, first, second, measure, layer, head
    qualify sum(weight) = max(sum(weight)) over (partition by model, pair, measure)
    union all
    select model, 'n = ' || n, family, measure, layer, head, value_mean, -n
    from summary
    where n is not null
    qualify count(distinct family) over (partition by model, n, measure) > 1
)
from sides
order by measure = 'induction' desc, measure, head"""
_DIFFERENCE = """select layer, head, one.mean - other.mean as mean
from chosen
join charted as one using (model, length, family, measure)
join charted as other using (model, length, measure, layer, head)
where other.family = minus"""

_BY_COMPLEXITY = f"""with main as (from head_summary join families using (family) where {MAIN}),
spans as (
    select model, n, measure, layer, head, max(value_mean) - min(value_mean) as span from main group by all
),
comparable as (
    from head_complexity where spearman is not null
    qualify dense_rank() over (partition by model, measure order by families desc, n desc) = 1
),
strongest as (
    select model, n, measure, layer, head, spearman,
        row_number() over (
            partition by model, n, measure order by round(abs(spearman), 9) desc, span desc, layer, head
        ) as rank
    from comparable natural join spans
    qualify rank <= 6
)
select model, measure, n, rank, printf('layer %d, head %d: ρ = %.2f', layer, head, spearman) as head,
    complexity_rank, 'Mean over the families of that rank' as panel, avg(value_mean) as mean
from strongest
join main using (model, n, measure, layer, head)
group by all
order by measure"""

FIGURES = (
    QueryFigure(
        "head-map",
        Section.HEADS,
        "Every head",
        "The mean of a measure over a family's realizations. Previous, duplicate and induction are the "
        "weight on the node before, on earlier copies of a node, and on what followed those copies. With "
        "--heads full, the diagnostics of each head's own graph are here too. A realization counts only if "
        "it has the measure, as a prompt with no repeated token has no induction, and the title says how "
        "many count. A cell is blank if it is null in some of those.",
        _OF_EACH_FAMILY,
        HeadMap(("model", "length", "family", "measure", "counted")),
        _ADD_HEADS,
    ),
    QueryFigure(
        "head-difference",
        Section.HEADS,
        "Every head, one family minus another",
        "Red heads have more of the measure in the first family. Both means are at the same length. Prompts "
        "are compared length by length, and each length that both families have counts by its smaller number "
        f"of prompts. Up to {_MOST_PAIRS} pairs of families of prompts are here.",
        _AT_SHARED_LENGTHS,
        HeadMap(("model", "length", "family", "minus", "measure")),
        _ADD_HEADS,
        chosen_sql=_DIFFERENCE,
    ),
    QueryFigure(
        "head-complexity",
        Section.HEADS,
        "The heads that follow complexity most",
        "The six heads whose measure has the largest rank correlation ρ, up or down, with the complexity of "
        "the main families; of equals, those that change most. They are the best of hundreds, judged on ten "
        "families at most, so confirm one on other realizations before you rely on it.",
        _BY_COMPLEXITY,
        Curves(
            "complexity_rank",
            "complexity (0: constant; 1 to 6: periods 2 to 64; 7: chaos)",
            ("model", "measure", "n"),
            by="head",
            colours_follow_menus=True,
        ),
        _ADD_HEADS,
    ),
)
