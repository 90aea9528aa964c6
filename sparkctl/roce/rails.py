"""One node's usable rails and its management address."""

import functools
import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from sparkctl.wire.facts import Facts, Gid, Hca


@dataclass(frozen=True)
class Rail:
    hca: str
    interface: str
    address: str
    subnet: IPv4Network
    gid_index: int
    mtu: int


def ipv4_of(gid: Gid) -> IPv4Address | None:
    """The address of a RoCE v2 entry for IPv4. The first v2 entry is `fe80::`, which does not work."""
    try:
        return ipaddress.IPv6Address(gid.gid).ipv4_mapped if gid.type == "RoCE v2" else None
    except ValueError:
        return None


def rails_of(facts: Facts) -> Iterator[Rail]:
    """One for each address that has both a GID and a place on its interface, since GIDs outlive addresses."""
    interfaces = {interface.name: interface for interface in facts.interfaces or ()}
    for hca in sorted(facts.hcas, key=lambda hca: (is_second_twin(hca.name), hca.name)):
        for gid in hca.gids if hca.active else ():
            interface = interfaces.get(gid.interface or hca.interface or "")
            for text in interface.addresses if interface else ():
                if interface and (found := _address_in(gid, text)):
                    yield Rail(hca.name, interface.name, *found, gid.index, interface.mtu)


@functools.lru_cache(4096)  # one launch asks for the same few dozens of times, and parsing them is slow
def _address_in(gid: Gid, text: str) -> tuple[str, IPv4Network] | None:
    address = IPv4Interface(text)
    return (str(address.ip), address.network) if address.ip == ipv4_of(gid) else None


def is_second_twin(name: str) -> bool:
    """`rocep1s0f0` comes before its twin `roceP2p1s0f0`, which is in another PCI domain."""
    return name != name.lower()


def why_unusable(hca: Hca) -> str:
    if not hca.active:
        return f"{hca.name} is down"
    return f"{hca.name} has no RoCE v2 GID for an IPv4 address of {hca.interface or 'its interface'}"


def management(facts: Facts) -> tuple[str, str]:
    """The interface and address by which the controller reaches the node, never a fabric one by choice."""
    return next(
        (found for found in _off_the_fabric(facts) if found[1] == facts.login.ssh_address),
        wired(facts),
    )


def wired(facts: Facts) -> tuple[str, str]:
    """Wi-Fi only as a last resort, because losing it would end a group whose cables are fine."""
    candidates = [found for found in _off_the_fabric(facts) if re.match(r"en|eth|bond|wl", found[0])]
    candidates.sort(key=lambda found: (is_wireless(found[0]), found[1] != facts.login.ssh_address))
    if candidates:
        return candidates[0]
    by_ssh = (name for name, address in _addresses(facts) if address == facts.login.ssh_address)
    return next(by_ssh, "lo"), facts.login.ssh_address or "127.0.0.1"


def loopback(facts: Facts) -> str:
    return next((address for name, address in _addresses(facts) if name == "lo"), "127.0.0.1")


def is_wireless(interface: str) -> bool:
    return interface.startswith("wl")


def own_addresses(facts: Facts) -> set[str]:
    return {address for _, address in _addresses(facts)}


def _addresses(facts: Facts) -> Iterator[tuple[str, str]]:
    for interface in facts.interfaces or ():
        for address in interface.addresses if interface.up else ():
            yield interface.name, address.partition("/")[0]


def _off_the_fabric(facts: Facts) -> Iterator[tuple[str, str]]:
    fabric = {hca.interface for hca in facts.hcas} | {"lo"}
    return (found for found in _addresses(facts) if found[0] not in fabric)
