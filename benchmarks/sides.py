"""One side of the speed benchmark, in a process of its own: `sides.py SIDE < JOB.json`.

Each times its work, and prints one line of JSON. Its `answers` have, for each graph or forecast, some named
numbers. The file must import in spectral-trust's environment too, so every import is inside its side.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

Job = dict[str, Any]

RANDOM = "random-3b"
"""In place of a model's name: random weights in the shape of Llama-3.2-3B, with one token for each number."""
FAMILY = "logistic-3.9"

_DIAGNOSTICS = """select concat_ws(' ', family, realization, n, layer), fiedler, hfer, effective_support
    from layer_diagnostics"""
_EXTREMES = """select concat_ws(' ', realization, n, layer),
    min(eigenvalue) filter (mode = 2) as second, max(eigenvalue) as largest from modes group by all"""
_SCORES = "select realization::varchar, mean_logprob as logprob from scores"
_CHECKED_PROMPTS = 8
_FEW_COLLECTIONS = "import atexit, gc; gc.set_threshold(700, 10, 1000); atexit.register(gc.freeze)"
_SCRIPT = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer(sys.argv[2], add_special_tokens=False)["input_ids"]]])
with torch.no_grad():
    print(model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).mean().item())
"""


def _load(job: Job, attention: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    settings = {"dtype": getattr(torch, job["dtype"]), "attn_implementation": attention}
    if job["model"] == RANDOM:
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        import tiny

        shape = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28}
        shape |= {"num_attention_heads": 24, "num_key_value_heads": 8, "max_position_embeddings": 8192}
        config = LlamaConfig(vocab_size=128256, tie_word_embeddings=True, bos_token_id=0, **shape)
        torch.manual_seed(0)
        with torch.device(job["device"]):
            model = AutoModelForCausalLM.from_config(config, **settings).eval()
        tokenizer = tiny.tokenizer("three", adds_bos=True)
    else:
        model = AutoModelForCausalLM.from_pretrained(job["model"], device_map=job["device"], **settings)
        tokenizer = AutoTokenizer.from_pretrained(job["model"])
    if job["device"] != "cpu":  # A GPU loads its libraries when they are first called.
        with torch.no_grad():
            model(torch.zeros(1, 8, dtype=torch.long, device=model.device))
        torch.linalg.eigh(torch.eye(600, device=model.device))[0].cpu()
    return model, tokenizer


def _linears(job: Job) -> AbstractContextManager[Any]:
    """Return the context of a rival's passes, in which it may borrow attnlake's choice of matrix routines."""
    if not job.get("borrows_linears"):
        return nullcontext()
    from attnlake.ingest.model.cpu import Linears

    return Linears()


def _tokens(states: list[int], tokenizer: Any, n: int) -> tuple[list[int], list[int]]:
    """The ids of n nodes after one BOS, and each other token's node."""
    labels = [label for state in states for label in (f"{state:03d}", ",")][:n]
    groups = tokenizer(labels, add_special_tokens=False)["input_ids"]
    ids = [tokenizer.bos_token_id, *(token for group in groups for token in group)]
    return ids, [node for node, group in enumerate(groups) for _ in group]


def published(job: Job) -> Job:
    """For each n an eager pass that keeps all attentions, then two dense eigensolves in each layer."""
    import torch

    model, tokenizer = _load(job, "eager")
    start, answers, solving = time.perf_counter(), {}, []
    for realization, states in enumerate(job["states"]):
        for n in job["lengths"]:
            ids, nodes = (torch.tensor(each, device=model.device) for each in _tokens(states, tokenizer, n))
            with torch.no_grad(), _linears(job):
                output = model.base_model(
                    ids[None], output_attentions=True, output_hidden_states=True, use_cache=False
                )
            for layer, heads in enumerate(output.attentions):
                found = _by_the_book(heads[0], output.hidden_states[layer][0], nodes, solving)
                answers[f"{FAMILY} {realization} {n} {layer + 1}"] = found
            del output
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    remark = f"eigensolves {sum(solving):.1f} s; {usage.ru_stime:.0f} s of processor time in the kernel"
    return {"seconds": seconds, "answers": answers, "remark": remark}


