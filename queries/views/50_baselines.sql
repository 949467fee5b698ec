-- # Controls: attnlake compute

-- What do measures that use no graph say?
-- One row for each (key, layer).
create view layer_baselines as
select model, family, realization, n, layer, gini, sink_mass, positional_hfer, positional_support
from stored.keys
join stored.baselines using (capture_id, n);

-- What are the baselines, averaged over layers?
-- One row for each key.
create view baselines as
select
    model, family, realization, n, avg(gini) as gini, avg(sink_mass) as sink_mass,
    avg(positional_hfer) as positional_hfer, avg(positional_support) as positional_support
from layer_baselines
group by model, family, realization, n;

-- How do the baselines differ by family and length (Figure 19)? Gini and positional HFER are null
-- unless every realization has them.
-- One row for each (model, family, n).
create view baseline_summary as
select
    model, family, n, count(*) as realizations,
    case when count(gini) = count(*) then avg(gini) end as gini_mean,
    case when count(gini) = count(*) then stddev_samp(gini) end as gini_std,
    avg(sink_mass) as sink_mass_mean, stddev_samp(sink_mass) as sink_mass_std,
    case when count(positional_hfer) = count(*) then avg(positional_hfer) end as positional_hfer_mean,
    case when count(positional_hfer) = count(*) then stddev_samp(positional_hfer) end as positional_hfer_std,
    avg(positional_support) as positional_support_mean, stddev_samp(positional_support) as positional_support_std
from baselines
group by model, family, n;

-- How much of the hidden states' energy is in their first q singular values?
-- One row for each (key, layer, q), in the last layer captured.
--   q: The singular value's place, from 1, descending.
--   energy_share: Its square over ‖X‖², X not centred.
--   cumulative_share: The sum of the first q shares.
create view svd_energy as
with flat as (
    select
        model, family, realization, n, layer, unnest(range(1, len(energy_shares) + 1))::integer as q,
        unnest(energy_shares)::double as energy_share
    from stored.keys
    join stored.svd using (capture_id, n)
)
select
    model, family, realization, n, layer, q, energy_share,
    sum(energy_share) over (partition by model, family, realization, n, layer order by q) as cumulative_share
from flat;

-- How does the last layer's cumulative SVD energy differ by family?
-- One row for each (model, family, n, layer, q).
create view svd_energy_summary as
select
    model, family, n, layer, q, count(*) as realizations,
    avg(cumulative_share) as cumulative_share_mean, stddev_samp(cumulative_share) as cumulative_share_std
from svd_energy
group by model, family, n, layer, q;
