"""What the kernel has complained of in this boot, and whether it still matters."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.policy.xids import FIRMWARE_XIDS, HARDWARE_XIDS, HARMLESS_XIDS
from sparkctl.wire.system import Incident, System

REBOOT = "save the evidence with `sparkctl collect`, then run `sudo reboot` on {node}"
READ_IT = (
    "run `sparkctl setup`; or run `sudo usermod -aG adm $USER` on "
    "{node}, and then `sparkctl daemon stop` here"
)
PLUGGED_AT_BOOT = 180.0


def check_kernel_log(inputs: CheckInput) -> Iterator[Result]:
    for node, _, system in inputs.inspected():
        problems = list(_problems(node, system, inputs.last_ready.get(node)))
        yield from problems
        if system.kernel_log.error:
            yield Result(
                node,
                "unknown",
                f"the kernel's log cannot be read: {system.kernel_log.error}",
                READ_IT.format(node=node),
            )
        elif not problems:
            earlier = "nothing new" if system.kernel_log.incidents else "no Xid, out-of-memory or NIC trouble"
            yield Result(node, "ok", f"{earlier} in this boot")


def _problems(node: str, system: System, last_ready: float | None) -> Iterator[Result]:
    def is_new(time: float | None) -> bool:
        return last_ready is None or time is None or time > last_ready

    for incident in system.kernel_log.incidents:
        evidence = f"{incident.count} line(s), the last: {incident.line}"
        if grave := _grave(incident):
            yield Result(
                node,
                "fail" if is_new(incident.time) else "warn",
                f"{grave} ({evidence})",
                REBOOT.format(node=node),
            )
        elif incident.xid in HARDWARE_XIDS:
            yield Result(
                node, "warn", f"{HARDWARE_XIDS[incident.xid]} ({evidence})", REBOOT.format(node=node)
            )
        elif incident.kind == "cable" and _long_after(system.booted, incident.time):
            message = (
                f"a cable was plugged in while the node ran, which can hold a rail at 13 Gb/s ({evidence})"
            )
            yield Result(node, "warn", message, "measure the rails with `sparkctl preflight --bandwidth`")
        elif is_new(incident.time) and (passing := _passing(incident)):
            yield Result(node, "warn", f"{passing[0]} ({evidence})", passing[1])
    if system.last_boot_was_clean is False and is_new(system.booted):
        message = (
            "the node's last boot ended without a shutdown, after which a GPU can be stuck at a low clock"
        )
        yield Result(
            node,
            "warn",
            message,
            "read the clock with `sparkctl preflight --only gpu-clock -v`; "
            "`sparkctl collect` saves that boot's last lines",
        )


def _grave(incident: Incident) -> str | None:
    kinds = {
        "nic": "the NIC's firmware is in trouble",
        "pcie": "a fatal PCIe error has taken both rails down",
    }
    return FIRMWARE_XIDS.get(incident.xid or 0) or kinds.get(incident.kind)


def _passing(incident: Incident) -> tuple[str, str] | None:
    more_room = (
        "raise the model's `memory.reserve`, so that more memory stays "
        "free; `sparkctl why` shows what took it"
    )
    if incident.kind == "driver-oom":
        return (
            "the driver was refused memory many times in a row, which often comes before a freeze",
            more_room,
        )
    if incident.kind == "oom-kill":
        return (
            "the kernel ran out of memory and killed a process, which may not be the one that took the memory"
        ), more_room
    if incident.kind == "xid" and incident.xid not in HARMLESS_XIDS:
        return (
            f"a program faulted on the GPU with Xid {incident.xid}",
            "if it happens again with this build, go back to the one before with `sparkctl rollback`",
        )
    return None


def _long_after(booted: float | None, time: float | None) -> bool:
    return booted is not None and time is not None and time - booted > PLUGGED_AT_BOOT
