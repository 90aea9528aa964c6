"""The switches and cables: a management network that the hub is on, and two fabric rails that it is not."""

from dataclasses import dataclass

from tests.lab.commands import run

NODE_NAMES = ("spark-a", "spark-b", "spark-c", "spark-d")


@dataclass(frozen=True)
class Network:
    switch: str
    interface: str  # its name in every node
    subnet: int
    mtu: int

    def address(self, node_name):
        return f"10.77.{self.subnet}.{host_number(node_name)}"

    def mac(self, node_name):
        return f"02:77:00:00:{self.subnet:02x}:{host_number(node_name):02x}"

    def port(self, node_name):
        """The switch's end of the node's cable."""
        return f"port{self.subnet}-{host_number(node_name)}"


MANAGEMENT = Network("management", "enP7s7", 0, 1500)
RAILS = (Network("rail-a", "enp1s0f0np0", 1, 9000), Network("rail-b", "enP2p1s0f0np0", 2, 9000))
NETWORKS = (MANAGEMENT, *RAILS)
CABLES = tuple(f"cable-{number}" for number in range(len(NODE_NAMES)))  # the bridges for new_sparks.py
LARGEST_MTU = 9000


def host_number(name):
    return 1 if name == "hub" else 11 + NODE_NAMES.index(name)


def hosts_file(own_name):
    lines = ["127.0.0.1 localhost", "::1 localhost"]
    lines += [f"{MANAGEMENT.address(name)} {name}" for name in dict.fromkeys([own_name, *NODE_NAMES])]
    return "\n".join(lines) + "\n"


def ip(commands, namespace=None):
    run(["ip", *(["-netns", namespace] if namespace else []), "-batch", "-"], "\n".join(commands) + "\n")


def create_switches():
    # A bridge without an address of its own takes a port's, which would change as nodes come and go.
    switches = [f"link add {n.switch} address {n.mac('hub')} mtu {n.mtu} up type bridge" for n in NETWORKS]
    switches += [f"link add {cable} up type bridge" for cable in CABLES]
    ip(["link set lo up", *switches, f"addr add {MANAGEMENT.address('hub')}/24 dev {MANAGEMENT.switch}"])


def connect(name, networks, with_addresses):
    """Make a network namespace for the node, and cable it. The switches' ports stay down."""
    hub_side, node_side = [f"netns add {name}"], ["link set lo up"]
    for network in networks:
        peer = f"{network.interface} address {network.mac(name)} mtu {network.mtu} netns {name}"
        mtu = LARGEST_MTU if network.switch in CABLES else network.mtu
        port = f"{network.port(name)} master {network.switch} mtu {mtu} group {host_number(name)}"
        hub_side.append(f"link add {port} type veth peer name {peer}")
        if with_addresses:
            node_side.append(f"addr add {network.address(name)}/24 dev {network.interface}")
        node_side.append(f"link set {network.interface} up")
    ip(hub_side)
    ip(node_side, namespace=name)


def set_cables(name, networks, pulled):
    """Pull the node's cables to the networks in `pulled`, and plug in the others."""
    ip([f"link set {network.port(name)} {'down' if network in pulled else 'up'}" for network in networks])


def configure(name, network, mtu, has_address):
    commands = [f"link set {network.interface} mtu {mtu}"]
    if has_address:
        commands.append(f"addr replace {network.address(name)}/24 dev {network.interface}")
    else:
        commands.append(f"addr flush dev {network.interface} scope global")
    ip(commands, namespace=name)


def disconnect(name):
    ip([f"link delete group {host_number(name)}", f"netns delete {name}"])


def forget_neighbour(name):
    """Make the hub ask for the node's address afresh, so that it does not go on believing it absent."""
    # Nodes boot side by side, and `flush` fails when an entry that it listed has gone meanwhile.
    ip([f"neighbour replace {MANAGEMENT.address(name)} dev {MANAGEMENT.switch} nud failed"])
