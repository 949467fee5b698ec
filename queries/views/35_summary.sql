-- What `attnlake run` prints. Prompts each have their own n, so all of a family's count.
create view internal.run_summary as
with chosen as (
    select *
    from diagnostics
    join stored.families using (family)
    qualify is_whole or n = max(n) over (partition by model, family)
)
select
    model, family, max(n) filter (not is_whole) as n, count(*) as realizations,
    avg(fiedler) as fiedler, avg(hfer) as hfer, avg(effective_support) as effective_support
from chosen
group by model, family, is_main, kind, complexity_rank
order by model, not is_main, kind, complexity_rank, family;
