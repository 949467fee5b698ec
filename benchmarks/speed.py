"""attnlake against the published procedure, spectral-trust and the floor, on the same work.

spectral-trust is AGPL software. It is installed from PyPI into an environment of its own, and only called.
"""

import json
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import numpy as np

from attnlake.ingest.inputs import families
from attnlake.ingest.numbers import parse_lengths
from attnlake.queries.formats import format_table
from attnlake.store.errors import format_bytes

HERE = Path(__file__).parent

# name: the side, what it adds to the job, and the row it is compared with
ROWS: dict[str, tuple[str, dict[str, Any], str]] = {
    "published procedure": ("published", {}, "published procedure"),
    "floor": ("floor", {}, "published procedure"),
    "attnlake --no-gini": ("product", {"options": {"gini": False}}, "published procedure"),
    "attnlake": ("product", {"options": {}}, "published procedure"),
    "spectral-trust, tokens": ("spectral_trust", {}, "spectral-trust, tokens"),
    "attnlake --no-gini, tokens": (
        "product",
        {"options": {"gini": False}, "as_text": True},
        "spectral-trust, tokens",
    ),
}


def rival_python() -> Path:
    python, marker = HERE / ".venv/bin/python", HERE / ".venv/installed"
    if not marker.exists():
        venv.create(HERE / ".venv", with_pip=True, symlinks=True)
        same = [
            f"{name}=={version(name).partition('+')[0]}"
            for name in ("torch", "transformers", "numpy", "scipy")
        ]
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "spectral-trust==0.3.0", *same], check=True
        )
        marker.touch()
    return python


def measure(side: str, job: dict[str, Any]) -> dict[str, Any]:
    python = rival_python() if side == "spectral_trust" else sys.executable
    done = subprocess.run([python, HERE / "sides.py", side, json.dumps(job)], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{side} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def disagreement(ours: list[list[float]], theirs: list[list[float]]) -> float:
    """The largest error, as a multiple of what is allowed: 1e-4, and 0.5% for the support."""
    a, b = np.array(ours), np.array(theirs)
    allowed = np.full_like(b, 1e-4)
    if b.shape[1] == 3:
        allowed[:, 2] = 0.005 * b[:, 2]
    else:
        allowed *= np.maximum(b, 1)
    return float((np.abs(a - b) / allowed).max())


@click.command(help=__doc__)
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M", show_default=True)
@click.option("--lengths", default="100:1000:100", show_default=True)
@click.option("--repeats", default=1, show_default=True, help="Rounds of all sides; the median run is shown.")
def main(model: str, lengths: str, repeats: int) -> None:
    [family] = families.choose(["logistic-3.9"], {})
    job = {
        "model": model,
        "lengths": parse_lengths(lengths),
        "states": np.ravel(families.generate(family, 0).data).tolist(),
    }
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in ROWS}
    for _ in range(repeats):
        for name, (side, extra, _) in ROWS.items():
            runs[name].append(measure(side, job | extra))
            click.echo(f"{name}: {runs[name][-1]['seconds']:.1f} s", err=True)
    middle = {
        name: sorted(found, key=lambda run: run["seconds"])[len(found) // 2] for name, found in runs.items()
    }
    table, errors = [], []
    for name, (side, _, rival) in ROWS.items():
        run, times = middle[name], [run["seconds"] for run in runs[name]]
        ours = side == "product"
        errors += [disagreement(run["answers"], middle[rival]["answers"])] if ours else []
        table.append(
            (
                *(name, round(run["seconds"], 1), f"{min(times):.1f}–{max(times):.1f}"),
                *(round(middle[rival]["seconds"] / run["seconds"], 1), format_bytes(run["peak"])),
                *(
                    [
                        f"{run['ingest']:.1f} + {run['compute']:.1f}",
                        format_bytes(run["bytes"]),
                        f"{errors[-1]:.2f}",
                    ]
                    if ours
                    else [""] * 3
                ),
            )
        )
    names = [
        "side",
        "seconds",
        "range",
        "times faster",
        "peak memory",
        "ingest + compute",
        "stored",
        "error / allowed",
    ]
    click.echo(format_table(names, table))
    if not max(errors) <= 1:
        raise click.ClickException("The answers disagree.")


if __name__ == "__main__":
    main()
