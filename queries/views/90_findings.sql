-- Each claim's statistic in one realization, signed so that the claim says it is large.
create view internal.statistics as
with contrasts as materialized (from internal.contrasts),
panel as materialized (
    select scope, model, family, is_numeric, realization, n, longest, shortest, diagnostic, value
    from internal.panel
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
    ('hfer-falls-most-for-simple-inputs', 'change', 'hfer', 'rho', 1)
),
spreads (claim, diagnostic, wide, narrow, narrow_profile) as (values
    ('families-separate-with-n', 'fiedler', 'fiedler', 'fiedler', 'shortest'),
    ('families-separate-with-n', 'hfer', 'hfer', 'hfer', 'shortest'),
    ('families-separate-with-n', 'effective_support', 'effective_support', 'effective_support', 'shortest'),
    ('baselines-separate-less', 'gini', 'fiedler', 'gini', 'longest'),
    ('baselines-separate-less', 'positional_hfer', 'hfer', 'positional_hfer', 'longest'),
    ('baselines-separate-less', 'positional_support', 'effective_support', 'positional_support', 'longest')
),
dips as (
    select
        model, realization, family,
        least(max(value) filter (n = shortest), max(value) filter (n = longest)) - max(value) filter (n = turn) as dip
    from panel
    join (values ('period-32', 300), ('period-64', 400)) as turns (family, turn) using (family)
    where scope = 'main' and diagnostic = 'fiedler' and shortest < turn and turn < longest
    group by model, realization, family
)
select
    model, claim, diagnostic, realization, max(families) as families,
    min(sign * case measure when 'rho' then rho when 'mean' then mean else chaos_gap end) as value
from contrasts
join direct using (profile, diagnostic)
group by model, claim, diagnostic, realization

union all
select a.model, claim, spreads.diagnostic, a.realization, a.families, ln(nullif(a.spread, 0) / nullif(b.spread, 0))
from spreads
join contrasts as a on a.profile = 'longest' and a.diagnostic = wide
join contrasts as b on b.profile = narrow_profile and b.diagnostic = narrow
    and (b.model, b.realization, b.families) = (a.model, a.realization, a.families)

union all
select
    model, 'ordering-holds-in-most-layers', diagnostic, realization, max(families),
    avg((case diagnostic when 'fiedler' then chaos_gap < 0 else rho > 0.7 end)::integer)
from contrasts
where profile = 'layer'
group by model, diagnostic, realization

union all
select
    model, 'text-lies-beyond-numbers', diagnostic, realization, count(*),
    case diagnostic
        when 'fiedler' then min(value) filter (is_numeric) - max(value) filter (not is_numeric)
        else min(value) filter (not is_numeric) - max(value) filter (is_numeric)
    end
from panel
where scope = 'text' and n = longest
group by model, diagnostic, realization

union all
-- Two families alone are often equal in two realizations, which then give exactly the same dip.
select model, 'long-periods-turn-up', 'fiedler', min(realization), families, dip
from (select model, realization, count(dip) as families, min(dip) as dip from dips group by model, realization)
group by model, families, dip;

create view internal.claims as
select number, claim, unnest(diagnostics) as diagnostic, rule, threshold::double as threshold, statement
from (values
    (1, 'chaos-lowers-fiedler', ['fiedler'], 'gap', 0,
        'Chaotic inputs give less connected graphs than constant and periodic ones.'),
    (1, 'chaos-lowers-spectrum', ['eigenvalue'], 'gap', 0,
        'Chaotic inputs lower every normalized eigenvalue from k = 2 to 11.'),
    (2, 'hfer-rises-with-complexity', ['hfer', 'hfer_0.4', 'hfer_0.3', 'hfer_0.2'], 'rank correlation', 0.7,
        'The more complex the input, the more energy lies at high graph frequencies.'),
    (3, 'support-grows-with-n', ['effective_support'], 'change', 0,
        'Energy spreads over more modes as the context grows.'),
    (3, 'support-grows-faster-with-complexity', ['effective_support'], 'rank correlation', 0.7,
        'Energy spreads over the modes faster for more complex inputs.'),
    (4, 'families-separate-with-n', ['fiedler', 'hfer', 'effective_support'], 'log ratio', 0,
        'Families lie further apart in a longer context.'),
    (5, 'ordering-holds-in-most-layers', ['fiedler', 'hfer', 'effective_support'], 'share of layers', 0.5,
        'The ordering of the families shows in most single layers.'),
    (6, 'baselines-share-trends', ['gini', 'positional_hfer', 'positional_support'], 'rank correlation', 0,
        'Measures that use no graph also rise with complexity.'),
    (6, 'baselines-separate-less', ['gini', 'positional_hfer', 'positional_support'], 'log ratio', 0,
        'Measures that use no graph separate the families less.'),
    (7, 'error-falls-with-context', ['error'], 'change', 0,
        'The next state is predicted better from a longer context.'),
    (7, 'error-largest-for-chaos', ['error'], 'gap', 0,
        'Chaotic inputs are predicted worse than constant and periodic ones.'),
    (8, 'text-lies-beyond-numbers', ['fiedler', 'hfer', 'effective_support'], 'gap', 0,
        'Text and code give less connected graphs and rougher signals than any numeric family.'),
    (9, 'hfer-falls-with-n', ['hfer'], 'change', 0,
        'Hidden states grow smoother on the graph as the context grows.'),
    (9, 'hfer-falls-most-for-simple-inputs', ['hfer'], 'rank correlation', 0.7,
        'Hidden states smooth out most for the simplest inputs.'),
    (10, 'long-periods-turn-up', ['fiedler'], 'gap', 0,
        'Connectivity for periods 32 and 64 first falls, then turns up once the period has repeated.')
) as claims (number, claim, diagnostics, rule, threshold, statement);

