"""Single heads."""

from attnlake.reports.curves import Curves
from attnlake.reports.figure import Figure, Query, Section
from attnlake.reports.figures.pieces import MAIN
from attnlake.reports.head_map import HeadMap

_ADD_HEADS = "attnlake run --heads stats"

_AT_LONGEST = """select model, coalesce('n = ' || n, 'whole prompts') as length, family, measure, layer, head,
    value_mean as mean, -n as rank
from head_summary
where n is null or (model, n) in (select model, max(n) from head_summary group by model, family)
qualify realizations = max(realizations) over (partition by model, family, n, measure){}
order by measure = 'induction' desc, measure, head"""
_OF_SEVERAL = "\n    and count(distinct family) over (partition by model, n, measure) > 1"
_DIFFERENCE = """select layer, head, one.mean - other.mean as mean
from chosen
join charted as one using (model, length, family, measure)
join charted as other using (model, length, measure, layer, head)
where other.family = minus"""

_FOLLOWERS = f"""with main as (from head_summary join families using (family) where {MAIN}),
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
    Figure(
        "head-map",
        Section.HEADS,
        "Every head",
        "The mean of a measure over a family's realizations. Previous, duplicate and induction are the "
        "weight on the node before, on earlier copies of a node, and on what followed those copies. With "
        "--heads full, the diagnostics of each head's own graph are here too. A cell is blank if "
        "its value is null in some realizations.",
        Query(_AT_LONGEST.format(""), HeadMap(("model", "length", "family", "measure")), _ADD_HEADS),
    ),
    Figure(
        "head-difference",
        Section.HEADS,
        "Every head, one family minus another",
        "The same means, at the same length. Red heads have more of the measure in the first family.",
        Query(
            _AT_LONGEST.format(_OF_SEVERAL),
            HeadMap(("model", "length", "family", "minus", "measure")),
            _ADD_HEADS,
            _DIFFERENCE,
        ),
    ),
    Figure(
        "head-complexity",
        Section.HEADS,
        "The heads that follow complexity most",
        "The six heads whose measure has the largest rank correlation ρ, up or down, with the complexity of "
        "the main families; of equals, those that change most. They are the best of hundreds, judged on ten "
        "families at most, so confirm one on other realizations before you rely on it.",
        Query(
            _FOLLOWERS,
            Curves(
                "complexity_rank",
                "complexity (0: constant; 1 to 6: periods 2 to 64; 7: chaos)",
                ("model", "measure", "n"),
                by="head",
                is_regrouped=True,
            ),
            _ADD_HEADS,
        ),
    ),
)
