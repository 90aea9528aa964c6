"""A switch is a difference of sets: what to keep, what to stop and what to start."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sparkctl.config.workload import CLASSES
from sparkctl.plan.release import Group
from sparkctl.store.records import Launch, Place
from sparkctl.wire.ranks import Rank

Seen = Mapping[str, Sequence[Rank]]
"""The ranks on each node that answered."""


@dataclass
class Switch:
    keep: list[tuple[Group, Launch]] = field(default_factory=list)
    stop: list[tuple[Launch, str]] = field(default_factory=list)
    """Each with the reason."""
    start: list[Group] = field(default_factory=list)


def rank_at(place: Place, seen: Seen) -> Rank | None:
    return next((rank for rank in seen.get(place.node, ()) if rank.id == place.id), None)


def plan_switch(
    groups: Sequence[Group], launches: Sequence[Launch], seen: Seen, replace: Collection[int] = ()
) -> Switch:
    switch, unmet = Switch(), {group.name: group for group in groups}
    for launch in launches:
        if reason := _why_it_goes(launch, unmet.get(launch.group), seen, replace):
            switch.stop.append((launch, reason))
        else:
            switch.keep.append((unmet.pop(launch.group), launch))
    switch.start = sorted(unmet.values(), key=start_order)
    return switch


def start_order(group: Group) -> int:
    return CLASSES.index(group.workload.settings.class_)


def _why_it_goes(launch: Launch, group: Group | None, seen: Seen, replace: Collection[int]) -> str | None:
    if launch.phase == "stopping":
        return "its stop is not finished"
    if group is None:
        return "it is no longer wanted"
    if launch.id in replace:
        return "a restart was asked for"
    if launch.identity != group.workload.identity:
        return "its settings, build or model changed"
    if launch.nodes != group.nodes:
        return "not all of its ranks were started"
    # A node that does not answer says nothing against its rank.
    for place in (place for place in launch.places if place.node in seen):
        rank = rank_at(place, seen)
        if rank is None:
            return f"rank {place.rank} is not on {place.node}"
        # One that died while starting is left for the launch to diagnose.
        if not rank.running and launch.phase == "serving":
            return f"rank {place.rank} on {place.node} {rank.ending}"
    return None


def unrecorded(groups: Iterable[Group], launches: Sequence[Launch], seen: Seen) -> list[Launch]:
    """Launches for ranks that the store knows nothing of, as after a take-over."""
    known = {place.id for launch in launches for place in launch.places}
    names = {(group.workload.name, place): group.name for group in groups for place in group.places}
    found: dict[tuple[str, int], Launch] = {}
    for node, ranks in seen.items():
        for rank in (rank for rank in ranks if rank.id not in known):
            labels = rank.labels
            name = names.get((labels.workload, (labels.rank, node)), labels.workload)
            new = Launch(name, labels.workload, labels.identity, None, 0, started=rank.started)
            launch = found.setdefault((name, labels.generation), new)
            launch.places = tuple(
                sorted([*launch.places, Place(labels.rank, node, rank.id)], key=lambda p: p.rank)
            )
            launch.phase = launch.phase if rank.running else "stopping"
    return list(found.values())
