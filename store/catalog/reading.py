"""Where a commit or a checkpoint is first believed. A lake may come from anyone, so its paths are checked."""

from typing import TypeVar

import polars as pl
from pydantic import ValidationError

from attnlake.store.catalog.envelope import Envelope
from attnlake.store.definitions.records import Capture, Change, Frozen, Part
from attnlake.store.errors import AttnlakeError
from attnlake.store.files import paths

Parsed = TypeVar("Parsed", bound=Frozen)


def read_change(envelope: Envelope) -> Change:
    change = parse(Change, envelope)
    records = (*change.put, *change.drop)
    named = {record.path for record in records if isinstance(record, Part)}
    named |= {record.path for record in records if isinstance(record, Capture) and record.tensors}
    paths.require_units([*named, *change.abandon])
    return change


def check_column(rows: pl.LazyFrame, column: str) -> None:
    """Check a column of paths in a checkpoint."""
    paths.require_units(rows.select(pl.col(column).drop_nulls().unique()).collect().to_series())


def parse(kind: type[Parsed], envelope: Envelope) -> Parsed:
    try:
        return kind.model_validate_json(envelope.body)
    except (ValidationError, KeyError) as error:
        raise AttnlakeError(
            f"The lake's catalog holds a record that attnlake cannot have written ({str(error)[:200]!r}). It "
            "has been edited by hand. Ask for a sound copy."
        ) from error
