"""Node facts for tests of pure decisions. They are invented, in the shape of published output."""

import ipaddress

from sparkctl.config.cluster import Node
from sparkctl.wire.facts import ClockSample, Facts, Gid, Gpu, Hca, Interface, Login
from sparkctl.wire.memory import Memory
from sparkctl.wire.system import Disk, Docker, Kernel, Logind, System

GIB = 2**30
KERNEL = "6.17.0-1032-nvidia"
TOTAL = 127600524 * 1024
INTERFACES = {
    "rocep1s0f0": "enp1s0f0np0",
    "roceP2p1s0f0": "enP2p1s0f0np0",
    "rocep1s0f1": "enp1s0f1np1",
    "roceP2p1s0f1": "enP2p1s0f1np1",
}
A0, B0, A1, B1 = INTERFACES


def facts(number=1, rails=None, available=115, **changes):
    """`rails` maps an HCA to its addresses by GID index, as in `{A0: {3: "10.0.0.1/24"}}`."""
    rails = {A0: {3: f"10.0.0.{number}/24"}, B0: {3: f"10.0.1.{number}/24"}} if rails is None else rails
    hcas, interfaces = [], [Interface("enP7s7", True, 1500, (f"192.0.2.{number}/24",))]
    for name, interface in INTERFACES.items():
        local = "fe80:0000:0000:0000:0200:00ff:fe00:0001"
        gids = [Gid(0, local, "IB/RoCE v1", interface), Gid(1, local, "RoCE v2", interface)]
        for index, address in rails.get(name, {}).items():
            mapped = ipaddress.IPv6Address(f"::ffff:{address.partition('/')[0]}").exploded
            gids += [
                Gid(index - 1, mapped, "IB/RoCE v1", interface),
                Gid(index, mapped, "RoCE v2", interface),
            ]
        hcas.append(Hca(name, name in rails, interface, tuple(gids)))
        interfaces.append(Interface(interface, name in rails, 9000, tuple(rails.get(name, {}).values())))
    usual = {
        "login": Login(1, "ops", "/home/ops", "/usr/bin", "/home/ops/state", f"192.0.2.{number}"),
        "memory": Memory(TOTAL, int(available * GIB), int(available * GIB)),
        "gpu": Gpu("NVIDIA GB10", "580.178.04", (ClockSample("P8", 208),), ()),
        "hcas": tuple(hcas),
        "interfaces": tuple(interfaces),
        "listeners": (),
        "kernel": KERNEL,
        "module_version": "580.178.04",
    }
    return Facts(**usual | changes)


def system(**changes):
    """A healthy node's."""
    usual = {
        "booted": 1000.0,
        "last_boot_was_clean": True,
        "kernels": (Kernel(KERNEL, True), Kernel("6.14.0-1015-nvidia", False)),
        "library": "580.178.04",
        "min_free": 45166 * 1024,
        "large_free_blocks": 27000,
        "root": "helper",
        "logind": Logind(lingers=True, removes_ipc=True, kills_processes=False),
        "docker": Docker("29.2.1"),
        "disks": (Disk("/home/ops", 900 * GIB),),
    }
    return System(**usual | changes)


def named(*all_facts):
    return [
        (Node(name=f"spark-{'abcdefghijklmnop'[position]}"), own) for position, own in enumerate(all_facts)
    ]
