"""A stand-in for the CSV queries of nvidia-smi, and its clock cap."""

import os
import time

from .hardware import Hardware
from .state import GIB, MIB, State, driver_version

STRANGER_PID = 4200000  # above the largest pid that Linux hands out, so a signal to it reaches nobody
Row = dict[str, tuple[object, str]]  # field -> (value, unit)


def main(hardware: Hardware, words: list[str], as_root: bool = False) -> int:
    while "nvidia-smi-hang" in hardware.read()["faults"]:
        time.sleep(0.1)
    hardware.tick()
    state = hardware.read()
    if "nvml-mismatch" in state["faults"]:
        print("Failed to initialize NVML: Driver/library version mismatch")
        return 18
    if words[:1] in (["-lgc"], ["-rgc"]):
        return _cap_clock(hardware, words, as_root)
    if words == ["-q"]:
        shown = {"Serial Number": "SIM0000000002", "GPU UUID": "GPU-5f0c1d2e-0000-4000-8000-0123456789ab"}
        shown |= {name: f"{value} {unit}" for name, (value, unit) in _gpu(state).items()}
        print(*(f"    {name:<38}: {value}" for name, value in shown.items()), sep="\n")
        return 0
    options = {name: value for name, _, value in (word.partition("=") for word in words)}
    style = options.pop("--format", "").split(",")
    if "csv" not in style or list(options) not in (["--query-gpu"], ["--query-compute-apps"]):
        print("Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.")
        return 2
    ((query, names),) = options.items()
    rows = [_gpu(state)] if query == "--query-gpu" else _apps(state)
    fields = [name.strip() for name in names.split(",")]
    for field in fields:
        if field not in (rows[0] if rows else _app(0, "", 0)):
            print(f'Field "{field}" is not a valid field to query.')
            return 2
    if "noheader" not in style:
        print(", ".join(fields))
    for row in rows:
        cells = (row[field] for field in fields)
        print(", ".join(f"{value} {'' if 'nounits' in style else unit}".strip() for value, unit in cells))
    return 0


def _cap_clock(hardware: Hardware, words: list[str], as_root: bool) -> int:
    from . import faults

    if not as_root and "SUDO_UID" not in os.environ:  # the lab has a real sudo
        print("The current user does not have permission to change clocks for GPU 0000000F:01:00.0.")
        return 4
    limits = words[-1].split(",")
    if words == ["-rgc"]:
        faults.fix(hardware, "clock-cap")
    elif len(words) == 2 and len(limits) <= 2 and all(limit.isdecimal() and int(limit) for limit in limits):
        faults.inject(hardware, "clock-cap", mhz=limits[-1])
        hardware.note("clock_cap", mhz=int(limits[-1]))
    else:
        print("Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.")
        return 2
    print("All done.")
    return 0


def _gpu(state: State) -> Row:
    faults = state["faults"]
    busy = "gpu-busy" in faults
    held = busy or any(holder["gpu"] for holder in state["holders"].values())
    clock, power = (2411, 54.3 if busy else 14.2) if held else (208, 4.1)
    if any(holder["gpu"] and holder["hung"] for holder in state["holders"].values()):
        busy, power = True, 20.4  # a deadlock spins, and looks busy but for its power
    elif held and faults.keys() & {"long-prefill", "slow-answer"}:
        busy, power = True, 46.2
    if held and "clock-cap" in faults:
        clock = min(clock, faults["clock-cap"]["mhz"] - 10)
    if held and "stuck-clock" in faults:
        clock, power = faults["stuck-clock"]["mhz"], 9.8
    reasons = ("0x0000000000000000", "")
    return {
        "index": (0, ""),
        "name": ("NVIDIA GB10", ""),
        "compute_cap": ("12.1", ""),
        "driver_version": (driver_version(state), ""),
        "pstate": ("P0" if held else "P8", ""),
        "clocks.sm": (clock, "MHz"),
        "clocks.max.sm": (3003, "MHz"),
        "power.draw": (f"{power:.2f}", "W"),
        "utilization.gpu": (96 if busy else 0, "%"),
        "temperature.gpu": (59 if held else 47, ""),
        "clocks_event_reasons.active": reasons,
        "clocks_throttle_reasons.active": reasons,
        **dict.fromkeys(("memory.total", "memory.used", "memory.free", "power.limit"), ("[N/A]", "")),
    }


def _apps(state: State) -> list[Row]:
    holders = (holder for holder in state["holders"].values() if holder["gpu"])
    rows = [_app(holder["pid"], holder["process_name"], holder["memory"]) for holder in holders]
    if stranger := state["faults"].get("gpu-busy"):
        rows.append(_app(STRANGER_PID, "python3", int(stranger["gib"] * GIB)))
    return rows


def _app(pid: int, name: str, memory: int) -> Row:
    return {"pid": (pid, ""), "process_name": (name, ""), "used_memory": (memory // MIB, "MiB")}
