-- What does an edit do to the model's predictions? Keys have rows after `attnlake intervene`.
-- One row for each (key, edit, layer, control, scope, horizon), or for each set of layers edited together.
--   layer: The edited layer, from 1; null with `--together`.
--   horizon: How many last nodes are scored; null where the response is.
--   scored_nodes: How many nodes are scored, either way.
create view effects as
select
    model, family, realization, n, edit, nullif(place, 0) as layer, control, scope,
    case when not is_response then horizon end as horizon,
    logprob_change, kl, size, error_change, layers, horizon as scored_nodes
from stored.keys
join stored.effects using (capture_id, n);

-- How does an edit's effect differ by family, and is it more than its controls'?
-- One row for each (model, family, n, edit, layers, layer, control, scope, horizon).
--   n: The number of nodes. Null for a family of prompts, all of which count, whatever their lengths.
--   distinct_realizations: How many of them have different prompts.
--   error_change_mean: The mean of `error_change`; null unless every realization has it.
--   logprob_difference_mean: In a control's row, the mean of the edit's `logprob_change` minus the control's. Null unless `size_ratio` is within 5% of 1, since a smaller change would seem to matter less.
--   logprob_difference_std: The sample standard deviation of those paired differences.
--   kl_difference_mean: The same for `kl`.
--   kl_difference_std: Its sample standard deviation.
--   error_difference_mean: The same for `error_change`.
--   error_difference_std: Its sample standard deviation.
--   size_ratio: In a control's row, its mean size over the edit's, on the same prompts.
create view effect_summary as
with paired as (
    select
        * replace (case when not is_whole then n end as n),
        any_value(logprob_change) filter (control = 'none') over of_edit - logprob_change as logprob_gap,
        any_value(kl) filter (control = 'none') over of_edit - kl as kl_gap,
        any_value(error_change) filter (control = 'none') over of_edit - error_change as error_gap,
        any_value(size) filter (control = 'none') over of_edit as edit_size
    from effects
    join internal.prompts using (model, family, realization, n)
    join stored.families using (family)
    window of_edit as (partition by model, family, realization, effects.n, edit, layer, layers, scope, horizon)
),
cells as (
    select
        *,
        case
            when control = 'none' then null
            when sum(size) over cell = sum(edit_size) over cell then 1
            else sum(size) over cell / sum(edit_size) over cell
        end as ratio,
        case when abs(ratio - 1) <= 0.05 then logprob_gap end as logprob_difference,
        case when abs(ratio - 1) <= 0.05 then kl_gap end as kl_difference,
        case when abs(ratio - 1) <= 0.05 then error_gap end as error_difference
    from paired
    window cell as (partition by model, family, n, edit, layer, layers, control, scope, horizon)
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
    any_value(ratio) as size_ratio
from cells
group by model, family, n, edit, layer, control, scope, horizon, layers;
