"""What would reset this node if it froze, and whether that is how this boot began."""

from sparkctl.node import host
from sparkctl.wire.system import Protection

DEVICE = "/sys/class/watchdog/watchdog0"
FEEDER = "/usr/local/sbin/sparkctl-watchdog"
# The kernel keeps 15 characters of a program's name.
FEEDERS_NAME = "sparkctl-watchd"
FEEDERS_NOTE = "/var/lib/sparkctl-watchdog/reset"
# WDIOF_CARDRESET in linux/watchdog.h.
CARD_RESET = 0x20


def _read(path: str) -> str | None:
    return host.read(host.host_path(path))


def _number(path: str) -> int | None:
    text = _read(path) or ""
    return int(text) if text.removeprefix("-").isdecimal() else None


def _feeder_runs() -> bool:
    return any(host.read(file) == FEEDERS_NAME for file in host.host_path("/proc").glob("[0-9]*/comm"))


def read() -> Protection:
    state = _read(f"{DEVICE}/state")
    holder = "nobody" if state == "inactive" else "sparkctl" if _feeder_runs() else "another"
    panics = (_number(f"/proc/sys/kernel/{name}") for name in ("panic", "panic_on_oops"))
    return Protection(holder if state else None, _number(f"{DEVICE}/nowayout") != 1, *panics)


def was_reset_by_watchdog() -> bool:
    note = _read(FEEDERS_NOTE)
    return bool((_number(f"{DEVICE}/bootstatus") or 0) & CARD_RESET or (note and note == host.boot_id()))
