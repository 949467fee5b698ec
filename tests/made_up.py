"""Lakes of written-out rows, for which no model ran."""

import polars as pl

from attnlake.ingest.inputs.families import built_in
from attnlake.store import Key
from attnlake.store.draft import commit
from attnlake.store.records import Capture, Entry, Family, Model, Provenance, Slot, Source, digest
from attnlake.store.tables import Rows, frame_of

PROVENANCE = Provenance(time="2000-01-01T00:00:00+00:00", device="cpu", path="fast", versions={})


def add(lake, model, family, realization, lengths, tables, prompt=None, forecasts=()):
    """One capture with its keys. `tables` holds each table's rows; keys with one `prompt` count as equal."""
    capture_id, longest = digest(model, family, realization), max(lengths)
    capture = Capture(
        id=capture_id,
        first_key=Key(model, family, realization, longest),
        n=longest,
        lead=(),
        channels=1,
        serves_prefixes=True,
        layers=tuple(sorted({row["layer"] for rows in tables.values() for row in rows})),
        gini=True,
        provenance=PROVENANCE,
        tensors=None,
    )
    settings = {"dtype": "float32", "bos": "always", "pool": "last", "precision": "single", "layers": None}
    records = [
        Model(name=model, checkpoint="made up", revision="0", **settings),
        built_in(family) or Family(name=family, kind="text", channels=0),
        Source(family=family, realization=realization, digest="0", length=longest, origin="made up"),
        capture,
        *(Entry(key=Key(model, family, realization, n), capture=capture_id, pruned=True) for n in lengths),
    ]
    nodes = [{"node": node, "prompt_id": f"{prompt or capture_id} {node}"} for node in range(1, longest + 1)]
    rows = [
        Rows(
            Slot(table=table, capture=capture_id),
            frame_of(table, given).with_columns(capture_id=pl.lit(capture_id)),
            covers=(0,) if table == "nodes" else tuple(lengths),
        )
        for table, given in (tables | {"nodes": nodes}).items()
    ]
    if forecasts:
        run = {"model": model, "family": family, "realization": realization}
        frame = frame_of("forecasts", [run | row for row in forecasts])
        rows.append(Rows(Slot(table="forecasts", **run), frame, tuple(frame["t"])))
    commit(lake, records, rows)
