import re

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import tiny
from attnlake import api
from pages import HOSTILE, LABELLED


@pytest.fixture(scope="session")
def full_lake(tmp_path_factory, model):
    """A lake with data for every figure, and with its report."""
    folder = tmp_path_factory.mktemp("full")
    lake, small = folder / "o'brien's $lake", {"realizations": 2, "lengths": "20,40"}
    api.ingest(
        lake, model=model, label=HOSTILE[0], forecast="3,6", score=True, heads="stats", graph="value", **small
    )
    api.ingest(lake, label=HOSTILE[0], family="shuffled-lorenz,three-channel-lorenz,sine", **small)
    api.ingest(lake, label=HOSTILE[0], series=np.arange(60) % 7, name=HOSTILE[0], heads="full", **small)
    swept = {HOSTILE[1]: np.repeat([0.5, 1.5], 20), "x": np.arange(40) % 7}
    api.ingest(lake, label=HOSTILE[0], series=swept, group=HOSTILE[1], forecast="3,6", **small)
    (folder / "a.txt").write_text(f"{HOSTILE[0]} {HOSTILE[1]} and so on. " * 9)
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(HOSTILE)
    options = {"model": tiny.model(num_hidden_layers=3), "tokenizer": tokenizer, "label": "deeper"}
    api.ingest(
        lake,
        family="constant,period-2,period-4,period-8,logistic-4.0,lorenz",
        text=folder / "a.txt",
        name=HOSTILE[1],
        **options | small,
    )
    api.ingest(lake, label=HOSTILE[0], prompts=LABELLED)
    answered = [{"q": "One and", "a": "two"}, {"q": "Red or", "a": "blue"}]
    api.ingest(lake, label=HOSTILE[0], prompts=answered, column="q", response="a", name="replies", lens=True)
    api.compute(lake, graph="all", svd=True, lookback=4)
    edits = {"model": HOSTILE[0], "family": ["period-4", "period-16", "lorenz", HOSTILE[0]], "lengths": 40}
    api.intervene(lake, edit="skip,head=all,band=0:0.5", **edits)
    api.intervene(lake, edit="cut-near=2", together=True, **edits)
    patch = {"family": ["period-4", "period-16"], "donor": "lorenz", "realization": 0, "horizon": 4}
    api.intervene(lake, edit="patch-head=all", **edits | patch)
    api.intervene(lake, edit="patch-residual", nodes="each", **edits | patch)
    api.tag(lake, "step=1", model=HOSTILE[0])
    api.tag(lake, "step=2", model="deeper")
    api.report(lake)
    return lake


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-quic",
        ]
        yield playwright.chromium.launch(
            executable_path=program("chromium", "chromium-browser", "google-chrome"), args=quiet
        )


@pytest.fixture
def visit(browser):
    """Give a function that opens a page. Afterwards, check that no page logged or fetched anything."""
    context, trouble = browser.new_context(offline=True, has_touch=True), []

    def open_page(path, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]", timeout=120_000)
        return page

    yield open_page
    context.close()
    assert trouble == []


@pytest.fixture
def visit_figures(visit, full_lake, tmp_path):
    """Give a function that opens the full report with only the named figures: all take seconds to draw."""

    def open_page(*names, width=1200):
        others = rf'<figure id="(?!(?:{"|".join(names)})").*?</figure>'
        page = re.sub(others, "", (full_lake / "report.html").read_text("utf-8"), flags=re.DOTALL)
        (tmp_path / "figures.html").write_text(page, "utf-8")
        return visit(tmp_path / "figures.html", width)

    return open_page
