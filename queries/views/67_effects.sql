-- What does the lake now have under each set of keys that an edit has taken activations from?
create view internal.donors as
with named as (
    select distinct model, donor, donor_realizations, donor_lengths
    from stored.run_effects
    where donor is not null
),
realization_ranges as (
    select *, string_split(unnest(string_split(donor_realizations, ',')), ':')::integer[] as ends
    from named
),
donor_runs as (
    select * exclude (ends), unnest(generate_series(ends[1], ends[-1])) as realization
    from realization_ranges
),
length_ranges as (
    select *, string_split(unnest(string_split(donor_lengths, ',')), ':')::integer[] as ends
    from donor_runs
)
select
    model, donor, donor_realizations, donor_lengths,
    sha256(string_agg(prompt_id, ',' order by realization, n)) as donor_hash
from length_ranges
join stored.donor_keys using (model, realization)
join stored.nodes using (capture_id)
where family = donor and n between ends[1] and ends[-1] and node = n
group by model, donor, donor_realizations, donor_lengths;

-- # Edits: attnlake intervene --edit skip

-- What does an edit do to the model's predictions? Keys have rows after `attnlake intervene`.
-- One row for each (key, edit, layer, control, scope, horizon, nodes, donor, mean_over, answers), or for each set of layers edited together.
--   layer: The edited layer, from 1; null for several layers together.
--   horizon: How many last nodes are scored; null where the response is, or the token after the prompt.
--   scored_nodes: How many nodes are scored, either way.
--   mean_over: For `mean-head`, the realizations and the n of the donor's keys that the mean is over.
--   head_name: The edited heads as papers write them, counted from 0: `L9H9` is layer 10, head 10.
create view effects as
with still_true as (
    -- A row's prompt, its donor's keys and its answers may each have been replaced or removed since.
    select own.*
    from stored.run_effects as own
    join internal.prompts using (model, family, realization, n, prompt_id)
    left join internal.donors using (model, donor, donor_realizations, donor_lengths, donor_hash)
    left join stored.records as rights
        on rights.family = own.family and rights.realization = own.realization
        and rights.field = right_field and rights.value = right_value
    left join stored.records as wrongs
        on wrongs.family = own.family and wrongs.realization = own.realization
        and wrongs.field = wrong_field and wrongs.value = wrong_value
    where (own.donor is null or donors.donor is not null)
        and (own.answers is null or (rights.field is not null and wrongs.field is not null))
),
measured as (
    select model, family, realization, shared.*, 'all' as nodes
    from stored.keys
    join stored.effects as shared using (capture_id, n)
    union all by name
    from still_true
),
named_heads as (
    select distinct edit, layers, regexp_extract(edit, '(head|pattern)=(.*)', 2) as heads
    from measured
),
single_heads as (
    select edit, layers, heads, unnest(string_split(heads, '+')) as head
    from named_heads
    where heads <> ''
),
heads_in_layers as (
    select edit, layers, heads, try_cast(head as integer) as head, unnest(layers) as layer
    from single_heads
),
head_names as (
    -- A set that was typed in the papers' spelling has no numbers, and keeps that spelling.
    select edit, layers, coalesce(string_agg('L' || (layer - 1) || 'H' || (head - 1), '+' order by layer, head), heads) as head_name
    from heads_in_layers
    group by edit, layers, heads
)
select
    model, family, realization, n, edit, nullif(place, 0) as layer, control, scope,
    case when not is_response then horizon end as horizon,
    logprob_change, kl, size, error_change, layers, horizon as scored_nodes,
    node, nodes, donor,
    case when is_mean then 'realizations ' || donor_realizations || ' at n = ' || donor_lengths end as mean_over,
    answers, logit_diff, logit_diff_change, donor_logit_diff, head_name
from measured
left join head_names using (edit, layers);

