"""One side of the speed benchmark, in a process of its own: `sides.py SIDE JSON`.

Each loads its model and libraries, then times its work, and prints one line of JSON. The file must
import in spectral-trust's environment too, so every import is inside its side.
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Job = dict[str, Any]


def _load(job: Job, attention: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(
        job["model"], dtype=torch.float32, attn_implementation=attention
    )
    return model, AutoTokenizer.from_pretrained(job["model"])


def _tokens(job: Job, tokenizer: Any, n: int) -> tuple[Any, Any]:
    """The ids of n nodes after one BOS, and each other token's node."""
    import torch

    labels = [label for state in job["states"] for label in (f"{state:03d}", ",")][:n]
    groups = tokenizer(labels, add_special_tokens=False)["input_ids"]
    ids = [tokenizer.bos_token_id, *(token for group in groups for token in group)]
    return torch.tensor([ids]), torch.tensor([node for node, group in enumerate(groups) for _ in group])


def published(job: Job) -> Job:
    """For each n an eager pass that keeps all attentions, then two dense eigensolves in each layer."""
    import torch

    model, tokenizer = _load(job, "eager")
    start, answers = time.perf_counter(), []
    for n in job["lengths"]:
        ids, nodes = _tokens(job, tokenizer, n)
        last = torch.bincount(nodes).cumsum(0)
        with torch.no_grad():
            output = model.base_model(ids, output_attentions=True, output_hidden_states=True, use_cache=False)
        for heads, hidden in zip(output.attentions, output.hidden_states, strict=False):
            rows = heads[0, :, last, 1:]
            attention = torch.zeros(n, n).index_add_(1, nodes, (rows / rows.sum(-1, keepdim=True)).mean(0))
            weights = (attention + attention.T) / 2
            degrees = weights.sum(1)
            laplacian = degrees.diag() - weights
            energies = (torch.linalg.eigh(laplacian)[1].T @ hidden[0, last]).square().sum(1)
            shares = energies / energies.sum()
            fiedler = torch.linalg.eigvalsh(laplacian * degrees.rsqrt() * degrees.rsqrt()[:, None])[1]
            answers.append(
                [float(v) for v in (fiedler, shares[n // 2 :].sum(), torch.special.entr(shares).sum().exp())]
            )
        del output
    return {"seconds": time.perf_counter() - start, "answers": answers}


def floor(job: Job) -> Job:
    """What every mode costs at the least: one plain pass, and a tridiagonalisation for each graph."""
    import numpy as np
    import torch

    from attnlake.compute import runners
    from attnlake.compute.spectral import lapack

    model, tokenizer = _load(job, "sdpa")
    ids, _ = _tokens(job, tokenizer, max(job["lengths"]))
    matrix = np.random.default_rng(0).random((max(job["lengths"]),) * 2, np.float32)
    sizes = sorted(job["lengths"] * model.config.num_hidden_layers, reverse=True)
    start = time.perf_counter()
    with torch.no_grad():
        model.base_model(ids, use_cache=False)
    with runners.local(None, None) as runner:
        list(runner.run("floor", lambda n: lapack.tridiagonalize(matrix[:n, :n].copy()), sizes, len(sizes)))
    return {"seconds": time.perf_counter() - start}


def product(job: Job) -> Job:
    """`ingest` and `compute` into a new lake, with all their storage, checks and commits."""
    import attnlake.compute.job
    import attnlake.ingest.job
    import attnlake.ingest.model.capture
    import attnlake.ingest.model.identity
    import attnlake.ingest.model.loading
    import attnlake.store.files.group_writer  # noqa: F401
    from attnlake import api

    model, tokenizer = _load(job, "eager")
    with tempfile.TemporaryDirectory() as folder:
        lake, options = Path(folder, "lake"), {"family": "logistic-3.9", "realizations": 1} | job["options"]
        query = "select fiedler, hfer, effective_support from layer_diagnostics order by n, layer"
        if job.get("as_text"):
            Path(folder, "numbers.txt").write_text(_text(job))
            options |= {"family": "none", "text": Path(folder, "numbers.txt"), "bos": "none"}
            query = """select min(eigenvalue) filter (mode = 2), max(eigenvalue)
                from modes group by n, layer order by n, layer"""
        start = time.perf_counter()
        api.ingest(
            lake, model=model, tokenizer=tokenizer, label="benchmark", lengths=job["lengths"], **options
        )
        middle = time.perf_counter()
        api.compute(lake)
        end, status = time.perf_counter(), api.status(lake)
        return {
            "seconds": end - start,
            "ingest": middle - start,
            "compute": end - middle,
            "bytes": status.tensor_bytes + status.table_bytes,
            "answers": api.sql(lake, query).rows(),
        }


def spectral_trust(job: Job) -> Job:
    """Tokens as nodes, its dense solver and the combinatorial Laplacian, one call for each n."""
    from spectral_trust import GSPConfig, GSPDiagnosticsFramework
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    ids = tokenizer(_text(job), add_special_tokens=False)["input_ids"]
    with tempfile.TemporaryDirectory() as folder:
        quiet = dict.fromkeys(
            ["save_attention", "save_activations", "save_plots", "save_intermediate", "verbose"], False
        )
        config = GSPConfig(
            job["model"],
            max(job["lengths"]),
            normalization="none",
            eigen_solver="dense",
            output_dir=folder,
            **quiet,
        )
        with GSPDiagnosticsFramework(config) as framework:
            framework.instrumenter.load_model(job["model"])
            start, answers = time.perf_counter(), []
            for n in job["lengths"]:
                layers = framework.analyze_text(tokenizer.decode(ids[:n]), save_results=False)[
                    "layer_diagnostics"
                ]
                answers += [[float(layer.eigenvalues[1]), float(layer.eigenvalues[-1])] for layer in layers]
            return {"seconds": time.perf_counter() - start, "answers": answers}


def _text(job: Job) -> str:
    return "".join(f"{state:03d}," for state in job["states"])


SIDES: dict[str, Callable[[Job], Job]] = {
    side.__name__: side for side in (published, floor, product, spectral_trust)
}

if __name__ == "__main__":
    result = SIDES[sys.argv[1]](json.loads(sys.argv[2]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps(result | {"peak": peak}))
