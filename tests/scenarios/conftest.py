"""Scenarios run on the simulator, and those marked `lab_too` also on the lab's nodes."""

import contextlib
import os

import pytest

from tests.lab import hub
from tests.lab.conftest import lab, lab_supplies  # noqa: F401
from tests.support.owner import Owner
from tests.support.sparks import simulated


def pytest_collection_modifyitems(config, items):
    if hub.folder():
        here = os.path.dirname(__file__)
        items[:] = [
            item for item in items if not item.path.is_relative_to(here) or item.get_closest_marker("lab_too")
        ]


@pytest.fixture
def sparks(request, tmp_path):
    """`sparks(4)` gives the owner of four Sparks. Other options are the simulator's alone."""
    with contextlib.ExitStack() as cleanup:

        def start(nodes=2, **options):
            if hub.folder():
                cluster = request.getfixturevalue("lab").grow(nodes)
                for node in cluster.sparks[:nodes]:
                    node.sudo("full")
            else:
                cluster = cleanup.enter_context(simulated(tmp_path, nodes, **options))
            owner = Owner(cluster, nodes)
            cleanup.callback(owner.leave)
            return owner

        yield start


@pytest.fixture
def owner(sparks):
    return sparks(2)
