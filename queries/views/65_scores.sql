-- # Answers: attnlake ingest --score

-- How likely did the model find each node? Keys have rows if they were ingested with `--score`.
-- One row for each (key, node).
create view node_scores as
select model, family, realization, n, node, logprob
from stored.keys
join stored.node_scores using (capture_id)
where node <= n;

-- How likely did the model find each prompt?
-- One row for each key.
--   logprob: The sum of its nodes' log-probabilities, in nats.
--   mean_logprob: Their mean.
--   response_logprob: Their sum over the response; null if it has none.
create view scores as
select
    keys.model, family, realization, keys.n, sum(logprob) as logprob, avg(logprob) as mean_logprob,
    sum(logprob) filter (node between response[1] and response[2]) as response_logprob
from stored.keys
join stored.node_scores using (capture_id)
join stored.captures using (capture_id)
where node <= keys.n
group by keys.model, family, realization, keys.n;
