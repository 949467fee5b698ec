"""A thing that is defined in its one place is known everywhere."""

import dataclasses
from typing import Annotated

import numpy as np
import polars as pl
import pytest
import zarr

import lakes
from attnlake import api
from attnlake.compute import methods
from attnlake.compute.in_pass import TablesInPass
from attnlake.compute.measures import per_layer
from attnlake.compute.runners import TaskRunner
from attnlake.ingest.capture.pooling import Pooling
from attnlake.ingest.edits import kinds
from attnlake.ingest.job import run
from attnlake.ingest.study.option import Option
from attnlake.ingest.study.options import IngestOptions
from attnlake.queries import schema
from attnlake.store import Lake
from attnlake.store.definitions import analyses, arrays, tables
from attnlake.store.definitions.arrays import ATTENTION, HIDDEN, LayerArray
from attnlake.store.definitions.columns import GRAPH, INTEGER, REAL, Column
from attnlake.store.definitions.table import Owner, Table
from attnlake.store.draft import commit
from attnlake.store.files.parts import NewPart

KEY = ("tiny", "logistic-3.9", 1, 10)
SELF_WEIGHTS = Table(
    "self_weights",
    Owner.CAPTURE,
    {**GRAPH, "node": Column(INTEGER, "The node."), "weight": Column(REAL, "What it gives itself.")},
)
VIEW = """
-- How much does each node attend to itself?
-- One row for each (key, layer, node).
--   excess: Over a uniform row's.
create view self_weights as
select model, family, realization, n, layer, node, weight, weight - 1 / node as excess
from stored.keys
join stored.self_weights using (capture_id, n);
"""


def self_weights(layer):
    return [{"node": node, "weight": float(w)} for node, w in enumerate(layer.attention.diagonal(), 1)]


@pytest.fixture
def add_table(monkeypatch):
    """Gives the product one more table and its view, and takes the analysis that fills it."""
    stock, script = methods._all_methods, schema.script()
    monkeypatch.setitem(tables.BUILT_IN, SELF_WEIGHTS.name, SELF_WEIGHTS)
    monkeypatch.setattr(schema, "script", lambda: script + VIEW)
    schema.views.cache_clear()
    schema.statements.cache_clear()

    def add(reads, measure):
        analysis = analyses.Analysis((SELF_WEIGHTS,), reads)
        monkeypatch.setattr(analyses, "STANDARD", (*analyses.STANDARD, analysis))
        monkeypatch.setattr(
            methods, "_all_methods", lambda *a: [*stock(*a), methods.Method(analysis, measure)]
        )

    yield add
    schema.views.cache_clear()
    schema.statements.cache_clear()


def test_a_table_needs_its_definition_its_analysis_and_its_view(lake, tmp_path, add_table):
    add_table((ATTENTION,), per_layer(self_weights))
    assert api.status(lake).pending_keys == 12
    api.compute(lake)
    api.merge(tmp_path / "copy", lake)
    query = f"select weight from self_weights where (model, family, realization, n) = {KEY} and layer = 2"
    found = api.sql(tmp_path / "copy", f"{query} order by node")["weight"]
    np.testing.assert_array_equal(found, Lake(lake).attention(*KEY, 2).diagonal())
    assert "- `weight`: What it gives itself.\n- `excess`: Over a uniform row's." in api.schema(lake)
    lakes.flip(min((lake / "tables/self_weights").iterdir()))
    assert len(api.verify(lake, repair=True).problems) == 1
    api.prune(lake, remove=True)
    assert lakes.contents(lake / "tables") == {}


@pytest.mark.parametrize(
    ("reads", "measure", "lacking"),
    [((ATTENTION,), lambda layer: [{"node": 1}], "weight"), ((HIDDEN,), self_weights, "attention")],
)
def test_an_analysis_fails_if_it_omits_a_column_or_reads_what_it_did_not_declare(
    lake, add_table, reads, measure, lacking
):
    add_table(reads, per_layer(measure))
    with pytest.raises(KeyError, match=lacking):
        api.compute(lake, recompute=True)
    assert api.sql(lake, "from self_weights", partial=True).is_empty()


def test_a_frame_that_lacks_a_column_is_not_committed(lake):
    capture, before = Lake(lake).capture(KEY), lakes.contents(lake)
    frame = pl.DataFrame({"n": [10], "layer": [1], "hub_share": [0.5]})
    with pytest.raises(KeyError, match="hub_node"):
        commit(Lake(lake), parts=[NewPart(tables.HUBS, capture.id, frame, (10,), replace=True)])
    assert lakes.contents(lake) == before


def test_an_optional_array_needs_its_definition_its_option_and_the_code_that_makes_it(
    lake, model, tmp_path, monkeypatch
):
    squares = LayerArray("squares", ("node", "node"), option="squares")
    monkeypatch.setattr(arrays, "LAYER_ARRAYS", (*arrays.LAYER_ARRAYS, squares))

    class WithSquares(IngestOptions):
        squares: Annotated[bool | None, Option("Keep A².")] = None

    def ingest(lake, dry_run=False, **options):
        step = WithSquares.read({"model": model, **lakes.SMALL, **options})
        measurer = TablesInPass(methods.FurtherTables())
        return run.ingest(Lake(lake, must_exist=False), [step], measurer, TaskRunner(), dry_run)

    stock = Pooling.attention

    def attention(pooling, heads):
        made = stock(pooling, heads)
        return made | {squares: made[ATTENTION] ** 2} if squares in pooling._arrays else made

    monkeypatch.setattr(Pooling, "attention", attention)
    assert (api.verify(lake).problems, ingest(lake).captures) == ((), 0)
    plain, larger = (
        ingest(tmp_path / "new", dry_run=True, squares=wanted).disk_bytes for wanted in (None, True)
    )
    assert larger - plain == 5 * 2 * 4 * (24 * 25 // 2)
    assert [ingest(lake, squares=True).captures for _ in range(2)] == [5, 0]
    api.merge(tmp_path / "copy", lake)
    copy = Lake(tmp_path / "copy")
    capture = copy.capture(KEY)
    folder, slab = tmp_path / "copy" / capture.path, 2 * capture.tensors.place + 1
    np.testing.assert_array_equal(zarr.open(folder)["squares"][slab, :10, :10], copy.attention(*KEY, 2) ** 2)
    lakes.flip(folder / "squares/c.0.0.0")
    [problem, *_] = api.verify(copy).problems
    assert "a chunk of squares" in problem


def test_an_edit_needs_only_its_class_in_the_list(lake, monkeypatch):
    class Rebuild(kinds.Edit):
        """The same as `skip`, by another way."""

        form = "rebuild"

        def apply(self, site):
            return site.changing_output(lambda entered, left: 2 * entered - entered)

    monkeypatch.setattr(kinds, "EDITS", (*kinds.EDITS, Rebuild))
    api.intervene(lake, edit="skip,rebuild", scope="scored", horizon=4)
    found = lakes.effects(lake)
    assert found.filter(edit="rebuild").drop("edit").equals(found.filter(edit="skip").drop("edit"))
    assert found.height == 2 * 12 * 2
    assert "rebuild" in api.chart(lake, "effects").to_json()


def test_every_column_of_a_table_is_explained():
    columns = [column for table in tables.BUILT_IN.values() for column in table.all_columns.values()]
    assert [dataclasses.astuple(column) for column in columns if not column.meaning] == []
