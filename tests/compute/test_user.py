"""A user's own function, as a table."""

import functools
import re
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import lakes
from attnlake import api
from attnlake.compute.fingerprint import fingerprint
from attnlake.store import AttnlakeError, DamageError, Lake, NameTakenError, batch


def measure(attention, hidden, power=2):
    attention *= 0.5  # Must not reach the other lengths.
    return {"trace": 2 * np.trace(attention), "size": (np.abs(hidden) ** power).sum()}


def test_a_users_function_becomes_a_view_that_joins_and_resumes(lake):
    assert api.map_layers(lake, "mine", measure, family="period-2").graphs == 8
    assert api.map_layers(lake, "mine", measure).graphs == 12
    assert api.map_layers(lake, "mine", measure).graphs == 0
    rows = api.sql(
        lake,
        "from mine natural join (select model, family, realization, n, layer, sum(energy) as energy from "
        "modes group by all)",
    )
    assert rows.height == 24
    np.testing.assert_allclose(rows["size"], rows["energy"], rtol=1e-4)
    np.testing.assert_allclose(
        rows["trace"], [np.trace(Lake(lake).attention(*row[:5])) for row in rows.rows()], rtol=1e-6
    )
    assert "## `mine`" in api.schema(lake)


def test_a_users_table_is_bound_to_its_function(lake):
    api.map_layers(lake, "mine", functools.partial(measure, power=1))
    for other in (functools.partial(measure, power=3), lambda attention, hidden: 1):
        with pytest.raises(NameTakenError, match="replace=True"):
            api.map_layers(lake, "mine", other)
    api.map_layers(lake, "mine", lambda attention, hidden: len(hidden), layers=2, lengths=10, replace=True)
    assert api.sql(lake, "select distinct * exclude (model, family, realization) from mine").to_dicts() == [
        {"n": 10, "layer": 2, "value": 10}
    ]


class Scaled:
    def __init__(self, factor):
        self.factor = factor

    def trace(self, attention, hidden):
        return self.factor * np.trace(attention)


def test_a_change_of_setting_helper_or_object_is_a_change_of_function(lake):
    settings, helper = {"factor": 1}, Scaled(1).trace

    def function(attention, hidden):
        return settings["factor"] * helper(attention, hidden)

    assert [api.map_layers(lake, "mine", function).graphs for _ in range(2)] == [20, 0]
    for settings["factor"], helper in ((2, Scaled(1).trace), (1, Scaled(2).trace), (1, measure)):  # noqa: B007
        with pytest.raises(NameTakenError):
            api.map_layers(lake, "mine", function)
    assert [api.map_layers(lake, "named", Scaled(k).trace, version="a").graphs for k in (1, 2)] == [20, 0]


def test_a_replacement_that_fails_leaves_the_table(lake):
    api.map_layers(lake, "mine", measure)
    with pytest.raises(ZeroDivisionError):
        api.map_layers(lake, "mine", lambda attention, hidden: 1 / 0, replace=True)
    assert api.sql(lake, "from mine").height == 24


@pytest.mark.parametrize(
    ("name", "result", "message"),
    [
        ("modes", 1, "built-in view"),
        ("a b", 1, "cannot name"),
        ("ok", {1, 2}, "returned set"),
        ("ok", {"N": 1}, "taken"),
    ],
)
def test_a_users_mistake_is_named(lake, name, result, message):
    with pytest.raises(AttnlakeError, match=message):
        api.map_layers(lake, name, lambda attention, hidden: result)


def test_a_setting_in_a_namespace_is_part_of_the_function_and_the_refusal_gives_the_way_out(lake):
    cfg = SimpleNamespace(k=1)

    def function(attention, hidden):
        return cfg.k

    api.map_layers(lake, "mine", function, family="period-2")
    cfg.k = 2
    with pytest.raises(NameTakenError) as refusal:
        api.map_layers(lake, "mine", function)
    assert api.sql(lake, "select distinct value from mine").item() == 1
    [bound] = re.findall(r"version='(.*)'", str(refusal.value))
    with pytest.raises(NameTakenError):
        api.map_layers(lake, "mine", lambda attention, hidden: 1, version=bound, layers=1)
    assert api.map_layers(lake, "mine", lambda attention, hidden: 1, version=bound).graphs == 12


SETTINGS = """
import numpy as np
k = 1

@np.errstate(all="ignore")
def shifted(x):
    return x + 1
"""
SCRIPT = """
import dataclasses, enum, functools, sys, types
import numpy as np
import settings
from attnlake.compute.fingerprint import fingerprint

@dataclasses.dataclass(frozen=True)
class Config:
    k: int = 1
    def scaled(self, x):
        return self.k * x * Limits.most

class Limits:
    most = 1

class Mode(enum.Enum):
    A = 1

config, weights, space = Config(), np.ones(5000), types.SimpleNamespace(inner=types.SimpleNamespace(k=1))

@functools.cache
def depth(n):
    return n and 1 + depth(n - 1)

def function(attention, hidden):
    chosen = [name for name in "abc" if name in {"a", "b", "x", "y"}]
    return config.scaled(weights.sum() * space.inner.k * settings.k) + len(chosen) + depth(2) + Mode.A.value

print(fingerprint(function))
for change in sys.argv[1:]:
    exec(change)
    print(fingerprint(function))
"""


