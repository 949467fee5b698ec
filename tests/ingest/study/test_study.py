from pathlib import Path

import pytest

from attnlake import api
from attnlake.ingest.study.study_file import read_study
from attnlake.store import AttnlakeError

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_paper_study_is_the_papers():
    [paper] = read_study("paper", {}).steps
    assert tuple(getattr(paper, name) for name in ("model", "realizations", "bos", "gpu_dtype")) == (
        "meta-llama/Llama-3.2-3B",
        20,
        "tokenizer",
        "float16",
    )
    assert paper.n_values == tuple(range(100, 2001, 100))
    assert (
        len(paper.forecast_times),
        paper.forecast_times[0],
        paper.forecast_times[24],
        paper.forecast_times[-1],
    ) == (
        49,
        20,
        500,
        979,
    )
    assert len({step.model for step in read_study(EXAMPLES / "paper-models.toml", {}).steps}) == 8


def test_paper_and_quick_share_a_lake(tmp_path, model):
    for study in ("quick", "paper"):
        api.ingest(
            tmp_path, study, model=model, family="constant", realizations=1, lengths=10, forecast="none"
        )
    assert api.sql(tmp_path, "select model, bos from models order by model").rows() == [
        (model, "auto"),
        (f"{model}@paper", "tokenizer"),
    ]


def test_tables_override_the_top_and_options_override_both(tmp_path):
    text = """
        model = ["a/b", "./local"]
        lengths = [10, 20]
        realizations = 5
        [[ingest]]
        [[ingest]]
        model = "c/d"
        series = "x.csv"
        skip-rows = 2
    """
    (tmp_path / "study.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    steps = read_study(tmp_path / "study.toml", {"realizations": 2}).steps
    assert [step.model for step in steps] == ["a/b", tmp_path / "local", "c/d"]
    assert {(step.n_values, step.realizations) for step in steps} == {((10, 20), 2)}
    assert (steps[2].series, steps[2].skip_rows) == (tmp_path / "x.csv", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("realisations = 3", "no option 'realisations'. Did you mean 'realizations'?"),
        ('pool = "means"', "pool cannot be 'means'. Did you mean 'mean'?"),
        ("realizations = 0", "realizations cannot be 0"),
        ("realizations = true", "realizations cannot be True"),
        ('lengths = "9:3"', "--lengths '9:3' is malformed"),
        ("lengths = [1.5]", "is malformed"),
        ("lengths = ", r"not valid TOML.*line 1"),
        ("[ingest]", r"\[\[ingest\]\]"),
        ("model = 3", "by name or folder"),
    ],
)
def test_a_mistake_in_a_study_is_named(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text + "\n")
    with pytest.raises(AttnlakeError, match=message):
        api.ingest(tmp_path / "lake", tmp_path / "study.toml")


def test_a_mistake_in_a_later_step_stops_the_study_before_any_work(tmp_path, model):
    (tmp_path / "study.toml").write_text(
        'family = "constant"\nlengths = 10\n[[ingest]]\n[[ingest]]\npool = "mean"\n'
    )
    with pytest.raises(AttnlakeError, match="pool is last there and mean here"):
        api.ingest(tmp_path / "lake", tmp_path / "study.toml", model=model)
    assert not (tmp_path / "lake").exists()
