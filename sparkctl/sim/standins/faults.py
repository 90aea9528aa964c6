"""The faults that a Spark can be given, and the part of each that lives in its hardware state."""

import difflib
import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .hardware import Hardware, empty_cache, fill_cache
from .state import GIB, INTERFACES, Json, State, available_memory, hidden_memory, unclaimed_memory
from .trees import GID_SLOTS

REQUIRED = object()


class Fault(NamedTuple):
    summary: str
    options: Mapping[str, tuple[type, object]] = {}  # name -> (type, default)


_HCA = {"hca": (str, None)}
FAULTS = {
    "gid": Fault("moves the RoCE v2 IPv4 entry of every HCA, or of one", {"index": (int, 5), **_HCA}),
    "gid-at-start": Fault("moves that entry just as the next engine starts", {"index": (int, 5), **_HCA}),
    "rail-down": Fault("takes one port down, or all", _HCA),
    "no-address": Fault("leaves one port, or all, ACTIVE with no IPv4 address", _HCA),
    "mtu": Fault("changes the MTU of one port, or all", {"value": (int, 1500), **_HCA}),
    "rail-cut": Fault("one port, or all, stays up and passes no packet", _HCA),
    "slow-link": Fault("the rails carry little, as after a cable is plugged in", {"gbits": (float, 13.2)}),
    "race": Fault("the next starts fail with a retryable message", {"times": (int, 1)}),
    "page-cache": Fault("fills the page cache until it is dropped or the weights are evicted"),
    "cache-refill": Fault("each load fills the cache, and fails if no drop comes", {"seconds": (float, 5)}),
    "slow-load": Fault("weights take this long to load", {"seconds": (float, 10)}),
    "hold-load": Fault("loads wait at the weights stage"),
    "silent": Fault("ranks never join, and print nothing more"),
    "log": Fault(
        "the next starts print a line, then exit with a code or go on",
        {"line": (str, REQUIRED), "exit": (int, None), "times": (int, 1)},
    ),
    "stuck-clock": Fault(
        "the GPU stays at a low clock under load, until its plug has been off for `drain` seconds",
        {"mhz": (int, 507), "drain": (float, 60)},
    ),
    "clock-cap": Fault("caps the GPU clock, as an owner would", {"mhz": (int, 2200)}),
    "gpu-busy": Fault("a stranger's process holds the GPU and memory", {"gib": (float, 40)}),
    "driver": Fault(
        "changes the driver version; from 590 on it pools freed memory", {"version": (str, "580.142")}
    ),
    "nvml-mismatch": Fault("the driver was upgraded under the loaded module"),
    "nvidia-smi-hang": Fault("nvidia-smi blocks"),
    "no-sudo": Fault("sudo wants a password, which is `spark`"),
    "no-docker": Fault("the Docker daemon does not answer"),
    "no-toolkit": Fault("Docker cannot give a container the GPU"),
    "partial-image": Fault(
        "`docker save` leaves a blob out unless given --platform, or always", {"always": (int, 0)}
    ),
    "kho": Fault("kernel 7.0 without kho=off: RDMA registration fails, and 9.3 GiB are CMA pages"),
    "cma": Fault("the kernel has an ordinary CMA area", {"mib": (int, 128)}),
    "memory-size": Fault("sets MemTotal, by default to a guess at a 64 GB Spark's", {"gib": (float, 57.7)}),
    "no-module": Fault("a newer kernel is installed, without the NVIDIA module"),
    "xid": Fault("the kernel logs an Xid", {"number": (int, 119)}),
    "kernel-log": Fault("the kernel logs a line", {"line": (str, REQUIRED), "times": (int, 1)}),
    "no-journal": Fault("the user may not read the kernel's log"),
    "no-libcuda": Fault("libcuda cannot be loaded"),
    "earlyoom": Fault("another OOM killer runs"),
    "no-linger": Fault("there is a logind, and the user does not linger"),
    "memlock": Fault("a login may lock only 8 MiB"),
    "ignore-sigterm": Fault("ranks ignore SIGTERM"),
    "orphan": Fault("each new rank leaves a detached child that holds its memory"),
    "late-memory": Fault(
        "a dead rank's memory returns late, or with hold=1 when fixed",
        {"seconds": (float, 3), "hold": (int, 0)},
    ),
    "memory": Fault(
        "sets MemAvailable and MemFree, in GiB", {"available": (float, None), "free": (float, None)}
    ),
    "slow-answer": Fault("completions stay open, and tokens keep coming"),
    "long-prefill": Fault("completions stay open, with no token yet and a busy GPU"),
    "kill-rank": Fault("kills the running ranks"),
    "hang-rank": Fault("the running ranks stop generating, and stay alive"),
    "unplug": Fault("cuts and refuses SSH; ranks go on"),
    "freeze": Fault("TCP connects but nothing answers; every process stands still"),
    "dead-plug": Fault("its plug does not answer, and stays as it is"),
    "no-auto-boot": Fault("it stays off when its plug is switched on again"),
    "upgrade": Fault("an upgrade waits for a reboot"),
    "full-disk": Fault("sessions, the agent, keepers and the guard can write to no file"),
    "crash": Fault("cuts the power; it boots again when fixed"),
    "reboot": Fault("ends every process as a power cut does, and comes back with a new boot id"),
    "clean-reboot": Fault("the same, after a shutdown that the owner asked for"),
    "rebuild": Fault("changes the bytes of ~/flare/flare in place"),
    "retag": Fault("makes a tag name other layers", {"image": (str, REQUIRED)}),
}
# These happen once and leave nothing to fix. Whoever owns the processes and files carries them out.
EVENTS = ("kill-rank", "reboot", "clean-reboot", "rebuild", "retag")


