"""How often `detect` claims a gain that is not there, and how often its intervals hold the truth.

    python benchmarks/detection.py [--runs 100] [--keys 120]

The measurements are made up. No readout knows more than the lengths, which the baseline has.
"""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from attnlake.compute.comparison.labels import Labels
from attnlake.compute.comparison.probe import Inputs
from attnlake.compute.detection.scoring import score_readouts
from attnlake.compute.runners import TaskRunner


def one_run(kind: str, keys: int, seed: int) -> tuple[bool, float]:
    """Return whether a gain is claimed, and the share of the readouts' intervals that hold 0.5."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(5, 60, (keys, 2)).astype(float)
    first = (lengths[:, :1] - 30) / 15
    values = {
        "meaningless": rng.random(keys) < 0.5,
        "meaningless and rare": rng.permutation(keys) < 0.15 * keys,
        "length": lengths[:, 0] > 35,
        "length with noise": lengths[:, 0] + 12 * rng.normal(size=keys) > 32,
    }[kind]
    readouts = {
        "baseline": [Inputs(lengths, pieces=pieces) for pieces in (1, 4, 16)],
        "spectral": [Inputs(first * rng.normal(size=20) + rng.normal(size=(keys, 20)))],
        "log-self": [Inputs(np.hstack([first, first**2, np.tanh(3 * first)]))],
        "hidden": [Inputs(rng.normal(size=(keys, 60))) for _ in range(2)],
    }
    rows = score_readouts(
        readouts, Labels(values.astype(float), np.arange(keys), True), seed, TaskRunner()
    ).rows
    return rows["gain_low"].max() > 0, ((rows["low"] <= 0.5) & (rows["high"] >= 0.5)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--keys", type=int, default=120)
    options = parser.parse_args()
    for kind in ("meaningless", "meaningless and rare", "length", "length with noise"):
        with threadpool_limits(1):
            claims, covered = np.array([one_run(kind, options.keys, seed) for seed in range(options.runs)]).T
        coverage = f"; {covered.mean():.1%} of the intervals hold 0.5" if "meaningless" in kind else ""
        print(f"{kind}: a gain in {claims.sum():.0f} of {options.runs} runs{coverage}", flush=True)


if __name__ == "__main__":
    main()
