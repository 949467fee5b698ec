"""How long the explorer takes to answer, on a lake of 100,000 prompts.

Each time is from the click until Chromium has drawn the whole page. Every round asks something new, so that
no answer is one that the server has kept.
"""

import shutil
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import click
import numpy as np
from many_prompts import prepare
from playwright.sync_api import Page, sync_playwright
from scale import attnlake

from attnlake import api

ROUNDS = 5


def visits(turn: int, n: int) -> dict[str, str]:
    """Return the address of each thing to time."""
    key = {"model": "tiny", "family": "prompts", "realization": turn, "n": n}
    measure = ("induction", "duplicate", "previous", "entropy", "distance")[turn]
    query = f"select topic, avg(hfer) from results where n > {15 + turn} group by topic"
    plot = f"prompts?x=fiedler&y=hfer&color=label&is+not:realization={turn}"
    return {
        "Overview": "overview",
        "Prompts, with a scatter plot": plot,
        "A brush on it": f"{plot}&x_from=0.{turn + 1}&x_to=1&y_from=0&y_to=1",
        "Sorting": f"{plot}&sort=logprob&page={1000 + turn}",
        "A filter": f"{plot}&is:topic=topic+{turn}",
        "A search": f"{plot}&search=a{'bcdef'[turn]}",
        "A histogram": f"prompts?x=logprob&y=&color=topic&is+not:realization={turn}",
        "Heads": f"heads?measure={measure}",
        "A head's strongest prompts": f"heads?measure={measure}&layer=2&head=3",
        "One prompt": "prompt?" + urlencode(key),
        "SQL on results": "sql?" + urlencode({"query": query}),
    }


def seconds_to_show(page: Page, address: str) -> float:
    started = time.perf_counter()
    page.evaluate("address => go(address)", address)
    for frame in page.locator("iframe").all():
        frame.content_frame.locator("body[data-ready] .token").first.wait_for()
    seconds = time.perf_counter() - started
    if errors := page.locator("main .error").all_inner_texts():
        raise click.ClickException(f"{address}: {errors[0]}")
    return seconds


@click.command(help=__doc__)
@click.option("--folder", type=Path, help="Keep the lake here, or use one that many_prompts.py left here.")
@click.option("--prompts", default=100_000, show_default=True)
def main(folder: Path | None, prompts: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        own = (folder or Path(scratch)) / str(prompts)
        lake, options = own / "lake", [*prepare(own, prompts), "--heads", "stats"]
        if not lake.exists():
            attnlake("ingest", *options, "--keep", "none")
        attnlake("ingest", *options, "--restore", "--realizations", ROUNDS)  # A page needs their tensors.
        lengths = api.sql(lake, f"select n from keys where realization < {ROUNDS} order by realization")["n"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        with api.explore(lake, browser=False) as explorer:
            page.goto(explorer.url)
            click.echo(f"From the call to the first page: {time.perf_counter() - started:.1f} s")
            rounds = [
                [seconds_to_show(page, address) for address in visits(turn, n).values()]
                for turn, n in enumerate(lengths)
            ]
        for name, times in zip(visits(0, 0), np.transpose(rounds), strict=True):
            click.echo(f"{name}: {np.median(times):.2f} s, and {times[0]:.2f} s the first time")


if __name__ == "__main__":
    main()
