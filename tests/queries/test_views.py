"""Each view on a few written-out rows."""

import math
from statistics import stdev

import numpy as np
import pytest
from scipy.stats import spearmanr

import made_up
from attnlake import api
from attnlake.ingest.inputs.fields import Field
from attnlake.ingest.inputs.sample import Sample
from attnlake.queries import connect, reference, schema
from attnlake.store import AttnlakeError, Lake
from attnlake.store.definitions.records import Family, Tag
from attnlake.store.draft import commit

SD = stdev([1, 3])  # Of every pair of realizations below, in its own unit.


def layer(number, scale, energies):
    """Values that are `scale` times 1, 2, 3 and 4."""
    row = {
        "n": 5,
        "layer": number,
        "eigenvalues": [0, 1, 2, 3, 4],
        "energies": energies,
        "total_energy": sum(energies),
    }
    for names in (
        ("fiedler", "hfer", "spectral_entropy", "effective_support"),
        ("gini", "sink_mass", "positional_hfer", "positional_support"),
    ):
        row |= {name: scale * (index + 1) for index, name in enumerate(names)}
    row |= {"effective_rank": scale, "mean_share": 2 * scale, "variant": "unit", "head": 7}
    row |= {"self_weight": 3 * scale, "previous": 0, "duplicate": None, "entropy": 1, "distance": 2}
    row |= {
        "lap_eigvals": [scale, 0],
        "log_self": -scale,
        "pool": "mean",
        "vector": [1, scale],
        "rank": number,
    }
    row |= {"hub_share": scale / 4, "hub_node": number + 2}
    return row | {"normalized_eigenvalues": [0, scale], "energy_shares": [1 - scale / 8, scale / 8]}


def effects(scale, has_forecast):
    """An edit in layer 2, its control, and the edit in two layers together."""
    shared = {"n": 5, "layer": 1, "edit": "band=0:1", "scope": "all", "horizon": 2, "is_response": False}
    return [
        shared
        | {"control": control, "place": place, "layers": [2] if place else [1, 2], "size": scale}
        | {
            "logprob_change": -size * scale,
            "kl": size * scale,
            "error_change": size if has_forecast else None,
        }
        for control, place, size in (("none", 2, 3), ("permuted", 2, 1), ("none", 0, 5))
    ]


def forecast(target, probabilities):
    logs = np.full(1000, -np.inf)
    logs[list(probabilities)] = np.log(list(probabilities.values()))
    return [{"t": 2, "target": target, "log_probabilities": logs, "numeric_mass": 0.5}]


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    lake = Lake.create(tmp_path_factory.mktemp("rows"))
    for realization, layers, forecasts in (
        (
            0,
            [layer(1, 0.5, [4, 0, 0, 3, 1]), layer(2, 1.5, [8, 0, 0, 0, 0])],
            forecast(100, {100: 0.25, 220: 0.75}),
        ),
        (1, [layer(1, 2.5, [1, 1, 2, 2, 2]), layer(2, 3.5, [0, 0, 0, 0, 8])], forecast(7, {7: 1})),
    ):
        tables = dict.fromkeys(
            ["diagnostics", "modes", "numeric_diagnostics", "numeric_modes", "baselines", "hubs"], layers
        )
        tables |= dict.fromkeys(
            ["variant_diagnostics", "layer_svd", "head_stats", "head_diagnostics"], layers
        )
        tables |= dict.fromkeys(["head_readouts", "vectors", "lens"], layers)
        tables["effects"] = effects(2 * realization + 1, has_forecast=realization == 0)
        drawn = {
            "n": 5,
            "layer": 2,
            "layout": "any",
            "node": 4,
            "x": 0.5,
            "source": 1,
            "target": 3,
            "query": 3,
            "key": 1,
            "weight": 0.75,
        }
        tables |= {"svd": layers[1:]} | {
            table: [drawn] for table in ("graph_nodes", "graph_edges", "attention_maps")
        }
        # The last is beyond the key's n.
        tables["node_scores"] = [
            {"layer": 1, "node": node, "logprob": -node if node > 1 else None} for node in range(1, 7)
        ]
        made_up.add(lake, "m", "lorenz", realization, [5], tables, prompt="same", forecasts=forecasts)
    series, text = Family(name="mine", kind="series"), Family(name="words", kind="text", channels=0)
    samples = [
        Sample(series, 0, np.array([[50], [58], [59], [950]]), "a.csv", ([10.0], [100.0])),
        Sample(series, 1, np.array([[499], [499], [500], [500]])),
        Sample(text, 0, "Hello.", fields=(Field("label", "1.0", 1),)),
    ]
    tag = Tag(model="m", family="lorenz", realization=1, name="step", value="9")
    commit(
        lake,
        [tag, series, text, *(sample.source for sample in samples)],
        [part for sample in samples for part in sample.lacking_parts(lake.catalog())],
    )
    with connect(lake) as connection:
        yield connection


