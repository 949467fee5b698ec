import logging
from pathlib import Path

import numpy as np
import pytest
import torch

import lakes
import tiny
from attnlake import api
from attnlake.ingest.capture import run as capturing
from attnlake.ingest.tokens import lead
from attnlake.store import AttnlakeError, Lake, NameTakenError
from attnlake.store.definitions.records import Change

ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": 60}


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("late"), made=tiny.late_sink())


def leads(lake):
    return api.sql(lake, "select bos, lead from models order by model").rows()


def test_the_first_choice_follows_its_order():
    tokenizer = tiny.tokenizer()
    tokenizer.bos_token = None
    assert lead.first_choice(tokenizer, None).text == "</s>"
    assert lead.first_choice(tokenizer, 2).text == "▁"
    tokenizer.add_special_tokens({"bos_token": "<|im_start|>"})
    assert lead.first_choice(tokenizer, 2).text == "<|im_start|>"
    adding = tiny.tokenizer(adds_bos=True)
    for each in (tokenizer, adding):
        each.add_tokens(["<|endoftext|>"], special_tokens=True)
    assert [lead.first_choice(each, 2).text for each in (tokenizer, adding)] == ["<|endoftext|>", "<s>"]


def test_a_tokenizer_with_nothing_to_lead_with_is_refused():
    tokenizer = tiny.tokenizer()
    tokenizer.bos_token = tokenizer.eos_token = None
    with pytest.raises(AttnlakeError, match="--lead TEXT or --bos none"):
        lead.first_choice(tokenizer, 10**6)


def test_a_late_sink_gets_a_newline_and_the_choice_is_explained(tmp_path, late, caplog):
    caplog.set_level(logging.INFO, "attnlake")
    done = api.ingest(tmp_path, model=late, **ONE)
    api.compute(tmp_path)
    assert (leads(tmp_path), done.tokens) == ([("auto", "<s>\n")], 2 + 120)
    assert api.sql(tmp_path, "select sink_mass from baselines").item() > 0.4
    assert r"The lead of m is '<s>\n'" in caplog.text
    assert api.sql(tmp_path, "from lead_warnings").is_empty()
    findings = api.sql(tmp_path, "select count(*) > 0, count(warning) from findings")
    assert findings.row(0) == (True, 0)
    groups = api.sql(tmp_path, "select tokens from nodes order by node")["tokens"].to_list()
    tokens = api.sql(tmp_path, "select lead_tokens from models").item().to_list()
    slow = tiny.slow_layers(tiny.late_sink(), groups, tokens)[2]["attention"]
    np.testing.assert_allclose(Lake(tmp_path).attention("m", "logistic-3.9", 0, 60, 2), slow, atol=1e-5)


def test_a_lead_that_works_is_left_alone(clean):
    assert leads(clean) == [("auto", "<s>")]


@pytest.mark.slow
def test_a_failed_lead_is_reported_by_compute_findings_and_the_report(tmp_path, late, cli):
    api.ingest(tmp_path, model=late, bos="always", **ONE)
    fix = "under a new --label, with --bos auto"
    assert fix in cli("compute", "--lake", tmp_path).stderr
    assert fix in cli("sql", "select claim, verdict from findings", "--lake", tmp_path).stderr
    assert {fix in warning for warning in api.sql(tmp_path, "from findings")["warning"]} == {True}
    assert fix in Path(api.report(tmp_path)).read_text()


def test_a_lead_that_fails_is_refused_unless_the_user_chose_it(tmp_path):
    made = tiny.late_sink()
    made.transformer.wpe.weight.data[[1, 5], 0] = torch.tensor([0.0, 1000.0])
    folder, lake = tiny.save(tmp_path / "model", made=made), tmp_path / "lake"
    with pytest.raises(AttnlakeError, match=r"No lead that was tried.*name it yourself with --lead"):
        api.ingest(lake, model=folder, **ONE)
    assert not lake.exists()
    assert [line.passed for line in api.check(model=folder).lines if line.topic == "lead"] == [False]
    assert api.ingest(lake, model=folder, lead="<s>", **ONE).captures == 1
    assert api.ingest(lake, model=folder, **ONE | {"realizations": 2}).captures == 1


def test_a_name_whose_automatic_lead_failed_takes_no_more_work_unasked(tmp_path, late):
    api.ingest(tmp_path, model=late, bos="always", **ONE)
    as_once_chosen = Lake(tmp_path).catalog().models["m"].model_copy(update={"bos": "auto"})
    Lake(tmp_path).commit(lambda _: Change(put=(as_once_chosen,)))
    more = ONE | {"realizations": 2}
    with pytest.raises(AttnlakeError, match="No lead that was tried"):
        api.ingest(tmp_path, model=late, **more)
    assert api.ingest(tmp_path, model=late, lead="<s>", **more).captures == 1


def test_a_failed_lead_is_reported_in_lakes_of_text_and_of_short_prompts(tmp_path, late):
    (tmp_path / "words.txt").write_text("the cat sat. " * 20)
    chosen = {"model": late, "label": "m", "bos": "always"}
    api.ingest(tmp_path / "short", prompt="the cat sat", **chosen)
    assert "on a trial prompt" in api.sql(tmp_path / "short", "select warning from lead_warnings").item()
    api.ingest(tmp_path / "text", text=tmp_path / "words.txt", lengths=60, **chosen)
    api.compute(tmp_path / "text")
    lakes.as_released(tmp_path / "text")
    assert "on text" in api.sql(tmp_path / "text", "select warning from lead_warnings").item()


