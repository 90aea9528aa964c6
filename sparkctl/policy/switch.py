"""Compares what runs with what should, to find what to keep, what to stop and what to start."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from sparkctl.config.workload import CLASSES
from sparkctl.plan.release import Group, nodes_of
from sparkctl.store.records import Launch, LaunchPhase, LayerKind, Options, RankLocation, kind_of
from sparkctl.store.wanted import Wanted
from sparkctl.wire.ranks import Rank

BESIDE = (LayerKind.ADDED, LayerKind.BASE)
Seen = Mapping[str, Sequence[Rank]]
"""The ranks on each node that answered."""


@dataclass
class Switch:
    keep: list[tuple[Group, Launch]] = field(default_factory=list)
    stop: list[tuple[Launch, str]] = field(default_factory=list)
    """Each with the reason."""
    start: list[Group] = field(default_factory=list)


def rank_at(place: RankLocation, seen: Seen) -> Rank | None:
    return next((rank for rank in seen.get(place.node, ()) if rank.id == place.id), None)


def plan_switch(
    groups: Sequence[Group],
    launches: Sequence[Launch],
    seen: Seen,
    options: Options,
    job_nodes: Collection[str] = (),
    gave_way: Mapping[str, str] = MappingProxyType({}),
) -> Switch:
    """Plan for the workloads of `options.only`. Of the rest, stop only strays and leftovers that are in the way."""
    switch, others = Switch(), []
    unmet = {group.name: group for group in groups if _is_named(group.workload.name, options)}
    for launch in launches:
        if not _is_named(launch.workload, options):
            others.append(launch)
        elif reason := _why_it_goes(launch, unmet.get(launch.group), seen, options.replace):
            makes_room = launch.group in gave_way and launch.phase is not LaunchPhase.STOPPING
            switch.stop.append(
                (launch, f"it makes room for {gave_way[launch.group]}" if makes_room else reason)
            )
        else:
            switch.keep.append((unmet.pop(launch.group), launch))
    switch.start = sorted(unmet.values(), key=start_order)
    arriving, wanted = (
        {*nodes_of(switch.start), *job_nodes},
        {(one.name, one.identity): one for one in groups},
    )
    for launch in others:
        group = wanted.get((launch.group, launch.identity))
        if group and launch.phase is not LaunchPhase.STOPPING:
            switch.keep += [(group, launch)] if launch.release is None else []
        elif arriving.intersection(launch.nodes) or not launch.operation:
            switch.stop.append((launch, _why_it_goes(launch, None, seen, ()) or ""))
    return switch


def _is_named(workload: str, options: Options) -> bool:
    return options.only is None or workload in options.only


def displaced_services(before: Wanted, after: Wanted) -> list[Group]:
    """List the owner's services that an exclusive workload pushes aside, and the controlled ones left behind."""

    def place(group: Group) -> tuple[str, object]:
        return group.nodes[0], group.workload.service

    taken = after.exclusive_nodes
    declared = {place(group): group for one in after.declared.values() if one.service for group in one.groups}
    # Taking a service out of `base` or an added profile only ends the watch on it.
    of_a_profile = (
        one for one in before.services if kind_of(before.layer_of[one.workload.name]) not in BESIDE
    )
    left_behind = [group for group in of_a_profile if place(group) not in declared]
    return [
        *(group for group in (*declared.values(), *left_behind) if group.nodes[0] in taken),
        *(group for group in left_behind if group.workload.settings.control and group.nodes[0] not in taken),
    ]


def to_unload(
    starting: Sequence[Group], beside: Sequence[tuple[Group, Launch]]
) -> list[tuple[Group, Launch]]:
    """List the burst workloads beside a starting model, which sizes itself from the memory that is free."""
    nodes = {
        node for group in starting if group.workload.settings.class_ == "primary" for node in group.nodes
    }
    return [
        (group, launch)
        for group, launch in beside
        if group.workload.settings.class_ == "burst"
        and group.workload.engine.unloads
        and nodes & set(group.nodes)
    ]


def start_order(group: Group) -> int:
    return CLASSES.index(group.workload.settings.class_)


def _why_it_goes(launch: Launch, group: Group | None, seen: Seen, replace: Collection[int]) -> str | None:
    if launch.item:
        return "its job has ended"
    if launch.phase is LaunchPhase.STOPPING:
        return "an earlier attempt to stop it did not finish"
    if group is None:
        return "it is no longer wanted"
    if launch.id in replace:
        return "it is being launched afresh"
    if launch.identity != group.identity:
        return "its settings, build or model changed"
    if launch.nodes != group.nodes:
        return "not all of its ranks were started"
    # A node that does not answer says nothing against its rank.
    for place in (place for place in launch.places if place.node in seen):
        rank = rank_at(place, seen)
        if rank is None:
            return f"rank {place.rank} is not on {place.node}"
        # One that died while starting is left for the launch to diagnose.
        if not rank.running and launch.phase is LaunchPhase.SERVING:
            return f"rank {place.rank} on {place.node} {rank.ending}"
    return None


def unwanted(
    groups: Iterable[Group], jobs: Sequence[Group], launches: Sequence[Launch], ranks: Iterable[Rank]
) -> list[Rank]:
    """List the running ranks that should not run. Nothing may start beside one."""
    wanted = {(group.name, group.identity) for group in groups}
    staying = (
        one
        for one in launches
        if one.phase is not LaunchPhase.STOPPING and (one.group, one.identity) in wanted
    )
    allowed = {place.id for launch in staying for place in launch.places}
    return [rank for rank in ranks if rank.running and rank.id not in allowed and not _is_an_item(rank, jobs)]


def _is_an_item(rank: Rank, jobs: Sequence[Group]) -> bool:
    return rank.labels.item is not None and any(rank.labels.identity == job.identity for job in jobs)


def unrecorded(
    groups: Iterable[Group], jobs: Sequence[Group], launches: Sequence[Launch], seen: Seen
) -> list[Launch]:
    """Make launches for ranks that the store knows nothing of, as after a take-over."""
    known = {place.id for launch in launches for place in launch.places}
    names = {(group.workload.name, place): group.name for group in groups for place in group.places}
    found: dict[tuple[str, int], Launch] = {}
    for node, ranks in seen.items():
        for rank in (rank for rank in ranks if rank.id not in known and not _is_an_item(rank, jobs)):
            labels = rank.labels
            name = names.get((labels.workload, (labels.rank, node)), labels.workload)
            new = Launch(name, labels.workload, labels.identity, None, 0, started=rank.started)
            launch = found.setdefault((name, labels.generation), new)
            launch.places = tuple(
                sorted([*launch.places, RankLocation(labels.rank, node, rank.id)], key=lambda p: p.rank)
            )
            launch.phase = launch.phase if rank.running else LaunchPhase.STOPPING
    return list(found.values())
