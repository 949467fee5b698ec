"""Every command in any order, with damage in between, against a model of what the lake should hold."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import lakes
import tiny
from attnlake import api
from attnlake.store import DamageError, Lake, NameTakenError

NAMES, LENGTHS, T = ("a", "b", "c"), (4, 6, 8), 2
DATA = ([0, 1, 2, 9], [9, 8, 7, 0], [0, 1, 5, 9])
"""The first and the last share their first states, and so can share captures."""
names, datas = st.sampled_from(NAMES), st.integers(0, len(DATA) - 1)
lengths = st.sets(st.sampled_from(LENGTHS), min_size=1)
VIEWS = {
    "diagnostics": "select family, n, layer, hfer from layer_diagnostics",
    "modes": "select family, n, layer, energy from band_energy(1, 2)",
    "nodes": "select family, n, node, state::double from nodes where kind = 'number'",
    "forecasts": "select family, t, 0, expected + target from extrapolation",
    "states": "select family, 0, t, value from states",
    "user_mine": "select family, n, layer, value from mine",
}
"""Under the table that each reads. A row is its family, its n or t, its place in those, and its value."""


class Truth:
    """A lake for each of the data, which nothing disturbs."""

    def __init__(self, folder):
        self.options = {"model": tiny.model(), "tokenizer": tiny.tokenizer(), "label": "m", "bos": "always"}
        self.rows, self.attention = [], []
        for index, data in enumerate(DATA):
            lake = folder / str(index)
            api.ingest(lake, series=data, name="a", lengths=LENGTHS, forecast=T, **self.options)
            api.compute(lake)
            api.map_layers(lake, "mine", scaled_trace(1), version="1")
            with api.snapshot(lake) as snapshot:
                self.rows.append({table: rows_of(snapshot, table) for table in VIEWS})
            self.attention.append(Lake(lake).attention("m", "a", 0, max(LENGTHS), 2))


def scaled_trace(factor):
    return lambda attention, hidden: factor * np.trace(attention)


def rows_of(snapshot, table):
    is_there = table != "user_mine" or snapshot.user_tables
    return snapshot.sql(VIEWS[table]).rows() if is_there else []


class Machine(RuleBasedStateMachine):
    """The model is each name's data, the keys, and which (table, family, n) must have rows."""

    def __init__(self, truth):
        super().__init__()
        self.truth, self.folder = truth, Path(tempfile.mkdtemp())
        self.lake = self.folder / "lake"
        self.data, self.keys, self.must, self.with_tensors, self.factor = {}, set(), set(), set(), None
        self.model, self.labels = "m", {}

    def teardown(self):
        shutil.rmtree(self.folder)

    def ingest_into(self, lake, name, data, ns, replace=False):
        options = self.truth.options | {"label": self.model, "replace": replace}
        api.ingest(lake, series=DATA[data], name=name, lengths=ns, forecast=T, restore=True, **options)

    def forget(self, name):
        del self.data[name]
        self.labels.pop(name, None)
        self.keys, self.with_tensors = (
            {k for k in keys if k[0] != name} for keys in (self.keys, self.with_tensors)
        )
        self.must = {fact for fact in self.must if fact[1] != name}

    def gain(self, name, data, ns):
        self.data[name] = data
        self.keys |= {(name, n) for n in ns}
        self.must |= {("states", name, 0), ("forecasts", name, T)}

    @initialize(data=datas)
    def begin(self, data):
        for name, own in (("a", data), ("b", (data + 2) % len(DATA))):
            self.ingest(name, own, {4, 8})
        self.compute(False)
        self.map(1, None, False)

    @rule(name=names, data=datas, ns=lengths)
    def ingest(self, name, data, ns):
        if self.data.get(name, data) != data:
            with pytest.raises(NameTakenError):
                self.ingest_into(self.lake, name, data, ns)
            data = self.data[name]
        self.ingest_into(self.lake, name, data, ns)
        self.gain(name, data, ns)
        if not self.has_lost_nodes():
            self.must |= {("nodes", name, n) for n in ns}
            self.with_tensors |= {(name, n) for n in ns}

    @rule(name=names, data=datas, ns=lengths)
    def replace(self, name, data, ns):
        self.ingest_into(self.lake, name, data, ns, replace=True)
        if self.data.get(name, data) != data:
            self.forget(name)
        self.gain(name, data, ns)

    @precondition(lambda self: self.data)
    @rule(choice=st.randoms(), new=names)
    def rename_family(self, choice, new):
        old = choice.choice(sorted(self.data))
        if new in self.data:
            with pytest.raises(NameTakenError):
                api.rename(self.lake, new, family=old)
            return
        api.rename(self.lake, new, family=old)
        self.data[new] = self.data[old]
        self.labels |= {new: self.labels[old]} if old in self.labels else {}
        for keys in (self.keys, self.with_tensors):
            keys |= {(new, n) for name, n in keys if name == old}
        self.must |= {(table, new, n) for table, name, n in self.must if name == old}
        self.forget(old)

    @precondition(lambda self: self.keys and not self.has_lost_nodes())
    @rule()
    def rename_model(self):
        old, self.model = self.model, "other" if self.model == "m" else "m"
        assert api.rename(self.lake, self.model, model=old) == len(self.keys)

    @precondition(lambda self: self.data)
    @rule(choice=st.randoms(), value=st.sampled_from("xy"))
    def label(self, choice, value):
        name = choice.choice(sorted(self.data))
        rows = [{"family": name, "realization": 0, "verdict": value}]
        if self.labels.get(name, value) != value:
            with pytest.raises(NameTakenError):
                api.label(self.lake, rows)
        api.label(self.lake, rows, replace=True)
        self.labels[name] = value

    def has_lost_nodes(self):
        """A capture's nodes are remade only by the ingest of its own, longest prompt."""
        catalog = Lake(self.lake).catalog()
        return len(catalog.parts("nodes")) < len(catalog.captures)

    @rule(recompute=st.booleans())
    def compute(self, recompute):
        api.compute(self.lake, recompute=recompute)
        self.must |= {(table, *key) for table in ("diagnostics", "modes") for key in self.with_tensors}

    @precondition(lambda self: self.with_tensors)
    @rule(factor=st.integers(1, 2), n=st.sampled_from([None, *LENGTHS]), replace=st.booleans())
    def map(self, factor, n, replace):
        chosen = {key for key in self.with_tensors if n in (None, key[1])}
        if not chosen:
            return
        options = {"lengths": n, "version": str(factor), "replace": replace}
        if factor != self.factor and not replace and len(Lake(self.lake).catalog().parts("user_mine")):
            with pytest.raises(NameTakenError):
                api.map_layers(self.lake, "mine", scaled_trace(factor), **options)
            return
        api.map_layers(self.lake, "mine", scaled_trace(factor), **options)
        if factor != self.factor:
            self.must = {fact for fact in self.must if fact[0] != "user_mine"}
        self.factor = factor
        self.must |= {("user_mine", *key) for key in chosen}

    @precondition(lambda self: self.keys)
    @rule(choice=st.randoms(), whole=st.booleans(), remove=st.booleans())
    def prune(self, choice, whole, remove):
        name, n = choice.choice(sorted(self.keys))
        chosen = {key for key in self.keys if key[0] == name and (whole or key[1] == n)}
        api.prune(self.lake, family=name, lengths=None if whole else n, remove=remove)
        self.with_tensors -= chosen
        if remove:
            self.keys -= chosen
            self.must = {fact for fact in self.must if fact[1:] not in chosen}
            if all(key[0] != name for key in self.keys):
                self.forget(name)

    @rule(name=names, data=datas, ns=lengths, tensors=st.booleans())
    def merge(self, name, data, ns, tensors):
        other = Path(tempfile.mkdtemp(dir=self.folder))
        self.ingest_into(other, name, data, LENGTHS)
        api.compute(other)
        if self.data.get(name, data) != data:
            with pytest.raises(NameTakenError):
                api.merge(self.lake, other, lengths=ns)
            return
        new = {(name, n) for n in ns} - self.keys
        assert api.merge(self.lake, other, lengths=ns, tensors=tensors).keys == len(new)
        self.gain(name, data, ns)
        self.must |= {(table, *key) for table in ("diagnostics", "modes", "nodes") for key in new}
        self.with_tensors |= new if tensors else set()

    @rule(now=st.booleans())
    def compact(self, now):
        api.compact(self.lake, now=now)

    @rule(
        choice=st.randoms(),
        room=st.sampled_from(["catalog", "checkpoints", "tables", "tensors"]),
        harm=st.sampled_from(list(lakes.HARMS)),
    )
    def damage_and_repair(self, choice, room, harm):
        catalog, files = Lake(self.lake).catalog(), []
        # In an order that does not depend on their random names.
        for path in sorted(
            lakes.contents(self.lake / room), key=lambda path: (path.stat().st_mtime_ns, path)
        ):
            if (
                path.stat().st_size > 9
                and "/".join(path.relative_to(self.lake).parts[:3]) not in catalog.abandoned
            ):
                files.append(path)
        path = files[int(choice.random() * len(files)) % len(files)] if files else None
        if path is None:
            return
        lakes.HARMS[harm](path)
        self.until_the_repair_each_answer_is_right_or_refused()
        listed = " ".join(api.verify(self.lake, repair=True).set_aside)
        assert api.verify(self.lake).problems == ()
        # Only what the damaged file held may go, and the repair must say so.
        file = path.relative_to(self.lake).as_posix()
        for entry in catalog.keys:
            key = entry.key.family, entry.key.n
            if file.startswith(catalog.captures[entry.capture].path or "nowhere") and "tensors" in listed:
                self.with_tensors.discard(key)
            if catalog.parts("record_labels").where(path=file, family=key[0]) and "`record_labels`" in listed:
                self.labels.pop(key[0], None)
            for table in VIEWS:
                owners = (entry.capture, entry.key.run, entry.key.source)
                for part in catalog.parts(table).where(path=file):
                    if part.slot.owner in owners and f"`{table}`" in listed:
                        self.must -= {(table, *key), (table, key[0], 0), (table, key[0], T)}

    def until_the_repair_each_answer_is_right_or_refused(self):
        for table in VIEWS:
            with contextlib.suppress(DamageError), api.snapshot(self.lake, partial=True) as snapshot:
                self.check_rows(snapshot, table)

    def check_rows(self, snapshot, table):
        rows, groups = rows_of(snapshot, table), {}
        for family, n, place, value in rows:
            assert table in ("states", "forecasts") or (family, n) in self.keys
            assert place not in groups.setdefault((family, n), {})
            groups[family, n][place] = value
        for (family, n), found in groups.items():
            factor = self.factor if table == "user_mine" else 1
            true = {
                place: factor * v for _, m, place, v in self.truth.rows[self.data[family]][table] if m == n
            }
            assert found == pytest.approx(true, rel=1e-3)
        assert {fact[1:] for fact in self.must if fact[0] == table} <= groups.keys()

    @invariant()
    def no_row_is_wrong_doubled_or_lost(self):
        lake = Lake(self.lake)
        assert sorted((entry.key.family, entry.key.n) for entry in lake.catalog().keys) == sorted(self.keys)
        with api.snapshot(lake, partial=True) as snapshot:
            for table in VIEWS:
                self.check_rows(snapshot, table)
            labels = snapshot.sql("select model, family, n, value from labels order by all").rows()
        assert labels == [
            (self.model, name, n, self.labels[name]) for name, n in sorted(self.keys) if name in self.labels
        ]
        for name, n in self.with_tensors:
            true = self.truth.attention[self.data[name]][:n, :n]
            np.testing.assert_allclose(lake.attention(self.model, name, 0, n, 2), true, atol=1e-5)


@pytest.mark.slow
def test_no_order_of_commands_and_damage_leaves_a_row_wrong_doubled_or_silently_lost(
    tmp_path, small_pieces, pytestconfig
):
    truth = Truth(tmp_path)
    runs = settings(
        max_examples=pytestconfig.getoption("histories"), stateful_step_count=25, phases=["generate"]
    )
    run_state_machine_as_test(lambda: Machine(truth), settings=runs)
