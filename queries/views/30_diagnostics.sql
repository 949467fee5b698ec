-- # Diagnostics: attnlake compute${option}

-- How connected is each layer's graph, and how smooth are the hidden states on it?${graph}
-- One row for each (key, layer).
create view ${prefix}layer_diagnostics as
select model, family, realization, n, layer, fiedler, hfer, spectral_entropy, effective_support
from stored.keys
join stored.${prefix}diagnostics using (capture_id, n);

-- What are the diagnostics, averaged over layers?${graph}
-- One row for each key.
create view ${prefix}diagnostics as
select
    model, family, realization, n, avg(fiedler) as fiedler, avg(hfer) as hfer,
    avg(spectral_entropy) as spectral_entropy, avg(effective_support) as effective_support
from ${prefix}layer_diagnostics
group by model, family, realization, n;

-- How do the layer means differ by family and length (Figure 3)?${graph}
-- One row for each (model, family, n).
--   distinct_realizations: How many of them have different prompts.
create view ${prefix}diagnostic_summary as
select
    model, family, n, count(*) as realizations, count(distinct prompt_id) as distinct_realizations,
    avg(fiedler) as fiedler_mean, stddev_samp(fiedler) as fiedler_std,
    avg(hfer) as hfer_mean, stddev_samp(hfer) as hfer_std,
    avg(spectral_entropy) as spectral_entropy_mean, stddev_samp(spectral_entropy) as spectral_entropy_std,
    avg(effective_support) as effective_support_mean, stddev_samp(effective_support) as effective_support_std
from ${prefix}diagnostics
join internal.prompts using (model, family, realization, n)
group by model, family, n;

-- How do single layers differ by family and length (Figure 9)?${graph}
-- One row for each (model, family, n, layer).
create view ${prefix}layer_summary as
select
    model, family, n, layer, count(*) as realizations,
    avg(fiedler) as fiedler_mean, stddev_samp(fiedler) as fiedler_std,
    avg(hfer) as hfer_mean, stddev_samp(hfer) as hfer_std,
    avg(spectral_entropy) as spectral_entropy_mean, stddev_samp(spectral_entropy) as spectral_entropy_std,
    avg(effective_support) as effective_support_mean, stddev_samp(effective_support) as effective_support_std
from ${prefix}layer_diagnostics
group by model, family, n, layer;

-- How much of the hidden states' energy is in each graph Fourier mode?${graph}
-- Close eigenvalues make the energy of a single mode ill-conditioned: rounding can move it by over a
-- tenth, while sums over bands hold. One row for each (key, layer, mode).
--   mode: The mode, from 1, by ascending eigenvalue.
--   eigenvalue: Of the combinatorial Laplacian.
--   energy: ‖uᵀX‖², summed over the modes meant.
--   energy_share: That energy over ‖X‖².
create view ${prefix}modes as
with flat as (
    select
        model, family, realization, n, layer, total_energy, unnest(range(1, len(energies) + 1))::integer as mode,
        unnest(eigenvalues)::double as eigenvalue, unnest(energies)::double as energy
    from stored.keys
    join stored.${prefix}modes using (capture_id, n)
)
select model, family, realization, n, layer, mode, eigenvalue, energy, energy / nullif(total_energy, 0) as energy_share
from flat;

-- What is the low end of the normalized Laplacian's spectrum?${graph}
-- One row for each (key, layer, k), for k up to 11.
--   k: The eigenvalue's place, from 1, ascending.
--   eigenvalue: Of the normalized Laplacian.
create view ${prefix}normalized_spectrum as
select
    model, family, realization, n, layer, unnest(range(1, len(normalized_eigenvalues) + 1))::integer as k,
    unnest(normalized_eigenvalues)::double as eigenvalue
from stored.keys
join stored.${prefix}diagnostics using (capture_id, n);
