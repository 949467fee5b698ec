"""No command destroys what is the user's, and nothing that is removed or shared gives anything away."""

import os
import shutil
import subprocess
import sys

import duckdb
import polars as pl
import pytest
import zarr

import lakes
import tiny
from attnlake import api
from attnlake.store import AttnlakeError
from tiers import slow_after, slow_except

SECRET, LABEL = "the patient has gout", "confidential"


def all_text(folder):
    """Every file's bytes, with Parquet and Zarr decoded."""
    pieces = [data.decode(errors="ignore") for data in lakes.contents(folder).values()]
    pieces += [str(pl.read_parquet(file.read_bytes()).rows()) for file in folder.rglob("*.parquet")]
    pieces += ["".join(zarr.open(group, mode="r")["node_text"][:]) for group in folder.rglob("*.zarr")]
    return "\n".join(pieces)


@pytest.fixture
def patients(tmp_path, model):
    file = tmp_path / "patients.csv"
    file.write_text(f"text,note\n{SECRET},{LABEL}\nthe cat sat,open\n")
    api.ingest(tmp_path / "lake", model=model, label="m", prompts=file)
    api.compute(tmp_path / "lake")
    return tmp_path / "lake", file


def test_no_command_overwrites_a_file_that_was_ingested(patients, model, cli, tmp_path):
    lake, file = patients
    (tmp_path / "notes").mkdir()
    pages = [tmp_path / "notes" / name for name in ("a.html", "b.html")]
    for page in pages:
        page.write_text("<p>the cat sat on the mat</p>")
    api.ingest(lake, label="m", text=tmp_path / "notes", lengths=4)
    (tmp_path / "link.csv").symlink_to(file)
    chart = ["sql", "from keys", "--x", "n", "--y", "n"]
    attempts = [
        (["sql", "from keys"], file),
        (["sql", "from keys"], tmp_path / "link.csv"),
        (["compare", "--by", "note"], file),
    ]
    attempts += [(command, pages[1]) for command in (["report"], ["inspect"], ["graph"], chart)]
    before = {path: path.read_bytes() for path in (file, *pages)}
    for command, output in attempts:
        done = cli(*command, "--output", output, "--lake", lake)
        assert (done.exit_code, "would overwrite" in done.stderr) == (1, True), command
    assert {path: path.read_bytes() for path in before} == before
    for _ in range(2):
        api.export(lake, "from keys", tmp_path / "notes/result.csv")


@pytest.mark.parametrize(
    "name",
    slow_after(
        1, ["lake.json", "lake.duckdb", "catalog/00000001.json", "catalog/99999999.json", "x/../tables/t.csv"]
    ),
)
def test_no_output_goes_among_any_lakes_own_files(lake, clean, name):
    before = lakes.contents(lake)
    with pytest.raises(AttnlakeError, match="belongs to the lake"):
        api.export(clean, "from keys", lake / name, format="json")
    assert lakes.contents(lake) == before
    api.export(lake, "from keys", lake / "keys.csv")


OWN = """
    create type mood as enum ('good', 'bad'); create sequence ids; create schema notes;
    create table notes.moods (id integer primary key default nextval('ids'), mood mood);
    insert into notes.moods (mood) values ('bad');
    create table mine as select family, n from keys; create view counted as select count(*) from keys;
    create macro twice(x) as 2 * x; create table user_tables.a as select 1; create table stored.b as select 2;
"""


def test_what_a_user_makes_in_the_database_outlives_every_refresh(lake):
    api.status(lake)
    with duckdb.connect(lake / "lake.duckdb") as client:
        client.execute(OWN)
    api.status(lake)
    api.compute(lake, lengths=6)
    with duckdb.connect(lake / "lake.duckdb", read_only=True) as client:
        query = "select (select count(*) from mine), (from counted), twice(id), mood from notes.moods"
        assert client.sql(query).fetchall() == [(12, 18, 2, "bad")]
        assert client.sql("from user_tables.a, stored.b").fetchall() == [(1, 2)]


