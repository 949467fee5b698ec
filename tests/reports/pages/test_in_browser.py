"""The report, a comparison and single charts in headless Chromium, with no network."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from attnlake import api
from attnlake.reports.figures.index import FIGURES
from pages import HOSTILE, LABELLED, items, texts, values

pytestmark = pytest.mark.slow

OVERFLOWING = """[...document.querySelectorAll('.chart')]
    .filter(e => e.scrollWidth > e.clientWidth).map(e => e.ariaLabel)"""


@pytest.mark.parametrize("width", [1200, 375])
def test_every_figure_is_there_with_marks_and_fits_the_window(visit, full_lake, width):
    page = visit(full_lake / "report.html", width)
    assert (page.locator("figure").count(), page.locator(".missing").count()) == (len(FIGURES), 0)
    assert [figure.name for figure in FIGURES if len(items(page, f"#{figure.name}", None)) < 6] == []
    assert page.evaluate(OVERFLOWING) == []
    names = page.locator(".chart").evaluate_all("charts => charts.map(chart => chart.ariaLabel)")
    assert sorted(names) == sorted({figure.title for figure in FIGURES})
    assert page.locator("html").evaluate("e => e.scrollWidth - e.clientWidth") == 0


def test_figure_3_has_a_curve_for_each_family_and_its_legend_highlights_one(visit_figures):
    page = visit_figures("diagnostics", "extrapolation")
    assert page.locator("#diagnostics .mark-line path").count() == 3 * 13
    drawn = [item for item in items(page, "#diagnostics") if item["family"] == "lorenz"]
    assert {item["fill"] for item in drawn} == {
        item["fill"] for item in items(page, "#extrapolation") if item["family"] == "lorenz"
    }
    page.locator("#diagnostics .role-legend-label", has_text="lorenz").click(force=True)
    assert {item["family"] for item in items(page, "#diagnostics") if item["opacity"] == 1} == {"lorenz"}
    page.locator("#diagnostics .chart").press("Escape")
    page.locator("#diagnostics .role-legend-label", has_text="lorenz").click(force=True)
    assert {item["family"] for item in items(page, "#diagnostics") if item["opacity"] == 1} == {"lorenz"}


def test_a_head_map_shows_the_chosen_family_or_its_difference_from_another(visit_figures, full_lake):
    page = visit_figures("head-map", "head-difference")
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


def test_menus_change_what_is_drawn_and_never_empty_it(visit_figures):
    page, seen = visit_figures("one-layer", "gallery"), []
    for name, value in [
        ("layer", "2"),
        ("layer", "1"),
        ("model", "deeper"),
        ("layer", "3"),
        ("model", HOSTILE[0]),
    ]:
        page.select_option(f"#one-layer select[name=pick_{name}]", value)
        seen.append(tuple((item["family"], *map(round, item["at"])) for item in items(page, "#one-layer")))
    assert (len(set(seen[:4])), all(seen), len(seen[4])) == (4, True, len(seen[0]))
    fills = set()
    for colouring in ("state", "position", "cluster", "energy"):
        page.select_option("#gallery select[name=pick_color]", colouring)
        fills.add(found := tuple(item["fill"] for item in items(page, "#gallery")))
        assert all(re.fullmatch("#[0-9a-f]{6}", fill) for fill in found)
    assert len(fills) == 4


def test_every_point_of_a_highlighted_curve_gives_its_own_value_rounded_once(visit_figures, full_lake):
    page = visit_figures("all-layers")
    page.locator("#all-layers .role-legend-label", has_text="period-32").click(force=True)
    rows = api.sql(full_lake, "from layer_summary where family = 'period-32' and n = 40")
    columns = {"Fiedler value": "fiedler", "High-frequency energy ratio": "hfer"}
    points = items(page, "#all-layers")
    own = [point for point in points if point["family"] == "period-32"]
    crowded = [a for a in own for b in points if a is not b and np.hypot(*np.subtract(a["at"], b["at"])) < 3]
    assert (len(own), bool(crowded)) == (6, True)
    for point in own:
        page.mouse.move(*point["at"])
        column = columns.get(point["panel"], "effective_support")
        mean = rows.filter(layer=point["layer"])[f"{column}_mean"].item()
        assert values(page).items() >= {"family": "period-32", "mean": f"{mean:.5g}"}.items()
    page.mouse.move(0, 0)
    assert values(page) == {}


def test_a_tap_gives_a_points_values(visit_figures):
    page = visit_figures("sink-mass", "head-map", width=375)
    for figure, kind in (("#sink-mass", "symbol"), ("#head-map", "rect")):
        item = max(items(page, figure, kind), key=lambda item: item["mean"])
        page.touchscreen.tap(*item["at"])
        assert values(page)["mean"] == f"{item['mean']:g}"


def test_the_keyboard_walks_along_a_curve_and_highlights_it(visit_figures):
    page = visit_figures("diagnostics")
    first, second, *_ = items(page, "#diagnostics")
    page.locator("nav a").last.focus()
    while not page.evaluate("document.activeElement.matches('#diagnostics .chart')"):
        page.keyboard.press("Tab")
    for point in (first, second):
        page.keyboard.press("ArrowRight")
        assert values(page) == point["tip"]
    page.keyboard.press("Enter")
    assert {item["family"] for item in items(page, "#diagnostics") if item["opacity"] == 1} == {"constant"}
    page.keyboard.press("Escape")
    assert (values(page), {item["opacity"] for item in items(page, "#diagnostics")}) == ({}, {1})


@pytest.mark.parametrize("way", ["click the graph", "click the trajectory", "tap", "keyboard"])
def test_a_picked_cluster_is_lit_in_both_panels_until_the_family_changes(visit_figures, way):
    page = visit_figures("clusters")
    before = items(page, "#clusters")
    node = before[-1 if way == "click the trajectory" else 0]
    if way == "keyboard":
        page.locator("#clusters .chart").press("ArrowRight")
        page.keyboard.press("Enter")
    else:
        (page.touchscreen.tap if way == "tap" else page.mouse.click)(*node["at"])
    lit = [item["opacity"] == 1 for item in items(page, "#clusters")]
    assert lit == [item["cluster"] == node["cluster"] for item in before]
    n = len(lit) // 2
    assert (any(lit[:n]), any(lit[n:]), all(lit)) == (True, True, False)
    page.select_option("#clusters select[name=pick_family]", "period-4")
    assert {item["opacity"] for item in items(page, "#clusters")} == {1}


def test_a_legend_lists_the_shown_models_families_alone(visit_figures):
    page = visit_figures("diagnostics")
    for model in ("deeper", HOSTILE[0]):
        page.select_option("#diagnostics select[name=pick_model]", model)
        drawn = {item["family"] for item in items(page, "#diagnostics")}
        assert set(page.locator("#diagnostics .role-legend-label").all_text_contents()) == drawn
        assert ("period-64" in drawn) == (model != "deeper")


def test_a_graph_has_the_heading_and_the_key_of_its_colouring(visit_figures):
    page = visit_figures("gallery")
    page.select_option("#gallery select[name=pick_color]", "cluster")
    clusters = sorted({node["cluster"] for node in items(page, "#gallery")})
    words = texts(page, "#gallery")
    assert [word for word in words if word.startswith("cluster ")] == [f"cluster {c}" for c in clusters]
    assert {"Coloured by cluster", "number", "separator"} <= set(words)
    page.select_option("#gallery select[name=pick_color]", "energy")
    nodes = sorted(items(page, "#gallery"), key=lambda node: node["share"])
    greens = [int(node["fill"][3:5], 16) for node in nodes]  # Along viridis, green only rises.
    assert (greens == sorted(greens), len(set(greens)) > 20) == (True, True)
    assert any(word.endswith(" or less") for word in texts(page, "#gallery"))


def test_a_graph_makes_room_for_the_key_of_each_colouring(visit_figures):
    page = visit_figures("gallery", width=390)
    margin = """({ view }) => view.container().querySelector("canvas").clientHeight
        - view.origin()[1] - view.scenegraph().root.bounds.y2"""
    heights = set()
    for colouring in ("state", "cluster", "energy"):
        page.select_option("#gallery select[name=pick_color]", colouring)
        items(page, "#gallery")
        assert page.locator("#gallery .chart").evaluate(margin) >= 0
        heights.add(page.locator("#gallery canvas").bounding_box()["height"])
    assert len(heights) > 1


def test_a_number_beside_the_pointer_stays_on_one_line_at_the_edge_of_a_phone(visit_figures):
    page = visit_figures("clusters", width=390)
    for node in sorted(items(page, "#clusters"), key=lambda node: node["at"][0])[-3:]:
        page.touchscreen.tap(*node["at"])
        box = page.locator("#values").bounding_box()
        assert box["x"] + box["width"] <= 390
        assert len({row.bounding_box()["height"] for row in page.locator("#values tr").all()}) == 1


def test_the_arrow_keys_move_over_a_head_map_as_they_point(visit_figures):
    page, seen = visit_figures("head-map"), []
    for key in ("Right", "Right", "Down", "Down", "Left", "Left", "Up"):
        page.locator("#head-map .chart").press(f"Arrow{key}")
        seen.append(values(page)["layer"] + values(page)["head"])
    assert seen == ["11", "21", "22", "23", "13", "13", "12"]


def luminance(colour):
    levels = np.array(re.findall(r"\d+", colour)[:3], dtype=float) / 255
    return np.where(levels < 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4) @ [
        0.2126,
        0.7152,
        0.0722,
    ]


def test_charts_follow_a_dark_page_but_are_saved_and_printed_light(visit_figures):
    page = visit_figures("diagnostics", "text", "effects", "forecasts", "clusters")
    corner = """canvas => {
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        return `rgb(${copy.getImageData(0, 0, 1, 1).data.slice(0, 3).join(", ")})`;
    }"""
    canvas, saved = page.locator("#clusters canvas"), "e => e.view.toImageURL('png')"
    light = page.locator("#clusters .chart").evaluate(saved)
    page.emulate_media(color_scheme="dark")
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.wait_for_function(f"({corner})(document.querySelector('#clusters canvas')) === '{paper}'")
    marks = page.locator(".chart text, .chart .mark-symbol path, .chart .mark-line path")
    paints = marks.evaluate_all(
        "all => all.map(e => getComputedStyle(e)[e.hasAttribute('fill') ? 'fill' : 'stroke'])"
    )
    assert luminance(paper) < 0.02
    paints = set(paints) - {"rgba(0, 0, 0, 0)"}
    assert [paint for paint in paints if luminance(paint) + 0.05 < 3 * (luminance(paper) + 0.05)] == []
    assert page.locator("#clusters .chart").evaluate(saved) == light
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert canvas.evaluate(corner) == "rgb(255, 255, 255)"


def test_each_main_family_has_its_own_shape_and_only_one_of_periods_32_and_64_is_hollow(visit_figures):
    page = visit_figures("diagnostics")
    names = page.locator("#diagnostics .role-legend-label").all_text_contents()
    symbols = page.locator("#diagnostics .role-legend-symbol path")
    shapes = symbols.evaluate_all(
        "all => all.map(e => [e.getAttribute('d'), e.isPointInFill(new DOMPoint())])"
    )
    is_solid = {name: solid for name, (_, solid) in zip(names, shapes, strict=True)}
    assert len({path for path, _ in shapes[:10]}) == 10
    assert (is_solid["period-32"], is_solid["period-64"]) == (False, True)


def test_the_titles_of_a_row_of_panels_are_level(visit_figures):
    figures = "diagnostics", "one-layer", "all-layers", "cutoffs", "shuffled", "prompts"
    page = visit_figures(*figures)
    for figure in figures:
        titles = page.locator(f"#{figure} .role-scope .role-title-text text").all()
        tops = [title.bounding_box()["y"] for title in titles]
        assert (len(tops), np.ptp(tops) <= 1) == (3, True), figure


def test_charts_refit_when_the_window_narrows_and_keep_their_choices(visit, full_lake):
    page = visit(full_lake / "report.html")
    page.select_option("#one-layer select[name=pick_layer]", "1")
    page.set_viewport_size({"width": 500, "height": 900})
    page.wait_for_function(f"document.body.dataset.ready && !{OVERFLOWING}.length", timeout=120_000)
    assert {item["layer"] for item in items(page, "#one-layer")} == {1}
    assert page.input_value("#one-layer select[name=pick_layer]") == "1"


def test_a_printed_page_has_every_panel(visit, full_lake, program, tmp_path):
    visit(full_lake / "report.html").pdf(path=tmp_path / "page.pdf", format="A4")
    command = [program("pdftotext"), tmp_path / "page.pdf", "-"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    chart = printed[printed.index("The three diagnostics") : printed.index("Figure 3.")]
    assert ("Effective support" in chart, chart.count("n (nodes)")) == (True, 3)


def test_the_report_opens_with_the_verdicts_and_links_each_claim_to_a_chart(visit, full_lake):
    page = visit(full_lake / "report.html", 1280)
    assert page.locator(".claims tr").nth(5).bounding_box()["y"] < 800
    reasons = api.sql(full_lake, "select reason from findings where model = 'deeper'")["reason"]
    counts = page.locator(".claims th", has_text="deeper").inner_text().replace("\xa0", " ")
    for outcome, reason in (("not run", "Never run"), ("inconclusive", "Inconclusive")):
        assert f"{outcome}: {reasons.str.starts_with(reason).sum()}" in counts
    runs = page.locator(".runs li").all_inner_texts()
    assert runs[0].startswith("Number sequences")
    assert (
        "constant, period-2, period-4, period-8, logistic-4.0, lorenz. 2 realizations of each, at n = 20, 40"
        in runs[0]
    )
    assert page.locator(".claims th").count() == 3
    links = page.locator(".claims a").evaluate_all("links => links.map(link => link.hash)")
    assert len(links) == api.sql(full_lake, "select distinct claim from findings").height
    assert {page.locator(f"figure{link}").count() for link in links} == {1}


def test_hostile_names_and_tokens_show_as_text(visit, full_lake, tmp_path):
    page = visit(full_lake / "report.html")
    assert HOSTILE[0] in page.inner_text("h1")
    assert set(HOSTILE) <= set(page.locator("#inputs-section td").all_inner_texts())
    assert HOSTILE[0] in page.locator("#diagnostics .role-legend-label").all_text_contents()
    assert page.locator("img").count() == 0
    api.graph(full_lake, tmp_path / "graph.html", model="deeper", family=HOSTILE[1], n=20)
    page = visit(tmp_path / "graph.html")
    for text in HOSTILE:
        node = next(item for item in items(page, "figure") if item["text"] == text)
        page.mouse.move(*node["at"])
        assert values(page).items() >= {"text": text, "node": str(node["node"])}.items()
    assert page.locator("img").count() == 0


def test_a_lake_with_one_key_gives_a_sensible_page_at_each_stage(visit, tmp_path, model):
    lake = tmp_path / "lake"
    api.ingest(lake, model=model, family="lorenz", realizations=1, lengths=2)
    api.report(lake)
    assert "attnlake compute" in visit(lake / "report.html").text_content("#diagnostics")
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
    headings = ["What was run", "Prompts", "Token graphs", "No data yet", "Provenance"]
    assert page.locator("h2").all_inner_texts() == headings
    assert page.locator(".missing p").evaluate_all("all => all.map(each => each.id)") == ["lens"]
    assert page.locator("img").count() == 0
    assert "n (nodes)" not in page.inner_text("main")
    assert page.locator("#prompts-section td").all_inner_texts()[:2] == ["prompts", "14"]
    assert HOSTILE[0] in page.inner_text("#prompts-section")
    menu = page.locator("#prompts select[name=pick_field]")
    assert menu.locator("option").all_inner_texts() == ["size", HOSTILE[1], "(none)"]
    for field, legend in (("size", ["> 6.5", "≤ 6.5"]), (HOSTILE[1], HOSTILE), ("(none)", ["prompts"])):
        menu.select_option(field)
        assert len(items(page, "#prompts")) == 3 * 2 * len(legend)
        labels = page.locator("#prompts .role-legend-label").all_text_contents()
        assert [label.partition(f" ({14 // len(legend)} prompts, n = ")[0] for label in labels] == legend


def test_a_comparisons_page_draws_its_rows_before_and_after_the_controls(visit, full_lake, tmp_path):
    lake = tmp_path / "lake"
    api.merge(lake, full_lake, model=HOSTILE[0], family="prompts")
    api.ingest(lake, label=HOSTILE[0], family="prompts", heads="stats")
    api.compute(lake)
    result = api.compare(lake, HOSTILE[1], output=tmp_path / "page.html")
    page = visit(tmp_path / "page.html", 390)
    assert (page.evaluate(OVERFLOWING), page.locator(".scroll.cut-off").count()) == ([], 1)
    assert page.inner_text(".models") == f"Model: {HOSTILE[0]}"
    assert set(page.locator("dt").all_inner_texts()) >= set(result.rows["feature"])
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
        assert {*HOSTILE, "Energy (%)"} <= set(texts(page, "body"))
    assert "both --low and --high" in cli(*chart, "--low", "a").stderr


def test_a_chart_shows_in_a_notebook_with_no_network(visit, clean, tmp_path):
    shown = api.chart(clean, "diagnostics")._repr_mimebundle_()["text/html"]
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8><body data-ready>{shown}")
    frame = visit(tmp_path / "notebook.html").frame_locator("iframe")
    frame.locator("body[data-ready]").wait_for()
    assert len(items(frame, "body")) == 3 * 2 * 2


@pytest.mark.parametrize("figure", ["#diagnostics", "#clusters"])
def test_a_click_on_the_background_clears_the_choice(visit_figures, figure):
    page = visit_figures(figure.removeprefix("#"))
    page.locator(f"{figure} .chart").press("ArrowRight")
    page.keyboard.press("Enter")
    assert {item["opacity"] for item in items(page, figure)} != {1}
    page.locator(f"{figure} .chart").locator("svg, canvas").click(position={"x": 3, "y": 3})
    assert {item["opacity"] for item in items(page, figure)} == {1}
