"""Scenarios run on the simulator, and those marked `lab_too` also on the lab's nodes."""

import contextlib
import os

import pytest

from sparkctl.remote import bundle
from sparkctl.sim.cluster import SimCluster
from tests.lab import hub
from tests.lab.conftest import lab, lab_supplies  # noqa: F401
from tests.support.owner import Owner

NODE_STATE = ".local/state/sparkctl-node"


def give_agent(spark, compiled):
    for name, content in compiled.items():
        (spark.home / NODE_STATE).mkdir(0o700, parents=True, exist_ok=True)
        (spark.home / NODE_STATE / name).write_bytes(content)


def keep_agent(spark, compiled):
    if not compiled and (file := spark.home / NODE_STATE / bundle.archive_name()).exists():
        compiled[file.name] = file.read_bytes()


def pytest_collection_modifyitems(config, items):
    if hub.folder():
        here = os.path.dirname(__file__)
        items[:] = [
            item for item in items if not item.path.is_relative_to(here) or item.get_closest_marker("lab_too")
        ]


@pytest.fixture(scope="session")
def compiled_agent():
    """By its name, as the first Spark to get it has compiled it. That spares each later one a quarter of a second."""
    return {}


@pytest.fixture
def sparks(request, tmp_path, compiled_agent):
    """`sparks(4)` gives the owner of four Sparks. Other options are the simulator's alone."""
    with contextlib.ExitStack() as cleanup:

        def start(nodes=2, **options):
            if hub.folder():
                cluster = request.getfixturevalue("lab").grow(nodes)
                for node in cluster.sparks[:nodes]:
                    node.sudo("full")
            else:
                folder = tmp_path / "two words"
                cluster = cleanup.enter_context(
                    SimCluster.start(folder, nodes, owner_pid=os.getpid(), **options)
                )
                for spark in cluster.sparks:
                    give_agent(spark, compiled_agent)
                cleanup.callback(keep_agent, cluster.sparks[0], compiled_agent)
            owner = Owner(cluster, nodes)
            cleanup.callback(owner.leave)
            return owner

        yield start


@pytest.fixture
def owner(sparks):
    return sparks(2)
