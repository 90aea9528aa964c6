"""The simulated Sparks' addresses and cables, all inside one 127.N.0.0/16 block."""

import random
import socket
import string

from .standins.faults import BadNameOrValue, check_name

TOPOLOGIES = ("auto", "pair", "switch", "mesh", "ring")
MAX_NODES = 16
PORT = 20022  # of each SSH server, and of the socket that claims a block
PLUG_PORT = 20080
_NODES_NEEDED = {"pair": 2, "mesh": 3, "ring": 4}
_TWINS = (("rocep1s0f0", "roceP2p1s0f0"), ("rocep1s0f1", "roceP2p1s0f1"))  # by QSFP port, then rail


def checked_topology(nodes: int, topology: str, rails: int) -> str:
    check_name("topology", topology, TOPOLOGIES)
    if not 1 <= nodes <= MAX_NODES:
        raise BadNameOrValue(f"nodes must be from 1 to {MAX_NODES}, not {nodes}")
    if rails not in (0, 1, 2):
        raise BadNameOrValue(f"rails must be 0, 1 or 2, not {rails}")
    if _NODES_NEEDED.get(topology, nodes) != nodes:
        raise BadNameOrValue(f"a {topology} has {_NODES_NEEDED[topology]} nodes, not {nodes}")
    if topology == "auto":
        return "pair" if nodes == 2 else "switch"
    return topology


def claim_block() -> tuple[int, socket.socket]:
    """The block is ours for as long as the socket stays open."""
    blocks = list(range(2, 255))
    random.shuffle(blocks)
    for block in blocks:
        try:
            return block, socket.create_server(control_address(block))
        except OSError:
            continue
    raise OSError(f"no 127.N.0.1 address has port {PORT} free; the simulator needs Linux's loopback")


def control_address(block: int) -> tuple[str, int]:
    return f"127.{block}.0.1", PORT


def node_name(node: int) -> str:
    return f"spark-{string.ascii_lowercase[node]}"


def management_address(block: int, node: int) -> str:
    return f"127.{block}.1.{node + 1}"


def plug_address(management: str) -> str:
    _, block, _, node = management.split(".")
    return f"127.{block}.3.{node}"


def fabric_pool(management: str) -> str:
    """The range that `sparkctl fabric` draws from, since a simulated rail can have only a loopback address."""
    return f"127.{management.split('.')[1]}.192.0/18"


def wires(node: int, nodes: int, topology: str) -> dict[str, int]:
    # In a mesh or ring, cable N joins port 0 of node N to port 1 of the next node.
    cables = [node, (node - 1) % nodes] if topology in ("mesh", "ring") else [0]
    return {hca: cable for twins, cable in zip(_TWINS, cables, strict=False) for hca in twins}


def cabling(block: int, node: int, nodes: int, topology: str, rails: int) -> dict[str, str | None]:
    rail_of = {hca: rail for twins in _TWINS for rail, hca in enumerate(twins)}
    return {
        hca: f"127.{block}.{100 + 2 * cable + rail_of[hca]}.{node + 1}" if rail_of[hca] < rails else None
        for hca, cable in wires(node, nodes, topology).items()
    }
