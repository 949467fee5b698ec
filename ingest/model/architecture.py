"""What a model's configuration says, before any weight is loaded."""

from dataclasses import dataclass
from typing import Any

from transformers.models.auto import modeling_auto

from attnlake.store.errors import AttnlakeError

_UNLIMITED = 10**9
_NO_ATTENTION = ("conv", "linear", "mamba", "recurrent", "mlp", "moe")


@dataclass(frozen=True)
class Architecture:
    blocks: int
    attention_layers: tuple[int, ...]
    heads: int
    width: int
    vocabulary: int
    positions: int
    """The most tokens it can take."""
    shared_positions: int
    """Up to this many tokens, a prefix's activations do not depend on what follows."""
    window: int
    """The most tokens over which every layer's attention is plainly causal."""
    dtype: str


def describe(config: Any, name: str) -> Architecture:
    text = config.get_text_config()
    kind, remote = config.model_type, "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    causal = remote or {kind, text.model_type} & modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
    masked = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(
        config, "is_decoder", False
    )
    if not causal or masked or getattr(config, "is_encoder_decoder", False):
        raise not_causal(name, kind)
    blocks = getattr(text, "num_hidden_layers", 0)
    kinds = getattr(text, "layer_types", None) or ["attention"] * blocks
    layers = tuple(i for i, layer in enumerate(kinds, 1) if not any(word in layer for word in _NO_ATTENTION))
    if not (layers and getattr(text, "num_attention_heads", None)):
        raise no_attention(name, kind)
    positions = getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", _UNLIMITED)
    shared, longest = _UNLIMITED, positions
    ropes = getattr(text, "rope_parameters", None) or {}
    for rope in [ropes] if "rope_type" in ropes else filter(None, ropes.values()):
        if "dynamic" in rope["rope_type"]:
            shared, longest = min(shared, positions), int(positions * rope["factor"])
        elif rope["rope_type"] == "longrope":
            shared = min(shared, rope["original_max_position_embeddings"])
    windows = [getattr(text, key, None) for key in ("sliding_window", "attention_chunk_size")]
    return Architecture(
        blocks=blocks,
        attention_layers=layers,
        heads=text.num_attention_heads,
        width=text.hidden_size,
        vocabulary=text.vocab_size,
        positions=longest,
        shared_positions=shared,
        window=min(filter(None, windows), default=_UNLIMITED),
        dtype=str(config.dtype or "float32").removeprefix("torch."),
    )


def not_causal(name: str, kind: str) -> AttnlakeError:
    return AttnlakeError(
        f"{name} ({kind}) is an encoder or an encoder-decoder, so its attention is not causal. "
        "Choose a decoder-only language model."
    )


def no_attention(name: str, kind: str) -> AttnlakeError:
    return AttnlakeError(f"{name} ({kind}) has no attention to make a graph of. Choose a transformer.")