def close_to(row):
    return tuple(pytest.approx(v, rel=1e-6, abs=1e-12) if type(v) in (int, float) else v for v in row)


FIRST = "where realization = 0 and layer = 1"
SPECTRAL = {
    "layer_diagnostics": (
        f"fiedler, hfer, spectral_entropy, effective_support from $ {FIRST}",
        [(0.5, 1, 1.5, 2)],
    ),
    "diagnostics": (
        "realization, fiedler, hfer, spectral_entropy, effective_support from $",
        [(0, 1, 2, 3, 4), (1, 3, 6, 9, 12)],
    ),
    "diagnostic_summary": (
        "* exclude (model, family) from $",
        [(5, 2, 1, 2, SD, 4, 2 * SD, 6, 3 * SD, 8, 4 * SD)],
    ),
    "layer_summary": (
        "* exclude (model, family, n) from $ where layer = 1",
        [(1, 2, 1.5, SD, 3, 2 * SD, 4.5, 3 * SD, 6, 4 * SD)],
    ),
    "modes": (
        f"mode, eigenvalue, energy, energy_share from $ {FIRST} and energy > 0",
        [(1, 0, 4, 0.5), (4, 3, 3, 0.375), (5, 4, 1, 0.125)],
    ),
    "normalized_spectrum": (f"k, eigenvalue from $ {FIRST}", [(1, 0), (2, 0.5)]),
}
LOGS = [math.log(0.1), math.log(1e-6)]
ANSWERS = {
    **SPECTRAL,
    **{f"numeric_{view}": case for view, case in SPECTRAL.items()},
    "input_sizes": ("realization, distinct_states, response_n from $", [(0, None, None), (1, None, None)]),
    "models": ("model, dtype, layers from $", [("m", "float32", None)]),
    "families": (
        "* exclude (scale, season, answer, grade) from $",
        [("lorenz", "main", 7, 1), ("mine", "series", None, 1), ("words", "text", None, 0)],
    ),
    "sources": ("length, origin from $ where family = 'mine' and realization = 0", [(4, "a.csv")]),
    "captures": (
        "distinct model, n, has_tensors, bytes, year(captured_at), pool from $",
        [("m", 5, False, 0, 2000, "last")],
    ),
    "keys": ("* exclude (capture_id) from $", [("m", "lorenz", 0, 5, False), ("m", "lorenz", 1, 5, False)]),
    "tags": ("* from $", [("m", "lorenz", 1, 5, "step", "9")]),
    "nodes": ("realization, count(*), max(node) from $ group by all", [(0, 5, 5), (1, 5, 5)]),
    "states": ("realization, t, state, value from $ where t = 3", [(0, 3, 59, 10.9), (1, 3, 500, None)]),
    "texts": ("* from $", [("words", 0, "Hello.")]),
    "records": ("* from $", [("words", 0, "label", "1.0", 1)]),
    "node_scores": (
        "node, logprob from $ where realization = 0",
        [(1, None), (2, -2), (3, -3), (4, -4), (5, -5)],
    ),
    "scores": ("distinct logprob, mean_logprob, response_logprob from $", [(-14, -3.5, None)]),
    "state_entropy": ("realization, t, entropy_bits from $", [(0, 4, 1.5), (1, 4, 1)]),
    "state_entropy_summary": ("* from $", [("mine", 4, 2, 1.25, SD / 4)]),
    "table_1": ("* from $", [("mine", None, 4, 2, 1.25, SD / 4)]),
    "mean_normalized_spectrum": ("realization, eigenvalue from $ where k = 2", [(0, 1), (1, 3)]),
    "normalized_spectrum_summary": ("k, eigenvalue_mean, eigenvalue_std from $", [(1, 0, 0), (2, 2, SD)]),
    # Half of 5 modes are 2.5, and 0.3 of them 1.5.
    "hfer_at": (
        "realization, a.hfer, b.hfer, c.hfer, d.hfer from $(0.5) a join $(0.3) b using (realization, "
        "layer) join $(0) c using (realization, layer) join $(1) d using (realization, layer) where layer "
        "= 1",
        [(0, 0.5, 2.5 / 8, 0, 1), (1, 5 / 8, 3 / 8, 0, 1)],
    ),
    "mean_hfer_at": ("realization, hfer from $(0.2)", [(0, 1 / 16), (1, 5 / 8)]),
    "hfer_summary_at": ("hfer_mean, hfer_std from $(0.4)", [(0.5, SD / 4)]),
    "band_energy": (
        "realization, energy, energy_share from $(2, 4) where layer = 1",
        [(0, 3, 3 / 8), (1, 5, 5 / 8)],
    ),
    "band_energy_summary": ("energy_share_mean, energy_share_std from $(4, 99)", [(0.5, SD / 4)]),
    "layer_baselines": (
        f"gini, sink_mass, positional_hfer, positional_support from $ {FIRST}",
        [(0.5, 1, 1.5, 2)],
    ),
    "baselines": ("* exclude (model, family, n) from $", [(0, 1, 2, 3, 4), (1, 3, 6, 9, 12)]),
    "baseline_summary": (
        "* exclude (model, family, n) from $",
        [(2, 2, SD, 4, 2 * SD, 6, 3 * SD, 8, 4 * SD)],
    ),
    "svd_energy": (
        "layer, q, energy_share, cumulative_share from $ where realization = 0",
        [(2, 1, 13 / 16, 13 / 16), (2, 2, 3 / 16, 1)],
    ),
    "svd_energy_summary": (
        "q, cumulative_share_mean, cumulative_share_std from $",
        [(1, 11 / 16, SD / 8), (2, 1, 0)],
    ),
    "variant_diagnostics": (
        f"variant, fiedler, hfer, spectral_entropy, effective_support from $ {FIRST}",
        [("numeric", 0.5, 1, 1.5, 2), ("unit", 0.5, 1, 1.5, 2)],
    ),
    "variant_summary": (
        "* exclude (model, family, n) from $ where variant = 'unit'",
        [("unit", 2, 2, SD, 4, 2 * SD, 6, 3 * SD, 8, 4 * SD)],
    ),
    "layer_svd": (f"effective_rank, mean_share from $ {FIRST}", [(0.5, 1)]),
    "svd_summary": ("* exclude (model, family, n) from $", [(2, 2, SD, 4, 2 * SD)]),
    "svd_energy_at": (
        f"a.cumulative_share, b.cumulative_share from $(1) a join $(9) b using (realization, layer) {FIRST}",
        [(15 / 16, 1)],
    ),
    "svd_energy_summary_at": ("* exclude (model, family, n) from $(1)", [(2, 0.75, SD / 8)]),
    "head_stats": (
        f"* exclude (model, family, realization, n) from $ {FIRST}",
        [(1, 7, 1, 1.5, 0, None, None, 1, 2)],
    ),
    "head_diagnostics": (
        f"* exclude (model, family, realization, n) from $ {FIRST}",
        [(1, 7, 0.5, 1, 1.5, 2)],
    ),
    "head_readouts": (f"head, lap_eigvals, log_self from $ {FIRST}", [(7, [0.5, 0], -0.5)]),
    "vectors": (f"n, pool, vector from $ {FIRST}", [(5, "mean", [1, 0.5])]),
    "lens": ("layer, rank from $ where realization = 1", [(1, 1), (2, 2)]),
    "head_measures": (
        f"measure, value from $ {FIRST} and measure < 'g'",
        [("distance", 2), ("effective_support", 2), ("entropy", 1), ("fiedler", 0.5)],
    ),
    "head_summary": (
        "* exclude (model, family) from $ where layer = 1 and measure = 'self_weight'",
        [(5, 1, 7, "self_weight", 2, 4.5, 3 * SD)],
    ),
    "effects": (
        "layer, layers, control, logprob_change, kl, size, error_change from $ where realization = 0",
        [
            (2, [2], "none", -3, 3, 1, 3),
            (2, [2], "permuted", -1, 1, 1, 1),
            (None, [1, 2], "none", -5, 5, 1, 5),
        ],
    ),
    "effect_summary": (
        "layer, control, realizations, distinct_realizations, logprob_change_mean, kl_std, size_mean, "
        "error_change_mean, logprob_difference_mean, kl_difference_mean, kl_difference_std, "
        "error_difference_mean from $",
        [
            (2, "none", 2, 1, -6, 3 * SD, 2, None, None, None, None, None),
            (2, "permuted", 2, 1, -2, SD, 2, None, -4, 4, 2 * SD, None),
            (None, "none", 2, 1, -10, 5 * SD, 2, None, None, None, None, None),
        ],
    ),
    "layer_hubs": ("layer, hub_share, hub_node from $ where realization = 0", [(1, 1 / 8, 3), (2, 3 / 8, 4)]),
    "extrapolation_distribution": (
        "state, probability from $ where probability > 0",
        [(7, 1), (100, 0.25), (220, 0.75)],
    ),
    "extrapolation": (
        "* exclude (model, family, scale, may_leak) from $",
        [(0, 2, 100, 190, 0.1, math.log(0.25), 0.5), (1, 2, 7, 7, 0, 0, 0.5)],
    ),
    "extrapolation_summary": (
        "error_geomean, log_error_std, target_logprob_mean from $",
        [(1e-7**0.5, stdev(LOGS), math.log(0.5))],
    ),
    "graph_nodes": ("realization, layer, node, x from $", [(0, 2, 4, 0.5), (1, 2, 4, 0.5)]),
    "graph_edges": ("source, target, weight from $ where realization = 1", [(1, 3, 0.75)]),
    "attention_maps": ("query, key, weight from $ where realization = 1", [(3, 1, 0.75)]),
}


