"""Estimating the memory that a plan's passes will take."""

import torch

from attnlake.ingest.capture.passes import BATCH_TOKENS
from attnlake.ingest.generate.plan import lots_of
from attnlake.ingest.job.plan import Plan
from attnlake.ingest.model.attention import block_rows
from attnlake.ingest.model.cpu import rows_to_widen
from attnlake.ingest.model.network import LOGITS_AT_ONCE
from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.definitions import kinds
from attnlake.store.definitions.arrays import HEAD_ATTENTION

_LIBRARIES = 600 * 10**6
"""What Python, torch and the rest take before any model is loaded."""
_LIVE_STATES = 24
"""Roughly how many arrays the size of the hidden states a layer holds at once."""
_LIVE_BLOCKS = 7
"""Float32 arrays the size of a block of rows: logits, weights, their renormalised and pooled forms, and
the sort, whose indices count twice."""
_LIVE_HEADS = 4
"""Copies of all a layer's heads: one being made, and one on its way to the disk in three forms."""


def peak_memory(plan: Plan) -> int:
    """Return roughly how many bytes one worker needs for the longest pass of a plan, weights included."""
    prompts = [task.prompt for task in plan.captures] + [task.prompt for task in plan.forecasts]
    lots = list(lots_of(plan.answers))
    prompts += [Prompt.of_tokens([0] * lot[0].longest_n, lot[0].prompt.lead) for lot in lots]
    model, prompt = plan.model, max(prompts, key=lambda prompt: len(prompt.tokens))
    shape = model.architecture
    is_narrow = model.record.dtype != "float32"
    # A forecast's shortcut is checked in float32, on the whole prompt and with a cache.
    value_bytes = 2 if is_narrow and not plan.forecasts else 4
    is_text = any(task.prompt.channels == kinds.NO_CHANNELS for task in plan.captures)
    batch = min(BATCH_TOKENS, sum(len(task.prompt.ids) for task in plan.captures)) if is_text else 0
    answered = max((len(lot) * lot[0].longest_n for lot in lots), default=0)
    batch = max(batch, min(BATCH_TOKENS, answered))
    states = max(batch, answered, len(prompt.ids)) * shape.width * value_bytes
    waiting = 4 * batch * shape.width * shape.blocks
    logits = (
        3 * 4 * LOGITS_AT_ONCE if plan.forecasts or lots or any(task.scored for task in plan.captures) else 0
    )
    cache = 2 * shape.blocks * states if plan.forecasts else 0
    cache += 2 * shape.blocks * answered * shape.width // shape.heads_per_key * value_bytes
    tokens, heads = len(prompt.ids), shape.heads_per_key
    on_cpu = model.device == "cpu"
    rows_at_once = block_rows(heads, tokens, on_cpu) * (torch.get_num_threads() if on_cpu else 1)
    block = heads * tokens * min(tokens, rows_at_once)
    pooling = 4 * _LIVE_BLOCKS * block + 12 * prompt.n**2
    if any(HEAD_ATTENTION in task.arrays for task in plan.captures):
        pooling += 4 * _LIVE_HEADS * max(shape.heads) * prompt.n**2
        waiting += 4 * batch * min(prompt.n, batch) * sum(shape.heads)
    if any(task.opening for task in plan.captures):  # Its keys, values and layers stay between passes.
        cache += 2 * shape.blocks * len(prompt.ids) * shape.width // shape.heads_per_key * 4
        waiting += 3 * max(task.size for task in plan.captures if task.opening)
    weights = model.weights.bytes_in(model.record.dtype)
    if is_narrow:  # Every check in float32 widens a piece of a weight at a time.
        weights += 4 * rows_to_widen(shape.width) * shape.width
    return _LIBRARIES + weights + _LIVE_STATES * states + cache + pooling + waiting + logits
