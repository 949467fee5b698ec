"""Identifying a model that was loaded in Python, by its weights and by what it does with them."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from attnlake.ingest.model import probe
from attnlake.ingest.model.memory import reporting_full_memory
from attnlake.ingest.model.network import Network
from attnlake.ingest.study.checkpoints import OF_WEIGHTS
from attnlake.store.definitions.records import Behaviour
from attnlake.store.errors import AttnlakeError

_SKETCH_SIZE = 8


def fingerprint(model: Any, tokenizer: Any) -> str:
    """Return a hash of the model's settings, its weights and its vocabulary."""
    incidental = ("_name_or_path", "transformers_version", "architectures", "use_cache", "dtype")
    settings = {key: value for key, value in model.config.to_dict().items() if key not in incidental}
    vocabulary = tokenizer.get_vocab(), tokenizer.bos_token_id, tokenizer.eos_token_id
    total = hashlib.sha256(json.dumps([settings, vocabulary], sort_keys=True, default=str).encode())
    weights = dict(sorted(model.state_dict().items()))
    if any(getattr(tensor, "is_meta", False) for tensor in weights.values()):
        raise AttnlakeError("Some of the model's weights are offloaded. Save it, and ingest the folder.")
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        for name, part in zip(weights, pool.map(_checksum, weights.values()), strict=True):
            total.update(name.encode() + part)
    return f"{OF_WEIGHTS}{total.hexdigest()[:32]}"


def behaviour(model: Any, name: str) -> Behaviour:
    """Sketch the model's predictions on a fixed prompt, in float32 so that other machines agree."""
    network = Network.of(model, name)
    ids = probe.probe_ids(network)
    with reporting_full_memory(network.name, network.dtype, str(network.device)), network.refusing_failures():
        logits = probe.in_float32(network).run(ids, list(range(len(ids)))).logits
    logs = logits.double().log_softmax(-1).nan_to_num(nan=0, neginf=0).numpy()
    rng = np.random.RandomState(0)
    places, tokens = (rng.choice([-1.0, 1.0], (_SKETCH_SIZE, size)) for size in logs.shape)
    sketch = ((places @ logs) * tokens).sum(axis=1) / np.sqrt(logs.size)
    return Behaviour(sketch=tuple(sketch.round(5).tolist()), hooked=network.is_hooked)


def _checksum(entry: Any) -> bytes:
    """Hash a tensor, or the tensors and settings that a quantized layer packs together."""
    total = hashlib.sha256()
    for part in tree_leaves(entry):
        if isinstance(part, torch.Tensor):
            plain = part if type(part) is torch.Tensor and not part.is_quantized else part.dequantize()
            total.update(plain.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            total.update(repr(part).encode())
    return total.digest()
