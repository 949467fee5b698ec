"""What each edit does, against plain hooks on the stock model."""

import copy
from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from scipy.fft import dct

import tiny
from attnlake import api
from attnlake.ingest.edits import experiment, kinds, shortcuts
from attnlake.ingest.edits.site import _least_attended
from attnlake.ingest.model import surgery
from attnlake.ingest.model.network import Network
from attnlake.store import AttnlakeError, Lake
from tiers import slow_after, slow_except

N, HORIZON = 30, 6
CONTEXT = N - HORIZON
PROJECTIONS = ("o_proj", "attn.c_proj", "attention.dense", "attn.out_proj", "attention.out_proj")


class Bench:
    """One model's lake of one key, and the same edits by hand."""

    def __init__(self, folder, model, style="digit", **options):
        self.lake, self.model, self.stock = folder, model, copy.deepcopy(model)
        self.loaded = {"model": model, "tokenizer": tiny.tokenizer(style), "label": "m"}
        inputs = {} if "prompts" in options else {"family": "logistic-3.9", "realizations": 1, "lengths": N}
        api.ingest(folder, **self.loaded | (inputs if "series" not in options else {"lengths": N}) | options)
        self.groups = api.sql(folder, "select tokens from nodes order by node")["tokens"].to_list()
        self.ids = [0, *(token for group in self.groups for token in group)]
        self.nodes = np.array([-1, *(node for node, group in enumerate(self.groups) for _ in group)])
        self.blocks = Network.of(self.stock, "stock").blocks

    def run(self, edit, **options):
        api.intervene(self.lake, edit=edit, **self.loaded | {"horizon": HORIZON} | options)
        return api.sql(self.lake, "from effects order by edit, control, layer, scope")

    def logs(self, ids=None):
        with torch.no_grad():
            return (
                self.stock(torch.tensor([ids or self.ids]), use_cache=False)
                .logits[0]
                .double()
                .log_softmax(-1)
            )

    def by_hand(self, *hooks, scored=range(CONTEXT, N), counts=lambda node: node % 2 == 0):
        """`logprob_change` and `kl`. Each hook is a function that attaches it."""
        before = self.logs()
        with ExitStack() as undo:
            for hook in hooks:
                undo.enter_context(hook())
            after = self.logs()
        places = [place - 1 for place, node in enumerate(self.nodes) if node in scored]
        change = sum((after - before)[p, self.ids[p + 1]] for p in places if counts(self.nodes[p + 1]))
        kl = (before.exp() * (before - after)).sum(-1)[places].mean()
        return pytest.approx((float(change) / sum(map(counts, scored)), float(kl)), abs=2e-5, rel=1e-3)

    def start(self, scope):
        return int(np.sum(self.nodes < CONTEXT)) - 1 if scope == "scored" else 0

    def skip(self, layer, start=0):
        def hook(_, args, kwargs, output):
            states = output[0] if isinstance(output, tuple) else output
            states[:, start:] = (args[0] if args else kwargs["hidden_states"])[:, start:]

        return lambda: self.blocks[layer - 1].register_forward_hook(hook, with_kwargs=True)

    def head(self, layer, head, start=0):
        def hook(_, args):
            args[0][:, start:, 8 * (head - 1) : 8 * head] = 0

        [module] = [m for name, m in self.blocks[layer - 1].named_modules() if name.endswith(PROJECTIONS)]
        return lambda: module.register_forward_pre_hook(hook)


def values(row):
    return row["logprob_change"], row["kl"]


@pytest.mark.parametrize("kind", slow_except(tiny.ARCHITECTURES, "llama", "bloom"))
def test_skip_and_head_equal_plain_hooks(tmp_path, kind):
    bench = Bench(tmp_path, tiny.model(kind))
    for scope in ("all", "scored"):
        rows = bench.run("skip,head=3", scope=scope)
    for row in rows.to_dicts():
        start = bench.start(row["scope"])
        hook = (
            bench.skip(row["layer"], start) if row["edit"] == "skip" else bench.head(row["layer"], 3, start)
        )
        assert values(row) == bench.by_hand(hook), row
    assert rows.height == 2 * (len(bench.blocks) + 2)
    assert rows["kl"].min() > 1e-4


