-- Do the paper's claims hold in the value graph, as they do in the attention? For a lake of sizes.toml.
-- One row for each (model, claim, graph), from the main families at n = 1000 and the change since n = 100.
with graphs as (
    select model, 'attention' as graph, family, realization, n, fiedler, hfer, effective_support from layer_diagnostics
    union all
    select model, variant, family, realization, n, fiedler, hfer, effective_support from variant_diagnostics
    where variant = 'value'
),
means as (
    select
        model, graph, family, realization, n, complexity_rank,
        avg(fiedler) as fiedler, avg(hfer) as hfer, avg(effective_support) as support
    from graphs
    join families using (family)
    where kind = 'main'
    group by all
),
claims as (
    select
        model, graph, realization,
        avg(long.fiedler) filter (complexity_rank < 7) - avg(long.fiedler) filter (complexity_rank = 7)
            as "1 chaos lowers fiedler",
        avg(long.hfer) filter (complexity_rank = 7) - avg(long.hfer) filter (complexity_rank < 7)
            as "2 chaos raises hfer",
        avg(long.support - short.support) as "3 support grows with n",
        ln(stddev_samp(long.fiedler) / stddev_samp(short.fiedler)) as "4 families separate in fiedler",
        ln(stddev_samp(long.hfer) / stddev_samp(short.hfer)) as "4 families separate in hfer",
        ln(stddev_samp(long.support) / stddev_samp(short.support)) as "4 families separate in support",
        avg(short.hfer - long.hfer) as "9 hfer falls with n"
    from means as long
    join means as short using (model, graph, family, realization, complexity_rank)
    where long.n = 1000 and short.n = 100
    group by model, graph, realization
)
select
    model, claim, graph, avg(statistic) as statistic,
    4.303 * stddev_samp(statistic) / sqrt(3) as margin  -- Student's 95%, for three realizations.
from (unpivot claims on columns(* exclude (model, graph, realization)) into name claim value statistic)
group by model, claim, graph
order by model, claim, graph;
