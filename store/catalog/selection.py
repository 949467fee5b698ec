"""A selection chooses keys by model, family, realization and length."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from attnlake.store.catalog.state import Catalog
from attnlake.store.definitions.records import Entry
from attnlake.store.errors import AttnlakeError
from attnlake.store.keys import Key, SourceId
from attnlake.store.wording import suggest


@dataclass(frozen=True)
class Selection:
    """A filter for the keys that match every field. A field that is None matches all keys."""

    models: Sequence[str] | None = None
    families: Sequence[str] | None = None
    realizations: Sequence[int] | None = None
    lengths: Sequence[int] | None = None
    keys: frozenset[Key] | None = None
    """The keys that meet a condition of `--where`, or that belong to a study."""

    def rows(self, catalog: Catalog) -> pl.DataFrame:
        """Return the selected rows of `catalog.keys.frame`."""
        wanted = {
            "model": _known("model", self.models, catalog.models),
            "family": _known("family", self.families, catalog.families),
            "realization": self.realizations,
            "n": self.lengths,
        }
        rows = catalog.keys.frame.filter(*_tests(wanted))
        if self.keys is None:
            return rows
        keys = pl.DataFrame(list(self.keys), rows.select(Key._fields).schema, orient="row")
        return rows.join(keys, on=Key._fields, how="semi", maintain_order="left")

    def entries(self, catalog: Catalog) -> list[Entry]:
        return catalog.keys.records(self.rows(catalog))

    def keyless_sources(self, catalog: Catalog) -> list[SourceId]:
        """Return the selected sources that have no key. A filter by model or by length matches none."""
        if self != Selection(families=self.families, realizations=self.realizations):
            return []
        keyless = catalog.sources.frame.join(catalog.keys.frame, on=SourceId._fields, how="anti")
        families = _known("family", self.families, catalog.families)
        rows = keyless.filter(*_tests({"family": families, "realization": self.realizations}))
        return list(map(SourceId._make, rows.select(SourceId._fields).iter_rows()))


def _tests(wanted: Mapping[str, Sequence[object] | None]) -> list[pl.Expr]:
    return [
        pl.lit(True),
        *(pl.col(name).is_in(list(each)) for name, each in wanted.items() if each is not None),
    ]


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
