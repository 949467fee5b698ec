-- In which layers does chaos lower the Fiedler value? For a lake of sizes.toml.
-- One row for each (model, layer): the chaotic families' mean minus that of the other main ones, at n = 1000.
with gaps as (
    select
        model, realization, layer,
        avg(fiedler) filter (complexity_rank = 7) - avg(fiedler) filter (complexity_rank < 7) as gap
    from layer_diagnostics
    join families using (family)
    where kind = 'main' and n = 1000
    group by model, realization, layer
)
select
    split_part(model, '/', 2) as model, layer, avg(gap) as gap,
    4.303 * stddev_samp(gap) / sqrt(3) as margin  -- Student's 95%, for three realizations.
from gaps
group by gaps.model, layer
order by all;
