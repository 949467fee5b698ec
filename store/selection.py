"""Choosing keys by name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from attnlake.store.catalog import Catalog
from attnlake.store.errors import AttnlakeError, suggest
from attnlake.store.records import Entry


@dataclass(frozen=True)
class Selection:
    """The keys that match every field; an empty field matches all."""

    models: Sequence[str] = ()
    families: Sequence[str] = ()
    realizations: Sequence[int] = ()
    lengths: Sequence[int] = ()

    def entries(self, catalog: Catalog) -> list[Entry]:
        models, families = (
            _known("model", self.models, catalog.models),
            _known("family", self.families, catalog.families),
        )
        wanted = (models, families, self.realizations, self.lengths)
        return [
            entry
            for entry in catalog.keys.values()
            if all(not values or value in values for value, values in zip(entry.key, wanted, strict=True))
        ]


def _known(what: str, names: Sequence[str], known: Collection[str]) -> list[str]:
    """The names, any that is not itself in the lake being split at its commas."""
    parts = [
        part for name in names for part in ([name] if name in known else map(str.strip, name.split(",")))
    ]
    for part in parts:
        if part not in known:
            raise AttnlakeError(f"The lake has no {what} named {part!r}. {suggest(part, known)}")
    return parts
