-- # Answers: attnlake ingest --prompts FILE --generate 20

-- What did each model answer, and was it right? Keys have rows after `ingest --generate`.
-- One row for each key.
--   correct: Whether the answer is right by the family's `grade`; null without a right answer.
--   f1: SQuAD's F1 of the answer's words against those of the nearest right answer.
--   right_answer: The record's value of the field that `--answer` names.
create view answers as
with truths as (
    select family, realization, grade, value as right_answer, unnest(internal.right_answers(value)) as truth
    from stored.families
    join stored.records using (family)
    where field = answer
),
pairs as (
    select model, family, realization, grade, right_answer, truth, internal.after_reasoning(text) as said
    from stored.answers
    join truths using (family, realization)
    where trim(truth) <> ''
),
split_pairs as (
    select *, internal.squad_words(said) as said_words, internal.squad_words(truth) as right_words
    from pairs
),
grades as (
    select
        model, family, realization, right_answer, bool_or(internal.is_right(grade, said, truth)) as correct,
        max(internal.word_f1(said_words, right_words)) as f1
    from split_pairs
    group by model, family, realization, right_answer
)
select
    model, family, realization, n, text, tokens, ended, correct, f1, right_answer, max_tokens, stop, temperature, seed
from stored.keys
join stored.answers using (model, family, realization)
left join grades using (model, family, realization);

-- How often is each model right?
-- One row for each (model, family) that has answers.
--   answers: How many answers there are.
--   graded: How many of them have a right answer to be compared with.
--   accuracy: The share of those that are right. An answer that was cut off is graded as far as it goes.
--   low: The lower end of the 95% Wilson interval, which takes the records to be independent.
--   high: The upper end.
--   f1: The mean of `answers.f1`.
--   cut_off: How many answers the limit cut off.
--   empty: How many answers have no text.
create view accuracy as
with counts as (
    select
        model, family, count(*) as answers, count(correct) as graded, avg(correct::integer) as accuracy, avg(f1) as f1,
        count(*) filter (ended = 'limit') as cut_off, count(*) filter (regexp_full_match(text, '\s*')) as empty,
        1.959964 ^ 2 / nullif(count(correct), 0) as pull
    from answers
    group by model, family
),
intervals as (
    select
        *, (accuracy + pull / 2) / (1 + pull) as middle,
        sqrt(pull * accuracy * (1 - accuracy) + pull ^ 2 / 4) / (1 + pull) as margin
    from counts
)
select
    model, family, answers, graded, accuracy, abs(round(middle - margin, 12)) as low,
    round(middle + margin, 12) as high, f1, cut_off, empty, grade
from intervals
join stored.families using (family);

-- # Answers: attnlake label FILE

-- Which labels has `attnlake label` added? A label that was given without a model is shown for every model.
-- One row for each (key, label).
create view labels as
with every_label as (
    select model, family, realization, n, label, value, number, 1 as rank
    from stored.keys
    join stored.run_labels using (model, family, realization)
    union all
    select model, family, realization, n, label, value, number, 2 as rank
    from stored.keys
    join stored.record_labels using (family, realization)
)
select model, family, realization, n, label, value, number
from every_label
qualify rank = min(rank) over (partition by model, family, realization, n, label);

-- # Answers: attnlake detect --by LABEL --save NAME

-- Which detectors has `detect --save` kept? A detector's log-odds are its intercept plus the weighted sum of its terms.
-- One row for each detector.
create view detectors as
select
    detector, model, label, value, other_value, readout, setting, auroc, training_keys, training_n, needs_response,
    intercept, features, fills, lows, highs, weights
from stored.detectors;

-- # Answers: attnlake detect --use NAME

-- What does each saved detector say of each key? Keys have rows after `detect --use`.
-- One row for each (detector, key).
create view detections as
select detector, model, family, realization, n, probability, in_training
from stored.keys
join stored.detections using (model, family, realization, n)
semi join stored.detectors using (model, detector, detector_id);

-- What can be told of a key without looking inside the model. These are the readouts `length` and `logprob`.
create view internal.length_measures as
select
    model, family, realization, n, n as whole_n, n - coalesce(response_n, 0) as prompt_n,
    coalesce(response_n, 0) as response_n, (ended is not distinct from 'limit')::integer as cut_off
from input_sizes
left join stored.answers using (model, family, realization);

create view internal.logprob_measures as
select
    keys.model, family, realization, keys.n, sum(logprob) as logprob, avg(logprob) as mean_logprob,
    sum(logprob) filter (node between response[1] and response[2]) as response_logprob,
    avg(logprob) filter (node between response[1] and response[2]) as response_mean_logprob,
    min(logprob) filter (node between response[1] and response[2]) as response_least_logprob
from stored.keys
join stored.node_scores using (capture_id)
join stored.captures using (capture_id)
where node <= keys.n
group by keys.model, family, realization, keys.n;

-- The one measurement that `compare` takes from an answer. Its grade is a label.
create view internal.answer_measures as
select model, family, realization, n, (ended = 'limit')::integer as cut_off
from stored.keys
join stored.answers using (model, family, realization);
