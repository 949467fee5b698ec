import gc
import os
import shutil

os.environ["ATTNLAKE_CACHE"] = os.devnull  # No test may be served by what another has kept.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import pytest
from click.testing import CliRunner
from hypothesis import settings

import lakes
import tiny
from attnlake import api
from attnlake.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=18, help="How many processes the interruption test kills.")
    parser.addoption(
        "--histories", type=int, default=6, help="How many orders of commands are tried on a lake."
    )


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all of torch and transformers.


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a tiny Llama that spells numbers a digit at a time."""
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def clean(tmp_path_factory, model):
    """An undisturbed lake, not to be changed."""
    folder = tmp_path_factory.mktemp("clean") / "lake"
    lakes.build(folder, model)
    return folder


@pytest.fixture(scope="session")
def edited(tmp_path_factory, clean):
    """The same, with the effects of `lakes.EDITS`."""
    folder = shutil.copytree(clean, tmp_path_factory.mktemp("edited") / "lake")
    api.intervene(folder, **lakes.EDITS)
    return folder


@pytest.fixture
def lake(tmp_path, clean):
    return shutil.copytree(clean, tmp_path / "lake")


@pytest.fixture
def cli():
    return lambda *arguments, **options: CliRunner().invoke(
        main, [str(a) for a in arguments], catch_exceptions=False, **options
    )


@pytest.fixture(scope="session")
def program():
    """Finds a program that a test needs. Without it the test is skipped, except in CI."""

    def find(*names):
        found = next(filter(None, map(shutil.which, names)), None)
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(
                f"{names[0]} is not on PATH; .ci/run installs it"
            )
        return found

    return find


@pytest.fixture
def small_pieces(monkeypatch):
    lakes.in_small_pieces(monkeypatch.setattr)


@pytest.fixture(scope="session")
def clean_in_pieces(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("pieces") / "lake"
    with pytest.MonkeyPatch.context() as patch:
        lakes.in_small_pieces(patch.setattr)
        patch.setattr("attnlake.store.upkeep.compact._CROWD", 99)
        lakes.build(folder, model)
    return folder


@pytest.fixture
def pieces(tmp_path, clean_in_pieces):
    """The same keys as `lake`, in three groups and with checkpoints."""
    return shutil.copytree(clean_in_pieces, tmp_path / "pieces")
