"""Finding the prompts that open with the same tokens, such as a system message or a few examples."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from attnlake.ingest.capture.task import CaptureTask, SharedOpening
from attnlake.store.definitions import kinds
from attnlake.store.definitions.arrays import VALUE_ATTENTION
from attnlake.store.files.sizes import GROUP_BYTES
from attnlake.store.keys import digest

_FEWEST_NODES = 16
_LEAST_SAVING = 1024
"""An opening must save this many tokens, beyond the two passes that it may cost to run and to check."""


def with_openings(tasks: Iterable[CaptureTask]) -> list[CaptureTask]:
    """Return the tasks, each with the longest opening that it is worth sharing with others, if any."""
    tasks = list(tasks)
    usable = {
        place: tokens for place, task in enumerate(tasks) if len(tokens := _usable(task)) > _FEWEST_NODES
    }
    order = sorted(usable, key=lambda place: usable[place].tobytes())
    for first, last, common in _stretches([usable[place] for place in order]):
        # The last common token is run with each prompt, so that the opening's pass also gives its score.
        opening = SharedOpening(digest(usable[order[first]][:common].tolist()), common - 1)
        for place in order[first:last]:
            tasks[place] = replace(tasks[place], opening=opening)
    return tasks


def _usable(task: CaptureTask) -> NDArray[np.int64]:
    """Return the tokens that may be common. The rows that readouts and the lens pick come after them."""
    prompt = task.prompt
    # An opening's layers stay in memory. The value graph and forecasts need the whole pass.
    if prompt.channels != kinds.NO_CHANNELS or VALUE_ATTENTION in task.arrays or task.size > GROUP_BYTES:
        return prompt.tokens[:0]
    end = prompt.response.start if prompt.response else prompt.n
    return prompt.tokens[: min([end, *(reading.entry.key.n for reading in task.readings)])]


def _stretches(prompts: list[NDArray[np.int64]]) -> list[tuple[int, int, int]]:
    """Return the stretches of sorted prompts that are worth an opening, each with its common length.

    A stretch comes before those inside it, which have longer openings.

    >>> _stretches([np.array([0] * 100 + [group] * 200 + [own]) for group in (1, 2) for own in range(9)])
    [(0, 18, 100), (9, 18, 300), (0, 9, 300)]
    """
    with_next = np.array(list(map(_common_length, prompts, prompts[1:])))
    found, left = [], [(0, len(prompts), 0)]
    while left:
        first, last, shared = left.pop()
        if last - first < 2:
            continue
        common = int(with_next[first : last - 1].min())
        gain = common - shared
        if gain > _FEWEST_NODES and (last - first) * gain >= _LEAST_SAVING + 2 * common:
            found.append((first, last, shared := common))
        cuts = (first + 1 + np.flatnonzero(with_next[first : last - 1] == common)).tolist()
        left += [(start, end, shared) for start, end in zip([first, *cuts], [*cuts, last], strict=True)]
    return found


def _common_length(ours: NDArray[np.int64], theirs: NDArray[np.int64]) -> int:
    length = min(len(ours), len(theirs))
    return int(np.argmax(np.append(ours[:length] != theirs[:length], True)))
