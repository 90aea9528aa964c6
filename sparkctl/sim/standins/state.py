"""The shape of a simulated Spark's `state.json`, and what follows from it by arithmetic."""

from typing import Any, NotRequired, TypedDict

MIB = 2**20
GIB = 2**30
MEMORY_TOTAL = 127600524 * 1024
# Kexec handover's scratch area was 9.3 GiB. It is sized from what the kernel reserves, which follows the total.
KHO_SHARE = 9.3 * GIB / MEMORY_TOTAL
SYSTEM_USE = 5 * GIB
WATERMARK = GIB  # free memory that MemAvailable does not count
CACHE_AT_BOOT = 2 * GIB
FREE_WHEN_CACHE_IS_FULL = 900 * MIB
MIN_FREE_AT_BOOT = 45166 * 1024

DRIVER = "580.178.04"
MANAGEMENT_INTERFACE = "enP7s7"
INTERFACES = {
    "rocep1s0f0": "enp1s0f0np0",
    "rocep1s0f1": "enp1s0f1np1",
    "roceP2p1s0f0": "enP2p1s0f0np0",
    "roceP2p1s0f1": "enP2p1s0f1np1",
}

Json = dict[str, Any]


class Port(TypedDict):
    """One HCA and its interface. The engines take ports on the same /24 to be cabled to each other."""

    hca: str
    interface: str
    active: bool
    address: str | None
    mtu: int
    gid_index: int


class Holder(TypedDict):
    """A stand-in engine process, and what it holds."""

    pid: int
    engine: str
    rank: int
    process_name: str
    container: str | None
    memory: int
    gpu: bool
    hung: bool
    orphan: bool


class State(TypedDict):
    name: str
    address: str
    cabling: dict[str, str | None]  # cabled HCA -> its address when nothing is broken
    wires: NotRequired[dict[str, int]]  # cabled HCA -> its cable. All on one switch have the same number
    mtus: NotRequired[dict[str, int]]  # where a cabled HCA's is not 9000
    neighbours: list[str]  # the other Sparks' folders
    mark: int  # see marks.py
    boot_id: str
    booted: float
    faults: dict[str, Json]
    holders: dict[str, Holder]
    late_memory: list[tuple[float, int]]  # when it returns, and how much
    pooled: NotRequired[int]  # freed memory that a driver from 590 on keeps until drop_caches 2 or 3
    min_free: int  # vm.min_free_kbytes, in bytes
    cached: int
    cache_full: bool
    resident_files: list[str]  # evicting these empties a full cache


def ports(state: State) -> list[Port]:
    """The four HCAs as they are now: the cabling, with the faults applied."""

    def fault(name: str, hca: str) -> Any:
        return state["faults"].get(name, {}).get(hca)

    return [
        Port(
            hca=hca,
            interface=interface,
            active=hca in state["cabling"] and not fault("rail-down", hca),
            address=None if fault("no-address", hca) else state["cabling"].get(hca),
            mtu=fault("mtu", hca)
            or state.get("mtus", {}).get(hca, 9000 if hca in state["cabling"] else 1500),
            gid_index=fault("gid", hca) or 3,
        )
        for hca, interface in INTERFACES.items()
    ]


def live_addresses(state: State) -> dict[str, str]:
    """Interface -> address, for the interfaces that can carry traffic."""
    fabric = {p["interface"]: p["address"] for p in ports(state) if p["active"] and p["address"]}
    return {MANAGEMENT_INTERFACE: state["address"], **fabric}


def loopback(state: State) -> str:
    """The first address of `lo`. Simulated Sparks share 127.0.0.1, so each has one of its own."""
    first, block, _, node = state["address"].split(".")
    return f"127.{block}.2.{node}" if first == "127" else "127.0.0.1"


def mac(state: State, interface: str) -> str:
    names = [MANAGEMENT_INTERFACE, *INTERFACES.values()]
    return f"02:00:00:00:{int(state['address'].rpartition('.')[2]):02x}:{names.index(interface):02x}"


def link_local(state: State, interface: str) -> str:
    return f"fe80::ff:fe00:{int(mac(state, interface)[-5:].replace(':', ''), 16):x}"


def subnet(address: str) -> str:
    return address.rpartition(".")[0]


def driver_version(state: State) -> str:
    return str(state["faults"].get("driver", {}).get("version", DRIVER))


def pools_memory(state: State) -> bool:
    """NVreg_EnableSystemMemoryPools, in kernel-open/nvidia/nv-reg.h from 590.44.01 on."""
    branch = driver_version(state).partition(".")[0]
    return branch.isdecimal() and int(branch) >= 590


def total_memory(state: State) -> int:
    size = state["faults"].get("memory-size")
    return int(size["gib"] * GIB) if size else MEMORY_TOTAL


def cma_total(state: State) -> int:
    """An ordinary CMA area. Kexec handover's pages are not counted in it."""
    return int(state["faults"].get("cma", {}).get("mib", 0) * MIB)


def cma_pages(state: State) -> int:
    return cma_total(state) + (int(KHO_SHARE * total_memory(state)) if "kho" in state["faults"] else 0)


def room_for_gpu(state: State) -> int:
    """The driver gets neither the kernel's reserve nor CMA pages, though MemAvailable counts the latter."""
    return max(0, unclaimed_memory(state) - reserve(state) - cma_pages(state))


def unclaimed_memory(state: State) -> int:
    """Free memory plus page cache."""
    held = sum(holder["memory"] for holder in state["holders"].values())
    late = sum(size for _, size in state["late_memory"])
    stranger = int(state["faults"].get("gpu-busy", {}).get("gib", 0) * GIB)
    stranger += state["faults"].get("memory", {}).get("taken", 0)
    return max(0, total_memory(state) - SYSTEM_USE - held - late - state.get("pooled", 0) - stranger)


def reserve(state: State) -> int:
    """What a raised vm.min_free_kbytes keeps from everyone."""
    return max(0, state["min_free"] - MIN_FREE_AT_BOOT)


def hidden_memory(state: State, cached: int) -> int:
    """A 4 GiB reserve hides 6.2 GiB from MemAvailable, and about 11 GiB when the cache is large."""
    return WATERMARK + int(1.567 * reserve(state) + min(cached / 2, 1.25 * reserve(state)))


def available_memory(state: State) -> int:
    return max(0, unclaimed_memory(state) - hidden_memory(state, cached_memory(state)))


def free_memory(state: State) -> int:
    return unclaimed_memory(state) - cached_memory(state)


def cached_memory(state: State) -> int:
    least_free = 0 if "memory" in state["faults"] else FREE_WHEN_CACHE_IS_FULL + reserve(state)
    most = max(0, unclaimed_memory(state) - least_free)
    return most if state["cache_full"] else min(most, state["cached"])
