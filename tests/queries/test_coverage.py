"""The intervals of `findings` hold the truth as often as they say, over many made-up studies of one model."""

import numpy as np
import polars as pl
import pytest

from attnlake.ingest.inputs.families import MAIN
from attnlake.queries import connect
from attnlake.store import Lake

STUDIES = 1000
RANKS = np.minimum(np.arange(10), 7)
LENGTHS, LAYERS = (100, 500), 4
MEASURES = ("fiedler", "hfer", "effective_support", "gini", "positional_hfer", "positional_support")
PHASES = (1000, 2, 4, 8, 16, 32, 64, 1000, 1000, 1000)
"""How many different prompts each family has, so that realizations are often partly equal."""

STAND_INS = """
create or replace view layer_diagnostics as select *, 0.0 as spectral_entropy from drawn;
create or replace view layer_baselines as select *, 0.0 as sink_mass from drawn;
create or replace view models as select distinct model from drawn;
create or replace macro internal.panel(asked) as table
select distinct
    'main' as scope, model, family, true as is_numeric, complexity_rank, realization, n, 500 as longest,
    100 as shortest
from drawn
"""


def draw(noise, realizations):
    """The studies, and the model `truth` with so many realizations that its statistics are the real ones."""
    rng = np.random.default_rng(0)
    shape = (len(LENGTHS), LAYERS, len(MEASURES))
    runs = [(str(study), index) for study in range(STUDIES) for index in range(realizations)]
    runs = pl.DataFrame(
        runs + [("truth", index) for index in range(4000)], ["model", "realization"], orient="row"
    )
    places = pl.DataFrame(
        [(n, layer) for n in LENGTHS for layer in range(LAYERS)], ["n", "layer"], orient="row"
    )
    frames = []
    for family, rank, phases in zip(MAIN, RANKS, PHASES, strict=True):
        mean = rank * np.linspace(0, 1, LAYERS)[:, None] + rng.normal(size=shape)
        in_all_layers = rng.normal(size=(phases, len(LENGTHS), 1, len(MEASURES)))
        prompts = mean + noise * np.exp(rng.normal() / 2) * (
            in_all_layers + rng.normal(size=(phases, *shape)) / 2
        )
        values = pl.DataFrame(rng.choice(prompts, runs.height).reshape(-1, len(MEASURES)), MEASURES)
        keys = runs.join(places, how="cross", maintain_order="left_right")
        frames.append(keys.hstack(values).with_columns(family=pl.lit(family), complexity_rank=rank))
    return pl.concat(frames)


@pytest.mark.parametrize(("noise", "realizations"), [(0.1, 2), (0.1, 3), (1, 3), (0.3, 6)])
@pytest.mark.slow
def test_the_intervals_hold_the_truth_in_95_of_100_studies(tmp_path, noise, realizations):
    with connect(Lake.create(tmp_path)) as connection:
        connection.register("drawn", draw(noise, realizations).to_arrow())
        rows = connection.execute(STAND_INS).sql("from findings where low is not null").pl()
    truth = rows.filter(model="truth").select("claim", "diagnostic", truth="statistic")
    studies = rows.filter(pl.col("model") != "truth").join(truth, on=["claim", "diagnostic"])
    assert (studies["low"] < studies["high"]).all()
    is_held = pl.col("truth").is_between("low", "high")
    each = studies.group_by("claim", "diagnostic").agg(held=is_held.mean(), studies=pl.len())
    assert (each.height, set(each["studies"])) == (18, {STUDIES})
    # Three standard errors of a share of 1,000 below 0.95.
    assert each["held"].min() > 0.93
    by_rule = dict(studies.group_by("rule").agg(is_held.mean()).rows())
    assert max(by_rule["gap"], by_rule["change"]) < 0.98
