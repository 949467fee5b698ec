"""A name is bound to what a model does, and PEFT adapters are models like any other."""

import json
import shutil
import sys
import warnings

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

import hub
import lakes
import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake, NameTakenError

ONE = {"label": "m", "family": "logistic-3.9", "realizations": 1, "lengths": 30}
KEY = ("m", "logistic-3.9", 0)
REFUSAL = "same weights give other outputs.*--label"


def ingest(lake, model, **options):
    return api.ingest(lake, model=model, tokenizer=tiny.tokenizer(), **ONE | options)


def steering(model, strength, first_token=0):
    def steer(_, __, output):
        output[:, first_token:, 0] += strength

    return model.model.layers[0].register_forward_hook(steer)


def with_lora(model):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))


@pytest.mark.parametrize("first_token", [0, 50], ids=["everywhere", "beyond the probe"])
@pytest.mark.parametrize(("before", "after"), [(None, 1), (1, None), (1, 2)])
def test_a_hook_that_changes_the_output_makes_another_model(tmp_path, before, after, first_token):
    first, second = tiny.model(), tiny.model()
    for model, strength in ((first, before), (second, after)):
        if strength:
            steering(model, strength, first_token)
    ingest(tmp_path, first)
    with pytest.raises(NameTakenError, match=REFUSAL):
        ingest(tmp_path, second)
    assert ingest(tmp_path, first).captures == 0


def test_a_hook_that_only_looks_changes_nothing(tmp_path):
    model = tiny.model()
    ingest(tmp_path, model, precision="half")
    steering(model, 0)
    assert ingest(tmp_path, model).captures == 0


def test_behaviour_is_known_without_tensors_and_to_merge(tmp_path):
    model = tiny.model()
    ingest(tmp_path / "plain", model)
    api.compute(tmp_path / "plain")
    api.prune(tmp_path / "plain")
    model.lm_head.register_forward_hook(lambda _, __, logits: logits * 1.1)
    with pytest.raises(NameTakenError, match=REFUSAL):
        ingest(tmp_path / "plain", model)
    ingest(tmp_path / "hooked", model)
    with pytest.raises(NameTakenError, match=REFUSAL):
        api.merge(tmp_path / "plain", tmp_path / "hooked")


@pytest.mark.parametrize("released", [False, True])
def test_an_adapter_switched_off_makes_another_model(tmp_path, released):
    model = with_lora(tiny.model())
    ingest(tmp_path, model, forecast=3)
    if released:
        lakes.as_released(tmp_path)
    with model.disable_adapter(), pytest.raises(NameTakenError, match=REFUSAL):
        ingest(tmp_path, model)
    assert ingest(tmp_path, model).captures == 0


def test_the_fingerprint_of_a_loaded_model_is_the_released_one(tmp_path):
    model = tiny.model()
    with torch.no_grad():
        for weights in model.parameters():
            weights.copy_(torch.arange(weights.numel()).view_as(weights) % 7 / 8)
    ingest(tmp_path, model, bos="always")
    assert (
        api.sql(tmp_path, "select revision from models").item() == "weights:f4f35ebb0b85423c15f4cb610dc4b3b3"
    )


