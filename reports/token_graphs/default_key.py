"""The key that `graph`, `inspect` and the report draw where the user has not named one in full."""

from collections.abc import Sequence

from attnlake.store.catalog.selection import Selection
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.wording import abridge

USUAL_N = 500


def usual_length(lengths: Sequence[int]) -> int:
    """Return the longest length up to `USUAL_N`, or the shortest if all are longer."""
    return max((n for n in lengths if n <= USUAL_N), default=min(lengths))


def choose_key(lake: Lake, model: str | None, family: str | None, realization: int, n: int | None) -> Key:
    """Complete a key with the only model, the only family and the usual length, where those are None."""
    selection = Selection([model] if model else None, [family] if family else None)
    keys = [entry.key for entry in selection.entries(lake.catalog())]
    if not keys:
        raise AttnlakeError("The lake has no such key. `attnlake status` shows what it has.")
    for field in ("model", "family"):
        if len(names := dict.fromkeys(getattr(key, field) for key in keys)) > 1:
            listed = abridge(names, most=20)
            raise AttnlakeError(f"There is more than one {field}. Pick one with --{field}: {listed}.")
    lengths = [key.n for key in keys if key.realization == realization] or [keys[0].n]
    return keys[0]._replace(realization=realization, n=usual_length(lengths) if n is None else n)
