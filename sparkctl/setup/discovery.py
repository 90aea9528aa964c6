"""What `init` finds on the nodes, and between them."""

import asyncio
import getpass
from collections.abc import Sequence
from dataclasses import dataclass, field

from sparkctl.config.cluster import LOCAL, Node
from sparkctl.errors import ConfigError
from sparkctl.remote.node import CALL_DEADLINE, NodeClient
from sparkctl.roce.fabric import Fabric, plan_fabric
from sparkctl.roce.rails import Rail, rails_of
from sparkctl.setup.account import Account, machine_identity
from sparkctl.setup.hosts import names_for
from sparkctl.setup.inventory import Inventory, read_inventory
from sparkctl.setup.session import AttendedSession, account_of
from sparkctl.wire.codec import decode
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Gather, Ping


@dataclass
class DiscoveredNode:
    node: Node
    facts: Facts
    account: Account
    inventory: Inventory
    needs_agent: bool
    peers: dict[Rail, dict[str, bool]] = field(default_factory=dict)
    """For each rail, the nodes on its subnet, and whether a full-size ping came back from them."""

    @property
    def needs_setup(self) -> bool:
        return self.needs_agent or (self.account.sudo == "password" and not self.account.may_run_helper)


def discover(session: AttendedSession, known: Sequence[Node] = ()) -> list[DiscoveredNode]:
    """Inspect the nodes, and name the new ones. The known ones come first in the session, and stay as they are."""
    by_host = session.all(_inspect)
    found = list(by_host.values())
    _refuse_duplicates(found)
    new = found[len(known) :]
    hostnames = [one.account.hostname for one in new]
    names = names_for([one.node.name for one in new], hostnames, [node.name for node in known])
    for one, name in zip(new, names, strict=True):
        here = (one.account.machine, one.account.user) == (machine_identity(), getpass.getuser())
        one.node = Node(name=name, ssh=LOCAL if here else one.node.ssh)
        one.needs_agent &= not here
    session.all(lambda client: _ping_peers(client, by_host[client.node.name], found))
    return found


def fabric_of(found: Sequence[DiscoveredNode]) -> Fabric:
    return plan_fabric([(one.node, one.facts) for one in found])


async def _inspect(client: NodeClient) -> DiscoveredNode:
    facts, account = await asyncio.gather(client.ask(Gather(), CALL_DEADLINE), account_of(client))
    pids = [process.pid for process in facts.gpu.processes or ()]
    inventory = decode(Inventory, await client.call(read_inventory, pids))
    return DiscoveredNode(client.node, facts, account, inventory, client.needs_agent)


def _refuse_duplicates(found: Sequence[DiscoveredNode]) -> None:
    seen: dict[str, str] = {}
    for one in found:
        if (first := seen.setdefault(one.account.machine, one.node.name)) != one.node.name:
            raise ConfigError(f"{first} and {one.node.name} are the same machine; give each Spark once")


async def _ping_peers(client: NodeClient, near: DiscoveredNode, everyone: Sequence[DiscoveredNode]) -> None:
    """Ping over each rail. A shared subnet is no proof of a cable, since link-local addresses all share one."""

    async def ping(rail: Rail, name: str, far: Rail) -> None:
        answered = await client.ask(Ping(rail.interface, far.address, rail.mtu))
        near.peers[rail][name] |= answered

    rails = list(rails_of(near.facts))
    others = [(one.node.name, far) for one in everyone if one is not near for far in rails_of(one.facts)]
    pairs = [(rail, name, far) for rail in rails for name, far in others if far.subnet == rail.subnet]
    near.peers = {rail: {name: False for own, name, _ in pairs if own == rail} for rail in rails}
    await asyncio.gather(*(ping(*pair) for pair in pairs))