-- Student's t for a two-sided 95% interval: a table, and then its Cornish–Fisher expansion.
create macro internal.t_quantile(df) as
coalesce(
    [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262][df],
    1.959964 + 2.372272 / df + 2.822499 / df ^ 2 + 2.555850 / df ^ 3
);

-- Do the paper's claims hold for this model? docs/findings.md gives each rule.
-- One row for each (model, claim, diagnostic).
--   claim: The claim's stable name.
--   diagnostic: The quantity meant.
--   n: The length at which it was judged; trends end there.
--   families: How many families count.
--   statistic: The mean over realizations of the claim's statistic. The claim says it exceeds `threshold`.
--   low: The lower end of its 95% interval; null where none can be had.
--   high: The upper end.
--   verdict: `holds`, `does not hold`, or `not enough data`.
--   threshold: What the statistic must exceed.
--   rule: The kind of statistic.
--   realizations: How many distinct realizations count.
--   number: The claim's number in docs/findings.md.
--   statement: The claim in words.
--   warning: Why the verdict is not to be trusted, from `lead_warnings`; null if there is no such reason.
create view findings as
with replicates as (
    select model, claim, diagnostic, families, value
    from internal.statistics
    where value is not null
    qualify families = max(families) over (partition by model, claim, diagnostic)
),
pooled as (
    select
        model, claim, diagnostic, families, count(*) as realizations, avg(value) as statistic,
        -- Two equal values of a coarse statistic are no measure of its spread.
        case when count(*) > 2 or stddev_samp(value) > 0
            then internal.t_quantile(count(*) - 1) * stddev_samp(value) / sqrt(count(*))
        end as margin
    from replicates
    group by model, claim, diagnostic, families
),
lengths as (
    select distinct scope, model, longest as n
    from internal.panel
),
intervals as (
    select
        models.model, number, claim, diagnostic, statement, rule, threshold, statistic,
        case when statistic is not null then n end as n,
        coalesce(families, 0) as families, coalesce(realizations, 0) as realizations,
        statistic - margin as low, statistic + margin as high,
        case rule when 'rank correlation' then -1 when 'share of layers' then 0 end as least_value
    from models
    cross join internal.claims
    left join pooled using (model, claim, diagnostic)
    left join lengths on lengths.model = models.model and scope = case number when 8 then 'text' else 'main' end
)
select
    model, claim, diagnostic, n, families, statistic,
    case when low < least_value then least_value else low end as low,
    case when least_value is not null and high > 1 then 1 else high end as high,
    case when low > threshold then 'holds' when high <= threshold then 'does not hold' else 'not enough data' end as verdict,
    threshold, rule, realizations, number, statement, warning
from intervals
left join lead_warnings using (model)
order by model, number, claim, diagnostic;

-- Which model tells the main families apart best? Only families that every model has at that n count.
-- One row for each (model, diagnostic, n).
--   diagnostic: The quantity meant.
--   families: How many families count.
--   between_std: The standard deviation of the family means.
--   within_std: The root of the mean variance over realizations within a family.
--   separation: `between_std` over `within_std`.
--   rank_correlation: Spearman's correlation of the family means with complexity rank.
create view model_separation as
with family_means as (
    select model, diagnostic, n, family, complexity_rank, avg(value) as mean, var_samp(value) as variance
    from internal.measures
    join stored.families using (family)
    where is_main and diagnostic in ('fiedler', 'hfer', 'effective_support')
    group by model, diagnostic, n, family, complexity_rank
),
shared as (
    from family_means
    qualify count(*) over (partition by diagnostic, n, family) = count(distinct model) over (partition by diagnostic, n)
),
ranked as (
    select
        model, diagnostic, n, mean, variance,
        rank() over (families order by mean) - rank() over (families order by mean desc) as value_rank,
        rank() over (families order by complexity_rank) - rank() over (families order by complexity_rank desc) as rung
    from shared
    window families as (partition by model, diagnostic, n)
)
select
    model, diagnostic, n, count(*) as families, stddev_samp(mean) as between_std, sqrt(avg(variance)) as within_std,
    between_std / nullif(within_std, 0) as separation,
    internal.rank_correlation(value_rank, rung) as rank_correlation
from ranked
group by model, diagnostic, n;
