"""The report's page, read without a browser."""

import json
import re
import shutil
from pathlib import Path

import altair as alt
import numpy as np
import pytest

from attnlake import api
from attnlake.compute.detection.readouts import BY_NAME
from attnlake.compute.spectral import pictures
from attnlake.ingest.edits.kinds import EDITS
from attnlake.queries.measurements import Measurements
from attnlake.queries.snapshot import Snapshot
from attnlake.reports.figures.index import FIGURES
from attnlake.reports.pages.glossary import explain_edits, explain_features, explain_readouts
from attnlake.reports.pages.overview import claims_in_order
from attnlake.store import AttnlakeError, Lake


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


def test_the_page_has_every_figure_under_its_own_section_or_in_one_list_of_those_without_data(reported):
    page = (reported / "report.html").read_text()
    sections = re.findall(r"<h2>(.*?)</h2>(.*?)</section>", page, re.DOTALL)
    pattern, drawn = r'<(?:figure|p) id="([\w-]+)"', charts_in(page)
    shown = [(name, title) for title, text in sections for name in re.findall(pattern, text)]
    assert sorted(shown) == sorted((f.name, f.section if f.name in drawn else "No data yet") for f in FIGURES)
    assert "Heads" not in dict(sections)


def test_failing_claims_come_first_and_those_not_run_last():
    outcomes = {"a": ["not run"], "b": ["inconclusive"], "c": ["holds"], "d": ["holds", "does not hold"]}
    rows = [{"claim": c, "number": 1, "outcome": each} for c in outcomes for each in outcomes[c]]
    assert [checks[0]["claim"] for checks in claims_in_order(rows)] == ["d", "c", "b", "a"]


def test_every_edit_control_and_readout_has_words_to_explain_it():
    controls = {control for edit in EDITS for control in edit.controls}
    forms = [edit.form for edit in EDITS]
    assert set(explain_edits(forms, controls)) == {*forms, *controls}
    assert all(explain_readouts(BY_NAME).values())


@pytest.mark.slow
def test_the_edits_section_explains_the_edits_and_controls_that_it_shows(full_lake):
    page = (full_lake / "report.html").read_text()
    [section] = re.findall(r"<h2>Edits</h2>(.*?)<figure", page, re.DOTALL)
    terms = set(re.findall("<dt>(.*?)</dt>", section))
    assert {"skip", "band=0:0.5", "cut-near=2", "permuted", "positional", "matched", "uniform"} <= terms
    assert ("keep-near=" in section, "below zero means that the edit did harm" in section) == (False, True)


@pytest.mark.slow
def test_every_feature_that_a_comparison_can_show_has_words_to_explain_it(full_lake):
    lake = Lake(full_lake)
    with Snapshot(lake, lake.catalog(), partial=True) as snapshot:
        keys = snapshot.sql("from keys")
        features = set(Measurements(snapshot, keys).features(keys)[0]["feature"])
    assert len(features) > 40
    assert features - explain_features(features).keys() == set()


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
    assert re.search(r'<p id="gallery">.*?--restore', page)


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
