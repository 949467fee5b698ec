-- The keys that the claims are judged on: the same families, realizations and lengths throughout.
-- The scope `main` is the main suite, `shuffled` its control, and `text` adds the families of text and code.
-- Here and below, `asked` is the length to judge at; null leaves it to each model's keys.
create macro internal.panel(asked) as table
with cells as (
    select scope, model, family, not is_text as is_numeric, complexity_rank, realization, n, prompt_id
    from internal.prompts
    semi join stored.diagnostics using (capture_id, n)
    join stored.families using (family)
    join (values ('main'), ('text'), ('shuffled')) as scopes (scope)
        on case scope when 'main' then is_main when 'text' then is_main or (is_text and not is_whole) else is_shuffled end
    qualify is_numeric or row_number() over (partition by scope, model, family, n, prompt_id order by realization) = 1
),
counts as (
    select scope, model, n, family, is_numeric, count(*) as realizations
    from cells
    group by scope, model, n, family, is_numeric
),
coverage as (
    select
        scope, model, n, count(distinct is_numeric) as sides, count(*) as families,
        count(*) filter (realizations > 1) as replicated
    from counts
    where n = coalesce(asked, n)
    group by scope, model, n
),
best_length as (
    -- The longest n that has most of the families, so that neither a stray long prompt nor a short one moves it.
    select scope, model, n
    from (
        select
            scope, model, n, sides,
            replicated >= 0.75 * max(replicated) over (partition by scope, model, sides) as enough_replicated,
            families >= 0.75 * max(families) over (partition by scope, model, sides) as enough_families
        from coverage
    )
    qualify row_number() over (
        partition by scope, model order by sides desc, enough_replicated desc, enough_families desc, n desc
    ) = 1
),
members as (
    select scope, model, family, n
    from counts
    join best_length using (scope, model, n)
    qualify realizations >= least(2, max(realizations) over (partition by scope, model, is_numeric))
),
complete as (
    select scope, model, realization, count(*) as families, list(prompt_id order by family) as prompts
    from cells
    join members using (scope, model, family, n)
    group by scope, model, realization
    qualify families = max(families) over (partition by scope, model)
),
replicates as (
    select scope, model, min(realization) as realization
    from complete
    group by scope, model, prompts
),
chosen as (
    select
        scope, model, family, is_numeric, complexity_rank, realization, cells.n, members.n as longest,
        count(*) over (partition by scope, model, cells.n) as keys
    from cells
    join members using (scope, model, family)
    join replicates using (scope, model, realization)
    where cells.n <= members.n
),
whole as (
    select scope, model, family, is_numeric, complexity_rank, realization, n, longest, keys
    from chosen
    qualify keys = max(keys) over (partition by scope, model)
)
select
    scope, model, family, is_numeric, complexity_rank, realization, n, longest,
    min(n) over (partition by scope, model) as shortest
from whole;

create view internal.measures as
select model, family, realization, n, diagnostic, value
from (
    select model, family, realization, n, fiedler, hfer, effective_support, gini, positional_hfer, positional_support
    from diagnostics
    left join baselines using (model, family, realization, n)
)
unpivot (value for diagnostic in (fiedler, hfer, effective_support, gini, positional_hfer, positional_support));

-- Every quantity that a claim compares across families, as one value for each family and realization.
create macro internal.profiles(asked) as table
with panels as materialized (from internal.panel(asked) where scope != 'text'),
panel as (from panels where scope = 'main'),
at_longest as (
    select model, family, realization, n, complexity_rank
    from panel
    where n = longest
),
ends as materialized (
    select
        model, family, realization, complexity_rank, diagnostic,
        max(value) filter (n = longest) as last_value, max(value) filter (n = shortest and n < longest) as first_value
    from panel
    join internal.measures using (model, family, realization, n)
    group by model, family, realization, complexity_rank, diagnostic
),
log_errors as (
    select model, family, realization, complexity_rank, t, ln(greatest(error, 1e-6)) as value,
        count(*) over (partition by model, t) as forecasts
    from at_longest
    join extrapolation using (model, family, realization)
),
error_ends as (
    select
        model, family, realization, complexity_rank, arg_max(value, t) as last_value,
        case when count(*) > 1 then arg_min(value, t) end as first_value
    from (from log_errors qualify forecasts = max(forecasts) over (partition by model))
    group by model, family, realization, complexity_rank
),
both_ends as materialized (
    select model, family, realization, complexity_rank, diagnostic, last_value, first_value from ends
    union all
    select model, family, realization, complexity_rank, 'error', last_value, first_value from error_ends
)
select model, family, realization, complexity_rank, 'longest' as profile, diagnostic, 0 as slice, last_value as value
from both_ends
union all
select model, family, realization, complexity_rank, 'shortest', diagnostic, 0, first_value
from both_ends
union all
select model, family, realization, complexity_rank, 'change', diagnostic, 0, last_value - first_value
from both_ends
union all
select model, family, realization, complexity_rank, 'layer', diagnostic, layer, value
from (from at_longest join layer_diagnostics using (model, family, realization, n))
unpivot (value for diagnostic in (fiedler, hfer, effective_support))
union all
select model, family, realization, complexity_rank, 'spectrum', 'eigenvalue', k, eigenvalue
from at_longest
join mean_normalized_spectrum using (model, family, realization, n)
where k > 1
union all
select model, family, realization, complexity_rank, 'longest', diagnostic, 0, avg(value)
from (
    select
        model, family, realization, complexity_rank,
        internal.tail(energies, n, 0.4) / nullif(total_energy, 0) as "hfer_0.4",
        internal.tail(energies, n, 0.3) / nullif(total_energy, 0) as "hfer_0.3",
        internal.tail(energies, n, 0.2) / nullif(total_energy, 0) as "hfer_0.2"
    from at_longest
    join stored.keys using (model, family, realization, n)
    join stored.modes using (capture_id, n)
)
unpivot (value for diagnostic in ("hfer_0.4", "hfer_0.3", "hfer_0.2"))
group by model, family, realization, complexity_rank, diagnostic
union all
select model, family, realization, complexity_rank, variant, diagnostic, 0, avg(value)
from (from at_longest join variant_diagnostics using (model, family, realization, n))
unpivot (value for diagnostic in (fiedler, hfer, effective_support))
where variant = 'value' or variant in ('centered', 'uniform') and diagnostic <> 'fiedler'
group by model, family, realization, complexity_rank, variant, diagnostic
union all
select model, family, realization, complexity_rank, 'shuffled', diagnostic, 0, value
from panels
join internal.measures using (model, family, realization, n)
where scope = 'shuffled' and n = longest;

