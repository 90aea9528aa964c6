"""Answers the requests about power, in the agent. The witness's process shares its files."""

import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparkctl.node import files, host, processes
from sparkctl.node.detach import detach
from sparkctl.node.guard.lifecycle import AS_A_UNIT, START_DEADLINE
from sparkctl.node.power import condition
from sparkctl.node.waiting import wait_until
from sparkctl.wire import power as wire
from sparkctl.wire.codec import decode, encode


def witness_file(name: str) -> Path:
    return host.state_dir() / "witness" / name


def saved_report() -> wire.WitnessReport:
    stored = files.read_json(witness_file("report.json"))
    return decode(wire.WitnessReport, stored) if isinstance(stored, dict) else wire.WitnessReport()


def _instruct(request: wire.InstructWitness) -> wire.WitnessReport:
    contact, lock = witness_file("contact.json"), witness_file("lock")
    if request.orders is None:
        contact.unlink(missing_ok=True)
        return wire.WitnessReport()
    contact.parent.mkdir(mode=0o700, exist_ok=True)  # the orders hold the plug's password
    told = {"orders": encode(request.orders), "uptime": time.monotonic(), "boot_id": host.boot_id()}
    try:
        files.write_json(contact, told, sync=False)
    except OSError:  # with old orders it would take the daemon for gone, or miss a pause
        contact.unlink(missing_ok=True)
        raise
    pid, _, archive = (host.read(lock) or "").partition(" ")
    if files.is_locked(lock) and pid.isdecimal() and archive != os.path.abspath(sys.argv[0]):
        processes.send([int(pid)], signal.SIGTERM)  # an older sparkctl's
        wait_until(lambda: not files.is_locked(lock), START_DEADLINE)
    if not files.is_locked(lock):
        detach("witness", unit=f"sparkctl-witness-{time.time_ns()}", properties=AS_A_UNIT)
        if not wait_until(lambda: files.is_locked(lock), START_DEADLINE):
            raise host.NodeError("the witness did not start")
    return replace(saved_report(), now=time.time())


def _look(request: wire.LookAtPeer) -> wire.Sight:
    from sparkctl.node.power.sight import look  # only a cluster with plugs pays for http.client

    return look(request.peer, request.patience)


HANDLERS: dict[type, Callable[[Any], object]] = {
    wire.ReadCondition: lambda _: condition.read(),
    wire.LookAtPeer: _look,
    wire.MayShutDown: lambda _: condition.shutdown_command() is not None,
    wire.PrepareForCut: lambda request: condition.prepare_for_cut(request.shut_down),
    wire.InstructWitness: _instruct,
}
