-- # Heads: attnlake ingest --prompts FILE --heads stats

-- What do the published detectors read off each head? These use the head's own weights over all the tokens, the
-- lead included. Prompts have rows after `ingest --heads stats`.
-- One row for each (key, layer, head).
create view head_readouts as
select model, family, realization, n, layer, head, sink_scores, lap_eigvals, log_self, lookback_ratio
from stored.keys
join stored.head_readouts using (capture_id, n);

-- # Heads: attnlake ingest --prompts FILE --template TEXT --heads stats

-- Which nodes hold each field of `--template` and `--system`?
-- One row for each (key, place of a field in its prompt).
create view field_spans as
select model, family, realization, n, field, first_node, last_node
from stored.keys
join stored.field_spans using (model, family, realization);

-- How much does each head attend to each field? The weights are the head's own, with no rescaling. Prompts that were
-- made by a template have rows after `ingest --heads stats`.
-- One row for each (key, layer, head, field).
create view field_attention as
select model, family, realization, n, layer, head, field, from_last, from_response, from_before
from stored.keys
join stored.field_attention using (model, family, realization, n);

-- # Hidden states: attnlake compute --vectors

-- Which hidden state stands for each key in each layer? Keys have rows after `--vectors`.
-- One row for each (key, layer, pool).
create view vectors as
select model, family, realization, n, layer, pool, vector
from stored.keys
join stored.vectors using (capture_id, n);

-- # Hidden states: attnlake ingest --lens

-- What would the model predict from each layer's state, put through its final norm and its output head? The state is
-- that of the node before the response, or else of the last node. Keys have rows after `ingest --lens`.
-- One row for each (key, layer).
create view lens as
select model, family, realization, n, layer, top_token, logprob, rank, top_token_id, top_logprob
from stored.keys
join stored.lens using (capture_id, n);

-- The readouts that `compare` searches: one number of each kind for a head.
create view internal.readout_measures as
select
    model, family, realization, n, layer, head,
    sink_scores[1] as top_sink_score, lap_eigvals[1] as top_lap_eigval, log_self, lookback_ratio
from head_readouts;
