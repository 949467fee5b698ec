"""A selection chooses keys by model, family, realization and length."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.wording import suggest


@dataclass(frozen=True)
class Selection:
    """A filter for the keys that match every field. A field that is None matches all keys."""

    models: Sequence[str] | None = None
    families: Sequence[str] | None = None
    realizations: Sequence[int] | None = None
    lengths: Sequence[int] | None = None

    def rows(self, catalog: Catalog) -> pl.DataFrame:
        """Return the selected rows of `catalog.keys.frame`."""
        wanted = {
            "model": _known("model", self.models, catalog.models),
            "family": _known("family", self.families, catalog.families),
            "realization": self.realizations,
            "n": self.lengths,
        }
        tests = [pl.col(name).is_in(list(values)) for name, values in wanted.items() if values is not None]
        return catalog.keys.frame.filter(True, *tests)

    def entries(self, catalog: Catalog) -> list[Entry]:
        return catalog.keys.records(self.rows(catalog))


def split_names(names: Sequence[str], known: Collection[str]) -> list[str]:
    """Split comma-separated names, except a name that is known with its commas."""
    return [part for name in names for part in ([name] if name in known else map(str.strip, name.split(",")))]


def _known(what: str, names: Sequence[str] | None, known: Collection[str]) -> list[str] | None:
    if names is None:
        return None
    parts = split_names(names, known)
    for part in parts:
        if part not in known:
            raise AttnlakeError(f"The lake has no {what} named {part!r}. {suggest(part, known)}")
    return parts