@pytest.mark.parametrize("ending", slow_except(["closed", "killed"], "closed"))
@pytest.mark.parametrize("first", slow_after(1, ["select 1", "create table early as select 1"]))
def test_a_client_that_has_the_database_open_loses_nothing(lake, first, ending, caplog):
    api.status(lake)
    script = """if True:
        import duckdb, os, sys
        client = duckdb.connect(sys.argv[1])
        client.execute(sys.argv[2])
        print(flush=True)
        ending = input()
        client.execute("create table mine as select 7")
        os._exit(0) if ending == "killed" else client.close()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, lake / "lake.duckdb", first], **pipes) as client:
        client.stdout.readline()
        api.compute(lake, lengths=6)
        client.communicate(ending)
    assert ("lake.duckdb is out of date" in caplog.text) == ("early" in first)
    api.status(lake)
    assert sorted(file.name for file in lake.glob("lake.duckdb*")) == ["lake.duckdb", "lake.duckdb.stamp"]
    with duckdb.connect(lake / "lake.duckdb", read_only=True) as client:
        assert client.sql("select (from mine), count(*) from keys").fetchall() == [(7, 18)]


@pytest.mark.slow
def test_what_is_removed_is_nowhere_in_the_folder(patients):
    lake, _ = patients
    api.ingest(lake, label="m", prompts=[{"text": "the dog sat", "note": "open"}])
    api.compute(lake)
    api.compact(lake)
    api.report(lake)
    (lake / "damaged").mkdir()
    (lake / "damaged/old").write_text(SECRET)
    assert (SECRET in all_text(lake), LABEL in all_text(lake)) == (True, True)
    done = api.prune(lake, family="patients", realization=0, remove=True)
    assert (SECRET in all_text(lake), LABEL in all_text(lake), done.shared_inputs) == (False, False, 0)
    assert (api.sql(lake, "from diagnostics").height, api.verify(lake).problems) == (2, ())


@pytest.mark.parametrize(
    "other", slow_after(1, [{"label": "other", "family": "patients"}, {"label": "m", "prompt": SECRET}])
)
def test_text_that_another_key_needs_is_said_to_stay(patients, model, other):
    lake, _ = patients
    api.ingest(lake, model=model, **other)
    done = api.prune(lake, model="m", family="patients", realization=0, remove=True)
    assert "The text or states of 1 of these inputs stay on disk" in str(done)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's folder, with a lake of two models that are named by their paths."""
    home = tmp_path_factory.mktemp("home") / "o'hara-é"
    home.mkdir()
    (home / "cases.csv").write_text(f"text,note\n{SECRET},{LABEL}\nthe cat sat,open\na dog ran far,open\n")
    folders = [tiny.save(home / run / "final", made=tiny.model(seed=seed)) for seed, run in enumerate("ab")]
    api.ingest(
        home / "lake",
        model=folders,
        prompts=home / "cases.csv",
        family="lorenz",
        lengths=8,
        forecast=2,
        tag="a=1",
    )
    api.compute(home / "lake")
    return home


@pytest.mark.slow
def test_no_page_or_picture_holds_a_path(home, tmp_path):
    lake, key = home / "lake", {"model": str(home / "a/final"), "family": "cases"}
    api.report(lake, tmp_path / "report.html")
    api.inspect(lake, tmp_path / "inspect.html", **key)
    api.compare(lake, "model", family="lorenz", output=[tmp_path / "compare.html", tmp_path / "compare.svg"])
    api.save_chart(api.chart(lake, "models"), tmp_path / "chart.svg")
    for suffix in ("svg", "graphml"):
        api.graph(lake, tmp_path / f"graph.{suffix}", **key)
    for file, data in lakes.contents(tmp_path).items():
        assert (b"a/final" in data, home.parent.name.encode() + b"/" in data, b"hara-" in data) == (
            True,
            False,
            False,
        ), file


def test_a_lake_for_sharing_holds_no_path_and_works_anywhere(home, tmp_path):
    piece = tmp_path / "piece"
    api.merge(piece, home / "lake", tensors=False)
    api.status(piece)
    assert ("hara-" in all_text(piece), tmp_path.name in all_text(piece)) == (False, False)
    for view in ("layer_diagnostics", "extrapolation", "scores", "tags"):
        ours, theirs = (api.sql(lake, f"from {view} order by all") for lake in (piece, home / "lake"))
        assert ours.drop("model").equals(theirs.drop("model"))
        assert set(ours["model"]) == {"a/final", "b/final"}
    moved = piece.rename(tmp_path / "moved")
    with duckdb.connect(moved / "lake.duckdb", read_only=True) as client:
        assert len(client.sql("from diagnostics").fetchall()) == 12
    with pytest.raises(AttnlakeError, match="--model FOLDER --label a/final"):
        api.ingest(moved, label="a/final", family="constant", lengths=8)
    assert (
        api.ingest(
            moved, model=home / "a/final", label="a/final", family="lorenz", lengths=8, restore=True
        ).captures
        == 3
    )


