"""Which key shows which row, as donors and answers change; and the mistakes that are refused."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lakes
import tiny
from attnlake import api
from attnlake.store import AttnlakeError
from tiers import slow_after

# Realizations 0, 1 and 2 share their corrupted prompt. 1 has another donor, and 2 has other answers.
ROWS = [
    {"clean": "a=1;a=\n", "corrupted": "a=1;b=\n", "right": "1", "wrong": "2"},
    {"clean": "b=1;b=\n", "corrupted": "a=1;b=\n", "right": "1", "wrong": "2"},
    {"clean": "a=1;a=\n", "corrupted": "a=1;b=\n", "right": "3", "wrong": "2"},
    {"clean": "a=1;b=\n", "corrupted": "a=1;a=\n", "right": "1", "wrong": "2"},
]
PATCH = {"edit": "patch-mlp", "at": 2, "family": "corrupted", "donor": "clean", "answers": "right,wrong"}
MEAN = PATCH | {"edit": "mean-head=1"}


def ingest(lake, model, rows=ROWS, families=("clean", "corrupted"), **options):
    for name in families:
        records = [{"text": row[name], "right": row["right"], "wrong": row["wrong"]} for row in rows]
        api.ingest(lake, model=model, label="m", prompts=records, name=name, **options)
    return lake


def effects(lake):
    return api.sql(lake, "from effects order by family, edit, realization, donor, mean_over, answers, nodes")


def shown(lake, edit="patch-mlp"):
    return effects(lake).filter(edit=edit)["realization"].to_list()


def changed(realization, **fields):
    return [row | fields if place == realization else row for place, row in enumerate(ROWS)]


@pytest.fixture(scope="module")
def patched(tmp_path_factory, model):
    lake = ingest(tmp_path_factory.mktemp("patched") / "lake", model)
    api.intervene(lake, **PATCH | {"edit": "patch-mlp,mean-head=1"})
    return lake


@pytest.fixture
def lake(patched, tmp_path):
    return shutil.copytree(patched, tmp_path / "lake")


def test_keys_with_equal_prompts_show_only_their_own_rows(patched):
    rows = effects(patched).filter(edit="patch-mlp")
    assert rows.select("family", "realization", "donor").rows() == [
        ("corrupted", i, "clean") for i in range(4)
    ]
    assert rows["logit_diff"].n_unique() == 4
    assert api.status(patched).families.select("family", "edits").rows() == [("clean", 0), ("corrupted", 8)]


@pytest.mark.slow
def test_keys_that_agree_in_every_input_share_a_pass_and_nothing_runs_twice(tmp_path, model):
    lake = ingest(tmp_path, model, [*ROWS, ROWS[0]])
    assert [api.intervene(lake, **PATCH).passes for _ in range(2)] == [4, 0]
    rows = effects(lake)
    assert rows["logit_diff"][0] == rows["logit_diff"][4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "fields", "of_mean"),
    [
        ("clean", {"clean": "c=1;c=\n"}, []),
        ("corrupted", {"corrupted": "c=1;b=\n"}, [0, 2, 3]),
        ("corrupted", {"right": "7"}, [0, 2, 3]),
        ("corrupted", {"wrong": "7"}, [0, 2, 3]),
    ],
)
def test_a_row_goes_when_one_of_its_inputs_is_replaced(lake, model, tmp_path, family, fields, of_mean):
    ingest(lake, model, changed(1, **fields), [family], replace=True)
    assert (shown(lake), shown(lake, "mean-head=1")) == ([0, 2, 3], of_mean)
    fresh = ingest(tmp_path / "fresh", model, changed(1, **fields))
    assert api.intervene(lake, **PATCH).passes == 1
    for each in (lake, fresh):
        api.intervene(each, **PATCH | {"edit": "patch-mlp,mean-head=1"})
    assert_frame_equal(effects(lake), effects(fresh), abs_tol=1e-5)
    assert api.status(lake).families["edits"].sum() == 8


@pytest.mark.slow
def test_rows_go_with_their_donor_and_a_mean_outlives_a_longer_file(lake, model):
    before = effects(lake)
    ingest(lake, model, [*ROWS, ROWS[1]])
    assert_frame_equal(effects(lake), before)
    api.intervene(lake, **MEAN)
    query = "select mean_over, realizations from effect_summary where edit = 'mean-head=1' order by all"
    assert api.sql(lake, query).rows() == [("realizations 0:3 at n = 7", 4), ("realizations 0:4 at n = 7", 5)]
    api.prune(lake, family="clean", realization=2, remove=True)
    assert (shown(lake), shown(lake, "mean-head=1")) == ([0, 1, 3], [])
    api.prune(lake, remove=True)
    assert lakes.contents(lake / "tables") == {}


@pytest.mark.slow
def test_a_merge_shows_a_row_only_beside_the_donor_that_made_it(patched, model, tmp_path):
    api.merge(tmp_path / "piece", patched, family="corrupted")
    assert effects(tmp_path / "piece").is_empty()
    other = shutil.copytree(tmp_path / "piece", tmp_path / "other")
    api.merge(tmp_path / "piece", patched)
    assert_frame_equal(effects(tmp_path / "piece"), effects(patched))
    ingest(other, model, changed(1, clean="c=1;c=\n"), ["clean"])
    assert (shown(other), shown(other, "mean-head=1")) == ([0, 2, 3], [])
    shard = shutil.copytree(other, tmp_path / "shard")
    with lakes.process_pool() as pool:
        api.intervene(shard, scheduler=pool, **PATCH | {"edit": "patch-mlp,mean-head=1"})
    api.merge(other, shard)
    assert_frame_equal(effects(other), effects(shard))
    assert effects(other).height == 8


@pytest.mark.slow
def test_the_summary_and_the_charts_keep_unlike_rows_apart(lake):
    edit = PATCH | {"edit": "patch-head=1"}
    unlike = [{}, {"nodes": "last"}, {"nodes": 7}, {"nodes": "5,7"}, {"donor": "corrupted"}]
    unlike += [{"answers": "wrong,right"}, {"answers": None, "horizon": 1}]
    for options in unlike:
        api.intervene(lake, **edit | options)
    summary = api.sql(lake, "from effect_summary where edit = 'patch-head=1'")
    assert summary["realizations"].to_list() == [4] * len(unlike)
    heads, tokens = (drawn(lake, name) for name in ("patched-heads", "patched-tokens"))
    assert (heads["setting"].n_unique(), heads["mean"].list.len().max()) == (len(unlike), 1)
    restored = pytest.approx(summary.filter(nodes="7")["restored"].item(), rel=1e-4)
    assert tokens.select("measure", "token", "mean").row(0) == ("restored", ["7 ⏎"], [restored])
    assert heads["measure"][0] == "restored"


@pytest.mark.slow
def test_with_answers_every_chart_of_edits_opens_on_the_logit_difference(lake):
    api.compute(lake)
    api.intervene(lake, **PATCH | {"edit": "skip", "donor": None})
    means = dict(api.sql(lake, "select edit, logit_diff_change_mean from effect_summary").rows())
    for name, column, edit in (
        ("effects", "mean", "patch-mlp"),
        ("head-effects", "mean", "mean-head=1"),
        ("skip-against-diagnostics", "effect", "skip"),
    ):
        starts = {each.name: each.value for each in api.chart(lake, name).params if "pick_" in each.name}
        assert starts["pick_measure"] == "change in logit difference"
        values = drawn(lake, name).filter(measure=starts["pick_measure"])[column].explode()
        assert np.isclose(values, means[edit], rtol=1e-4).any()


def drawn(lake, name):
    [data] = api.chart(lake, name).to_dict()["datasets"].values()
    return pl.DataFrame(json.loads(data), strict=False)


@pytest.mark.slow
def test_a_study_names_its_donor_as_from_and_a_dry_run_counts_its_edits(tmp_path, model, cli):
    pl.DataFrame(ROWS).write_csv(tmp_path / "p.csv")
    (study := tmp_path / "study.toml").write_text(
        f"model = '{model}'\nprompts = 'p.csv'\ncolumn = 'clean,corrupted'\n[[intervene]]\n"
        "edit = 'patch-head=all'\nfamily = 'p:corrupted'\nfrom = 'p:clean'\nanswers = ['right', 'wrong']"
    )
    lake = tmp_path / "lake"
    assert (
        "Edits: At most 32 edited passes on 2 prompts"
        in cli("run", study, "--dry-run", "--lake", lake).stdout
    )
    assert not lake.exists()
    api.ingest(lake, study)
    assert api.intervene(lake, study, at=1).passes == 16
    assert "Edits: 16 edited passes" in cli("run", study, "--dry-run", "--lake", lake).stdout
    api.intervene(lake, study, at=1, from_="p:corrupted")
    assert effects(lake)["donor"].value_counts()["count"].to_list() == [16, 16]


@pytest.mark.parametrize(
    ("flags", "message"),
    slow_after(
        4,
        [
            ("--edit patch-mlp", "Name the donor's family with --from"),
            ("--edit head=2,head=1 --together", "write head=2+1"),
            ("--edit skip --from clean", "--from has no effect"),
            ("--edit skip --answers right", "Name two different fields"),
            ("--edit patch-mlp --from clen --horizon 2", "Did you mean 'clean'?"),
            ("--edit head=1+L0H1", "or a set such as"),
            ("--edit head=1+1", "or a set such as"),
            ("--edit head=1+5", "Choose a head from 1 to 4"),
            ("--edit head=L2H0", "its layers are: L0, L1"),
            ("--edit head=L0H0+L1H4", "its heads are H0 to H3"),
            ("--edit head=L1H0 --at 1", "names layer 2, counted from 1, and --at does not"),
            ("--edit skip --nodes first", "Give all, last, each or"),
            ("--edit skip --nodes 0", "out of range"),
            ("--edit skip --nodes 8 --horizon 2", "Give --nodes from 1 to 7"),
            ("--edit skip --nodes 2 --scope scored", "Give one of them"),
            ("--edit band=0:1 --nodes 2", "has no --nodes"),
            ("--edit skip", "Or, for prompts, give --answers"),
            ("--edit skip --answers right,wrong --horizon 2", "has no --horizon"),
            ("--edit skip --answers right,wrog", "Did you mean 'wrong'?"),
            ("--edit skip --answers right,wrong.0", "has no single text under 'wrong.0'"),
        ],
    ),
)
def test_a_mistake_is_named_and_changes_nothing(patched, cli, flags, message):
    before = lakes.contents(patched / "catalog")
    refused = cli("intervene", *flags.split(), "--lake", patched)
    assert (refused.exit_code, lakes.contents(patched / "catalog")) == (1, before)
    assert message in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "parts"),
    [
        (
            {"clean": "bb=1;b=\n"},
            ["clean, realization 1 (the prompts, ", r"|b|b|=|1|;|b|=|\n|", r" |a|=|1|;|b|"],
        ),
        ({"right": "21"}, ["realization 1", "'21' and '2', which share their first token"]),
        ({"right": None}, ["realization 1", "no value in a field 'right'"]),
        ({"corrupted": "a=1;b= ", "right": "to"}, ["Alone: |a|=|1|;|b|=| |", "Joined: |a|=|1|;|b|=| t|o|"]),
    ],
)
def test_a_row_that_cannot_be_patched_is_named_before_any_pass(tmp_path, model, fields, parts):
    with pytest.raises(AttnlakeError) as refusal:
        api.intervene(ingest(tmp_path, model, changed(1, **fields)), **PATCH)
    assert [part for part in parts if part not in str(refusal.value)] == []
    assert effects(tmp_path).is_empty()


@pytest.mark.slow
def test_numbers_need_a_donor_of_their_n_with_as_many_tokens_in_each_node(tmp_path):
    loaded = {"model": tiny.model(), "tokenizer": tiny.tokenizer("mixed"), "label": "m"}
    api.ingest(tmp_path, family="lorenz,period-4", realizations=1, lengths=30, **loaded)
    api.ingest(tmp_path, family="lorenz", realizations=1, lengths=24, **loaded)
    patch = loaded | {"edit": "patch-mlp", "family": "lorenz", "donor": "period-4"}
    for options, message in (
        ({"lengths": 30}, r"its node \d+ has \d tokens, and the prompt's has \d"),
        ({"lengths": 24}, r"n = 24\) has no donor in 'period-4'"),
        ({"lengths": 24, "edit": "mean-head=1"}, "no key of 'period-4' to take a mean over"),
        ({"lengths": 30, "answers": "a,b"}, "--answers is for prompts"),
    ):
        with pytest.raises(AttnlakeError, match=message):
            api.intervene(tmp_path, **patch | options)
