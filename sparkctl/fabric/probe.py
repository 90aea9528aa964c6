"""Reads a node's fast ports, and listens for what is at their far ends. This runs on the node, without root."""

import contextlib
import json
import os
import re
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from sparkctl.node import files, host, network
from sparkctl.wire.system import RailPath

DEADLINE = 10.0
POOL_VARIABLE = "SPARKCTL_FABRIC_POOL"
DISCARD_PORT = 9
NETWORK_MANAGER, NETWORKD = "NetworkManager", "networkd"


@dataclass(frozen=True)
class Port:
    """One RDMA device and its interface. A socket on the back of a Spark has two."""

    hca: str
    interface: str
    socket: int
    mac: str = ""
    enabled: bool = True
    carrier: bool = True
    mtu: int = 1500
    addresses: tuple[str, ...] = ()
    """IPv4, each with its prefix length."""
    leased: bool = False
    """A DHCP server gave it an address."""
    master: str | None = None
    """The bond or bridge that it belongs to."""
    renderer: str = NETWORKD


@dataclass(frozen=True)
class Route:
    network: str
    interface: str


@dataclass(frozen=True)
class Network:
    ports: tuple[Port, ...] = ()
    others: dict[str, str] = field(default_factory=dict)
    """The MAC of every other interface, by its name."""
    routes: tuple[Route, ...] = ()
    management: tuple[str, ...] = ()
    """The interfaces that carry this login or a default route."""
    pool: str | None = None
    has_netplan: bool = True
    rdma_users: tuple[str, ...] = ()
    status: dict[str, Any] = field(default_factory=dict)
    """What `fabric apply` has done here."""


def read_network(status_file: str, connection: str = "") -> Network:
    """Read the network. `connection` stands for SSH_CONNECTION where the agent was not started over SSH."""
    links = {link["ifname"]: link for link in _listed("ip", "-j", "addr", needed=True) if link}
    routes = _listed("ip", "-j", "route", "show", "table", "all", needed=True)
    hcas = {hca.interface: hca.name for hca in network.read_hcas() if hca.interface in links}
    devices = host.run(["nmcli", "--terse", "--fields", "DEVICE,STATE", "device"], timeout=DEADLINE).out
    managed = re.findall(r"^([^:\n]+):(?!unmanaged)", devices, re.MULTILINE)
    client, _, server, *_ = [*os.environ.get("SSH_CONNECTION", connection).split(), "", "", ""]
    logged_in_on = (name for name, link in links.items() if _has_address(link, server))
    by_default = (route["dev"] for route in routes if route.get("dst") == "default" and "dev" in route)
    reached = [Route(route.get("dst", ""), route.get("dev", "")) for route in routes]
    reached += [Route(address, name) for name, link in links.items() for address in _addresses(link)]
    # The way back to the controller and to the name servers may be the default route, which a rail would beat.
    resolvers = (host.read(host.host_path(f"{one}/resolv.conf")) for one in ("/etc", "/run/systemd/resolve"))
    servers = re.findall(r"^nameserver\s+(\S+)", "\n".join(filter(None, resolvers)), re.MULTILINE)
    own = [address.partition("/")[0] for link in links.values() for address in _addresses(link)]
    over_a_rail = any(_has_address(links[name], server) for name in hcas if name)
    reached += [Route(one, "") for one in (*servers, *[client] * (not over_a_rail)) if one not in own]
    return Network(
        ports=tuple(_port(hca, links[name], name in managed) for name, hca in hcas.items()),
        others={name: link.get("address", "") for name, link in links.items() if name not in hcas},
        routes=tuple(r for r in reached if _can_collide(r)),
        management=tuple(dict.fromkeys([*logged_in_on, *by_default])),
        pool=os.environ.get(POOL_VARIABLE),
        has_netplan=shutil.which("netplan", path=host.search_path()) is not None,
        rdma_users=_rdma_users(),
        status=files.read_json(host.host_path(status_file)) or {},
    )


