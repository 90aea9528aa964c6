"""The witness as a process on its node."""

import os
import sys
import time

from sparkctl.node import files, host
from sparkctl.node.power import sight
from sparkctl.node.power.requests import saved_report, witness_file
from sparkctl.node.power.witness import Contact, Witness
from sparkctl.node.waiting import wait_until
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.power import Sight, Whereabouts, WitnessReport


class _Node:
    def uptime(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        return time.time()

    def contact(self) -> Contact | None:
        stored = files.read_json(witness_file("contact.json"))
        contact = decode(Contact, stored) if isinstance(stored, dict) else None
        return contact if contact and contact.boot_id == host.boot_id() else None

    def look(self, peer: Whereabouts, patience: float) -> Sight:
        return sight.look(peer, patience)

    def save(self, report: WitnessReport) -> None:
        files.write_json(witness_file("report.json"), encode(report))


def stand_witness() -> None:
    held: list[int | None] = []

    def taken() -> bool:  # the agent holds the lock for an instant when it looks at it
        held.append(files.lock(witness_file("lock"), wait=False))
        return held[-1] is not None

    if not wait_until(taken, 0.5) or held[-1] is None:
        return
    os.ftruncate(held[-1], 0)
    os.write(held[-1], f"{os.getpid()} {os.path.abspath(sys.argv[0])}".encode())
    witness = Witness(_Node(), saved_report())
    while (pause := witness.step()) is not None:
        time.sleep(pause)
