-- Does patching the chosen heads move the predictions more than patching random ones? For a lake of patterns.toml.
-- One row for each (count of heads, donor, measure). Each realization gives one mean over the patched families.
with by_realization as (
    select
        len(string_split(edit, '+')) as heads, donor, measure, realization,
        avg(effect) filter (control = 'none') as chosen, avg(effect) filter (control = 'random') as random
    from effects
    unpivot (effect for measure in (kl, logprob_change))
    where edit like 'patch-pattern%'
    group by edit, donor, measure, realization
)
select
    heads, donor, measure,
    -- Each margin is Student's 95%, for four realizations.
    avg(chosen) as chosen_heads, 3.182 * stddev_samp(chosen) / sqrt(4) as chosen_margin,
    avg(random) as random_heads,
    avg(chosen - random) as difference, 3.182 * stddev_samp(chosen - random) / sqrt(4) as difference_margin
from by_realization
group by heads, donor, measure
order by heads, donor, measure;
