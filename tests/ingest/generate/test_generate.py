"""A model's own answers are those of a plain loop, whatever the batch, and are bound to their decoding."""

import shutil
import signal
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import stats

import lakes
import standin
import tiny
from attnlake import api
from attnlake.ingest.generate import decoder, plan
from attnlake.ingest.generate.answer import Answer
from attnlake.ingest.model import probe
from attnlake.ingest.model.network import Network
from attnlake.store import AttnlakeError, Lake
from attnlake.store.definitions.records import Decoding
from tiers import slow_after, slow_except

PROMPTS = [f"{'the cat sat on a mat so '[: 3 + 5 * index % 21]}{index}" for index in range(12)]
SAMPLED = {"generate": 6, "temperature": 1.5, "seed": 3}
ANSWERS = "select realization, n, text, tokens, ended from answers order by all"


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("writer"), made=tiny.writer())


@pytest.fixture(scope="module")
def sampled(tmp_path_factory, writer):
    lake = tmp_path_factory.mktemp("sampled")
    api.ingest(lake, model=writer, label="m", prompts=PROMPTS, **SAMPLED)
    return lake


def tokens_of(lake, part):
    query = f"""select flatten(coalesce(list(tokens order by node) filter (part = '{part}'), []))
        from nodes group by realization order by realization"""
    return api.sql(lake, query).to_series().to_list()


def assert_as_plain_loop(lake, model, most):
    lead = api.sql(lake, "select lead_tokens from models").item().to_list()
    expected = [tiny.slow_answer(model, lead + ids, most) for ids in tokens_of(lake, "prompt")]
    assert tokens_of(lake, "response") == expected
    found = api.sql(lake, ANSWERS)
    assert found["ended"].to_list() == ["limit" if len(tokens) == most else "end" for tokens in expected]
    assert found["tokens"].to_list() == list(map(len, expected))
    return expected


@pytest.mark.parametrize("kind", slow_except(tiny.ARCHITECTURES, "llama"))
def test_batched_answers_are_those_of_a_plain_loop_whatever_the_checkpoint_asks(tmp_path, kind):
    model = tiny.writer(kind)
    asked = {"do_sample": True, "temperature": 3.0, "repetition_penalty": 5.0, "min_new_tokens": 9}
    model.generation_config.update(**asked)
    with mock.patch.object(Network, "generate", autospec=True, side_effect=Network.generate) as calls:
        api.ingest(
            tmp_path,
            model=model,
            tokenizer=tiny.tokenizer(),
            label="m",
            prompts=PROMPTS,
            generate=14,
            bos="always",
        )
    assert len(calls.call_args.args[1]) == len(PROMPTS)
    assert len(set(map(len, assert_as_plain_loop(tmp_path, model, 14)))) > 1  # Some end before others.
    assert model.generation_config.repetition_penalty == 5


@pytest.mark.slow
@pytest.mark.parametrize("obstacle", ["hook", "dynamic rope", "wrong padding"])
def test_a_model_that_cannot_be_batched_answers_one_prompt_at_a_time(tmp_path, obstacle):
    rope = {"max_position_embeddings": 8, "rope_parameters": {"rope_type": "dynamic", "factor": 8.0}}
    model = tiny.writer(**rope if obstacle == "dynamic rope" else {})
    if obstacle == "hook":
        model.model.layers[0].register_forward_hook(
            lambda _, __, out: out + torch.arange(out.shape[1])[:, None]
        )
    if obstacle == "wrong padding":
        stock = model.model.forward
        model.model.forward = lambda **given: stock(**given | {"attention_mask": None})
    with mock.patch.object(Network, "generate", autospec=True, side_effect=Network.generate) as calls:
        api.ingest(
            tmp_path,
            model=model,
            tokenizer=tiny.tokenizer(),
            label="m",
            prompts=PROMPTS,
            generate=6,
            bos="always",
        )
    assert [len(call.args[1]) for call in calls.call_args_list[-len(PROMPTS) :]] == [1] * len(PROMPTS)
    if obstacle != "dynamic rope":  # There, the cache is part of what transformers means by the model.
        assert_as_plain_loop(tmp_path, model, 6)


