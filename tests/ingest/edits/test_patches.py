"""What each patch does, against plain hooks on the stock model."""

import copy
from contextlib import ExitStack, contextmanager
from unittest import mock

import polars as pl
import pytest
import torch

import tiny
from attnlake import api
from attnlake.ingest.edits import shortcuts
from attnlake.ingest.model.network import Network
from attnlake.store import AttnlakeError
from tiers import slow_except

# The tiny tokenizer has a token for each character, so the prompts end with the line break before the answer.
# The first two swap their prompts, and the third is longer than a window of 9 before it differs.
ROWS = [
    {"clean": "a=1;b=2;a=\n", "corrupted": "a=1;b=2;b=\n", "right": "1", "wrong": "2"},
    {"clean": "a=1;b=2;b=\n", "corrupted": "a=1;b=2;a=\n", "right": "2", "wrong": "1"},
    {"clean": "x=7;y=4;z=5;y is\n", "corrupted": "x=7;y=4;z=5;x is\n", "right": "4", "wrong": "7"},
]
PATCH = {"family": "p:corrupted", "donor": "p:clean", "answers": "right,wrong"}
PATCHES = ["patch-residual", "patch-attention", "patch-mlp", "patch-head=3", "patch-pattern=3"]
PROJECTIONS = ("o_proj", "attn.c_proj", "attention.dense", "attn.out_proj", "attention.out_proj")
MLP_ENDS = ("mlp.down_proj", "mlp.c_proj", "dense_4h_to_h", "fc2", "fc_out", "feed_forward.w2")
GENERAL_PATH = ("bloom", "gpt_neo", "gptj", "falcon")


class Bench:
    """One model's lake of pairs, and the same patches by hand."""

    def __init__(self, folder, model, rows=ROWS, tokenizer=None, **options):
        self.lake, self.model, self.stock = folder, model, copy.deepcopy(model)
        self.tokenizer = tokenizer or tiny.tokenizer()
        self.loaded = {"model": model, "tokenizer": self.tokenizer, "label": "m"}
        inputs = {"prompts": rows, "column": "clean,corrupted", "name": "p"} if rows else {}
        api.ingest(folder, **self.loaded | inputs | options)
        self.blocks = Network.of(self.stock, "stock").blocks

    def run(self, edit, **options):
        api.intervene(self.lake, edit=edit, **self.loaded | PATCH | options)
        return api.sql(self.lake, "from effects order by all")

    def ids(self, text):
        return [0, *self.tokenizer(text)["input_ids"]]

    def logs(self, ids, *hooks):
        with torch.no_grad(), ExitStack() as undo:
            for hook in hooks:
                undo.enter_context(hook)
            return self.stock(torch.tensor([ids]), use_cache=False).logits[0].double().log_softmax(-1)

    @contextmanager
    def touching(self, edit, layer, touch):
        """Hand `touch` the values that an edit replaces, as a view of the shape (token, ...)."""
        block, (name, _, head) = self.blocks[layer - 1], edit.partition("=")

        def module(endings):
            return next((m for name, m in block.named_modules() if name.endswith(endings)), None) or block.mlp

        def touch_output(_, __, output):
            states = output[0] if isinstance(output, tuple) else output
            touch(states.view(-1, states.shape[-1]))

        if name == "patch-residual":
            hook = block.register_forward_pre_hook(lambda _, args: touch(args[0][0]))
        elif name in ("patch-attention", "patch-mlp"):
            hook = module(MLP_ENDS if name == "patch-mlp" else PROJECTIONS).register_forward_hook(
                touch_output
            )
        elif name == "patch-pattern":
            hook = touching_weights(block, lambda weights: touch(weights[0, int(head) - 1]))
        else:
            features = slice(8 * int(head) - 8, 8 * int(head))
            hook = module(PROJECTIONS).register_forward_pre_hook(
                lambda _, args: touch(args[0][0, :, features])
            )
        with hook:
            yield

    def recorded(self, edit, layer, ids):
        found = []
        self.logs(ids, self.touching(edit, layer, lambda values: found.append(values.clone())))
        return found[0]

    def patch(self, edit, layer, donor, places=slice(1, None)):
        theirs = self.recorded(edit, layer, donor)
        return self.touching(edit, layer, lambda values: values.__setitem__(places, theirs[places]))

    def fill(self, edit, layer, value, places):
        return self.touching(edit, layer, lambda values: values.__setitem__(places, value))

    @contextmanager
    def skip(self, layer, place):
        def hook(_, args, output):
            output[:, place] = args[0][:, place]

        with self.blocks[layer - 1].register_forward_hook(hook):
            yield

    def measures(self, record, *hooks):
        """`logit_diff`, its change, `logprob_change` and `kl`."""
        ids, (right, wrong) = self.ids(record["corrupted"]), self.answers(record)
        before, after = self.logs(ids)[-1], self.logs(ids, *hooks)[-1]
        change, kl = after - before, (before.exp() * (before - after)).sum()
        found = after[right] - after[wrong], change[right] - change[wrong], change[right], kl
        return pytest.approx(tuple(map(float, found)), abs=2e-5, rel=1e-4)

    def answers(self, record):
        return [self.ids(record[name])[1] for name in ("right", "wrong")]

    def logit_diff(self, record, column):
        logs, (right, wrong) = self.logs(self.ids(record[column]))[-1], self.answers(record)
        return float(logs[right] - logs[wrong])


