-- # Diagnostics: attnlake compute

-- What is the low normalized spectrum, averaged over layers?
-- One row for each (key, k).
create view mean_normalized_spectrum as
select model, family, realization, n, k, avg(eigenvalue) as eigenvalue
from normalized_spectrum
group by model, family, realization, n, k;

-- How does the low normalized spectrum differ by family (Figure 7)?
-- One row for each (model, family, n, k).
create view normalized_spectrum_summary as
select model, family, n, k, count(*) as realizations, avg(eigenvalue) as eigenvalue_mean, stddev_samp(eigenvalue) as eigenvalue_std
from mean_normalized_spectrum
group by model, family, n, k;

create macro internal.band(energies, first_mode, last_mode) as
case
    when first_mode < 1 then error('Modes count from 1.')
    when first_mode > last_mode then 0
    else coalesce(list_sum(list_slice(energies, first_mode, last_mode)), 0)
end;

-- The energy in the top `count` modes, where the mode on the cutoff counts in proportion.
create macro internal.top_modes(energies, n, count) as
internal.band(energies, n - floor(count)::integer + 1, n)
    + (count - floor(count)) * coalesce(energies[n - floor(count)::integer], 0);

create macro internal.tail(energies, n, q) as
case
    when q between 0 and 1 then internal.top_modes(energies, n, round(q::double * n, 9))
    else error('q is a fraction of the modes, from 0 to 1.')
end;

-- What share of the energy is in the top fraction q of the modes?
-- One row for each (key, layer).
--   hfer: The share of the energy in the top q·n modes. The mode on the cutoff counts in proportion.
create macro hfer_at(q) as table
select model, family, realization, n, layer, internal.tail(energies, n, q) / nullif(total_energy, 0) as hfer
from stored.keys
join stored.modes using (capture_id, n);

-- What is `hfer_at(q)`, averaged over layers?
-- One row for each key.
create macro mean_hfer_at(q) as table
select model, family, realization, n, avg(hfer) as hfer
from hfer_at(q)
group by model, family, realization, n;

-- How does `hfer_at(q)` differ by family and length (Figure 8)?
-- One row for each (model, family, n).
create macro hfer_summary_at(q) as table
select model, family, n, count(*) as realizations, avg(hfer) as hfer_mean, stddev_samp(hfer) as hfer_std
from mean_hfer_at(q)
group by model, family, n;

-- How much energy is in a range of modes, both ends included?
-- One row for each (key, layer).
--   energy: ‖uᵀX‖², summed over the modes meant.
--   energy_share: That energy over ‖X‖².
create macro band_energy(first_mode, last_mode) as table
select model, family, realization, n, layer, energy, energy / nullif(total_energy, 0) as energy_share
from (
    select model, family, realization, n, layer, total_energy, internal.band(energies, first_mode, last_mode) as energy
    from stored.keys
    join stored.modes using (capture_id, n)
);

-- How does a band's share of the energy, averaged over layers, differ by family and length?
-- One row for each (model, family, n).
create macro band_energy_summary(first_mode, last_mode) as table
select
    model, family, n, count(*) as realizations,
    avg(energy_share) as energy_share_mean, stddev_samp(energy_share) as energy_share_std
from (
    select model, family, realization, n, avg(energy_share) as energy_share
    from band_energy(first_mode, last_mode)
    group by model, family, realization, n
)
group by model, family, n;