def test_a_head_is_silenced_before_a_model_mixes_its_heads_or_else_refused(tmp_path):
    """BitNet normalises over all its heads before their projection, and DiffLlama subtracts them in pairs."""
    bench = Bench(tmp_path / "bitnet", tiny.model("bitnet", **tiny.GROUPED))
    [row] = bench.run("head=2", at=1).to_dicts()
    norm, keep = bench.blocks[0].self_attn.attn_sub_norm, torch.arange(32) // 8 != 1
    assert values(row) == bench.by_hand(
        lambda: norm.register_forward_pre_hook(lambda _, args: args[0] * keep)
    )
    with pytest.raises(AttnlakeError, match=r"m \(diffllama\) cannot take head=2"):
        Bench(tmp_path / "diffllama", tiny.model("diffllama", **tiny.GROUPED)).run("head=2")


def least_attended(row, distance):
    """Drops the most attended key until equal weights on the rest are `distance` away, or one is left."""
    keys = row > 0
    while keys.sum() > 1 and (keys * row.sum() / keys.sum() - row).abs().sum() / 2 < distance:
        keys[(row * keys).argmax()] = False
    return keys


def slow_cut(bench, layer, is_cut, control, start, monkeypatch):
    """Rewrites the weights of one layer's eager attention a row at a time. Also gives the weight moved."""
    softmax, moved = torch.nn.functional.softmax, []

    def edited(logits, *args, **kwargs):
        weights = softmax(logits, *args, **kwargs)
        if weights.dim() < 4:
            return weights
        moved.clear()
        for head in weights[0]:
            for place in range(max(1, start), len(bench.ids)):
                row, back = head[place, 1 : place + 1], bench.nodes[place] - bench.nodes[1 : place + 1]
                cut, visible = torch.tensor(is_cut(back)), row > 0
                distance = row[cut].sum()
                if control == "none":
                    row[:] = row * ~cut * row.sum() / row[~cut].sum()
                else:
                    if control == "matched":
                        visible = least_attended(row, distance)
                    way = visible * row.sum() / visible.sum() - row
                    distance = min(distance, way.abs().sum() / 2)
                    row += way * distance / (way.abs().sum() / 2) if distance else 0
                moved.append(float(distance))
        return weights

    def attach():
        block, undo = bench.blocks[layer - 1], ExitStack()
        undo.enter_context(
            block.register_forward_pre_hook(
                lambda *_: monkeypatch.setattr("torch.nn.functional.softmax", edited)
            )
        )
        undo.enter_context(block.register_forward_hook(lambda *_: monkeypatch.undo()))
        return undo

    return attach, moved


@pytest.mark.parametrize("kind", slow_after(1, ["llama", "mistral", "gemma2", "gpt_oss", "gpt2"]))
def test_cuts_and_their_controls_equal_rewritten_weights(tmp_path, kind, monkeypatch):
    """Among them are windows shorter than the prompt, a soft cap and learned sinks."""
    bench = Bench(tmp_path, tiny.model(kind))
    cuts = {"keep-near=3": lambda back: back > 3, "cut-near=2": lambda back: (back >= 1) & (back <= 2)}
    for scope in ("all", "scored"):
        rows = bench.run(list(cuts), scope=scope)
    assert rows.height == 24
    for row in rows.to_dicts():
        hook, moved = slow_cut(
            bench, row["layer"], cuts[row["edit"]], row["control"], bench.start(row["scope"]), monkeypatch
        )
        assert values(row) == bench.by_hand(hook), row
        assert row["size"] == pytest.approx(np.mean(moved), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "pool"), [("llama", "last"), ("llama", "mean"), ("bloom", "last")])
