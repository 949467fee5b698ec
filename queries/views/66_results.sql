-- # Start here: attnlake ingest

-- A prompt's messages, apart from its response. Several are shown with their roles, as in `texts`.
create view internal.exchanges as
with parsed as (
    select
        family, realization,
        from_json(coalesce(json_extract(messages, '$$.messages'), messages::json), '[{"role": "varchar", "content": "varchar"}]') as turns
    from stored.prompts
),
divided as (
    select
        family, realization, len(turns) > 1 and (turns[-1]).role = 'assistant' as has_response,
        case when has_response then turns[:-2] else turns end as before,
        case when has_response then (turns[-1]).content end as response
    from parsed
)
select
    family, realization, response,
    case
        when len(before) = 1 then (before[1]).content
        else array_to_string([turn.role || ': ' || turn.content for turn in before], chr(10))
    end as text
from divided;

-- A diagnostic of a key that is still to be computed is refused. The other columns of `results` can be read meanwhile.
create macro internal.unless(refusal, value) as
case when refusal is null or getvariable('partial') is true then value else error(refusal) end;

-- What is known of each key? After `response` comes a typed column for each field, tag and label of the lake. One whose
-- name is taken starts with its view, as in `"records.text"`.
-- One row for each key.
--   text: The prompt without its response. For numbers and passages, it is the text of the n nodes.
--   response: The response that the file gave, or the model's own answer.
--   history_id: The row of `history` that made the key; null if the key is older than the history.
create view results as
with passages as (
    select model, family, realization, n, string_agg(text, '' order by node) as text
    from nodes
    semi join (from stored.families where not is_whole) using (family)
    group by model, family, realization, n
),
layer_means as (
    select
        capture_id, n, avg(fiedler) as fiedler, avg(hfer) as hfer, avg(spectral_entropy) as spectral_entropy,
        avg(effective_support) as effective_support
    from stored.diagnostics_so_far
    group by capture_id, n
),
commands as (
    select model, family, realization, n, history_id
    from stored.makers
    where list_contains(tables, 'keys')
)
select
    model, family, realization, n,
    coalesce(exchanges.text, passages.text) as text, coalesce(answers.text, exchanges.response) as response,
    internal.unless(refusal, fiedler) as fiedler, internal.unless(refusal, hfer) as hfer,
    internal.unless(refusal, spectral_entropy) as spectral_entropy,
    internal.unless(refusal, effective_support) as effective_support,
    logprob, mean_logprob, response_logprob,
    correct, f1, ended, history_id
from stored.keys
left join internal.exchanges using (family, realization)
left join passages using (model, family, realization, n)
left join layer_means using (capture_id, n)
left join stored.uncomputed using (model, family, realization, n)
left join scores using (model, family, realization, n)
left join answers using (model, family, realization, n)
left join commands using (model, family, realization, n);

-- Which commands have changed the lake?
-- One row for each command, or call from Python.
create view history as
select
    history_id, time::timestamp as time, command, command_line, options::json as options, finished, seconds, device,
    versions, files
from stored.history;

-- Which commands made each key and its rows?
-- One row for each (key, command).
create view provenance as
select model, family, realization, n, history_id, tables
from stored.makers;
