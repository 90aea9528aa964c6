"""Where a benchmark runs: on simulated Sparks, or on the nodes of the lab."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import psutil

from sparkctl.sim.cluster import SimCluster
from sparkctl.sim.standins import models
from tests.lab import hub, system
from tests.lab.cluster import USUAL_ACCOUNT, Lab
from tests.lab.errors import LabError
from tests.lab.prepare import FOR_THE_MAIN_JOB, prepare
from tests.lab.supplies import Supplies
from tests.support.owner import Owner

MODEL = "example/small"
SPARKCTL = str(Path(sys.executable).with_name("sparkctl"))


@contextlib.contextmanager
def simulated(nodes):
    with (
        tempfile.TemporaryDirectory() as folder,
        SimCluster.start(Path(folder), nodes, owner_pid=os.getpid()) as sim,
    ):
        yield from _owner_of(sim, nodes)


@contextlib.contextmanager
def errors_as_messages():
    try:
        yield
    except LabError as error:
        sys.exit(f"The benchmark cannot run: {error}")


def enter_the_hub(module, *pieces):
    """Outside the lab's namespaces, runs the module again inside them, and exits."""
    if not hub.folder():
        with errors_as_messages():
            prepare((*FOR_THE_MAIN_JOB, *pieces))
        with hub.started([module, *sys.argv[1:]]) as process:
            sys.exit(process.wait())


@contextlib.contextmanager
def in_the_lab(nodes):
    """With the nodes as `sparkctl setup` or sparkrun's wizard would leave them, and one user on all."""
    with Lab(Supplies.make(), accounts={}) as lab:
        for node in lab.grow(nodes).sparks:
            node.sudo("full")
            node.linger(True)
            models.write_hub_model(node.home / ".cache/huggingface/hub", MODEL, {"gib": 20})
            system.give_to(USUAL_ACCOUNT, node.home)
        yield from _owner_of(lab, nodes)


def _owner_of(cluster, nodes):
    owner = Owner(cluster, nodes)
    try:
        yield owner
    finally:
        owner.leave()


def command(owner, *words):
    """As an owner types it, through the installed program."""
    return [SPARKCTL, "--home", str(owner.home), *words]


def by_role(processes):
    """Picks sparkctl's own out of a node's processes."""
    found = {}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            words = process.cmdline() or [""]
            role = "agent" if "sys.stdin.buffer" in words[-1] else "".join(words[4:5])
            if "python" in words[0] and role in ("agent", "guard", "keeper"):
                found[role] = process
    return found


def daemon_of(owner):
    return psutil.Process(int((owner.home / "state/daemon.lock").read_text()))
