"""The simulator's faults on a lab node: the hardware model notes each, and what can be real is real."""

import os
import threading

from sparkctl.sim.standins import faults
from sparkctl.sim.standins.state import ports
from tests.lab import network, stand_ins, system
from tests.support.waiting import wait_until

# The last matching rule wins, so this file overrides every other.
NO_SUDO_FILE = "/etc/sudoers.d/zzz-no-sudo"
DOCKER_SOCKET = "/run/docker.sock"


class Faults:
    def __init__(self, node):
        self._node = node
        self._machine = node.machine
        self._hardware = node.hardware
        self._changing = threading.Lock()  # the node may shut itself down at any moment

    def active(self):
        return self._hardware.read()["faults"] | ({} if self._machine.powered else {"crash": {}})

    def inject(self, fault, options):
        with self._changing:
            if fault == "crash":
                self._power_off()
            elif fault in faults.EVENTS:
                event = getattr(self, f"_{fault.replace('-', '_')}")
                event(**faults.checked_options(fault, options))
            else:
                faults.inject(self._hardware, fault, self._node.home, **options)
                self._make_real()

    def fix(self, fault):
        with self._changing:
            if fault in (None, "freeze") and self._machine.powered:
                self._machine.freeze(False)
            if fault != "crash":
                faults.fix(self._hardware, fault)
            if fault in (None, "crash") and not self._machine.powered:
                self._machine.power_on()
            self._make_real()

    def follow_shutdown(self):
        """Do the firmware's part after a `reboot` or `poweroff` inside the node."""
        if self._changing.acquire(blocking=False):
            try:
                if self._machine.asked_to_reboot:
                    self._reboot()
                elif self._machine.halted:
                    self._power_off()
            finally:
                self._changing.release()

    def _power_off(self):
        self._machine.power_off()
        self._hardware.reboot()

    def _reboot(self):
        self._power_off()
        self._machine.power_on()
        self._make_real()

    def _kill_rank(self):
        def ranks():
            return {holder["pid"] for holder in self._node.running() if not holder["orphan"]}

        victims = ranks()
        self._node.root(["kill", "-KILL", *victims], check=False)
        wait_until(lambda: not victims & ranks(), "the killed ranks to end")

    def _rebuild(self):
        with (self._node.home / "flare/flare").open("a") as binary:
            binary.write(f"# Rebuilt: {os.urandom(8).hex()}\n")

    def _retag(self, image):
        system.write(self._machine.disk, "/var/tmp/retag/revision", os.urandom(8).hex())
        system.write(self._machine.disk, "/var/tmp/retag/Dockerfile", f"FROM {image}\nCOPY revision /etc/\n")
        self._node.root(["docker", "build", "--tag", image, "/var/tmp/retag"])

    def _make_real(self):
        state = self._hardware.read()
        if not self._node.new:  # whose network is netplan's
            self._set_network(state)
        self._set_sudo("no-sudo" in state["faults"])
        if self._machine.powered:
            self._set_docker("no-docker" in state["faults"])
            if "freeze" in state["faults"]:
                with self._hardware.edit():  # so that no stand-in freezes while it holds the lock
                    self._machine.freeze(True)

    def _set_network(self, state):
        rails = {
            stand_ins.RAILS[port["hca"]]: port for port in ports(state) if port["hca"] in stand_ins.RAILS
        }
        pulled = [rail for rail, port in rails.items() if not port["active"]]
        self._machine.pull_cables([*pulled, network.MANAGEMENT] if "unplug" in state["faults"] else pulled)
        if self._machine.powered:
            for rail, port in rails.items():
                network.configure(self._node.name, rail, port["mtu"], has_address=bool(port["address"]))

    def _set_sudo(self, needs_password):
        if needs_password:
            rule = f"{self._node.user} ALL=(ALL:ALL) PASSWD: ALL\n"
            system.write(self._machine.disk, NO_SUDO_FILE, rule, 0o440)
        else:
            self._machine.path(NO_SUDO_FILE).unlink(missing_ok=True)

    def _set_docker(self, hidden):
        """Only the socket goes, so containers keep running, as they do when dockerd hangs."""
        socket = self._machine.path(DOCKER_SOCKET)
        aside = socket.with_suffix(".hidden")
        source, target = (socket, aside) if hidden else (aside, socket)
        if source.exists():
            source.rename(target)
