import inspect
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import click
import duckdb
import pytest

import lakes
from attnlake import api
from attnlake.cli import main
from attnlake.ingest.study.options import IngestOptions

ROOT = Path(__file__).parents[1]
SMALL = ["--family", "constant,lorenz", "--lengths", "10,20", "--realizations", "2", "--forecast", "3"]

WITHOUT = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split(",")))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_without(modules, *arguments, **options):
    """`python cli.py`, in a process that cannot import the modules."""
    command = [sys.executable, "-c", WITHOUT, modules, ROOT / "cli.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.slow
def test_run_ends_with_the_summary_and_a_second_run_needs_no_torch(tmp_path, model, cli):
    first = cli("run", "--model", model, *SMALL, env={"ATTNLAKE_LAKE": str(tmp_path / "lake")})
    lines = first.stdout.splitlines()
    assert lines[0].split() == [
        "model",
        "family",
        "n",
        "realizations",
        "fiedler",
        "hfer",
        "effective_support",
    ]
    assert (lines[-2], lines[-1].startswith("Try next: ")) == (
        f"Report: {tmp_path / 'lake/report.html'}",
        True,
    )
    assert "capture: 4/4" in first.stderr
    second = run_without("torch,transformers,tokenizers", "run", "--model", model, *SMALL, cwd=tmp_path)
    assert (second.stdout.splitlines()[:-1], second.stderr) == (lines[:-1], "")


@pytest.mark.slow
def test_only_a_model_imports_torch_and_help_imports_nothing_heavy(lake):
    script = """if True:
        import sys
        from attnlake import api
        for call in (api.status, api.verify, api.schema):
            call(sys.argv[1])
        api.compute(sys.argv[1], lengths=6)
        api.graph(sys.argv[1], family="period-2")
        sys.exit("torch" in sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", script, lake]).returncode == 0
    assert "Commands:" in run_without("numpy,polars,duckdb,pydantic,torch", "--help").stdout


@pytest.mark.slow
def test_a_terminal_gets_bars_and_standard_output_gets_only_results(lake):
    ours, theirs = pty.openpty()
    command = [sys.executable, ROOT / "cli.py", "compute", "--recompute", "--lake", lake]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, text=True, env=os.environ | {"TERM": "xterm"}
    )
    shown = os.read(ours, 2**16).decode(errors="replace")
    for end in (ours, theirs):
        os.close(end)
    assert ("━" in shown, done.stdout) == (True, "Computed 20 graphs of 5 captures.\n")


def test_every_ingest_flag_is_a_study_key():
    command = main.commands["ingest"]
    flags = {option.name for option in command.get_params(click.Context(command)) if option.expose_value}
    of_the_job = {"study", "lake", "dry_run", "scheduler", "shard"}
    without_flag = {"tokenizer", "gpu_dtype", "value_graph", "only_realizations", "only_families", "sha256"}
    assert flags - of_the_job == IngestOptions.model_fields.keys() - without_flag | {"graph", "vectors"}


@pytest.mark.parametrize("name", api.__all__)
def test_a_public_call_explains_each_argument(name):
    call = getattr(api, name)
    explained = re.findall(r"^    (\w+): \w", call.__doc__.partition("Args:")[2], re.MULTILINE)
    assert explained == list(inspect.signature(call).parameters) != []


@pytest.mark.slow
def test_a_type_checker_knows_the_options(tmp_path):
    lines = [
        "from attnlake import api",
        'api.ingest("lake", study="quick", lengths=[10], heads="stats", dry_run=True).captures',
        'api.ingest("lake", heads="some")',
        'api.intervene("lake", edits="skip")',
        "api.check(dtype=3)",
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    (tmp_path / "attnlake").symlink_to(ROOT)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--cache-dir",
        ROOT / ".mypy_cache",
        "program.py",
    ]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"^program.py:(\d): error", found, re.MULTILINE) == ["3", "4", "5"]


def test_a_query_writes_nothing_though_its_command_repoints_a_moved_lake(lake, cli):
    before = lakes.contents(lake)
    assert api.sql(lake, "from diagnostics").height == 12
    api.export(lake, "from keys", lake.parent / "keys.csv")
    api.schema(lake)
    assert lakes.contents(lake) == before
    cli("sql", "from keys", "--lake", lake)
    with duckdb.connect(lake / "lake.duckdb", read_only=True) as client:
        assert str(lake) in str(client.sql("select sql from duckdb_views()").fetchall())


def test_help_lists_the_options_by_concern(cli):
    sections = dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", cli("ingest", "--help").stdout, re.MULTILINE))
    flags = {title: re.findall(r"^  (--[\w-]+)", text, re.MULTILINE) for title, text in sections.items()}
    assert list(flags) == [
        "The model",
        "The inputs",
        "Reading your table",
        "Your own prompts",
        "The model's own answers",
        "Your own series",
        "Your own text",
        "What is kept",
        "Further tables",
        "The job",
    ]
    assert flags["Your own text"] == ["--text", "--clean"]
    assert flags["The job"] == ["--dry-run", "--scheduler", "--shard", "--lake", "--help"]
    assert "[default: 3, or every prompt]" in " ".join(sections["The inputs"].split())


def test_a_dry_run_of_a_whole_study_writes_nothing(lake, model, tmp_path):
    api.ingest(lake, model=model, **lakes.SMALL | {"family": "constant"})  # Work that `compute` would do.
    before = lakes.contents(tmp_path)
    for place in (lake, tmp_path / "new"):
        result = api.run(place, model=model, dry_run=True, **lakes.SMALL | {"family": "lorenz"})
        assert (result.ingested.captures, result.computed.graphs, result.report) == (3, 0, "")
    assert lakes.contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ingest --label tiny --family lorentz", "Did you mean 'lorenz'?"),
        ("ingest --label tiny --family logistic-4.5", "0 < r ≤ 4"),
        ("ingest --label tiny --lengths 100-200", "START:STOP:STEP"),
        ("ingest --label tiny --lengths 1", "from 2 to 16,384"),
        ("ingest --label tiny --lengths 2:99999999999", "from 2 to 16,384"),
        ("ingest --label tiny --lengths 2002", "largest n that fits is 2000"),
        ("ingest --label tiny --pool max", "'last', 'mean'"),
        ("ingest --label tiny --device gpu", "cpu, cuda"),
        ("ingest --label tiny --device cuda:99", "--device cpu"),
        ("ingest --label tiny --tag oops", "name=value"),
        ("ingest --label tiny --column x", "without --series"),
        ("ingest --label tiny --series nowhere.csv", "no file nowhere.csv"),
        ("ingest --label tiny --shard 3/3", "from 0 to K − 1"),
        ("ingest --model tiny --label new --layers 3", "Give --layers some of: 1, 2"),
        ("ingest --model ./nowhere", "no model folder"),
        ("run quik", "Did you mean 'quick'?"),
        ("compute --lengths x", "malformed"),
        ("compute --device mps", "cpu, cuda"),
        ("compute --device cuda:99 --recompute", "--device cpu"),
        ("sql select_nothing", "lists the views"),
        ("report --family lorenz", "no family named 'lorenz'"),
        ("report --chart diagnostic", "Did you mean 'diagnostics'?"),
        ("merge nowhere", "There is no lake"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_the_lake_as_it_was(lake, cli, arguments, message):
    before = [lakes.contents(lake / folder) for folder in ("catalog", "tables", "tensors")]
    result = cli(*arguments.split(), "--lake", lake)
    assert (result.exit_code in (1, 2), result.stdout) == (True, "")
    assert message in result.stderr
    assert len(result.stderr) < 500
    assert [lakes.contents(lake / folder) for folder in ("catalog", "tables", "tensors")] == before


def test_sql_without_a_query_lists_the_views(clean, cli):
    assert "- `fiedler`: The second smallest" in cli("sql", "--all", "--lake", clean).stdout
    assert json.loads(
        cli("sql", "select count(*) as c from keys", "--format", "json", "--lake", clean).stdout
    ) == [{"c": 12}]
