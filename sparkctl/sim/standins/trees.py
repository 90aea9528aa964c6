"""Writes a Spark's state out as the files that Linux would show under /proc and /sys."""

import errno
import json
import os
from pathlib import Path

from .state import (
    MANAGEMENT_INTERFACE,
    MIN_FREE_AT_BOOT,
    Json,
    Port,
    State,
    available_memory,
    cached_memory,
    cma_pages,
    cma_total,
    free_memory,
    link_local,
    loopback,
    mac,
    ports,
    total_memory,
)

GID_SLOTS = 16
WATCHDOG_STATE = "sys/class/watchdog/watchdog0/state"
EMPTY_GID = ":".join(["0000"] * 8)
ROCE_V1 = "IB/RoCE v1"
ROCE_V2 = "RoCE v2"
# No ordinary file can fail to read with EINVAL, as an empty slot's attributes do. This one does.
READ_FAILS_WITH_EINVAL = "/sys/class/net/lo/speed"


def write_in_place(path: Path, text: str) -> None:
    """Keeps the inode, which the lab bind-mounts, and never shows a reader an empty file."""
    data = text.encode()
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        os.write(descriptor, data)
        os.ftruncate(descriptor, len(data))
    finally:
        os.close(descriptor)


def write_meminfo(root: Path, state: State) -> None:
    cached = cached_memory(state)
    sizes = {
        "MemTotal": total_memory(state),
        "MemFree": free_memory(state),
        "MemAvailable": available_memory(state),
        "Buffers": 0,
        "Cached": cached,
        "SwapCached": 0,
        "SwapTotal": 16777212 * 1024,
        "SwapFree": 16777212 * 1024,
        "AnonPages": 3670016 * 1024,
        "Shmem": 65536 * 1024,
        "Slab": 1441792 * 1024,
        "KernelStack": 32768 * 1024,
        "PageTables": 98304 * 1024,
        "CmaTotal": cma_total(state),
        "CmaFree": min(cma_pages(state), free_memory(state)),
    }
    # Fixed columns keep the length constant, so one write replaces the whole file.
    lines = (f"{name + ':':<16}{size // 1024:>9} kB\n" for name, size in sizes.items())
    write_in_place(root / "proc/meminfo", "".join(lines))


def create_tree(root: Path) -> None:
    """The folders, and the files that never follow the state."""
    for name in ("proc/sys/kernel/random", "proc/sys/vm", "proc/driver/nvidia", "proc/net", "etc", "dev"):
        (root / name).mkdir(parents=True, exist_ok=True)
    write_in_place(root / "dev/nvidia0", "")
    write_in_place(root / "etc/machine-id", os.urandom(16).hex() + "\n")
    reset_min_free(root)
    for name in ("panic", "panic_on_oops"):
        write_in_place(root / "proc/sys/kernel" / name, "0\n")
    (root / WATCHDOG_STATE).parent.mkdir(parents=True)
    write_in_place(root / WATCHDOG_STATE, "inactive\n")
    for name in ("drop_caches", "compact_memory"):
        write_in_place(root / "proc/sys/vm" / name, "")
    for name in ("tcp", "tcp6"):
        (root / "proc/net" / name).symlink_to(f"/proc/net/{name}")


def reset_min_free(root: Path) -> None:
    write_in_place(root / "proc/sys/vm/min_free_kbytes", f"{MIN_FREE_AT_BOOT // 1024}\n")


def gid_table(port: Port) -> dict[int, tuple[str, str]]:
    """Slot -> (GID, type), for the slots in use."""
    own = f"fe80:0000:0000:0000:0200:00ff:fe00:{sum(port['hca'].encode()):04x}"
    table = {0: (own, ROCE_V1), 1: (own, ROCE_V2)}
    if port["address"] is None:
        return table
    index = port["gid_index"]
    if index == 5:  # an IPv6 address came first; the other indexes leave holes
        ipv6 = "fd00" + own[4:]
        table |= {2: (ipv6, ROCE_V1), 3: (ipv6, ROCE_V2)}
    packed = bytes(int(part) for part in port["address"].split(".")).hex()
    gid = f"0000:0000:0000:0000:0000:ffff:{packed[:4]}:{packed[4:]}"
    v1_index = {2: 3, 4: 2}.get(index, index - 1)
    return table | {v1_index: (gid, ROCE_V1), index: (gid, ROCE_V2)}


def write_port(root: Path, port: Port) -> None:
    device = root / "sys/class/infiniband" / port["hca"]
    folder = device / "ports/1"
    (device / "device/net" / port["interface"]).mkdir(parents=True, exist_ok=True)
    for name in ("gids", "gid_attrs/types", "gid_attrs/ndevs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    active = port["active"]
    write_in_place(folder / "state", "4: ACTIVE\n" if active else "1: DOWN\n")
    write_in_place(folder / "phys_state", "5: LinkUp\n" if active else "3: Disabled\n")
    write_in_place(folder / "rate", "200 Gb/sec (2X NDR)\n" if active else "40 Gb/sec (4X QDR)\n")
    write_in_place(folder / "link_layer", "Ethernet\n")
    table = gid_table(port)
    einval_works = _einval_works()
    for slot in range(GID_SLOTS):
        gid, kind = table.get(slot, (EMPTY_GID, ""))
        write_in_place(folder / f"gids/{slot}", gid + "\n")
        for name, text in (("types", kind), ("ndevs", port["interface"])):
            attribute = folder / f"gid_attrs/{name}/{slot}"
            attribute.unlink(missing_ok=True)
            if kind:
                write_in_place(attribute, text + "\n")
            elif einval_works:
                attribute.symlink_to(READ_FAILS_WITH_EINVAL)


def _einval_works() -> bool:
    try:
        Path(READ_FAILS_WITH_EINVAL).read_bytes()
    except OSError as error:
        return error.errno == errno.EINVAL
    return False


def write_interfaces(path: Path, state: State) -> None:
    """What `ip -j addr` prints."""
    links = [
        _link(state, "lo", True, 65536, "127.0.0.1"),
        _link(state, MANAGEMENT_INTERFACE, True, 1500, state["address"]),
        *(
            _link(state, port["interface"], port["active"], port["mtu"], port["address"])
            for port in ports(state)
        ),
    ]
    if (own := loopback(state)) != "127.0.0.1":
        links[0]["addr_info"].insert(0, links[0]["addr_info"][0] | {"local": own, "prefixlen": 32})
    numbered = [{"ifindex": number, **link} for number, link in enumerate(links, 1)]
    write_in_place(path, json.dumps(numbered) + "\n")


def _link(state: State, name: str, up: bool, mtu: int, address: str | None) -> Json:
    is_lo = name == "lo"
    flags = ["LOOPBACK", "UP"] if is_lo else ["BROADCAST", "MULTICAST", "UP"]
    addresses: list[Json] = []
    if address:
        prefix, scope = (8, "host") if is_lo else (24, "global")
        addresses.append(
            {"family": "inet", "local": address, "prefixlen": prefix, "scope": scope, "label": name}
        )
    if up and not is_lo:
        local = link_local(state, name)
        addresses.append({"family": "inet6", "local": local, "prefixlen": 64, "scope": "link"})
    return {
        "ifname": name,
        "flags": [*flags, "LOWER_UP"] if up else ["NO-CARRIER", *flags],
        "mtu": mtu,
        "operstate": "UNKNOWN" if is_lo else "UP" if up else "DOWN",
        "link_type": "loopback" if is_lo else "ether",
        "address": "00:00:00:00:00:00" if is_lo else mac(state, name),
        "addr_info": addresses,
    }
