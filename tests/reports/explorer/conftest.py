import shutil

import numpy as np
import pytest

import tiny
from attnlake import api
from pages import HOSTILE


@pytest.fixture(scope="session")
def explored(tmp_path_factory, model):
    """A lake of pairs with labels, heads and patches, under two models. It is not to be changed."""
    lake, rng = tmp_path_factory.mktemp("explored") / "o'brien's [1] lake", np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdef"), 4 + index % 9)) for index in range(60)]
    pairs = [
        {"good": f"{word} is {index}", "bad": f"{word} as {index}", "size": index / 10}
        | {HOSTILE[1]: HOSTILE[index % 2], "is it's": index % 3 or None}
        for index, word in enumerate([HOSTILE[0], *words[1:]])
    ]
    options = {"prompts": pairs, "column": "good,bad", "name": "pairs", "score": True}
    api.ingest(lake, model=model, label="first", heads="full", **options)
    api.ingest(lake, label="first", family="lorenz", realizations=1, lengths="20,300", heads="full")
    other = {"model": tiny.model(seed=1), "tokenizer": tiny.tokenizer(), "label": HOSTILE[0]}
    api.ingest(lake, realizations=2, **options | other)
    api.compute(lake)
    patched = {"model": "first", "family": "pairs:bad", "realization": "0:3", "horizon": 2}
    api.intervene(lake, edit="patch-head=all", donor="pairs:good", **patched)
    return lake


@pytest.fixture(scope="session")
def explorer(explored):
    with api.explore(explored, browser=False) as running:
        yield running


@pytest.fixture
def own_lake(explored, tmp_path):
    return shutil.copytree(explored, tmp_path / "own")
