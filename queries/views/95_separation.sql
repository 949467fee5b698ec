-- # Findings: attnlake run --family main

-- Which model tells the main families apart best? Every row rests on the same families.
-- A model that has no more than half of the families that another has is left out, as is an n that lacks one.
-- One row for each (model, diagnostic, n).
--   diagnostic: The quantity meant.
--   families: How many families count.
--   between_std: The standard deviation of the family means.
--   within_std: The root of the mean variance over realizations within a family.
--   separation: `between_std` over `within_std`.
--   rank_correlation: Spearman's correlation of the family means with complexity rank.
--   family_names: The families that count, by complexity.
create view model_separation as
with cells as materialized (
    select model, diagnostic, n, family, complexity_rank, avg(value) as mean, var_samp(value) as variance
    from internal.measures
    join stored.families using (family)
    where is_main and diagnostic in ('fiedler', 'hfer', 'effective_support')
    group by model, diagnostic, n, family, complexity_rank
),
fullest_lengths as (
    select model, n, count(distinct family) as own_families
    from cells
    group by model, n
    qualify row_number() over (partition by model order by own_families desc, n desc) = 1
),
members as (
    select distinct model, family, own_families
    from cells
    join fullest_lengths using (model, n)
),
compared as (
    from members
    qualify 2 * own_families > max(own_families) over ()
),
shared as (
    select model, family
    from compared
    qualify count(*) over (partition by family) = count(distinct model) over ()
),
ranked as (
    select
        model, diagnostic, n, family, complexity_rank, mean, variance,
        -- Twice the centred mid-ranks.
        rank() over (families order by mean) - rank() over (families order by mean desc) as value_rank,
        rank() over (families order by complexity_rank) - rank() over (families order by complexity_rank desc) as rung
    from cells
    join shared using (model, family)
    window families as (partition by model, diagnostic, n)
)
select
    model, diagnostic, n, count(*) as families, stddev_samp(mean) as between_std, sqrt(avg(variance)) as within_std,
    between_std / nullif(within_std, 0) as separation,
    internal.rank_correlation(value_rank, rung) as rank_correlation,
    string_agg(family, ', ' order by complexity_rank, family) as family_names
from ranked
group by model, diagnostic, n
having count(*) = (select count(distinct family) from shared);
