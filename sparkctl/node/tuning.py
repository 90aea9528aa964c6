"""The host settings that a reboot forgets: the kernel's reserve of free memory, and the GPU's clock cap."""

import threading

from sparkctl.node import files, host
from sparkctl.node.memory import HELPER, read_memory
from sparkctl.wire.memory import HIDDEN_PER_BYTE_KEPT_FREE
from sparkctl.wire.requests import Tune, Tuned

MIB, GIB = 2**20, 2**30
LOWEST_MIN_FREE = 16 * MIB
MAX_SHARE = 1 / 8
LEFT_AT_LEAST = 4 * GIB
SLOWEST_CLOCK, FASTEST_CLOCK = 300, 4000
DEADLINE = 15.0

_one_at_a_time = threading.Lock()


def tune(request: Tune) -> Tuned:
    changes: list[str] = []
    problems: list[str] = []
    with _one_at_a_time:
        for apply, value in ((_set_min_free, request.min_free), (_cap_clock, request.clock_cap_mhz)):
            try:
                if value is not None and (change := apply(value)):
                    changes.append(change)
            except host.NodeError as error:
                problems.append(str(error))
    return Tuned(tuple(changes), tuple(problems))


def _set_min_free(wanted: int) -> str | None:
    path, kbytes = host.host_path("/proc/sys/vm/min_free_kbytes"), str(wanted // 1024)
    current, before = host.read(path) or "", read_memory()
    if current == kbytes:
        return None
    cannot = f"kernel_min_free of {_size(wanted)} was not applied"
    if before is None or not current.isdecimal():
        raise host.NodeError(f"{cannot}: the kernel's memory settings cannot be read")
    most = int(before.total * MAX_SHARE)
    if not LOWEST_MIN_FREE <= wanted <= most:
        raise host.NodeError(f"{cannot}: choose between {_size(LOWEST_MIN_FREE)} and {_size(most)}")
    cost = int((wanted - int(current) * 1024) * HIDDEN_PER_BYTE_KEPT_FREE)
    if cost > 0 and before.available - cost < LEFT_AT_LEAST:
        raise host.NodeError(
            f"{cannot}: it would take about {_size(cost)} of the {_size(before.available)} available; "
            "run `sparkctl down` and then `sparkctl up`"
        )
    _as_root(cannot, ["min-free", kbytes], ["tee", str(path)], text=f"{kbytes}\n")
    if host.read(path) != kbytes:
        raise host.NodeError(f"{cannot}: something else sets vm.min_free_kbytes; look in /etc/sysctl.d")
    lost = before.available - (read_memory() or before).available
    effect = f"costs {_size(lost)}" if lost >= 0 else f"gives back {_size(-lost)}"
    return (
        f"set the kernel's reserve from {_size(int(current) * 1024)} to {_size(wanted)}, "
        f"which {effect} of available memory"
    )


def _cap_clock(mhz: int) -> str | None:
    # A GB10 does not report a cap, so the node remembers it.
    path, applied = host.state_dir() / "clock-cap.json", {"boot_id": host.boot_id(), "mhz": mhz}
    if files.read_json(path) == applied:
        return None
    cannot = f"the GPU's clock was not capped at {mhz} MHz"
    if not SLOWEST_CLOCK <= mhz <= FASTEST_CLOCK:
        raise host.NodeError(f"{cannot}: choose between {SLOWEST_CLOCK} and {FASTEST_CLOCK}")
    _as_root(cannot, ["clock-cap", str(mhz)], ["nvidia-smi", "-lgc", f"{SLOWEST_CLOCK},{mhz}"])
    files.write_json(path, applied)
    return f"capped the GPU's clock at {mhz} MHz"


def _as_root(cannot: str, action: list[str], plain: list[str], text: str = "") -> None:
    helper = host.host_path(HELPER)
    for argv in ([[str(helper), *action]] if helper.exists() else []) + [plain]:
        output = host.run(["sudo", "-n", *argv], timeout=DEADLINE, text_in=text)
        if output.code == 0:
            return
    by_hand = f"echo {text.strip()} | sudo {' '.join(plain)}" if text else f"sudo {' '.join(plain)}"
    raise host.NodeError(f"{cannot}: {output.complaint}; on the node, run `{by_hand}`")


def _size(size: int) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"
