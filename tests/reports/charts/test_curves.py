"""The axes of a chart of curves, as they are drawn."""

from xml.etree import ElementTree

import polars as pl
import pytest

from attnlake import api
from attnlake.reports.charts.curves import Curves
from attnlake.reports.charts.palette import Palette
from attnlake.store import Lake


@pytest.mark.parametrize("scale", [1e-7, 0.1, 1e5])
def test_a_short_logarithmic_axis_has_ticks_among_its_values(tmp_path, scale):
    means = [1.1 * scale, 1.9 * scale]
    frame = pl.DataFrame({"model": "m", "family": "constant", "panel": "p", "n": [100, 200], "mean": means})
    palette = Palette(Lake.create(tmp_path / "lake").catalog())
    api.save_chart(Curves("n", "n", log_y=True)(frame, palette, "A title"), tmp_path / "chart.svg")
    picture = ElementTree.parse(tmp_path / "chart.svg")
    [axis] = [each for each in picture.iter() if each.get("aria-label", "").startswith("Y-axis")]
    ticks = [float(label) / scale for label in axis.itertext()]
    assert ticks[:2] == pytest.approx([1.2, 1.5])
