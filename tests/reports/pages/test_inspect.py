"""The inspect page of one prompt. The slow tests open it in a browser."""

import re

import numpy as np
import pytest

import tiny
from attnlake import api
from attnlake.reports.pages import inspection
from attnlake.store import AttnlakeError, Lake
from attnlake.store.definitions.arrays import SINK_MASS
from pages import HOSTILE

TEXT = f"a b\n{HOSTILE[0]}猫\t{HOSTILE[1]}!"
NAME = HOSTILE[0]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("inspected"), tiny.tokenizer()
    tokenizer.add_tokens(HOSTILE)
    options = {"model": tiny.model(), "tokenizer": tokenizer, "label": HOSTILE[1], "score": True}
    api.ingest(folder, prompts=[TEXT], name=NAME, heads="full", **options)
    api.ingest(folder, family="lorenz", realizations=1, lengths="20,50", **options)
    api.compute(folder)
    return Lake(folder)


@pytest.fixture
def inspected(lake, visit, tmp_path):
    def open_page(family=NAME, width=1200, **options):
        key = api.inspect(lake, tmp_path / "page.html", family=family, **options).key
        return key, visit(tmp_path / "page.html", width)

    return open_page


def weights(page):
    return page.locator("#tokens .token").evaluate_all("tokens => tokens.map(token => token.weight)")


def chosen(page):
    return page.locator("#tokens .chosen").evaluate_all("tokens => tokens.map(token => token.node)")


def pictures(page):
    return page.locator(".panels canvas").evaluate_all("all => all.map(canvas => canvas.toDataURL())")


@pytest.mark.slow
def test_a_token_lights_those_it_attends_to_in_every_layer_and_head(inspected, lake):
    key, page = inspected()
    tokens = page.locator("#tokens .token")
    for layer in (1, 2):
        page.select_option("#layer", str(layer))
        for head in (None, 1, 2, 3, 4):
            page.locator("#heads button").nth(head or 0).click()
            assert page.input_value("#head") == str(head or 0)
            for node, row in enumerate(lake.attention(*key, layer, head)):
                tokens.nth(node).hover()
                np.testing.assert_allclose(weights(page), row, rtol=2**-11, atol=2**-25)  # Half precision.
    opacity = "all => all.map(token => +(getComputedStyle(token).backgroundColor.match(/[\\d.]+/g)[3] ?? 1))"
    raw = lake.attention(*key, layer, head, raw=True)[-1]
    with_lead = np.array([1 - raw.sum(), *raw])
    lit = page.locator("#lead, #tokens .token").evaluate_all(opacity)
    np.testing.assert_allclose(lit, np.sqrt(with_lead / with_lead.max()), atol=0.01)


def percents(locator):
    texts = (text.replace("<1%", "0%").replace(">99%", "100%") for text in locator.all_inner_texts())
    return [float(re.search(r"\d+(?=%)", text)[0]) for text in texts]


@pytest.mark.slow
def test_the_leads_share_is_shown_for_each_head_and_for_the_chosen_token(inspected, lake):
    key, page = inspected(layer=1)
    heads = page.locator("#heads .on-lead")
    shares = np.array([1 - lake.attention(*key, 1, head, raw=True).sum(1) for head in (None, 1, 2, 3, 4)])
    np.testing.assert_allclose(percents(heads), 100 * shares.mean(axis=1), atol=0.55)
    page.select_option("#head", "3")
    page.locator("#tokens .token").nth(1).click()
    np.testing.assert_allclose(percents(heads), 100 * shares[:, 1], atol=0.55)
    np.testing.assert_allclose(percents(page.locator("#lead, #readout")), 100 * shares[3, 1], atol=0.55)
    assert "for token 2" in page.inner_text("#lead-legend")


@pytest.mark.slow
def test_without_single_heads_the_leads_share_is_that_of_their_mean(inspected, lake):
    _, page = inspected("lorenz", n=20, layer=1)
    query = "select sink_mass from layer_baselines where family = 'lorenz' and n = 20 and layer = 1"
    assert percents(page.locator("#lead")) == [round(100 * api.sql(lake, query).item())]


