-- Is a forecast any good? All but `t` and `is_covered` are in the input's own units, or else in states.
-- One row for each (model, family, realization, t).
--   actual: The value that came after t states: its state's, unless it was clipped.
--   forecast: The mean of the model's distribution.
--   low: The lower end of its 80% interval.
--   high: The upper end.
--   is_covered: Whether `actual` lies in that interval.
--   error: |forecast − actual|.
--   crps: The continuous ranked probability score of the whole distribution. For one number it is the error.
--   last_error: The error of repeating the last value.
--   mean_error: The error of the mean of the t values so far.
create view forecast_errors as
with series as (
    select
        family, realization, t, coalesce(low, 50) as origin, coalesce((high - low) / 900, 1) as unit,
        coalesce(clipped.value, origin + (state - 50) * unit) as value
    from stored.states
    semi join stored.forecasts using (family, realization)
    left join stored.clipped using (family, realization, t, channel)
),
contexts as (
    select
        family, realization, t, origin, unit, value as last_value, lead(value) over so_far as actual,
        avg(value) over so_far as mean_value
    from series
    window so_far as (partition by family, realization order by t)
),
outcomes as (
    select
        model, family, realization, t, unit, actual, last_value, mean_value, probability,
        origin + (state - 50) * unit as value,
        sum(probability) over (partition by model, family, realization, t order by state) as cumulative
    from extrapolation_distribution
    join contexts using (family, realization, t)
),
scored as (
    select
        model, family, realization, t, actual, last_value, mean_value, sum(probability * value) as forecast,
        min(value) filter (cumulative >= 0.1) as low, min(value) filter (cumulative >= 0.9) as high,
        -- E|X − actual| − E|X − X′| / 2.
        sum(probability * abs(value - actual) - unit * cumulative * (1 - cumulative)) as crps
    from outcomes
    group by model, family, realization, t, actual, last_value, mean_value
)
select
    model, family, realization, t, actual, forecast, low, high, actual between low and high as is_covered,
    abs(forecast - actual) as error, greatest(crps, 0) as crps, abs(last_value - actual) as last_error,
    abs(mean_value - actual) as mean_error
from scored;

-- Does the model forecast a family better than the last value and the running mean do?
-- One row for each (model, family, t).
--   coverage: The share of the 80% intervals that held the actual value.
create view forecast_summary as
select
    model, family, t, count(*) as realizations, avg(error) as error_mean, avg(crps) as crps_mean,
    avg(last_error) as last_error_mean, avg(mean_error) as mean_error_mean, avg(is_covered::integer) as coverage
from forecast_errors
group by model, family, t;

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
