"""attnlake against other ways of doing the same work. It fails if their answers disagree.

\b
sequence   one chaotic sequence, against the published procedure and the floor
tokens     the same sequence as text, against spectral-trust
sentences  many short sentences, against spectral-trust and a bare pass
opening    prompts with a long opening in common, against a bare pass
one_more   a whole command that adds one short prompt, against a script that runs it
study      the time of the quick study
large      the time and memory of SmolLM2-1.7B

Every rival runs with malloc set to keep the memory that it frees, which spares it most of its page faults.
attnlake runs as it is installed.

spectral-trust is AGPL software. It is installed from PyPI into an environment of its own, and only called.
"""

import itertools
import json
import os
import subprocess
import sys
import venv
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import click
import numpy as np
from fairness import FEW_PAGE_FAULTS
from sides import FAMILY, RANDOM, Job

from attnlake.ingest.inputs import families
from attnlake.ingest.study.ranges import parse_lengths
from attnlake.queries.formats import format_table
from attnlake.store.wording import format_bytes

HERE = Path(__file__).parent
NO_GINI, NO_LEAD = {"gini": False}, {"bos": "none"}
OUR_LINEARS = {"borrows_linears": True}


@dataclass(frozen=True)
class Side:
    """The first side of a piece of work is what the others' times and answers are compared with."""

    name: str
    function: str
    job: Job = field(default_factory=dict)
    """What it adds to the job."""
    is_checked: bool = True

    @property
    def is_rival(self) -> bool:
        return self.function not in ("product", "command", "study")


def sequence(job: Job) -> list[Side]:
    on_gpu = Side(f"attnlake, compute --device {job['device']}", "product", {"solves_on": job["device"]})
    on_cpu = Side("the procedure with our linear layers", "published", OUR_LINEARS)
    return [
        Side("published procedure", "published"),
        Side("attnlake", "product"),
        on_gpu if job["device"].startswith("cuda") else on_cpu,
        Side("floor", "floor", is_checked=False),
    ]


def tokens(_: Job) -> list[Side]:
    return [
        Side("spectral-trust", "spectral_trust"),
        Side("attnlake", "product", {"as_text": True, "options": NO_LEAD}),
    ]


def short_sentences() -> list[str]:
    words = (
        ["The farmer", "My old teacher", "A child", "Her neighbour", "The young doctor"],
        ["sold", "painted", "never found", "quickly repaired", "forgot"],
        ["the boat", "two wooden chairs", "a blue door", "his bicycle", "that clock"],
        ["last week.", "before the rain.", "in the village.", "on Monday morning."],
    )
    texts = [" ".join(choice) for choice in itertools.product(*words)]
    return np.random.default_rng(0).permutation(texts).tolist()