def test_a_band_and_its_controls_are_taken_from_the_contexts_own_graph(tmp_path, kind, pool):
    bench = Bench(tmp_path, tiny.model(kind), pool=pool)
    rows = bench.run("band=0:0.4", at=2)
    context = tiny.slow_layers(bench.stock, bench.groups[:CONTEXT], pool=pool)[2]
    weights, hidden = (context["attention"] + context["attention"].T) / 2, context["hidden"]
    basis = np.linalg.eigh(np.diag(weights.sum(1)) - weights)[1]
    bases = {
        "none": basis,
        "permuted": basis[np.random.default_rng(0).permutation(CONTEXT)],
        "positional": dct(np.eye(CONTEXT), norm="ortho", axis=0).T,
    }
    deltas = {name: each[:, 1:10] @ each[:, 1:10].T @ hidden for name, each in bases.items()}
    size = np.linalg.norm(deltas["none"])
    for row in rows.to_dicts():
        delta = torch.tensor(deltas[row["control"]] * size / np.linalg.norm(deltas[row["control"]])).float()

        def take(_, args, delta=delta):
            for node in range(CONTEXT):
                places = np.flatnonzero(bench.nodes == node)
                args[0][0, places if pool == "mean" else places[-1]] -= delta[node]

        assert values(row) == bench.by_hand(lambda: bench.blocks[1].register_forward_pre_hook(take))
        assert row["size"] == pytest.approx(size / np.linalg.norm(hidden), rel=1e-4)
    assert rows["control"].to_list() == list(bases)


@pytest.mark.parametrize("pool", ["last", "mean"])
def test_after_a_band_edit_the_band_holds_no_energy(tmp_path, pool):
    bench, entered = Bench(tmp_path, tiny.model(), pool=pool), []
    bench.model.model.layers[1].input_layernorm.register_forward_pre_hook(
        lambda _, args: entered.append(args[0][0])
    )
    bench.run("band=0.5:1", at=2, controls=False)
    key = ("m", "logistic-3.9", 0, N, 2)
    attention, before = (
        Lake(tmp_path).attention(*key)[:CONTEXT, :CONTEXT],
        Lake(tmp_path).hidden(*key)[:CONTEXT],
    )
    weights = (attention + attention.T).astype(float) / 2
    basis = np.linalg.eigh(np.diag(weights.sum(1)) - weights)[1]
    tokens = [entered[-1][bench.nodes == node].numpy() for node in range(CONTEXT)]
    after = np.array([own.mean(0) if pool == "mean" else own[-1] for own in tokens])
    energies, former = (np.square(basis.T @ states).sum(1) for states in (after, before))
    assert energies[12:].sum() < 1e-8 * former[12:].sum()
    np.testing.assert_allclose(energies[:12], former[:12], rtol=1e-3)


def test_an_edit_of_nothing_has_no_effect(tmp_path):
    bench = Bench(tmp_path, tiny.model())
    bench.run("band=0.3:0.3,band=0:0.04", forecast=True)
    for scope in ("all", "scored"):
        rows = bench.run(f"keep-near={N},cut-near=0", scope=scope)
    assert rows.height == 12 + 24
    assert rows.select(pl.col("logprob_change", "kl", "error_change").abs().max()).row(0) == pytest.approx(
        (0, 0, 0), abs=1e-5
    )
    assert rows["size"].max() == 0


def test_changing_a_scored_node_changes_no_prediction_before_it(tmp_path, monkeypatch):
    seen, stock = [], experiment.Experiment._log_probabilities
    monkeypatch.setattr(
        experiment.Experiment, "_log_probabilities", lambda *a: seen[-1].append(stock(*a)) or seen[-1][-1]
    )
    series = np.array([0, 9, 3, 7, 1, 8, 2, 2, 6, 4, 9, 1, 5, 3, 7.0])
    for changed in (3, 8):
        series[13] = changed  # The second scored number. Its first token is the fifth that is scored.
        seen.append([])
        bench = Bench(tmp_path / str(changed), tiny.model(), series=series, name="mine")
        bench.run("skip,head=1,band=0:0.5,band=0.5:1,keep-near=2,cut-near=2")
    ours, theirs = map(torch.stack, seen)
    assert len(ours) == 1 + 2 * 14
    torch.testing.assert_close(ours[:, :5], theirs[:, :5], rtol=0, atol=1e-5)
    assert (ours[:, 5] - theirs[:, 5]).abs().amax(-1).min() > 1e-2


