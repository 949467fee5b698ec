"""The file types of charts and pages. The command line imports this module, so it loads nothing slow."""

import os
from collections.abc import Sequence
from pathlib import Path

from attnlake.store.errors import AttnlakeError

CHART_SUFFIXES = (".html", ".svg", ".png", ".pdf")
_NOT_PAGES = (".pdf", ".svg", ".png", ".jpg", ".jpeg", ".docx", ".md", ".tex", ".csv", ".json")


def chart_suffix(output: str | os.PathLike[str], allowed: Sequence[str] = CHART_SUFFIXES) -> str:
    """Return a file's suffix in lower case, or refuse a suffix that is not allowed."""
    if (suffix := Path(output).suffix.lower()) not in allowed:
        raise AttnlakeError(f"{output} has no known suffix. End its name with one of: {', '.join(allowed)}.")
    return suffix


def check_page_name(output: str | os.PathLike[str] | None, advice: str) -> None:
    """Refuse to save an HTML page under the suffix of another format."""
    if output is not None and (suffix := Path(output).suffix.lower()) in _NOT_PAGES:
        raise AttnlakeError(f"This is an HTML page, so it cannot be a {suffix} file. Name it .html. {advice}")