@pytest.mark.slow
def test_a_model_is_not_doubled_by_meeting_its_own_short_name(home, tmp_path):
    piece, source = tmp_path / "piece", shutil.copytree(home / "lake", tmp_path / "source")
    assert api.merge(piece, source, tensors=False).keys == 12
    assert (api.merge(source, piece).keys, api.merge(piece, source).keys) == (0, 0)
    assert api.sql(piece, "select count(*), bool_and(has_tensors) from keys").row(0) == (12, True)


@pytest.mark.slow
def test_a_report_says_that_it_quotes_prompts_and_can_be_made_without_them(patients, cli):
    lake, _ = patients
    for flags, quotes in (([], True), (["--no-prompts"], False)):
        assert cli("report", *flags, "--lake", lake).exit_code == 0
        page = (lake / "report.html").read_text()
        found = [
            words in page for words in (SECRET, LABEL, "This report quotes some", '<figure id="gallery">')
        ]
        assert (found, '<figure id="prompts">' in page) == ([quotes] * 4, True)


@pytest.mark.slow
def test_control_characters_are_drawn_as_codes(tmp_path, model):
    rows = [{"text": "the\x00cat\x0b", "note": "a\x00b"}, {"text": "a dog", "note": "c\x0bd\uffff"}]
    api.ingest(tmp_path, model=model, label="m\x01", prompts=rows, name="f\x0c")
    api.compute(tmp_path)
    script = """if True:
        import sys
        from attnlake import api
        lake = sys.argv[1]
        charts = [
            api.chart(lake, "prompts", choose={"field": "note"}),
            api.graph(lake, lake + "/graph.graphml"),
            api.plot(lake, "from records", x="value", y="realization", color="family", title="\\x08\\\\beta"),
        ]
        for place, chart in enumerate(charts):
            for suffix in ("svg", "png", "pdf"):
                api.save_chart(chart, f"{lake}/{place}.{suffix}")"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert "a‹U+0000›b" in (tmp_path / "0.svg").read_text()
    assert "‹U+0008›\\beta" in (tmp_path / "2.svg").read_text()
    assert "‹U+0000›" in (tmp_path / "graph.graphml").read_text()


@pytest.mark.parametrize(
    "options",
    [
        {"prompts": '{"text": "the cat", "note": "a\\ud83d"}'},
        {"prompts": '{"text": "the cat", "no\\ud83d": "a"}'},
        {"prompts": '{"text": "the cat", "note": ["a\\ud83d"]}'},
        {"series": '{"id": "a\\ud83d", "y": [1, 2, 3]}', "lengths": 4},
        {"text": '{"text": "the cat sat", "family": "a\\ud83d"}', "lengths": 2},
        {"tag": "a=\udcff"},
        {"tag": {"\udcff": 1}},
        {"label": "\udcff"},
        {"prompt": "the cat", "name": "\udcff"},
    ],
    ids=ascii,
)
def test_half_of_a_character_is_refused_in_words(tmp_path, model, options):
    for kind in options.keys() & {"prompts", "series", "text"}:
        (tmp_path / "in.jsonl").write_text(options[kind] + "\n" + options[kind])
        options = options | {kind: tmp_path / "in.jsonl"}
    with pytest.raises(AttnlakeError, match="half of a character"):
        api.ingest(tmp_path / "lake", model=model, **options)
    assert not (tmp_path / "lake").exists()


def test_half_of_a_character_in_a_question_is_refused_in_words(clean):
    for ask in (lambda: api.sql(clean, "select '\udcff'"), lambda: api.compare(clean, "\udcff")):
        with pytest.raises(AttnlakeError, match="half of a character"):
            ask()


def test_help_is_written_whatever_the_encoding_of_standard_output():
    command = [sys.executable, "-m", "attnlake.cli", "ingest", "--help"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True
    )
    assert "0 to K−1" in done.stdout.decode()
