import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lakes
from attnlake import api
from attnlake.store import AttnlakeError, Lake

PLAIN_CLIENT = """
import duckdb, sys
query = "select distinct model from diagnostic_summary natural join hfer_at(0.3) natural join extrapolation"
print(duckdb.connect(sys.argv[1]).sql(query).fetchall())
"""


def ask_plain_client(lake, cwd):
    command = [sys.executable, "-c", PLAIN_CLIENT, lake / "lake.duckdb"]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ['with space/it\'s "quoted"', "données [1]/a*b?", "model=x/n=3", "50% #1 {a} $b::c"]
)
def test_a_lake_works_under_any_folder_name(tmp_path, model, clean, name, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(clean, tmp_path / "données 1/aXbY")  # What the name would match as a glob.
    lakes.build(name, model)
    lakes.assert_same_tables(name, clean)
    assert ask_plain_client(tmp_path / name, cwd=clean) == "[('tiny',)]"


def test_a_moved_lake_works_at_once_and_any_command_repoints_its_database(lake, clean, tmp_path, cli):
    api.status(lake)
    moved = lake.rename(tmp_path / "moved")
    lakes.assert_same_tables(moved, clean)
    cli("sql", "--lake", moved, "select 1")
    assert ask_plain_client(moved, cwd=clean) == "[('tiny',)]"


@pytest.mark.slow
def test_a_read_only_lake_is_read_and_reported_but_not_touched(lake, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in [lake, *lake.rglob("*")]:
        path.chmod(0o555)
    before = lakes.contents(lake)
    assert api.sql(lake, "from diagnostics").height == api.status(lake).keys == 12
    assert api.report(lake, family="period-2") == str(tmp_path / "report.html")
    assert 'id="gallery">\n    <div class="chart"' in (tmp_path / "report.html").read_text()
    assert api.verify(lake).problems == ()
    for write in (
        lambda: api.compute(lake, lengths=12),
        lambda: api.prune(lake),
        lambda: lakes.build(lake, model, lengths=30),
    ):
        with pytest.raises(AttnlakeError, match="read-only"):
            write()
    assert lakes.contents(lake) == before


@pytest.mark.slow
def test_names_never_collide_or_escape(tmp_path, model):
    lake, names = (
        tmp_path / "a/b/lake",
        ["../../up", "/root", "..", "Case", "case", "x/y", "x_y", "naïve'; drop view keys; --", "n" * 300],
    )
    for index, name in enumerate(names):
        api.ingest(lake, model=model, label=name, series=[index, 0, 9], name=name, lengths=6)
    api.compute(lake)
    assert sorted(api.sql(lake, "select family from diagnostics where model = family")["family"]) == sorted(
        names
    )
    assert all(lake in path.parents for path in lakes.contents(tmp_path))
    assert (
        len({Lake(lake).hidden(name, name, 0, 6, 2).tobytes() for name in ("Case", "case", "x/y", "x_y")})
        == 4
    )


def test_a_folder_of_other_things_is_not_made_a_lake(tmp_path, model):
    (tmp_path / "thesis.tex").touch()
    for place, message in (
        (tmp_path, r"holds other things \(thesis.tex\)"),
        (tmp_path / "thesis.tex", "is a file"),
    ):
        with pytest.raises(AttnlakeError, match=message):
            lakes.build(place, model)
    assert list(tmp_path.iterdir()) == [tmp_path / "thesis.tex"]


@pytest.mark.parametrize(
    "command", ["sql", "status", "report", "graph", "verify", "compute", "prune", "compact"]
)
def test_a_command_that_needs_a_lake_never_creates_one(tmp_path, cli, command):
    result = cli(command, "--lake", tmp_path / "typo")
    assert (result.exit_code, "There is no lake at" in result.stderr, (tmp_path / "typo").exists()) == (
        1,
        True,
        False,
    )


@pytest.mark.slow
def test_commits_link_only_within_a_folder(tmp_path, model, clean, monkeypatch):
    link = os.link

    def within_a_folder(source, target):
        if Path(source).parent != Path(target).parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        link(source, target)

    monkeypatch.setattr(os, "link", within_a_folder)
    lakes.build(tmp_path, model)
    lakes.flip(next((tmp_path / "tables/hubs").iterdir()))
    api.verify(tmp_path, repair=True)
    api.compute(tmp_path)
    lakes.assert_same_tables(tmp_path, clean)


@pytest.mark.parametrize("code", ["EPERM", "ENOSYS", "ENOTSUP", "EINVAL", "EXDEV"])
def test_a_disk_without_hard_links_is_named_as_that(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(getattr(errno, code), "Refused")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(AttnlakeError, match="has no hard links"):
        Lake.create(tmp_path)
    assert lakes.contents(tmp_path) == {}
