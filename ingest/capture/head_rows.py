"""Statistics of single heads' rows of node attention. The last two axes are always rows and keys."""

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from attnlake.store.definitions.arrays import HEAD_STATISTICS, UNCOUNTED


def gini(weights: Tensor, visible: Tensor) -> Tensor:
    """Return the Gini coefficient of each row's `visible` weights, over its largest possible value.

    Rows sum to 1 and are padded with zeros. With the weights z in descending order from z_0, that
    is 1 − 2 Σ d·z_d / (visible − 1). A single visible weight gives 1.

    >>> gini(torch.tensor([[0.5, 0.5, 0.0], [0.0, 0.0, 1.0]]), torch.tensor([2, 3]))
    tensor([0., 1.])
    """
    # NumPy's vectorised sort is many times faster than torch's on a CPU.
    ascending = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort().values
    depth = torch.arange(weights.shape[-1] - 1, -1, -1, dtype=weights.dtype, device=weights.device)
    return 1 - 2 * (ascending @ depth) / (visible - 1).clamp(min=1)


class RowStatistics:
    """The statistics of the table `head_stats`, for one block of rows."""

    def __init__(self, likeness: Tensor, first: int) -> None:
        """Prepare for the rows of the nodes from `first` on, counted from 0.

        `likeness` is (prompt, node) up to the block's last node, and is equal where nodes are alike.
        """
        keys = torch.arange(likeness.shape[1], device=likeness.device)
        self._nodes, self._rows = keys[first:], keys[: len(keys) - first]
        self._back = (self._nodes[:, None] - keys).float()
        alike = (likeness[:, first:, None] == likeness[:, None]) & (self._back > 0)
        self._alike, self._is_new = alike[:, None].float(), ~alike.any(-1)[:, None]

    def of(self, raw: Tensor, weights: Tensor, is_lost: Tensor) -> Tensor:
        """Return (prompt, head, statistic, row), from the weights before and after renormalising."""
        logs = weights.clamp(min=torch.finfo(weights.dtype).tiny).log_()
        found = {
            "sink_mass": (1 - raw.sum(-1)).clamp(min=0),
            "self_weight": raw[..., self._rows, self._nodes],
            "previous": raw[..., self._rows, self._nodes - 1].masked_fill(self._nodes == 0, UNCOUNTED),
            "duplicate": vecdot(raw, self._alike).masked_fill(self._is_new, UNCOUNTED),
            "induction": vecdot(raw[..., 1:], self._alike[..., :-1]).masked_fill(self._is_new, UNCOUNTED),
            "entropy": vecdot(weights, logs).abs().masked_fill(is_lost, UNCOUNTED),
            "distance": vecdot(weights, self._back).masked_fill(is_lost, UNCOUNTED),
        }
        return torch.stack([found[name] for name in HEAD_STATISTICS], 2)
