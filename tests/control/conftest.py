import contextlib

import pytest

from tests.control.chat import Session
from tests.control.owner import Cluster
from tests.control.room import Room


@pytest.fixture
def sparks(tmp_path):
    """`sparks(4)` gives the owner of four Sparks in memory."""
    with contextlib.ExitStack() as cleanup:
        yield lambda nodes=2: cleanup.enter_context(Cluster(tmp_path, nodes)).owner()


@pytest.fixture
def owner(sparks):
    return sparks(2)


@pytest.fixture
def rooms(sparks):
    """`rooms(2, ...)` gives a `Room` of two Sparks on plugs."""
    with contextlib.ExitStack() as cleanup:
        yield lambda nodes=2, **options: cleanup.enter_context(Room(sparks(nodes), **options))


@pytest.fixture
def chat(owner, monkeypatch):
    """Lets the daemon ask the owner's models in memory. `chat.bodies` has what it sent."""
    session = Session(owner.sparks)
    monkeypatch.setattr("sparkctl.measure.target.connect", session.connect)
    return session
