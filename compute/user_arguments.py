"""Finding which further arguments a user's function asks for, and reading their values from the lake."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import tables
from attnlake.store.definitions.columns import FIELDS_HASH
from attnlake.store.definitions.records import Part
from attnlake.store.errors import AttnlakeError
from attnlake.store.files.parts import read_parts
from attnlake.store.keys import SourceId
from attnlake.store.lake import Lake

NODES, FIELDS = "nodes", "fields"


def asked_for(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return which of `nodes` and `fields` the function has as further parameters without a default.

    >>> asked_for(lambda attention, hidden, fields, nodes=3: 0)
    ('fields',)
    """
    own = _required(function, follow_wrapped=False)
    if unknown := [name for name in own or () if name not in (NODES, FIELDS)]:
        raise AttnlakeError(
            f"The function needs {unknown[0]!r}, which `map_layers` cannot give. After the attention and the "
            f"hidden states, it can ask for `{NODES}` and `{FIELDS}`. Give any other parameter a default."
        )
    # A decorator that takes any arguments passes them on, and may add others itself.
    required = own if own is not None else _required(function, follow_wrapped=True)
    return tuple(name for name in (NODES, FIELDS) if name in (required or ()))


def _required(function: Callable[..., Any], follow_wrapped: bool) -> list[str] | None:
    """Return the parameters that two arguments leave without a value, or None if the signature hides them."""
    try:
        signature = inspect.signature(function, follow_wrapped=follow_wrapped)
        given = signature.bind_partial(None, None).arguments
    except (ValueError, TypeError):  # A compiled function has no signature, and a decorator may adapt one.
        return None
    others = [each for name, each in signature.parameters.items() if name not in given]
    named = [each for each in others if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    required = [each.name for each in named if each.default is each.empty]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in others)
    return None if takes_any and not required else required


def read_nodes(lake: Lake, catalog: Catalog, captures: Iterable[str]) -> dict[str, pl.Series]:
    """Return the text of each capture's nodes, under the capture's id."""
    parts: list[Part] = []
    for id_ in captures:
        if not (stored := catalog.parts_of(tables.NODES.slot(id_))):
            capture = catalog.captures[id_]
            raise AttnlakeError(f"The nodes of {capture} were set aside by a repair. Repeat their ingest.")
        parts += stored
    return {str(part.slot.owner): rows.sort("node")["text"] for part, rows in read_parts(lake.storage, parts)}


def read_fields(lake: Lake, catalog: Catalog, keys: pl.DataFrame) -> dict[str, dict[str, str]]:
    """Return the fields of the keys, which have the column `FIELDS_HASH`, under each distinct hash."""
    sources = keys.unique(FIELDS_HASH).select(FIELDS_HASH, *SourceId._fields)
    slots = {hash_: tables.RECORDS.slot(SourceId(*source)) for hash_, *source in sources.iter_rows()}
    records = lake.rows(catalog, slots.values())
    return {
        hash_: dict(records[slot].select("field", "value").iter_rows()) if slot in records else {}
        for hash_, slot in slots.items()
    }
