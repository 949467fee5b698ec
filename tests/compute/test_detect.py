"""`detect` on lakes: what it says, what it keeps, and what a saved detector refuses."""

import shutil

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import lakes
import tiny
from attnlake import api
from attnlake.compute.comparison import probe
from attnlake.compute.detection.readouts import BY_NAME
from attnlake.store import AttnlakeError, Lake

KINDS = ["<b>no</b>", "yes"]
ALL_KEPT = {"generate": 5, "heads": "stats", "answer": "kind"}


def records(count, seed):
    """Equally long prompts. Those of the last kind are written in the second half of the alphabet."""
    rng = np.random.default_rng(seed)
    letters = [list("abcdfg"), list("uvwxyz")]
    return [
        {"text": "".join(rng.choice(letters[place % 2], 12)), "kind": KINDS[place % 2], "size": place}
        for place in range(count)
    ]


@pytest.fixture(scope="module", autouse=True)
def one_penalty():
    """Choosing the penalty takes most of the time, and has tests of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probe, "_STRENGTHS", (3,))
        patch.setattr(probe, "_INNER_FOLDS", 2)
        yield


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("writer"), made=tiny.writer())


@pytest.fixture(scope="module")
def saved(tmp_path_factory, writer):
    """A lake with the detector `d`, and the result of saving it."""
    lake = tmp_path_factory.mktemp("saved")
    api.ingest(lake, model=writer, label="m", prompts=records(40, 0), name="one", **ALL_KEPT)
    api.ingest(lake, label="m", prompts=records(20, 1) + records(2, 0), name="two", **ALL_KEPT)
    api.compute(lake)
    return lake, api.detect(lake, "kind", family="one", save="d", readout="hidden")


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "lake")


def test_every_readout_has_a_row_and_the_first_sentence_says_which_beats_the_baseline(saved):
    result = saved[1]
    rows = {row["readout"]: row for row in result.rows.to_dicts()}
    assert list(rows) == list(BY_NAME)
    assert [name for name, row in rows.items() if row["gain"] is None] == ["length", "logprob", "baseline"]
    assert (rows["hidden"]["auroc"] > 0.95, rows["length"]["low"] < 0.5) == (True, True)
    assert all(row["low"] <= row["auroc"] <= row["high"] for row in rows.values())
    has_gain = result.rows["gain_low"].max() > 0
    assert str(result).startswith(
        "Yes, " if has_gain else "No readout is shown to beat length and log-probability"
    )
    assert "The baseline is told which" in str(result)


def test_a_saved_detector_is_plain_numbers_and_is_judged_on_keys_that_it_has_not_seen(copy):
    result = api.detect(copy, "kind", use="d", family="two")
    rows = api.sql(copy, "from detections order by realization")
    assert rows.equals(result.rows)
    assert rows["in_training"].to_list() == [False] * 20 + [True] * 2
    assert result.evaluation.keys.height == 20
    assert result.auroc == roc_auc_score(np.arange(20) % 2, rows["probability"][:20]) > 0.9
    kept = api.sql(copy, "from detectors").row(0, named=True)
    _, layer, _, pool = kept["setting"].replace(",", "").split()
    vectors = api.vectors(copy, layer=int(layer), pool=pool, family="two")
    by_hand = (
        vectors["vector"].to_numpy().clip(kept["lows"], kept["highs"]) @ kept["weights"] + kept["intercept"]
    )
    np.testing.assert_allclose(rows["probability"][vectors["realization"]], expit(by_hand), atol=1e-6)
    assert kept["value"] == "yes"


def test_judging_by_a_label_with_other_values_says_which_value_counts_as_the_detectors(copy):
    rows = [{"family": "two", "realization": i, "said": ("no", "Yes")[i % 2]} for i in range(22)]
    api.label(copy, rows)
    own, other = (api.detect(copy, by, use="d", family="two") for by in ("kind", "said"))
    assert other.auroc == pytest.approx(1 - own.auroc)
    assert 'to mean that said is no. If that is the opposite of "kind is yes"' in str(other)
    assert "opposite" not in str(own)


@pytest.mark.slow
@pytest.mark.parametrize("readout", ["baseline", "lap-eigvals", "lookback"])
def test_using_a_detector_on_its_training_keys_repeats_the_fit(copy, readout, monkeypatch):
    fitted, stock = [], probe.Probe.fit
    monkeypatch.setattr(probe.Probe, "fit", lambda *given: fitted.append(stock(*given)) or fitted[-1])
    result = api.detect(copy, "kind", family="one", save="other", readout=readout)
    used = api.detect(copy, "kind", use="other", family="one")
    assert result.evaluation.keys.equals(used.rows.select(result.evaluation.keys.columns))
    np.testing.assert_allclose(used.rows["probability"], expit(fitted[-1].log_odds(np.arange(40))), atol=1e-9)
    assert (used.auroc, "fitted to 40 of them" in str(used)) == (None, True)


@pytest.mark.slow
def test_a_detector_survives_merging_and_pruning_and_goes_with_its_model(copy, tmp_path):
    expected = api.detect(copy, use="d", family="two").rows
    api.compute(copy, vectors=True)
    api.merge(tmp_path / "shared", copy, family="two", tensors=False)
    assert api.sql(tmp_path / "shared", "from detections order by realization").equals(expected)
    assert api.detect(tmp_path / "shared", use="d").rows.equals(expected)
    assert api.verify(tmp_path / "shared").problems == ()
    api.prune(copy, family="one", remove=True)
    assert api.detect(copy, use="d").rows.equals(expected)
    api.prune(copy, remove=True)
    assert lakes.contents(copy / "tables") == {}


@pytest.mark.slow
def test_a_name_keeps_its_detector_until_it_is_replaced_and_then_no_old_score_shows(copy, saved):
    api.detect(copy, use="d", family="two")
    position = Lake(copy).catalog().position
    assert api.detect(copy, "kind", family="one", save="d", readout="hidden", workers=1).rows.equals(
        saved[1].rows
    )
    assert Lake(copy).catalog().position == position
    with pytest.raises(AttnlakeError, match="--replace"):
        api.detect(copy, "kind", family="two", save="d")
    api.detect(copy, "kind", family="two", save="d", replace=True)
    assert api.sql(copy, "select (select count(*) from detectors), (select count(*) from detections)").row(
        0
    ) == (1, 0)
    with pytest.raises(AttnlakeError, match="different `detectors` 'd'"):
        api.merge(copy, saved[0])


@pytest.mark.slow
def test_a_detector_refuses_the_keys_of_another_model_and_keys_that_lack_its_readout(copy, writer):
    api.ingest(copy, model=writer, label="other", family="two", generate=5)
    api.ingest(copy, label="m", prompts=records(3, 2), name="bare")
    api.ingest(copy, label="m", prompts=records(3, 3), name="pruned", generate=5)
    api.prune(copy, family="pruned")
    for options, message in (
        ({"model": "other"}, "fitted to m, and its numbers mean nothing for other"),
        ({"family": "bare"}, "no response"),
        ({"family": "two,pruned"}, r"no readout hidden, such as \(m, pruned.*--restore"),
    ):
        with pytest.raises(AttnlakeError, match=message):
            api.detect(copy, use="d", **options)
    assert api.detect(copy, use="d", family="two").rows["model"].unique().to_list() == ["m"]


@pytest.mark.slow
def test_a_readout_that_only_some_keys_have_is_left_out_since_its_gaps_could_tell_the_labels(copy):
    api.ingest(copy, label="m", prompts=records(12, 4), name="plain", generate=5)
    api.compute(copy)
    result = api.detect(copy, "family", family="two,plain")
    assert result.rows["readout"].to_list() == ["length", "logprob", "baseline", "spectral", "hidden"]
    assert (
        "lack head-stats, lap-eigvals, sink-scores, log-self. Repeat their ingest with --heads stats"
        in str(result)
    )


@pytest.mark.slow
def test_compare_controls_for_answers_that_were_cut_off_and_takes_labels_and_readouts(copy):
    api.label(copy, pl.DataFrame({"family": "one", "realization": range(40), "judge": np.arange(40) % 2}))
    result = api.compare(copy, "judge", family="one")
    assert result.controls == ("n", "response_n", "mean_logprob", "cut_off")
    assert {"top_lap_eigval", "lookback_ratio"} <= set(result.rows["feature"])
    assert set(api.compare(copy, "ended", family="one", feature="n").groups) == {"end", "limit"}


@pytest.mark.slow
def test_the_command_opens_with_the_verdict_and_writes_a_page_a_chart_and_a_table(copy, cli, tmp_path):
    verdict, table = cli("detect", "--lake", copy, "--use", "d", "--by", "kind").stdout.split("\n\n")
    assert (verdict.startswith("Scored 62 keys with 'd'"), len(table.splitlines())) == (True, 64)
    before = lakes.contents(copy / "catalog")
    outputs = [word for name in ("a.html", "a.svg", "a.csv") for word in ("--output", tmp_path / name)]
    assert (
        "length and log-probability"
        in cli("detect", "--lake", copy, "--by", "kind", *outputs).stdout.splitlines()[0]
    )
    page = (tmp_path / "a.html").read_text()
    assert ("&lt;b&gt;no" in page, "<b>no" in page) == (True, False)
    assert all(
        title in (tmp_path / "a.svg").read_text() for title in ("lap-eigvals", "ROC curve", "Calibration")
    )
    assert pl.read_csv(tmp_path / "a.csv")["readout"].to_list() == list(BY_NAME)
    assert lakes.contents(copy / "catalog") == before


@pytest.mark.slow
def test_a_study_file_answers_labels_and_detects(tmp_path, writer, cli):
    pl.DataFrame(records(14, 0)).write_csv(tmp_path / "p.csv")
    pl.DataFrame({"family": "p", "realization": range(14), "judge": np.arange(14) % 2}).write_csv(
        tmp_path / "j.csv"
    )
    top = f"model = '{writer}'\nprompts = 'p.csv'\ngenerate = 4\nstop = ['Z']\nanswer = 'kind'\n"
    top += "grade = 'exact'\nlens = true\nvectors = true\nlabels = 'j.csv'\n"
    for mistake, message in (
        ("sav = 'x'", "no key 'sav'"),
        ("seed = 'x'", "seed cannot be"),
        ("readout = 'x'", "no readout"),
    ):
        (tmp_path / "s.toml").write_text(f"{top}[[detect]]\nby = 'judge'\n{mistake}")
        assert message in cli("run", tmp_path / "s.toml", "--lake", tmp_path / "lake").stderr
    assert not (tmp_path / "lake").exists()
    (tmp_path / "s.toml").write_text(f"{top}[[detect]]\nby = 'judge'\nsave = 'j'\n[[detect]]\nuse = 'j'\n")
    printed = cli("run", tmp_path / "s.toml", "--lake", tmp_path / "lake").stdout
    assert all(words in printed for words in ("accuracy", "as the detector 'j'", "Scored 14 keys"))
    assert {"Detecting judge in p", "The detector j on p"} <= set(printed.splitlines())
    assert all(
        api.sql(tmp_path / "lake", f"from {view}").height for view in ("lens", "vectors", "detections")
    )
    assert api.chart(tmp_path / "lake", "lens").to_dict()


@pytest.mark.slow
def test_a_study_detects_among_its_own_keys_whatever_else_the_lake_holds(copy, tmp_path, caplog):
    study = tmp_path / "s.toml"
    study.write_text(
        "label = 'm'\nfamily = 'one'\nrealizations = 30\n"
        "[[detect]]\nby = 'kind'\n[[detect]]\nuse = 'd'\nwhere = 'realization >= 25'\n"
    )
    assert api.run(copy, study, shard="0/2").detected == ()
    assert "without --shard" in caplog.text
    fitted, used = api.run(copy, study).detected
    assert fitted.rows.equals(api.detect(copy, "kind", family="one", realization="0:29").rows)
    assert used.rows["family", "realization"].rows() == [("one", place) for place in range(25, 30)]
    study.write_text(f"{study.read_text()}family = 'two'\n")
    with pytest.raises(AttnlakeError, match="table 2 failed on the study's own keys"):
        api.run(copy, study)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--by correct"),
        ({"by": "size"}, "more than two values"),
        ({"by": "correct"}, "Every key has 'false'"),
        ({"by": "kind", "realization": "0:7", "family": "one"}, "4 independent units"),
        ({"by": "kind", "readout": "hiden"}, "Did you mean 'hidden'"),
        ({"by": "kind", "replace": True}, "without --save"),
        ({"use": "d", "save": "e"}, "leave --save out"),
        ({"use": "e"}, "no detector 'e'"),
    ],
)
def test_a_question_without_an_answer_is_refused_with_its_fix(saved, options, message):
    with pytest.raises(AttnlakeError, match=message):
        api.detect(saved[0], **options)