@pytest.mark.parametrize("together", [False, True])
def test_a_controls_size_is_its_edits_unless_it_reached_uniform_weights(tmp_path, together, monkeypatch):
    sites, stock = {}, kinds.CutNear.apply

    def apply(edit, site):
        sites[edit.control, site.layer] = site
        return stock(edit, site)

    monkeypatch.setattr(kinds.CutNear, "apply", apply)
    rows = Bench(tmp_path, tiny.model(initializer_range=0.4)).run(
        "band=0.5:1,cut-near=1,keep-near=0", together=together
    )
    bands = rows.filter(edit="band=0.5:1").group_by("layer").agg(pl.max("size") - pl.min("size"), pl.len())
    assert (bands["size"].max() < 1e-12, set(bands["len"])) == (True, {3})
    moved = {place: torch.cat([each.flatten() for each in site.sizes]) for place, site in sites.items()}
    for layer in (1, 2):
        ours, control = moved[None, layer], moved["uniform", layer]
        assert (control <= ours).all()
        assert 0.8 < (control == ours).float().mean() < 1
    sizes = dict(rows.filter(edit="keep-near=0").group_by("control").agg(pl.mean("size")).rows())
    assert 0.3 < sizes["uniform"] < sizes["none"]


def test_a_cut_is_judged_only_against_a_control_of_its_own_size(tmp_path, monkeypatch):
    moved, stock = [], surgery.reweighing

    def watched(block, reweigh):
        def measured(logits, weights, *place):
            changed = reweigh(logits, weights, *place)
            assert changed.min() > -1e-6
            torch.testing.assert_close(changed.sum(-1), weights.sum(-1))
            moved[-1].append((changed - weights).abs().sum(-1).flatten() / 2)
            return changed

        moved.append([])
        return stock(block, measured)

    monkeypatch.setattr(surgery, "reweighing", watched)
    Bench(tmp_path, tiny.model()).run("keep-near=1", at=2)
    of_edit, matched, uniform = map(torch.cat, moved)
    torch.testing.assert_close(matched, of_edit, rtol=0, atol=1e-5)
    assert uniform.mean() < 0.8 * of_edit.mean()
    query = "select size_ratio, kl_difference_mean is not null from effect_summary order by control"
    ratio = float(uniform.mean() / of_edit.mean())
    assert api.sql(tmp_path, query).rows() == [
        (pytest.approx(1), True),
        (None, False),
        (pytest.approx(ratio, rel=1e-4), False),
    ]
    chart = api.chart(tmp_path, "effects").to_json()
    panels = ("Size of the edit", "Size of uniform", "The edit minus matched", "The edit minus uniform")
    assert [panel in chart for panel in panels] == [True, True, True, False]


def test_rounding_does_not_choose_the_keys_of_a_matched_control():
    """Each cut keeps the three least attended keys, so equal weights on them are exactly far enough."""
    logits = torch.randn(1, 1, 500, 12, generator=torch.Generator().manual_seed(0)).sort().values
    logits[..., 3:] += 2
    weights, is_kept = logits.softmax(-1), torch.arange(12) < 3
    moved = (weights * ~is_kept).sum(-1, keepdim=True)
    assert (_least_attended(logits, weights, torch.ones_like(is_kept), moved) == is_kept).all()


def test_together_is_one_run_with_every_layer_edited(tmp_path):
    bench = Bench(tmp_path, tiny.model(num_hidden_layers=4))
    bench.run("skip", at="2,4", together=True)
    bench.run("skip", at="2,3", together=True)
    rows = bench.run("head=all", at="2:3", together=True)
    assert rows["layer"].null_count() == rows.height == 6
    for row in rows.to_dicts():
        head = None if row["edit"] == "skip" else int(row["edit"].removeprefix("head="))
        hooks = [bench.head(layer, head) if head else bench.skip(layer) for layer in row["layers"]]
        assert values(row) == bench.by_hand(*hooks)


