create macro internal.shell_word(word) as
case when regexp_full_match(word, '[\w@%+=:,./-]+') then word else '''' || replace(word, '''', '''\''''') || '''' end;

-- Each claim's statistic over the realizations, and half the width of its 95% interval.
create macro internal.estimates(asked) as table
with replicates as (
    from internal.statistics(asked)
    where value is not null
    qualify families = max(families) over (partition by model, claim, diagnostic)
),
pooled as (
    select
        model, claim, diagnostic, families, count(*) as realizations, avg(value) as statistic,
        -- If one realization were a step from the rest, the standard error would be step / realizations.
        internal.t_quantile(count(*) - 1) ^ 2 * (var_samp(value) / count(*) + (max(step) / count(*)) ^ 2)
            + 1.959964 ^ 2 * max(shared_variance) as square
    from replicates
    group by model, claim, diagnostic, families
)
select
    model, claim, diagnostic, families, realizations, statistic,
    case when sqrt(square) > 1e-12 * abs(statistic) then sqrt(square) end as margin
from pooled;

-- # Findings: attnlake run

-- Do the paper's claims hold at n = `length`, and do they survive the controls? docs/method.md gives each rule.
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
--   number: The claim's number in docs/method.md.
--   statement: The claim in words.
--   warning: Why the verdict is not to be trusted, from `lead_warnings`; null if there is no such reason.
--   reason: Why there is not enough data, and the command that adds it; null for the other verdicts.
--   origin: `paper` for the paper's claims, and `attnlake` for our own checks of them.
create macro findings_at(length) as table
with runs as materialized (
    select scope, model, longest, list(distinct n) as lengths, max(realization) + 1 as drawn
    from internal.panel(length)
    group by scope, model, longest
),
judged as (
    select
        models.model, number, claim, diagnostic, statement, origin, rule, threshold, needs, in_words, options, statistic,
        margin, coalesce(families, 0) as families, coalesce(realizations, 0) as realizations,
        statistic - margin as low, statistic + margin as high,
        case rule when 'rank correlation' then -1 when 'share of layers' then 0 end as least_value,
        case
            when statistic - margin > threshold then 'holds'
            when statistic + margin <= threshold then 'does not hold'
            else 'not enough data'
        end as verdict,
        coalesce(own.longest, main.longest, length, 400)::integer as judged_at, main.lengths,
        coalesce(own.drawn, main.drawn, 0) as drawn
    from models
    cross join internal.claims
    join internal.needs using (needs)
    left join internal.estimates(length) using (model, claim, diagnostic)
    left join runs as own on own.model = models.model and own.scope = needs.scope
    left join runs as main on main.model = models.model and main.scope = 'main'
),
next_runs as (
    select
        *,
        case
            -- Each length of a shuffled family is a pass of its own.
            when needs = 'shuffled' then [judged_at]
            when needs = 'turns' then coalesce(lengths, []) || [100, 300, 400, 500]
            when len(lengths) > 1 then lengths || [judged_at]
            else [greatest(judged_at // 4 * 2, 2), judged_at]
        end as next_lengths,
        case
            when statistic is null then greatest(drawn, 3)
            when margin is null then drawn + 2
            else greatest(2 * drawn, least(30, ceil(drawn * (margin / nullif(statistic - threshold, 0)) ^ 2)))
        end::integer as next_realizations
    from judged
)
select
    model, claim, diagnostic, case when statistic is not null then judged_at end as n, families, statistic,
    case when low < least_value then least_value else low end as low,
    case when least_value is not null and high > 1 then 1 else high end as high,
    verdict, threshold, rule, realizations, number, statement, warning,
    case when verdict = 'not enough data' then
        case
            when statistic is null then 'Never run: it needs ' || in_words || '.'
            when margin is null then 'Too few: an interval needs two realizations that differ.'
            else 'Inconclusive: the interval spans the threshold, and more realizations would narrow it.'
        end
        || format(
            ' Run: attnlake run --model {} {} --lengths {} --realizations {}', internal.shell_word(model), options,
            array_to_string(list_sort(list_distinct(next_lengths)), ','), next_realizations
        )
    end as reason,
    origin
from next_runs
left join lead_warnings using (model)
order by model, number, claim, diagnostic;

-- Do the paper's claims hold, at the longest n at which each model has most of the families?
-- One row for each (model, claim, diagnostic).
create view findings as
from findings_at(null);
