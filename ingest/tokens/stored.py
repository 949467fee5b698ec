"""Finding the prompts of the captures that a lake has, without a tokenizer."""

from collections.abc import Collection, Iterable

import polars as pl

from attnlake.ingest.tokens.prompt import Prompt
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.records import Capture, TableFile
from attnlake.store.files.parts import scan
from attnlake.store.lake import Lake


def stored_prompts(lake: Lake, catalog: Catalog, captures: Iterable[Capture]) -> dict[str, Prompt]:
    """Return each capture's prompt under its id, except where a repair has set the nodes aside."""
    slots = {tables.NODES.slot(capture.id): capture for capture in captures}
    return {
        slots[slot].id: Prompt.of(slots[slot], nodes) for slot, nodes in lake.rows(catalog, slots).items()
    }


def captures_serving(
    lake: Lake, catalog: Catalog, model: str, prompt_ids: Collection[str], by_prefix: bool
) -> dict[str, str]:
    """Return the id of a capture that can serve each prompt, preferring a capture that has tensors."""
    captures = catalog.captures.frame.filter(model=model).with_row_index("age")
    parts = catalog.parts(tables.NODES.name).frame.join(captures, on="capture_id", how="semi")
    wanted = pl.Series(list(prompt_ids), dtype=pl.String).implode()
    # A capture's id stands for its tokens, so even a file's dead rows are true of a capture that has that id.
    found = [
        scan(lake.storage, TableFile(*file))
        .filter(pl.col("prompt_id").is_in(wanted))
        .select("capture_id", "node", "prompt_id")
        .collect()
        for file in parts.select(TableFile._fields).unique().iter_rows()
    ]
    if not found:
        return {}
    usable = (pl.col("node") == pl.col("n")) | (pl.col("serves_prefixes") & by_prefix)
    matches = pl.concat(found).join(captures, on="capture_id").filter(usable)
    best = matches.sort(pl.col("folder").is_null(), "age").unique("prompt_id", keep="first")
    return dict(best.select("prompt_id", "capture_id").iter_rows())
