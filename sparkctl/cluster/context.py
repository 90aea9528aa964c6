"""What every part of the daemon works with: the store, the nodes and the configuration."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import sqlite3
import time
from collections.abc import Collection, Iterable

from sparkctl.cluster.start_times import StartClock
from sparkctl.config.cluster import Cluster, Node
from sparkctl.config.files import load_cluster
from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError
from sparkctl.gateway.table import Table
from sparkctl.home import Home
from sparkctl.plan.release import Group, PlacedWorkload, Release
from sparkctl.policy.liveness import Liveness
from sparkctl.remote.errors import Unreachable
from sparkctl.remote.fleet import Answers, Fleet
from sparkctl.remote.node import NodeClient
from sparkctl.remote.ssh import Access
from sparkctl.store.records import Budget, DesiredState, Event, Launch, Lease, Measured
from sparkctl.store.schema import remedy_for
from sparkctl.store.store import Store
from sparkctl.wire.ranks import Rank
from sparkctl.wire.requests import NodeState, WatchNode

log = logging.getLogger("sparkctl")

# A healthy node answers in milliseconds, and one that was down just now gets time for one login.
STATE_TIMEOUT = 3.0
STATE_TIMEOUT_IF_DOWN = 1.5
TROUBLE_SHOWN_FOR = 15.0


@dataclasses.dataclass
class GatewayWatch:
    """What the daemon remembers between two words with the gateway."""

    turn: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)
    table: Table | None = None
    is_ended: bool = False
    said: str | None = None
    start_after: float = 0.0
    silent_since: dict[int, float] = dataclasses.field(default_factory=dict)
    open_at: dict[str, int] = dataclasses.field(default_factory=dict)
    """The requests that the gateway has open, by group."""


class Context:
    def __init__(self, home: Home, store: Store) -> None:
        self.home, self.store = home, store
        self.fleet = Fleet(Access(home.daemon_key, agent_socket=os.environ.get("SSH_AUTH_SOCK")))
        self.fleet_changed = asyncio.Event()
        self.stopping: set[int] = set()
        """Launches that some task is stopping right now."""
        self.recovering: set[str] = set()
        self.starts: dict[int, StartClock] = {}
        """The launches whose start is being followed."""
        self.news: dict[str, NodeState] = {}
        """The last word from each node that is in sight."""
        self.vitals: dict[int, Liveness] = {}
        self.sentences: dict[str, str] = {}
        """What supervision last said of each group that does not serve."""
        self.complaints: dict[str, str] = {}
        """What is wrong with the daemon's side jobs, by job, for `status` to show."""
        self.gateway = GatewayWatch()
        self.wake = asyncio.Event()
        self._said: dict[str, str] = {}
        self._trouble = (0.0, "")
        self.cluster = Cluster.model_construct(nodes=())

    def read_cluster(self) -> Cluster:
        cluster = load_cluster(self.home)
        if cluster.model_dump(mode="json") != self.store.get("cluster"):
            with contextlib.suppress(sqlite3.OperationalError):  # `status` must work on a full disk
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
            try:
                cluster = Cluster.model_validate(stored)
            except ValueError:  # stored by a version that checked less of what it did not yet use
                cluster = Cluster.model_validate(stored | {"gateway": None})
            self._follow(cluster)
            return cluster, f"using the last cluster.yaml that could be read: {error}"

    def _follow(self, cluster: Cluster) -> None:
        nodes: dict[str, Node] = {node.name: node for node in cluster.nodes}
        # A node that left the file still has its ranks stopped.
        wanted = self.store.release(goal.release).everything if (goal := self.store.wanted) else ()
        still_wanted = (placed for placed in wanted if goal and placed.name not in goal.down)
        for placed in (*filter(None, map(self.placed, self.store.live_launches())), *still_wanted):
            nodes |= {node.name: node for node in placed.nodes if node.name not in nodes}
        if cluster.gateway != self.cluster.gateway:
            self.wake.set()
        self.cluster, self.fleet.access.ssh_config = cluster, cluster.ssh_config
        self.fleet.follow(nodes)
        self.fleet_changed.set()

    def placed(self, launch: Launch) -> PlacedWorkload | None:
        workloads = self.store.release(launch.release).workloads if launch.release else ()
        return next((placed for placed in workloads if placed.name == launch.workload), None)

    def settings(self, launch: Launch) -> Workload:
        """The defaults, for ranks that were found running and whose profile nobody knows."""
        placed = self.placed(launch)
        return placed.settings if placed else Workload(engine="command")

    def named_release(self, number: int) -> Release:
        if not self.store.releases.entries(number):
            raise ConfigError(f"there is no release {number}; `sparkctl releases` lists them")
        return self.store.release(number)

    def groups(self, goal: DesiredState | None) -> list[Group]:
        return self.store.release(goal.release).groups(goal.down) if goal else []

    def services(self, goal: DesiredState | None) -> list[Group]:
        return self.store.release(goal.release).services(goal.down) if goal else []

    def job(self, goal: DesiredState | None) -> PlacedWorkload | None:
        job = self.store.release(goal.release).job if goal else None
        return job if job and goal and job.name not in goal.down else None

    def want(self, goal: DesiredState | None, lease: Lease | None, only: Collection[str] | None) -> None:
        """A new order gives what it names a fresh budget, unless that was serving and stays."""
        serving = {(one.group, one.identity) for one in self.store.serving()}
        for group in self.groups(goal):
            stays = (group.name, group.workload.identity) in serving and only is None
            if not stays and (only is None or group.workload.name in only):
                self.store.set_budget(group.name, Budget())
        for node in self.fleet if only is None else ():
            self.store.put(f"guard-action:{node}", None)
        self.store.want(goal, lease)

    def halt(self, group: str, reason: str) -> None:
        budget = dataclasses.replace(self.store.budget(group), halted=reason, halted_at=time.time())
        self.store.set_budget(group, budget)

    def note_measures(self, launch: Launch) -> None:
        if launch.release and launch.ready:
            measured = Measured(launch.kv_tokens, round(launch.ready - launch.started, 1))
            self.store.releases.measure(launch.release, launch.group, measured)

    def record(
        self, kind: str, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        log.info("%s: %s", kind, ": ".join(filter(None, [workload, node, message])))
        self._said[kind] = message
        try:
            self.store.add_event(Event(time.time(), kind, node, workload, message))
        except sqlite3.OperationalError as error:
            self.report_trouble("cannot record events", error)

    def record_once(self, kind: str, message: str, *, node: str | None = None) -> None:
        """For what is tried again and again."""
        if self._said.get(kind) != message:
            self.record(kind, message, node=node)

    def report_trouble(self, action: str, error: Exception) -> str:
        """For `status`, since the store may be the very thing that fails."""
        in_store = type(error) in (sqlite3.DatabaseError, sqlite3.OperationalError)
        message = f"{action}: {error}" + (
            f" ({self.home.database}); {remedy_for(error)}" if in_store else f"; see {self.home.daemon_log}"
        )
        if message != self.trouble:
            log.error("%s", message, exc_info=None if in_store else error)
        self._trouble = (time.monotonic(), message)
        return message

    @property
    def trouble(self) -> str | None:
        when, message = self._trouble
        return message if message and time.monotonic() - when < TROUBLE_SHOWN_FOR else None

    def is_reachable(self, node: str) -> bool:
        return node in self.fleet and self.fleet[node].connected and self.fleet[node].problem is None

    async def fetch_states(self, names: Iterable[str]) -> Answers[NodeState]:
        """What runs on the nodes right now, without waiting long for one that is silent."""

        async def one(client: NodeClient) -> NodeState:
            first_login = not client.connected and client.problem is None
            try:
                async with asyncio.timeout(
                    None if first_login else STATE_TIMEOUT_IF_DOWN if client.problem else STATE_TIMEOUT
                ):
                    return await client.ask(WatchNode())
            except TimeoutError:
                raise Unreachable(client.problem or f"no answer within {STATE_TIMEOUT:g}s") from None

        return await self.fleet.each(names, one)

    def ours(self, ranks: Iterable[Rank]) -> tuple[Rank, ...]:
        return tuple(rank for rank in ranks if rank.labels.cluster == self.store.cluster_id)

    def has_other_controller(self, state: NodeState) -> bool:
        """Or has had orders that this store knows nothing of, because it is an older copy."""
        known = state.controller
        return known is not None and (
            known.cluster != self.store.cluster_id
            or max(known.generations.values(), default=0) > self.store.generation
        )

    def seen(self, answers: Answers[NodeState]) -> dict[str, tuple[Rank, ...]]:
        """Nothing is known of our ranks on a node that was taken over."""
        return {
            node: self.ours(state.ranks)
            for node, state in answers.replies.items()
            if not self.has_other_controller(state)
        }
