import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from sparkctl.sim.cluster import SimCluster


@pytest.fixture
def start_sim(tmp_path: Path) -> Iterator[Callable[..., SimCluster]]:
    with ExitStack() as stack:

        def start(nodes: int = 2, **options) -> SimCluster:
            folder = tmp_path / f"sim {os.urandom(2).hex()}"
            return stack.enter_context(SimCluster.start(folder, nodes, owner_pid=os.getpid(), **options))

        yield start


@pytest.fixture(scope="module")
def _pair(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SimCluster]:
    with SimCluster.start(tmp_path_factory.mktemp("pair"), owner_pid=os.getpid()) as sim:
        yield sim


@pytest.fixture
def pair(_pair: SimCluster) -> Iterator[SimCluster]:
    """Two Sparks, shared by a module's tests and rebooted after each."""
    yield _pair
    for spark in _pair.sparks:
        spark.fix()
        spark.inject("reboot")
