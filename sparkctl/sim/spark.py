"""One simulated Spark, as a test or the CLI sees it from outside."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sparkctl.node.waiting import wait_until

from .network import fabric_pool
from .standins import disk, faults, installed_units, marks
from .standins.docker.containers import every_container
from .standins.docker.images import Images
from .standins.hardware import Hardware
from .standins.state import Json, ports

USER = "spark"

SETTLES_TIMEOUT = 5.0


class Spark:
    def __init__(self, folder: Path, tell_server: Callable[[], None] = lambda: None) -> None:
        """`tell_server` returns once the SSH server has acted on this Spark's state."""
        self.hardware = Hardware(folder)
        state = self.hardware.read()
        self.name = state["name"]
        self.address = state["address"]
        self.mark = state["mark"]
        self.home = folder / "home"
        self.root = self.hardware.root
        self.tell_server = tell_server

    def __repr__(self) -> str:
        return f"<simulated {self.name} at {self.address}>"

    @property
    def fabric_addresses(self) -> dict[str, str]:
        return {port["hca"]: port["address"] for port in ports(self.hardware.read()) if port["address"]}

    @property
    def env(self) -> dict[str, str]:
        """A session's environment, less SSH_CONNECTION."""
        return {
            "HOME": str(self.home),
            "USER": USER,
            "LOGNAME": USER,
            "PATH": f"{self.hardware.folder / 'bin'}:/usr/bin:/bin",
            "SPARKCTL_HOST_ROOT": str(self.root),
            "SPARKCTL_FABRIC_POOL": fabric_pool(self.address),
        }

    def running(self) -> list[Json]:
        return [dict(holder) for holder in self.hardware.running()]

    def containers(self) -> list[Json]:
        """Each as `docker inspect` shows it, with name, running and labels added for short."""
        found = []
        for container in every_container(self.hardware.folder):
            with suppress(FileNotFoundError):  # removed meanwhile
                document = container.inspect()
                short = {"running": document["State"]["Running"], "labels": document["Config"]["Labels"]}
                found.append({"name": container.name, **short, **document})
        return found

    def record(self, kind: str | None = None) -> list[Json]:
        self.hardware.tick()
        return self.hardware.record(kind)

    def faults(self) -> dict[str, Json]:
        self.hardware.tick()
        return self.hardware.read()["faults"]

    def inject(self, fault: str, /, **options: object) -> None:
        checked = faults.checked_options(fault, options)
        if fault == "kill-rank":
            self._kill_ranks()
        elif fault in ("crash", "reboot", "clean-reboot"):
            self.power_off(clean=fault == "clean-reboot")
            if fault != "crash":
                self.fix("crash")
        elif fault == "rebuild":
            with (self.home / "flare/flare").open("a") as binary:
                binary.write(f"# Rebuilt after byte {binary.tell()}\n")
        elif fault == "retag":
            images = Images(self.hardware.folder)
            faults.check_name("image", checked["image"], (tag for i in images.all() for tag in i["RepoTags"]))
            with self.hardware.edit():
                images.retag(checked["image"])
        else:
            faults.inject(self.hardware, fault, self.home, **options)
            self.tell_server()
        if fault == "full-disk":
            disk.set_full(filter(disk.runs_isolated, marks.find(self.owns)), True)
        if fault == "freeze":
            with self.hardware.edit():  # so that none of them is stopped while it holds the lock
                self._signal_all(signal.SIGSTOP)
                wait_until(lambda: not any(map(marks.is_runnable, marks.find(self.owns))), SETTLES_TIMEOUT)

    def fix(self, fault: str | None = None) -> None:
        if fault in (None, "freeze") and "freeze" in self.hardware.read()["faults"]:
            self._signal_all(signal.SIGCONT)
        was_full = fault in (None, "full-disk") and "full-disk" in self.hardware.read()["faults"]
        boots = fault in (None, "crash") and "crash" in self.hardware.read()["faults"]
        faults.fix(self.hardware, fault)
        self.tell_server()
        if boots:
            installed_units.start_enabled(self.hardware)
        # Twice, for a child that was forked just before its parent's turn.
        for _ in range(2 if was_full else 0):
            disk.set_full(marks.find(self.owns), False)

    def owns(self, pid: int) -> bool:
        """By the mark that sessions and stand-ins carry, or by having been started with `env`."""
        if marks.has_mark(pid, marks.SPARK, self.mark):
            return True
        try:
            environment = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        except OSError:
            return False
        return b"HOME=" + os.fsencode(self.home) in environment

    def remove_shared_memory(self) -> None:
        """Removes what stand-ins that were killed have left in this machine's /dev/shm."""
        prefix = Path(marks.shared_memory_prefix(self.mark))
        for file in prefix.parent.glob(f"{prefix.name}*"):
            file.unlink(missing_ok=True)

    def _signal_all(self, number: int) -> None:
        signalled: set[int] = set()
        while pids := set(marks.find(self.owns)) - signalled:
            marks.send(pids, number)
            signalled |= pids

    def _kill_ranks(self) -> None:
        pids = {holder["pid"] for holder in self.hardware.running() if not holder["orphan"]}
        marks.end_all(lambda pid: pid in pids and self.owns(pid))
        # A container's supervisor needs a moment to end the rest of it.
        wait_until(lambda: not any(one["State"]["Pid"] in pids for one in self.containers()), SETTLES_TIMEOUT)
        self.hardware.tick()

    def power_off(self, *, clean: bool) -> None:
        faults.inject(self.hardware, "crash")
        self.tell_server()
        marks.end_all(self.owns)
        self.remove_shared_memory()
        self.hardware.reboot(clean=clean)
