"""A whole recipe: what it needs and what it leaves out, and then its tables as TOML."""

from collections.abc import Iterator
from typing import Any

import polars as pl
import tomlkit

from attnlake.ingest.model.checkpoint import LOADED
from attnlake.ingest.recipes.edits import donors_of, edit_tables
from attnlake.ingest.recipes.ingests import MODEL_KEYS, Ingests
from attnlake.ingest.study.study_file import TomlTable, with_shared_keys_on_top
from attnlake.ingest.tokens.chat import USUAL_DATE
from attnlake.store.catalog.makers import makers
from attnlake.store.catalog.pending import due
from attnlake.store.catalog.selection import Selection
from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions import analyses, answer_tables, tables
from attnlake.store.definitions.variants import VALUE, VARIANTS
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key
from attnlake.store.lake import Lake
from attnlake.store.wording import counted


def write_recipe(lake: Lake, selection: Selection, effects: pl.DataFrame) -> str:
    """Return the study that makes the selected keys and their donors. `effects` is the view of that name."""
    catalog = lake.catalog()
    rows = selection.rows(catalog)
    if rows.is_empty():
        raise AttnlakeError("No key matches. `attnlake status` shows what the lake has.")
    effects = effects.join(rows, on=Key._fields, how="semi")
    keys = {*map(Key._make, rows[Key._fields].iter_rows()), *donors_of(catalog, effects)}
    with_donors = Selection(keys=frozenset(keys))
    ingests = Ingests(lake, catalog, with_donors.entries(catalog))
    study = _further_tables(catalog) | with_shared_keys_on_top(list(ingests.tables()), MODEL_KEYS)
    study["intervene"] = list(edit_tables(catalog, effects, keys)) or None
    notes = _notes(catalog, with_donors.rows(catalog), len(keys) - rows.height, ingests)
    comments = [line for note in notes for line in note.splitlines()]
    return "".join(f"# {line}\n" for line in comments) + "\n" + tomlkit.dumps(_without_nulls(study))


def _further_tables(catalog: Catalog) -> TomlTable:
    """Return the keys that ask for the optional tables which the lake has begun."""
    begun = due(catalog)
    variants = [each.name for each in VARIANTS if each != VALUE and analyses.variant_analysis(each) in begun]
    return {
        "graph": variants or None,
        "svd": analyses.LAYER_SVD in begun or None,
        "lookback": [int(each.detail) for each in begun if tables.LOOKBACK in each.tables] or None,
        "vectors": analyses.VECTORS in begun or None,
    }


def _notes(catalog: Catalog, keys: pl.DataFrame, donors: int, ingests: Ingests) -> Iterator[str]:
    """Yield the comments that open the file."""
    among = f", {donors:,} of them as the donors of patches or means" if donors else ""
    yield f"This study makes {counted(keys.height, 'key')}{among}. Run it with: attnlake run FILE --lake NEW"
    if ingests.paths:
        yield f"It needs these beside it: {', '.join(map(repr, ingests.paths.values()))}."
    if without_input := ingests.without_input:
        yield (
            f"No file is known for {', '.join(map(repr, without_input))}. So first copy the data, with: "
            "attnlake merge OLD --inputs-only --lake NEW"
        )
    for model in map(catalog.models.__getitem__, keys["model"].unique(maintain_order=True)):
        if model.checkpoint == LOADED:
            yield f"{model.name!r} was loaded in Python. Pass that model and its tokenizer to `api.run`."
        if model.chat_date not in (None, USUAL_DATE):
            yield f"The chat template of {model.name!r} was told {model.chat_date}, and not {USUAL_DATE}."
    made = makers(catalog, keys)
    others = {each.name for each in answer_tables.TABLES if each != answer_tables.ANSWERS} | set(
        catalog.functions
    )
    if others & set(made["tables"].explode()):
        yield "It leaves out what `label`, `detect` and `map_layers` added, which `attnlake history` lists."
    rows = [catalog.history[id_] for id_ in made["made_by"].unique() if id_ in catalog.history]
    for versions in sorted({_main_versions(row.versions) + f" on {row.device}" for row in rows}):
        yield f"Results were made with {versions}."


def _main_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {versions.get(name)}" for name in ("attnlake", "torch", "transformers"))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list | tuple) else value
