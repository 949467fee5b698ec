"""The options that choose among the keys which a lake already has."""

from collections.abc import Sequence
from typing import Annotated

from attnlake.ingest.study.option import Option, Text, parse_texts
from attnlake.ingest.study.ranges import Numbers, parse_lengths, parse_realizations
from attnlake.store.catalog.selection import Selection

Names = str | Sequence[str] | None


Models = Annotated[Names, Option("Only these models.", repeats="as a list")]
Families = Annotated[Names, Option("Only these families: a,b.", parse=parse_texts, repeats="as a list")]
Realizations = Annotated[
    Numbers | None,
    Option("Only these realizations: 0,2 or 5:19.", parse=parse_realizations, repeats="with commas"),
]
Lengths = Annotated[Numbers | None, Option("Only these n.", parse=parse_lengths, repeats="with commas")]
Where = Annotated[
    Text | None,
    Option("Only the keys that meet this SQL condition on the view results.", metavar="CONDITION"),
]


def select_keys(
    model: Models, family: Families, realization: Realizations = None, lengths: Lengths = None
) -> Selection:
    """Return the selection of the keys that match all four filters. A filter of None matches every key."""
    return Selection(
        [model] if isinstance(model, str) else model,
        [family] if isinstance(family, str) else family,
        None if realization is None else parse_realizations(realization),
        None if lengths is None else parse_lengths(lengths),
    )