def test_a_near_tie_is_settled_by_a_plain_pass_and_not_by_the_rounding_of_the_batch():
    model = tiny.writer()
    with torch.no_grad():  # Each token gets a twin, whose logit is a little higher or lower.
        model.lm_head.weight[1::2] = model.lm_head.weight[::2] + 1e-5 * torch.randn(131, 32)
    way, decoding = decoder.Decoder.of(probe.probe(Network.of(model, "m"))), Decoding(max_tokens=5)
    stock = decoder.Decoder._decode

    def rounding_otherwise(self, prompts, steps, choose, is_done):
        stock(self, prompts, steps, lambda logits: choose(logits + 4e-4 * torch.rand(logits.shape)), is_done)

    def written(way):
        answers = [Answer([0, *range(5, 8 + size)], decoding, tiny.tokenizer(), ()) for size in range(4)]
        with mock.patch.object(decoder.Decoder, "_decode", rounding_otherwise):
            way.write(answers, decoding, range(4))
        return [answer.tokens for answer in answers]

    assert written(way) == written(way)
    assert written(replace(way, margin=1e-9)) != written(way)


@pytest.mark.slow
def test_samples_follow_the_models_distribution_at_the_temperature():
    model, ids, decoding = tiny.writer(), [0, 7, 9], Decoding(max_tokens=1, temperature=0.5)
    answers = [Answer(ids, decoding, tiny.tokenizer(), ()) for _ in range(1500)]
    decoder.Decoder.of(probe.probe(Network.of(model, "m"))).write(answers, decoding, range(1500))
    with torch.no_grad():
        expected = 1500 * (model(torch.tensor([ids])).logits[0, -1].double() / 0.5).softmax(-1).numpy()
    counts, common = np.bincount([each.tokens[0] for each in answers], minlength=len(expected)), expected > 8
    binned = ([*each[common], each[~common].sum()] for each in (counts, expected))
    assert common.sum() > 10
    assert stats.chisquare(*binned).pvalue > 0.01


def test_a_sample_depends_on_no_batch_shard_or_neighbour(tmp_path, writer, sampled, monkeypatch):
    monkeypatch.setattr(plan, "LOT_PROMPTS", 4)
    for shard in ("1/2", "0/2"):
        api.ingest(
            tmp_path, model=writer, label="other", name="x", prompts=PROMPTS[::-1], shard=shard, **SAMPLED
        )
    assert tokens_of(tmp_path, "response")[::-1] == tokens_of(sampled, "response")


@pytest.mark.slow
def test_another_seed_and_a_repeated_record_get_other_samples(tmp_path, writer, sampled):
    api.ingest(tmp_path / "seed", model=writer, prompts=PROMPTS, **SAMPLED | {"seed": 4})
    assert tokens_of(tmp_path / "seed", "response") != tokens_of(sampled, "response")
    api.ingest(tmp_path / "twice", model=writer, prompts=PROMPTS[:1] * 3, **SAMPLED)
    found = tokens_of(tmp_path / "twice", "response")
    assert (found[0], len(set(map(tuple, found)))) == (tokens_of(sampled, "response")[0], 3)


@pytest.mark.slow
@pytest.mark.parametrize("sampling", [[], ["--temperature", 1.5, "--seed", 3]])
def test_a_killed_and_resumed_run_equals_an_undisturbed_one(tmp_path, writer, cli, sampling):
    (tmp_path / "p.txt").write_text("\n".join(PROMPTS))
    command = ["ingest", "--model", writer, "--prompts", tmp_path / "p.txt", "--generate", 6, *sampling]
    cli(*command, "--lake", tmp_path / "calm")
    counts = []
    for at in (150, 130):
        process = lakes.start(lakes.interrupted, tmp_path / "lake", [command], at)
        assert lakes.finish(process) == -signal.SIGKILL
        counts.append(api.sql(tmp_path / "lake", ANSWERS).height)
    assert 0 < counts[0] < counts[1] < len(PROMPTS)
    assert f"Wrote {len(PROMPTS) - counts[1]} answer" in cli(*command, "--lake", tmp_path / "lake").stdout
    assert api.sql(tmp_path / "lake", ANSWERS).equals(api.sql(tmp_path / "calm", ANSWERS))
    assert api.verify(tmp_path / "lake").problems == ()


