"""Keeps exactly one guard running on the node, and hands it its settings."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

from sparkctl.node import files, host, processes
from sparkctl.node.detach import detach
from sparkctl.node.rankdir import RankDir, uncleared
from sparkctl.node.waiting import wait_until
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.guard import GuardSettings

# How long it stays for a rank that is about to start.
ARMED_FOR = 120.0
START_DEADLINE = 10.0
AS_A_UNIT = (
    # It comes back when the kernel kills it, without waiting for a daemon.
    *("Restart=on-failure", "RestartSec=1", "StartLimitIntervalSec=60", "StartLimitBurst=30"),
    # A user's units get 200 by default, and cannot go below their manager's 100.
    "OOMScoreAdjust=100",
)


def _file(name: str) -> Path:
    return host.state_dir() / f"guard.{name}"


def is_alive() -> bool:
    return files.is_locked(_file("lock"))


def _outdated() -> int | None:
    """Return the running guard's process id, if it runs from another version's archive than this process."""
    pid = host.read(_file("lock")) or ""
    words = (host.read(f"/proc/{pid}/cmdline") or "").split("\0") if pid.isdecimal() and is_alive() else []
    is_guard = words[-2:] == ["guard", ""] and words[-3].endswith(".pyz")
    return int(pid) if is_guard and words[-3] != os.path.abspath(sys.argv[0]) else None


def _is_current() -> bool:
    return is_alive() and _outdated() is None


def relieve() -> None:
    """End an outdated guard. The new one calls this once it is ready, so the node is unguarded only for an
    instant.
    """
    if pid := _outdated():
        processes.send([pid], signal.SIGTERM)  # which systemd takes for a clean end, and does not restart
        wait_until(lambda: not is_alive(), START_DEADLINE)


def store(new: GuardSettings) -> None:
    if new != settings():
        files.write_json(_file("settings"), encode(new))
        nudge()


def settings() -> GuardSettings:
    stored = files.read_json(_file("settings"))
    return decode(GuardSettings, stored) if isinstance(stored, dict) else GuardSettings()


def nudge() -> None:
    """Has the guard read its settings and the ranks again before its next decision."""
    with contextlib.suppress(OSError):
        _file("nudge").touch()


def nudge_path() -> str:
    return str(_file("nudge"))


def arm() -> bool:
    _file("armed").touch()
    return _start()


def rank_started() -> None:
    """From here on the rank itself keeps the guard alive."""
    nudge()
    _start()
    _file("armed").unlink(missing_ok=True)


def revive() -> bool:
    return _is_current() or not running_ranks() or _start()


def _start() -> bool:
    for _ in range(2):  # one that is just leaving still holds the lock
        if _is_current():
            return True
        detach("guard", unit=f"sparkctl-guard-{time.time_ns()}", properties=AS_A_UNIT)
        wait_until(_is_current, START_DEADLINE)
    return is_alive()


def take() -> int | None:
    """Take the guard's lock and write this process's id in its file, unless another guard has it."""
    for _ in range(5):  # someone who only looks at the lock holds it for an instant
        if (held := files.lock(_file("lock"), wait=False)) is not None:
            with contextlib.suppress(OSError):
                os.write(held, b"%-10d" % os.getpid())
            return held
        time.sleep(0.005)
    return None


def is_armed() -> bool:
    try:
        return time.time() - _file("armed").stat().st_mtime < ARMED_FOR
    except OSError:
        return False


def running_ranks() -> list[RankDir]:
    return [rank for rank in uncleared() if is_running(rank)]


def is_running(rank: RankDir) -> bool:
    try:
        return rank.describe().running
    except host.NodeError:
        return False