def _can_collide(route: Route) -> bool:
    """A routed network may keep a node's own address on `lo`, so only 127.x is left out there."""
    is_loopback = route.interface == "lo" and route.network.startswith("127.")
    return bool(re.fullmatch(r"[\d./]+", route.network)) and not is_loopback


def _listed(*argv: str, needed: bool = False) -> list[dict[str, Any]]:
    done = host.run(argv, timeout=DEADLINE)
    try:
        return list(json.loads(done.out))
    except ValueError:
        if needed:
            raise host.NodeError(f"`{' '.join(argv)}` failed: {done.complaint}") from None
        return []


def _has_address(link: dict[str, Any], address: str) -> bool:
    bare, _, scope = address.partition("%")
    return scope in ("", link["ifname"]) and any(
        one.get("local") == bare for one in link.get("addr_info", ())
    )


def _addresses(link: dict[str, Any]) -> tuple[str, ...]:
    found = (one for one in link.get("addr_info", ()) if one.get("family") == "inet")
    return tuple(f"{one['local']}/{one['prefixlen']}" for one in found)


def _port(hca: str, link: dict[str, Any], is_managed: bool) -> Port:
    name = link["ifname"]
    label = host.read(host.host_path(f"/sys/class/net/{name}/phys_port_name")) or hca
    return Port(
        hca=hca,
        interface=name,
        socket=int(label[-1]) if label[-1].isdecimal() else 0,
        mac=link.get("address", ""),
        enabled="UP" in link["flags"],
        carrier="LOWER_UP" in link["flags"],
        mtu=link["mtu"],
        addresses=_addresses(link),
        leased=any(one.get("dynamic") and one["family"] == "inet" for one in link.get("addr_info", ())),
        master=link.get("master"),
        renderer=NETWORK_MANAGER if is_managed else NETWORKD,
    )


def _rdma_users() -> tuple[str, ...]:
    """Name the processes with a connected queue pair. The kernel's own have no pid, and UD has no connection."""
    pairs = _listed("rdma", "-j", "resource", "show", "qp")
    connected = (one for one in pairs if one.get("state") == "RTS" and one.get("type") != "UD")
    return tuple(
        sorted({f"{one.get('comm', 'a program')} (pid {one['pid']})" for one in connected if one.get("pid")})
    )


def hear(interfaces: list[str]) -> dict[str, list[str]]:
    """Return the MACs that answer on each interface, when every IPv6 host on its wire is pinged."""
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(interfaces, pool.map(_neighbours, interfaces), strict=True))


def _neighbours(interface: str) -> list[str]:
    # Two, since ping ends at the first answer to its last request, and that is this node's own.
    said = host.run(["ping", "-6", "-n", "-c", "2", "-W", "1", f"ff02::1%{interface}"], timeout=DEADLINE).out
    answered = set(re.findall(r"bytes from (fe80:[0-9a-f:]*[0-9a-f])", said))
    # The table also holds neighbours from before a cable was moved.
    table = _listed("ip", "-j", "-6", "neigh", "show", "dev", interface)
    return [one["lladdr"] for one in table if one.get("dst") in answered and "lladdr" in one]


def ping_paths(paths: list[tuple[str, str, int]]) -> list[str]:
    """Ping from an interface to an address at an MTU. Each answer is `whole`, `small`, `none` or `unknown`."""
    return [result.answer for result in network.try_paths([RailPath(*path) for path in paths])]


def count_received(interfaces: list[str]) -> dict[str, int]:
    counters = {name: host.read(_counter(name)) or "" for name in interfaces}
    return {name: int(text) for name, text in counters.items() if text.isdecimal()}


def _counter(interface: str) -> str:
    return str(host.host_path(f"/sys/class/net/{interface}/statistics/rx_packets"))


def send_burst(interface: str, packets: int) -> None:
    """Broadcast empty packets, which needs no address. Each port on the wire counts them."""
    if not os.path.exists(_counter(interface)):
        return
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
        for _ in range(packets):
            sender.sendto(b"", ("255.255.255.255", DISCARD_PORT))
            time.sleep(0.0005)
