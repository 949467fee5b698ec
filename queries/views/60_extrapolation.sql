-- What probability does the model give each next state, after t states?
-- One row for each (model, family, realization, t, state).
--   state: The number, 0 to 999.
--   probability: Normalised over the 1,000 numbers.
create view extrapolation_distribution as
select
    model, family, realization, t, unnest(range(len(log_probabilities)))::integer as state,
    exp(unnest(log_probabilities)::double) as probability
from stored.forecasts;

-- How well does the model continue the sequence after t states?
-- One row for each (model, family, realization, t).
--   expected: The mean of the model's distribution over 000 to 999.
--   error: |expected − target| / 900.
--   target_logprob: The natural log of the target's probability, normalised over the 1,000 numbers.
create view extrapolation as
with means as (
    select model, family, realization, t, sum(state * probability) as expected
    from extrapolation_distribution
    group by model, family, realization, t
)
select
    model, family, realization, t, target, expected, abs(expected - target) / 900 as error,
    log_probabilities[target + 1]::double as target_logprob, numeric_mass
from stored.forecasts
join means using (model, family, realization, t);

-- How does the error fall with context (Figure 5)? Errors are floored at 1e-6.
-- One row for each (model, family, t).
--   error_geomean: The geometric mean of `error` over realizations.
--   log_error_std: The sample standard deviation of ln `error` over realizations.
create view extrapolation_summary as
select
    model, family, t, count(*) as realizations,
    exp(avg(ln(greatest(error, 1e-6)))) as error_geomean, stddev_samp(ln(greatest(error, 1e-6))) as log_error_std,
    avg(target_logprob) as target_logprob_mean, avg(numeric_mass) as numeric_mass_mean
from extrapolation
group by model, family, t;
