"""Single heads: their statistics, their attention and their diagnostics, against stock eager attention."""

import numpy as np
import pytest
import zarr
from polars.testing import assert_frame_equal
from scipy.special import entr

import lakes
import tiny
from attnlake import api
from attnlake.compute import measures
from attnlake.store import AttnlakeError, DamageError, Lake
from attnlake.store.definitions.arrays import HEAD_ATTENTION, HIDDEN, Layer
from tiers import slow_after, slow_except

ONE = {"label": "m", "realizations": 1}
STATISTICS = "sink_mass, self_weight, previous, duplicate, induction, entropy, distance"
KEY = ("tiny", "logistic-3.9", 1, 10)


def slow_statistics(raw, weights, likeness):
    """Of one head, a row at a time."""
    rows = range(len(raw))
    alike = {i: [j for j in range(i) if likeness[j] == likeness[i]] for i in rows}
    repeats = [i for i in rows if alike[i]]
    return [
        np.mean([1 - raw[i].sum() for i in rows]),
        np.mean([raw[i, i] for i in rows]),
        np.mean([raw[i, i - 1] for i in rows[1:]]),
        np.mean([sum(raw[i, j] for j in alike[i]) for i in repeats]) if repeats else np.nan,
        np.mean([sum(raw[i, j + 1] for j in alike[i]) for i in repeats]) if repeats else np.nan,
        np.mean([entr(weights[i]).sum() for i in rows]),
        np.mean([sum(weights[i, j] * (i - j) for j in rows) for i in rows]),
    ]


def assert_heads_are_eager(lake, model, pool="last", lead=(0,), full=True):
    """Each key against a separate pass of just its own tokens."""
    keys = api.sql(lake, "select model, family, realization, n from keys").rows()
    number = "coalesce(state, lag(state) over (order by node))"
    for key in keys:
        of_key = f"where (model, family, realization, n) = {key}"
        nodes = api.sql(
            lake,
            f"select tokens, kind, {number} from nodes {of_key} order by node",
        )
        likeness = [tokens if kind == "token" else (kind, state) for tokens, kind, state in nodes.rows()]
        found = api.sql(lake, f"select {STATISTICS} from head_stats {of_key} order by layer, head").rows()
        spectra = api.sql(
            lake,
            f"select fiedler, hfer, effective_support from head_diagnostics {of_key} order by layer, head",
        )
        spectra, expected = iter(spectra.to_dicts()), []
        for layer, slow in tiny.slow_layers(model, nodes["tokens"].to_list(), lead, pool).items():
            expected += [
                slow_statistics(*head, likeness) for head in zip(slow["raw"], slow["heads"], strict=True)
            ]
            if full:
                stored = [Lake(lake).attention(*key, layer, head=head) for head in range(1, 5)]
                np.testing.assert_allclose(stored, slow["heads"], atol=2e-5)
                np.testing.assert_allclose(
                    np.mean(stored, axis=0), Lake(lake).attention(*key, layer), atol=1e-6
                )
                for head in slow["heads"]:
                    assert next(spectra) == pytest.approx(
                        tiny.slow_diagnostics(head, slow["hidden"]), rel=2e-3, abs=1e-4
                    )
        np.testing.assert_allclose(np.array(found, float), expected, rtol=1e-4, atol=1e-5)
    assert keys


def capture(lake, model, style="digit", **options):
    done = api.ingest(lake, model=model, tokenizer=tiny.tokenizer(style), **ONE | options)
    api.compute(lake)
    return done


@pytest.mark.parametrize("kind", slow_except(tiny.ARCHITECTURES, "llama", "bloom"))
def test_a_prefixs_heads_equal_a_separate_pass(tmp_path, kind):
    """Among them are grouped queries, sliding windows, a soft cap, learned sinks and the general path."""
    model = tiny.model(kind)
    assert capture(tmp_path, model, family="period-4", lengths="7,13,44", heads="full").captures == 1
    assert_heads_are_eager(tmp_path, model)
    assert api.sql(tmp_path, "select distinct n from head_stats where duplicate is null").rows() == [(7,)]


