-- # Heads: attnlake run --heads stats

-- Where does each head look? Each value is a mean over rows. Keys have rows after `ingest --heads stats`.
-- One row for each (key, layer, head).
create view head_stats as
select
    model, family, realization, n, layer, head,
    sink_mass, self_weight, previous, duplicate, induction, entropy, distance
from stored.keys
join stored.head_stats using (capture_id, n);

-- # Heads: attnlake run --heads full

-- What are the diagnostics with one head's attention as the graph? Keys have rows after `ingest --heads full`.
-- A value is null where repeated eigenvalues leave it open.
-- One row for each (key, layer, head).
create view head_diagnostics as
select model, family, realization, n, layer, head, fiedler, hfer, spectral_entropy, effective_support
from stored.keys
join stored.head_diagnostics using (capture_id, n);

-- # Heads: attnlake run --heads stats

-- What is known of each head, one measure at a time? Null values are left out.
-- One row for each (key, layer, head, measure).
--   measure: The name of a column of `head_stats` or `head_diagnostics`.
--   value: That column's value.
create view head_measures as
select model, family, realization, n, layer, head, measure, value
from head_stats
unpivot (value for measure in (sink_mass, self_weight, previous, duplicate, induction, entropy, distance))
union all
select model, family, realization, n, layer, head, measure, value
from head_diagnostics
unpivot (value for measure in (fiedler, hfer, spectral_entropy, effective_support));

-- How does each head's measure differ by family?
-- One row for each (model, family, n, layer, head, measure).
--   n: The number of nodes. Null for a family of prompts, all of which count, whatever their lengths.
create view head_summary as
select
    model, family, case when not is_whole then n end as n, layer, head, measure,
    count(*) as realizations, avg(value) as value_mean, stddev_samp(value) as value_std
from head_measures
join stored.families using (family)
group by all;

-- # Heads: attnlake run --family main --heads stats

-- Which heads follow the complexity of the input? Among hundreds of heads, some do by chance.
-- One row for each (model, n, layer, head, measure) that has three complexity ranks of the main suite.
--   families: How many families count.
--   spearman: The rank correlation of the families' means with `complexity_rank`; null if they are all equal.
create view head_complexity as
with ranks as (
    select
        model, n, layer, head, measure, complexity_rank,
        -- Ties take the mean of their ranks, which differs from this by a scale and a shift.
        rank() over (by_head order by value_mean) - rank() over (by_head order by value_mean desc) as value_rank,
        rank() over (by_head order by complexity_rank) - rank() over (by_head order by complexity_rank desc) as rung
    from head_summary
    join stored.families using (family)
    where is_main
    window by_head as (partition by model, n, layer, head, measure)
)
select
    model, n, layer, head, measure, count(*) as families,
    case when max(value_rank) > 0 then corr(value_rank, rung) end as spearman
from ranks
group by model, n, layer, head, measure
having count(distinct complexity_rank) >= 3;