@pytest.mark.slow
def test_other_processes_write_the_same_answers(tmp_path, writer, sampled, monkeypatch):
    monkeypatch.setattr(plan, "LOT_PROMPTS", 5)
    steps = []
    with lakes.process_pool() as pool:
        api.ingest(
            tmp_path,
            model=writer,
            prompts=PROMPTS,
            scheduler=pool,
            progress=lambda *step: steps.append(step),
            **SAMPLED,
        )
    assert api.sql(tmp_path, ANSWERS).equals(api.sql(sampled, ANSWERS))
    assert ("answer", 12, 12) in steps


@pytest.mark.parametrize(
    ("pieces", "stop", "expected"),
    [
        (["a", "b", "</s>"], (), ("ab", ["a", "b"], "end")),
        (["</s>"], (), ("", [], "end")),
        (["a", "b", "c", "d"], (), ("abcd", list("abcd"), "limit")),
        (["a", "b", "c", "</s>"], (), ("abc", list("abc"), "end")),
        (["a", "he"], ("e", "x"), ("ah", ["a"], "stop")),
        (["a", "b", "c"], ("c", "bc"), ("a", ["a", "b"], "stop")),
        (["Ġt", "Ã", "©", "s"], (), (" tés", [" t", "é", "é", "s"], "limit")),
    ],
)
def test_the_token_that_ends_an_answer_is_no_part_of_it_though_its_text_may_be(pieces, stop, expected):
    tokenizer = tiny.tokenizer()
    answer = Answer(tokenizer.encode("e bc"), Decoding(max_tokens=4, stop=stop), tokenizer, {1})
    for token in tokenizer.convert_tokens_to_ids(pieces):
        assert answer.ended is None
        answer.add(token)
    assert (answer.text, answer.labels(), answer.ended) == expected


def test_an_answer_keeps_its_first_space_where_the_tokenizer_drops_that_of_a_text():
    tokenizer = tiny.tokenizer("metaspace")
    answer = Answer(tokenizer.encode("ab"), Decoding(max_tokens=2), tokenizer, ())
    for token in tokenizer.convert_tokens_to_ids(["▁", "c"]):
        answer.add(token)
    assert answer.text == " c"


@pytest.mark.parametrize(("options", "is_warned"), [({}, True), ({"chat": True}, False)])
def test_answering_without_the_models_chat_template_is_warned_of(tmp_path, caplog, options, is_warned):
    model = {"model": tiny.writer(), "tokenizer": tiny.chat_tokenizer(), "label": "m"}
    api.ingest(tmp_path, prompts=PROMPTS[:1], generate=2, dry_run=True, **model, **options)
    assert ("pass --chat" in caplog.text) == is_warned


@pytest.mark.slow
def test_a_chat_is_answered_after_its_open_turn_and_an_earlier_reply_is_no_response(tmp_path):
    model, turns = tiny.writer(), [("user", "hi"), ("assistant", "yes"), ("user", "so?")]
    chat = {"messages": [{"role": role, "content": text} for role, text in turns]}
    api.ingest(
        tmp_path,
        model=model,
        tokenizer=tiny.chat_tokenizer(),
        label="m",
        prompts=[chat],
        generate=5,
        bos="always",
    )
    assert_as_plain_loop(tmp_path, model, 5)
    query = "select string_agg(text, '' order by node) from nodes where part = 'prompt'"
    assert api.sql(tmp_path, query).item().endswith("yes</s>\n<|turn|>user\nso?</s>\n<|turn|>assistant\n")


