"""Reading a model's shape and limits from its configuration, before any weight is loaded."""

from dataclasses import dataclass
from typing import Any

from transformers.models.auto import modeling_auto

from attnlake.store.errors import AttnlakeError

_UNLIMITED = 10**9
_NO_ATTENTION = ("conv", "linear", "mamba", "recurrent", "mlp", "moe")
_KEYS_SELECTED = ("index_topk", "indexer_budget", "keep_window_size")
"""Settings for how many keys sparse attention keeps. Beyond that, a prompt's length affects tied keys."""
_WEIGHTS_ONLY = {"aqlm", "auto-round", "awq", "eetq", "gptq", "higgs", "hqq", "mxfp4", "spqr", "vptq"}
"""The ways of quantizing that are known to leave activations alone."""


@dataclass(frozen=True)
class Architecture:
    """The shape and the limits of a decoder-only transformer."""

    blocks: int
    attention_layers: tuple[int, ...]
    heads: tuple[int, ...]
    """The number of heads in each block."""
    heads_per_key: int
    """The number of query heads that share one key head."""
    width: int
    vocabulary: int
    positions: int
    """The most tokens that the model can take."""
    shared_positions: int
    """The most tokens for which a prefix's activations do not depend on what follows."""
    window: int
    """The most tokens over which every layer's attention is plainly causal."""
    dtype: str
    """The dtype that the checkpoint was saved in."""
    keeps_dtype: bool
    """The model loads in its saved dtype whichever is asked for, as a bitsandbytes checkpoint does."""
    bos_token: int | None


def describe(config: Any, name: str) -> Architecture:
    """Read a configuration of transformers, and refuse a model that attnlake cannot make graphs of."""
    try:
        return _describe(config, name)
    except AttnlakeError:
        raise
    except Exception as error:  # A configuration may raise anything when asked for a setting that it lacks.
        reason = "has a configuration that describes no single stack of decoder layers"
        raise unsupported(name, config.model_type, reason) from error


def _describe(config: Any, name: str) -> Architecture:
    text = config.get_text_config()
    kind, remote = config.model_type, "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    kinds_known = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
    causal = remote or {kind, kind.removesuffix("_text_model"), text.model_type} & kinds_known
    is_decoder = getattr(config, "is_decoder", False)
    masked = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not is_decoder
    block_sparse = getattr(config, "attention_type", None) == "block_sparse"  # Causal only on short prompts.
    if not causal or masked or block_sparse or getattr(config, "is_encoder_decoder", False):
        raise not_causal(name, kind)
    # The decoder half of a sequence-to-sequence model gives the encoder's count under the usual name.
    blocks = getattr(text, "decoder_layers", None) or getattr(text, "num_hidden_layers", 0)
    kinds = getattr(text, "layer_types", None) or ["attention"] * blocks
    layers = tuple(i for i, layer in enumerate(kinds, 1) if not any(word in layer for word in _NO_ATTENTION))
    # Some models give each layer its own count of heads, or its own window.
    configs = list(text.per_layer_config) if text.is_heterogeneous else [text]
    if not (layers and any(getattr(each, "num_attention_heads", None) for each in configs)):
        raise unsupported(name, kind, "has no attention to make a graph of")
    positions, shared = _positions(text)
    windows = [
        getattr(each, key, None) for each in configs for key in ("sliding_window", "attention_chunk_size")
    ]
    of_blocks = configs if text.is_heterogeneous else configs * blocks
    listed_heads = getattr(text, "num_attention_heads_per_layer", None)
    heads = listed_heads or [getattr(each, "num_attention_heads", 0) for each in of_blocks]
    bos = getattr(text, "bos_token_id", None)
    return Architecture(
        blocks=blocks,
        attention_layers=layers,
        heads=tuple(heads),
        heads_per_key=max(map(_heads_per_key, configs)),
        width=text.hidden_size,
        vocabulary=text.vocab_size,
        positions=positions,
        shared_positions=0 if _may_quantize_activations(config) else shared,
        window=min(filter(None, windows), default=_UNLIMITED),
        dtype=str(config.dtype or text.dtype or "float32").removeprefix("torch."),
        keeps_dtype=any(map(quantization(config).get, ("load_in_4bit", "load_in_8bit"))),
        bos_token=bos if isinstance(bos, int) else None,
    )


def _heads_per_key(config: Any) -> int:
    key_heads = getattr(config, "num_key_value_heads", None)
    return max(1, config.num_attention_heads // key_heads) if isinstance(key_heads, int) else 1


def _positions(text: Any) -> tuple[int, int]:
    """Return the most tokens that the model takes, and the most for which prefixes can share a pass."""
    trained = getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", _UNLIMITED)
    longest = trained if trained > 0 else _UNLIMITED
    shared = min(filter(None, (getattr(text, key, None) for key in _KEYS_SELECTED)), default=_UNLIMITED)
    ropes = getattr(text, "rope_parameters", None) or {}
    for rope in [ropes] if "rope_type" in ropes else filter(None, ropes.values()):
        if "dynamic" in rope["rope_type"]:
            longest, shared = int(trained * rope["factor"]), min(shared, trained)
        elif rope["rope_type"] == "longrope":
            shared = min(shared, rope["original_max_position_embeddings"])
    return longest, shared


def quantization(config: Any) -> dict[str, Any]:
    """Return the checkpoint's quantization settings, which are empty if it is not quantized."""
    for each in (config, config.get_text_config()):
        if settings := getattr(each, "quantization_config", None):
            return settings if isinstance(settings, dict) else dict(settings.to_dict())
    return {}


def _may_quantize_activations(config: Any) -> bool:
    """Return whether activations may be quantized, with scales that make a prefix depend on what follows."""
    settings = quantization(config)
    is_weights_only = settings.get("quant_method") in _WEIGHTS_ONLY or settings.get("load_in_4bit")
    return bool(settings) and not is_weights_only


def unsupported(name: str, kind: str, reason: str) -> AttnlakeError:
    return AttnlakeError(f"{name} ({kind}) {reason}. Choose another decoder-only transformer.")


def not_causal(name: str, kind: str) -> AttnlakeError:
    return unsupported(name, kind, "is an encoder or an encoder-decoder, or its attention is not causal")
