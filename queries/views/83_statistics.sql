-- Each claim's statistic in one realization, signed so that the claim says it is large. Realizations that
-- agree do not show it all: `step` is how far a coarse statistic could jump in another, and `shared_variance`
-- is that of an error which they all have.
create macro internal.statistics(asked) as table
with contrasts as materialized (from internal.contrasts(asked)),
panel as materialized (
    select scope, model, family, is_numeric, complexity_rank, realization, n, longest, shortest, diagnostic, value
    from internal.panel(asked)
    join internal.measures using (model, family, realization, n)
    where diagnostic in ('fiedler', 'hfer', 'effective_support')
),
direct (claim, profile, diagnostic, measure, sign) as (values
    ('chaos-lowers-fiedler', 'longest', 'fiedler', 'chaos_gap', -1),
    ('chaos-lowers-spectrum', 'spectrum', 'eigenvalue', 'chaos_gap', -1),
    ('hfer-rises-with-complexity', 'longest', 'hfer', 'rho', 1),
    ('hfer-rises-with-complexity', 'longest', 'hfer_0.4', 'rho', 1),
    ('hfer-rises-with-complexity', 'longest', 'hfer_0.3', 'rho', 1),
    ('hfer-rises-with-complexity', 'longest', 'hfer_0.2', 'rho', 1),
    ('support-grows-with-n', 'change', 'effective_support', 'mean', 1),
    ('support-grows-faster-with-complexity', 'change', 'effective_support', 'rho', 1),
    ('baselines-share-trends', 'longest', 'gini', 'rho', 1),
    ('baselines-share-trends', 'longest', 'positional_hfer', 'rho', 1),
    ('baselines-share-trends', 'longest', 'positional_support', 'rho', 1),
    ('error-falls-with-context', 'change', 'error', 'mean', -1),
    ('error-largest-for-chaos', 'longest', 'error', 'chaos_gap', 1),
    ('hfer-falls-with-n', 'change', 'hfer', 'mean', -1),
    ('hfer-falls-most-for-simple-inputs', 'change', 'hfer', 'rho', 1),
    ('ordering-survives-shuffling', 'shuffled', 'fiedler', 'chaos_gap', -1),
    ('ordering-survives-shuffling', 'shuffled', 'hfer', 'rho', 1),
    ('ordering-survives-shuffling', 'shuffled', 'effective_support', 'rho', 1),
    ('ordering-survives-centering', 'centered', 'hfer', 'rho', 1),
    ('ordering-survives-centering', 'centered', 'effective_support', 'rho', 1),
    ('ordering-survives-uniform-graph', 'uniform', 'hfer', 'rho', 1),
    ('ordering-survives-uniform-graph', 'uniform', 'effective_support', 'rho', 1),
    ('ordering-survives-value-graph', 'value', 'fiedler', 'chaos_gap', -1),
    ('ordering-survives-value-graph', 'value', 'hfer', 'rho', 1),
    ('ordering-survives-value-graph', 'value', 'effective_support', 'rho', 1)
),
baseline_pairs (diagnostic, baseline) as (values
    ('fiedler', 'gini'), ('hfer', 'positional_hfer'), ('effective_support', 'positional_support')
),
in_layers as (
    select
        model, diagnostic, realization, families, slice,
        case diagnostic when 'fiedler' then -chaos_gap else rho - 0.7 end as excess,
        case diagnostic when 'fiedler' then 0 else rho_step end as step
    from contrasts
    where profile = 'layer'
),
layer_doubts as (
    select model, diagnostic, internal.is_unsettled(excess, max(step) / count(*)) as is_unsettled
    from in_layers
    group by model, diagnostic, slice
),
layer_steps as (
    -- Layers move together, so their steps add. A settled one still has a chance in 20 of changing.
    select model, diagnostic, avg(case when is_unsettled then 1 else 0.05 end) as share_step
    from layer_doubts
    group by model, diagnostic
),
dips as (
    select
        model, realization, family,
        least(max(value) filter (n = shortest), max(value) filter (n = longest)) - max(value) filter (n = turn) as dip
    from panel
    join (values ('period-32', 300), ('period-64', 400)) as turns (family, turn) using (family)
    where scope = 'main' and diagnostic = 'fiedler' and shortest < 300 and longest >= 500
    group by model, realization, family
),
lesser_dips as (
    select model, realization, min(dip) as dip
    from dips
    group by model, realization
    having count(dip) = 2
)
select
    model, claim, diagnostic, realization, max(families) as families,
    min(sign * case measure when 'rho' then rho when 'mean' then mean else chaos_gap end) as value,
    max(case measure when 'rho' then rho_step else 0 end) as step, 0 as shared_variance
from contrasts
join direct using (profile, diagnostic)
group by model, claim, diagnostic, realization

union all
select model, 'families-separate-with-n', diagnostic, realization, families, ln(nullif(a.spread, 0) / nullif(b.spread, 0)), 0, 0
from contrasts as a
join contrasts as b using (model, realization, diagnostic, families)
where a.profile = 'longest' and b.profile = 'shortest'

union all
select
    model, 'baselines-separate-less', baseline, realization, families,
    ln(nullif(a.spread, 0) / nullif(a.within_std, 0)) - ln(nullif(b.spread, 0) / nullif(b.within_std, 0)),
    0, a.log_within_variance + b.log_within_variance
from contrasts as a
join contrasts as b using (model, realization, profile, families)
join baseline_pairs on a.diagnostic = baseline_pairs.diagnostic and b.diagnostic = baseline
where profile = 'longest'

union all
select
    model, 'ordering-holds-in-most-layers', diagnostic, realization, max(families), avg((excess > 0)::integer), share_step, 0
from in_layers
join layer_steps using (model, diagnostic)
group by model, diagnostic, realization, share_step

union all
select
    model, 'text-lies-beyond-numbers', diagnostic, realization, count(*),
    case diagnostic
        when 'fiedler' then min(value) filter (is_numeric) - max(value) filter (not is_numeric)
        else min(value) filter (not is_numeric) - max(value) filter (is_numeric)
    end,
    0, 0
from panel
where scope = 'text' and n = longest
group by model, diagnostic, realization

union all
-- Two families alone are often equal in two realizations, which then give exactly the same dip.
select model, 'long-periods-turn-up', 'fiedler', min(realization), 2, dip, 0, 0
from lesser_dips
group by model, dip

union all
-- The main families have more distinct states as they grow more complex, so no regression can part the two.
-- A shuffled orbit has the same states as the orbit, and is harder to predict.
select
    model, 'ordering-survives-distinct-states', diagnostic, realization, count(*),
    avg(shuffled.value - ordered.value) * case diagnostic when 'fiedler' then -1 else 1 end, 0, 0
from panel as shuffled
join internal.measures as ordered using (model, realization, n, diagnostic)
where scope = 'shuffled' and n = longest and shuffled.family = 'shuffled-' || ordered.family
    and complexity_rank between 1 and 6
group by model, diagnostic, realization;
