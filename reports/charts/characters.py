"""Signs and codes for the characters that would not show in a chart, or would break it."""

import json
import re
import unicodedata
from typing import Any

_SIGNS = {" ": "␣", "\n": "↵", "\t": "⇥"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def visible(text: str) -> str:
    """Return text with a sign for each space, line break and tab, and a code for other unseen characters.

    >>> visible(" a\\u200b\\n")
    '␣a‹U+200B›↵'
    """
    return "".join(_SIGNS.get(c, _code(c)) if unicodedata.category(c)[0] in "CZ" else c for c in text)


def xml_safe(value: Any, key: str = "") -> Any:
    """Return a chart's specification with a code for each character that XML forbids.

    The renderer would end the whole process at such a character.

    >>> xml_safe({"title": "a\\x00", "values": '["b\\\\u000b"]'})
    {'title': 'a‹U+0000›', 'values': '["b‹U+000B›"]'}
    """
    if isinstance(value, dict):
        return {
            xml_safe(name): xml_safe(item, "values" if key == "datasets" else name)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [xml_safe(item) for item in value]
    if not isinstance(value, str):
        return value
    if key in ("values", "expr"):  # These texts hold JSON strings, whose escapes the renderer reads.
        return _JSON_STRING.sub(
            lambda found: json.dumps(xml_safe(json.loads(found[0])), ensure_ascii=False), value
        )
    return _NOT_IN_XML.sub(lambda found: _code(found[0]), value)


def _code(character: str) -> str:
    return f"‹U+{ord(character):04X}›"
