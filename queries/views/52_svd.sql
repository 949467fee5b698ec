-- # Controls: attnlake compute --svd

-- How many directions do the hidden states span? Keys have rows after `compute --svd`.
-- One row for each (key, layer).
create view layer_svd as
select model, family, realization, n, layer, effective_rank, mean_share
from stored.keys
join stored.layer_svd using (capture_id, n);

-- How do the layer means of `layer_svd` differ by family and length?
-- One row for each (model, family, n).
--   n: The number of nodes. Null for a family of prompts, all of which count, whatever their lengths.
create view svd_summary as
with layer_means as (
    select model, family, realization, n, avg(effective_rank) as effective_rank, avg(mean_share) as mean_share
    from layer_svd
    group by model, family, realization, n
)
select
    model, family, case when not is_whole then n end as n, count(*) as realizations,
    avg(effective_rank) as effective_rank_mean, stddev_samp(effective_rank) as effective_rank_std,
    avg(mean_share) as mean_share_mean, stddev_samp(mean_share) as mean_share_std
from layer_means
join stored.families using (family)
group by all;

-- What share of the hidden states' energy is in their first q singular values, in every layer?
-- One row for each (key, layer).
--   cumulative_share: The first q squared singular values over ‖X‖², X not centred.
create macro svd_energy_at(q) as table
select
    model, family, realization, n, layer,
    case when q >= 1 then list_sum(list_slice(energy_shares, 1, q)) else error('q counts from 1.') end as cumulative_share
from stored.keys
join stored.layer_svd using (capture_id, n);

-- How does `svd_energy_at(q)`, averaged over all layers, differ by family and length (Figure 12)?
-- One row for each (model, family, n).
create macro svd_energy_summary_at(q) as table
select
    model, family, n, count(*) as realizations,
    avg(cumulative_share) as cumulative_share_mean, stddev_samp(cumulative_share) as cumulative_share_std
from (
    select model, family, realization, n, avg(cumulative_share) as cumulative_share
    from svd_energy_at(q)
    group by model, family, realization, n
)
group by model, family, n;
