"""The daemon's connections to the nodes, and the state that each last reported, which the node watcher writes."""

import asyncio
import getpass
import os
from collections.abc import Iterable, Mapping

from sparkctl.config.cluster import Node
from sparkctl.home import Home
from sparkctl.remote.errors import Unreachable
from sparkctl.remote.fleet import Answers, ClientFactory, Fleet
from sparkctl.remote.node import NodeClient
from sparkctl.remote.ssh import Access
from sparkctl.store.store import Store
from sparkctl.wire.facts import Facts
from sparkctl.wire.ranks import ControllerPlace, Rank
from sparkctl.wire.request import Reply, Request
from sparkctl.wire.requests import NodeState, WatchNode

# A healthy node answers in milliseconds, and one that was down just now gets time for one login.
STATE_TIMEOUT = 3.0
STATE_TIMEOUT_IF_DOWN = 1.5


class Nodes(Fleet):
    def __init__(self, home: Home, store: Store, new_client: ClientFactory) -> None:
        super().__init__(Access(home.daemon_key, agent_socket=os.environ.get("SSH_AUTH_SOCK")), new_client)
        self._store, self.access.cluster = store, store.cluster_id
        folder = None if home.config == Home.find().config else str(home.config)
        self.access.place = ControllerPlace(os.uname().nodename, getpass.getuser(), folder)
        self._states: dict[str, NodeState] = {}

    @property
    def states(self) -> Mapping[str, NodeState]:
        """The last state of each reachable node. It may be some seconds old."""
        return self._states

    def follow(self, nodes: Mapping[str, Node]) -> None:
        states = {self[name].node.destination: state for name, state in self._states.items()}
        earlier = dict(self)
        super().follow(nodes)
        self._states = {
            name: state for name, state in self._states.items() if self.get(name) is earlier[name]
        }
        for name, client in self.items():
            if client is not earlier.get(name) and client.connected and client.node.destination in states:
                self._states[name] = states[client.node.destination]

    def note_state(self, node: str, state: NodeState | None) -> None:
        if state:
            self._states[node] = state
        else:
            self._states.pop(node, None)

    def is_reachable(self, node: str) -> bool:
        return node in self and self[node].connected and self[node].problem is None

    def reachable(self, among: Iterable[str] | None = None) -> list[str]:
        return list(filter(self.is_reachable, self if among is None else among))

    def answering(self) -> list[str]:
        """Name the nodes that the watcher hears from, which a question does not have to wait for."""
        return self.reachable(self._states)

    async def ask_each(self, requests: Mapping[str, Request[Reply]]) -> Answers[Reply]:
        """Send each node its own request, all at once."""
        return await self.each(requests, lambda client: client.ask(requests[client.node.name]))

    async def fetch_states(self, names: Iterable[str]) -> Answers[NodeState]:
        """Ask the nodes what runs right now, without waiting long for one that is silent."""

        async def one(client: NodeClient) -> NodeState:
            first_login = not client.connected and client.problem is None
            timeout = STATE_TIMEOUT_IF_DOWN if client.problem else STATE_TIMEOUT
            try:
                async with asyncio.timeout(None if first_login else timeout):
                    return await client.ask(WatchNode())
            except TimeoutError:
                raise Unreachable(client.problem or f"no answer within {STATE_TIMEOUT:g}s") from None

        return await self.each(names, one)

    async def last_states(self) -> Answers[NodeState]:
        """Return what the watcher last heard. Only a node of which it knows nothing yet is asked."""
        failures = {
            name: one.problem for name, one in self.items() if one.problem and name not in self._states
        }
        known = dict(self._states)
        asked = await self.fetch_states([name for name in self if name not in known and name not in failures])
        return Answers(known | asked.replies, failures | asked.failures)

    def own_ranks(self, ranks: Iterable[Rank]) -> tuple[Rank, ...]:
        return tuple(rank for rank in ranks if rank.labels.cluster == self._store.cluster_id)

    def has_other_controller(self, state: NodeState | Facts) -> bool:
        """Return True if another daemon controls this node.

        That includes a node that has seen a newer generation than our database has, as after a restore from a backup.
        """
        known = state.controller
        return known is not None and (
            known.cluster != self._store.cluster_id
            or max(known.generations.values(), default=0) > self._store.generation
        )

    def ranks_seen(self, states: Mapping[str, NodeState]) -> dict[str, tuple[Rank, ...]]:
        """Return our ranks by node. A node that another daemon controls is left out, like an unreachable one."""
        ours = (node for node, state in states.items() if not self.has_other_controller(state))
        return {node: self.own_ranks(states[node].ranks) for node in ours}
