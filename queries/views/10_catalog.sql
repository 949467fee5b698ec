-- # The lake: attnlake ingest

-- Which models are here, and how were they run?
-- One row for each model.
create view models as
select model, checkpoint, revision, dtype, bos, pool, precision, layers, lead, lead_tokens, lead_hub_share, chat_date
from stored.models;

-- Which families of inputs are here?
-- One row for each family.
create view families as
select family, kind, complexity_rank, channels, scale, season, answer, grade
from stored.families;

-- Where did each input come from?
-- One row for each (family, realization).
create view sources as
select family, realization, length, origin
from stored.sources;

-- The series or the document that each window was cut from: its origin, without the window's place in it.
create view internal.windows as
select family, realization, family || ': ' || regexp_replace(origin, ', (rows \d+–\d+|from character [\d,]+)$$', '') as series
from stored.sources
join stored.families using (family)
where not (is_generated or is_whole);

-- Which forward passes were stored, when, with what, and how large are they?
-- One row for each capture.
--   has_gini: False if it was captured with `--no-gini`.
create view captures as
select
    capture_id, model, captures.n, captures.layers, has_tensors,
    list_contains(optional, 'gini') as has_gini, path, bytes,
    checkpoint, revision, dtype, bos, pool, precision,
    captured_at::timestamp as captured_at, device, attention_path, underflowed_rows, versions, place, has_spectra
from stored.captures
join stored.models using (model);

-- Which prompts has each model seen, and which capture serves each?
-- One row for each key: (model, family, realization, n).
create view keys as
select keys.model, family, realization, keys.n, capture_id, has_tensors
from stored.keys
join stored.captures using (capture_id);

-- # The lake: attnlake tag NAME=VALUE

-- Which tags were given at ingest, or by `attnlake tag`?
-- One row for each (key, tag).
create view tags as
select model, family, realization, n, tag, value
from stored.keys
join stored.tags using (model, family, realization);

-- # Inputs: attnlake ingest

-- What did the model see?
-- One row for each (key, node).
--   part: `response` for a token that ends inside a prompt's response, and otherwise `prompt`.
create view nodes as
select
    keys.model, family, realization, keys.n, node, text, kind, t, channel, state, tokens,
    case when node between response[1] and response[2] then 'response' else 'prompt' end as part
from stored.keys
join stored.nodes using (capture_id)
join stored.captures using (capture_id)
where node <= keys.n;

-- Where a repair has set a capture's nodes aside, its keys are still known to have equal prompts.
create view internal.prompts as
select model, family, realization, n, keys.capture_id, coalesce(prompt_id, keys.capture_id || ' ' || n) as prompt_id
from stored.keys
left join stored.nodes on nodes.capture_id = keys.capture_id and node = n;