TESTED_APART = ("forecast_errors", "forecast_summary", "forecast_differences", "lookback")
TESTED_APART += ("findings", "findings_at", "model_separation", "lead_warnings", "head_complexity")
TESTED_APART += ("answers", "accuracy", "labels", "detectors", "detections", "field_spans", "field_attention")
TESTED_APART += ("results", "history", "provenance")


@pytest.mark.parametrize("view", [view.name for view in schema.views() if view.name not in TESTED_APART])
def test_a_view_gives_the_known_answer(connection, view):
    query, expected = ANSWERS[view]
    rows = connection.sql(f"select {query.replace('$', view)} order by all").fetchall()
    assert rows == [close_to(row) for row in expected]


def test_a_lead_is_warned_of_by_its_mean_hub_share_on_numbers_or_text_of_fifty_nodes(tmp_path):
    lake = Lake.create(tmp_path)
    for model, family, n, shares in (
        ("star", "lorenz", 50, [0.1, 0.5]),
        ("one-layer", "lorenz", 50, [0.05, 0.3]),
        ("short", "lorenz", 49, [0.9, 0.9]),
        ("text", "words", 50, [0.9, 0.9]),
    ):
        rows = [{"n": n, "layer": index, "hub_share": share} for index, share in enumerate(shares, 1)]
        made_up.add(lake, model, family, 0, [n], {"hubs": rows})
    (model, share, warning), (other, _, of_text) = api.sql(lake, "from lead_warnings").rows()
    assert (other, "90% of the attention on text" in of_text) == ("text", True)
    assert (model, share) == ("star", pytest.approx(0.3))
    assert "30% of the attention" in warning
    assert "--bos auto" in warning


