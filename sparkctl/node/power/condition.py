"""What must be known of a node before it falls silent, and the node's own part in a cut."""

import contextlib
import os
import threading
import time

from sparkctl.node import boot, host, network
from sparkctl.node.memory import HELPER
from sparkctl.wire.power import Condition

UPGRADERS = ("dpkg", "fwupdmgr", "fwupdtool", "do-release-upgr")
# An upgrade runs dpkg many times, with pauses between.
SETTLES_AFTER = 600.0
# FWUPD_UPDATE_STATE_PENDING and _NEEDS_REBOOT, in fwupd's libfwupd/fwupd-enums.h.
WAITING_FIRMWARE = "SELECT 1 FROM history WHERE update_state IN (1, 4)"
DEADLINE = 10.0
SYNC_DEADLINE = 60.0
TIME_TO_REPLY = 0.5


def read() -> Condition:
    fabric, others = (tuple(one.partition("/")[0] for one in own) for own in addresses())
    connection = os.environ.get("SSH_CONNECTION", "").split()
    port = int(connection[3]) if len(connection) == 4 else None
    return Condition(host.boot_id(), boot.began(), updating(), fabric, others, port)


def addresses() -> tuple[list[str], list[str]]:
    """Return the addresses of the rails that are up, and those of the other network cards."""
    hcas = network.read_hcas()
    rails, active = {hca.interface for hca in hcas}, {hca.interface for hca in hcas if hca.active}
    up = [one for one in network.read_interfaces() or () if one.up]
    # A bridge such as Docker's has the same address on every node.
    cards = [one for one in up if one.name not in rails and one.name.startswith(("en", "eth", "wl"))]
    return (
        [address for one in up if one.name in active for address in one.addresses],
        [address for one in cards for address in one.addresses],
    )


def updating() -> str | None:
    running = {host.read(file) for file in host.host_path("/proc").glob("[0-9]*/comm")}
    if name := next((name for name in UPGRADERS if name in running), None):
        return f"{name} was running"
    if _firmware_waits():
        return "a firmware update waits for the next boot"
    if host.host_path("/run/reboot-required").exists() or os.path.lexists(host.host_path("/system-update")):
        return "an upgrade waits for a reboot"
    with contextlib.suppress(OSError):
        changed = host.host_path("/var/log/dpkg.log").stat().st_mtime
        if changed > max(time.time() - SETTLES_AFTER, boot.began() or 0):
            return "packages had just been installed"
    return None


def _firmware_waits() -> bool:
    if not (file := host.host_path("/var/lib/fwupd/pending.db")).exists():
        return False
    import sqlite3  # the agent stays resident, and most never get here

    try:
        with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(WAITING_FIRMWARE).fetchone() is not None
    except sqlite3.Error:
        return False


def shutdown_command() -> list[str] | None:
    helper = host.host_path(HELPER)
    # Without an action, the helper lists those that it has.
    if helper.exists() and "power-off" in host.run(["sudo", "-n", str(helper)], timeout=DEADLINE).err:
        return ["sudo", "-n", str(helper), "power-off"]
    has_sudo = host.run(["sudo", "-n", "true"], timeout=DEADLINE).code == 0
    return ["sudo", "-n", "systemctl", "poweroff"] if has_sudo else None


def prepare_for_cut(shut_down: bool) -> bool:
    """Return True if the node is shutting down."""
    host.run(["sync"], timeout=SYNC_DEADLINE)
    if not shut_down or (argv := shutdown_command()) is None:
        return False
    threading.Timer(TIME_TO_REPLY, lambda: host.run(argv, timeout=DEADLINE)).start()
    return True
