"""Choosing keys by name."""

from collections.abc import Sequence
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
        for what, names, known in (
            ("model", self.models, catalog.models),
            ("family", self.families, catalog.families),
        ):
            for name in names:
                if name not in known:
                    raise AttnlakeError(f"The lake has no {what} named {name!r}. {suggest(name, known)}")
        wanted = (self.models, self.families, self.realizations, self.lengths)
        return [
            entry
            for entry in catalog.keys.values()
            if all(not values or value in values for value, values in zip(entry.key, wanted, strict=True))
        ]
