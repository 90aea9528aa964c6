import contextlib
import os
import subprocess

import pytest

from sparkctl.sim.cluster import SimCluster
from tests.engines import namespaces
from tests.engines.settings import PATIENCE
from tests.support.gateway import free_address
from tests.support.owner import Owner

collect_ignore_glob = [] if namespaces.are_entered() else ["*"]


class PatientOwner(Owner):
    def __init__(self, cluster):
        super().__init__(cluster, len(cluster.sparks))
        address = free_address()
        self.gateway = f"http://{address}"
        self.configure(gateway={"listen": address, "hold": f"{PATIENCE}s"})

    def finish(self, process, exit=0):
        """A real engine's traceback may be quoted, so only one that begins a line is sparkctl's own."""
        out, err = process.communicate(timeout=PATIENCE)
        assert exit in (None, process.returncode), f"exit {process.returncode}, not {exit}:\n{err}\n{out}"
        assert "\nTraceback" not in f"\n{err}", err
        print(f"$ sparkctl {' '.join(process.args[5:])}\n{err}" if err else "", end="")
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    """The owner of two simulated Sparks and a gateway. A file's tests share them, since a start is slow."""
    folder = tmp_path_factory.mktemp("sparks")
    with SimCluster.start(folder, owner_pid=os.getpid()) as sim, contextlib.ExitStack() as cleanup:
        person = PatientOwner(sim)
        cleanup.callback(person.leave)
        yield person