@pytest.mark.slow
def test_a_head_has_the_papers_name_beside_its_number(inspected):
    _, page = inspected(layer=1)
    page.select_option("#layer", "2")
    assert page.locator("#head option").all_inner_texts()[:3] == ["mean", "1 (L1H0)", "2 (L1H1)"]
    assert "head 4 (L1H3)" in page.locator("#heads button").nth(4).inner_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "bos", "shown"),
    [("gpt2", "always", "lead >99%"), ("gpt2", "none", ""), ("gpt_oss", "none", "sink")],
)
def test_the_page_names_what_takes_the_weight_that_no_token_gets(visit, tmp_path, kind, bos, shown):
    model = tiny.sinking(kind) if kind == "gpt2" else tiny.model(kind)
    options = {"model": model, "tokenizer": tiny.tokenizer(), "label": "m", "bos": bos, "heads": "full"}
    api.ingest(tmp_path / "lake", prompts=["abc abc"], name="twice", **options)
    api.inspect(tmp_path / "lake", tmp_path / "page.html", layer=1)
    page = visit(tmp_path / "page.html")
    page.locator("#heads button").nth(1).click()
    page.locator("#tokens .token").nth(5).hover()
    assert page.locator("#heads .on-lead").nth(1).inner_text().startswith(shown)
    assert ("%" in page.inner_text("main")) == bool(shown)


@pytest.mark.slow
def test_spaces_breaks_parts_of_characters_and_markup_show_as_what_they_are(inspected):
    _, page = inspected()
    labels = page.locator("#tokens .token").all_text_contents()
    spaced = HOSTILE[0].replace(" ", "␣")
    assert labels == ["a", "␣", "b", "↵", spaced, "猫", "猫", "猫", "⇥", HOSTILE[1], "!"]
    assert page.locator("#tokens .part").all_text_contents() == ["猫"] * 3
    page.locator("#tokens .token").nth(4).hover()
    assert page.inner_text("#readout").startswith(spaced)
    assert (page.inner_text("h1"), HOSTILE[1] in page.inner_text("header")) == (NAME, True)
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_the_pages_numbers_are_those_of_the_views(inspected, lake):
    _, page = inspected("lorenz", n=20, layer=1)
    where = "where family = 'lorenz' and n = 20"
    hfer = api.sql(lake, f"select hfer from layer_diagnostics {where} and layer = 1").item()
    logprob = api.sql(lake, f"select logprob from node_scores {where} and node = 7").item()
    fiedler = api.sql(lake, f"select eigenvalue from modes {where} and layer = 1 and mode = 2").item()
    api.graph(lake, family="lorenz", n=20, layer=1)
    share = api.sql(lake, f"select high_frequency_share from graph_nodes {where} and node = 7").item()
    page.locator("#tokens .token").nth(6).click()
    assert f"(7): surprise {-logprob:#.3g} nats, high-frequency share {share:#.3g}" in page.inner_text(
        "#readout"
    )
    assert page.inner_text("#hfer") == f"{hfer:#.3g}"
    for _ in range(2):
        page.locator("#spectrum").press("ArrowRight")
    assert f"Mode 2: eigenvalue {fiedler:#.3g}" in page.inner_text("#readout")
    assert sum(weights(page)) == pytest.approx(1, abs=1e-3)
    assert not page.locator("#head").is_visible()


@pytest.mark.slow
def test_a_choice_in_one_panel_shows_in_the_others(inspected, lake):
    key, page = inspected()
    blank, box = pictures(page), page.locator("#map").bounding_box()
    cell = (box["width"] - 102) / key.n
    page.locator("#map").hover(position={"x": 102 + 2.5 * cell, "y": 8.5 * cell})
    assert chosen(page) == [8]
    assert f"its attention to b (3) is {np.float16(lake.attention(*key, 2)[8, 2]):#.3g}" in page.inner_text(
        "#readout"
    )
    assert all(now != before for now, before in zip(pictures(page), blank, strict=True))
    page.locator("#bars").hover(position={"x": box["width"] - 3, "y": 50})
    assert chosen(page) == [key.n - 1]
    x, y = page.evaluate("[...layer.positions.slice(6, 8)]")
    middle = box["width"] / 2
    page.locator("#graph").hover(position={"x": middle + (middle - 16) * x, "y": middle - (middle - 16) * y})
    assert chosen(page) == [3]


