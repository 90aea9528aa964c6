"""Gives nodes new names in every record that is acted on. Events and finished operations keep the names of their time.

A workload's identity includes its nodes' names, so the launches get the new identity too and stay matched to their
releases. No unfinished operation may hold a name.
"""

import json
import re
import sqlite3
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sparkctl.config.cluster import Node
from sparkctl.group_names import name_of_copy, workload_and_node
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.store.soundness import reading

T = TypeVar("T")
# Settings whose key is one of these, a colon, and a node's name.
OF_A_NODE = ("boot", "guard-offset", "guard-action", "power")
# Settings that only save a round trip, and are worked out again.
HINTS = ("paths", "tcp-attempts")


def renamed_group(group: str, names: Mapping[str, str]) -> str:
    workload, node = workload_and_node(group)
    return name_of_copy(workload, names.get(node, node)) if node else group


def rename_in_column(
    database: sqlite3.Connection, table: str, column: str, change: Callable[[str], str]
) -> None:
    """Rename nodes in one column. It takes two steps, since two names may swap in a unique column."""
    names = database.execute(f"SELECT DISTINCT {column} FROM {table} WHERE {column} NOT NULL").fetchall()
    changed = [(old, new) for (old,) in names if (new := change(old)) != old]
    update = f"UPDATE OR REPLACE {table} SET {column} = ?2 WHERE {column} = ?1"
    database.executemany(update, [(old, f" {new}") for old, new in changed])
    database.executemany(update, [(f" {new}", new) for _, new in changed])


class Renaming:
    def __init__(self, database: sqlite3.Connection, nodes: Mapping[str, Node]) -> None:
        self._db, self._nodes = database, nodes
        self._names = {old: node.name for old, node in nodes.items()}
        self._identities: dict[str, str] = {}

    def apply(self) -> None:
        self._change("releases", "body", self._release)
        self._change("releases", "fallbacks", lambda bodies: list(map(self._release, bodies)))
        self._change("releases", "measured", lambda measured: _keys(measured, self._group))
        self._change("launches", "body", self._launch)
        self._change("benches", "body", self._bench)
        rename_in_column(self._db, "benches", "workload", self._group)
        rename_in_column(self._db, "verdicts", "workload", self._group)
        rename_in_column(self._db, "items", "node", self._node)
        self._db.executemany("DELETE FROM settings WHERE key LIKE ? || ':%'", [(hint,) for hint in HINTS])
        rename_in_column(self._db, "settings", "key", self._setting)
        self._change("settings", "value", lambda layers: _values(layers, self._layer), "key = 'layers'")
        self._change("settings", "value", lambda owed: list(map(self._on_a_node, owed)), "key = 'displaced'")
        self._change(
            "settings", "value", lambda starts: list(map(self._identified, starts)), "key = 'starts'"
        )
        self._change("settings", "value", self._notified, "key = 'notified'")
        self._change("settings", "value", self._seen_by, "key LIKE 'power:%'")
        self._change("settings", "value", lambda link: link and self._on_a_node(link), "key = 'witness'")

    def _seen_by(self, power: Any) -> Any:
        return power | {"seen_by": list(map(self._node, power["seen_by"]))}

    def _change(self, table: str, column: str, change: Callable[[Any], object], where: str = "1") -> None:
        for row, text in self._db.execute(f"SELECT rowid, {column} FROM {table} WHERE {where}").fetchall():
            with reading(f"row {row} of {table}"):
                new = change(old := json.loads(text))
            if new != old:
                self._db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (json.dumps(new), row))

    def _node(self, name: str) -> str:
        return self._names.get(name, name)

    def _group(self, name: str) -> str:
        return renamed_group(name, self._names)

    def _sentence(self, text: str) -> str:
        """Rename the nodes in a stored sentence, since `status` still shows it and its remedy may name a node."""
        return re.sub(r"[\w.-]*\w", lambda word: self._node(word[0]), text)

    def _setting(self, key: str) -> str:
        kind, colon, name = key.partition(":")
        rename = self._node if kind in OF_A_NODE else self._group if kind == "budget" else str
        return kind + colon + rename(name)

    def _release(self, body: Any) -> Any:
        release = Release.model_validate(body)
        if not self._nodes.keys() & {*release.nodes, *release.hosts}:
            return body
        changes = {
            "workloads": tuple(map(self._placed, release.workloads)),
            "job": release.job and self._placed(release.job),
            "hosts": _keys(release.hosts, self._node),
        }
        return release.model_copy(update=changes).model_dump(mode="json")

    def _placed(self, placed: PlacedWorkload) -> PlacedWorkload:
        def renamed(node: Node) -> Node:
            new = self._nodes.get(node.name, node)
            return node.model_copy(update={"name": new.name, "ssh": new.ssh})

        settings = placed.settings
        if not isinstance(settings.nodes, int | str):
            settings = settings.model_copy(update={"nodes": tuple(map(self._node, settings.nodes))})
        nodes, pins = tuple(map(renamed, placed.nodes)), _keys(placed.pins, self._node)
        new = placed.model_copy(update={"settings": settings, "nodes": nodes, "pins": pins})
        self._identities[placed.identity] = new.identity
        return new

    def _launch(self, launch: Any) -> Any:
        def of_nodes(key: str) -> dict[str, str]:
            return {self._node(node): self._sentence(text) for node, text in launch.get(key, {}).items()}

        return self._identified(launch) | {
            "group": self._group(launch["group"]),
            "places": list(map(self._on_a_node, launch["places"])),
            "memory_due": _keys(launch.get("memory_due", {}), self._node),
            "stuck_clocks": list(map(self._sentence, launch.get("stuck_clocks", ()))),
            "lost_rails": of_nodes("lost_rails"),
            "gpu_faults": of_nodes("gpu_faults"),
        }

    def _bench(self, bench: Any) -> Any:
        return bench | {
            "workload": self._group(bench["workload"]),
            "nodes": list(map(self._on_a_node, bench["nodes"])),
        }

    def _layer(self, layer: Any) -> Any:
        groups = {key: list(map(self._group, layer.get(key, ()))) for key in ("displaces", "replaces")}
        lease = layer.get("lease")
        return (
            layer
            | groups
            | {"lease": lease and lease | {"watched": list(map(self._group, lease["watched"]))}}
        )

    def _notified(self, stored: Any) -> Any:
        def subject(key: str) -> str:
            kind, colon, name = key.partition(":")
            return kind + colon + (self._group if kind == "group" else self._node)(name)

        return stored | {"told": _keys(stored.get("told", {}), subject)}

    def _on_a_node(self, record: Any) -> Any:
        return record | {"node": self._node(record["node"])}

    def _identified(self, record: Any) -> Any:
        return record | {"identity": self._identities.get(record["identity"], record["identity"])}


def _keys(mapping: Mapping[str, T], change: Callable[[str], str]) -> dict[str, T]:
    return {change(key): value for key, value in mapping.items()}


def _values(mapping: Mapping[str, T], change: Callable[[T], T]) -> dict[str, T]:
    return {key: change(value) for key, value in mapping.items()}