@contextmanager
def touching_weights(block, touch):
    softmax, inside = torch.nn.functional.softmax, []

    def watched(*args, **kwargs):
        weights = softmax(*args, **kwargs)
        if inside and weights.dim() == 4:
            touch(weights)
        return weights

    with (
        mock.patch("torch.nn.functional.softmax", watched),
        block.register_forward_pre_hook(lambda *_: inside.append(True)),
        block.register_forward_hook(lambda *_: inside.clear()),
    ):
        yield


def measures(row):
    return row["logit_diff"], row["logit_diff_change"], row["logprob_change"], row["kl"]


def patches_for(kind):
    return [edit for edit in PATCHES if kind not in GENERAL_PATH or "pattern" not in edit]


@pytest.mark.parametrize("kind", slow_except(tiny.ARCHITECTURES, "llama"))
def test_patches_equal_plain_hooks(tmp_path, kind):
    bench = Bench(tmp_path, tiny.model(kind))
    bench.run(patches_for(kind))
    rows = bench.run(patches_for(kind), nodes="14,17", realization=2)
    for row in rows.to_dicts():
        record, places = ROWS[row["realization"]], slice(1, None) if row["nodes"] == "all" else [14, 17]
        patch = bench.patch(row["edit"], row["layer"], bench.ids(record["clean"]), places)
        assert measures(row) == bench.measures(record, patch), row
        assert row["donor_logit_diff"] == pytest.approx(bench.logit_diff(record, "clean"), abs=2e-5)
    assert rows.height == 4 * (2 * len(bench.blocks) + 2 * (len(patches_for(kind)) - 2))
    assert rows.group_by("edit").agg(pl.max("kl"))["kl"].min() > 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_the_same_prompt_changes_nothing_and_the_first_residual_restores_all(tmp_path, kind):
    bench = Bench(tmp_path, tiny.model(kind), ROWS[1:])
    same = bench.run(patches_for(kind), donor="p:corrupted")
    assert same.select(pl.col("logit_diff_change", "kl").abs().max()).row(0) == pytest.approx(
        (0, 0), abs=2e-5
    )
    bench.run("patch-residual", at=1)
    query = "select distinct donor, restored from effect_summary order by donor"
    assert api.sql(tmp_path, query).rows() == [("p:clean", pytest.approx(1, abs=1e-4)), ("p:corrupted", None)]


@pytest.mark.slow
def test_restored_is_a_ratio_of_means_over_prompts_of_any_length(tmp_path):
    bench = Bench(tmp_path, tiny.model())
    rows = bench.run("patch-head=2", at=2, nodes="last")
    unedited, donor = (
        sum(bench.logit_diff(row, column) for row in ROWS) for column in ("corrupted", "clean")
    )
    restored = (rows["logit_diff"].sum() - unedited) / (donor - unedited)
    summary = api.sql(
        tmp_path, "select n, node, nodes, realizations, head_name, restored from effect_summary"
    )
    assert summary.rows() == [(None, None, "last", 3, "L1H1", pytest.approx(restored, rel=1e-3))]
    assert rows["node"].to_list() == [11, 11, 17]


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["patch-residual", "head=2", "skip"])
def test_each_node_is_edited_alone(tmp_path, edit):
    bench, record = Bench(tmp_path, tiny.model(), ROWS[:1]), ROWS[0]
    rows = bench.run(edit, nodes="each", donor="p:clean" if "patch" in edit else None)
    for row in rows.to_dicts():
        layer, node = row["layer"], row["node"]
        if edit == "skip":
            hook = bench.skip(layer, node)
        elif edit == "head=2":
            hook = bench.fill(edit, layer, 0, node)
        else:
            hook = bench.patch(edit, layer, bench.ids(record["clean"]), node)
        assert measures(row) == bench.measures(record, hook), row
    assert sorted(rows.select("layer", "node").rows()) == [(i, j) for i in (1, 2) for j in range(1, 12)]