@pytest.mark.slow
@pytest.mark.parametrize(("pool", "bos", "gini"), [("last", "none", False), ("mean", "always", True)])
def test_heads_pool_to_nodes_across_blocks_of_rows(tmp_path, pool, bos, gini):
    model, options = tiny.model(), {"pool": pool, "bos": bos, "gini": gini, "heads": "stats"}
    capture(tmp_path, model, "mixed", family="three-channel-lorenz", lengths=330, **options)
    assert_heads_are_eager(tmp_path, model, pool, () if bos == "none" else (0,), full=False)
    assert api.sql(tmp_path, "from head_diagnostics").is_empty()


@pytest.mark.parametrize("kind", slow_after(1, ["llama", "bloom"]))
def test_each_prompt_of_a_batch_has_its_own_alike_tokens(tmp_path, kind):
    model = tiny.model(kind)
    capture(tmp_path, model, prompt=["abcabcabcabc", "xyxyxyzzx", "0123456789"], realizations=3, heads="full")
    assert_heads_are_eager(tmp_path, model)


@pytest.mark.parametrize(
    ("targets", "known"),
    [
        ([0, 0, 1, 2, 3, 4], (True, True)),
        ([0, 0, 0, 0, 0, 0], (False, False)),
        ([0, 1, 1, 2, 3, 4], (True, False)),
    ],
    ids=["path", "star", "two pieces"],
)
def test_a_value_that_depends_on_the_choice_of_eigenvectors_is_null(targets, known):
    hidden = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
    layer = Layer(1, {HEAD_ATTENTION: np.eye(6, dtype=np.float32)[None, targets], HIDDEN: hidden})
    [row] = measures.head_diagnostics("cpu", layer)
    assert (row["hfer"] is not None, row["effective_support"] is not None) == known
    assert row["fiedler"] is not None


def test_a_row_that_the_general_path_loses_counts_in_no_entropy(tmp_path):
    capture(tmp_path, tiny.sinking("gpt_neo"), "three", family="period-2", lengths=12, heads="stats")
    query = "select sink_mass, duplicate, entropy, distance from head_stats where layer = 1 and head = 1"
    assert api.sql(tmp_path, query).row(0) == (1, 0, None, None)


@pytest.mark.slow
def test_heads_are_added_to_existing_keys_even_pruned_ones_and_cost_nothing_unless_asked(
    lake, clean, model, tmp_path
):
    def arrays():
        return set(zarr.open(lake / Lake(lake).capture(KEY).path).array_keys())

    plain = arrays()
    assert not any("head" in name for name in plain)
    api.prune(lake, family="period-2")
    for heads, new in (("stats", {"head_rows"}), ("full", {"head_rows", "head_attention"})):
        assert [api.ingest(lake, model=model, heads=heads, **lakes.SMALL).captures for _ in range(2)] == [
            5,
            0,
        ]
        assert (arrays() - plain, api.status(lake).pending_keys) == (new, 12)
        api.compute(lake)
    assert [api.ingest(lake, model=model, heads=h, **lakes.SMALL).captures for h in ("stats", "none")] == [
        0,
        0,
    ]
    lakes.assert_same_tables(lake, clean)
    lakes.build(tmp_path / "direct", model, heads="full")
    for view in ("head_stats", "head_diagnostics"):
        ours, theirs = (api.sql(each, f"from {view} order by all") for each in (lake, tmp_path / "direct"))
        assert ours.height == 12 * 2 * 4
        assert_frame_equal(ours, theirs)


