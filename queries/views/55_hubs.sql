-- # Controls: attnlake compute

-- Does one node take much of a layer's attention? The graph is then a star around that node.
-- One row for each (key, layer).
create view layer_hubs as
select model, family, realization, n, layer, hub_share, hub_node
from stored.keys
join stored.hubs using (capture_id, n);

-- # Controls

-- For which models has the lead failed to take the attention sink?
-- One row for each model with a hub share over 0.2: on its numbers, on its text, or in the lead's trial.
--   hub_share: The largest of those three. The first two are means over the layers of its keys of n ≥ 50.
--   warning: Why the model's numbers describe its attention sink, and the fix.
create view lead_warnings as
with shares as (
    select model, case when is_text then 'text' else 'numeric prompts' end as inputs,
        avg(hub_share) as hub_share
    from stored.keys
    join stored.hubs_so_far using (capture_id, n)
    join stored.families using (family)
    where n >= 50
    group by model, is_text
    union all
    -- Short prompts have a large hub share under any lead, so only the trial can speak for them.
    select model, 'a trial prompt', lead_hub_share
    from stored.models
)
select
    model, hub_share,
    format(
        'In {}, one node takes {:.0f}% of the attention on {}, and over 20% is too much. '
        || 'The lead has not taken the attention sink, so the graphs are stars, and the diagnostics describe '
        || 'the sink instead of the input. Ingest again under a new --label, with {}.',
        model, 100 * hub_share, inputs,
        case bos when 'auto' then 'a --lead for which `attnlake check` finds no hub' else '--bos auto' end
    ) as warning
from shares
join stored.models using (model)
where hub_share > 0.2
qualify row_number() over (partition by model order by hub_share desc, inputs) = 1
order by model;
