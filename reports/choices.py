"""The ways to show a token graph. The command line reads these for `--help`, so nothing slow is imported."""

from typing import Literal

Colouring = Literal["state", "position", "cluster", "energy"]
Sheet = Literal["iterations", "jitter", "kappa"]
"""The setting that varies across a sheet of graphs."""
CHART_SUFFIXES = (".html", ".svg", ".png", ".pdf")
