import os

import pytest

from sparkctl.sim.cluster import SimCluster
from tests.contract.nodes import InMemory, Real
from tests.control.owner import Cluster
from tests.control.room import Room


@pytest.fixture(scope="module")
def _real(tmp_path_factory):
    with SimCluster.start(tmp_path_factory.mktemp("contract"), 1, owner_pid=os.getpid()) as cluster:
        yield (node := Real(cluster.sparks[0]))
        node.agent.close()


@pytest.fixture
def real(_real):
    yield _real
    _real.reset()


@pytest.fixture
def memory(tmp_path):
    with Cluster(tmp_path, 1) as cluster, Room(cluster.owner()):
        yield InMemory(cluster.sparks[0])


@pytest.fixture(params=["memory", "real"])
def node(request):
    return request.getfixturevalue(request.param)
