"""A tiny random model of every architecture that transformers offers as a causal language model.

`build(kind)` gives the same float32 weights on every call, for each kind in `KINDS`. The models read token
ids below 1400 and at least 256 positions. Their windows, chunks and sparse selections span at most 24 tokens,
so a prompt of 60 tokens crosses them.
"""

from dataclasses import fields
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

KINDS = tuple(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)

VOCAB = 1400
LAYERS = 4
WINDOW = 24
STD = 0.2

Settings = dict[str, Any]


def _each(value: Any, names: str) -> Settings:
    return dict.fromkeys(names.split(), value)


# Given to every config that has the setting.
ALWAYS: Settings = {"bos_token_id": 0, "eos_token_id": 1, "is_decoder": True}

# Given only where the default is neither None nor 0, which mean that a feature is off or a size is derived.
SMALL: Settings = {
    # Vocabulary and positions
    **_each(VOCAB, "vocab_size decoder_vocab_size vocab_size_per_layer_input unpadded_vocab_size"),
    **_each(512, "max_position_embeddings n_positions n_ctx max_seq_len max_target_positions context_length"),
    "original_max_position_embeddings": 512,
    # Depth
    **_each(LAYERS, "num_hidden_layers n_layer n_layers num_layers decoder_layers num_decoder_layers"),
    # The decoder halves size their cache by the encoder's depth, so a shallower encoder would break them.
    **_each(LAYERS + 1, "encoder_layers num_encoder_layers"),
    **_each(2, "depth num_blocks no_rope_layer_interval"),
    **_each(1, "first_k_dense_replace num_dense_layers"),
    # Width
    **_each(64, "hidden_size d_model n_embd emb_dim embedding_dim word_embed_proj_dim lru_width"),
    **_each(64, "hidden_size_global out_hidden_size backbone_hidden_size"),
    **_each(64, "adapter_in_dim adapter_input_size adapter_out_dim"),
    **_each(32, "embedding_size input_embedding_size output_embedding_size"),
    **_each(96, "intermediate_size intermediate_size_mlp dense_intermediate_size mlp_only_intermediate_size"),
    **_each(96, "ffn_dim ffn_hidden_size encoder_ffn_dim decoder_ffn_dim d_ff d_inner dff dim_ff mlp_dim"),
    **_each(96, "first_dense_intermediate_size feed_forward_size"),
    **_each(8, "hidden_size_per_layer_input laurel_rank hc_lowrank adapter_rank loop_gate_rank"),
    # Attention
    **_each(4, "num_attention_heads n_head n_heads num_heads attention_heads swa_num_attention_heads"),
    **_each(4, "decoder_attention_heads num_decoder_attention_heads"),
    **_each(2, "num_key_value_heads swa_num_key_value_heads kv_n_heads"),
    **_each(2, "encoder_attention_heads num_encoder_attention_heads"),
    **_each(16, "head_dim swa_head_dim d_head dim_head d_kv kv_channels attention_head_size"),
    **_each(16, "query_pre_attn_scalar v_head_dim qk_nope_head_dim kv_lora_rank o_lora_rank"),
    **_each(8, "qk_rope_head_dim rotary_dim"),
    "q_lora_rank": 32,
    # Windows and sparse selection
    **_each(WINDOW, "sliding_window sliding_window_size window_size attention_window_size keep_window_size"),
    **_each(WINDOW, "attention_chunk_size local_attention_window_len index_topk indexer_budget rel_extent"),
    **_each(WINDOW, "floor_scale log_scaling_n_floor"),
    **_each(4, "index_n_heads indexer_n_heads"),
    **_each(16, "index_head_dim indexer_head_dim"),
    # Experts
    **_each(4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **_each(2, "num_experts_per_tok moe_k moe_topk moe_top_k zero_expert_num"),
    **_each(1, "n_group topk_group"),
    **_each(32, "moe_intermediate_size expert_ffn_hidden_size router_hidden_size shared_intermediate_size"),
    **_each(32, "shared_expert_intermediate_size shared_experts_intermediate_size"),
    "moe_shared_expert_intermediate_size": 32,
    # State-space and linear attention layers
    **_each(8, "mamba_n_heads mamba_num_heads mamba_d_state ssm_state_size state_size"),
    **_each(16, "mamba_d_head mamba_head_dim mamba_chunk_size chunk_size"),
    **_each(16, "linear_head_dim linear_key_head_dim linear_value_head_dim"),
    **_each(4, "linear_num_heads linear_num_value_heads"),
    **_each(2, "linear_num_key_heads n_groups"),
    "mamba_d_ssm": 128,
    # Image and sound
    **_each(16, "base_channels output_channels codebook_dim nemo_conv_channels downsample_hidden_size"),
    "num_filters": 2,
}

# Lists with an entry a layer. A short model would often stop before the default pattern's rarer type.
PATTERNS = ("layer_types", "mlp_layer_types", "layers_block_type", "indexer_types")

_ONE_CODEBOOK = {"decoder": {"num_codebooks": 1}}
_GEMMA4 = {"global_head_dim": 32}
_NO_LAYER_INPUTS = _each(0, "hidden_size_per_layer_input vocab_size_per_layer_input")
_ASSISTANT = {
    "num_centroids": 28,
    "centroid_intermediate_top_k": 4,
    "text_config": {"num_kv_shared_layers": LAYERS, **_NO_LAYER_INPUTS},
}
_INDEXER = {
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": WINDOW,
    "indexer_compress_ratio": 4,
}

# By model type, so that an entry also holds where the type is another's sub-config.
OVERRIDES: dict[str, Settings] = {
    "bailing_hybrid": {"head_dim": 16},
    "bamba": {"attn_layer_indices": [1, 3]},
    # The library cannot make a cache for this config, which has no layer count of its own.
    "blt": {"encoder_hash_byte_group_vocab": 101, "use_cache": False},
    "cohere_compass_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]},
            "full_attention": None,
        },
    },
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0, "kv_n_heads": 2}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "deepseek_v4": {
        "o_groups": 2,
        "index_topk": 6,
        "partial_rotary_factor": 0.5,
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 12},
    },
    "dory": {"n_input_layers": 1, "n_output_layers": 1},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2, "max_window_layers": 2},
    "dots3_note_text": {
        "head_dim": 24,
        **_each(2, "swa_num_attention_heads swa_num_key_value_heads"),
        **_each(32, "swa_q_lora_rank swa_kv_lora_rank swa_head_dim"),
        **_each(24, "swa_qk_nope_head_dim swa_v_head_dim"),
    },
    "gemma3n_text": {"num_kv_shared_layers": 2, "activation_sparsity_pattern": [0.95, 0.95, 0.0, 0.0]},
    "gemma4_text": _GEMMA4,
    "gemma4_unified_text": _GEMMA4,
    "gemma4_assistant": _ASSISTANT,
    "gemma4_unified_assistant": _ASSISTANT,
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "hrm_text": {"num_hidden_layers": 2},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16},
    "inkling_text": {"logits_mup_width_multiplier": 2.0},
    "inkling2_loop_text": {
        "n_layers_per_attn_res_block": 1,
        "loop_layer_index_start": 1,
        "loop_layer_index_end": 3,
    },
    "inkling2_text": {"n_layers_per_attn_res_block": 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {
        "index_num_heads": 2,
        "index_topk": 16,
        "index_pool_size": WINDOW,
        "index_compression": 4,
        "index_num_local_tokens": 4,
        "index_num_sink_tokens": 2,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"num_layers": 2, "head_dim": 8},
    "mamba2": {"num_heads": 8},
    "marian": {"scale_embedding": True},
    "minimax": {"block_size": 16},
    "minimax_m3_vl_text": {
        "layer_types": ["full_attention", "indexed_attention"] * 2,
        "index_n_heads": 2,
        "index_block_size": 4,
        "index_topk_blocks": 5,
    },
    "ministral": {"head_dim": 16},
    "mllama_text_model": {"cross_attention_layers": [2]},
    "modernbert-decoder": {"local_attention": 2 * WINDOW},
    "musicgen": _ONE_CODEBOOK,
    "musicgen_melody": _ONE_CODEBOOK,
    "nemotron": {"num_key_value_heads": 2},
    "qwen4_exp_text": _INDEXER,
    "qwen4_moe_text": _INDEXER,
    "reformer": {
        "attn_layers": ["local", "lsh"] * 2,
        "axial_pos_shape": [16, 32],
        "axial_pos_embds_dim": [16, 48],
        "local_attn_chunk_length": 12,
        "lsh_attn_chunk_length": 12,
        "hash_seed": 0,
        "num_buckets": 4,
    },
    "roc_bert": _each(16, "pronunciation_embed_dim shape_embed_dim"),
    # XLM masks as many trailing positions as the input has pad tokens, so no valid id may be the pad.
    "xlm": {"causal": True, "pad_token_id": -1},
    # The cache rounds the key and value widths up to a multiple of 64, and the layers do not.
    "xlstm": {"qk_dim_factor": 1.0, "num_blocks": LAYERS},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}


