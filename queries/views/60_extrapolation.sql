-- Every forecast with its scale: `origin` is the value of state 50, and `unit` the step to the next state.
create view internal.forecasts as
select
    model, family, realization, forecasts.t, target, log_probabilities, numeric_mass,
    case when is_generated then 'built-in' else 'unknown' end as scale,
    not is_generated or low is not null as may_leak,
    coalesce(low, 50) as origin, coalesce((high - low) / 900, 1) as unit
from stored.forecasts
join stored.families using (family)
left join (select family, realization, low, high from stored.states where t = 1) using (family, realization)
union all
select model, family, realization, t, target, log_probabilities, numeric_mass, scale, false, low, (high - low) / 900
from stored.series_forecasts;

-- # Forecasts: attnlake ingest --forecast 20,50

-- What probability does the model give each next state, after t states?
-- One row for each (model, family, realization, t, scale, state).
--   t: How many states the model has seen.
--   state: The number, 0 to 999.
--   probability: Normalised over the 1,000 numbers.
--   scale: How values became states: `past` (the values so far are 250 to 750), `first:T`, `LOW:HIGH`, `built-in`, or `unknown` where it was not recorded.
--   may_leak: Values after t set the scale, or may have. That flatters the model.
--   value: The state in the input's own units, on this forecast's scale.
create view extrapolation_distribution as
select
    model, family, realization, t, unnest(range(len(log_probabilities)))::integer as state,
    exp(unnest(log_probabilities)::double) as probability, scale, may_leak, origin + (state - 50) * unit as value
from internal.forecasts;

-- How well does the model continue the sequence after t states?
-- One row for each (model, family, realization, t, scale).
--   target: The true next state.
--   expected: The mean of the model's distribution over 000 to 999.
--   error: |expected − target| / 900.
--   target_logprob: The natural log of the target's probability, normalised over the 1,000 numbers.
--   numeric_mass: The probability of all 1,000 numbers together, before normalising.
create view extrapolation as
with means as (
    select model, family, realization, t, scale, sum(state * probability) as expected
    from extrapolation_distribution
    group by model, family, realization, t, scale
)
select
    model, family, realization, t, target, expected, abs(expected - target) / 900 as error,
    log_probabilities[target + 1]::double as target_logprob, numeric_mass, scale, may_leak
from internal.forecasts
join means using (model, family, realization, t, scale);

-- How does the error fall with context (Figure 5)? Errors are floored at 1e-6.
-- One row for each (model, family, t, scale).
--   error_geomean: The geometric mean of `error` over realizations.
--   log_error_std: The sample standard deviation of ln `error` over realizations.
create view extrapolation_summary as
select
    model, family, t, count(*) as realizations,
    exp(avg(ln(greatest(error, 1e-6)))) as error_geomean, stddev_samp(ln(greatest(error, 1e-6))) as log_error_std,
    avg(target_logprob) as target_logprob_mean, avg(numeric_mass) as numeric_mass_mean, scale, may_leak
from extrapolation
group by model, family, t, scale, may_leak;