@pytest.mark.slow
@pytest.mark.parametrize(("style", "horizon"), slow_after(1, [("digit", 6), ("three", 6), ("mixed", 5)]))
def test_the_forecast_error_changes_as_plain_passes_say(tmp_path, style, horizon):
    bench, t = Bench(tmp_path, tiny.model(), style, forecast=(N - horizon + 1) // 2), (N - horizon + 1) // 2
    tokenizer, context = bench.loaded["tokenizer"], bench.ids[: int(np.sum(bench.nodes < 2 * t))]
    numbers = [tiny.token_groups(tokenizer, [0, value], 3)[2] for value in range(1000)]
    target, unedited = api.sql(tmp_path, "select target, error from extrapolation").row(0)

    def error():
        logs = {
            prefix: bench.logs([*context, *prefix])[-1]
            for prefix in {tuple(n[:d]) for n in numbers for d in range(len(n))}
        }
        totals = torch.stack([sum(logs[tuple(n[:d])][n[d]] for d in range(len(n))) for n in numbers])
        return abs(float(totals.softmax(0) @ torch.arange(1000.0).double()) - target) / 900

    assert bench.run("skip", at=1, horizon=horizon)["error_change"].to_list() == [None]
    for scope in ("all", "scored"):
        rows = bench.run("skip", at=1, horizon=horizon, forecast=True, scope=scope)
    for row in rows.to_dicts():
        start = int(np.sum(bench.nodes < N - horizon)) - 1 if row["scope"] == "scored" else 0
        with bench.skip(1, start)():
            assert row["error_change"] == pytest.approx(error() - unedited, abs=1e-6)
    assert (rows.height, rows["error_change"].abs().min() > 1e-5) == (2, True)
    assert api.intervene(tmp_path, edit="skip", at=1, horizon=horizon, **bench.loaded).passes == 0


def test_a_bands_forecast_is_the_edited_distribution_of_the_next_state(tmp_path):
    """With a horizon of one state of one token, the pass and the forecast see the same logits."""
    bench, logits = Bench(tmp_path, tiny.model(), "three", forecast=N // 2 - 1), []
    bench.model.lm_head.register_forward_hook(lambda _, __, output: logits.append(output[0]))
    [change] = bench.run("band=0.5:1", at=2, horizon=2, forecast=True, controls=False)["error_change"]
    edited = next(each for each in reversed(logits) if len(each) == 2)[0]
    tokens = [bench.loaded["tokenizer"].convert_tokens_to_ids(f"{value:03d}") for value in range(1000)]
    target, unedited = api.sql(tmp_path, "select target, error from extrapolation").row(0)
    expected = float(edited[tokens].double().softmax(0) @ torch.arange(1000.0).double())
    assert change == pytest.approx(abs(expected - target) / 900 - unedited, abs=1e-6)
    assert abs(change) > 1e-4


def test_a_prompts_response_is_scored_unless_a_horizon_is_given(tmp_path):
    prompts = pl.DataFrame({"text": ["Is it so?"], "answer": ["Surely."]})
    bench = Bench(tmp_path, tiny.model(), prompts=prompts, response="answer")
    first = api.sql(tmp_path, "select min(node) - 1 from nodes where part = 'response'").item()
    n = len(bench.groups)
    bench.run("skip", at=2, horizon=None)
    bench.run("skip", at=2, horizon=n - first)
    rows = bench.run("skip", at=2, horizon=3).sort("horizon")
    assert rows.select("horizon", "scored_nodes").rows() == [
        (None, n - first),
        (3, 3),
        (n - first, n - first),
    ]
    for row in rows.to_dicts():
        scored = range(n - row["scored_nodes"], n)
        assert values(row) == bench.by_hand(bench.skip(2), scored=scored, counts=lambda _: True)
    assert api.sql(tmp_path, "select n, realizations from effect_summary").rows() == [(None, 1)] * 3


def test_layers_below_an_edit_and_the_context_are_not_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(shortcuts, "_MOST_ROWS", 1)  # As for a long prompt.
    bench, tokens = Bench(tmp_path, tiny.model(num_hidden_layers=3)), {1: [], 2: [], 3: []}
    for layer, block in enumerate(bench.model.model.layers, 1):
        stock = block.mlp.forward  # Not a hook, under which nothing is cached.
        monkeypatch.setattr(
            block.mlp, "forward", lambda x, own=tokens[layer], f=stock: own.append(x.shape[1]) or f(x)
        )

    def passes(**options):
        for own in tokens.values():
            own.clear()
        bench.run("head=all", **options)
        return {
            layer: (own.count(len(bench.ids)), own.count(2 * HORIZON + 1)) for layer, own in tokens.items()
        }

    assert passes() == {1: (1 + 4, 0), 2: (1 + 8, 0), 3: (1 + 12, 0)}
    # The cache is first checked against one whole pass: alone, and with none, one and two layers replayed.
    assert passes(scope="scored") == {1: (1, 2 + 1 + 4), 2: (1, 3 + 1 + 8), 3: (1, 4 + 1 + 12)}


def test_a_model_whose_layers_share_more_than_states_is_run_whole(tmp_path, caplog):
    class Remembering(type(tiny.model().model.layers[0])):
        shared = []  # noqa: RUF012

        def forward(self, states, **inputs):
            if self.self_attn.layer_idx == 0:
                self.shared.append(states)
                return super().forward(states, **inputs)
            return super().forward(states + self.shared.pop(), **inputs)

    model = tiny.model()
    for block in model.model.layers:
        block.__class__ = Remembering
    bench = Bench(tmp_path, model)
    [row] = bench.run("head=2", at=2).to_dicts()
    assert values(row) == bench.by_hand(bench.head(2, 2))
    assert "is run whole for each edit" in caplog.text


def test_a_model_whose_prefixes_depend_on_the_length_gets_no_cache(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    bench = Bench(tmp_path, tiny.model(max_position_embeddings=41, rope_parameters=rope))
    [row] = bench.run("skip", at=2, scope="scored").to_dicts()
    assert values(row) == bench.by_hand(bench.skip(2, bench.start("scored")))


@pytest.mark.parametrize("kind", ["bloom", "gpt_neo"])
def test_a_cut_on_the_general_path_is_refused_by_name_before_any_row(tmp_path, kind):
    bench = Bench(tmp_path, tiny.model(kind))
    with pytest.raises(AttnlakeError, match=rf"m \({kind}\) cannot take keep-near=2"):
        bench.run("skip,keep-near=2")
    assert api.sql(tmp_path, "from effects").is_empty()


def test_a_projection_that_is_never_called_is_refused_by_name(tmp_path):
    bench = Bench(tmp_path, tiny.model("bloom", pretraining_tp=2, slow_but_exact=True))
    with pytest.raises(AttnlakeError, match=r"m \(bloom\) cannot take head=1: it does not call"):
        bench.run("head=1")


@pytest.mark.slow
def test_a_loaded_model_is_handed_back_unchanged_even_after_a_failure(tmp_path):
    model = tiny.model(attention_dropout=0.5).train()
    model.set_attn_implementation("sdpa")
    bench = Bench(tmp_path / "lake", model)
    attributes = [set(vars(module)) for module in model.modules()]

    def stop(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench.run("skip,head=1,band=0:1,cut-near=1", progress=stop)
    rows = bench.run("skip,head=1,band=0:1,cut-near=1", forecast=True)
    assert [set(vars(module)) for module in model.modules()] == attributes
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert (model.config._attn_implementation, all(m.training for m in model.modules())) == ("sdpa", True)
    assert all(
        torch.equal(value, bench.stock.state_dict()[name]) for name, value in model.state_dict().items()
    )
    other = Bench(tmp_path / "other", tiny.model()).run("skip,head=1,band=0:1,cut-near=1", forecast=True)
    assert_frame_equal(rows, other)
