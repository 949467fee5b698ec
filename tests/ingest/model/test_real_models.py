"""Real checkpoints, which are downloaded on first use.

fixtures/reference holds values for SmolLM2-135M from a separate, slow float64 implementation of the method.
The exception is gpt2_head_scores.csv, which has the scores that TransformerLens published for GPT-2.
"""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoTokenizer

from attnlake import api
from attnlake.store import AttnlakeError

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M"
REFERENCE = Path(__file__).parents[2] / "fixtures" / "reference"
ACCURACY = {"single": (1e-4, 0.005), "half": (2e-3, 0.02)}


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("Needs CUDA")
    return request.param


@pytest.mark.parametrize("precision", ACCURACY)
def test_smollm2_matches_the_reference(tmp_path, precision, device):
    options = {"realizations": 1, "precision": precision, "device": device}
    api.ingest(tmp_path, family="logistic-3.9", lengths=1000, **options)
    api.ingest(tmp_path, family="constant,period-4,logistic-3.9", lengths="100,200", forecast=20, **options)
    api.compute(tmp_path, device=device)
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


def test_smollm2s_node_scores_match_the_reference(tmp_path, device):
    api.ingest(
        tmp_path, family="period-8,logistic-3.9", realizations=1, lengths=100, score=True, device=device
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


@pytest.mark.parametrize("precision", ACCURACY)
def test_smollm2s_heads_variants_and_ranks_match_the_reference(tmp_path, precision, device):
    options = {"realizations": 1, "precision": precision, "device": device, "layers": "4,19,25"}
    api.ingest(tmp_path, family="period-8,logistic-3.9", lengths="100,140", heads="full", **options)
    api.compute(tmp_path, graph="all", svd=True, device=device)
    absolute, relative = ACCURACY[precision]
    for name, rows in (
        ("heads.csv", "head_stats natural join head_diagnostics"),
        ("variants.csv", "variant_diagnostics"),
        ("effective_rank.csv", "layer_svd"),
    ):
        reference = pl.read_csv(REFERENCE / name)
        key = [column for column, dtype in reference.schema.items() if not dtype.is_float()]
        found = reference.select(key).join(
            api.sql(tmp_path, f"from {rows}"), on=key, how="left", maintain_order="left"
        )
        for column in reference.drop(key).columns:
            is_size = column in ("effective_support", "effective_rank", "entropy", "distance")
            tolerance = {"rtol": relative} if is_size else {"rtol": 0, "atol": absolute}
            np.testing.assert_allclose(
                found[column], reference[column], err_msg=f"{name}: {column}", **tolerance
            )


def test_gpt2s_known_heads_are_found(tmp_path):
    """The reference is the published scores of TransformerLens's exploratory-analysis demo."""
    gpt2 = "openai-community/gpt2"
    # It drew from the first 20,000 tokens. Capitals matter: head (6, 1) scores half as much without them.
    tokens = AutoTokenizer.from_pretrained(gpt2).convert_ids_to_tokens(range(20000))
    words = [token[1:] for token in tokens if re.fullmatch("Ġ[A-Za-z]+", token)]
    text = "".join(f" {word}" for word in np.random.default_rng(0).choice(words, 100, replace=False))
    api.ingest(tmp_path, model=gpt2, prompt=text * 2, bos="none", heads="stats", device="cpu")
    api.compute(tmp_path)
    found = api.sql(tmp_path, "from head_stats where n = 200 order by layer, head")
    induction_heads = found.top_k(5, by="induction").select("layer", "head").rows()
    assert sorted(induction_heads) == [(6, 2), (6, 6), (7, 10), (8, 3), (8, 11)]
    assert found.top_k(1, by="previous").select("layer", "head").row(0) == (5, 12)
    reference = pl.read_csv(REFERENCE / "gpt2_head_scores.csv")
    np.testing.assert_allclose(found.select(reference.columns), reference, rtol=0, atol=0.15)


@pytest.mark.parametrize("scope", ["all", "scored"])
def test_smollm2s_effects_match_the_reference(tmp_path, scope, device):
    reference = pl.read_csv(REFERENCE / "effects.csv").filter(scope=scope)
    api.ingest(tmp_path, family="period-8,logistic-3.9", realizations=1, lengths=100, layers=1, device=device)
    edits = reference["edit"].unique().to_list()
    api.intervene(tmp_path, edit=edits, at="4,19,25", scope=scope, controls=scope == "all", device=device)
    key, values = reference.columns[:-2], reference.columns[-2:]
    found = reference.select(key).join(
        api.sql(tmp_path, "from effects"), on=key, how="left", maintain_order="left"
    )
    np.testing.assert_allclose(found.select(values), reference.select(values), rtol=0, atol=2e-3)


def test_the_lookback_is_lowest_where_a_gaussian_switches(tmp_path):
    """The first state after the switch is number 251."""
    api.ingest(tmp_path, family="gaussian-switch-1", realizations=1, lengths=640, gini=False, device="cpu")
    api.compute(tmp_path, lookback=40)
    node = api.sql(tmp_path, "select node from lookback group by node order by avg(share) limit 1").item()
    assert abs((node + 1) / 2 - 251) <= 2


CAPITALS = {"France": "Paris", "Peru": "Lima", "Burkina Faso": "Ouagadougou", "New Zealand": "Wellington"}
QUESTIONS = [{"country": country, "capital": city} for country, city in CAPITALS.items()]
PLAIN_QUESTION = "Q: What is the capital of {country}?\nA:"


def beside_reference(lake, query, name, on):
    """The reference's rows, and the query's rows with the same values in the columns `on`."""
    reference = pl.read_csv(REFERENCE / name)
    return reference.select(on).join(
        api.sql(lake, query), on=on, how="left", maintain_order="left"
    ), reference


HOW_TO_ASK = {
    SMOL: {"template": PLAIN_QUESTION, "stop": "\n"},
    f"{SMOL}-Instruct": {"template": "What is the capital of {country}?", "system": "Answer in a few words."},
}


@pytest.mark.parametrize("name", HOW_TO_ASK)
def test_greedy_answers_match_the_reference(tmp_path, name, device):
    api.ingest(tmp_path, model=name, prompts=QUESTIONS, generate=10, device=device, **HOW_TO_ASK[name])
    found = api.sql(tmp_path, "from answers natural join scores order by realization")
    reference = pl.read_csv(REFERENCE / "answers.csv").filter(model=name).sort("realization")
    assert found["text", "tokens", "ended"].rows() == reference["text", "tokens", "ended"].rows()
    np.testing.assert_allclose(found["response_logprob"], reference["logprob"], rtol=0, atol=2e-3)


def test_readouts_vectors_and_the_lens_match_the_reference(tmp_path, device):
    api.ingest(
        tmp_path,
        template=PLAIN_QUESTION,
        response="capital",
        heads="stats",
        lens=True,
        vectors=True,
        prompts=QUESTIONS,
        device=device,
    )
    firsts = ", ".join(f"lap_eigvals[{k}] as lap_{k}, sink_scores[{k}] as sink_{k}" for k in (1, 2, 3))
    found, reference = beside_reference(
        tmp_path,
        f"select *, {firsts} from head_readouts",
        "head_readouts.csv",
        ["realization", "layer", "head"],
    )
    for column in reference.columns[4:]:
        np.testing.assert_allclose(
            found[column], reference[column], rtol=0, atol=2e-3 if column == "log_self" else 1e-4
        )
    query = """from (pivot vectors on pool using first(sqrt(list_dot_product(vector, vector))) as norm)
        natural join lens"""
    found, reference = beside_reference(tmp_path, query, "vectors.csv", ["realization", "layer"])
    for column in ("before_norm", "last_norm", "mean_norm"):
        np.testing.assert_allclose(found[column], reference[column], rtol=1e-4)
    np.testing.assert_allclose(found["logprob"], reference["lens_logprob"], rtol=0, atol=2e-3)


def test_the_value_graph_matches_the_reference(tmp_path, device):
    api.ingest(tmp_path, family="period-8", realizations=1, lengths=100, graph="value", device=device)
    api.compute(tmp_path)
    found, reference = beside_reference(
        tmp_path, "from variant_diagnostics", "value_graph.csv", ["variant", "layer"]
    )
    np.testing.assert_allclose(found["fiedler", "hfer"], reference["fiedler", "hfer"], rtol=0, atol=1e-4)
    np.testing.assert_allclose(found["effective_support"], reference["effective_support"], rtol=0.005)