-- How does an edit's effect differ by family, and is it more than its controls'?
-- One row for each (model, family, n, edit, layers, layer, control, scope, horizon, nodes, donor, mean_over, answers).
--   n: The number of nodes. Null for a family of prompts, all of which count, whatever their lengths.
--   distinct_realizations: How many of them have different prompts.
--   error_change_mean: The mean of `error_change`; null unless every realization has it.
--   logprob_difference_mean: In a control's row, the mean of the edit's `logprob_change` minus the control's. Null unless `size_ratio` is within 5% of 1, since a smaller change would seem to matter less.
--   logprob_difference_std: The sample standard deviation of those paired differences.
--   kl_difference_mean: The same for `kl`.
--   kl_difference_std: Its sample standard deviation.
--   error_difference_mean: The same for `error_change`.
--   error_difference_std: Its sample standard deviation.
--   logit_diff_difference_mean: The same for `logit_diff_change`.
--   logit_diff_difference_std: Its sample standard deviation.
--   size_ratio: In a control's row, its mean size over the edit's, on the same prompts. It is 1 for `random`, which edits as many heads.
--   node: The edited node, where it is the same one in every realization.
--   restored: For a patch with `--answers`, (mean patched − mean unedited) / (mean donor − mean unedited) of `logit_diff`. It is 0 if the patch does nothing, and 1 if it does as much as the whole donor. Null if the divisor is within 0.002 of zero.
create view effect_summary as
with paired as (
    select
        * replace (case when not is_whole then n end as n),
        any_value(logprob_change) filter (control = 'none') over of_edit - logprob_change as logprob_gap,
        any_value(kl) filter (control = 'none') over of_edit - kl as kl_gap,
        any_value(error_change) filter (control = 'none') over of_edit - error_change as error_gap,
        any_value(logit_diff_change) filter (control = 'none') over of_edit - logit_diff_change as logit_diff_gap,
        any_value(size) filter (control = 'none') over of_edit as edit_size
    from effects
    join internal.prompts using (model, family, realization, n)
    join stored.families using (family)
    window of_edit as (
        partition by model, family, realization, effects.n, edit, layer, layers, scope, horizon, nodes, donor, mean_over, answers
    )
),
cells as (
    select
        *,
        case
            when control = 'none' then null
            when sum(size) over cell is not distinct from sum(edit_size) over cell then 1
            else sum(size) over cell / sum(edit_size) over cell
        end as ratio,
        donor_logit_diff - (logit_diff - logit_diff_change) as donor_gap,
        case when abs(ratio - 1) <= 0.05 then logprob_gap end as logprob_difference,
        case when abs(ratio - 1) <= 0.05 then kl_gap end as kl_difference,
        case when abs(ratio - 1) <= 0.05 then error_gap end as error_difference,
        case when abs(ratio - 1) <= 0.05 then logit_diff_gap end as logit_diff_difference
    from paired
    window cell as (
        partition by model, family, n, edit, layer, layers, control, scope, horizon, nodes, donor, mean_over, answers
    )
)
select
    model, family, n, edit, layer, control, scope, horizon, layers,
    count(*) as realizations, count(distinct prompt_id) as distinct_realizations,
    avg(logprob_change) as logprob_change_mean, stddev_samp(logprob_change) as logprob_change_std,
    avg(kl) as kl_mean, stddev_samp(kl) as kl_std,
    avg(size) as size_mean, stddev_samp(size) as size_std,
    case when count(error_change) = count(*) then avg(error_change) end as error_change_mean,
    case when count(error_change) = count(*) then stddev_samp(error_change) end as error_change_std,
    avg(logprob_difference) as logprob_difference_mean, stddev_samp(logprob_difference) as logprob_difference_std,
    avg(kl_difference) as kl_difference_mean, stddev_samp(kl_difference) as kl_difference_std,
    case when count(error_difference) = count(*) then avg(error_difference) end as error_difference_mean,
    case when count(error_difference) = count(*) then stddev_samp(error_difference) end as error_difference_std,
    any_value(ratio) as size_ratio,
    case when min(node) = max(node) then min(node) end as node, nodes, donor, mean_over, answers,
    avg(logit_diff) as logit_diff_mean, stddev_samp(logit_diff) as logit_diff_std,
    avg(logit_diff_change) as logit_diff_change_mean, stddev_samp(logit_diff_change) as logit_diff_change_std,
    avg(logit_diff_difference) as logit_diff_difference_mean, stddev_samp(logit_diff_difference) as logit_diff_difference_std,
    avg(donor_logit_diff) as donor_logit_diff_mean,
    case when abs(avg(donor_gap)) > 0.002 then avg(logit_diff_change) / avg(donor_gap) end as restored,
    head_name
from cells
group by model, family, n, edit, layer, control, scope, horizon, layers, nodes, donor, mean_over, answers, head_name;