@pytest.mark.slow
def test_the_arrow_keys_read_out_the_heat_map_cell_by_cell(inspected, lake):
    key, page = inspected()
    for button in ["ArrowDown"] * 10 + ["ArrowUp"] + ["ArrowRight"] * 3 + ["ArrowLeft"]:
        page.locator("#map").press(button)
    weight = np.float16(lake.attention(*key, 2)[8, 2])
    assert (chosen(page), f"to b (3) is {weight:#.3g}" in page.inner_text("#readout")) == ([8], True)
    page.locator("#map").press("End")  # A token sees nothing after itself.
    assert f"(9) is {np.float16(lake.attention(*key, 2)[8, 8]):#.3g}" in page.inner_text("#readout")


@pytest.mark.slow
def test_a_tap_and_the_keyboard_choose_a_token_on_a_phone(inspected):
    key, page = inspected(width=375)
    page.locator("#tokens .token").nth(2).tap()
    assert chosen(page) == [2]
    for button, node in (("ArrowRight", [3]), ("End", [key.n - 1]), ("Escape", [])):
        page.locator("#tokens").press(button)
        assert chosen(page) == node
    assert page.locator("html").evaluate("e => e.scrollWidth - e.clientWidth") == 0


@pytest.mark.slow
def test_a_prompt_that_does_not_fit_is_averaged_in_blocks_and_the_page_says_so(inspected, lake, monkeypatch):
    monkeypatch.setattr(inspection, "_ARRAY_BYTES", 4000)
    key, page = inspected("lorenz")
    assert "blocks of 3 × 3 nodes" in page.inner_text("#blocks")
    page.locator("#tokens .token").nth(10).hover()
    means = lake.attention(*key, 2)[9:12, :9].reshape(3, 3, 3).mean(axis=(0, 2))
    np.testing.assert_allclose(weights(page)[:9], means.repeat(3), rtol=2**-11)
    assert "its block attends most to" in page.inner_text("#readout")
    on_lead = lake.tensors(capture := lake.capture(key)).layer(capture, 2, frozenset([SINK_MASS])).arrays
    assert percents(page.locator("#lead")) == [round(100 * on_lead[SINK_MASS][9:12].mean())]
    _, page = inspected("lorenz", layers="2")
    assert "blocks of 2 × 2 nodes" in page.inner_text("#blocks")


@pytest.mark.slow
def test_the_page_shows_in_a_notebook_with_no_network(lake, visit, tmp_path):
    shown = api.inspect(lake, family=NAME)._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8><body data-ready>{shown}")
    page = visit(tmp_path / "notebook.html")
    page.frame_locator("iframe").locator("#tokens .token").nth(2).hover()
    assert chosen(page.frame_locator("iframe")) == [2]
    page.wait_for_function("document.querySelector('iframe').clientHeight > 900")


def test_the_command_writes_the_page(lake, cli, tmp_path):
    result = cli("inspect", "--lake", lake.location, "--family", "lorenz", "--output", tmp_path / "a.html")
    assert (result.exit_code, "n = 50" in (tmp_path / "a.html").read_text()) == (0, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": None}, "Pick one with --family"),
        ({"layer": 9}, "Layer 9 was not captured"),
        ({"n": 30}, "n = 30"),
        ({"output": "a.pdf"}, "Name it .html"),
    ],
)
def test_a_page_that_cannot_be_made_says_why(lake, options, message):
    with pytest.raises(AttnlakeError, match=message):
        api.inspect(lake, **{"family": "lorenz"} | options)