@pytest.mark.slow
def test_cuts_and_bands_take_answers_and_cuts_take_nodes(tmp_path):
    bench = Bench(tmp_path, tiny.model(), ROWS[:1])
    [row] = bench.run("keep-near=0", at=1, nodes=9, donor=None, controls=False).to_dicts()

    def cut(weights):
        weights[0, :, 9, 9], weights[0, :, 9, 1:9] = weights[0, :, 9, 1:].sum(-1), 0

    assert measures(row) == bench.measures(ROWS[0], touching_weights(bench.blocks[0], cut))
    changes = dict(
        bench.run("band=0.5:1", at=2, donor=None).filter(layer=2)["control", "logit_diff_change"].rows()
    )
    query = "select logit_diff_difference_mean from effect_summary where control = 'permuted'"
    assert api.sql(tmp_path, query).item() == pytest.approx(changes["none"] - changes["permuted"])
    assert abs(changes["none"]) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["head", "patch-head", "patch-pattern"])
def test_a_set_of_heads_is_one_edit_in_either_spelling(tmp_path, name):
    bench, donor = (
        Bench(tmp_path, tiny.model(num_hidden_layers=3), ROWS[:1]),
        None if name == "head" else "p:clean",
    )
    bench.run(f"{name}=L0H3+L2H0+L0H1,{name}=l1h2,{name}=L1H0+L1H1", donor=donor)
    bench.run(f"{name}=4+1", at="2,3", together=True, donor=donor)
    rows = bench.run(f"{name}=3,{name}=1+2", at=2, donor=donor).filter(control="none")
    assert sorted(rows.select(pl.col("edit").str.strip_prefix(name), "layer", "head_name").rows()) == [
        ("=1+2", 2, "L1H0+L1H1"),
        ("=3", 2, "L1H2"),
        ("=4+1", None, "L1H0+L1H3+L2H0+L2H3"),
        ("=L0H3+L2H0+L0H1", None, "L0H3+L2H0+L0H1"),
        ("=L1H0+L1H1", 2, "L1H0+L1H1"),
    ]
    for row in rows.to_dicts():
        heads = [(f"{name}={int(head[3]) + 1}", int(head[1]) + 1) for head in row["head_name"].split("+")]
        hooks = [
            bench.patch(*head, bench.ids(ROWS[0]["clean"])) if donor else bench.fill(*head, 0, slice(None))
            for head in heads
        ]
        assert measures(row) == bench.measures(ROWS[0], *hooks), row


