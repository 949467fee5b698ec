"""Taking out of a finished page or chart the paths of this machine, and characters that cannot be drawn."""

import json
import re
from collections.abc import Callable
from typing import Any

import altair as alt
from markupsafe import escape

from attnlake.reports.style import Chart
from attnlake.store.catalog.sharing import short_names
from attnlake.store.catalog.state import Catalog

_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: json.dumps(text)[1:-1],
    lambda text: text.replace("<", r"\u003c"),
    lambda text: str(escape(text)),
    lambda text: text.replace("'", "''"),
    lambda text: text.replace("'", "'\\''"),
    lambda text: text.replace("'", "'\"'\"'"),
)
"""How a name is written in JSON, in a script, in HTML, in SQL and in a shell. One may lie within another."""
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_HOLDING_JSON = ("values", "expr")


def without_paths(page: str, catalog: Catalog) -> str:
    """Return the page with a short name for each model that is named by the path of its folder."""
    spellings = short_names(catalog.models)
    for _ in range(3):
        spellings |= {write(name): write(short) for name, short in spellings.items() for write in _ESCAPES}
    for name in sorted(spellings, key=len, reverse=True):
        page = page.replace(name, spellings[name])
    return page


def chart_without_paths(chart: Chart, catalog: Catalog) -> Chart:
    if not short_names(catalog.models):
        return chart
    with alt.data_transformers.enable(consolidate_datasets=False):
        spec = without_paths(json.dumps(chart.to_dict(validate=False)), catalog)
    return type(chart).from_dict(json.loads(spec), validate=False)


def drawable(value: Any, key: str = "") -> Any:
    """Return a chart's specification with a code for each character that XML forbids.

    The renderer would end the whole process at such a character.

    >>> drawable({"title": "a\\x00", "values": '["b\\\\u000b"]'})
    {'title': 'a‹U+0000›', 'values': '["b‹U+000B›"]'}
    """
    if isinstance(value, dict):
        return {
            drawable(name): drawable(item, "values" if key == "datasets" else name)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [drawable(item) for item in value]
    if not isinstance(value, str):
        return value
    if key in _HOLDING_JSON:
        return _JSON_STRING.sub(
            lambda found: json.dumps(drawable(json.loads(found[0])), ensure_ascii=False), value
        )
    return _NOT_IN_XML.sub(lambda found: f"‹U+{ord(found[0]):04X}›", value)