class BadNameOrValue(ValueError):
    """An unknown fault, option, node or topology, or a value that makes no sense."""


def check_name(what: str, name: str, valid: Iterable[str]) -> None:
    names = list(valid)
    if name in names:
        return
    if nearest := difflib.get_close_matches(name, names, n=1):
        raise BadNameOrValue(f"unknown {what} {name!r}; did you mean {nearest[0]!r}?")
    raise BadNameOrValue(f"unknown {what} {name!r}; valid: {', '.join(names) or 'none'}")


def checked_options(fault: str, given: Mapping[str, object]) -> Json:
    """Fills in defaults and converts text, so that the command line and Python share one check."""
    check_name("fault", fault, FAULTS)
    for name in given:
        check_name(f"{fault} option", name, FAULTS[fault].options)
    options: Json = {}
    for name, (kind, default) in FAULTS[fault].options.items():
        value = default if given.get(name) is None else given[name]
        if value is REQUIRED:
            raise BadNameOrValue(f"{fault} needs {name}=...")
        options[name] = None if value is None else _convert(name, kind, value)
    if options.get("hca") is not None:
        check_name("HCA", options["hca"], INTERFACES)
    if not 2 <= options.get("index", 2) < GID_SLOTS:
        raise BadNameOrValue(f"index must be from 2 to {GID_SLOTS - 1}")
    return options


def _convert(name: str, kind: type, value: object) -> Any:
    try:
        converted = kind(value)
    except (TypeError, ValueError):
        wanted = "a whole number" if kind is int else "a number"
        raise BadNameOrValue(f"{name} must be {wanted}, not {value!r}") from None
    least = 1 if name in ("times", "mhz", "value") else 0
    if kind is not str and not least <= converted < 2**31:
        raise BadNameOrValue(f"{name} must be {least} or more, and of a sensible size, not {value!r}")
    return converted


def inject(hardware: Hardware, fault: str, home: Path | None = None, /, **given: object) -> None:
    """`home` is where page-cache finds the weight files whose eviction cures it."""
    options = checked_options(fault, given)
    if fault in EVENTS:
        raise BadNameOrValue(f"{fault} is not a state of the hardware")
    with hardware.edit() as state:
        if fault in ("gid", "mtu", "rail-down", "no-address", "rail-cut"):
            break_ports(state, fault, options)
            return
        state["faults"][fault] = options
        if fault in ("xid", "kernel-log"):
            options["time"] = math.ceil(time.time())  # the journal has whole seconds
        if fault == "memory":
            _set_memory(state, options)
        if fault == "page-cache":
            from .models import weight_files

            fill_cache(state, weight_files(home) if home else [])
        if fault == "hang-rank":
            for holder in state["holders"].values():
                holder["hung"] = True


def _set_memory(state: State, options: Json) -> None:
    """Something unseen takes the difference, so that what a rank gives back later still shows."""
    available, free = (
        None if options[name] is None else int(options[name] * GIB) for name in ("available", "free")
    )
    state["cache_full"], state["cached"] = False, 0
    room = unclaimed_memory(state)
    if available is not None:
        unclaimed = available
        for _ in range(40):  # a reserve hides part of the cache, whose size depends on the answer
            unclaimed = available + hidden_memory(state, 0 if free is None else max(0, unclaimed - free))
        if unclaimed > room:
            raise BadNameOrValue(
                f"available can be {available_memory(state) / GIB:.1f} at most on this Spark now"
            )
        options["taken"], room = room - unclaimed, unclaimed
    if free is not None:
        if free > room:
            raise BadNameOrValue(f"free can be {room / GIB:.1f} at most with that much available")
        state["cached"] = room - free


def break_ports(state: State, fault: str, options: Json) -> None:
    """Port faults are kept by HCA, so that the two rails can be broken differently."""
    value = options.get("index") or options.get("value") or True
    hcas = [options["hca"]] if options["hca"] else list(state["cabling"])
    state["faults"].setdefault(fault, {}).update(dict.fromkeys(hcas, value))


def fix(hardware: Hardware, fault: str | None = None) -> None:
    """Ends one fault, or all."""
    if fault is not None:
        check_name("fault", fault, FAULTS)
    with hardware.edit() as state:
        for name in FAULTS if fault is None else [fault]:
            state["faults"].pop(name, None)
            if name in ("page-cache", "cache-refill") and state["cache_full"]:
                empty_cache(state)
            if name == "late-memory":
                state["late_memory"] = []
            if name == "driver":
                state["pooled"] = 0
            if name == "hang-rank":
                for holder in state["holders"].values():
                    holder["hung"] = False
