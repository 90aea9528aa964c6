"""What the user may do on a node, and what `setup` has done there. This runs on the node."""

import getpass
import hashlib
import os
import socket
from dataclasses import dataclass, field

from sparkctl.node import files, host
from sparkctl.node.detach import lingers, user_manager
from sparkctl.node.memory import HELPER, HELPER_REFUSES
from sparkctl.node.system import protection
from sparkctl.wire.system import Protection

DEADLINE = 10.0


@dataclass(frozen=True)
class Account:
    user: str
    uid: int
    hostname: str
    machine: str
    sudo: str
    """`full`, `password` or `none`."""
    lingers: bool
    helper: str | None
    """The hash of the helper, or `unsafe` if others than root may change it."""
    may_run_helper: bool
    receipt: tuple[str, ...]
    others_use_helper: bool
    units: tuple[str, ...]
    """The ranks and daemons that would end with linger."""
    protection: Protection = field(default_factory=Protection)
    feeder: str | None = None
    """The hash of the watchdog's feeder."""


def machine_identity() -> str:
    """Identify this machine. Copies of an image share a machine id, and a container has its host's boot id."""
    root = os.stat("/")
    return f"{host.boot_id()} {root.st_dev} {root.st_ino}"


def read_account(receipts: str) -> Account:
    helper = host.host_path(HELPER)
    digest = None
    if helper.exists():
        safe = (helper.stat().st_uid, helper.stat().st_mode & 0o7777) == (
            host.host_path("/").stat().st_uid,
            0o755,
        )
        digest = hashlib.sha256(helper.read_bytes()).hexdigest() if safe else "unsafe"
    receipt = host.host_path(receipts) / f"{os.getuid()}.json"
    feeder = host.host_path(protection.FEEDER)
    sudo = host.run(["sudo", "-n", "true"], timeout=DEADLINE)
    tried = host.run(["sudo", "-n", str(helper)], timeout=DEADLINE).code if digest else None
    return Account(
        user=getpass.getuser(),
        uid=os.getuid(),
        hostname=socket.gethostname(),
        machine=machine_identity(),
        sudo="full" if sudo.code == 0 else "none" if sudo.code == 127 else "password",
        lingers=lingers(),
        helper=digest,
        may_run_helper=tried == HELPER_REFUSES,
        receipt=tuple(files.read_json(receipt) or ()),
        others_use_helper=any(other != receipt for other in receipt.parent.glob("*.json")),
        units=_units() if lingers() else (),
        protection=protection.read(),
        feeder=hashlib.sha256(feeder.read_bytes()).hexdigest() if feeder.exists() else None,
    )


def _units() -> tuple[str, ...]:
    argv = ["systemctl", "--user", "list-units", "--state=active", "--plain", "--no-legend", "sparkctl*"]
    listed = host.run(argv, timeout=DEADLINE, env=user_manager()).out
    names = (line.split()[0] for line in listed.splitlines())
    return tuple(
        name
        for name in names
        if not name.startswith(("sparkctl-guard-", "sparkctl-agent-", "sparkctl-witness-"))
    )
