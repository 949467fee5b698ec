"""The commands and buttons under a chart give what it shows."""

import io
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from attnlake import api
from attnlake.reports.figures.index import FIGURES
from pages import HOSTILE, items, texts

pytestmark = pytest.mark.slow

ECHO = "attnlake() { printf '%s\\0' \"$@\"; cat; }\n"
NUMBERS = {"mean", "value", "effect", "state", "weight", "strength"}


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh"], input=command.encode(), cwd=folder, env=os.environ | {"PATH": path}, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def run_here(command, cli):
    """Run a command in this process, which saves starting Python. A real shell still splits its words."""
    *arguments, piped = run(ECHO + command, None).decode().split("\0")
    done = cli(*arguments, input=piped)
    assert (done.exit_code, done.stderr) == (0, "")
    return done.stdout_bytes


def choose_the_second_of_each(page, figure):
    """Change every menu of a figure but the model's, since the first model has most to draw."""
    for menu in page.locator(f"{figure} select:not([name=pick_model])").all():
        options = menu.evaluate(
            "menu => [...menu.options].filter(o => !o.disabled && !o.selected).map(o => o.value)"
        )
        if options:
            menu.select_option(options[0])


def as_the_page_keeps(rows):
    """Round a query's rows as the page does: graphs and maps have too many marks for five digits each."""
    if "source" in rows.columns:
        return rows.select("panel", "source", "target", strength=(pl.col("weight") * pl.col("n")).round(1))
    if "red" in rows.columns:
        share = pl.col("high_frequency_share").round_sig_figs(3)
        rows = rows.with_columns(pl.col("text").str.strip_prefix("'"))  # CSV's guard against formulas.
        return rows.with_columns(pl.col("x", "y").round(3), share=share)
    if "query" in rows.columns:
        return rows.with_columns(pl.col("weight").round_sig_figs(2))
    return rows.with_columns(pl.selectors.by_name("family", require_all=False).fill_null("all"))


def test_each_charts_query_gives_the_rows_that_are_drawn(visit, full_lake, cli, monkeypatch):
    monkeypatch.chdir(full_lake.parent)
    page = visit(full_lake / "report.html")
    for figure in FIGURES:
        choose_the_second_of_each(page, f"#{figure.name}")
        marks = items(page, f"#{figure.name}", None)
        for block in page.locator(f"#{figure.name} pre[data-sql]").all():
            rows = pl.read_csv(io.BytesIO(run_here(block.text_content(), cli)), infer_schema_length=None)
            rows = as_the_page_keeps(rows)
            own = [mark for mark in marks if mark.get("strength" if "source" in rows.columns else "tip")]
            drawn = pl.DataFrame([mark | {"at": None, "tip": None} for mark in own], infer_schema_length=None)
            shared = [column for column in rows.columns if column in drawn.columns]
            assert NUMBERS & set(shared), figure.name
            # The clusters' chart draws a node twice.
            drawn = drawn.select(shared).unique().cast(rows.select(shared).schema)
            order = sorted(shared, key=lambda column: rows[column].dtype.is_float())
            try:
                assert_frame_equal(
                    drawn.sort(order), rows.select(shared).sort(order), rel_tol=1e-4, abs_tol=1e-12
                )
            except AssertionError as error:
                pytest.fail(f"{figure.name}: {error}")


@pytest.mark.parametrize("name", ["one-layer", "all-layers", "head-difference", "growth"])
def test_the_export_command_and_the_button_save_what_was_chosen(visit_figures, full_lake, tmp_path, name):
    (tmp_path / full_lake.name).symlink_to(full_lake)
    page, figure = visit_figures(name), f"#{name}"
    before = texts(page, figure)
    if name == "one-layer":
        page.select_option(f"{figure} select[name=pick_model]", "deeper")
    choose_the_second_of_each(page, figure)
    items(page, figure)
    run(page.text_content(f"{figure} pre[data-models]").replace(".pdf", ".svg"), tmp_path)
    with page.expect_download() as download:
        page.locator(figure).get_by_text("Save SVG").click()

    def words(lines):
        """Leave out the ticks' labels, since the fonts decide which ticks have room for one."""
        return [line for line in lines if any(map(str.isalpha, line))]

    for file in (tmp_path / f"{name}.svg", download.value.path()):
        assert words(ElementTree.parse(file).getroot().itertext()) == words(texts(page, figure))
    assert words(before) != words(texts(page, figure))
    assert (name == "one-layer") != any(HOSTILE[0] in line for line in texts(page, figure))


def test_a_charts_recipe_is_of_the_chosen_model(visit_figures, full_lake, cli, monkeypatch):
    monkeypatch.chdir(full_lake.parent)
    page = visit_figures("one-layer")
    page.select_option("#one-layer select[name=pick_model]", "deeper")
    items(page, "#one-layer")
    study = run_here(page.text_content("#one-layer pre[data-recipe]"), cli)
    assert tomllib.loads(study.decode())["label"] == "deeper"


def test_the_commands_of_a_narrowed_report_give_its_numbers(visit, lake, cli, monkeypatch):
    monkeypatch.chdir(lake.parent)
    page = visit(Path(api.report(lake, where="realization = 1 and family <> 'period-2'")))
    drawn = sorted(mark["mean"] for mark in items(page, "#diagnostics"))
    *arguments, piped = run(ECHO + page.text_content("#diagnostics pre[data-sql]"), None).decode().split("\0")
    printed = pl.read_csv(cli(*arguments, input=piped).stdout_bytes)["mean"]
    query = "from diagnostics where realization = 1 and family <> 'period-2'"
    own = api.sql(lake, query).select("fiedler", "hfer", "effective_support").to_numpy().ravel()
    assert drawn == pytest.approx(sorted(own), rel=1e-4)
    assert sorted(printed) == pytest.approx(sorted(own))
    assert "period-2" not in page.inner_text(".runs")
