"""Charts saved as files, with their menus set."""

from xml.etree import ElementTree

import pytest

from attnlake import api
from attnlake.store import AttnlakeError

MAGIC = {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF", "html": b"<!doctype"}
GRAPH = ["graph", "--family", "logistic-3.9", "--n", "24", "--layer", "1"]


@pytest.mark.slow
def test_a_saved_chart_shows_what_was_chosen(lake, cli, tmp_path):
    api.intervene(lake, edit="skip,band=0.5:1", horizon=4)
    command = ["report", "--lake", lake, "--chart", "effects", "--output", tmp_path / "chart.svg", "--choose"]
    assert cli(*command, "edit=skip", "--choose", "measure=KL divergence").exit_code == 0
    assert "scope all · skip · KL divergence" in (tmp_path / "chart.svg").read_text()
    assert "Did you mean 'band=0.5:1'" in cli(*command, "edit=band=0.5").stderr
    assert "no menu 'head'" in cli(*command, "head=1").stderr
    [layer] = [
        p for p in api.chart(lake, "one-layer", choose={"layer": "1"}).params if p.name == "pick_layer"
    ]
    assert layer.value == 1
    with pytest.raises(AttnlakeError, match="no menu 'layer'"):
        api.chart(lake, "inputs", choose={"layer": 1})


@pytest.mark.slow
def test_the_layer_the_length_and_the_diagnostic_have_options(lake, cli, tmp_path):
    def saved(*options):
        result = cli("report", "--lake", lake, "--output", tmp_path / "chart.svg", *options)
        return result.stderr if result.exit_code else (tmp_path / "chart.svg").read_text()

    picture = saved("--chart", "one-layer", "--layer", 1, "--diagnostic", "hfer")
    assert [words in picture for words in ("tiny · layer 1", "High-frequency", "Fiedler")] == [
        True,
        True,
        False,
    ]
    assert "tiny · n 10" in saved("--chart", "all-layers", "--n", 10)
    assert "This chart has no n 11" in saved("--chart", "all-layers", "--n", 11)
    assert "Did you mean 'hfer'" in saved("--chart", "all-layers", "--diagnostic", "hfr")
    assert "no panel for hfer" in saved("--chart", "spectrum", "--diagnostic", "hfer")
    assert "go with --chart" in saved("--layer", 1)


def test_a_chart_of_one_diagnostic_is_titled_by_it(clean):
    assert (
        api.chart(clean, "diagnostics", diagnostic="fiedler").title.subtitle == "Fiedler value against length"
    )


@pytest.mark.parametrize("suffix", MAGIC)
def test_graphs_figures_and_query_results_save_in_every_format(lake, cli, tmp_path, suffix):
    query = [
        "sql",
        'select n, family, hfer_mean as "a.b[0]" from diagnostic_summary',
        "--x",
        "n",
        "--y",
        "a.b[0]",
        "--colour",
        "family",
    ]
    for command in (GRAPH, ["report", "--chart", "diagnostics"], query):
        output = tmp_path / f"{command[0]}.{suffix}"
        assert cli(*command, "--lake", lake, "--output", output).exit_code == 0
        assert output.read_bytes().startswith(MAGIC[suffix])
        assert suffix != "svg" or "logistic-3.9" in output.read_text()


@pytest.mark.slow
def test_a_short_axis_of_whole_numbers_has_each_label_once(tmp_path, model):
    api.ingest(tmp_path, model=model, prompts=["a b"])
    api.compute(tmp_path)
    for chart in ("prompts", "clusters", "attention"):
        api.chart(tmp_path, chart).save(tmp_path / "chart.svg")
        axes = ElementTree.parse(tmp_path / "chart.svg").iterfind(".//*[@class='mark-text role-axis-label']")
        labels = [list(axis.itertext()) for axis in axes]
        assert labels
        assert [each for each in labels if len(set(each)) < len(each)] == []


def test_a_query_is_read_from_standard_input(clean, cli):
    command = "sql", "-", "--lake", clean, "--format", "csv"
    assert cli(*command, input="""select 'é''s' as "a b";""".encode("utf-8-sig")).stdout == "a b\né's\n"
    assert "held no query" in cli(*command, input="\n").stderr


def test_a_result_with_infinities_or_lists_still_charts(clean, tmp_path):
    chart = api.plot(clean, "select [i] as x, 1 / i as y from range(3) as r (i)", x="x", y="y")
    api.save_chart(chart, tmp_path / "chart.html")
    assert [row["y"] for row in chart.data.values] == [None, 1, 0.5]