@pytest.mark.parametrize("name", ["patch-pattern", "patch-head"])
def test_the_control_of_a_set_edits_as_many_other_heads_in_its_layers(tmp_path, name):
    bench = Bench(tmp_path, tiny.model(num_hidden_layers=3, initializer_range=0.3))
    rows = bench.run(f"{name}=L0H0+L0H3+L1H1,{name}=L0H0+L0H1+L0H2").filter(control="random")
    assert set(rows["edit"]) == {f"{name}=L0H0+L0H3+L1H1"}  # The second set leaves too few other heads.

    def by_hand(record, head_of_layer_2):
        heads = (2, 1), (3, 1), (head_of_layer_2, 2)
        donor = bench.ids(record["clean"])
        return bench.measures(record, *(bench.patch(f"{name}={head}", layer, donor) for head, layer in heads))

    drawn = [
        [head for head in (1, 2, 3, 4) if measures(row) == by_hand(record, head)]
        for row, record in zip(rows.to_dicts(), ROWS, strict=True)
    ]
    assert all(heads in ([1], [3], [4]) for heads in drawn)
    assert len(set(map(tuple, drawn))) > 1
    query = "select kl_mean, kl_difference_mean from effect_summary where layer is null order by control"
    (of_edit, _), (of_control, difference) = api.sql(tmp_path, query).rows()
    assert difference == pytest.approx(of_edit - of_control)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_mean_head_takes_the_mean_over_the_nodes_of_the_chosen_keys(tmp_path, kind):
    records = [*ROWS, ROWS[2]]  # A prompt that is there twice counts twice.
    bench = Bench(tmp_path, tiny.model(kind), records)
    bench.run("mean-head=2", shard="0/2")
    bench.run("mean-head=2", shard="1/2")
    bench.run("mean-head=2", realization="0,2")
    rows = bench.run("mean-head=2", donor=None)
    sets = {"realizations 0:3 at n = 11,17": records, "realizations 0,2 at n = 11,17": records[::2]}
    for row in rows.to_dicts():
        prompts = [bench.ids(record[row["donor"][2:]]) for record in sets[row["mean_over"]]]
        mean = torch.cat([bench.recorded("head=2", row["layer"], ids)[1:] for ids in prompts]).mean(0)
        hook = bench.fill("head=2", row["layer"], mean, slice(1, None))
        assert measures(row) == bench.measures(records[row["realization"]], hook), row
    query = "select donor, realizations, restored from effect_summary where layer = 1 order by all"
    assert api.sql(tmp_path, query).rows() == [
        ("p:clean", 2, None),
        ("p:clean", 4, None),
        ("p:corrupted", 4, None),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama", "mistral"])
@pytest.mark.parametrize("scope", ["all", "scored"])
def test_patches_between_number_families_are_scored_on_the_horizon(tmp_path, kind, scope):
    bench = Bench(tmp_path, tiny.model(kind), None, family="lorenz,period-4", realizations=1, lengths="20,24")
    rows = bench.run(PATCHES, family="lorenz", donor="period-4", answers=None, horizon=4, scope=scope)
    for row in rows.to_dicts():
        query = f"select flatten(list(tokens order by node)) from nodes where n = {row['n']} group by family"
        ids, donor = ([0, *tokens] for tokens in api.sql(tmp_path, f"{query} order by family").to_series())
        edited = slice(1 if scope == "all" else -9, None)
        before = bench.logs(ids)[-9:-1]
        after = bench.logs(ids, bench.patch(row["edit"], row["layer"], donor, edited))[-9:-1]
        changes = (after - before)[range(8), ids[-8:]].view(2, 4)[:, :3]  # Two numbers, without their commas.
        expected = float(changes.sum() / 2), float((before.exp() * (before - after)).sum(-1).mean())
        assert (row["logprob_change"], row["kl"]) == pytest.approx(expected, abs=2e-5, rel=1e-4), row
    assert (rows.height, rows["logit_diff"].null_count()) == (20, 20)


@pytest.mark.slow
def test_answers_are_measured_before_a_response_and_joined_as_one_would_be(tmp_path):
    """The responses differ in length. After the usual joiner, the first tokens are ` t` and a space."""
    record = {"clean": "a or b:", "corrupted": "c or b:", "right": "to", "wrong": "x", "said": " no"}
    bench = Bench(tmp_path, tiny.model(), [record], response="said")
    other = {"prompts": [record | {"said": "Perhaps so."}], "column": "clean", "response": "said"}
    api.ingest(tmp_path, name="longer", **other | bench.loaded)
    [row] = bench.run("patch-mlp", at=1, donor="longer").to_dicts()
    joined = record | {"right": " to", "wrong": " x"}
    assert measures(row) == bench.measures(joined, bench.patch("patch-mlp", 1, bench.ids(record["clean"])))
    with pytest.raises(AttnlakeError, match="it has 19 nodes, and the prompt has 10"):
        bench.run("patch-mlp", donor="longer", answers=None)
    bench = Bench(tmp_path / "own", tiny.model(), [record | {"said": "no"}], response="said", joiner="")
    [row] = bench.run("patch-mlp", at=1).to_dicts()
    assert measures(row) == bench.measures(record, bench.patch("patch-mlp", 1, bench.ids(record["clean"])))


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [[], [("user", "Hi"), ("assistant", "Yes?")]])
def test_a_chats_answers_open_the_assistants_next_turn(tmp_path, earlier):
    def chat(text):
        return [{"role": role, "content": content} for role, content in [*earlier, ("user", text)]]

    tokenizer = tiny.chat_tokenizer()
    record = {"clean": chat("1 or 2"), "corrupted": chat("2 or 1"), "options": ["A", "B"]}
    bench = Bench(tmp_path, tiny.model(), [record], tokenizer)
    [row] = bench.run("patch-head=1", at=2, answers="options.1,options.0").to_dicts()
    texts = {
        name: tokenizer.apply_chat_template(record[name], tokenize=False, add_generation_prompt=True)[3:]
        for name in ("clean", "corrupted")
    }
    patch = bench.patch("patch-head=1", 2, bench.ids(texts["clean"]))
    assert measures(row) == bench.measures(texts | {"right": "B", "wrong": "A"}, patch)


