import contextlib

import pytest

from tests.support.owner import Owner
from tests.support.sparks import simulated


class OwnerInProcess(Owner):
    run = Owner.run_in_process


@pytest.fixture
def sparks(tmp_path):
    """`sparks(4)` gives the owner of four simulated Sparks."""
    with contextlib.ExitStack() as cleanup:

        def start(nodes=2, **options):
            owner = OwnerInProcess(cleanup.enter_context(simulated(tmp_path, nodes, **options)), nodes)
            cleanup.callback(owner.leave)
            return owner

        yield start


@pytest.fixture
def owner(sparks):
    return sparks(2)
