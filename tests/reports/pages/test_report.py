"""The report's page, read without a browser."""

import json
import re
import shutil
from pathlib import Path

import altair as alt
import numpy as np
import pytest

from attnlake import api
from attnlake.compute.spectral import pictures
from attnlake.reports.figures.index import FIGURES
from attnlake.store import AttnlakeError


def charts_in(page):
    """Each figure's whole specification, but for the names that Altair makes up."""
    found = re.findall(r'<figure id="([\w-]+)">.*?json">(.*?)</script>', page, re.DOTALL)
    return {name: json.loads(re.sub(r'"view_\w+"', '"view"', spec)) for name, spec in found}


@pytest.fixture(scope="module")
def reported(clean, tmp_path_factory):
    """A lake with the report of one of its families."""
    lake = shutil.copytree(clean, tmp_path_factory.mktemp("reported") / "lake")
    api.report(lake, family="period-2")
    return lake


def test_the_page_has_every_figure_under_its_own_section(reported):
    page = (reported / "report.html").read_text()
    sections = re.findall(r"<h2>(.*?)</h2>(.*?)</section>", page, re.DOTALL)
    pattern = r'<(?:figure|p class="missing") id="([\w-]+)"'
    shown = [(name, title) for title, text in sections for name in re.findall(pattern, text)]
    assert sorted(shown) == sorted((figure.name, figure.section) for figure in FIGURES)


@pytest.mark.slow
def test_the_charts_of_a_plain_lake_are_valid_altair_and_export(lake, tmp_path):
    names = charts_in(Path(api.report(lake)).read_text())
    assert len(names) == 20
    for name in names:
        chart = api.chart(lake, name)
        assert isinstance(chart, alt.TopLevelMixin)
        api.save_chart(chart, tmp_path / "chart.svg")
        assert (tmp_path / "chart.svg").read_text().count("role-mark") >= 1


def test_a_report_is_not_written_under_a_pictures_name(lake, cli, tmp_path):
    result = cli("report", "--lake", lake, "--output", tmp_path / "report.pdf")
    assert ("Name it .html" in result.stderr, (tmp_path / "report.pdf").exists()) == (True, False)


def test_a_figure_without_data_gives_the_command_that_adds_it(reported):
    with pytest.raises(AttnlakeError, match="attnlake compute --graph numeric"):
        api.chart(reported, "numeric-only")
    assert "attnlake run --text FOLDER --model tiny" in (reported / "report.html").read_text()


@pytest.mark.slow
def test_the_report_of_a_pruned_lake_says_how_to_restore_its_graphs(lake):
    api.prune(lake)
    page = Path(api.report(lake)).read_text()
    assert re.search(r'class="missing" id="gallery">.*?--restore', page, re.DOTALL)


def test_a_report_keeps_its_layouts_as_tables(reported):
    sums = api.sql(
        reported,
        "select sum(high_frequency_share) as total, any_value(hfer) as hfer from graph_nodes natural join "
        "layer_diagnostics group by model, family, realization, n, layer, layout",
    )
    assert sums.height > 0
    np.testing.assert_allclose(sums["total"], sums["hfer"], atol=1e-5)


@pytest.mark.slow
def test_a_second_report_lays_nothing_out(lake, monkeypatch):
    first = Path(api.report(lake)).read_text()
    monkeypatch.setattr(pictures, "positions", None)
    assert charts_in(Path(api.report(lake)).read_text()) == charts_in(first)
    assert len(charts_in(first)) == 20
