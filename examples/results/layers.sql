-- Which layers order the families by complexity? For a lake of sizes.toml.
-- One row for each (model, diagnostic, layer): Spearman's ρ across the main families at n = 1000.
with measures as (
    select model, realization, layer, diagnostic, value, complexity_rank
    from layer_diagnostics
    unpivot (value for diagnostic in (fiedler, hfer, effective_support))
    join families using (family)
    where kind = 'main' and n = 1000
),
ranks as (
    select
        model, realization, layer, diagnostic,
        -- Twice the centred mid-ranks.
        rank() over (families order by value) - rank() over (families order by value desc) as value_rank,
        rank() over (families order by complexity_rank) - rank() over (families order by complexity_rank desc) as rung
    from measures
    window families as (partition by model, realization, layer, diagnostic)
),
correlations as (
    select model, realization, layer, diagnostic, corr(value_rank, rung) as rho
    from ranks
    group by all
)
select model, diagnostic, layer, avg(rho) as mean, min(rho) as lowest, max(rho) as highest
from correlations
group by all
order by all;
