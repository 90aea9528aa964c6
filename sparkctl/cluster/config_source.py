"""Follows cluster.yaml and the profiles, keeps the last valid cluster.yaml, and keeps the nodes in step with it."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from sparkctl.clock import monotonic
from sparkctl.cluster.activity import Activity
from sparkctl.cluster.file_stamps import stamp
from sparkctl.cluster.machines import Machines
from sparkctl.cluster.nodes import STATE_TIMEOUT, Nodes
from sparkctl.config.cluster import Cluster, Node
from sparkctl.config.files import load_cluster
from sparkctl.config.folders import yaml_files
from sparkctl.errors import ConfigError, Refused
from sparkctl.home import Home
from sparkctl.remote.errors import Unreachable
from sparkctl.store.goals import Goals
from sparkctl.store.schema import remedy_for
from sparkctl.tasks import Changes

T = TypeVar("T")
LOOK_EVERY = 2.0
RETRY_AFTER = 30.0


class NamesPending(Refused):
    """The profiles mean other names than the nodes have until some operation ends."""


class ConfigSource:
    def __init__(
        self, home: Home, goals: Goals, nodes: Nodes, machines: Machines, activity: Activity, changes: Changes
    ) -> None:
        self._home, self._goals, self._store = home, goals, goals.store
        self._nodes, self._machines, self._activity, self._changes = nodes, machines, activity, changes
        self._written = self.current = Cluster.model_construct(nodes=())
        """The file, with the names that the records have for its nodes."""
        self.reloaded = Changes()
        self.renamings = 0
        self.on_renaming: list[Callable[[Mapping[str, str]], None]] = []
        """For those who keep names outside the store. Each gets the new names by the old."""
        self.holding_still: Callable[[], contextlib.AbstractAsyncContextManager[None]] = (
            contextlib.nullcontext
        )
        """Ends supervision's work, and starts none within the block."""
        self._stamps: Hashable = None
        self._error: str | None = None
        self._derived: dict[Hashable, tuple[Any, str | None]] = {}
        self._renaming, self._not_before, self._why_not_renamed = asyncio.Lock(), 0.0, ""
        nodes.access.check_machine = self._check_machine

    def read(self) -> Cluster:
        """Return what cluster.yaml says now, or raise its error."""
        self._load_if_changed()
        if self._error:
            raise ConfigError(self._error)
        return self.current

    def read_for_placing(self) -> Cluster:
        cluster = self.read()
        if pending := self._pending_names():
            raise NamesPending(f"{pending}; try again then, or add --queue")
        return cluster

    @property
    def is_valid(self) -> bool:
        return self._error is None

    def read_or_last_valid(self) -> str | None:
        """Read the file. If it is invalid, use the last valid version and return a warning.

        This lets `down` and `status` work while the file has a typo.
        """
        self._load_if_changed()
        if self._error and not self._written.nodes:
            raise ConfigError(self._error)
        if self._error:
            return (
                f"sparkctl is using the last cluster.yaml that could be read, because of this: {self._error}"
            )
        return self._pending_names()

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

    async def settle_names(self) -> None:
        """Give the nodes the names that the file has for them, unless an operation still uses the old ones."""
        self._load_if_changed()
        await self._try_new_destinations()
        await self._rename_if_possible()

    async def watch(self) -> None:
        """Apply edits that no command has come to see, and let go of nodes that are no longer needed."""
        while True:
            await asyncio.sleep(LOOK_EVERY)
            with contextlib.suppress(sqlite3.Error):  # supervision reports it
                if self._stamp_files() != self._stamps or self._machines.waiting:
                    await self.settle_names()
                elif len(self._nodes) > len(self.current.nodes):
                    self._apply()

    def _pending_names(self) -> str | None:
        changes = ", ".join(f"{old} to {node.name}" for old, node in self._machines.waiting.items())
        cause = self._why_not_renamed or "the running operations, which `sparkctl wait` follows"
        return f"the renaming of {changes} has to wait for {cause}" if changes else None

    async def _try_new_destinations(self) -> None:
        needs_a_login = self._machines.needs_a_login
        new = [name for name, one in self._nodes.items() if not one.problem and needs_a_login(one.node)]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STATE_TIMEOUT):
                await self._nodes.each(new, lambda client: client.login())

    async def _rename_if_possible(self) -> None:
        def is_due() -> bool:
            return bool(self._machines.waiting) and not self._activity.holds_names

        async with self._renaming:
            if not is_due() or monotonic() < self._not_before:
                return
            async with self.holding_still():
                if is_due():
                    self._rename()

    def _rename(self) -> None:
        try:
            names = self._machines.rename()
        except sqlite3.Error as error:  # `status` and `logs` must go on working on a full disk
            self._not_before = monotonic() + RETRY_AFTER
            self._why_not_renamed = f"{self._home.database}: {error}; {remedy_for(error)}"
            return
        self._why_not_renamed, self.renamings = "", self.renamings + 1
        for tell in self.on_renaming:
            tell(names)
        self._apply()

    def _check_machine(self, node: Node, machine: str) -> None:
        connected = {client.node.destination for client in self._nodes.values() if client.connected}
        self._machines.note_login(node.destination, machine, connected)
        self._apply()
        if why := self._machines.why_not(node, machine):
            raise Unreachable(why)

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
            self._written, self._error = load_cluster(self._home), None
        except ConfigError as error:
            self._written, self._error = self._last_valid(), str(error)
        self._apply()
        if not self._error and (written := self._written.model_dump(mode="json")) != self._store.get(
            "cluster"
        ):
            self._store.put_if_possible("cluster", written)
        self._stamps = stamps

    def _last_valid(self) -> Cluster:
        if self._written.nodes or (stored := self._store.get("cluster")) is None:
            return self._written
        try:
            return Cluster.model_validate(stored)
        except ValueError:  # an older version stored `gateway` without checking it
            return Cluster.model_validate(stored | {"gateway": None})

    def _nodes_in_use(self) -> Iterator[Node]:
        """A node that has left the file must still have its ranks stopped, and may be an operation's way back."""
        for placed in self._goals.running_or_wanted():
            yield from placed.nodes
        for operation in self._store.operations.unfinished():
            for layer in filter(None, operation.before.values()):
                yield from self._store.release(layer.release).nodes.values()
        claimed = (name for one in self._activity.changing for name in one.stored.claim.nodes)
        yield from (self._nodes[name].node for name in claimed if name in self._nodes)

    def _apply(self) -> None:
        cluster = self._machines.with_stored_names(self._written)
        nodes = {node.name: node for node in cluster.nodes}
        for node in self._nodes_in_use():
            nodes.setdefault(node.name, self._machines.where_last_found(node))
        if cluster == self.current and nodes == {name: client.node for name, client in self._nodes.items()}:
            return
        self._derived.clear()
        self.current, self._nodes.access.ssh_config = cluster, cluster.ssh_config
        self._nodes.follow(nodes)
        self._changes.announce()
        self.reloaded.announce()
