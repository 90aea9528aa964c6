"""A stand-in for `systemctl`, with two pretend units and those that root installs.

It never speaks to this machine's systemd.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import installed_units, locks, marks
from .hardware import Hardware

# (is the user's, name) -> command
UNITS = {(False, "ollama.service"): ["ollama", "serve"], (True, "speech.service"): ["speech-server"]}
START_SECONDS = 20
STOP_SECONDS = 2


class Unit:
    """Its process holds a lock on a file with its pid."""

    def __init__(self, hardware: Hardware, name: str) -> None:
        self._hardware = hardware
        self._lock = hardware.folder / f"{name}.pid"

    def pid(self) -> int:
        return int(self._lock.read_text() or 0) if locks.is_held(self._lock) else 0

    def start(self, command: list[str]) -> None:
        folder, since = self._hardware.folder, time.time()
        with self._hardware.edit():  # only for its lock
            if self.pid():
                return
            held = locks.hold(self._lock)
            with self._lock.with_suffix(".log").open("ab") as log:
                process = subprocess.Popen(
                    [Path(folder, "bin", command[0]), *command[1:]],
                    env={"HOME": str(folder / "home")},
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[held],
                    start_new_session=True,
                )
            self._lock.write_text(str(process.pid))
            os.close(held)

        def settled() -> bool:
            ready = (entry["pid"] for entry in self._hardware.record("ready") if entry["time"] >= since)
            return process.pid in ready or process.poll() is not None

        _wait_for(settled, START_SECONDS)

    def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            marks.send(filter(None, [self.pid()]), number)
            _wait_for(lambda: not self.pid(), STOP_SECONDS)
        self._hardware.tick()


def main(hardware: Hardware, words: list[str], as_root: bool = False) -> int:
    as_root = as_root or "SUDO_UID" in os.environ
    if as_root and words and installed_units.is_installed(hardware, words[-1]):
        return installed_units.main(hardware, words[0], words[-1])
    users = "--user" in words
    properties = [word.partition("=")[2] for word in words if word.startswith("--property=")]
    rest = [word for word in words if word not in ("--user", "--") and not word.startswith("--property=")]
    if rest == ["reboot"]:
        return (
            _reboot(hardware)
            if as_root
            else _fail("Call to Reboot failed: Interactive authentication required.")
        )
    if rest == ["poweroff"] and as_root:
        with hardware.edit() as state:
            state["faults"]["shutting-down"] = {}  # the thread that serves its plug carries it out
        return 0
    if len(rest) != 2 or rest[0] not in ("show", "is-active", "start", "stop") or (users and as_root):
        return _fail("systemctl: a simulated Spark knows only show, is-active, start and stop, for one unit")
    verb, name = rest[0], rest[1] if "." in rest[1] else f"{rest[1]}.service"
    command = UNITS.get((users, name))
    pid = Unit(hardware, name).pid() if command else 0
    shown = {
        "MainPID": pid,
        "ControlGroup": f"/{'user' if users else 'system'}.slice/{name}" if pid else "",
        "LoadState": "loaded" if command else "not-found",
        "ActiveState": "active" if pid else "inactive",
    }
    if verb == "show":
        wanted = ",".join(properties).split(",") if properties else list(shown)
        print("\n".join(f"{key}={value}" for key, value in shown.items() if key in wanted))
    elif verb == "is-active":
        print(shown["ActiveState"])
        return 0 if pid else 3 if command else 4
    elif not users and not as_root:
        return _fail(f"Failed to {verb} {name}: Interactive authentication required.")
    elif command is None:
        return _fail(f"Failed to {verb} {name}: Unit {name} not found.", 5)
    else:
        hardware.note("systemctl", verb=verb, unit=name)
        unit = Unit(hardware, name)
        unit.start(command) if verb == "start" else unit.stop()
    return 0


def _reboot(hardware: Hardware) -> int:
    mark = hardware.read()["mark"]

    def is_here(pid: int) -> bool:
        return marks.has_mark(pid, marks.SPARK, mark)

    marks.end_all(is_here)
    hardware.reboot(clean=True)
    marks.end_all(is_here)  # a session that came in between
    installed_units.start_enabled(hardware)
    return 0


def _wait_for(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)


def _fail(message: str, code: int = 1) -> int:
    print(message, file=sys.stderr)
    return code
