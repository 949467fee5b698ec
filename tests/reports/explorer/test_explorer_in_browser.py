"""Each page of the explorer in Chromium, and its main path in Firefox, against the same questions in SQL."""

import csv
import json
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from attnlake import api
from attnlake.store import Lake
from pages import HOSTILE, ITEMS, items

pytestmark = pytest.mark.slow

KEY = ["model", "family", "realization", "n"]
AT_REST = "body[data-ready]:not([aria-busy])"
TABLE = """table => {
  const texts = (row) => [...row.cells].map((cell) => cell.textContent);
  const [names, ...rows] = [...table.rows].map(texts);
  return rows.map((row) => Object.fromEntries(row.map((text, index) => [names[index], text])));
}"""


@pytest.fixture
def open_page(browser, explorer):
    """Give a function that opens a page. Afterwards, check that no page failed, or asked another server."""
    context, trouble = browser.new_context(viewport={"width": 1280, "height": 900}), []

    def opened(path="", url=explorer.url):
        page = context.new_page()
        page.on("console", lambda message: "Failed to load" in message.text or trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("request", lambda request: request.url.startswith(url) or trouble.append(request.url))
        page.goto(url + path)
        return settled(page)

    yield opened
    context.close()
    assert trouble == []


def settled(page):
    page.wait_for_timeout(100)
    page.wait_for_selector(AT_REST)
    return page


def table(page, name):
    return settled(page).locator(f"table#{name}").evaluate(TABLE)


def keys_in(page, name="prompts"):
    return [tuple(row[column] for column in KEY) for row in table(page, name)]


def keys_of(lake, query):
    return [tuple(map(str, row)) for row in api.sql(lake, query).select(KEY).rows()]


def settings(page):
    return {name: values[-1] for name, values in parse_qs(urlsplit(page.url).query).items()}


def inspected(page, index=0):
    frame = settled(page).frame_locator("iframe").nth(index)
    frame.locator("body[data-ready]").wait_for(state="attached")
    return frame


def weights(frame):
    return frame.locator("#tokens .token").evaluate_all("all => all.map(token => token.weight)")


def test_the_overview_lists_the_lake_and_opens_its_sql(open_page, explored):
    page = open_page()
    assert {row["model"] for row in table(page, "models")} == {"first", HOSTILE[0]}
    counts = api.status(explored).families.select("model", "family", "keys").rows()
    assert {(row["model"], row["family"], int(row["keys"])) for row in table(page, "families")} == set(counts)
    shown = table(page, "history")
    assert len(shown) == api.history(explored).height
    page.locator("details").last.click()
    page.get_by_text("Open on the SQL page").last.click()
    assert table(page, "result") == shown


def test_search_filters_sorting_and_paging_agree_with_sql_and_survive_back_and_reload(open_page, explored):
    page = open_page("prompts")
    assert keys_in(page) == keys_of(explored, "from results limit 50")
    for _ in range(2):
        page.locator("#sort-hfer").click()
        settled(page)
    page.locator("#next").click()
    second_page = keys_of(explored, "from results order by hfer desc limit 50 offset 50")
    assert keys_in(page) == second_page
    page.locator("#search").fill(" IS 1")
    page.keyboard.press("Enter")
    searched = "from results where text like '% is 1%'"
    assert keys_in(page) == keys_of(explored, f"{searched} order by hfer desc")
    for column, test, value in [
        (HOSTILE[1], "is", HOSTILE[0]),
        ("is it's", "is not", "1"),
        ("size", "at most", "1.6"),
    ]:
        page.locator("#filter-column").select_option(column)
        page.locator("#filter-test").select_option(test)
        page.locator("#filter-value").fill(value)
        page.keyboard.press("Enter")
        settled(page)
    assert [key[2] for key in sorted(keys_in(page))] == ["12", "14"]
    filtered = keys_in(page)
    page.reload()
    assert keys_in(page) == filtered
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    saved = csv.DictReader(Path(download.value.path()).read_text("utf-8").splitlines())
    assert [tuple(row[column] for column in KEY) for row in saved] == filtered
    for _ in range(4):
        page.go_back()
        settled(page)
    assert (keys_in(page), page.locator("#search").input_value()) == (second_page, "")


def test_a_brush_filters_the_table_to_the_points_inside_it(open_page, explored):
    page = open_page("prompts?is:family=pairs:good&x=size&y=hfer&color=n")
    points = items(page, "#figure")
    every = api.sql(explored, "from results where family = 'pairs:good'")
    assert [(p["x"], p["y"]) for p in points] == [pytest.approx(row) for row in every["size", "hfer"].rows()]
    across, down = np.array([point["at"] for point in points]).T
    left, right = (np.unique(across)[[place, place + 1]].mean() for place in (10, 40))
    gaps = np.sort(down)[10:-10]
    bottom, top = gaps[np.diff(gaps).argmax() :][:2].mean(), down.min() - 6
    page.mouse.move(left, top)
    page.mouse.down()
    page.mouse.move(right, bottom, steps=4)
    page.mouse.up()
    inside = [p for p in points if left < p["at"][0] < right and p["at"][1] < bottom]
    wanted = [tuple(str(point[column]) for column in KEY) for point in inside]
    assert 0 < len(wanted) < 30
    assert keys_in(page) == wanted
    page.reload()
    assert (keys_in(page), len(items(page, "#figure"))) == (wanted, len(points))
    ends = page.locator(".chart").evaluate("chart => chart.view.signal('brush').x")
    assert ends == pytest.approx([float(settings(page)[f"x_{end}"]) for end in ("from", "to")])
    page.get_by_text("Zoom in").click()
    assert (keys_in(page), len(items(page, "#figure"))) == (wanted, len(wanted))


def test_a_bar_filters_the_table_to_as_many_prompts_as_it_is_tall(open_page):
    page = open_page("prompts?is:family=pairs:good&x=n&y=&color=")
    bar = max(
        (each for each in items(page, "#figure", "rect") if "prompts" in each), key=lambda bar: bar["prompts"]
    )
    page.mouse.click(*bar["at"])
    assert len(keys_in(page)) == bar["prompts"] > 1


def test_a_point_opens_its_prompt_whose_layers_and_heads_come_whole(open_page, explored):
    page = open_page("prompts?x=n&y=hfer")
    page.mouse.click(*max(items(page, "#figure"), key=lambda point: point["n"])["at"])
    frame, key = inspected(page), ("first", "lorenz", 0, 300)
    assert [settings(page)[name] for name in KEY] == list(map(str, key))
    frame.locator("#layer").select_option("1")
    inspected(page).locator("#heads button").nth(3).click()
    inspected(page).locator("#tokens .token").nth(250).click()
    of_head = Lake(explored).attention(*key, 1, 3)[250]
    assert weights(frame) == pytest.approx(of_head, rel=1e-3, abs=1e-7)
    assert frame.locator("#blocks").text_content() == ""
    hfer = api.sql(explored, "select hfer from layer_diagnostics where n = 300 and layer = 1").item()
    assert float(frame.locator("#hfer").text_content()) == pytest.approx(hfer, rel=5e-3)
    page.reload()
    assert weights(inspected(page)) == pytest.approx(of_head, rel=1e-3, abs=1e-7)
    page.go_back()
    assert [inspected(page).locator(menu).input_value() for menu in ("#layer", "#head")] == ["1", "0"]


def test_a_head_leads_to_its_strongest_prompts_and_those_to_their_donors(open_page, explored):
    page = open_page("heads?model=first&family=pairs:bad&measure=kl")
    cells = [cell for cell in items(page, "#figure", "rect") if cell.get("tip")]
    summary = api.sql(explored, "select kl_mean from effect_summary order by layer, edit")
    assert [cell["mean"] for cell in cells] == pytest.approx(summary["kl_mean"].to_list(), rel=1e-4)
    page.mouse.click(*cells[2]["at"])
    strongest = keys_of(explored, "from effects where head_name = 'L0H2' order by kl desc")
    assert keys_in(page) == strongest
    page.locator("#choose-view").select_option("head_stats")
    settled(page).locator("#choose-measure").select_option("previous")
    query = (
        "from head_stats where (family, layer, head) = ('pairs:bad', 1, 3) order by previous desc limit 20"
    )
    assert keys_in(page) == keys_of(explored, query)
    for _ in range(2):
        page.go_back()
    settled(page).locator("#prompts td.number").first.click()
    assert inspected(page).locator("#head").input_value() == "3"
    page.get_by_text("The donor of its patches: pairs:good").click()
    inspected(page, 1).locator("#tokens .token").last.click()
    model, _, realization, n = strongest[0]
    of_donor = Lake(explored).attention(model, "pairs:good", int(realization), int(n), 1, 3)[-1]
    assert weights(inspected(page, 1)) == pytest.approx(of_donor, rel=1e-3, abs=1e-7)


def test_a_prompt_offers_its_pair_and_other_models_and_shows_text_as_text(open_page, explored):
    key = api.sql(explored, "from results where model = 'first' and family = 'pairs:good'").row(0, named=True)
    page = open_page("prompt?" + urlencode({name: key[name] for name in KEY}))
    assert page.locator(".facts .wide dd").text_content() == key["text"] == f"{HOSTILE[0]} is 0"
    assert page.locator(".chips a").all_text_contents() == [
        "From the same record: pairs:bad",
        f"Another model: {HOSTILE[0]}",
    ]
    page.locator("#choose-family2").select_option("lorenz")
    page.get_by_role("button", name="Show", exact=True).click()
    assert inspected(page, 1).locator("#tokens .token").count() == 300


def test_the_sql_page_finds_views_runs_queries_and_charts_them(open_page, explored):
    page = open_page("sql")
    page.locator("#find-view").fill("each head look")
    page.locator("#views a:visible").first.click()
    assert len(table(page, "result")) == 100
    page.locator("#query").fill("from nowhere")
    page.keyboard.press("Control+Enter")
    expect(page.locator("main .error")).to_contain_text("nowhere does not exist")
    query = "from results where family = 'lorenz'"
    settled(page).locator("#query").fill(query)
    page.locator("#run").click()
    assert [row["hfer"] for row in table(page, "result")] == [
        f"{x:.6g}" for x in api.sql(explored, query)["hfer"]
    ]
    for role, column in (("x", "n"), ("y", "hfer")):
        settled(page).locator(f"#choose-{role}").select_option(column)
    with page.expect_download() as download:
        settled(page).get_by_role("link", name="PDF").click()
    assert Path(download.value.path()).read_bytes().startswith(b"%PDF")
    page.locator(".chart").focus()
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert inspected(page).locator("#tokens .token").count() == 20


def test_new_results_a_pruned_key_and_a_stopped_server_all_show_in_the_page(open_page, own_lake):
    with api.explore(own_lake, browser=False) as running:
        page = open_page("prompts?is:family=lorenz", running.url)
        key = {"model": "first", "family": "lorenz", "realization": 0, "n": 20}
        inside = open_page(f"prompt?{urlencode(key)}", running.url)
        inspected(inside)
        api.ingest(own_lake, label="first", family="lorenz", realizations=2, lengths=20)
        expect(page.locator("#count")).to_have_text("3 prompts", timeout=30_000)
        expect(page.locator("#pending")).to_contain_text("1 key is pending")
        api.compute(own_lake)
        api.prune(own_lake, family="lorenz")
        inspected(inside).locator("#layer").select_option("1")
        expect(inspected(inside).locator("#trouble")).to_contain_text("--restore")
        assert inspected(inside).locator("#layer").input_value() == "2"
        inside.get_by_role("button", name="Show them").click(timeout=30_000)
        expect(inside.frame_locator("iframe").get_by_role("alert")).to_contain_text("--restore")
        expect(inside.locator(".facts")).to_contain_text("hfer")
    page.get_by_role("link", name="Heads").click()
    expect(page.locator("#trouble")).to_contain_text("The explorer has stopped")


def test_no_page_is_wider_than_a_phone(open_page):
    page = open_page()
    page.set_viewport_size({"width": 360, "height": 700})
    for link in ("Overview", "Heads", "SQL", "Prompts", "Open"):
        page.get_by_role("link", name=link, exact=True).first.click()
        assert settled(page).evaluate("document.documentElement.scrollWidth") == 360, link


def test_the_main_path_works_in_firefox(explorer, explored, program):
    """Playwright drives only its own build of Firefox, so this uses Selenium."""
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location = program("firefox-esr", "firefox")
    options.set_preference("network.dns.disabled", True)
    with webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver"))) as firefox:

        def found(selector):
            return WebDriverWait(firefox, 60).until(lambda _: firefox.find_element(By.CSS_SELECTOR, selector))

        def call(function, *arguments):
            return firefox.execute_script(f"return ({function})(...arguments)", *arguments)

        def drag(start, end):
            actions = webdriver.ActionChains(firefox).w3c_actions
            actions.pointer_action.move_to_location(*map(round, start)).pointer_down()
            actions.pointer_action.move_to_location(*map(round, end)).pointer_up()
            actions.perform()

        firefox.set_window_size(1280, 1000)
        firefox.get(explorer.url)
        found("nav a[href=prompts]").click()
        found(f"{AT_REST} #choose-x option[value=n]").click()
        found(f"{AT_REST} #choose-x option[value=n][selected]")
        longest = max(json.loads(call(ITEMS, found(".chart"), "symbol")), key=lambda point: point["n"])["at"]
        drag(np.add(longest, -8), np.add(longest, 8))
        found(f"{AT_REST} a[title='Remove the brush']")
        shown = [tuple(row[name] for name in KEY) for row in call(TABLE, found("table#prompts"))]
        assert shown == keys_of(explored, "from results where n = 300")
        drag(longest, longest)
        firefox.switch_to.frame(found("iframe"))
        found("body[data-ready] #tokens .token:nth-of-type(9)").click()
        lit = call("() => [...document.querySelectorAll('#tokens .token')].map(token => token.weight)")
        assert lit == pytest.approx(Lake(explored).attention("first", "lorenz", 0, 300, 2)[7], rel=1e-3)
        firefox.switch_to.default_content()
        firefox.back()
        found(f"{AT_REST} main > details summary").click()
        found("main > details a").click()
        assert len(call(TABLE, found("table#result"))) == 1