def _shrink(default: PreTrainedConfig, overrides: Settings) -> Settings:
    """The constructor arguments of a small config like `default`, with its sub-configs as dictionaries."""
    overrides = OVERRIDES.get(default.model_type, {}) | overrides
    # Reading an attribute that varies by layer raises; the plain dictionary does not.
    values = vars(default)
    settings: Settings = {}
    for field in fields(default):
        name = field.name
        value = values.get(default.attribute_map.get(name, name))
        if isinstance(value, PreTrainedConfig):
            settings[name] = _shrink(value, overrides.pop(name, {}))
            if value.model_type:
                settings[name]["model_type"] = value.model_type
        elif name in ALWAYS:
            settings[name] = ALWAYS[name]
        elif name in SMALL and value and field.default != "auto":
            settings[name] = SMALL[name]
        elif name in PATTERNS and value:
            types = list(dict.fromkeys(value))
            settings[name] = (types * LAYERS)[:LAYERS]
        elif name.endswith(("_token_id", "_token_index")) and value is not None:
            settings[name] = 2
    if values.get("num_key_value_heads") == 1:
        settings["num_key_value_heads"] = 1
    if "kv_lora_rank" in settings:
        # Latent attention expands to one key and value a head.
        settings["num_key_value_heads"] = settings["num_attention_heads"]
        settings.pop("head_dim", None)
    return settings | overrides


