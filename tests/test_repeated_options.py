"""An option that is given twice adds up, or is an error. Neither value is ever dropped."""

import click
import pytest

import tiny
from attnlake import api
from attnlake.cli import main


def test_models_families_lengths_files_and_layers_add_up(tmp_path, model, cli):
    lake, other = tmp_path / "lake", tiny.save(tmp_path / "other", "gpt2")
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"the cat {name}\n")
    repeated = {
        "--model": (model, other),
        "--family": ("constant", "lorenz"),
        "--lengths": ("8", "10:12:2"),
        "--prompts": (tmp_path / "a.txt", tmp_path / "b.txt"),
        "--forecast": (2, 3),
    }
    arguments = [word for flag, values in repeated.items() for value in values for word in (flag, value)]
    assert cli("ingest", *arguments, "--realizations", 1, "--lake", lake).exit_code == 0
    found = api.sql(
        lake, "select family, count(distinct model), count(*) from keys group by all order by all"
    )
    assert found.rows() == [("a", 2, 2), ("b", 2, 2), ("constant", 2, 6), ("lorenz", 2, 6)]
    assert api.sql(lake, "select distinct t from extrapolation").height == 2
    edit = "intervene --edit skip --horizon 2 --family lorenz --at 1 --at=2 --lengths 8 --lengths 12"
    assert cli(*edit.split(), "--lake", lake).exit_code == 0
    assert api.sql(lake, "select distinct n, layer from effects").height == 4


SINGLE = [
    (name, option.opts[0])
    for name, command in main.commands.items()
    for option in command.get_params(click.Context(command))
    if isinstance(option, click.Option) and not (option.multiple or option.is_flag)
]


def test_every_option_of_one_value_is_refused_the_second_time(cli):
    assert len(SINGLE) > 80
    for command, flag in SINGLE:
        done = cli(command, flag, "1", f"{flag}=2")
        assert (done.exit_code, "is given 2 times" in done.stderr) == (2, True), (command, flag)


@pytest.mark.parametrize(
    "arguments", ["ingest --score --no-score", "report --chart models --choose n=1 --choose n=2"]
)
def test_options_that_contradict_each_other_are_refused(cli, arguments):
    assert cli(*arguments.split()).exit_code == 2


def test_a_value_that_looks_like_a_flag_is_no_repeat(cli, lake):
    assert (
        cli(
            "sql",
            "from keys",
            "--title",
            "--x",
            "--x",
            "n",
            "--y",
            "n",
            "--output",
            lake.parent / "a.svg",
            "--lake",
            lake,
        ).exit_code
        == 0
    )
