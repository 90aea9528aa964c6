"""The node's RDMA devices, interfaces and listening sockets."""

import contextlib
import dataclasses
import ipaddress
import json
import os
import sys
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sparkctl.node import host, processes
from sparkctl.wire.facts import Gid, Hca, Interface, Listener
from sparkctl.wire.system import PingResult, RailPath

LISTENING = "0A"
IP_AND_ICMP_HEADERS = 28
SMALL_PACKET = 84
NO_REPLY = 1


def read_hcas() -> tuple[Hca, ...]:
    return tuple(map(_read_hca, sorted(host.host_path("/sys/class/infiniband").glob("*"))))


def _read_hca(device: Path) -> Hca:
    port = device / "ports/1"
    gids = []
    # The table has holes, so every slot is read. An empty one is all zeros, and its attributes give EINVAL.
    for index in _slots(f"{port}/gids"):
        gid = host.read(f"{port}/gids/{index}") or ""
        if gid.strip("0:") and (kind := host.read(port / f"gid_attrs/types/{index}")):
            gids.append(Gid(index, gid, kind, host.read(port / f"gid_attrs/ndevs/{index}")))
    names = [entry.name for entry in device.glob("device/net/*")] + [gid.interface for gid in gids]
    active = (host.read(port / "state") or "").endswith(": ACTIVE")
    return Hca(device.name, active, next(filter(None, names), None), tuple(gids))


def _slots(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return []


def read_interfaces() -> tuple[Interface, ...] | None:
    return parse_interfaces(host.run(["ip", "-j", "addr"], timeout=5).out)


def parse_interfaces(text: str) -> tuple[Interface, ...] | None:
    try:
        return tuple(
            Interface(
                name=link["ifname"],
                up=link.get("operstate") != "DOWN" and "UP" in link["flags"],
                mtu=int(link["mtu"]),
                addresses=tuple(
                    f"{address['local']}/{address['prefixlen']}"
                    for address in link.get("addr_info", ())
                    if address.get("family") == "inet"
                ),
            )
            for link in json.loads(text)
            if link
        )
    except (ValueError, KeyError, TypeError):
        return None


def ping(interface: str, address: str, mtu: int) -> bool:
    return _ping(RailPath(interface, address, mtu)).code == 0


def _ping(path: RailPath) -> host.Output:
    size = str(path.mtu - IP_AND_ICMP_HEADERS)
    argv = ["ping", "-c", "1", "-W", "1", "-M", "do", "-s", size, "-I", path.interface, path.address]
    return host.run(argv, timeout=3)


def try_paths(paths: Sequence[RailPath]) -> tuple[PingResult, ...]:
    with ThreadPoolExecutor(max_workers=8) as pool:
        return tuple(pool.map(_try_path, paths))


def _try_path(path: RailPath) -> PingResult:
    result = _ping_one(path)
    for other in path.others if result.answer == "none" else ():
        if (found := _ping_one(other)).answer in ("whole", "small"):
            return PingResult(path, found.answer, instead=other.address)
    return result


def _ping_one(path: RailPath) -> PingResult:
    first = _ping(path)
    if first.code not in (0, NO_REPLY):
        return PingResult(path, "unknown", first.complaint)
    if first.code == 0:
        return PingResult(path, "whole")
    small = _ping(dataclasses.replace(path, mtu=SMALL_PACKET)).code == 0
    # One lost packet proves nothing.
    return PingResult(path, "none" if not small else "whole" if _ping(path).code == 0 else "small")


def read_listeners(
    ports: Collection[int], find_owners: Callable[[], dict[int, str]]
) -> tuple[Listener, ...] | None:
    """From the kernel's table: a connection would count as a join on a rendezvous port."""
    tables = [host.read(host.host_path(f"/proc/net/{name}")) for name in ("tcp", "tcp6")]
    if tables[0] is None:
        return None
    sockets = [found for table in tables for found in parse_sockets(table or "") if found[1] in ports]
    if not sockets:
        return ()
    holders, owners = _holders({inode for _, _, inode in sockets}), find_owners()
    listeners = []
    for address, port, inode in sockets:
        if holder := holders.get(inode):
            listeners.append(Listener(address, port, holder.pid, holder.name, owners.get(holder.pid)))
        else:
            listeners.append(Listener(address, port))
    return tuple(listeners)


def parse_sockets(table: str) -> list[tuple[str, int, str]]:
    rows = (line.split() for line in table.splitlines()[1:])
    return [(*_endpoint(row[1]), row[9]) for row in rows if len(row) > 9 and row[3] == LISTENING]


def _endpoint(text: str) -> tuple[str, int]:
    digits, _, port = text.partition(":")
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)


def _holders(inodes: set[str]) -> dict[str, processes.Process]:
    """Find the process behind each socket. Those of other users stay unknown."""
    wanted = {f"socket:[{inode}]": inode for inode in inodes}
    holders = {}
    for entry in processes.table():
        descriptors = []
        with contextlib.suppress(OSError):
            descriptors = os.listdir(f"/proc/{entry.pid}/fd")
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                if inode := wanted.get(os.readlink(f"/proc/{entry.pid}/fd/{descriptor}")):
                    holders[inode] = entry
    return holders
