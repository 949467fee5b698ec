-- # Inputs: attnlake ingest --family main

-- What are the numeric inputs? Shuffled families are not here: each n is its own prompt, so see `nodes`.
-- One row for each (family, realization, t, channel).
--   value: The state in the input's own units; null where the family is not rescaled.
--   clipped: The value itself, if it lay outside `low` to `high`; otherwise null.
--   is_interpolated: The file has a gap here, so the value is invented. Null where the gaps were not recorded.
create view states as
select
    family, realization, t, channel, state, low + (state - 50) / 900 * (high - low) as value, low, high,
    outside.value as clipped, observed,
    case when is_generated then false when observations.t is not null then observed is null end as is_interpolated
from stored.states
join stored.families using (family)
left join stored.clipped as outside using (family, realization, t, channel)
left join stored.observations using (family, realization, t, channel)
where not is_shuffled;

-- # Inputs: attnlake ingest --prompts FILE

-- What are the text inputs, once cleaned, and the prompts? A chat is here without its template.
-- One row for each (family, realization).
create view texts as
select family, realization, text
from stored.texts
union all
select family, realization, text
from stored.prompts;

-- What else did a prompt's record hold, or a series' group? An empty cell has no row.
-- One row for each (family, realization, field).
create view records as
select family, realization, field, value, number
from stored.records;

-- # Inputs: attnlake ingest

-- How large is each input, apart from its n?
-- One row for each key.
--   distinct_states: How many different states its nodes hold; null for text.
--   response_n: How many of its nodes are the response; 0 for an empty answer, and null with no response.
create view input_sizes as
with states_seen as (
    select capture_id, list(state order by channel) as state, max(node) as last_node
    from stored.nodes
    where kind = 'number'
    group by capture_id, t
    qualify count(*) = max(count(*)) over (partition by capture_id)
),
first_seen as (
    select capture_id, min(last_node) as node
    from states_seen
    group by capture_id, state
)
select
    keys.model, keys.family, keys.realization, keys.n, nullif(count(node), 0) as distinct_states,
    -- The capture may be of a longer prompt, whose response goes on.
    coalesce(tokens, case when response[1] <= keys.n then least(response[2], keys.n) - response[1] + 1 end) as response_n
from stored.keys
left join stored.answers using (model, family, realization)
join stored.captures using (capture_id)
left join first_seen on first_seen.capture_id = keys.capture_id and node <= keys.n
group by keys.model, keys.family, keys.realization, keys.n, response, tokens;

-- # Inputs: attnlake ingest --family main

-- How varied are the first t states of a one-channel input?
-- One row for each (family, realization, t), at every 50th t and the last.
--   t: How many states count.
--   entropy_bits: Shannon entropy over 100 equal bins on [49.5, 950.5].
create view state_entropy as
with binned as (
    -- 100 bins of width 9.01 from 49.5, in whole numbers so that no state falls across an edge.
    select family, realization, t, (100 * state - 4950) // 901 as bin
    from states
    join families using (family)
    where channels = 1
),
horizons as (
    select family, realization, t
    from binned
    join sources using (family, realization)
    where t % 50 = 0 or t = length
)
select family, realization, horizons.t, greatest(entropy(bin), 0) as entropy_bits
from horizons
join binned using (family, realization)
where binned.t <= horizons.t
group by family, realization, horizons.t;

-- How does state entropy grow with t (Figure 6)?
-- One row for each (family, t).
create view state_entropy_summary as
select
    family, t, count(*) as realizations,
    avg(entropy_bits) as entropy_bits_mean, stddev_samp(entropy_bits) as entropy_bits_std
from state_entropy
group by family, t;

-- How complex is each family (Table 1)?
-- One row for each family, at the largest t that all its realizations reach.
create view table_1 as
select family, complexity_rank, t, realizations, entropy_bits_mean, entropy_bits_std
from state_entropy_summary
join families using (family)
qualify row_number() over (partition by family order by realizations desc, t desc) = 1
order by complexity_rank nulls last, family;