def test_the_hub_is_the_node_that_the_second_half_attends_to_most(lake):
    api.compute(lake, lengths=11)
    hubs = api.sql(lake, "from layer_hubs")
    assert hubs.height == 2 * api.status(lake).keys > 0
    for *key, share, node in hubs.rows():
        n = key[3]
        rows = [row for i, row in enumerate(Lake(lake).attention(*key), 1) if i > n // 2]
        received = np.mean(rows, axis=0)
        assert (share, node) == (pytest.approx(received.max()), received.argmax() + 1)


def test_any_text_can_lead_and_its_special_tokens_count(tmp_path, model):
    api.ingest(tmp_path, model=model, lead="</s>he<s>", **ONE)
    he = tiny.tokenizer().convert_tokens_to_ids("he")
    assert api.sql(tmp_path, "select bos, lead, lead_tokens from models").row(0) == (
        "custom",
        "</s>he<s>",
        [1, he, 0],
    )
    with pytest.raises(AttnlakeError, match="For a newline"):
        api.ingest(tmp_path, model=model, lead=r"<s>\n", **ONE | {"label": "other"})


def test_a_name_is_bound_to_the_leads_tokens_not_to_the_option(tmp_path, late):
    api.ingest(tmp_path, model=late, bos="always", **ONE)
    for same in ({}, {"bos": "auto"}, {"lead": "<s>"}):
        assert api.ingest(tmp_path, model=late, **ONE | same).captures == 0
    api.ingest(tmp_path, model=late, **ONE | {"label": "n"})
    assert api.ingest(tmp_path, model=late, lead="<s>\n", **ONE | {"label": "n"}).captures == 0
    with pytest.raises(NameTakenError, match=r"the lead is '<s>\\n' there and '<s>' here"):
        api.ingest(tmp_path, model=late, bos="always", **ONE | {"label": "n"})
    assert leads(tmp_path) == [("always", "<s>"), ("auto", "<s>\n")]


def test_either_option_overrides_a_studys_lead_and_both_at_once_are_refused(tmp_path, model):
    api.ingest(tmp_path, "paper", model=model, lead="he", forecast="none", **ONE)
    assert leads(tmp_path) == [("custom", "he")]
    with pytest.raises(AttnlakeError, match="--bos and --lead"):
        api.ingest(tmp_path, model=model, lead="he", bos="none", **ONE)


def test_every_step_of_a_study_gets_the_probed_lead(tmp_path, late):
    steps = '[[ingest]]\nfamily = "constant"\n[[ingest]]\nfamily = "lorenz"\n'
    (tmp_path / "study.toml").write_text(steps)
    api.ingest(tmp_path / "lake", tmp_path / "study.toml", model=late, realizations=1, lengths=8)
    assert [len(capture.lead) for capture in Lake(tmp_path / "lake").catalog().captures] == [2, 2]


def test_a_shard_that_chose_otherwise_adopts_the_lead_that_was_bound_first(tmp_path, late, monkeypatch):
    options, run_captures = ONE | {"model": late, "realizations": 2}, capturing.run_captures

    def overtaken(lake, *work):
        monkeypatch.setattr(capturing, "run_captures", run_captures)
        api.ingest(tmp_path, shard="0/2", bos="always", **options)
        return run_captures(lake, *work)

    monkeypatch.setattr(capturing, "run_captures", overtaken)
    api.ingest(tmp_path, shard="1/2", **options)
    assert [capture.lead for capture in Lake(tmp_path).catalog().captures] == [(0,), (0,)]


@pytest.mark.slow
def test_workers_probe_the_lead_and_this_process_loads_nothing(tmp_path, late, monkeypatch):
    monkeypatch.setattr("attnlake.ingest.model.loading.load_model", None)
    with lakes.process_pool() as pool:
        api.ingest(tmp_path, model=late, scheduler=pool, **ONE | {"realizations": 3})
    assert {len(capture.lead) for capture in Lake(tmp_path).catalog().captures} == {2}


def test_a_released_name_keeps_the_lead_of_its_captures(tmp_path, model, caplog):
    api.ingest(tmp_path, model=model, lead="</s>", **ONE)
    lakes.as_released(tmp_path)
    assert api.sql(tmp_path, "select lead, lead_tokens from models").row(0) == (None, [1])
    with pytest.raises(NameTakenError, match=r"the lead is the tokens \[1\] there"):
        api.ingest(tmp_path, model=model, lead="<s>", **ONE)
    api.ingest(tmp_path, model=model, bos="always", **ONE | {"realizations": 2})
    assert {capture.lead for capture in Lake(tmp_path).catalog().captures} == {(1,)}
    assert leads(tmp_path) == [("always", "</s>")]
    assert "Under a new --label it would get '<s>'" in caplog.text


def test_a_released_lake_gets_hubs_unless_it_was_pruned(tmp_path, caplog):
    kept, pruned = (lakes.old(tmp_path / name) for name in ("kept", "pruned"))
    api.prune(pruned)
    assert api.status(pruned).pending_keys == 0
    for lake in (kept, pruned):
        api.compute(lake)
    graphs = "select model, family, realization, n, layer from"
    with_tensors = api.sql(
        kept, f"{graphs} layer_diagnostics natural join keys where has_tensors order by all"
    )
    assert with_tensors.height > 0
    assert api.sql(kept, f"{graphs} layer_hubs natural join keys where has_tensors order by all").equals(
        with_tensors
    )
    assert api.sql(pruned, "from layer_hubs").is_empty()
    assert "--restore" not in caplog.text
