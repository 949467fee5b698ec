-- Is a forecast any good? Values and errors are in the input's own units, or else in states.
-- A forecast whose next value is a gap has no row. One row for each (model, family, realization, t, scale).
--   actual: The value that came after t states. Where the lake lacks the file's own values, it is its state's.
--   forecast: The mean of the model's distribution.
--   low: The lower end of its 80% interval.
--   high: The upper end.
--   is_covered: Whether `actual` lies in that interval, to within half a state.
--   error: |forecast − actual|.
--   crps: The continuous ranked probability score of the whole distribution. For one number it is the error.
--   last_error: The error of repeating the last value that was observed.
--   mean_error: The error of the mean of the values observed so far.
--   seasonal_error: The error of the last value observed at the same point of the `--season`; null if there is none.
create view forecast_errors as
with series as (
    select
        family, realization, t, season,
        case when is_interpolated is not true then coalesce(observed, clipped, value, state) end as known
    from states
    join families using (family)
    semi join internal.forecasts using (family, realization)
),
contexts as (
    select
        family, realization, series.t - 1 as t, known as actual,
        last_value(known ignore nulls) over so_far as last_value, avg(known) over so_far as mean_value,
        case when season is not null then last_value(known ignore nulls) over in_season end as seasonal_value
    from series
    window
        so_far as (partition by family, realization order by series.t rows between unbounded preceding and 1 preceding),
        in_season as (
            partition by family, realization, series.t % season order by series.t
            rows between unbounded preceding and 1 preceding
        )
),
outcomes as (
    select
        model, family, realization, t, scale, actual, probability, value,
        sum(probability) over (partition by model, family, realization, t, scale order by state) as cumulative
    from extrapolation_distribution
    join contexts using (family, realization, t)
    where actual is not null
),
scored as (
    select
        model, family, realization, t, scale, sum(probability * value) as forecast,
        min(value) filter (cumulative >= 0.1) as low, min(value) filter (cumulative >= 0.9) as high,
        sum(probability * abs(value - actual)) as distance, sum(cumulative * (1 - cumulative)) as spread
    from outcomes
    group by model, family, realization, t, scale
)
select
    model, family, realization, t, actual, forecast, low, high,
    actual between low - unit / 2 and high + unit / 2 as is_covered, abs(forecast - actual) as error,
    -- E|X − actual| − E|X − X′| / 2.
    greatest(distance - unit * spread, 0) as crps,
    abs(last_value - actual) as last_error, abs(mean_value - actual) as mean_error,
    abs(seasonal_value - actual) as seasonal_error, scale, may_leak
from scored
join contexts using (family, realization, t)
join internal.forecasts using (model, family, realization, t, scale);

-- How large are the errors of the model and of the naive forecasts? `forecast_differences` tests the gaps.
-- One row for each (model, family, t, scale).
--   coverage: The share of the 80% intervals that held the actual value.
--   seasonal_error_mean: The mean of `seasonal_error`; null unless every realization has it.
create view forecast_summary as
select
    model, family, t, count(*) as realizations, avg(error) as error_mean, avg(crps) as crps_mean,
    avg(last_error) as last_error_mean, avg(mean_error) as mean_error_mean, avg(is_covered::integer) as coverage,
    case when count(seasonal_error) = count(*) then avg(seasonal_error) end as seasonal_error_mean, scale, may_leak
from forecast_errors
group by model, family, t, scale, may_leak;

-- Does the model beat each naive forecast, on the same windows? It does where `high` is below zero.
-- One row for each (model, family, t, scale, baseline).
--   baseline: `last`, `mean` or `seasonal`.
--   difference: The mean over windows of the model's error minus the baseline's.
--   low: The lower end of its 95% interval, by Student's t; null for one unit.
--   high: The upper end.
--   units: How many independent units the interval rests on: the series if there are several, or else the windows.
create view forecast_differences as
with paired as (
    select
        model, family, realization, t, scale, may_leak, baseline, error - baseline_error as own_difference, series
    from (from forecast_errors left join internal.windows using (family, realization))
    unpivot (baseline_error for baseline in (last_error as "last", mean_error as "mean", seasonal_error as seasonal))
),
centred as (
    select
        model, family, t, scale, may_leak, baseline, own_difference,
        own_difference - avg(own_difference) over cell as deviation,
        case when count(distinct series) over cell > 1 then series else realization::varchar end as unit
    from paired
    window cell as (partition by model, family, t, scale, baseline)
),
of_units as (
    select
        model, family, t, scale, may_leak, baseline,
        count(*) as windows, sum(own_difference) as total, sum(deviation) as deviation
    from centred
    group by model, family, t, scale, may_leak, baseline, unit
),
estimates as (
    select
        model, family, t, scale, may_leak, baseline, sum(windows)::bigint as realizations, count(*) as units,
        sum(total) / realizations as difference,
        internal.t_quantile(nullif(units - 1, 0))
            * sqrt(units / nullif(units - 1, 0) * sum(deviation ^ 2)) / realizations as margin
    from of_units
    group by model, family, t, scale, may_leak, baseline
)
select
    model, family, t, baseline, difference, difference - margin as low, difference + margin as high,
    realizations, units, scale, may_leak
from estimates;

-- # Forecasts: attnlake compute --lookback 10

-- Where does an input change? The share dips where the nodes after a boundary stop attending to those before it.
-- Keys have rows after `compute --lookback`. One row for each (key, layer, width, node).
--   node: The first node after the boundary, which has `width` nodes on both sides.
--   share: The mean weight that the `width` rows from `node` give to all the nodes before it.
create view lookback as
select
    model, family, realization, n, layer, width, unnest(range(width + 1, n - width + 2))::integer as node,
    unnest(shares)::double as share
from stored.keys
join stored.lookback using (capture_id, n);