def _by_the_book(heads: Any, hidden: Any, nodes: Any, solving: list[float]) -> dict[str, float]:
    """Return one layer's diagnostics, and add the seconds of its eigensolves to `solving`."""
    import torch

    last = torch.bincount(nodes).cumsum(0)
    n, rows = len(last), heads[:, last, 1:].float()
    attention = rows.new_zeros(n, n).index_add_(1, nodes, (rows / rows.sum(-1, keepdim=True)).mean(0))
    weights = (attention + attention.T) / 2
    degrees = weights.sum(1)
    laplacian = degrees.diag() - weights
    normalized, start = laplacian * degrees.rsqrt() * degrees.rsqrt()[:, None], time.perf_counter()
    basis, fiedler = torch.linalg.eigh(laplacian)[1], float(torch.linalg.eigvalsh(normalized)[1])
    solving.append(time.perf_counter() - start)
    energies = (basis.T @ hidden[last].float()).square().sum(1)
    shares = energies / energies.sum()
    return {
        "fiedler": fiedler,
        "hfer": float(shares[n // 2 :].sum()),
        "effective_support": float(torch.special.entr(shares).sum().exp()),
    }


def floor(job: Job) -> Job:
    """The time that the necessary multiplications and additions would take in one large matrix product.

    They are those of one pass up to the last layer's attention, and for each graph a tridiagonalisation and
    two products with the states. Softmax, Gini, tridiagonal problems, Fiedler values and storage are free.
    """
    import torch

    model, tokenizer = _load(job, "sdpa")
    layers, width = model.config.num_hidden_layers, model.config.hidden_size
    tokens = len(_tokens(job["states"][0], tokenizer, max(job["lengths"]))[0])
    weights = sum(weight.numel() for weight in model.base_model.layers[:-1].parameters())
    of_pass = 2 * weights * tokens + (2 * layers - 1) * width * tokens**2
    of_graphs = layers * sum(4 / 3 * n**3 + 2 * n**2 * (min(n, width) + width) for n in job["lengths"])
    rates = _rate(model.dtype, job["device"]), _rate(torch.float32, job["device"])
    return {
        "seconds": len(job["states"]) * (of_pass / rates[0] + of_graphs / rates[1]),
        "remark": f"{of_pass / 1e9:,.0f} GFLOP at {rates[0] / 1e9:,.0f}/s, "
        f"and {of_graphs / 1e9:,.0f} at {rates[1] / 1e9:,.0f}/s",
    }


def _rate(dtype: Any, device: str) -> float:
    """Operations in a second, at best, by torch's library or by the one that attnlake chooses."""
    import torch

    from attnlake.ingest.model.cpu import Linears

    side = 2048 if device == "cpu" else 8192
    matrix, times = torch.randn(side, side, dtype=dtype, device=device), []

    def time_it() -> float:
        start = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix)[0, 0].item()
        return time.perf_counter() - start

    for _ in range(10):
        times.append(time_it())
        with Linears():
            times.append(time_it())
    return 2 * side**3 / min(times)


def product(job: Job) -> Job:
    """`ingest` and `compute` into a new lake, with all their storage, checks and commits."""
    # Before the clock starts, since the other sides' imports are not timed either.
    import attnlake.compute.job
    import attnlake.ingest.checks.trial
    import attnlake.ingest.job.peak_memory
    import attnlake.ingest.job.run
    import attnlake.ingest.model.identity
    import attnlake.ingest.model.loading
    import attnlake.store.files.group_writer  # noqa: F401
    from attnlake import api

    if job.get("loads_the_model"):
        options = {name: job[name] for name in ("model", "dtype", "device")}
    else:
        options = dict(zip(("model", "tokenizer"), _load(job, "eager"), strict=True), label="benchmark")
    with tempfile.TemporaryDirectory() as folder:
        lake, text = Path(folder, "lake"), Path(folder, "numbers.txt")
        if "sentences" in job:
            options |= {"prompts": job["sentences"]}
        elif job.get("as_text"):
            text.write_text(_text(job))
            options |= {"family": "none", "text": text, "lengths": job["lengths"]}
        else:
            options |= {"family": FAMILY, "realizations": len(job["states"]), "lengths": job["lengths"]}
        start, capturing = time.perf_counter(), []

        def progress(stage: str, *_: int) -> None:
            if stage == "capture":
                capturing.append(time.perf_counter())

        api.ingest(lake, progress=progress, **options | job.get("options", {}))
        middle = time.perf_counter()
        api.compute(lake, device=job.get("solves_on", "cpu"))
        end = time.perf_counter()
        query = _EXTREMES if "sentences" in job or job.get("as_text") else _DIAGNOSTICS
        return {
            "seconds": end - start,
            "count": _count(job),
            "remark": f"ingest {middle - start:.1f} s, of which passes {capturing[-1] - capturing[0]:.1f}; "
            f"compute {end - middle:.1f}",
            "answers": _answers(lake, _SCORES if job.get("answers") == "scores" else query),
        }


def command(job: Job) -> Job:
    """The command `ingest` for the second sentence, in a lake that has the first."""
    with tempfile.TemporaryDirectory() as lake:
        for name, text in zip(("first", "second"), job["sentences"], strict=True):
            options = "--model", job["model"], "--prompt", text, "--name", name, "--lake", lake
            seconds, _ = _timed_python("-m", "attnlake.cli", "ingest", *options)
        return {"seconds": seconds, "answers": _answers(lake, f"{_SCORES} where family = 'second'")}


def plain_script(job: Job) -> Job:
    """A script that loads the model and scores the second sentence. It too runs after a first time."""
    script = _FEW_COLLECTIONS + _SCRIPT if job.get("few_collections") else _SCRIPT
    for text in job["sentences"]:
        seconds, printed = _timed_python("-c", script, job["model"], text)
    return {"seconds": seconds, "answers": {"0": {"logprob": float(printed)}}}


def _timed_python(*arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - start, done.stdout


def study(job: Job) -> Job:
    """The quick study in a new lake, from the first import to the report."""
    start, stages = time.perf_counter(), {}
    from attnlake import api

    def progress(stage: str, *_: int) -> None:
        stages.setdefault(stage, []).append(time.perf_counter())

    with tempfile.TemporaryDirectory() as lake:
        api.run(lake, device=job["device"], progress=progress)
        return {
            "seconds": time.perf_counter() - start,
            "remark": ", ".join(f"{stage} {times[-1] - times[0]:.0f} s" for stage, times in stages.items()),
        }


def _answers(lake: Path | str, query: str) -> dict[str, dict[str, float]]:
    from attnlake import api

    frame = api.sql(lake, query)
    return dict(zip(frame.to_series(0), frame[:, 1:].to_dicts(), strict=True))


def bare_pass(job: Job) -> Job:
    """The sentences through the model's layers, in batches of like length, keeping nothing."""
    import torch

    model, tokenizer = _load(job, "sdpa")
    start = time.perf_counter()
    prompts = sorted(tokenizer(job["sentences"])["input_ids"], key=len, reverse=True)
    size = max(1, 1024 // len(prompts[0]))  # Larger batches are no quicker on a CPU.
    for first in range(0, len(prompts), size):
        batch = [ids + [0] * (len(prompts[first]) - len(ids)) for ids in prompts[first : first + size]]
        with torch.no_grad(), _linears(job):
            model.base_model(torch.tensor(batch, device=model.device), use_cache=False)[0].cpu()
    return {
        "seconds": time.perf_counter() - start,
        "count": len(prompts),
        "remark": f"{sum(map(len, prompts)) / len(prompts):.1f} tokens in a prompt",
        "answers": _plain_scores(model, tokenizer, job["sentences"]) if "answers" in job else {},
    }


def _plain_scores(model: Any, tokenizer: Any, texts: list[str]) -> dict[str, dict[str, float]]:
    """Return the mean log-probabilities of a few of the texts, each from a pass of its own."""
    import torch

    scores = {}
    for index in range(0, len(texts), len(texts) // _CHECKED_PROMPTS):
        tokens = tokenizer(texts[index], add_special_tokens=False)["input_ids"]
        ids = torch.tensor([tokenizer.bos_token_id, *tokens], device=model.device)
        with torch.no_grad():
            logs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        scores[str(index)] = {"logprob": logs.mean().item()}
    return scores


def spectral_trust(job: Job) -> Job:
    """Tokens as nodes, its dense solver and the combinatorial Laplacian, one call for each n or sentence."""
    from spectral_trust import GSPConfig, GSPDiagnosticsFramework
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    if "sentences" in job:
        texts = list(enumerate(job["sentences"]))
    else:
        ids = tokenizer(_text(job), add_special_tokens=False)["input_ids"]
        texts = [(0, tokenizer.decode(ids[:n])) for n in job["lengths"]]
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
            start, answers = time.perf_counter(), {}
            for realization, text in texts:
                found = framework.analyze_text(text, save_results=False)["layer_diagnostics"]
                for layer, values in enumerate((each.eigenvalues for each in found), 1):
                    extremes = {"second": float(values[1]), "largest": float(values[-1])}
                    answers[f"{realization} {len(values)} {layer}"] = extremes
            seconds = time.perf_counter() - start
    return {"seconds": seconds, "count": _count(job), "answers": answers}


def _count(job: Job) -> int:
    """What the time is divided by."""
    return len(job["sentences"]) if "sentences" in job else 1


def _text(job: Job) -> str:
    return "".join(f"{state:03d}," for state in job["states"][0])


SIDES: dict[str, Callable[[Job], Job]] = {
    side.__name__: side
    for side in (published, floor, product, command, plain_script, study, bare_pass, spectral_trust)
}

if __name__ == "__main__":
    result = SIDES[sys.argv[1]](json.load(sys.stdin))
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak *= 1 if sys.platform == "darwin" else 1024
    print(json.dumps({"count": 1, "remark": "", "peak": peak} | result))
