"""Stand-ins for last, ping and ip. No packet is sent."""

import json
import sys
from pathlib import Path

from .hardware import Hardware
from .state import INTERFACES, MANAGEMENT_INTERFACE, State, link_local, live_addresses, mac, ports, subnet

HEADER_BYTES = 28
ALL_HOSTS = "ff02::1%"


def last(hardware: Hardware, words: list[str]) -> int:
    """The boots and shutdowns, newest first, without their times."""
    lines = ["reboot   system boot"]
    for boot in hardware.record("boot"):
        lines += ["shutdown system down"] * boot["clean"] + ["reboot   system boot"]
    print(*lines[::-1][: int(words[words.index("-n") + 1]) if "-n" in words else None], sep="\n")
    return 0


def ping(hardware: Hardware, words: list[str]) -> int:
    from getopt import GetoptError, gnu_getopt

    try:
        pairs, (address,) = gnu_getopt(words, "c:W:w:M:s:I:qn46")
        options = dict(pairs)
        size = int(options.get("-s", 56))
    except (GetoptError, ValueError):
        return _fail("ping: usage error: Destination address required", 2)
    state = hardware.read()
    if address.startswith(ALL_HOSTS):
        answers = _on_the_wire(state, address.removeprefix(ALL_HOSTS))
        for own in answers:
            print(f"64 bytes from {own}%{address.removeprefix(ALL_HOSTS)}: icmp_seq=1 ttl=64 time=0.2 ms")
        return 0 if answers else 1
    code, message = _send(state, address, options.get("-I"), size, options.get("-M") == "do")
    hardware.note("ping", argv=["ping", *words], address=address, size=size, answered=code == 0)
    if code == 2:
        return _fail(message, code)
    print(f"PING {address} ({address}) {size}({size + HEADER_BYTES}) bytes of data.")
    if message:
        print(message, file=sys.stderr if code else sys.stdout)
    outcome = "0 received, 100% packet loss" if code else "1 received, 0% packet loss"
    print(f"\n--- {address} ping statistics ---\n1 packets transmitted, {outcome}, time 0ms")
    return code


def _send(state: State, address: str, interface: str | None, size: int, whole: bool) -> tuple[int, str]:
    if interface is not None and interface not in _mtus(state):
        return 2, f"ping: SO_BINDTODEVICE {interface}: No such device"
    routes = [name for name, own in live_addresses(state).items() if subnet(own) == subnet(address)]
    routes = [name for name in routes if interface in (None, name)]
    if not routes:
        return 1, ""
    packet, mtu = size + HEADER_BYTES, _mtus(state)[routes[0]]
    if whole and packet > mtu:
        return 1, f"ping: local error: message too long, mtu={mtu}"
    for other in _all_sparks(state):
        for name, own in live_addresses(other).items():
            if (
                own == address
                and _wire(state, routes[0]) == _wire(other, name)
                and not _is_cut(state, routes[0])
                and not _is_cut(other, name)
                and min(packet, mtu) <= _mtus(other)[name]
            ):
                return 0, f"{size + 8} bytes from {address}: icmp_seq=1 ttl=64 time=0.2 ms"
    return 1, ""


def _all_sparks(state: State) -> list[State]:
    return [state, *(Hardware(Path(folder)).read() for folder in state["neighbours"])]


def _wire(state: State, interface: str) -> int | None:
    return next((wire for hca, wire in state.get("wires", {}).items() if INTERFACES[hca] == interface), None)


def _on_the_wire(state: State, interface: str) -> dict[str, str]:
    """The MAC of each IPv6 link-local address that an interface reaches: its own, its twin's and its peers'."""

    def carries(spark: State, name: str) -> bool:
        return any(port["interface"] == name and port["active"] for port in ports(spark)) and not _is_cut(
            spark, name
        )

    return {
        link_local(other, name): mac(other, name)
        for other in (_all_sparks(state) if carries(state, interface) else ())
        for name in INTERFACES.values()
        if carries(other, name) and _wire(other, name) == _wire(state, interface)
    }


def ip(hardware: Hardware, words: list[str]) -> int:
    """All but `ip -j addr`, which is asked so often that a shell script answers it."""
    state = hardware.read()
    match words:
        case ["-j", "route", *_]:
            live = live_addresses(state).items()
            print(
                json.dumps(
                    [{"dst": f"{subnet(own)}.0/24", "dev": name, "prefsrc": own} for name, own in live]
                )
            )
        case ["-j", "-6", "neigh", "show", "dev", interface]:
            heard = _on_the_wire(state, interface).items()
            print(
                json.dumps([{"dst": own, "lladdr": lladdr, "state": ["REACHABLE"]} for own, lladdr in heard])
            )
        case _:
            return _fail("ip: a simulated Spark only lists its addresses, routes and neighbours, with -j")
    return 0


def _is_cut(state: State, interface: str) -> bool:
    return any(INTERFACES[hca] == interface for hca in state["faults"].get("rail-cut", ()))


def _mtus(state: State) -> dict[str, int]:
    return {MANAGEMENT_INTERFACE: 1500} | {port["interface"]: port["mtu"] for port in ports(state)}


def _fail(message: str, code: int = 1) -> int:
    print(message, file=sys.stderr)
    return code
