"""Tiny random models, small tokenizers, and the method done slowly on stock eager attention."""

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY = 1400
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,  # Large, so that attention is far from uniform and a mistake shows.
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2, "max_position_embeddings": 4096}
ARCHITECTURES = {
    "llama": GROUPED,
    "smollm3": GROUPED | {"no_rope_layer_interval": 2},
    "phi3": GROUPED,
    "qwen2": GROUPED | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": GROUPED | {"head_dim": 8},
    "mistral": GROUPED | {"sliding_window": 30},
    "gemma2": GROUPED
    | {"head_dim": 8, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4, "sliding_window": 30},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"intermediate_size": 48},
    "gpt_oss": GROUPED
    | {"head_dim": 8, "num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 30},
    "lfm2": GROUPED
    | {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention", "conv", "full_attention"]},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
    "bloom": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 9},
    "gptj": {"rotary_dim": 4},
    "falcon": {},
}


def model(kind="llama", seed=0, **settings):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(kind, **SIZES | ARCHITECTURES.get(kind, {}) | settings)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager", dtype=torch.float32).eval()


def late_sink():
    """Its heads attend mostly to the second token, whatever that is, as SmolLM2-1.7B's do."""
    made = model("gpt2", scale_attn_by_inverse_layer_idx=False)
    with torch.no_grad():
        made.transformer.wpe.weight[1, 0] = 1000
        for block in made.transformer.h:
            weights, bias = block.attn.c_attn.weight, block.attn.c_attn.bias
            weights[:, 0:32:8], bias[0:32:8] = 0, 2  # Each head's first query feature is constant,
            weights[:, 32:64:8], weights[0, 32:64:8] = 0, 3  # and its first key feature marks that place.
    return made


def sinking(kind):
    """A model in which the first head of layer 1 puts all its weight on BOS."""
    made = model(kind, **{"attention_types": [[["global"], 2]]} if kind == "gpt_neo" else {})
    block = made.transformer.h[0]
    with torch.no_grad():
        made.transformer.wte.weight[0, 0] = 100
        if kind == "gpt2":
            block.attn.c_attn.weight[:, :8], block.attn.c_attn.bias[:8] = 0, 30
            block.attn.c_attn.weight[:, 32:40], block.attn.c_attn.weight[0, 32:40] = 0, 3
        else:
            block.ln_1.weight[1], block.ln_1.bias[1], attention = 0, 30, block.attn.attention
            attention.q_proj.weight[:8], attention.q_proj.weight[:8, 1] = 0, 1
            attention.k_proj.weight[:8], attention.k_proj.weight[:8, 0] = 0, 3
    return made


def tokenizer(style="digit", adds_bos=False, trim_offsets=False):
    """`digit` is SmolLM2's way with numbers, `three` Llama 3's, `mixed` GPT-2's, and `metaspace` Llama 2's.

    `spanning` has tokens that run across a comma.
    """
    pieces = {
        "three": [f"{v:02d}" for v in range(100)] + [f"{v:03d}" for v in range(1000)],
        "mixed": [f"{v:02d}" for v in range(0, 100, 2)]
        + [f"{v:03d}" for v in range(1000) if v // 10 % 4 == 0],
        "spanning": [f",{digit}" for digit in range(10)],
    }.get(style, [])
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {
        token: index for index, token in enumerate(["<s>", "</s>", "▁", *alphabet, "Ġt", "he", *pieces])
    }
    merges = [("Ġ", "t"), ("h", "e"), *((piece[:-1], piece[-1]) for piece in pieces)]
    core = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=style == "three"))
    steps = []
    if style == "metaspace":
        spellings = [normalizers.Replace(" ", "▁"), normalizers.Replace("\n", "Ċ")]
        core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), *spellings])
        core.decoder = decoders.Metaspace()
    else:
        digits = pre_tokenizers.Split(Regex(r"\d{1,3}"), "isolated")
        bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=style != "spanning")
        core.pre_tokenizer = bytewise if style == "spanning" else pre_tokenizers.Sequence([digits, bytewise])
        core.decoder = decoders.ByteLevel()
        steps.append(processors.ByteLevel(trim_offsets=trim_offsets))
    if adds_bos:
        steps.append(processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)]))
    core.post_processor = processors.Sequence(steps)
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")


CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content | trim }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def chat_tokenizer(style="digit", template=CHAT_TEMPLATE, **options):
    made = tokenizer(style, **options)
    made.add_special_tokens({"additional_special_tokens": ["<|turn|>"]})
    made.chat_template = template
    return made


def slow_scores(model, ids):
    """Each token's log-probability, but the first's, from one stock pass."""
    with torch.no_grad():
        logs = model(input_ids=torch.tensor([ids]), use_cache=False).logits[0].double().log_softmax(-1)
    return logs[range(len(ids) - 1), ids[1:]].numpy()


def save(folder, kind="llama", style="digit", made=None, **settings):
    (made or model(kind, **settings)).save_pretrained(folder)
    tokenizer(style).save_pretrained(folder)
    return str(folder)


def token_groups(tokenizer, states, n):
    """Each node's tokens, from the characters that the tokenizer says they cover."""
    encoding = tokenizer(
        "".join(f"{s:03d}," for s in states), add_special_tokens=False, return_offsets_mapping=True
    )
    groups = [[] for _ in range(2 * len(states))]
    for token, (start, _) in zip(encoding["input_ids"], encoding["offset_mapping"], strict=True):
        groups[2 * (start // 4) + (start % 4 == 3)].append(token)
    return groups[:n]


def slow_layers(model, groups, lead=(0,), pool="last"):
    """For each layer that has attention: each head, their mean, the hidden states, Gini and sink mass."""
    ids = [*lead, *(token for group in groups for token in group)]
    with torch.no_grad():
        output = model(
            torch.tensor([ids]), output_attentions=True, output_hidden_states=True, use_cache=False
        )
    member = np.repeat(np.eye(len(groups)), [len(group) for group in groups], axis=1)
    last = member * (member.cumsum(axis=1) == member.sum(axis=1, keepdims=True))
    rows = last if pool == "last" else member / member.sum(axis=1, keepdims=True)
    kinds = getattr(model.config, "layer_types", None) or ["attention"] * len(output.attentions)
    numbers = [number for number, kind in enumerate(kinds, 1) if "attention" in kind]
    layers = {}
    for number, weights in zip(numbers, output.attentions, strict=True):
        heads = weights[0].double().numpy()[:, len(lead) :]
        content = heads[:, :, len(lead) :]
        pooled = rows @ (content / content.sum(axis=-1, keepdims=True)) @ member.T
        ginis = [
            np.abs(head[i - 1, :i, None] - head[i - 1, None, :i]).sum() / (2 * i) / (1 - 1 / i)
            for head in pooled
            for i in range(2, len(groups) + 1)
        ]
        layers[number] = {
            "heads": pooled,
            "raw": rows @ content @ member.T,
            "attention": pooled.mean(axis=0),
            "hidden": rows @ output.hidden_states[number - 1][0, len(lead) :].double().numpy(),
            "gini": np.mean(ginis),
            "sink_mass": (rows @ heads[:, :, : len(lead)].sum(axis=-1).mean(axis=0)).mean(),
        }
    return layers


def slow_diagnostics(attention, hidden):
    weights = (attention + attention.T).astype(float) / 2
    degrees = weights.sum(axis=1)
    laplacian = np.diag(degrees) - weights
    energies = np.square(np.linalg.eigh(laplacian)[1].T @ hidden).sum(axis=1)
    shares = energies / energies.sum()
    return {
        "fiedler": np.linalg.eigvalsh(laplacian / np.sqrt(np.outer(degrees, degrees)))[1],
        "hfer": (shares[len(shares) // 2 :].sum() + shares[(len(shares) + 1) // 2 :].sum()) / 2,
        "effective_support": np.exp(-(shares * np.log(shares)).sum()),
    }


def writer(kind="llama", **settings):
    """A model whose every token has a spelling, and that has enough end tokens for some answers to end."""
    made = model(kind, vocab_size=len(chat_tokenizer()), **settings)
    made.generation_config.eos_token_id = list(range(9, 260, 14))
    return made


def slow_answer(model, ids, most):
    """The greedy tokens, each from a whole stock pass, up to an end token."""
    answer = []
    while len(answer) < most:
        with torch.no_grad():
            token = int(model(input_ids=torch.tensor([ids + answer]), use_cache=False).logits[0, -1].argmax())
        if token in (1, *model.generation_config.eos_token_id):
            break
        answer.append(token)
    return answer
