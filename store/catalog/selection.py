"""Choosing keys by name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry
from attnlake.store.errors import AttnlakeError, suggest


@dataclass(frozen=True)
class Selection:
    """The keys that match every field; None matches all."""

    models: Sequence[str] | None = None
    families: Sequence[str] | None = None
    realizations: Sequence[int] | None = None
    lengths: Sequence[int] | None = None

    def entries(self, catalog: Catalog) -> list[Entry]:
        models, families = (
            _known("model", self.models, catalog.models),
            _known("family", self.families, catalog.families),
        )
        wanted = (models, families, self.realizations, self.lengths)
        return [
            entry
            for entry in catalog.keys.values()
            if all(values is None or value in values for value, values in zip(entry.key, wanted, strict=True))
        ]


def _known(what: str, names: Sequence[str] | None, known: Collection[str]) -> list[str] | None:
    """The names, any that is not itself in the lake being split at its commas."""
    if names is None:
        return None
    parts = [
        part for name in names for part in ([name] if name in known else map(str.strip, name.split(",")))
    ]
    for part in parts:
        if part not in known:
            raise AttnlakeError(f"The lake has no {what} named {part!r}. {suggest(part, known)}")
    return parts
