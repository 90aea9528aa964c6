"""Step one of a launch: pin the profile and check everything, while the old one still serves."""

import asyncio
import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkctl.checks import run_checks
from sparkctl.checks.survey import Finding, Survey
from sparkctl.control import secrets
from sparkctl.control.facts import gather
from sparkctl.control.world import World
from sparkctl.plan.needs import needs_of, pin_of
from sparkctl.plan.release import Group, Placed, Release
from sparkctl.policy.health import dead_ranks
from sparkctl.policy.switch import Seen, Switch, plan_switch, unrecorded
from sparkctl.store.records import Goal, Launch, Options
from sparkctl.wire.facts import Facts


@dataclass(frozen=True)
class Admission:
    release: Release
    switch: Switch
    survey: Survey
    findings: list[Finding]
    fallback: Goal | None

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "fail"]


async def admit(
    world: World, release: Release, options: Options, *, stored: Goal | None = None, everywhere: bool = False
) -> Admission:
    """`stored` names a release that is pinned already. `everywhere` checks nodes where nothing starts."""
    if stored is None:
        release = release.model_copy(update={"workloads": tuple(map(_with_secrets, release.workloads))})
    groups = world.groups(stored) if stored else release.groups
    launches, previous = world.store.live_launches(), world.groups(world.store.wanted)
    needed = list(world.fleet) if everywhere or options.take_over else _nodes_of(groups)
    others = {node for launch in launches for node in launch.nodes} - set(needed)
    glance = asyncio.ensure_future(world.look(others))
    answers = await gather(
        world, needed, fresh=() if stored else groups, pinned=[*previous, *(groups if stored else ())]
    )
    facts = answers.replies | (await gather(world, (await glance).replies, pinned=previous)).replies
    if stored is None:
        release = release.model_copy(
            update={"workloads": tuple(_pinned(w, facts) for w in release.workloads)}
        )
        groups = release.groups

    seen = {node: own.ranks if options.take_over else world.ours(own.ranks) for node, own in facts.items()}
    launches += unrecorded(groups, launches, seen)
    switch = plan_switch(groups, launches, seen, options.replace)
    leaving = [launch for launch, _ in switch.stop]
    fallback = _fallback(world, launches, seen) if options.revert else None
    checked = needed if everywhere or options.take_over else _nodes_of(switch.start)
    survey = Survey(
        cluster_id=world.store.cluster_id,
        nodes=[client.node for name, client in world.fleet.items() if name in (*checked, *answers.failures)],
        facts=facts,
        unreachable=answers.failures,
        groups=[group for group in groups if set(group.nodes) & set(checked)],
        running=frozenset(group.name for group, _ in switch.keep),
        leaving=frozenset(place.id for launch in leaving for place in launch.places),
        leaving_ports=_ports_given_up(world, leaving, groups),
        pinned=stored is not None,
        fallback=[
            group
            for group in (world.groups(fallback) if switch.start and not stored else ())
            if any(launch.group == group.name for launch in leaving)
        ],
        take_over=options.take_over,
    )
    return Admission(release, switch, survey, run_checks(survey, options.skip), fallback)


def _nodes_of(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(node for group in groups for node in group.nodes))


def _with_secrets(placed: Placed) -> Placed:
    return placed.model_copy(update={"secrets_digest": secrets.digest(placed)})


def _pinned(placed: Placed, facts: Mapping[str, Facts]) -> Placed:
    pins = {
        node: pin_of(needs_of(placed, rank, facts[node].login), facts[node])
        for rank, node in enumerate(placed.node_names)
        if node in facts
    }
    return placed.model_copy(update={"pins": pins})


def _fallback(world: World, launches: Sequence[Launch], seen: Seen) -> Goal | None:
    """What serves now. Something that was broken already is nothing to go back to."""
    if (wanted := world.store.wanted) is None:
        return None
    serving = {
        launch.group for launch in launches if launch.phase == "serving" and not dead_ranks(launch, seen)
    }
    up = {group.workload.name for group in world.groups(wanted) if group.name in serving}
    names = [placed.name for placed in world.store.release(wanted.release).workloads]
    return Goal(wanted.release, tuple(name for name in names if name not in up)) if up else None


def _ports_given_up(world: World, leaving: Sequence[Launch], groups: Sequence[Group]) -> dict[str, set[int]]:
    ports = collections.defaultdict[str, set[int]](set)
    wanted = {group.workload.name: group.workload for group in groups}
    for launch in leaving:
        if placed := world.placed(launch) or wanted.get(launch.workload):
            for place in launch.places:
                ports[place.node] |= set(placed.ports_of(place.rank))
    return ports
