"""`compare` on lakes: which keys it takes, what it says, and what it writes."""

import csv
import io
import shutil

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import made_up
import tiny
from attnlake import api
from attnlake.store import AttnlakeError, Lake

WORDS = "the cat sat on a mat and so on".split()
LABELS = ["<b>5%_no</b>", "yes & $x$"]


def prompts():
    """Those with the last label are longer, and so is each second answer."""
    rng = np.random.default_rng(0)

    def words(least):
        return " ".join(rng.choice(WORDS, rng.integers(least, least + 4)))

    return [
        {"text": f"{index} {words(2 + 2 * (index % 2))}", "a": words(1), "b": f"so {words(3)}"}
        | {"label": LABELS[index % 2], "topic": f"t{index // 4}", "size": index % 5, "odd": index % 7 or None}
        for index in range(24)
    ]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, model):
    lake = tmp_path_factory.mktemp("labelled")
    api.ingest(lake, model=model, label="m", prompts=prompts(), name="one", heads="stats")
    api.ingest(lake, label="m", prompts=prompts(), name="qa", response="a,b")
    api.compute(lake, graph="centered")
    return lake


@pytest.fixture(scope="module")
def two_models(tmp_path_factory, model):
    lake, inputs = tmp_path_factory.mktemp("two"), {"family": "period-4,period-16,logistic-3.9,lorenz"}
    api.ingest(lake, model=model, label="base", lengths="10,20,30", tag="tuned=no", **inputs)
    other = {"model": tiny.model(initializer_range=0.5), "tokenizer": tiny.tokenizer(), "pool": "mean"}
    api.ingest(lake, label="tuned", lengths="10,20", tag="tuned=yes", **other | inputs)
    api.ingest(lake, label="base", family="constant,shuffled-lorenz", lengths="10,20,30", tag="tuned=no")
    api.compute(lake)
    return lake


def value(result, feature, layer=None, head=None):
    same = pl.col("layer").eq_missing(layer) & pl.col("head").eq_missing(head)
    return result.rows.filter(same, feature=feature)["statistic"].item()


def test_columns_that_are_read_in_batches_and_kept_on_disk_give_the_same_result(labelled, monkeypatch):
    options = {"family": "one", "feature": "hfer,centered_hfer,entropy,n"}
    whole = api.compare(labelled, "label", **options)
    monkeypatch.setattr("attnlake.queries.measurements._ROWS_AT_ONCE", 7)
    monkeypatch.setattr("attnlake.queries.measurements._BYTES_IN_MEMORY", 1000)
    in_pieces = api.compare(labelled, "label", **options)
    assert in_pieces.rows.equals(whole.rows)
    assert in_pieces.probe == whole.probe


def test_every_kind_of_feature_has_the_auroc_of_its_rows_in_sql(labelled):
    result = api.compare(labelled, "label", family="one")
    for place, source in {
        ("hfer",): "diagnostics",
        ("fiedler", 2): "layer_diagnostics where layer = 2",
        ("gini", 1): "layer_baselines where layer = 1",
        ("entropy", 2, 3): "head_stats where layer = 2 and head = 3",
        ("centered_hfer", 1): "(select *, hfer as centered_hfer from variant_diagnostics where layer = 1)",
        ("mean_logprob",): "scores",
        ("n",): "keys",
    }.items():
        rows = api.sql(labelled, f"from {source}").filter(family="one")
        assert value(result, *place) == pytest.approx(roc_auc_score(rows["realization"] % 2, rows[place[0]]))
    assert (result.groups, result.controls) == (dict.fromkeys(LABELS, 12), ("n", "mean_logprob"))
    assert result.rows["p"].is_sorted()
    assert result.rows.filter(feature="n").select("adjusted", "adjusted_p").row(0) == (0.5, 1)


def test_it_says_how_much_length_alone_explains_and_keeps_pairs_together(labelled):
    result = api.compare(labelled, "family", family=["qa:a", "qa:b"])
    rows = api.sql(labelled, "from input_sizes where family like 'qa:%'")
    alone = roc_auc_score(rows["family"] == "qa:b", rows["response_n"])
    assert f"Length alone tells them apart with an AUROC of {alone:.2f} for the response" in str(result)
    assert (result.keys.height, result.units, result.controls) == (
        48,
        24,
        ("n", "response_n", "mean_logprob"),
    )
    assert f"the controls alone reaches an AUROC of {result.probe.controls:.2f}" in str(result)


def test_a_number_gets_spearmans_rho_and_a_group_widens_the_units(labelled):
    result = api.compare(labelled, "size", family="one", group="topic", control="label,n", feature="hfer")
    rows = api.sql(labelled, "from diagnostics where family = 'one'")
    assert value(result, "hfer") == pytest.approx(spearmanr(rows["realization"] % 5, rows["hfer"]).statistic)
    assert (result.units, result.probe, result.controls, result.rows.height) == (6, None, ("label", "n"), 3)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_result_on_any_number_of_workers(labelled):
    first, second, other = (
        api.compare(labelled, "label", family="one", seed=seed, workers=workers)
        for seed, workers in ((1, 1), (1, 2), (2, 2))
    )
    assert (first.rows.equals(second.rows), first.probe) == (True, second.probe)
    assert not first.rows.equals(other.rows)