def test_an_empty_answer_is_kept_and_marked(tmp_path):
    model = tiny.writer()
    model.generation_config.eos_token_id = list(range(262))
    options = {"model": model, "tokenizer": tiny.tokenizer(), "label": "m", "heads": "stats", "lens": True}
    api.ingest(tmp_path, prompts=["abc"], generate=3, vectors=True, **options)
    query = """select n, text, ended, response_n, (select empty from accuracy)
        from answers natural join input_sizes"""
    assert api.sql(tmp_path, query).rows() == [(3, "", "end", 0, 1)]


def test_a_second_run_does_nothing_and_one_without_generate_goes_on_as_the_lake_has_it(
    tmp_path, writer, sampled
):
    api.ingest(tmp_path, model=writer, label="m", prompts=PROMPTS, realizations=5, **SAMPLED)
    assert api.ingest(tmp_path, label="m", prompts=PROMPTS, realizations=5, **SAMPLED).captures == 0
    assert api.ingest(tmp_path, label="m", prompts=PROMPTS, dry_run=True).answers == 7
    api.ingest(tmp_path, label="m", prompts=PROMPTS)
    assert api.sql(tmp_path, "from answers order by all").equals(
        api.sql(sampled, "from answers order by all")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generate": 7}, "--generate 6 --temperature 1.5 --seed 3, and not with --generate 7.*--name"),
        (SAMPLED | {"seed": 4}, "not with --generate 6 --temperature 1.5 --seed 4"),
        (SAMPLED | {"stop": "x"}, "--stop 'x'"),
        ({"name": "long", "generate": 4090}, r"record 2\) has 8 tokens.*room for 4,087 more.*asks for 4,090"),
        ({"name": "new", "answer": "x"}, "no field 'x'"),
        ({"name": "new", "generate": 2, "grade": "exact"}, "Add --answer"),
        ({"name": "new", "prompts": [{"text": "a b", "x": "c"}], "answer": "x"}, "Add --generate"),
        ({"name": "new", "prompts": [{"text": "a b", "x": "c"}], "response": "x", "generate": 2}, "Give one"),
        ({"prompts": None, "family": "constant", "generate": 2}, "Only prompts"),
        ({"stop": "x"}, "--stop has no effect without --generate"),
        ({"generate": 2, "stop": ""}, "empty text"),
        ({"generate": 2, "seed": 1}, "without --temperature"),
        ({"generate": 2, "temperature": -1}, "temperature cannot be -1"),
    ],
)
def test_what_would_mix_answers_or_cannot_be_answered_is_refused(sampled, options, message):
    with pytest.raises(AttnlakeError, match=message):
        api.ingest(sampled, **{"label": "m", "prompts": PROMPTS} | options)


def test_a_typed_backslash_and_n_is_refused_as_a_stop_text(cli, tmp_path):
    result = cli(
        "ingest", "--lake", tmp_path, "--prompt", "a", "--generate", 2, "--stop", ".", "--stop", r"\n"
    )
    assert (result.exit_code, r"$'...\n'" in result.stderr) == (2, True)


@pytest.mark.slow
def test_lakes_merge_only_if_they_answer_alike(tmp_path, writer, sampled):
    api.merge(tmp_path / "copy", sampled)
    assert api.sql(tmp_path / "copy", ANSWERS).equals(api.sql(sampled, ANSWERS))
    assert api.ingest(tmp_path / "copy", label="m", family="prompts", **SAMPLED).captures == 0
    same = {"model": writer, "label": "m", "prompts": PROMPTS}
    api.ingest(tmp_path / "plain", **same)
    with mock.patch("attnlake.ingest.generate.task.AnswerTask.seed", 0):
        api.ingest(tmp_path / "elsewhere", **same, **SAMPLED)
    for other, message in (("plain", "not with no --generate"), ("elsewhere", "another answer")):
        with pytest.raises(AttnlakeError, match=f"Nothing was merged.*{message}"):
            api.merge(tmp_path / "copy", tmp_path / other)
    with pytest.raises(AttnlakeError, match="with no --generate, and not with --generate 6"):
        api.ingest(tmp_path / "plain", **same, **SAMPLED)