def config(kind: str) -> PreTrainedConfig:
    """The tiny config of one of `KINDS`."""
    cls = CONFIG_MAPPING[kind]
    # The library's default for this kind fails the library's own validation.
    default = cls(text_config=_NO_LAYER_INPUTS) if kind == "gemma4_assistant" else cls()
    settings = _shrink(default, {})
    if kind in ("musicgen", "musicgen_melody"):
        # The auto class hands the whole config to a model that expects the decoder's.
        decoder = cls(**settings).decoder.to_diff_dict()
        settings |= {name: value for name, value in decoder.items() if name != "model_type"}
    return cls(**settings)


@torch.no_grad()
def _randomise(model: PreTrainedModel) -> None:
    for name, weight in model.named_parameters():
        if weight.squeeze().ndim < 2:
            # Scales, biases and decay rates stay near the values that keep the model stable.
            weight.add_(torch.randn_like(weight), alpha=STD / 2)
        elif weight.requires_grad:  # Frozen tables are sinusoids, which not every model saves.
            weight.normal_(0, STD)
        if name.endswith(("q_norm.weight", "q_layernorm.weight", "query_layernorm.weight", "qk_norm.temp")):
            # Once queries are normalised, only this scale can sharpen attention.
            weight.add_(1)
    for name, buffer in model.named_buffers():
        if name.endswith(("e_score_correction_bias", "expert_bias")):
            buffer.normal_(0, STD / 4)
        elif name.endswith("tid2eid"):
            experts = torch.rand(len(buffer), model.config.n_routed_experts).argsort()
            buffer.copy_(experts[:, : buffer.shape[1]])


def build(kind: str) -> PreTrainedModel:
    """A tiny random model of one of `KINDS`, in eval mode. The caller's random state is left as it was.

    Raises `ImportError` for "gemma3n" unless timm and pillow are installed. Its vision tower is timm's and
    keeps its full size; "gemma3n_text" is the same language model alone.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = AutoModelForCausalLM.from_config(
            config(kind), attn_implementation="eager", dtype=torch.float32
        )
        _randomise(model)
    return model.eval()