def test_your_own_tables_are_searched_too(labelled, tmp_path):
    lake = shutil.copytree(labelled, tmp_path / "lake")
    api.map_layers(lake, "mine", lambda attention, _: {"rows": -len(attention)}, family="one")
    result = api.compare(lake, "label", family="one", feature="mine.rows,n")
    assert value(result, "mine.rows", 1) == pytest.approx(1 - value(result, "n"))


@pytest.mark.slow
def test_a_measure_that_is_called_head_is_not_taken_for_one(labelled, tmp_path):
    lake = shutil.copytree(labelled, tmp_path / "lake")
    api.map_layers(lake, "ends", lambda attention, _: {"head": len(attention), "tail": -len(attention)})
    result = api.compare(lake, "label", family="one", feature="ends.head,ends.tail,n")
    assert result.rows["head"].is_null().all()
    assert value(result, "ends.head", 1) == pytest.approx(value(result, "n"))


@pytest.mark.slow
@pytest.mark.parametrize("by", ["model", "tuned"])
def test_models_are_paired_on_the_keys_that_both_have_at_the_longest_shared_n(two_models, caplog, by):
    result = api.compare(two_models, by)
    assert (set(result.keys["n"]), result.controls) == ({20}, ("distinct_states",))
    assert set(result.keys["family"]) == {"period-4", "period-16", "logistic-3.9", "lorenz"}
    assert result.keys.height == 2 * result.units
    assert "The models differ in their pooling: last in base, mean in tuned" in caplog.text


@pytest.mark.slow
def test_complexity_leaves_the_controls_out_and_counts_equal_prompts_once(two_models):
    result = api.compare(two_models, "complexity_rank", model="base")
    query = (
        "select sum(distinct_realizations) from diagnostic_summary where n = 30 and family not like 'shuf%'"
    )
    assert result.keys.height == api.sql(two_models, query).item() < 15
    result = api.compare(two_models, "chaotic", model="base", between=[True, False], lengths=30)
    assert result.groups["true"] == 6
    assert "the intervals are rough" in str(result)
    assert result.rows["low"].max() == pytest.approx(0.025 ** (1 / 6), abs=1e-5)  # Of a perfect order.


def test_distinct_states_are_counted_in_each_prefix(two_models):
    query = "select family, n, distinct_states from input_sizes where model = 'base' and realization = 0"
    sizes, all_nodes = api.sql(two_models, query), api.sql(two_models, "from nodes")
    assert sizes.height == 18
    for family, n, count in sizes.rows():
        nodes = all_nodes.filter(model="base", family=family, realization=0, n=n)
        assert count == nodes["state"].drop_nulls().n_unique()


def test_one_command_writes_a_figure_a_latex_table_and_every_row(two_models, cli, tmp_path):
    outputs = [word for name in ("a.pdf", "a.tex", "a.csv") for word in ("--output", tmp_path / name)]
    result = cli("compare", "--lake", two_models, "--by", "model", *outputs)
    assert result.stdout.startswith("By model: ")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "effective\\_support" in (tmp_path / "a.tex").read_text()
    assert (
        pl.read_csv(tmp_path / "a.csv")["p"].to_list() == api.compare(two_models, "model").rows["p"].to_list()
    )


def test_the_screen_gets_the_strongest_rows_and_a_program_gets_only_rows(labelled, cli):
    command = "compare", "--lake", labelled, "--by", "label", "--family", "one"
    table, words = cli(*command).stdout.split("\n\n")
    assert (len(table.splitlines()), "After controlling for n and mean_logprob" in words) == (17, True)
    result = cli(*command, "--format", "csv", "--top", 4)
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert header[:9] == "feature layer head statistic low high p adjusted adjusted_p".split()
    assert (len(rows), "After controlling" in result.stderr) == (4, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "lable"}, "no label, tag or field 'lable'.*label"),
        ({"by": "topic"}, "6 values that are not all numbers.*--between"),
        ({"by": "topic", "between": "t0,t9"}, "No key has 't9'"),
        ({"by": "model"}, "nothing to compare"),
        ({"by": "chaotic"}, "None of these keys has a 'chaotic'"),
        ({"feature": "hfre"}, "no feature 'hfre'.*hfer"),
        ({"control": "label"}, "cannot be a control too"),
        ({"control": "odd"}, "missing for 4 keys"),
        ({"control": "nope"}, "no feature, tag or field 'nope'"),
        ({"group": "family"}, "too few independent units.*narrower --group"),
        ({"realization": "0,1"}, "too few independent units.*Ingest more"),
        ({"output": "a.xlsx"}, "no format 'xlsx'"),
        ({"top": 0}, "--top"),
        ({"seed": -1}, "--seed"),
    ],
)
def test_a_question_without_an_answer_is_refused_with_its_fix(labelled, options, message):
    with pytest.raises(AttnlakeError, match=message):
        api.compare(labelled, **{"by": "label", "family": "one"} | options)


@pytest.mark.slow
def test_keys_of_several_models_or_with_no_n_in_common_are_refused(two_models, tmp_path):
    with pytest.raises(AttnlakeError, match=r"several models.*--model"):
        api.compare(two_models, "chaotic")
    lake = Lake.create(tmp_path)
    for family, lengths in (("constant", [4, 6]), ("lorenz", [8, 10])):
        made_up.add(lake, "m", family, 0, lengths, {"diagnostics": [{"n": n, "layer": 1} for n in lengths]})
    with pytest.raises(AttnlakeError, match="no n in common"):
        api.compare(lake, "chaotic")
