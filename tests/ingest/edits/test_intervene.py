"""`intervene` as a job: choosing keys, resuming, shards, workers, studies and upkeep."""

import shutil

import pytest
from polars.testing import assert_frame_equal

import lakes
import tiny
from attnlake import api
from attnlake.ingest.edits.options import edits_of_study
from attnlake.ingest.study.study_file import read_study
from attnlake.store import AttnlakeError
from lakes import EDITS, effects

PROMPTS, PASSES = 10, 2 + 6


def test_equal_prompts_run_once_and_a_second_run_does_only_what_is_missing(lake, edited, cli):
    before, flags = (
        lakes.contents(lake),
        ["--edit", "skip", "--edit", "cut-near=2", "--horizon", 4, "--lake", lake],
    )
    assert cli("intervene", "--dry-run", *flags).stdout.startswith(
        "80 edited passes on 10 prompts, for 12 keys"
    )
    assert lakes.contents(lake) == before
    assert api.intervene(lake, at=2, controls=False, family="period-2", lengths=24, **EDITS).passes == 4
    done = cli("intervene", *flags)
    assert (done.stdout, "edit: 76/76" in done.stderr) == ("Ran 76 edited passes for 12 keys.\n", True)
    assert api.intervene(lake, **EDITS).passes == 0
    assert effects(lake).height == 12 * PASSES
    assert_frame_equal(effects(lake), effects(edited), abs_tol=1e-6)


def test_an_interrupted_job_keeps_its_finished_prompts(lake, edited):
    def stop(stage, done, total):
        if done == 2 * PASSES + 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.intervene(lake, progress=stop, **EDITS)
    assert api.intervene(lake, **EDITS).passes == (PROMPTS - 2) * PASSES
    assert_frame_equal(effects(lake), effects(edited))


