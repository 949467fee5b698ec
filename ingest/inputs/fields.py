"""The other columns of a record, as text and as numbers."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from attnlake.ingest.inputs import cells


class Field(NamedTuple):
    field: str
    value: str
    number: float | None


def fields_of(
    name: str, values: Sequence[Any], delimiter: str | None = None, decimal: str | None = None
) -> list[Field | None]:
    """Return a field for each value of a column, or None where the value is empty.

    >>> fields_of("score", ["0,5", "", True], delimiter=";")
    [Field(field='score', value='0,5', number=0.5), None, Field(field='score', value='true', number=None)]
    """
    texts = [as_text(value) for value in values]
    mark = decimal or decimal_mark(values, delimiter)
    found: list[Field | None] = []
    for value, text in zip(values, texts, strict=True):
        text = text.strip() if delimiter else text
        number = cells.number(text, mark if isinstance(value, str) else ".") if text else None
        is_finite = number is not None and math.isfinite(number)
        found.append(Field(name, text, number if is_finite else None) if text else None)
    return found


def decimal_mark(values: Sequence[Any], delimiter: str | None) -> str:
    marks = cells.decimal_marks([value for value in values if isinstance(value, str)])
    return "," if marks == [","] or (delimiter == ";" and "," in marks) else "."


def as_text(value: Any) -> str:
    """Return a value as text, which is empty if the value is missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
