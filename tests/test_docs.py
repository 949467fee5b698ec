"""The docs' examples, with a tiny model in a folder that has the real model's name."""

import contextlib
import re
import shlex
import shutil
from pathlib import Path

import pytest

import lakes
import tiny
from attnlake import api
from attnlake.cli import main
from attnlake.ingest.study.options import DEFAULT_MODEL, IngestOptions
from attnlake.ingest.study.study_file import read_study
from attnlake.store import Lake

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


def commands(language):
    lines = (line for block in blocks(language) for line in block.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("attnlake ")]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """In the folder of someone who has run the quick study and then every command in the docs."""
    folder = tmp_path_factory.mktemp("reader")
    tiny.save(folder / DEFAULT_MODEL, num_hidden_layers=12)
    for name in ("docs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.delenv("ATTNLAKE_LAKE", raising=False)
        # Small graphs are quick to lay out.
        patch.setattr("attnlake.reports.token_graphs.default_key.USUAL_N", 50)
        api.ingest("lake", "quick")
        for arguments in commands("sh"):
            lakes.succeed(*arguments)
        yield folder


@pytest.mark.slow
def test_the_commands_make_the_files_they_name(reader):
    outputs = [
        arguments[arguments.index("--output") + 1] for arguments in commands("sh") if "--output" in arguments
    ]
    assert len(outputs) > 5
    assert [name for name in outputs if not (reader / name).stat().st_size] == []


@pytest.mark.slow
@pytest.mark.parametrize("query", blocks("sql"))
def test_each_query_has_an_answer(reader, query):
    assert api.sql("lake", query).height


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted((ROOT / "examples").rglob("*.sql")), ids=lambda file: file.name)
def test_each_query_of_the_results_has_an_answer(reader, file):
    assert api.sql("lake", file.read_text("utf-8").replace("n = 1000", "n = 400")).height


@pytest.mark.slow
def test_the_python_examples_run_and_plain_zarr_reads_what_the_lake_does(reader):
    readings = []
    for block in blocks("python"):
        exec(block, names := {"__name__": "example"})
        readings += [(names["attention"].tolist(), names["hidden"].tolist())] if "hidden" in names else []
    assert len(readings) == 2
    assert readings[0] == readings[1]


@pytest.mark.parametrize("arguments", commands("bash"), ids=" ".join)
def test_commands_that_need_a_cluster_or_a_download_have_valid_options(arguments):
    given = main.commands[arguments[0]].make_context(arguments[0], arguments[1:]).params
    options = {name: value for name, value in given.items() if name in IngestOptions.model_fields}
    if arguments[0] in ("run", "ingest"):
        assert read_study(given.get("study"), options).steps
    assert {argument for argument in arguments if argument.startswith("--")} <= {
        f"--{'no-' if value is False else ''}{name}".replace("_", "-")
        for name, value in given.items()
        if value is not None
    }


def test_the_study_files_are_valid(tmp_path):
    for place, block in enumerate(blocks("toml")):
        (tmp_path / f"{place}.toml").write_text(block)
    assert all(
        read_study(path, {}).steps for path in [*tmp_path.iterdir(), *(ROOT / "examples").rglob("*.toml")]
    )


def test_the_architecture_page_quotes_the_source():
    def words(text):
        return " ".join(text.split())

    folders = [ROOT / name for name in ("api", "store", "ingest", "compute", "queries", "reports")]
    files = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".sql")]
    source = words(" ".join(path.read_text("utf-8") for path in files))
    assert len(blocks("text")) > 5
    assert [block for block in blocks("text") if words(block) not in source] == []


def test_the_schema_page_is_current(tmp_path):
    assert (ROOT / "docs/schema.md").read_text("utf-8").endswith(api.schema(Lake.create(tmp_path)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub("[,?`]", "", heading).lower().replace(" ", "-") for heading in headings]