def test_shards_in_lakes_of_their_own_merge_to_the_whole(lake, edited, tmp_path):
    other = shutil.copytree(lake, tmp_path / "other")
    passes = [api.intervene(each, shard=f"{i}/2", **EDITS).passes for i, each in enumerate((lake, other))]
    assert passes == [PROMPTS * PASSES // 2] * 2
    api.merge(lake, other)
    assert_frame_equal(effects(lake), effects(edited))


@pytest.mark.slow
def test_other_processes_give_the_same_rows(lake, edited):
    with lakes.process_pool() as pool:
        api.intervene(lake, scheduler=pool, **EDITS)
    assert_frame_equal(effects(lake), effects(edited), abs_tol=1e-6)


@pytest.mark.slow
def test_edits_need_no_tensors_and_their_rows_go_only_with_their_keys(lake, edited, tmp_path):
    api.prune(lake)
    api.intervene(lake, **EDITS)
    api.compact(lake, now=True)
    assert_frame_equal(effects(lake), effects(edited))
    api.merge(tmp_path / "piece", lake, family="period-2", lengths=10)
    assert_frame_equal(effects(tmp_path / "piece"), effects(edited).filter(family="period-2", n=10))
    api.prune(lake, family="period-2", remove=True)
    assert_frame_equal(effects(lake), effects(edited).filter(family="logistic-3.9"))
    api.prune(lake, remove=True)
    assert lakes.contents(lake / "tables") == {}


@pytest.mark.slow
def test_a_merge_brings_the_rows_of_a_key_that_another_capture_serves(tmp_path, model, edited):
    lakes.build(tmp_path / "short", model, lengths=10)
    other = shutil.copytree(edited, tmp_path / "other")
    api.compute(other, graph="unit", svd=True)
    api.intervene(tmp_path / "short", edit="skip", at=1, horizon=4)
    for _ in range(2):
        api.merge(tmp_path / "short", other)
    for view in ("effects", "variant_diagnostics", "layer_svd", "layer_diagnostics"):
        ours, theirs = (api.sql(each, f"from {view} order by all") for each in (tmp_path / "short", other))
        assert_frame_equal(ours, theirs, abs_tol=1e-5)
    assert api.intervene(tmp_path / "short", **EDITS).passes == 0


@pytest.mark.parametrize(
    ("at", "layers"), [("all", [1, 2]), ("2::4", [2]), ("1::1", [1, 2]), (range(2, 3), [2])]
)
def test_layers_may_be_given_without_knowing_the_last(lake, at, layers):
    api.intervene(lake, edit="skip", at=at, horizon=4, family="period-2", lengths=10)
    assert effects(lake)["layer"].unique().sort().to_list() == layers


def test_damaged_rows_are_made_again(edited, tmp_path):
    lake = shutil.copytree(edited, tmp_path / "lake")
    lakes.flip(next((lake / "tables/effects").iterdir()))
    assert len(api.verify(lake, repair=True).problems) == 1
    api.intervene(lake, **EDITS)
    assert_frame_equal(effects(lake), effects(edited))


def test_it_uses_the_checkpoint_that_the_name_is_bound_to(tmp_path):
    lake, folder = tmp_path / "lake", tiny.save(tmp_path / "model")
    lakes.build(lake, folder, family="constant", realizations=1)
    moved = shutil.move(folder, tmp_path / "moved")
    tiny.save(folder, seed=1)
    with pytest.raises(AttnlakeError, match="already has a model named 'tiny' that differs"):
        api.intervene(lake, **EDITS)
    with pytest.raises(AttnlakeError, match="already has a model named 'tiny' that differs"):
        api.intervene(lake, model=tiny.model(seed=1), tokenizer=tiny.tokenizer(), label="tiny", **EDITS)
    assert api.intervene(lake, model=str(moved), label="tiny", **EDITS).passes == 2 * PASSES


def test_text_is_scored_over_all_its_nodes_and_gets_no_forecast(lake, tmp_path, caplog):
    (tmp_path / "a.txt").write_text("The words go on and on. " * 3)
    api.ingest(lake, label="tiny", text=tmp_path / "a.txt", lengths=30, realizations=1)
    api.intervene(lake, edit="skip", family="a", horizon=1, forecast=True)
    api.intervene(lake, edit="skip", family="period-2", horizon=1, forecast=True)
    counts = "count(logprob_change), count(kl), count(error_change)"
    query = f"select family, {counts} from effects group by all order by all"
    assert api.sql(lake, query).rows() == [("a", 2, 2, 0), ("period-2", 0, 12, 0)]  # A comma is no number.
    assert "Some rows get no `error_change`" in caplog.text


def test_keys_that_are_too_short_are_left_out_with_the_fix(lake, caplog):
    assert api.intervene(lake, edit="skip").keys == 6
    assert "6 keys (logistic-3.9, period-2) with an empty answer, or with no context" in caplog.text
    with pytest.raises(AttnlakeError, match="--horizon under 10, the smallest such n"):
        api.intervene(lake, edit="skip", lengths=10)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Say what to edit"),
        ("--edit skp", "no edit 'skp'. Did you mean 'skip'?"),
        ("--edit skip=2", "Write skip."),
        ("--edit head", "Write head=H"),
        ("--edit head=0", "Write head=H"),
        ("--edit head=5", "Choose a head from 1 to 4"),
        ("--edit band=0.6:0.5", "0 ≤ LOW ≤ HIGH ≤ 1"),
        ("--edit band=nan:1", "0 ≤ LOW ≤ HIGH ≤ 1"),
        ("--edit band=10:20", "0 ≤ LOW ≤ HIGH ≤ 1"),
        ("--edit keep-near=-1", "Write keep-near=W"),
        ("--edit band=0:1 --scope scored", "has no --scope scored"),
        ("--edit skip --at 3", "Give --at some of: 1, 2"),
        ("--edit skip --at 3::2", "Give --at some of: 1, 2"),
        ("--edit keep-near=99999999999999999999999", "Write keep-near=W"),
        ("--edit skip --horizon 0", "horizon cannot be 0"),
        ("--edit skip --family lorenz", "no family named 'lorenz'"),
        ("--edit skip --lengths 99", "No key matches"),
        ("quick", "has no [[intervene]] table"),
        ("skip", "is no study file"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(lake, cli, flags, message):
    before = lakes.contents(lake / "catalog")
    refused = cli("intervene", *flags.split(), "--lake", lake)
    assert (refused.exit_code, lakes.contents(lake / "catalog")) == (1, before)
    assert message in refused.stderr


@pytest.mark.slow
def test_a_studys_edits_run_on_its_own_keys_alone(lake, tmp_path, cli):
    (study := tmp_path / "study.toml").write_text(
        """
        model = "tiny"
        family = "period-2,lorenz"
        lengths = 24
        realizations = 2
        graph = "uniform"
        [[intervene]]
        edit = "skip"
        [[intervene]]
        edit = ["skip", "head=1"]
        family = "lorenz"
        at = [2]
        """
    )
    assert "Run or ingest the study first" in cli("intervene", study, "--lake", lake).stderr
    assert "At most 12 edited passes" in cli("run", study, "--dry-run", "--lake", lake).stdout
    assert api.run(lake, study, svd=True).intervened.passes == 4 * 2 + 2
    rows = api.sql(lake, "select family, edit, count(*) from effects group by all order by all").rows()
    # The lake's third realization of period-2 has the prompt of an earlier one, and so its rows.
    assert rows == [("lorenz", "head=1", 2), ("lorenz", "skip", 4), ("period-2", "skip", 6)]
    assert api.sql(lake, "from variant_diagnostics natural join layer_svd").height == 14 * 2
    assert api.intervene(lake, study).passes == 0
    assert "table 2 matches no key" in cli("intervene", study, "--realization", 7, "--lake", lake).stderr
    assert api.intervene(lake, study, horizon=2, realization=0, device="cpu").passes == 2 * 2 + 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[intervene]]\nedit = "skp"', "no edit 'skp'"),
        ('[[intervene]]\nedit = "skip"\nlayers = 2', "no option 'layers'"),
        ('[[intervene]]\nedit = "skip"\ndevice = "cpu"', "Move device out"),
        ('[intervene]\nedit = "skip"', r"\[\[intervene\]\]"),
        ('graph = "centred"', "no graph variant 'centred'"),
        ('svd = "perhaps"', "svd cannot be 'perhaps'"),
    ],
)
@pytest.mark.parametrize("call", [api.run, api.ingest])
def test_a_mistake_in_a_studys_edits_stops_it_before_any_work(tmp_path, model, call, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(AttnlakeError, match=message):
        call(tmp_path / "lake", tmp_path / "study.toml", model=model)
    assert not (tmp_path / "lake").exists()


def test_the_causal_study_asks_the_papers_three_questions():
    kinds = {
        edit.form.partition("=")[0]
        for table in edits_of_study(read_study("causal", {}), {})
        for edit in table.edits
    }
    assert kinds == {"skip", "band", "keep-near", "cut-near"}


def test_a_studys_edits_do_not_need_its_forecasts_to_fit_the_model(tmp_path):
    model, study = (
        tiny.save(tmp_path / "short", made=tiny.model(max_position_embeddings=128)),
        tmp_path / "study.toml",
    )
    study.write_text(
        f"model = '{model}'\nfamily = 'constant'\nrealizations = 1\nlengths = 30\nforecast = 500\n"
        "[[intervene]]\nedit = 'skip'\nat = 1"
    )
    api.ingest(tmp_path / "lake", study, forecast="none")
    assert api.intervene(tmp_path / "lake", study).passes == 1