def sentences(_: Job) -> list[Side]:
    """spectral-trust takes them one by one, so a tenth of them shows its time."""
    texts = short_sentences()
    every = {"sentences": texts}
    return [
        Side("spectral-trust", "spectral_trust", {"sentences": texts[: len(texts) // 10]}),
        Side("attnlake", "product", every, is_checked=False),
        Side("--bos none, like spectral-trust", "product", every | {"options": NO_LEAD}),
        Side("bare pass", "bare_pass", every, is_checked=False),
    ]


def opening(job: Job) -> list[Side]:
    """200 prompts of 320 tokens, of which the first 300 are the same. Their answers are their scores."""
    from transformers import AutoTokenizer

    tokenizer, texts = AutoTokenizer.from_pretrained(job["model"]), short_sentences()

    def cut(parts: list[str], tokens: int) -> str:
        return tokenizer.decode(tokenizer(" ".join(parts), add_special_tokens=False)["input_ids"][:tokens])

    shared = cut(texts[-50:], 300)
    prompts = {"sentences": [shared + cut(["", *texts[at : at + 3]], 20) for at in range(200)]}
    light = {"options": {"keep": "none", "spectra": False, "heads": "stats"}, "answers": "scores"}
    return [
        Side("bare pass", "bare_pass", prompts | light),
        Side("the same with our linear layers", "bare_pass", prompts | light | OUR_LINEARS),
        Side("attnlake", "product", prompts | light),
    ]


def one_more(_: Job) -> list[Side]:
    """The lake already has the model and one prompt. Each time is that of a whole process."""
    prompts = {"sentences": short_sentences()[:2]}
    return [
        Side("attnlake ingest", "command", prompts),
        Side("plain script", "plain_script", prompts),
        Side("with attnlake's gc settings", "plain_script", prompts | {"few_collections": True}),
    ]


def study(_: Job) -> list[Side]:
    return [Side("attnlake", "study", is_checked=False)]


def large(_: Job) -> list[Side]:
    """The times include loading the model."""
    model = {"model": "HuggingFaceTB/SmolLM2-1.7B", "loads_the_model": True}
    model |= {"lengths": parse_lengths("100:800:100"), "options": NO_GINI}
    return [Side(dtype, "product", model | {"dtype": dtype}) for dtype in ("float32", "bfloat16")]


WORKS = {work.__name__: work for work in (sequence, tokens, sentences, opening, one_more, study, large)}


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


def measure(side: Side, job: Job) -> Job:
    python = rival_python() if side.function == "spectral_trust" else sys.executable
    command = [python, HERE / "sides.py", side.function]
    settings = os.environ | (FEW_PAGE_FAULTS if side.is_rival else {})
    given = json.dumps(job | side.job)
    done = subprocess.run(command, input=given, env=settings, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{side.name} failed:\n{done.stderr[-2000:]}")
    run = json.loads(done.stdout.splitlines()[-1])
    click.echo(f"{side.name}: {run['seconds']:.1f} s", err=True)
    return run | {"seconds": run["seconds"] / run["count"]}


def disagreement(ours: Job, theirs: Job, dtype: str) -> float:
    """The largest error in any of their answers, as a multiple of what is allowed."""
    absolute, relative = (1e-4, 0.005) if dtype == "float32" else (2e-3, 0.02)

    def allowed(name: str, value: float) -> float:
        special = {"effective_support": relative * value, "logprob": 2e-3}
        return special.get(name, absolute * max(value, 1))

    errors = [
        abs(ours[key][name] - value) / allowed(name, value)
        for key, values in theirs.items()
        for name, value in values.items()
    ]
    return float(np.max(errors))


def compare(sides: list[Side], job: Job, repeats: int) -> bool:
    """Prints each side's median run, and returns whether the answers of all runs agree."""
    rounds = [[measure(side, job) for side in sides] for _ in range(repeats)]
    by_side = [sorted(runs, key=lambda run: run["seconds"]) for runs in zip(*rounds, strict=True)]
    rival, table, agree = by_side[0][repeats // 2], [], True
    for side, runs in zip(sides, by_side, strict=True):
        run, error = runs[repeats // 2], None
        if side.is_checked:
            dtype = (job | side.job)["dtype"]
            error = np.max([disagreement(each["answers"], rival["answers"], dtype) for each in runs])
            agree = agree and error <= 1
        table.append(
            {
                "side": side.name,
                "seconds": f"{run['seconds']:.3g}",
                "range": f"{runs[0]['seconds']:.3g}–{runs[-1]['seconds']:.3g}",
                "times faster": f"{rival['seconds'] / run['seconds']:.2f}",
                "peak memory": format_bytes(max(each["peak"] for each in runs)),
                "error / allowed": "" if error is None else f"{error:.2f}",
                "": run["remark"],
            }
        )
    click.echo(format_table(list(table[0]), [tuple(row.values()) for row in table]))
    return agree


@click.command(help=__doc__)
@click.argument("works", nargs=-1, type=click.Choice(list(WORKS)))
@click.option(
    "--model",
    default="HuggingFaceTB/SmolLM2-135M",
    show_default=True,
    help=f"A Llama, or for `sequence` {RANDOM}: the shape of Llama-3.2-3B, with no download.",
)
@click.option("--device", default="cpu", show_default=True, help="On a GPU the model runs in float16.")
@click.option("--lengths", default="100:1000:100", show_default=True, help="For `sequence` and `tokens`.")
@click.option("--realizations", default=1, show_default=True, help="For `sequence`.")
@click.option("--repeats", default=3, show_default=True, help="Rounds of all sides; the median run is shown.")
def main(
    works: tuple[str, ...], model: str, device: str, lengths: str, realizations: int, repeats: int
) -> None:
    if device != "cpu" and {"tokens", "sentences"} & set(works):
        raise click.UsageError("spectral-trust is compared on the CPU alone. Leave --device out.")
    [family] = families.choose([FAMILY], {})
    job = {
        "model": model,
        "device": device,
        "dtype": "float32" if device == "cpu" else "float16",
        "lengths": parse_lengths(lengths),
        "states": [np.ravel(families.generate(family, index).data).tolist() for index in range(realizations)],
    }
    disagreeing = []
    for name in works or ["sequence"]:
        click.echo(f"\n{name}")
        if not compare(WORKS[name](job), job, repeats):
            disagreeing.append(name)
    if disagreeing:
        raise click.ClickException(f"The answers disagree in: {', '.join(disagreeing)}.")


if __name__ == "__main__":
    main()
