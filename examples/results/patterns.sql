-- Does patching the chosen heads move the predictions more than patching random ones? For a lake of patterns.toml.
-- One row for each (donor, measure). Each realization gives one mean over the patched families.
with by_realization as (
    select
        donor, measure, realization,
        avg(effect) filter (control = 'none') as chosen, avg(effect) filter (control = 'random') as random
    from effects
    unpivot (effect for measure in (kl, logprob_change))
    where edit like 'patch-pattern%'
    group by donor, measure, realization
)
select
    donor, measure, avg(chosen) as chosen_heads, avg(random) as random_heads, avg(chosen - random) as difference,
    3.182 * stddev_samp(chosen - random) / sqrt(4) as margin  -- Student's 95%, for four realizations.
from by_realization
group by donor, measure
order by donor, measure;
