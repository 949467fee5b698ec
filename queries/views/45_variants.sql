-- # Controls: attnlake compute --graph all

-- What are the diagnostics under another graph or signal? Keys have rows after `compute --graph`.
-- One row for each (key, variant, layer).
create view variant_diagnostics as
with variants as (
    select capture_id, n, variant, layer, fiedler, hfer, spectral_entropy, effective_support
    from stored.variant_diagnostics
    union all
    select capture_id, n, 'numeric', layer, fiedler, hfer, spectral_entropy, effective_support
    from stored.numeric_diagnostics
)
select model, family, realization, n, variant, layer, fiedler, hfer, spectral_entropy, effective_support
from stored.keys
join variants using (capture_id, n);

-- How do a variant's layer means differ by family and length? HFER is null unless every realization has it.
-- One row for each (model, family, n, variant).
--   n: The number of nodes. Null for a family of prompts, all of which count, whatever their lengths.
create view variant_summary as
with layer_means as (
    select
        model, family, realization, n, variant, avg(fiedler) as fiedler, avg(hfer) as hfer,
        avg(spectral_entropy) as spectral_entropy, avg(effective_support) as effective_support
    from variant_diagnostics
    group by model, family, realization, n, variant
)
select
    model, family, case when not is_whole then n end as n, variant, count(*) as realizations,
    avg(fiedler) as fiedler_mean, stddev_samp(fiedler) as fiedler_std,
    case when count(hfer) = count(*) then avg(hfer) end as hfer_mean,
    case when count(hfer) = count(*) then stddev_samp(hfer) end as hfer_std,
    avg(spectral_entropy) as spectral_entropy_mean, stddev_samp(spectral_entropy) as spectral_entropy_std,
    avg(effective_support) as effective_support_mean, stddev_samp(effective_support) as effective_support_std
from layer_means
join stored.families using (family)
group by all;
