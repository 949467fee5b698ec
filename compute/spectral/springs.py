"""The energy method of NetworkX's `spring_layout`, for a dense graph.

NetworkX keeps the weights in a sparse matrix, which for attention is ten times slower and holds the GIL.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

from attnlake.compute.spectral.graph import Doubles, Floats

_CLOSEST = 1e-5
_FLAT = 1e-4
"""The gradient at which the search stops early."""


def relax(weights: Floats, start: Doubles, iterations: int) -> Doubles:
    """Return positions of lower energy than `start`, found by L-BFGS. Self-loops do not count.

    With k = 1/√n, each ordered pair at a distance d has the energy w·d³/3k − k²·ln d. Each node adds half the
    squared distance from its component's centre to (0.5, 0.5), which keeps the components together.

    >>> points = relax(np.ones((2, 2)), np.array([[0.0, 0.0], [1.0, 0.0]]), 100)
    >>> round(float(pdist(points)[0]), 3)  # Where the two forces balance, d = k.
    0.707
    """
    k = len(weights) ** -0.5
    stiffness = squareform(weights, checks=False).astype(np.float64) / k
    count, component = connected_components(weights > 0, directed=False)
    members = np.eye(count)[component]
    centre_of = members.T / members.sum(axis=0)[:, None]

    def energy_and_gradient(flat: Doubles) -> tuple[float, Doubles]:
        points = flat.reshape(start.shape)
        distances = pdist(points).clip(min=_CLOSEST)
        squares, attraction = distances**2, stiffness * distances
        pulls = squareform(attraction - k**2 / squares)
        off_centre = (centre_of @ points)[component] - 0.5
        of_pairs = attraction @ squares / 3 - k**2 * np.log(distances).sum()
        gradient = 2 * (pulls.sum(axis=1)[:, None] * points - pulls @ points) + off_centre
        return 2 * of_pairs + np.square(off_centre).sum() / 2, gradient.ravel()

    options = {"maxiter": iterations, "gtol": _FLAT}
    found = minimize(energy_and_gradient, start.ravel(), method="L-BFGS-B", jac=True, options=options)
    return np.asarray(found.x).reshape(start.shape)
