"""Charts, inspect pages and comparisons leave a writable lake as it was."""

import pytest

import lakes
from attnlake import api
from attnlake.compute.spectral import pictures


def test_no_file_of_a_writable_lake_changes(lake, tmp_path):
    (lake / "lake.duckdb").unlink()  # A call that refreshed it would put it back.
    before = lakes.contents(lake)
    api.save_chart(api.chart(lake, "gallery"), tmp_path / "gallery.html", lake=lake)
    api.chart(lake, "diagnostics")
    api.plot(lake, "from diagnostics", x="n", y="hfer", color="family")
    api.inspect(lake, tmp_path / "inspect.html", family="period-2")
    api.compare(lake, "family", output=[tmp_path / "compare.html", tmp_path / "compare.svg"])
    assert len(before) > 5
    assert lakes.contents(lake) == before
    assert "Comparison by family" in (tmp_path / "compare.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["attention", pytest.param("sheet-kappa", marks=pytest.mark.slow)])
def test_a_chart_uses_stored_layouts_and_is_the_same_without_them(lake, name, monkeypatch):
    in_memory = api.chart(lake, name).data
    assert api.sql(lake, "from graph_nodes").is_empty()
    for family in ("period-2", "logistic-3.9"):
        api.graph(lake, family=family)
    monkeypatch.setattr(pictures, "positions", None)
    assert api.chart(lake, name).data == in_memory
