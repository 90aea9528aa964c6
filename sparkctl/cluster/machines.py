"""Knows each node as a machine, so that its name in cluster.yaml is only a label."""

import contextlib
import sqlite3
from collections.abc import Collection, Iterable

from sparkctl.cluster.event_log import EventLog
from sparkctl.config.cluster import Cluster, Node
from sparkctl.event_kinds import EventKind
from sparkctl.policy.node_names import match, renames
from sparkctl.store.goals import Goals
from sparkctl.store.records import Machine
from sparkctl.wire.codec import decode


class Machines:
    def __init__(self, goals: Goals, events: EventLog) -> None:
        self._goals, self._store, self._events = goals, goals.store, events
        self._known = decode(dict[str, Machine], self._store.get("machines")) or self._as_last_named()
        self._seen: dict[str, str] = {}
        self._paired: Collection[str] = ()
        self.waiting: dict[str, Node] = {}
        """What stored names have yet to become."""

    def with_stored_names(self, cluster: Cluster) -> Cluster:
        """Call the file's nodes what the records call them. A new one waits while its name is another's."""
        self._paired = pairs = match(self._known, cluster.nodes, self._seen)
        self.waiting = renames(self._known, cluster.nodes, pairs)
        stored = {node.name: name for name, node in pairs.items()}
        nodes = [
            _called(stored.get(node.name, node.name), node)
            for node in cluster.nodes
            if node.name in stored or node.name not in self._known
        ]
        self._learn(nodes)
        if witness := cluster.witness:
            witness = witness.model_copy(update={"node": stored.get(witness.node, witness.node)})
        return cluster.model_copy(update={"nodes": tuple(nodes), "witness": witness})

    def rename(self) -> dict[str, str]:
        """Give the records the names that are waiting. Nothing may hold a node or a launch by its name meanwhile."""
        names = {old: node.name for old, node in self.waiting.items()}
        known = {names.get(name, name): machine for name, machine in self._known.items()}
        with self._store.transaction():
            self._store.rename_nodes(self.waiting)
            self._store.put("machines", known)
        self._known, self.waiting = known, {}
        for old, new in names.items():
            why = "" if old in self._paired else ", which cluster.yaml now gives to another machine"
            self._events.record(EventKind.RENAMED, f"was called {old}{why}", node=new)
        return names

    def where_last_found(self, node: Node) -> Node:
        """Return where a node that has left cluster.yaml was last found. Its release may have an older address."""
        known = self._known.get(node.name)
        return node.model_copy(update={"ssh": known.destination}) if known else node

    def needs_a_login(self, node: Node) -> bool:
        """Return True if only a login can tell whether this is a known machine at a new destination."""
        tried = {*self._seen, *(one.destination for one in self._known.values() if one.id)}
        return node.destination not in tried and any(one.id for one in self._known.values())

    def note_login(self, destination: str, machine: str, connected: Collection[str]) -> None:
        self._seen = {where: one for where, one in self._seen.items() if one != machine or where in connected}
        self._seen[destination] = machine

    def why_not(self, node: Node, machine: str) -> str | None:
        """Say why the machine that has answered for a node must not be taken for it."""
        if (known := self._known.get(node.name)) is None or known.id in (None, machine):
            return None
        other = next((name for name, one in self._known.items() if one.id == machine), None)
        return f"`ssh {node.destination}` leads to {other or 'another machine'}, and no longer to {node.name}"

    def _learn(self, nodes: Iterable[Node]) -> None:
        known = dict(self._known)
        for node in nodes:
            before, seen = known.get(node.name), self._seen.get(node.destination)
            if any(one.id == seen for name, one in known.items() if name != node.name):
                seen = None  # two nodes lead to one machine, which says nothing about either
            if seen and before and before.id not in (None, seen):
                self._note_replaced(node.name)
            # A new destination is believed once the same machine has answered there.
            if seen or not (before and before.id):
                known[node.name] = Machine(node.destination, seen)
        if known != self._known:
            self._known = known
            self._store.put_if_possible("machines", known)

    def _note_replaced(self, node: str) -> None:
        """Its destination is the same, so there is no way left to the machine that it was."""
        with contextlib.suppress(sqlite3.OperationalError):
            self._store.forget_node(node)
        message = (
            "this is another machine than before, or it was installed anew; "
            "whatever still runs on the earlier one is out of sparkctl's reach"
        )
        self._events.record(EventKind.WARNING, message, node=node)

    def _as_last_named(self) -> dict[str, Machine]:
        """An older sparkctl kept no machines. Where it saw a rename, its releases have the names that count."""
        running = self._goals.running_or_wanted()
        places = {node.name: node.destination for placed in running for node in placed.nodes}
        for node in map(Node.model_validate, (self._store.get("cluster") or {}).get("nodes", ())):
            if node.destination not in places.values():
                places[node.name] = node.destination
        return {name: Machine(destination) for name, destination in places.items()}


def _called(name: str, node: Node) -> Node:
    return node if name == node.name else node.model_copy(update={"name": name, "ssh": node.destination})