def test_8_bit_activations_give_each_n_a_pass_of_its_own(tmp_path, caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch has deprecated its own quantizer.
        model = torch.ao.quantization.quantize_dynamic(tiny.model(), {torch.nn.Linear})
        assert ingest(tmp_path, model, lengths="10,30").captures == 2
        assert ingest(tmp_path, model, lengths=20).captures == 1
    groups = api.sql(tmp_path, "select tokens from nodes where n = 10 order by node")["tokens"].to_list()
    alone = tiny.slow_layers(model, groups)[2]["attention"]
    np.testing.assert_allclose(Lake(tmp_path).attention(*KEY, 10, 2), alone, atol=1e-5)
    assert np.abs(Lake(tmp_path).attention(*KEY, 30, 2)[:10, :10] - alone).max() > 1e-3
    assert "each n takes a pass of its own" in caplog.text
    with pytest.raises(AttnlakeError, match="No stored tensors cover n = 5"):
        api.compute(tmp_path, lengths=5)


@pytest.mark.parametrize(("bits", "captures"), [("load_in_8bit", 2), ("load_in_4bit", 1)])
def test_a_checkpoint_says_that_it_quantizes_activations_before_it_is_loaded(tmp_path, model, bits, captures):
    config = shutil.copytree(model, tmp_path / "model") / "config.json"
    quantized = {"quantization_config": {"quant_method": "bitsandbytes", bits: True}}
    config.write_text(json.dumps(json.loads(config.read_text()) | quantized))
    planned = api.ingest(tmp_path / "lake", model=config.parent, dry_run=True, **ONE | {"lengths": "10,30"})
    assert planned.captures == captures


@pytest.fixture
def adapter(tmp_path):
    """The folder of a LoRA adapter, whose base model is the folder `base` beside it."""
    model = tiny.model()
    model.name_or_path = tiny.save(tmp_path / "base")
    with_lora(model).save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    return tmp_path / "adapter"


@pytest.mark.slow
def test_an_adapters_folder_loads_on_its_base_model(tmp_path, adapter):
    api.ingest(tmp_path / "folder", model=adapter, forecast=3, **ONE)
    ingest(tmp_path / "loaded", with_lora(tiny.model()).merge_and_unload(), forecast=3)
    for name in ("folder", "loaded"):
        api.compute(tmp_path / name)
    lakes.assert_same_tables(tmp_path / "folder", tmp_path / "loaded")
    assert api.ingest(tmp_path / "folder", **ONE | {"realizations": 2}).captures == 1
    tiny.save(tmp_path / "base", seed=1)
    with pytest.raises(NameTakenError, match=r"revision is files:.* on files:"):
        api.ingest(tmp_path / "folder", model=adapter, **ONE)


@pytest.mark.slow
def test_an_adapter_on_the_hub_loads_and_is_bound_to_its_commit(tmp_path, adapter):
    arguments = ["ingest", "--lake", tmp_path / "hub", "--model", "someone/adapter", "--label", "m"]
    arguments += ["--family", "logistic-3.9", "--realizations", "1", "--lengths", "30"]
    with hub.serving({"adapter": adapter}) as port:
        assert hub.run(port, tmp_path / "cache", *arguments).returncode == 0
    assert "Made 0 captures" in hub.run(port, tmp_path / "cache", *arguments).stdout  # The hub is gone.
    assert api.sql(tmp_path / "hub", "select revision from models").item().startswith(f"{hub.COMMIT} on ")
    api.ingest(tmp_path / "folder", model=adapter, **ONE)
    np.testing.assert_allclose(
        *(Lake(tmp_path / name).attention(*KEY, 30, 2) for name in ("hub", "folder")), atol=1e-6
    )


def without_peft(adapter, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)


def without_base(adapter, _):
    shutil.rmtree(adapter.parent / "base")


def without_a_weight(adapter, _):
    file = adapter / "adapter_model.safetensors"
    save_file(dict(list(load_file(file).items())[1:]), file)


def with_virtual_tokens(adapter, _):
    model = tiny.model()
    model.name_or_path = str(adapter.parent / "base")
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    peft.get_peft_model(model, config).save_pretrained(adapter, save_embedding_layers=False)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (without_peft, "pip install peft"),
        (without_base, "base_model_name_or_path.*no model folder"),
        (without_a_weight, "missing adapter keys"),
        (with_virtual_tokens, "adds virtual tokens"),
    ],
)
def test_an_adapter_that_cannot_run_is_refused(tmp_path, adapter, monkeypatch, harm, message):
    harm(adapter, monkeypatch)
    with pytest.raises(AttnlakeError, match=message):
        api.ingest(tmp_path / "lake", model=adapter, **ONE)
    assert not (tmp_path / "lake").exists()


def test_a_name_that_has_read_chats_is_bound_to_its_template(tmp_path):
    tiny.model().save_pretrained(tmp_path / "model")
    tiny.chat_tokenizer().save_pretrained(tmp_path / "model")
    options = {"model": tmp_path / "model", "chat": True, "name": "chats"}
    api.ingest(tmp_path / "lake", prompts=["Hello"], **options)
    assert api.ingest(tmp_path / "lake", prompts=["Hello", "Again"], **options).new_keys == 1
    (tmp_path / "model/chat_template.jinja").write_text(tiny.CHAT_TEMPLATE.replace("\n", ": "))
    with pytest.raises(AttnlakeError, match="the chat template has changed"):
        api.ingest(tmp_path / "lake", prompts=["Hello", "Again", "More"], **options)
