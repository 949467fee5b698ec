"""Real checkpoints, which are downloaded on first use.

fixtures/reference holds values for SmolLM2-135M from a separate, slow float64 implementation of the method.
"""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from transformers import AutoTokenizer

from attnlake import api
from attnlake.store import AttnlakeError

SMOL = "HuggingFaceTB/SmolLM2-135M"
REFERENCE = Path(__file__).parents[1] / "fixtures" / "reference"
ACCURACY = {"single": (1e-4, 0.005), "half": (2e-3, 0.02)}


@pytest.mark.parametrize("precision", ACCURACY)
def test_smollm2_matches_the_reference(tmp_path, precision):
    options = {"realizations": 1, "precision": precision, "device": "cpu"}
    api.ingest(tmp_path, family="logistic-3.9", lengths=1000, **options)
    api.ingest(tmp_path, family="constant,period-4,logistic-3.9", lengths="100,200", forecast=20, **options)
    api.compute(tmp_path)
    ours, (absolute, relative) = (
        api.sql(tmp_path, "from layer_diagnostics natural join layer_baselines"),
        ACCURACY[precision],
    )
    for name in ("layer_diagnostics.csv", "long_context.csv"):
        reference = pl.read_csv(REFERENCE / name)
        found = reference.select(reference.columns[:5]).join(
            ours, on=reference.columns[:5], how="left", maintain_order="left"
        )
        for column in reference.columns[5:]:
            tolerance = {"rtol": relative} if "support" in column else {"rtol": 0, "atol": absolute}
            np.testing.assert_allclose(found[column], reference[column], err_msg=column, **tolerance)
    reference, found = (
        pl.read_csv(REFERENCE / "extrapolation.csv").sort("family"),
        api.sql(tmp_path, "from extrapolation order by family"),
    )
    assert found["target"].to_list() == reference["target"].to_list()
    np.testing.assert_allclose(found["expected"], reference["expected"], rtol=0, atol=0.5)


def test_pythia_is_finite_in_every_layer(tmp_path):
    api.ingest(
        tmp_path,
        model="EleutherAI/pythia-160m",
        family="constant,lorenz",
        realizations=1,
        lengths=200,
        forecast=20,
        device="cpu",
    )
    api.compute(tmp_path)
    values = api.sql(
        tmp_path, "select * exclude (model, family) from layer_diagnostics natural join layer_baselines"
    )
    assert values.height == 24
    assert np.isfinite(values.to_numpy()).all()
    assert api.sql(tmp_path, "select distinct attention_path from captures").item() == "fast"


def test_gpt2_refuses_an_n_it_cannot_hold(tmp_path):
    with pytest.raises(AttnlakeError, match=r"has 1,024 positions. The largest n that fits is \d{3}"):
        api.ingest(tmp_path, model="openai-community/gpt2", lengths=2000)


def test_the_paper_study_plans_138_captures_for_4000_keys(tmp_path, cli):
    result = cli("run", "paper", "--dry-run", "--model", SMOL, "--lake", tmp_path / "lake")
    assert result.stdout.startswith("138 captures for 4,000 keys")


def test_a_base_model_and_its_chat_variant_get_the_same_lead(tmp_path):
    for model in (SMOL, f"{SMOL}-Instruct"):
        api.ingest(tmp_path, model=model, family="constant", realizations=1, lengths=4, device="cpu")
    assert (
        api.sql(tmp_path, "select bos, lead, lead_tokens from models").rows()
        == [("auto", "<|endoftext|>", [0])] * 2
    )


def test_pythia_in_16_bits_stays_close_to_float32(tmp_path):
    options = {"model": "EleutherAI/pythia-160m", "family": "logistic-3.9", "realizations": 1, "lengths": 100}
    for dtype in ("float32", "float16", "bfloat16"):
        api.ingest(tmp_path, label=dtype, dtype=dtype, device="cpu", **options)
    api.compute(tmp_path)
    fiedler = dict(api.sql(tmp_path, "select model, fiedler from diagnostics").rows())
    assert fiedler["float16"] == pytest.approx(fiedler["float32"], abs=0.01)
    assert fiedler["bfloat16"] == pytest.approx(fiedler["float32"], abs=0.02)
    assert api.sql(tmp_path, "select distinct attention_path from captures").item() == "fast"


def test_smollm2s_node_scores_match_the_reference(tmp_path):
    api.ingest(
        tmp_path, family="period-8,logistic-3.9", realizations=1, lengths=100, score=True, device="cpu"
    )
    reference = pl.read_csv(REFERENCE / "node_scores.csv").sort("family", "node")
    found = api.sql(tmp_path, "from node_scores order by family, node")
    assert found.drop("logprob").rows() == reference.drop("logprob").rows()
    np.testing.assert_allclose(found["logprob"], reference["logprob"], rtol=0, atol=2e-3)


def test_an_instruct_models_chats_have_the_tokens_of_its_own_template(tmp_path):
    name, answers = f"{SMOL}-Instruct", {"right": "Paris", "wrong": "It is Lyon, of course."}
    question = {"role": "user", "content": "What is the capital of France?"}
    rows = [{"prompt": question["content"], **answers}]
    api.ingest(tmp_path, model=name, prompts=rows, response=list(answers), chat=True, device="cpu")
    for column, answer in answers.items():
        chat = [question, {"role": "assistant", "content": answer}]
        nodes = api.sql(tmp_path, f"from nodes where family = 'prompts:{column}' order by node")
        assert [id_ for [id_] in nodes["tokens"]] == AutoTokenizer.from_pretrained(name).apply_chat_template(
            chat
        )["input_ids"]
        assert "".join(nodes.filter(part="response")["text"]) == answer
