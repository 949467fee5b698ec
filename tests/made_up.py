"""Lakes of written-out rows, for which no model ran."""

from attnlake.ingest.inputs.families import built_in
from attnlake.store import Key
from attnlake.store.definitions.analyses import PROPORTIONAL_CUTOFF
from attnlake.store.definitions.records import WHOLE, Capture, Entry, Family, Model, Provenance, Source
from attnlake.store.definitions.tables import table_named
from attnlake.store.draft import commit
from attnlake.store.files.parts import NewPart
from attnlake.store.keys import RunId, digest

PROVENANCE = Provenance(time="2000-01-01T00:00:00+00:00", device="cpu", attention_path="fast", versions={})


def add(lake, model, family, realization, lengths, tables, prompt=None, forecasts=(), kind="text"):
    """Add a capture and its keys. `tables` holds each table's rows. Keys with one `prompt` count as equal."""
    capture_id, longest = digest(model, family, realization), max(lengths)
    capture = Capture(
        id=capture_id,
        first_key=Key(model, family, realization, longest),
        n=longest,
        lead=(),
        channels=1,
        serves_prefixes=True,
        layers=tuple(sorted({row["layer"] for rows in tables.values() for row in rows})),
        optional=("gini",),
        provenance=PROVENANCE,
        tensors=None,
    )
    settings = {"dtype": "float32", "bos": "always", "pool": "last", "precision": "single", "layers": None}
    records = [
        Model(name=model, checkpoint="made up", revision="0", **settings),
        built_in(family) or Family(name=family, kind=kind, channels=0),
        Source(family=family, realization=realization, digest="0", length=longest, origin="made up"),
        capture,
        *(Entry(key=Key(model, family, realization, n), capture=capture_id, pruned=True) for n in lengths),
    ]
    nodes = [{"node": node, "prompt_id": f"{prompt or capture_id} {node}"} for node in range(1, longest + 1)]
    parts = [part(name, capture_id, rows, tuple(lengths)) for name, rows in tables.items()]
    parts.append(part("nodes", capture_id, nodes, WHOLE))
    if forecasts:
        times = tuple(row["t"] for row in forecasts)
        parts.append(part("forecasts", RunId(model, family, realization), forecasts, times))
    commit(lake, records, parts)


def part(name, owner, rows, covers):
    """With nulls in the columns that the rows leave out."""
    table = table_named(name)
    return NewPart(
        table,
        owner,
        table.frame([dict.fromkeys(table.columns) | row for row in rows]),
        covers,
        PROPORTIONAL_CUTOFF,
    )
