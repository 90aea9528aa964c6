"""One Spark of the lab, as a test sees it: the surface of a simulated Spark, and ways in beside SSH."""

import itertools
import json
import platform
import re
import threading
from pathlib import PurePosixPath

from sparkctl.sim.standins import models
from sparkctl.sim.standins.state import ports
from tests.lab import commands, installation, network, new_sparks, stand_ins, system
from tests.lab.container_pids import ContainerPids
from tests.lab.faults import Faults
from tests.lab.pieces import dependencies, llama, model, ray
from tests.support.waiting import DEADLINE, wait_until

TICK_SECONDS = 0.02
TICKS_BETWEEN_LOOKS = 15
LLAMA_FOLDER = "/opt/llama.cpp"
RAY_FOLDER = "/opt/ray"
# The images have only what Python needs, so a container mounts these for any other program of the node.
LIBRARIES = f"/usr/lib/{platform.machine()}-linux-gnu"
SUDO_RULES = {"full": "{user} ALL=(ALL:ALL) NOPASSWD: ALL\n", "password": ""}  # group sudo gives the second


class Node:
    def __init__(self, machine, account, new=None):
        self.machine, self.new = machine, new
        self.name = machine.name
        self.address = network.MANAGEMENT.address(self.name)
        self.user = account.user
        self.uid = account.uid
        self.password = account.password
        self.home_path = PurePosixPath(account.home)
        self.home = self.path(self.home_path)
        self._account = account
        self._closing = threading.Event()
        self._kernel = threading.Thread(target=self._play_kernel, name=self.name, daemon=True)

    def __repr__(self):
        return f"<lab node {self.name} at {self.address}>"

    def start(self, supplies, home_storage, authorized_key):
        machine = self.machine
        system.install_services(machine.disk, self.name)
        self.host_key = system.install_host_key(machine.disk)
        machine.attach(home_storage, self.home_path)
        system.create_account(machine.disk, self._account, authorized_key)
        self.hardware = stand_ins.fit(machine, supplies.code, self.new)
        if self.new:
            self.new.install(machine)
        stand_ins.write_programs(self.home / "flare", ["flare"])
        models.provision(self.home, self.home_path)
        system.give_to(self._account, self.home)
        supplies.give_images(machine)
        # The short run of the lab builds neither of these.
        for piece, place in (
            (dependencies.PIECE, installation.DEPENDENCIES),
            (ray.PIECE, f"{RAY_FOLDER}/packages"),
        ):
            if piece.path.exists():
                machine.share(piece.path, place)
        machine.share(model.PIECE.path / model.FILE_NAME, f"{LLAMA_FOLDER}/{model.FILE_NAME}")
        for program in llama.PROGRAMS:
            machine.share(llama.PIECE.path / program, f"{LLAMA_FOLDER}/{program}")
        self._faults = Faults(self)
        self._container_pids = ContainerPids(self.hardware)
        machine.power_on()
        self._kernel.start()
        if self.new:
            self.wait_for_its_address()

    def close(self):
        self._closing.set()
        if self._kernel.is_alive():
            self._kernel.join()
        self.machine.discard()

    # What a simulated Spark has too.

    @property
    def fabric_addresses(self):
        return {port["hca"]: port["address"] for port in ports(self.hardware.read()) if port["address"]}

    def running(self):
        """The stand-in engines that are alive. The real llama.cpp is not among them."""
        self._tick()
        return list(self.hardware.read()["holders"].values())

    def containers(self):
        """Each as `docker inspect` shows it, with name, running and labels added for short."""
        ids = self.root(["/usr/bin/docker", "ps", "--all", "--quiet"]).stdout.split()
        # Not checked: if one was removed meanwhile, Docker still prints the others.
        documents = self.root(["/usr/bin/docker", "inspect", *ids], check=False).stdout if ids else "[]"
        return [
            {"name": d["Name"][1:], "running": d["State"]["Running"], "labels": d["Config"]["Labels"], **d}
            for d in json.loads(documents)
        ]

    def record(self, kind=None):
        """Logins come from sshd's log, which has no times, so they are listed last."""
        self._tick()
        log = self.path(system.SSHD_LOG).read_text()
        users = (
            re.findall(r"^Accepted \S+ for (\S+) from ", log, re.MULTILINE) if kind in (None, "login") else []
        )
        return [*self.hardware.record(kind), *({"kind": "login", "user": user} for user in users)]

    def faults(self):
        self._tick()
        return self._faults.active()

    def inject(self, fault, /, **options):
        self._faults.inject(fault, options)

    def fix(self, fault=None):
        self._faults.fix(fault)

    # What only the lab has.

    def path(self, path):
        """A file of the node as the test sees it. `~/` and relative paths start at the user's home."""
        return self.machine.path(self.home_path / str(path).removeprefix("~/"))

    def root(self, argv, input=None, *, check=True, timeout=DEADLINE):
        done = self.machine.run(argv, input, timeout)
        return commands.checked(done, argv) if check else done

    def run(self, argv, input=None, *, check=True, timeout=DEADLINE):
        """Run a command as the user, in their home. It is no login: sshd and logind see nothing."""
        become = ["setpriv", "--reuid", self.uid, "--regid", self.uid, "--init-groups"]
        env = [f"HOME={self.home_path}", f"USER={self.user}", f"LOGNAME={self.user}"]
        if self.path(f"/run/user/{self.uid}").exists():
            env.append(f"XDG_RUNTIME_DIR=/run/user/{self.uid}")
        done = self.machine.run([*become, "env", "--chdir", self.home_path, *env, *argv], input, timeout)
        return commands.checked(done, argv) if check else done

    def sudo(self, kind):
        system.write(self.machine.disk, "/etc/sudoers.d/lab", SUDO_RULES[kind].format(user=self.user), 0o440)

    def linger(self, enabled):
        self.root(["loginctl", "enable-linger" if enabled else "disable-linger", self.user])
        if enabled:
            is_active = ["systemctl", "is-active", f"user@{self.uid}"]
            wait_until(lambda: self.root(is_active, check=False).returncode == 0, "the user's manager")

    def wait_for_its_address(self):
        """Where netplan configures the management port, that comes a moment after a boot or a `netplan apply`."""
        wait_until(lambda: f"{self.address}/" in self.root(["ip", "addr"]).stdout, "the management address")
        network.forget_neighbour(self.name)

    def install_sparkctl(self):
        """Install the working tree into a venv in the user's home, and return the program's path there."""
        return installation.install(self)

    def _tick(self):
        self.hardware.tick()
        self._container_pids.translate()

    def _play_kernel(self):
        for tick in itertools.count():
            if self._closing.wait(TICK_SECONDS):
                return
            if self.new and tick % TICKS_BETWEEN_LOOKS == 0:
                new_sparks.follow_addresses(self)
            self._tick()
            self._faults.follow_shutdown()
