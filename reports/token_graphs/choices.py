"""The values of `attnlake graph`'s options. The command line imports this, so it loads nothing slow."""

from typing import Literal

Colouring = Literal["state", "position", "cluster", "energy"]
Sheet = Literal["iterations", "jitter", "kappa"]
"""The setting that varies across a sheet, which is a row of pictures of the same graph."""
LayoutMethod = Literal["energy", "force"]
"""The methods of `compute.spectral.pictures`, which cannot be imported without SciPy."""