@pytest.mark.slow
def test_answers_and_labels_follow_their_records_when_the_file_is_reordered(tmp_path, sampled):
    lake = shutil.copytree(sampled, tmp_path / "lake")
    rows = [{"family": "prompts", "realization": place, "was": place} for place in range(12)]
    api.label(lake, rows)
    api.label(lake, [row | {"judged": row["was"]} for row in rows], model="m", column="judged")
    assert api.ingest(lake, label="m", prompts=PROMPTS[::-1], replace=True).captures == 0
    assert (
        api.sql(lake, ANSWERS)
        .drop("realization")
        .reverse()
        .equals(api.sql(sampled, ANSWERS).drop("realization"))
    )
    assert api.sql(lake, "select count(*) from labels where number = 11 - realization").item() == 24


@pytest.mark.parametrize("table", slow_after(0, ["answers", "nodes"]))
def test_what_a_repair_set_aside_is_written_again(tmp_path, sampled, table):
    lake = shutil.copytree(sampled, tmp_path / "lake")
    lakes.flip(min((lake / "tables" / table).iterdir()))
    api.verify(lake, repair=True)
    api.ingest(lake, label="m", family="prompts")
    assert api.sql(lake, ANSWERS).equals(api.sql(sampled, ANSWERS))
    assert tokens_of(lake, "response") == tokens_of(sampled, "response")


@pytest.mark.slow
def test_pruned_answers_are_restored_from_their_tokens_and_removed_ones_leave_no_text(tmp_path, sampled):
    lake, key = shutil.copytree(sampled, tmp_path / "lake"), ("m", "prompts", 3)
    api.compute(lake)
    api.prune(lake)
    with mock.patch.object(Network, "generate", side_effect=AssertionError):
        api.ingest(lake, label="m", family="prompts", restore=True)
    np.testing.assert_allclose(
        Lake(lake).hidden(*key, layer=3), Lake(sampled).hidden(*key, layer=3), atol=1e-4
    )
    assert {entry.decoding.seed for entry in Lake(lake).catalog().keys} == {3}
    api.prune(lake, remove=True)
    assert lakes.contents(lake / "tables") == {}


def test_a_dry_run_bounds_the_edits_of_answers_that_are_still_to_be_written(tmp_path, writer):
    (study := tmp_path / "study.toml").write_text("generate = 5\n[[intervene]]\nedit = 'skip'\n")
    options = {"model": writer, "prompts": PROMPTS[:3]}
    assert api.run(tmp_path / "lake", study, dry_run=True, **options).intervened.passes == 3 * 2


def test_an_empty_answer_is_not_scored_on_its_prompt_instead(tmp_path):
    model, long = tiny.model(), "the cat sat on a mat " * 3
    options = {"model": model, "tokenizer": tiny.tokenizer(), "label": "m"}
    with mock.patch.object(model.generation_config, "eos_token_id", list(range(tiny.VOCABULARY))):
        api.ingest(tmp_path, prompt=long, generate=3, **options)
        assert api.sql(tmp_path, "select tokens from answers").item() == 0
        with pytest.raises(AttnlakeError, match="an empty answer"):
            api.intervene(tmp_path, edit="skip", **options)
        assert api.intervene(tmp_path, edit="skip", horizon=4, **options).passes == 2


@pytest.mark.slow
def test_sampled_answers_that_all_end_early_are_the_same_on_mps(tmp_path, writer):
    options = {"model": writer, "prompts": PROMPTS[:3], **SAMPLED | {"generate": 300}}
    api.ingest(tmp_path / "cpu", **options)
    with standin.mps():
        api.ingest(tmp_path / "mps", **options)
    answers = api.sql(tmp_path / "cpu", ANSWERS)
    assert "limit" not in answers["ended"]
    assert api.sql(tmp_path / "mps", ANSWERS).equals(answers)
