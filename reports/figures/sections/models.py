"""Figures that set several models, or the checkpoints of one, side by side."""

import polars as pl

from attnlake.reports.charts.curves import Curves
from attnlake.reports.charts.palette import Palette
from attnlake.reports.charts.style import Chart
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import DIAGNOSTICS, PROMPTS, kind_in, panels
from attnlake.store.definitions.kinds import KINDS

_DIAGNOSTICS = ", ".join(f"avg({c}) as {c}_mean, stddev_samp({c}) as {c}_std" for c in DIAGNOSTICS.values())
_WINDOWS = kind_in(kind for kind in KINDS if not (kind.is_whole or kind.is_control))

_BY_MODEL = f"""with windows as (
    select model, family, n, null as layer, {_DIAGNOSTICS}
    from diagnostics join families using (family) where {_WINDOWS} group by all
),
prompts as (
    select model, family, null as n, layer, {_DIAGNOSTICS}
    from layer_diagnostics join families using (family) where {PROMPTS} group by all
),
shown as (
    from windows union all from prompts where (select count(distinct model) from windows) < 2
)
select model, model as panel, panel as diagnostic, 1 as axis, family, n, layer, mean, low, high
from (
{panels("model, family, n, layer", "from shown")}
)
qualify count(distinct model) over (partition by layer is null) > 1"""

_MEASURES = DIAGNOSTICS | {"Log-probability of a node": "mean_logprob", "Accuracy": "accuracy"}
_BY_TAG = f"""with numbers as (
    select model, family, realization, n, tag, value, try_cast(value as double) as number
    from tags
    qualify bool_and(coalesce(isfinite(number), false)) over (partition by tag)
        and count(distinct number) over (partition by tag) > 1
),
summary as (
    select
        model, family, tag, value, number, {_DIAGNOSTICS},
        if({PROMPTS}, 'whole prompts', 'n = ' || n) as length, max(if({PROMPTS}, null, n)) as nodes,
        avg(mean_logprob) as mean_logprob_mean, stddev_samp(mean_logprob) as mean_logprob_std,
        avg(correct::integer) as accuracy_mean, null::double as accuracy_std
    from numbers
    join families using (family)
    join diagnostics using (model, family, realization, n)
    left join scores using (model, family, realization, n)
    left join answers using (model, family, realization, n)
    group by all
),
curves as (
    -- Models that share a value, as two runs of training do, must not share a curve.
    select *, count(*) over (partition by tag, length, family, number) as alike from summary
),
named as (
    select *, if(
        max(alike) over (partition by tag, length, family) = 1,
        family, family || ', ' || regexp_replace(model, '(.*)\\Q' || value || '\\E', '\\1…')
    ) as curve
    from curves
)
{panels("tag, length, nodes, model, family, curve, number", "from named", _MEASURES)}
order by tag <> 'step', tag, nodes desc"""


def _by_length_or_layer(frame: pl.DataFrame, palette: Palette, title: str) -> Chart:
    x, x_title = ("n", "n (nodes)") if frame["n"].count() else ("layer", "layer")
    return Curves(x, x_title, ("diagnostic",))(frame, palette, title)


def _against_tag(frame: pl.DataFrame, palette: Palette, title: str) -> Chart:
    """Draw families in their usual colours where each has one curve, and a wide range on a log axis."""
    by = "family" if (frame["curve"] == frame["family"]).all() else "curve"
    numbers = frame["number"].to_numpy()
    is_wide = 0 < 30 * numbers.min() < numbers.max()
    return Curves("number", "tag", ("tag", "length"), by, log_x=bool(is_wide))(frame, palette, title)


FIGURES = (
    QueryFigure(
        "models",
        Section.MODEL_COMPARISON,
        "Each model's diagnostics",
        "Figures 17 and 18. One diagnostic for every model, on the same axis. Where the models have read "
        "only prompts, which each have their own n, it is shown by layer.",
        _BY_MODEL,
        _by_length_or_layer,
        "attnlake run --model EleutherAI/pythia-160m",
        title_of_one="{} in each model",
    ),
    QueryFigure(
        "checkpoints",
        Section.MODEL_COMPARISON,
        "Against a tag, such as the step of training",
        "Each point is one model's mean over a family's realizations, with a band of one standard "
        "deviation. The menu has every tag whose values are numbers.",
        _BY_TAG,
        _against_tag,
        "attnlake run --model EleutherAI/pythia-70m --revision step1000 --revision step8000",
    ),
    QueryFigure(
        "separation",
        Section.MODEL_COMPARISON,
        "How far each model separates the families",
        "The spread between the main families' means over the spread within a family. Higher tells them "
        "apart better. Every point rests on the families named above, which all these models have. A model "
        "with no more than half of the families is left out.",
        "select model, n, diagnostic as panel, separation as mean, family_names\nfrom model_separation\n"
        "where separation is not null and (select count(distinct model) from model_separation) > 1",
        Curves("n", "n (nodes)", menus=("family_names",), by="model"),
        "attnlake run --model EleutherAI/pythia-160m",
    ),
)
