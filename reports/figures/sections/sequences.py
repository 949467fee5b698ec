"""Figures of the input sequences themselves, and of how well the model predicts their next state."""

import math

from attnlake.reports.charts.curves import Curves
from attnlake.reports.charts.timeline import traces
from attnlake.reports.figures.figure import QueryFigure, Section
from attnlake.reports.figures.sql import CHANNELS, NUMBERS, panels

_LEARNING_CURVE = f"""with surprises as (
    select model, family, realization, n, t, -sum(logprob) as surprise
    from node_scores natural join nodes natural join {CHANNELS}
    where kind = 'number'
    group by model, family, realization, n, t, channels
    having count(logprob) = channels  -- A prompt may end within a state.
    qualify n = max(n) over (partition by model, family)
)
select model, family, t, 'Surprise (nats)' as panel, avg(surprise) as mean,
    mean - stddev_samp(surprise) as low, mean + stddev_samp(surprise) as high
from surprises join families using (family)
where {NUMBERS}
group by model, family, t"""

FIGURES = (
    QueryFigure(
        "extrapolation",
        Section.EXTRAPOLATION,
        "Error in the next state",
        "Figure 5. The geometric mean of |expected − true| / 900, with a band of one standard deviation of "
        "its log. The dashed line is one quantization step. Your own series are scaled by their past, and "
        "the built-in families by their whole window, so their steps differ.",
        "select model, family, t, 'Error' as panel, error_geomean as mean,\n"
        "    mean / exp(log_error_std) as low, mean * exp(log_error_std) as high\n"
        "from extrapolation_summary\nwhere scale <> 'unknown'",
        Curves("t", "t (states seen)", log_y=True, reference=1 / 900),
        "attnlake ingest --forecast 20,50,100",
        claims=("error-falls-with-context", "error-largest-for-chaos"),
    ),
    QueryFigure(
        "learning-curve",
        Section.EXTRAPOLATION,
        "Learning in context",
        "Minus the log-probability of each state, given those before it, at each family's longest n. It "
        "falls as the model picks the pattern up. The dashed line is a blind guess at one number of 1,000; "
        "a state of several channels counts that once for each.",
        _LEARNING_CURVE,
        Curves("t", "t (the state predicted)", reference=math.log(1000)),
        "attnlake ingest --score",
    ),
    QueryFigure(
        "inputs",
        Section.INPUTS,
        "What the model read",
        "The states that the longest prompt of each family's first realization holds, up to 80.",
        "select family, channel, t, state, value\nfrom states\n"
        "semi join nodes using (family, realization, t, channel)\nwhere t <= 80\n"
        "qualify realization = min(realization) over (partition by family)",
        traces,
    ),
    QueryFigure(
        "state-entropy",
        Section.INPUTS,
        "State entropy",
        "Figure 6; its right edge is Table 1. How varied the first t states are, with no model involved. "
        "It goes on to the end of each window, past the states that the model read.",
        panels("family, t", "from state_entropy_summary", {"Entropy (bits)": "entropy_bits"}),
        Curves("t", "t (states)", menus=()),
    ),
)