def test_a_head_follows_complexity_by_spearmans_rho_with_ties(tmp_path):
    lake, ranks = Lake.create(tmp_path), [0, 1, 2, 7, 7]
    values = {"constant": 0.3, "period-2": 0.1, "period-4": 0.3, "lorenz": 0.9, "logistic-3.9": 0.5}
    for family, value in (values | {"shuffled-lorenz": 0.0}).items():
        few = value if "period" in family else None
        row = {"n": 5, "layer": 1, "head": 2, "entropy": value, "distance": 1.0, "induction": few}
        made_up.add(lake, "m", family, 0, [5], {"head_stats": [row]})
    rows = api.sql(lake, "select measure, families, spearman from head_complexity order by measure").rows()
    expected = spearmanr(ranks, list(values.values())).statistic
    assert rows == [("distance", 5, None), ("entropy", 5, pytest.approx(expected))]


def test_a_new_lake_has_every_view_empty_and_commented(tmp_path):
    with connect(Lake.create(tmp_path)) as connection:
        for view in schema.views():
            arguments = f"({', '.join('1' for _ in view.parameters.split(','))})" if view.parameters else ""
            assert connection.sql(f"from {view.name}{arguments}").fetchall() == []
            assert "One row for each" in view.comment
        assert all(comment for _, _, comment in reference.columns(connection))
        assert (
            connection.sql(
                "from duckdb_views() where schema_name = 'main' and not internal and comment is null"
            ).fetchall()
            == []
        )


@pytest.mark.parametrize(
    ("call", "message"), [("hfer_at(30)", "from 0 to 1"), ("band_energy(0, 3)", "count from 1")]
)
def test_a_macro_refuses_a_meaningless_argument(clean, call, message):
    with pytest.raises(AttnlakeError, match=message):
        api.sql(clean, f"from {call}")


def test_no_view_calls_the_function_if(tmp_path):
    """DuckDB 1.4 has no such function, so it could not read that view from `lake.duckdb`."""
    Lake.create(tmp_path)
    views = api.sql(tmp_path, "select view_name, sql from duckdb_views() where not internal")
    assert "findings" in views["view_name"]
    assert views.filter(views["sql"].str.contains(r'(?i)\bif"?\('))["view_name"].to_list() == []
