"""The lab of one test: two to four nodes, and a sparkctl home that points at them."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from sparkctl.sim.cluster import end_lock_holder
from tests.lab import commands, hub, network, system
from tests.lab.machine import Machine
from tests.lab.node import Node

USUAL_ACCOUNT = system.Account("spark", 1000, "/home/spark", "lab-password")
# The second node differs, so that even a two-node test finds out if one user or home is assumed.
ACCOUNTS = {"spark-b": system.Account("ops", 1001, "/srv/people/ops", "lab-password")}


def at_once(action, nodes):
    with ThreadPoolExecutor(len(network.NODE_NAMES)) as pool:
        list(pool.map(action, nodes))


class Lab:
    def __init__(self, supplies, accounts=ACCOUNTS, new=None):
        """With `new`, a `NewSparks`, the nodes' rails have no addresses."""
        self._supplies, self._accounts, self._new = supplies, accounts, new
        self.sparks = []

    def __enter__(self):
        with ExitStack() as cleanup:
            self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=hub.folder())))
            self.home = self.folder / "home"
            self.ssh_config = self.home / "ssh_config"
            self.key = self.folder / "client_key"
            self.known_hosts = self.folder / "known_hosts"
            self._authorized_key = system.generate_key(self.key)
            self._memory = Path(tempfile.mkdtemp(dir=hub.MEMORY))
            cleanup.callback(shutil.rmtree, self._memory)
            cleanup.callback(end_processes_other_than, set(psutil.process_iter()))
            cleanup.callback(at_once, Node.close, self.sparks)
            self.grow(2)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def __getitem__(self, name):
        return {node.name: node for node in self.sparks}[name]

    def ssh(self, name, command, *options, check=True):
        """Run a shell command on a node through the real OpenSSH client."""
        return commands.run(
            ["ssh", "-F", self.ssh_config, "-o", "BatchMode=yes", *options, name, command], check=check
        )

    def stop_daemon(self):
        """End the sparkctl daemon of this lab's home, and say whether there was one."""
        return end_lock_holder(self.home / "state/daemon.lock")

    def grow(self, size):
        """Boot nodes until there are that many, and write the home's files afresh."""
        running = len(self.sparks)
        for name in network.NODE_NAMES[running:size]:
            machine = Machine(name, self._memory / name, self._supplies.cgroup / name)
            self.sparks.append(Node(machine, self._accounts.get(name, USUAL_ACCOUNT), self._new))
        new = self.sparks[running:]
        at_once(lambda node: node.start(self._supplies, self.folder / node.name, self._authorized_key), new)
        self._write_home()
        return self

    def _write_home(self):
        self.home.mkdir(exist_ok=True)
        names = ", ".join(node.name for node in self.sparks)
        (self.home / "cluster.yaml").write_text(f"nodes: [{names}]\nssh_config: ./ssh_config\n")
        self.known_hosts.write_text("".join(f"{node.address} {node.host_key}\n" for node in self.sparks))
        self.ssh_config.write_text("\n".join(map(self._host_block, self.sparks)))

    def _host_block(self, node):
        return (
            f"Host {node.name}\n"
            f"    HostName {node.address}\n"
            f"    User {node.user}\n"
            f"    IdentityFile {self.key}\n"
            "    IdentitiesOnly yes\n"
            f"    UserKnownHostsFile {self.known_hosts}\n"
            "    StrictHostKeyChecking yes\n"
        )


def end_processes_other_than(older_processes):
    """The hub's PID namespace is the lab's own, so whatever is new in it was left by the test."""
    leftovers = set(psutil.process_iter()) - older_processes
    for process in leftovers:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(leftovers, timeout=10)
