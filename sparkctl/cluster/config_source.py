"""Follows cluster.yaml and the profiles, keeps the last valid cluster.yaml, and keeps the nodes in step with it."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from sparkctl.cluster.file_stamps import stamp
from sparkctl.cluster.nodes import Nodes
from sparkctl.config.cluster import Cluster
from sparkctl.config.files import load_cluster
from sparkctl.config.folders import yaml_files
from sparkctl.errors import ConfigError
from sparkctl.home import Home
from sparkctl.store.goals import Goals
from sparkctl.tasks import Changes

T = TypeVar("T")
LOOK_EVERY = 2.0


class ConfigSource:
    def __init__(self, home: Home, goals: Goals, nodes: Nodes, changes: Changes) -> None:
        self._home, self._goals, self._store = home, goals, goals.store
        self._nodes, self._changes = nodes, changes
        self.current = Cluster.model_construct(nodes=())
        self.reloaded = Changes()
        self._stamps: Hashable = None
        self._error: str | None = None
        self._derived: dict[Hashable, tuple[Any, str | None]] = {}

    def read(self) -> Cluster:
        """Return what cluster.yaml says now, or raise its error."""
        self._load_if_changed()
        if self._error:
            raise ConfigError(self._error)
        return self.current

    def read_or_last_valid(self) -> str | None:
        """Read the file. If it is invalid, use the last valid version and return a warning.

        This lets `down` and `status` work while the file has a typo.
        """
        self._load_if_changed()
        if self._error and not self.current.nodes:
            raise ConfigError(self._error)
        return self._error and f"using the last cluster.yaml that could be read: {self._error}"

    def derived(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Return what `work_out` makes of the files, or raise its error. It runs again only after an edit."""
        self._load_if_changed()
        if key not in self._derived:
            try:
                self._derived[key] = work_out(), None
            except ConfigError as error:
                self._derived[key] = None, str(error)
        value: T
        value, problem = self._derived[key]
        if problem:
            raise ConfigError(problem)
        return value

    async def watch(self) -> None:
        """Apply edits that no command has come to see, and let go of nodes that are no longer needed."""
        while True:
            await asyncio.sleep(LOOK_EVERY)
            with contextlib.suppress(sqlite3.Error):  # supervision reports it
                if self._stamp_files() != self._stamps:
                    self._load_if_changed()
                elif len(self._nodes) > len(self.current.nodes):
                    self._apply(self.current)

    def _stamp_files(self) -> Hashable:
        files = [self._home.cluster_file, *yaml_files(self._home.config / "profiles")]
        files += [Path(self.current.ssh_config)] if self.current.ssh_config else []
        return tuple(map(stamp, files))

    def _load_if_changed(self) -> None:
        stamps = self._stamp_files()
        # The cause of an error may lie in a file that has no stamp.
        if stamps == self._stamps and not self._error:
            return
        self._derived.clear()
        try:
            cluster, self._error = load_cluster(self._home), None
        except ConfigError as error:
            cluster, self._error = self._last_valid(), str(error)
        self._apply(cluster)
        if not self._error and (written := cluster.model_dump(mode="json")) != self._store.get("cluster"):
            self._store.put_if_possible("cluster", written)
        self._stamps = stamps

    def _last_valid(self) -> Cluster:
        if self.current.nodes or (stored := self._store.get("cluster")) is None:
            return self.current
        try:
            return Cluster.model_validate(stored)
        except ValueError:  # an older version stored `gateway` without checking it
            return Cluster.model_validate(stored | {"gateway": None})

    def _apply(self, cluster: Cluster) -> None:
        nodes = {node.name: node for node in cluster.nodes}
        # A node that has left the file must still have its ranks stopped.
        for placed in self._goals.running_or_wanted():
            nodes |= {node.name: node for node in placed.nodes if node.name not in nodes}
        if cluster == self.current and nodes == {name: client.node for name, client in self._nodes.items()}:
            return
        self.current, self._nodes.access.ssh_config = cluster, cluster.ssh_config
        self._nodes.follow(nodes)
        self._changes.announce()
        self.reloaded.announce()