@pytest.mark.slow
def test_a_sweep_runs_no_layer_below_an_edit_and_no_token_before_the_difference(tmp_path, monkeypatch):
    bench, shapes = Bench(tmp_path, tiny.model(num_hidden_layers=3), ROWS[2:]), {1: [], 2: [], 3: []}
    for layer, block in enumerate(bench.model.model.layers, 1):
        stock = block.input_layernorm.forward  # Not a hook, under which no shortcut is taken.
        monkeypatch.setattr(
            block.input_layernorm,
            "forward",
            lambda x, own=shapes[layer], f=stock: own.append(x.shape[:2]) or f(x),
        )
    bench.run("patch-head=all")
    # The donor's pass, and then one batch of the 5 tokens from the difference on.
    assert {layer: own[-2:] for layer, own in shapes.items()} == {
        layer: [(1, 18), (1 + 4 * layer, 5)] for layer in shapes
    }


@pytest.mark.slow
def test_a_sweep_too_large_for_one_batch_equals_plain_hooks(tmp_path, monkeypatch):
    monkeypatch.setattr(shortcuts, "_MOST_ROWS", 7)
    bench = Bench(tmp_path, tiny.model("gpt2", num_hidden_layers=3), ROWS[2:])
    rows = bench.run("patch-head=all,patch-pattern=all,patch-mlp")
    for row in rows.to_dicts():
        patch = bench.patch(row["edit"], row["layer"], bench.ids(ROWS[2]["clean"]))
        assert measures(row) == bench.measures(ROWS[2], patch), row
    assert rows.height == 27


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mixed", "note"),
    [
        (lambda states: states + states.mean(0), "runs one edit at a time"),
        (lambda states: states + states.cumsum(1) / 9, "reads the context again"),
    ],
    ids=["rows", "tokens"],
)
def test_a_shortcut_that_gives_other_numbers_is_not_taken(tmp_path, caplog, mixed, note):
    class Mixing(type(tiny.model().model.layers[0])):
        def forward(self, states, **inputs):
            return super().forward(mixed(states), **inputs)

    model = tiny.model()
    model.model.layers[1].__class__ = Mixing
    bench = Bench(tmp_path, model, ROWS[:1])
    with caplog.at_level("INFO", "attnlake"):
        rows = bench.run("patch-head=all")
    for row in rows.to_dicts():
        patch = bench.patch(row["edit"], row["layer"], bench.ids(ROWS[0]["clean"]))
        assert measures(row) == bench.measures(ROWS[0], patch), row
    assert note in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "edit", "reason"),
    [
        ("bloom", {}, "patch-pattern=1", "it takes the general path"),
        ("bloom", {"pretraining_tp": 2, "slow_but_exact": True}, "patch-mlp", "it does not call its MLP"),
        ("bloom", {"pretraining_tp": 2, "slow_but_exact": True}, "patch-attention", "it does not call its"),
        ("diffllama", tiny.GROUPED, "mean-head=1", "its differential attention"),
        ("granitemoeshared", tiny.GROUPED | {"shared_intermediate_size": 8}, "patch-mlp", "layer 1 does not"),
    ],
)
def test_a_patch_that_a_model_cannot_take_is_refused_by_name(tmp_path, kind, settings, edit, reason):
    bench = Bench(tmp_path, tiny.model(kind, **settings), ROWS[:1])
    with pytest.raises(AttnlakeError, match=rf"m \({kind}\) cannot take {edit}: {reason}"):
        bench.run(edit, at=1)
    assert api.sql(tmp_path, "from effects").is_empty()
