"""What a user is told when the hub says no. A server on loopback plays the hub."""

import socket

import pytest

import hub
import lakes
from tiers import slow_after


def ingest(lake, name, port):
    before = lakes.contents(lake / "catalog")
    done = hub.run(port, lake.parent / "hub", "ingest", "--lake", lake, "--model", f"someone/{name}")
    assert (done.returncode, lakes.contents(lake / "catalog")) == (1, before)
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "message"),
    slow_after(
        1, [("gated", "Accept its terms"), ("unknown", "Check the spelling"), ("old", "no such revision")]
    ),
)
def test_a_refusal_by_the_hub_is_explained(lake, name, message):
    with hub.serving({}) as port:
        assert message in ingest(lake, name, port)


@pytest.mark.slow
def test_no_network_is_explained(lake):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert "the hub cannot be reached" in ingest(lake, "model", silent.getsockname()[1])
