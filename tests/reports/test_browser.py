"""The report in headless Chromium, with no network."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import tiny
from attnlake import api

HOSTILE = ["</script><img src=x onerror=alert(1)>", "{{7*7}}"]

LABELLED = [
    {
        "text": f"{HOSTILE[0]} {'so ' * index}",
        HOSTILE[1]: HOSTILE[index % 2],
        "size": index,
        "id": f"p{index}",
    }
    for index in range(14)
]

# The scene's drawn items of one mark type, with where they are on the page.
ITEMS = """(element, type) => {
  const found = [], box = element.querySelector("svg, canvas").getBoundingClientRect();
  const [left, top] = element.view.origin();
  const walk = (mark, x, y) => mark.items.forEach((item) => {
    if (mark.role === "mark" && (!type || mark.marktype === type)) {
      const {opacity, fill, datum: {family, cluster, node, text, layer, head, mean}} = item;
      const {statistic, low, high} = item.datum;
      const place = {x: box.left + left + 5 + x + item.x, y: box.top + top + 5 + y + item.y};
      const values = {family, cluster, node, text, layer, head, mean, statistic, low, high};
      found.push({...place, opacity, fill, ...values});
    }
    (item.items ?? []).forEach((child) => walk(child, x + (item.x ?? 0), y + (item.y ?? 0)));
  });
  walk(element.view.scenegraph().root, 0, 0);
  return found;
}"""


@pytest.fixture(scope="module")
def full_lake(tmp_path_factory, model):
    """One with data for every figure."""
    folder = tmp_path_factory.mktemp("full")
    lake, small = folder / "lake", {"realizations": 2, "lengths": "20,40"}
    api.ingest(lake, model=model, label=HOSTILE[0], forecast="3,6", score=True, heads="stats", **small)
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
    api.compute(lake, graph="all", svd=True, lookback=4)
    edits = {"model": HOSTILE[0], "family": ["period-4", "period-16", "lorenz", HOSTILE[0]], "lengths": 40}
    api.intervene(lake, edit="skip,head=all,band=0:0.5", **edits)
    api.intervene(lake, edit="cut-near=2", together=True, **edits)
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
    """Opens a file, and afterwards checks that it raised no complaint and asked for nothing else."""
    context, trouble = browser.new_context(offline=True), []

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


def items(page, figure, kind="symbol"):
    chart = page.locator(f"{figure} .chart")
    chart.scroll_into_view_if_needed()
    chart.evaluate(
        "element => new Promise(done => setTimeout(done, 100)).then(() => element.view.runAsync()).then(() "
        "=> 0)"
    )
    return chart.evaluate(ITEMS, kind)


@pytest.mark.parametrize("width", [1200, 375])
def test_every_figure_is_there_with_marks_and_fits_the_window(visit, full_lake, width):
    page = visit(full_lake / "report.html", width)
    assert (page.locator("figure").count(), page.locator(".missing").count()) == (41, 0)
    for chart in page.locator(".chart").all():
        assert len(chart.evaluate(ITEMS, None)) >= 6, chart.get_attribute("aria-label")
        assert chart.evaluate("element => element.scrollWidth - element.clientWidth") <= 0, (
            chart.get_attribute("aria-label")
        )
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_figure_3_has_a_curve_for_each_family_and_its_legend_highlights_one(visit, full_lake):
    page = visit(full_lake / "report.html")
    assert page.locator("#diagnostics .mark-line path").count() == 3 * 13
    drawn = [item for item in items(page, "#diagnostics") if item["family"] == "lorenz"]
    assert {item["fill"] for item in drawn} == {
        item["fill"] for item in items(page, "#extrapolation") if item["family"] == "lorenz"
    }
    page.locator("#diagnostics .role-legend-label", has_text="lorenz").click(force=True)
    assert {item["family"] for item in items(page, "#diagnostics") if item["opacity"] == 1} == {"lorenz"}


def test_a_head_map_shows_the_chosen_family_or_its_difference_from_another(visit, full_lake):
    page = visit(full_lake / "report.html")
    query = "select family, layer, head, value_mean from head_summary where n = 40 and measure = 'entropy'"
    means = {row[:3]: row[3] for row in api.sql(full_lake, query).rows()}
    for figure, choices in (("head-map", {}), ("head-difference", {"minus": HOSTILE[0]})):
        for name, value in ({"family": "lorenz"} | choices | {"measure": "entropy"}).items():
            page.select_option(f"#{figure} select[name=pick_{name}]", value)
        cells = {(item["layer"], item["head"]): item["mean"] for item in items(page, f"#{figure}", "rect")}
        expected = {
            cell: means["lorenz", *cell] - means.get((choices.get("minus"), *cell), 0) for cell in cells
        }
        assert (len(cells), cells) == (8, pytest.approx(expected, abs=2e-4))


def test_choosers_change_what_is_drawn_and_never_empty_it(visit, full_lake):
    page, seen = visit(full_lake / "report.html"), []
    for name, value in [
        ("layer", "2"),
        ("layer", "1"),
        ("model", "deeper"),
        ("layer", "3"),
        ("model", HOSTILE[0]),
    ]:
        page.select_option(f"#one-layer select[name=pick_{name}]", value)
        seen.append(
            tuple((item["family"], round(item["x"]), round(item["y"])) for item in items(page, "#one-layer"))
        )
    assert (len(set(seen[:4])), all(seen), len(seen[4])) == (4, True, len(seen[0]))
    fills = set()
    for colouring in ("state", "position", "cluster", "energy"):
        page.select_option("#gallery select[name=pick_color]", colouring)
        fills.add(found := tuple(item["fill"] for item in items(page, "#gallery")))
        assert all(re.fullmatch("#[0-9a-f]{6}", fill) for fill in found)
    assert len(fills) == 4


@pytest.mark.parametrize("side", [0, -1], ids=["graph", "trajectory"])
def test_picking_a_cluster_in_one_panel_lights_it_in_both(visit, full_lake, side):
    page = visit(full_lake / "report.html")
    before = items(page, "#clusters")
    page.mouse.click(before[side]["x"], before[side]["y"])
    lit = [item["opacity"] == 1 for item in items(page, "#clusters")]
    assert lit == [item["cluster"] == before[side]["cluster"] for item in before]
    assert (any(lit[:40]), any(lit[40:]), all(lit)) == (True, True, False)


def test_hostile_names_and_tokens_show_as_text(visit, full_lake, tmp_path):
    page = visit(full_lake / "report.html")
    assert HOSTILE[0] in page.inner_text("h1")
    assert set(HOSTILE) <= set(page.locator("#inputs-section td").all_inner_texts())
    assert any(
        label.startswith("</script><img")
        for label in page.locator("#diagnostics .role-legend-label").all_text_contents()
    )
    assert page.locator("img").count() == 0
    api.graph(full_lake, tmp_path / "graph.html", model="deeper", family=HOSTILE[1], n=20)
    page = visit(tmp_path / "graph.html")
    for text in HOSTILE:
        node = next(item for item in items(page, "figure") if item["text"] == text)
        page.mouse.move(node["x"], node["y"])
        assert page.locator("#vg-tooltip-element td.value").all_inner_texts()[:2] == [text, str(node["node"])]
    assert page.locator("img").count() == 0


def test_a_lake_with_one_key_gives_a_sensible_page_at_each_stage(visit, tmp_path, model):
    lake = tmp_path / "lake"
    api.ingest(lake, model=model, family="lorenz", realizations=1, lengths=2)
    api.report(lake)
    assert "attnlake compute" in visit(lake / "report.html").inner_text("#diagnostics")
    api.compute(lake, lengths=2)
    api.prune(lake)
    api.report(lake)
    page = visit(lake / "report.html")
    assert (len(items(page, "#diagnostics")), len(items(page, "#gallery"))) == (3, 2)
    api.prune(lake, remove=True)
    api.report(lake)
    assert "Nothing is ingested yet" in visit(lake / "report.html").inner_text("header")


def test_a_report_of_prompts_opens_with_them_and_splits_them_by_a_chosen_field(visit, tmp_path, model):
    page = visit(Path(api.run(tmp_path, model=model, prompts=LABELLED).report))
    assert page.locator("h2").all_inner_texts() == ["Prompts", "Token graphs", "Provenance"]
    assert (page.locator(".missing").count(), page.locator("img").count()) == (0, 0)
    assert "n (nodes)" not in page.inner_text("main")
    assert page.locator("#prompts-section td").all_inner_texts()[:2] == ["prompts", "14"]
    assert HOSTILE[0] in page.inner_text("#prompts-section")
    menu = page.locator("#prompts select[name=pick_field]")
    assert menu.locator("option").all_inner_texts() == ["size", HOSTILE[1], "(none)"]
    for field, legend in (("size", ["> 6.5", "≤ 6.5"]), (HOSTILE[1], HOSTILE), ("(none)", ["prompts"])):
        menu.select_option(field)
        assert len(items(page, "#prompts")) == 3 * 2 * len(legend)
        assert page.locator("#prompts .role-legend-label").all_text_contents() == legend


def test_a_comparisons_page_draws_its_rows_before_and_after_the_controls(visit, full_lake, tmp_path):
    lake = tmp_path / "lake"
    api.merge(lake, full_lake, model=HOSTILE[0], family="prompts")
    api.ingest(lake, label=HOSTILE[0], family="prompts", heads="stats")
    api.compute(lake)
    result = api.compare(lake, HOSTILE[1], output=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator("h1").inner_text() == f"Comparison by {HOSTILE[1]}"
    assert page.locator("header p").all_inner_texts()[1:] == result.sentences()
    page.select_option("select[name=pick_feature]", "entropy")
    cells = items(page, "figure:nth-of-type(2)", "rect")
    rows = result.rows.filter(feature="entropy").select("layer", "head", "statistic", "adjusted").rows()
    assert sorted((cell["layer"], cell["head"], cell["statistic"]) for cell in cells) == [
        pytest.approx(cell, abs=1e-4)
        for cell in sorted((*row[:2], value) for row in rows for value in row[2:])
    ]
    assert page.locator("figure").first.locator(".mark-area path").count() >= 2 * 8


def test_a_querys_chart_has_its_band_and_its_titles(visit, clean, cli, tmp_path):
    query = "select i as x, 2.0 * i as y, 0.5 as e, 2 * i - 0.5 as a, 2 * i + 0.5 as b from range(4) as r (i)"
    chart = "sql", query, "--lake", clean, "--x", "x", "--y", "y", "--output", tmp_path / "a.html"
    for band in (["--error", "e"], ["--low", "a", "--high", "b"]):
        cli(*chart, *band, "--x-title", HOSTILE[0], "--y-title", "Energy (%)", "--title", HOSTILE[1])
        page = visit(tmp_path / "a.html")
        assert [(item["low"], item["high"]) for item in items(page, "body", "area")] == [
            (2 * i - 0.5, 2 * i + 0.5) for i in range(4)
        ]
        picture = page.locator(".chart").evaluate("element => element.view.toSVG()")
        assert {*HOSTILE, "Energy (%)"} <= set(ElementTree.fromstring(picture).itertext())
    assert "both --low and --high" in cli(*chart, "--low", "a").stderr