-- Spearman's correlation, given mid-ranks. It needs three levels of complexity; equal values give 0.
create macro internal.rank_correlation(value_rank, complexity_rank) as
case when count(distinct complexity_rank) >= 3 then coalesce(nullif(corr(value_rank, complexity_rank), 'nan'), 0) end;

-- Whether one more realization could well have the other sign: its 95% prediction interval holds 0.
create macro internal.is_unsettled(value, least_std) as
abs(avg(value)) <= internal.t_quantile(count(value) - 1)
    * greatest(stddev_samp(value) * sqrt(1 + 1 / count(value)), least_std);

-- How each profile varies across the families, within one realization. The last three columns are of all
-- realizations: how far ρ could jump, and the spread within a family with the variance of its logarithm.
create macro internal.contrasts(asked) as table
with ranked as materialized (
    select
        model, family, realization, profile, diagnostic, slice, value, complexity_rank = 7 as chaotic,
        -- Twice the centred mid-ranks.
        rank() over (families order by value) - rank() over (families order by value desc) as value_rank,
        rank() over (families order by complexity_rank) - rank() over (families order by complexity_rank desc) as rung
    from internal.profiles(asked)
    where value is not null
    window families as (partition by model, realization, profile, diagnostic, slice)
),
across as (
    select
        model, realization, profile, diagnostic, slice, count(*) as families, avg(value) as mean,
        stddev_samp(value) as spread, avg(value) filter (chaotic) - avg(value) filter (not chaotic) as chaos_gap,
        internal.rank_correlation(value_rank, rung) as rho,
        sum(rung ^ 2) * (count(*) ^ 3 - count(*)) / 12 as rank_squares
    from ranked
    group by model, realization, profile, diagnostic, slice
),
unsettled_pairs as (
    select model, profile, diagnostic, slice, avg(a.rung - b.rung) as rungs_apart
    from ranked as a
    join ranked as b using (model, realization, profile, diagnostic, slice)
    where a.family < b.family
    group by model, profile, diagnostic, slice, a.family, b.family
    having internal.is_unsettled(a.value - b.value, 0)
),
swaps as (
    select model, profile, diagnostic, slice, sum(rungs_apart ^ 2) as swap_squares
    from unsettled_pairs
    group by model, profile, diagnostic, slice
),
of_families as (
    select model, profile, diagnostic, slice, var_samp(value) as variance, count(*) - 1 as df
    from ranked
    group by model, profile, diagnostic, slice, family
),
within_families as (
    select
        model, profile, diagnostic, slice, sqrt(avg(variance)) as within_std,
        -- One over twice Satterthwaite's degrees of freedom.
        sum(variance ^ 2 / df) / nullif(2 * sum(variance) ^ 2, 0) as log_within_variance
    from of_families
    group by model, profile, diagnostic, slice
)
select
    model, realization, profile, diagnostic, slice, families, mean, spread, chaos_gap, rho,
    -- Families on neighbouring rungs are 2 apart, which is the least swap there is.
    sqrt(greatest(swap_squares, 4) / nullif(rank_squares, 0)) as rho_step, within_std, log_within_variance
from across
join within_families using (model, profile, diagnostic, slice)
left join swaps using (model, profile, diagnostic, slice);
