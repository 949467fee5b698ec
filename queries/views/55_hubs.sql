-- Does one node take much of a layer's attention? The graph is then a star around that node.
-- One row for each (key, layer).
create view layer_hubs as
select model, family, realization, n, layer, hub_share, hub_node
from stored.keys
join stored.hubs using (capture_id, n);

-- For which models has the lead failed to take the attention sink?
-- One row for each model whose numeric prompts of n ≥ 50 have a mean hub share over 0.2.
--   hub_share: The mean of `hub_share` over the layers of its numeric keys of n ≥ 50.
--   warning: Why the model's numbers describe its attention sink, and the fix.
create view lead_warnings as
with means as (
    select model, avg(hub_share) as hub_share
    from layer_hubs
    join stored.families using (family)
    where not is_text and n >= 50
    group by model
)
select
    model, hub_share,
    format(
        'In {}, one node takes {:.0f}% of the attention on numeric prompts, and over 20% is too much. '
        || 'The lead has not taken the attention sink, so the graphs are stars, and the diagnostics describe '
        || 'the sink instead of the input. Ingest again under a new --label, with {}.',
        model, 100 * hub_share,
        case bos when 'auto' then 'a --lead for which `attnlake check` finds no hub' else '--bos auto' end
    ) as warning
from means
join stored.models using (model)
where hub_share > 0.2
order by model;