def test_a_fingerprint_is_the_same_in_every_process_and_changes_with_every_setting(tmp_path):
    changes = [
        "config = Config(2)",
        "Limits.most = 2",
        "weights[2500] = 2",
        "space.inner.k = 2",
        "settings.k = 2",
    ]
    (tmp_path / "settings.py").write_text(SETTINGS)

    def run(name, text, *arguments):
        (tmp_path / name).write_text(text)
        return subprocess.check_output([sys.executable, tmp_path / name, *arguments], text=True).split()

    found = run("script.py", SCRIPT, *changes)
    assert len(set(found)) == len(changes) + 1
    assert run("moved.py", "\n\n" + SCRIPT) == found[:1]
    assert run("script.py", SCRIPT.replace("1 + depth", "2 + depth")) != found[:1]
    (tmp_path / "settings.py").write_text(SETTINGS.replace("x + 1", "x + 100"))
    assert run("script.py", SCRIPT) != found[:1]


def test_a_function_that_cannot_be_pickled_needs_a_version():
    lock = threading.Lock()
    with pytest.raises(AttnlakeError, match="version="):
        fingerprint(lambda attention, hidden: lock.locked())


def test_a_table_of_the_first_release_is_continued_only_with_the_version_that_the_refusal_quotes(tmp_path):
    def trace(attention, hidden):
        return np.trace(attention)

    lake = lakes.old(tmp_path / "lake")
    before = api.sql(lake, "from own")
    api.compute(lake, lengths=5)
    with pytest.raises(NameTakenError, match="replace=True") as refusal:
        api.map_layers(lake, "own", trace)
    [stored] = re.findall(r"version='(.*)'", str(refusal.value))
    assert api.map_layers(lake, "own", trace, version=stored).graphs > 0
    after = api.sql(lake, "from own")
    assert (after.join(before, on=before.columns).height, 5 in after["n"]) == (before.height, True)


@pytest.mark.slow
def test_a_replacement_that_fails_midway_leaves_the_whole_old_table(lake, monkeypatch):
    monkeypatch.setattr(batch, "_PARTS", 1)  # Any other job would commit after each capture.
    api.map_layers(lake, "mine", measure)
    before, calls = api.sql(lake, "from mine order by all"), []

    def failing(attention, hidden):
        calls.append(None)
        return 1 / (15 - len(calls))

    monkeypatch.setattr("attnlake.store.files.group_reader._STRETCH_SLABS", 1)
    with pytest.raises(ZeroDivisionError):
        api.map_layers(lake, "mine", failing, replace=True, workers=1)
    lakes.flip(next((lake / "tensors").rglob("hidden/c.0.0.0")))
    with pytest.raises(DamageError, match="The table was left unchanged"):
        api.map_layers(lake, "mine", lambda attention, hidden: 1, replace=True)
    assert api.sql(lake, "from mine order by all").equals(before)


@pytest.mark.parametrize("copy_too", [False, True])
@pytest.mark.slow
def test_losing_a_replacements_commit_never_mixes_two_functions(lake, copy_too):
    api.map_layers(lake, "mine", lambda attention, hidden: 1, version="old")
    api.map_layers(lake, "mine", lambda attention, hidden: 2, version="new", family="period-2", replace=True)
    replacement = sorted((lake / "catalog").glob("*.json"))[-2]  # The last only ends the command.
    api.map_layers(lake, "mine", lambda attention, hidden: 2, version="new", realization=0)
    lakes.flip(replacement)
    if copy_too:
        replacement.with_suffix(".copy").unlink()
    api.verify(lake, repair=True)
    found = api.sql(lake, "select value, count(*) from mine group by value").rows()
    assert found == [(2, 4 if copy_too else 16)]


def test_replacing_the_rows_of_one_length_keeps_those_of_the_others(lake):
    api.map_layers(lake, "mine", lambda attention, hidden: 1, version="same")
    api.map_layers(lake, "mine", lambda attention, hidden: 2, version="same", lengths=10, replace=True)
    found = api.sql(lake, "select n, value, count(*) from mine group by all order by n").rows()
    assert found == [(10, 2, 12), (24, 1, 12)]


def test_a_layer_that_was_not_captured_is_named(lake, caplog):
    with pytest.raises(AttnlakeError, match=r"No chosen layer \(99\) was captured. Choose from: 1, 2"):
        api.map_layers(lake, "mine", measure, layers=99)
    assert api.map_layers(lake, "mine", measure, lengths=11).graphs == 0
    assert "No key matches" in caplog.text


def test_a_module_that_a_function_imports_as_it_runs_is_part_of_it(tmp_path, monkeypatch):
    def function(attention, hidden):
        from my_scores import FACTOR

        return FACTOR * attention.trace()

    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for factor in (1, 1, 20):
        (tmp_path / "my_scores.py").write_text(f"FACTOR = {factor}")
        found.append(fingerprint(function))
        del sys.modules["my_scores"]
    assert found[0] == found[1] != found[2]


def test_a_module_in_a_folder_without_an_init_file_is_part_of_the_function(tmp_path, monkeypatch):
    def function(attention, hidden):
        import my_folder.scores

        return my_folder.scores.FACTOR

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_folder").mkdir()
    found = []
    for factor in (1, 1, 20):
        (tmp_path / "my_folder/scores.py").write_text(f"FACTOR = {factor}")
        found.append(fingerprint(function))
        del sys.modules["my_folder"], sys.modules["my_folder.scores"]
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize("heads", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_table_that_was_given_a_version_needs_it_again(tmp_path, model, heads):
    api.ingest(tmp_path, model=model, family="constant", realizations=1, lengths=8, heads="full")
    api.map_layers(tmp_path, "mine", measure, heads=heads, version="1")
    with pytest.raises(NameTakenError, match="version="):
        api.map_layers(tmp_path, "mine", measure, heads=heads)
    assert api.map_layers(tmp_path, "mine", measure, heads=heads, version="1").graphs == 0
