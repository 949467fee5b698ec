-- Which heads' graphs differ most between chaos and cycles? For a lake of patterns.toml.
-- One row: the 20 heads with the largest gap in their mean Fiedler value, written as a set for `--edit`.
with gaps as (
    select
        layer, head,
        avg(fiedler) filter (complexity_rank = 7) - avg(fiedler) filter (complexity_rank < 7) as gap
    from head_diagnostics
    join families using (family)
    group by layer, head
    order by abs(gap) desc
    limit 20
)
select
    string_agg('L' || (layer - 1) || 'H' || (head - 1), '+' order by layer, head) as heads,
    min(gap) as lowest_gap, max(gap) as highest_gap
from gaps;
