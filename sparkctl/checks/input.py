"""What the checks look at, and what they say."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sparkctl.config.cluster import Node
from sparkctl.plan.hosts import Host
from sparkctl.plan.needs import Needs, found, model_for, needs_of
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.facts import Facts
from sparkctl.wire.guard import GuardSettings
from sparkctl.wire.ranks import Baseline
from sparkctl.wire.system import Outcome, System


@dataclass(frozen=True)
class KnownGood:
    release: int
    hosts: Mapping[str, Host]


@dataclass(frozen=True)
class Speed:
    """The measured speed of one rail, from `node` to `peer`."""

    node: str
    hca: str
    peer: str
    gigabits: float | None
    error: str | None = None


@dataclass(frozen=True)
class Reach:
    """A TCP connection from `node` to `peer`'s address on `interface`, with the answer of a `TcpAttempt`."""

    node: str
    peer: str
    interface: str
    address: str
    answer: str | None = None


@dataclass(frozen=True)
class Tried:
    workload: str
    node: str
    kind: str
    outcome: Outcome


@dataclass(frozen=True)
class CheckInput:
    cluster_id: str
    nodes: Sequence[Node]
    facts: Mapping[str, Facts]
    unreachable: Mapping[str, str] = field(default_factory=dict)
    groups: Sequence[Group] = ()
    """The groups to check for. With none, the hosts alone are checked."""
    running: frozenset[str] = frozenset()
    """Those of `groups` that run already and will stay."""
    leaving: frozenset[str] = frozenset()
    """Ranks and services that will be stopped first, whose memory and ports count as free."""
    unloading: frozenset[str] = frozenset()
    """Ranks that stay, and will give their models back first."""
    services: Sequence[Group] = ()
    displaced: Sequence[Group] = ()
    """The owner's services that would have to give way."""
    generation: int | None = None
    """The newest generation that the store knows."""
    leaving_ports: Mapping[str, frozenset[int]] = field(default_factory=dict)
    pinned: bool = False
    """True if the groups come from a stored release, so that exactly its builds must be on the nodes."""
    stored: frozenset[str] = frozenset()
    """The workloads that come from a stored release, where only some of them do."""
    rejected: Mapping[str, str] = field(default_factory=dict)
    """By workload, how it is like a release that was marked bad."""
    unreadable_secrets: Mapping[str, str] = field(default_factory=dict)
    """By workload, why one of its secret files cannot be read."""
    fallback: Sequence[Group] = ()
    fallback_secrets: Mapping[str, str] = field(default_factory=dict)
    take_over: bool = False
    profile: str = "PROFILE"
    """The profile's name, for the commands in remedies."""
    min_free: int | None = None
    """The value of `kernel_min_free` in cluster.yaml."""
    known_good: KnownGood | None = None
    last_ready: Mapping[str, float] = field(default_factory=dict)
    """When a workload last became ready on each node. What the kernel said before that did not stop it."""
    speeds: Sequence[Speed] = ()
    reaches: Sequence[Reach] = ()
    tried: Sequence[Tried] = ()
    guards: Mapping[str, GuardSettings] = field(default_factory=dict)
    """What each node's memory guard will be told."""
    memory_due: Mapping[str, Baseline] = field(default_factory=dict)
    """The available memory that each node should return to after a recent stop."""
    plugs: Mapping[str, str] | None = None
    """By node, `proven` or `unproven`. Only `preflight` has it, since no launch depends on it."""
    power_warnings: Sequence[str] = ()
    witness: tuple[str | None, str] | None = None
    """The daemon's own node, and the one that watches it."""

    def command(self, verb: str, *options: str) -> str:
        """Write a sparkctl command for this profile, in backquotes, for a remedy."""
        return f"`{shlex.join(['sparkctl', verb, self.profile or 'PROFILE', *options])}`"

    def reached(self) -> Iterator[tuple[Node, Facts]]:
        return ((node, self.facts[node.name]) for node in self.nodes if node.name in self.facts)

    def inspected(self) -> Iterator[tuple[str, Facts, System]]:
        """Yield the nodes whose system was read. It is not read again in the middle of a launch or a recovery."""
        return ((node.name, facts, facts.system) for node, facts in self.reached() if facts.system)

    def on(self, node: str) -> list[tuple[PlacedWorkload, int]]:
        """The ranks that the node has, or will have."""
        return [(placed, rank) for placed, rank, where, _ in self.ranks(self.groups) if where == node]

    def is_pinned(self, placed: PlacedWorkload) -> bool:
        return self.pinned or placed.name in self.stored

    def needs(self, placed: PlacedWorkload, rank: int) -> Needs:
        return needs_of(
            placed, rank, self.facts[placed.node_names[rank]].login, pinned=self.is_pinned(placed)
        )

    def build(self, placed: PlacedWorkload, rank: int) -> Artifact:
        return found(self.needs(placed, rank).build, self.facts[placed.node_names[rank]])

    def model(self, placed: PlacedWorkload, rank: int) -> Artifact:
        return model_for(placed, self.needs(placed, rank), self.facts[placed.node_names[rank]])

    def outcome(self, placed: PlacedWorkload, node: str, kind: str) -> Outcome | None:
        wanted = (placed.name, node, kind)
        return next((one.outcome for one in self.tried if (one.workload, one.node, one.kind) == wanted), None)

    def over_roce(self, *nodes: str) -> list[Group]:
        """The groups that join these nodes with RDMA."""
        spanning = (group for group in self.spanning() if group.workload.engine.transport != "tcp")
        return [group for group in spanning if set(nodes) <= set(group.nodes)]

    @property
    def starting(self) -> list[Group]:
        return [group for group in self.groups if group.name not in self.running]

    def ranks(self, groups: Sequence[Group]) -> Iterator[tuple[PlacedWorkload, int, str, Facts]]:
        for group in groups:
            for rank, node in group.places:
                if node in self.facts:
                    yield group.workload, rank, node, self.facts[node]

    def spanning(self) -> list[Group]:
        """The groups of several ranks whose nodes all answered."""
        return [
            group for group in self.groups if len(group.ranks) > 1 and set(group.nodes) <= set(self.facts)
        ]


class Result(NamedTuple):
    node: str
    level: str
    """`ok`, `warn`, `fail` or `unknown`."""
    message: str
    remedy: str | None = None


@dataclass(frozen=True)
class Finding:
    check: str
    node: str
    level: str
    message: str
    remedy: str | None

    def __str__(self) -> str:
        return f"{self.check} on {self.node}: {self.message}" + (
            f"\n    next: {self.remedy}" if self.remedy else ""
        )
