"""Figures of activation patching: how much of a donor's behaviour each head or token brings back."""

from attnlake.reports.charts.head_map import HeadMap
from attnlake.reports.charts.token_map import TokenMap
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sections.edits import MEANS, MEASURE_ORDER, by_head, setting

_MENUS = ("model", "setting", "family", "edit", "measure")


def _by_token(label: str) -> str:
    """Return the query of the edits of single nodes. `label` is SQL that names a node by its `text`."""
    return f"""with cells as (
    select *, {setting(with_nodes=False)}
    from effect_summary
    where nodes = node::text and layer is not null and control = 'none'
),
labels as (
    select model, family, if(kind = 'prompts', null, n) as n, node, arg_min(text, realization) as text
    from (select distinct model, family, realization, n, node from effects)
    join (select * exclude (kind) from nodes) using (model, family, realization, n, node)
    join families using (family)
    group by all
),
labelled as (
    select cells.*, {label} as token
    from cells
    join labels on (labels.model, labels.family, labels.node) = (cells.model, cells.family, cells.node)
        and labels.n is not distinct from cells.n
)
select model, setting, family, edit, measure, layer, node, token, realizations, mean,
    dense_rank() over (order by answers is null, n desc, setting, edit <> 'patch-residual', edit) as rank
from labelled
{MEANS}
order by {MEASURE_ORDER}, node"""


FIGURES = (
    QueryFigure(
        "patched-heads",
        Section.EDITS,
        "Patching one head",
        "Each cell is the effect of giving that head the donor's output or attention pattern. `restored` is "
        "0 if the mean logit difference stays as it was, and 1 if it becomes the donor's. Papers count "
        "layers and heads from 0, as the labels with L and H do.",
        by_head("patch-head|patch-pattern"),
        HeadMap(_MENUS, is_signed=True),
        "attnlake intervene --edit patch-head=all --family FAMILY --from DONOR --answers RIGHT,WRONG",
    ),
    QueryFigure(
        "patched-tokens",
        Section.EDITS,
        "Patching one token",
        "Each cell is the effect of editing that node alone in that layer, over the realizations that have "
        "the node. A node is labelled with its text in the first of them, so the labels fit the others only "
        "if the prompts share a form.",
        _by_token("cells.node || ' ' || replace(text, chr(10), '⏎')"),
        TokenMap(_MENUS),
        "attnlake intervene --edit patch-residual --nodes each --family FAMILY --from DONOR "
        "--answers RIGHT,WRONG",
        unquoted_sql=_by_token("cells.node::text"),
    ),
)
