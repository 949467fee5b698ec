import doctest
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = [
    path
    for folder in ("api", "store", "ingest", "compute", "queries", "reports")
    for path in sorted((ROOT / folder).rglob("*.py"))
]
MODULES = [
    ".".join(["attnlake", *path.relative_to(ROOT).with_suffix("").parts])
    for path in SOURCES
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_are_true(name):
    results = doctest.testmod(importlib.import_module(name))
    assert (results.failed, results.attempted > 0) == (0, True)
