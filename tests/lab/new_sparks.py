"""Nodes as they come out of the box: netplan configures the management port, and the cabled ports have nothing."""

import json
import socket
import struct
import sys
from dataclasses import dataclass

import yaml

from sparkctl.sim.network import wires
from sparkctl.sim.standins.state import INTERFACES
from tests.lab import commands, network, system

MANAGEMENT_FILE = "/etc/netplan/10-management.yaml"
SERVICES = {"networkd": "systemd-networkd.service", "NetworkManager": "NetworkManager.service"}
# From linux/rtnetlink.h, if_link.h and ip.h.
RTM_SETLINK, REQUEST_AND_ACK, IFLA_AF_SPEC, IFLA_INET_CONF, ARP_ANNOUNCE, ARP_IGNORE = 19, 5, 26, 1, 18, 19


@dataclass(frozen=True)
class NewSparks:
    nodes: int = 2
    topology: str = "pair"
    renderer: str = "networkd"

    def cables(self, name):
        """By HCA. Both devices of a port are on one wire, as on a Spark."""
        plugged = wires(network.NODE_NAMES.index(name), self.nodes, self.topology)
        return {
            hca: network.Network(
                network.CABLES[cable], INTERFACES[hca], 10 + list(INTERFACES).index(hca), 1500
            )
            for hca, cable in plugged.items()
        }

    def install(self, machine):
        machine.networks = (network.MANAGEMENT, *self.cables(machine.name).values())
        machine.configure_network = _set_arp_as_dgx_os_does
        address = f"{network.MANAGEMENT.address(machine.name)}/24"
        ethernets = {network.MANAGEMENT.interface: {"addresses": [address]}}
        tree = {"network": {"version": 2, "renderer": self.renderer, "ethernets": ethernets}}
        system.write(machine.disk, MANAGEMENT_FILE, yaml.safe_dump(tree), 0o600)
        # `netplan apply` calls it, and the devices are those of the real machine's kernel.
        system.write(machine.disk, "/usr/local/sbin/udevadm", "#!/bin/sh\n", 0o755)
        machine.path("/etc/systemd/system").joinpath(SERVICES[self.renderer]).unlink(missing_ok=True)


def follow_addresses(node):
    """Bring the GID tables into line with what netplan has made of the interfaces, as the driver would."""
    listed = commands.run(["ip", "-netns", node.name, "-j", "addr"], check=False)
    links = {link["ifname"]: link for link in json.loads(listed.stdout or "[]")}
    with node.hardware.edit() as state:
        for hca in (hca for hca in state["cabling"] if INTERFACES[hca] in links):
            addresses = links[INTERFACES[hca]]["addr_info"]
            state["cabling"][hca] = next((one["local"] for one in addresses if one["family"] == "inet"), None)


def _set_arp_as_dgx_os_does(name):
    """Without this a device answers for its twin. It goes by netlink, since the lab's /proc/sys is read-only."""
    commands.run(["nsenter", f"--net=/run/netns/{name}", sys.executable, "-m", __name__])


def _attribute(kind, payload):
    return struct.pack("HH", 4 + len(payload), kind) + payload


def main():
    settings = _attribute(ARP_IGNORE, struct.pack("I", 1)) + _attribute(ARP_ANNOUNCE, struct.pack("I", 2))
    nested = _attribute(IFLA_AF_SPEC, _attribute(socket.AF_INET, _attribute(IFLA_INET_CONF, settings)))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        for index in (index for index, name in socket.if_nameindex() if name in INTERFACES.values()):
            body = struct.pack("BxHiII", socket.AF_UNSPEC, 0, index, 0, 0) + nested
            kernel.send(struct.pack("IHHII", 16 + len(body), RTM_SETLINK, REQUEST_AND_ACK, 0, 0) + body)
            if error := struct.unpack_from("i", kernel.recv(4096), 16)[0]:
                sys.exit(f"netlink answered {error}")


if __name__ == "__main__":
    main()
