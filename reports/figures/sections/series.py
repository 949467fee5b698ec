"""Figures of the user's own series: against a parameter, with their forecasts, and where they change."""

from attnlake.reports.charts.curves import Curves
from attnlake.reports.charts.timeline import timeline
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import CHANNELS, kind_in, panels
from attnlake.store.definitions import kinds

_OWN = kind_in([kinds.SERIES])
_LOGISTIC, _BUILT_IN = kind_in([kinds.LOGISTIC]), kind_in([kinds.LOGISTIC, kinds.MAIN])

_BY_PARAMETER = f"""
    select
        model, if({_OWN}, family, null) as family, field, n, number as parameter,
        avg(fiedler) as fiedler_mean, stddev_samp(fiedler) as fiedler_std,
        avg(hfer) as hfer_mean, stddev_samp(hfer) as hfer_std,
        avg(effective_support) as effective_support_mean,
        stddev_samp(effective_support) as effective_support_std
    from diagnostics natural join records natural join families
    where number is not null and (
        {_OWN} or (family like 'logistic-%' and {_BUILT_IN} and exists (from families where {_LOGISTIC}))
    )
    group by model, if({_OWN}, family, null), field, n, parameter
    qualify count(*) over (partition by model, if({_OWN}, family, null), field, n) > 1
"""

_FORECASTS = f"""\
with shown as (
    from forecast_errors join families using (family)
    where {_OWN} and not may_leak
    qualify dense_rank() over (partition by model, family order by realization) <= 5
),
runs as (select model, family, realization, max(t) + 10 as last from shown group by all)
select
    model, family, realization, 'The series' as panel, 1 as rank, channel, t,
    coalesce(observed, clipped, value) as value, null as low, null as high
from runs natural join states
where t <= last
union all
select model, family, realization, 'The series', 1, 1, t + 1, forecast, low, high
from shown"""

_ERRORS = f"""\
select model, family, t, 'Mean error, in the series'' units' as panel, 1 as rank, forecast, mean,
    null as low, null as high
from (from forecast_summary join families using (family) where {_OWN} and not may_leak)
unpivot (mean for forecast in (
    error_mean as "the model's mean", crps_mean as "the model's distribution (CRPS)",
    last_error_mean as "the last value", mean_error_mean as "the running mean",
    seasonal_error_mean as "a season earlier"
))
union all
select model, family, t, 'The model''s error minus each naive one', 2,
    case baseline when 'last' then 'the last value' when 'mean' then 'the running mean'
        else 'a season earlier' end,
    difference, low, high
from forecast_differences join families using (family)
where {_OWN} and not may_leak"""

_LOOKBACK = f"""\
with runs as (
    select model, family, realization, width, max(n) as n
    from lookback
    group by model, family, realization, width
    qualify dense_rank() over (partition by model, family order by realization) <= 5
),
numbers as (
    select model, family, realization, width, n, node, t, channel, state
    from runs natural join nodes
    where kind = 'number'
),
curves as (
    select
        model, family, realization, width, 'The series' as panel, 1 as rank, channel, t,
        coalesce(observed, clipped, value, numbers.state) as value
    from numbers left join states using (family, realization, t, channel)
    union all
    select model, family, realization, width, 'Surprise (nats)', 2, 1, t, -sum(logprob)
    from numbers natural join node_scores natural join {CHANNELS}
    group by model, family, realization, width, t, channels
    having count(logprob) = channels  -- A prompt may end within a state.
    union all
    select model, family, realization, width, 'Lookback, mean over layers', 3, 1, t, avg(share)
    from numbers natural join lookback
    where channel = 1
    group by model, family, realization, width, t
)
select curves.*, {_OWN} as is_own from curves join families using (family)"""

FIGURES = (
    QueryFigure(
        "sweep",
        Section.SERIES,
        "The diagnostics against a parameter",
        "A field is a group's id, or a column that is constant within each group. The curve called all goes "
        "through the built-in families logistic-R, whose field is r. Where several realizations share a "
        "value, the band is one standard deviation.",
        panels("model, family, field, n, parameter", _BY_PARAMETER) + "\norder by parameter",
        Curves("parameter", "field", ("model", "field", "n")),
        "attnlake run --series FILE --group PARAMETER --realizations 20",
        title_of_one="{} against a parameter",
    ),
    QueryFigure(
        "forecasts",
        Section.SERIES,
        "Forecasts of the next value",
        "Each point is the model's mean forecast from the window's values before it, and its bar the "
        "80% interval. The first five windows are here.",
        _FORECASTS,
        timeline,
        "attnlake run --series FILE --forecast 10:100:10",
    ),
    QueryFigure(
        "forecast-errors",
        Section.SERIES,
        "The model against naive forecasts",
        "Means over the windows; lower is better. The second panel pairs the errors by window, with 95% "
        "intervals: the model beats a naive forecast where that band lies below zero. No later value set the "
        "scale of any of these forecasts. Those that an earlier release made are left out.",
        _ERRORS,
        Curves("t", "t (states seen)", ("model", "family"), by="forecast"),
        "attnlake run --series FILE --forecast 10:100:10",
    ),
    QueryFigure(
        "lookback",
        Section.SERIES,
        "Where does it change?",
        "The lookback is the attention that the nodes after a point give to all those before it. It dips "
        "where the input changes regime. Surprise is minus a state's log-probability, and needs ingest "
        "--score. The first five realizations are here.",
        _LOOKBACK,
        timeline,
        "attnlake compute --lookback 40",
    ),
)
