"""The docs' examples, with a tiny model in a folder that has the real model's name."""

import contextlib
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import lakes
import tiny
from attnlake import api
from attnlake.cli import main
from attnlake.ingest.study.options import DEFAULT_MODEL, IngestOptions
from attnlake.ingest.study.study_file import read_study
from attnlake.store import Lake

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def fences(page):
    """Return the language and the text of each block of code, in order."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def blocks(language, pages=PAGES):
    return [text for page in pages for its_language, text in fences(page) if its_language == language]


def commands(*texts):
    lines = (line for text in texts for line in text.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("attnlake ")]


def value_of(flag, arguments):
    return arguments[arguments.index(flag) + 1] if flag in arguments else None


@contextlib.contextmanager
def reading_in(folder):
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.delenv("ATTNLAKE_LAKE", raising=False)
        # Small graphs are quick to lay out.
        patch.setattr("attnlake.reports.token_graphs.default_key.USUAL_N", 50)
        yield


@pytest.fixture(scope="module")
def after_tutorial(tmp_path_factory):
    """The folder of someone who has run the quick study."""
    folder = tmp_path_factory.mktemp("reader")
    tiny.save(folder / DEFAULT_MODEL, num_hidden_layers=12)
    for name in ("docs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    with reading_in(folder):
        api.ingest("lake", "quick")
        api.compute("lake")
    return folder


@pytest.fixture
def reader(after_tutorial, tmp_path):
    with reading_in(shutil.copytree(after_tutorial, tmp_path / "clone")):
        yield


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks("sh", [page]) or blocks("python", [page])],
    ids=lambda page: page.name,
)
def test_a_page_can_be_followed_after_the_tutorial_alone(reader, page):
    lake = "lake"
    for language, text in fences(page):
        if language == "python":
            exec(text, {"__name__": "example"})
        elif language == "sql":
            assert api.sql(lake, text).height, text
        elif language == "sh":
            for arguments in commands(text):
                lakes.succeed(*arguments)
                lake, output = value_of("--lake", arguments) or "lake", value_of("--output", arguments)
                assert output is None or Path(output).stat().st_size


@pytest.mark.slow
def test_plain_zarr_reads_what_the_lake_does(reader):
    exec(blocks("python", [ROOT / "docs/architecture.md"])[0], names := {})
    key = *names["key"], names["layer"]
    assert names["attention"].tolist() == Lake("lake").attention(*key).tolist()
    assert names["hidden"].tolist() == Lake("lake").hidden(*key).tolist()


@pytest.mark.slow
def test_each_query_of_the_results_has_an_answer(reader):
    few = {"family": "period-4,lorenz", "lengths": 100}
    api.ingest("lake", heads="full", graph="value", **few)
    api.compute("lake")
    api.intervene("lake", edit="keep-near=8", at=4, **few)
    api.intervene("lake", edit="patch-pattern=L1H0+L2H1", donor="period-4", **few | {"family": "lorenz"})
    for file in sorted((ROOT / "examples").rglob("*.sql")):
        assert api.sql("lake", file.read_text("utf-8").replace("n = 1000", "n = 100")).height, file.name


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # In a process of its own, since the kernel's client leaves sockets to the garbage collector.
    execute = "from nbclient.cli import main; main()"
    subprocess.run([sys.executable, "-c", execute, "tour.ipynb"], cwd=examples, check=True)
    assert api.sql(examples / "tour-lake", "select max(restored) from effect_summary").item() > 0.1


@pytest.mark.parametrize("arguments", commands(*blocks("bash")), ids=" ".join)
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


def test_the_reference_pages_are_current():
    for name, make in runpy.run_path(ROOT / "docs/generate.py")["PAGES"].items():
        assert (ROOT / "docs" / name).read_text("utf-8") == make(), "Run python docs/generate.py."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub("[,?`']", "", heading).lower().replace(" ", "-") for heading in headings]
