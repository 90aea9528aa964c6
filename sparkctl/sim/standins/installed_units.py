"""What `systemctl` does with a unit that root has put in a simulated Spark's /etc/systemd/system."""

import os
import shutil
from pathlib import Path

from . import locks, marks, sudo
from .hardware import Hardware
from .trees import WATCHDOG_STATE, write_in_place

UNITS = "etc/systemd/system"
ENABLED = f"{UNITS}/multi-user.target.wants"
FEEDERS_PID = 4200002


def is_installed(hardware: Hardware, name: str) -> bool:
    return name.endswith(".service") and (hardware.root / UNITS / name).is_file()


def start_enabled(hardware: Hardware) -> None:
    for link in hardware.root.glob(f"{ENABLED}/*.service"):
        main(hardware, "restart", link.name)


def main(hardware: Hardware, verb: str, name: str) -> int:
    import shlex

    unit, link = hardware.root / UNITS / name, hardware.root / ENABLED / name
    command = shlex.split(unit.read_text().partition("\nExecStart=")[2].partition("\n")[0])
    if verb in ("enable", "disable"):
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        if verb == "enable":
            link.symlink_to(unit)
    elif "/dev/watchdog0" in command:
        _pretend_to_feed(hardware, Path(command[0]).name, verb != "stop")
    else:
        _stop(hardware.folder / f"{name}.pid")
        # A program outside the Spark's root would be this machine's own.
        if verb != "stop" and Path(command[-1]).is_relative_to(hardware.root):
            _start(hardware, name, command)
    return 0


def _pretend_to_feed(hardware: Hardware, program: str, feeds: bool) -> None:
    """The feeder is never run, because it would open this machine's watchdog."""
    write_in_place(hardware.root / WATCHDOG_STATE, "active\n" if feeds else "inactive\n")
    process = hardware.root / f"proc/{FEEDERS_PID}"
    shutil.rmtree(process, ignore_errors=True)
    if feeds:
        process.mkdir()
        (process / "comm").write_text(f"{program[:15]}\n")


def _stop(lock: Path) -> None:
    if locks.is_held(lock):
        running = int(lock.read_text() or 0)
        marks.end_all(lambda pid: pid == running)


def _start(hardware: Hardware, name: str, command: list[str]) -> None:
    import subprocess

    lock = hardware.folder / f"{name}.pid"
    held = locks.hold(lock)
    with lock.with_suffix(".log").open("ab") as log:
        process = subprocess.Popen(
            command,
            env=sudo.environment(hardware),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[held],
            start_new_session=True,
        )
    lock.write_text(str(process.pid))
    os.close(held)
