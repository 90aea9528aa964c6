"""What every part of the daemon works with: the store, the nodes and the configuration."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable

from sparkctl.config.cluster import Cluster, Node
from sparkctl.config.files import load_cluster
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError
from sparkctl.home import Home
from sparkctl.plan.release import Group, Placed
from sparkctl.remote.errors import Unreachable
from sparkctl.remote.fleet import Answers, Fleet
from sparkctl.remote.node import NodeClient
from sparkctl.remote.ssh import Access
from sparkctl.store.records import Event, Goal, Launch
from sparkctl.store.store import Store
from sparkctl.wire.ranks import Rank
from sparkctl.wire.requests import News, Watch

log = logging.getLogger("sparkctl")

# A healthy node answers in milliseconds, and one that was down just now gets time for one login.
PATIENCE = 3.0
PATIENCE_IF_DOWN = 1.5


class World:
    def __init__(self, home: Home, store: Store) -> None:
        self.home, self.store = home, store
        self.fleet = Fleet(Access(home.daemon_key, agent_socket=os.environ.get("SSH_AUTH_SOCK")))
        self.fleet_changed = asyncio.Event()
        self.stopping: set[int] = set()
        """Launches that some task is stopping right now."""

    def read_cluster(self) -> Cluster:
        cluster = load_cluster(self.home)
        if cluster.model_dump(mode="json") != self.store.get("cluster"):
            self.store.put("cluster", cluster.model_dump(mode="json"))
        self._follow(cluster)
        return cluster

    def last_good_cluster(self) -> tuple[Cluster, str | None]:
        """And what is wrong with the file, since a typing mistake must not keep anyone from `down`."""
        try:
            return self.read_cluster(), None
        except ConfigError as error:
            if (stored := self.store.get("cluster")) is None:
                raise
            cluster = Cluster.model_validate(stored)
            self._follow(cluster)
            return cluster, f"using the last cluster.yaml that could be read: {error}"

    def _follow(self, cluster: Cluster) -> None:
        nodes: dict[str, Node] = {node.name: node for node in cluster.nodes}
        # A node that left the file still has its ranks stopped.
        for placed in filter(None, map(self.placed, self.store.live_launches())):
            nodes |= {node.name: node for node in placed.nodes if node.name not in nodes}
        self.fleet.access.ssh_config = cluster.ssh_config
        self.fleet.follow(nodes)
        self.fleet_changed.set()

    def placed(self, launch: Launch) -> Placed | None:
        workloads = self.store.release(launch.release).workloads if launch.release else ()
        return next((placed for placed in workloads if placed.name == launch.workload), None)

    def settings(self, launch: Launch) -> Workload:
        """The defaults, for ranks that were found running and whose profile nobody knows."""
        placed = self.placed(launch)
        return placed.settings if placed else Workload(engine="command")

    def groups(self, goal: Goal | None) -> list[Group]:
        if goal is None:
            return []
        return [
            group for group in self.store.release(goal.release).groups if group.workload.name not in goal.down
        ]

    def record(
        self, kind: str, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        log.info("%s: %s", kind, ": ".join(filter(None, [workload, node, message])))
        self.store.add_event(Event(time.time(), kind, node, workload, message))

    async def look(self, names: Iterable[str]) -> Answers[News]:
        """What runs on the nodes right now, without waiting long for one that is silent."""

        async def one(client: NodeClient) -> News:
            first_login = not client.connected and client.problem is None
            try:
                async with asyncio.timeout(
                    None if first_login else PATIENCE_IF_DOWN if client.problem else PATIENCE
                ):
                    return await client.ask(Watch())
            except TimeoutError:
                raise Unreachable(client.problem or f"no answer within {PATIENCE:g}s") from None

        return await self.fleet.each(names, one)

    def ours(self, ranks: Iterable[Rank]) -> tuple[Rank, ...]:
        return tuple(rank for rank in ranks if rank.labels.cluster == self.store.cluster_id)

    def seen(self, answers: Answers[News]) -> dict[str, tuple[Rank, ...]]:
        return {node: self.ours(news.ranks) for node, news in answers.replies.items()}