def test_a_merge_brings_heads_to_a_capture_that_lacks_them(lake, model, tmp_path):
    lakes.build(tmp_path / "other", model, heads="full")
    api.merge(lake, tmp_path / "other")
    ours, theirs = (Lake(each).attention(*KEY, 2, head=3) for each in (lake, tmp_path / "other"))
    np.testing.assert_array_equal(ours, theirs)
    assert (api.sql(lake, "from head_stats").height, api.verify(lake).problems) == (96, ())


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["single", "half"])
def test_the_dry_run_gives_what_heads_cost(tmp_path, model, precision):
    options = {"model": model, "family": "logistic-3.9", "lengths": 400, "precision": precision} | ONE
    # The lake must exist, or each estimate would also hold its database.
    api.ingest(tmp_path / "lake", model=model, family="constant", lengths=2, precision=precision, **ONE)
    costs = {
        h: api.ingest(tmp_path / "lake", dry_run=True, heads=h, **options) for h in ("none", "stats", "full")
    }
    assert costs["none"].disk_bytes < costs["stats"].disk_bytes < costs["full"].disk_bytes / 3
    assert costs["full"].memory_bytes > costs["none"].memory_bytes + 4 * 4 * 400**2
    api.ingest(tmp_path / "lake", heads="full", **options)
    assert api.status(tmp_path / "lake").tensor_bytes == pytest.approx(costs["full"].disk_bytes, rel=0.1)
    [group] = [each for each in map(zarr.open, (tmp_path / "lake").rglob("*.zarr")) if "head_rows" in each]
    assert (group["head_attention"].chunks, group["head_rows"].dtype) == ((1, 1, 400, 400), np.float32)
    stored = Lake(tmp_path / "lake").attention("m", "logistic-3.9", 0, 400, 2, head=4)
    np.testing.assert_array_equal(stored, group["head_attention"][1, 3])
    np.testing.assert_allclose(stored.sum(axis=1), 1, atol=1e-3)


def test_a_head_that_is_not_there_is_refused_with_the_fix(lake, model):
    with pytest.raises(AttnlakeError, match="--heads full"):
        Lake(lake).attention(*KEY, 1, head=1)
    api.ingest(lake, model=model, heads="full", **lakes.SMALL)
    for head in (0, 5, -1):
        with pytest.raises(AttnlakeError, match="Choose from 1 to 4"):
            Lake(lake).attention(*KEY, 1, head=head)


@pytest.mark.parametrize("harm", slow_except(lakes.HARMS, "flipped"))
def test_damage_to_a_head_is_never_read_as_data(tmp_path, model, harm):
    api.ingest(tmp_path, model=model, heads="full", family="lorenz", lengths=20, **ONE)
    lakes.HARMS[harm](next(tmp_path.rglob("head_attention/c.*")))
    with pytest.raises(DamageError, match="head_attention"):
        Lake(tmp_path).attention("m", "lorenz", 0, 20, 1, head=2)


def test_layers_with_unequal_numbers_of_heads_are_refused_by_name(tmp_path):
    model = tiny.model(
        "laguna",
        num_attention_heads_per_layer=[4, 8],
        head_dim=8,
        mlp_layer_types=["dense"] * 2,
        **tiny.GROUPED,
    )
    with pytest.raises(AttnlakeError, match=r"layers of m differ in their number of heads \(4, 8\)"):
        capture(tmp_path, model, family="period-2", lengths=8, heads="stats")
    capture(tmp_path, model, family="period-2", lengths=8, heads="stats", layers=2)
    assert api.sql(tmp_path, "from head_stats").height == 8


def trace(attention, hidden):
    return {"trace": attention.trace(), "width": hidden.shape[1]}


def test_a_users_function_is_mapped_over_heads(lake, model, caplog):
    with pytest.raises(AttnlakeError, match=r"12 keys .* --heads full"):
        api.map_layers(lake, "traces", trace, heads=True)
    api.ingest(lake, model=model, heads="full", **lakes.SMALL | {"family": "logistic-3.9"})
    api.map_layers(lake, "traces", trace, heads=True, layers=2)
    assert "6 keys (period-2) have no per-head attention" in caplog.text
    api.compact(lake)
    rows = api.sql(
        lake,
        f"select head, trace, width from traces where (model, family, realization, n) = {KEY} order by head",
    )
    assert rows.rows() == [(h, Lake(lake).attention(*KEY, 2, head=h).trace(), 32) for h in range(1, 5)]
    assert rows["head"].dtype.is_integer()
    assert api.map_layers(lake, "traces", trace, heads=True, layers=2).graphs == 0
    with pytest.raises(AttnlakeError, match="another function") as refusal:
        api.map_layers(lake, "traces", trace, layers=2)
    with pytest.raises(AttnlakeError, match="another function"):
        api.map_layers(lake, "traces", trace, layers=2, version=str(refusal.value).split("'")[-2])
    with pytest.raises(AttnlakeError, match="'head', a column name that is taken"):
        api.map_layers(lake, "clash", lambda a, x: {"head": 1}, heads=True)
