"""Starts, opens and stops a cluster of simulated Sparks."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from . import network, provision
from .plugs import PLUGS
from .spark import Spark
from .standins import locks, marks
from .standins.faults import BadNameOrValue, check_name
from .standins.programs import PACKAGE_PARENT

DESCRIPTION = "sparkctl-sim.json"  # also the proof that the simulator made the folder
DEADLINE_SECONDS = 30


class SimError(Exception):
    """The simulator cannot do that in its present state."""


class SimCluster:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).resolve()
        if not (self.folder / DESCRIPTION).is_file():
            raise SimError(f"no simulator has been started in {self.folder}")
        description = json.loads((self.folder / DESCRIPTION).read_bytes())
        self.topology: str = description["topology"]
        self.rails: int = description["rails"]
        self.plugs: list[str] = description.get("plugs", [])
        self.home = self.folder / "home"
        self.sparks = [
            Spark(path.parent, self._tell_server) for path in sorted(self.folder.glob("sparks/*/state.json"))
        ]
        self._block: int = description["block"]
        self._lock = self.folder / "server.lock"

    @classmethod
    def start(
        cls,
        folder: Path,
        nodes: int = 2,
        *,
        topology: str = "auto",
        rails: int = 2,
        plugs: Sequence[str] = (),
        owner_pid: int | None = None,
    ) -> Self:
        """Returns once SSH accepts. With `owner_pid`, everything stops when that process is gone.

        The nodes take the kinds of `plugs` in turn.
        """
        for kind in plugs:
            check_name("plug", kind, PLUGS)
        topology = network.checked_topology(nodes, topology, rails)
        folder = Path(folder).resolve()
        _prepare_folder(folder)
        kinds = list(itertools.islice(itertools.cycle(plugs), nodes))
        block, control = network.claim_block()
        (folder / DESCRIPTION).write_text(
            json.dumps({"block": block, "topology": topology, "rails": rails, "plugs": kinds})
        )
        with control, _spawn_server(folder, control, owner_pid) as server:
            places = [folder / "sparks" / network.node_name(node) for node in range(nodes)]
            for node, place in enumerate(places):
                address = network.management_address(block, node)
                cabling = network.cabling(block, node, nodes, topology, rails)
                others = [other for other in places if other != place]
                provision.build_spark(place, address, cabling, network.wires(node, nodes, topology), others)
            sim = cls(folder)
            provision.write_home(sim.home, folder / "keys", sim.sparks, sim.plugs)
            try:
                answer, _ = server.communicate(b"built\n", DEADLINE_SECONDS)
            except subprocess.TimeoutExpired:
                answer = b""
        if answer != b"ready\n":
            sim.stop()
            raise SimError(f"the simulator's server did not start; see {folder / 'server.log'}")
        return sim

    def __getitem__(self, name: str) -> Spark:
        by_name = {spark.name: spark for spark in self.sparks}
        check_name("node", name, by_name)
        return by_name[name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def is_running(self) -> bool:
        return locks.is_held(self._lock)

    def stop(self) -> None:
        """Ends the server and every process of every Spark, and returns when they are gone."""
        end_gateway(self.home)
        self._end_processes()  # first, since one that is frozen might hold a lock that the server waits for
        end_lock_holder(self._lock)
        self._end_processes()

    def stop_daemon(self) -> bool:
        """Ends the sparkctl daemon of this cluster's home, and says whether there was one."""
        return end_lock_holder(self.home / "state/daemon.lock")

    def _end_processes(self) -> None:
        marks.end_all(lambda pid: any(spark.owns(pid) for spark in self.sparks))
        for spark in self.sparks:
            spark.remove_shared_memory()

    def _tell_server(self) -> None:
        if not self.is_running():
            raise SimError(f"the simulator in {self.folder} is not running")
        with socket.create_connection(network.control_address(self._block), DEADLINE_SECONDS) as server:
            server.recv(1)


def end_gateway(home: Path) -> None:
    """Which outlives its daemon. The daemon must be gone first, or it starts another."""
    for lock in home.glob("state/gateway/[0-9]*.lock"):
        end_lock_holder(lock, signal.SIGINT)


def end_lock_holder(lock: Path, first: signal.Signals = signal.SIGTERM) -> bool:
    """The pid in the file can be trusted only while the lock is held."""
    text = lock.read_text().strip() if locks.is_held(lock) else ""
    if not text.isdecimal() or int(text) < 2:
        return False
    pid = int(text)
    for number in (first, signal.SIGKILL):
        marks.send([pid], number)
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            if not marks.is_alive(pid):
                return True
            time.sleep(0.005)
    raise SimError(f"process {pid}, which holds {lock}, is still there after SIGKILL")


def _prepare_folder(folder: Path) -> None:
    if ":" in str(folder):
        raise BadNameOrValue(f"cannot use {folder}: a folder with a colon in its path cannot go on PATH")
    if (folder / DESCRIPTION).is_file():
        old = SimCluster(folder)
        if old.is_running():
            raise SimError(f"a simulator is already running in {folder}")
        old.stop_daemon()
        old.stop()
        # Profiles that someone wrote in the home stay.
        for name in ("sparks", "keys", "home/state"):
            shutil.rmtree(folder / name, ignore_errors=True)
        (folder / "server.lock").unlink(missing_ok=True)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadNameOrValue(
            f"cannot use {folder}: it is not an empty folder, and the simulator did not make it"
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _spawn_server(folder: Path, control: socket.socket, owner_pid: int | None) -> subprocess.Popen[bytes]:
    arguments = [str(folder), str(control.fileno()), *([str(owner_pid)] if owner_pid else [])]
    with (folder / "server.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-W", "ignore", "-m", "sparkctl.sim.server", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=PACKAGE_PARENT,  # so that it runs this same copy of the package
            env={name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"},
            pass_fds=[control.fileno()],
            start_new_session=True,
        )
