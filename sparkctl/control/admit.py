"""Step one of a launch: pin the profile and check everything, while the old one still serves."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkctl.checks import run_checks
from sparkctl.checks.survey import Finding, Survey
from sparkctl.control import secrets
from sparkctl.control.facts import Asking, gather
from sparkctl.control.inspection import inspections, last_known_good, last_ready, with_trials
from sparkctl.control.memory_back import still_due
from sparkctl.control.node_settings import guard_settings
from sparkctl.control.world import World
from sparkctl.plan.hosts import host_of
from sparkctl.plan.needs import needs_of, pin_of
from sparkctl.plan.release import Group, Placed, Release
from sparkctl.policy.switch import Switch, displaced_services, plan_switch, to_unload, unrecorded
from sparkctl.remote.fleet import Answers
from sparkctl.store.records import Goal, Launch, Options
from sparkctl.tasks import together
from sparkctl.wire.facts import Facts
from sparkctl.wire.system import Inspect

MOST_LOOKS = 3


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
    world: World,
    release: Release,
    options: Options,
    *,
    stored: Goal | None = None,
    everywhere: bool = False,
    open_context: bool = False,
) -> Admission:
    """`stored` names a release that is pinned already. `everywhere` checks nodes where nothing starts.

    `open_context` wakes idle GPUs and tries containers afresh. A launch reads the clocks once the engine
    has, and trusts a container that went well before.
    """
    down = stored.down if stored else ()
    everywhere = everywhere or options.take_over
    if stored is None:
        release = release.changed(lambda placed: {"secrets_digest": secrets.digest(placed)})
    displaced = displaced_services(release, down, world.services(world.store.wanted))
    inspect = inspections(world, release, world.fleet, open_context=open_context)
    answers = await _gather(world, release, stored, displaced, everywhere, inspect)
    facts = answers.replies
    if stored is None:
        release = _pinned(release, facts)
    groups, job = release.groups(down), release.job.groups if release.job and not stored else []

    seen = {node: own.ranks if options.take_over else world.ours(own.ranks) for node, own in facts.items()}
    launches = world.store.live_launches()
    switch = plan_switch(groups, launches + unrecorded(groups, launches, seen), seen, options)
    leaving = [launch for launch, _ in switch.stop]
    fallback = what_serves(world) if options.revert else None
    checked = list(world.fleet) if everywhere else _nodes_of([*switch.start, *job, *displaced])
    names = {group.name for group in switch.start} | {group.name for group in job}
    given_up = {group.workload.service.key for group in displaced if group.workload.service}
    survey = Survey(
        cluster_id=world.store.cluster_id,
        generation=world.store.generation,
        nodes=[client.node for name, client in world.fleet.items() if name in (*checked, *answers.failures)],
        facts=facts,
        unreachable=answers.failures,
        groups=[group for group in (*groups, *job) if set(group.nodes) & set(checked)],
        running=frozenset(group.name for group in groups if group.name not in names),
        leaving=frozenset(place.id for launch in leaving for place in launch.places) | given_up,
        leaving_ports=_ports_given_up(world, leaving, groups, displaced),
        unloading=frozenset(launch.places[0].id for _, launch in to_unload(switch.start, switch.keep)),
        services=[group for group in release.services(down) if set(group.nodes) & set(checked)],
        displaced=displaced,
        pinned=stored is not None,
        fallback=[
            group
            for group in (world.groups(fallback) if names and not stored else ())
            if any(launch.group == group.name for launch in leaving)
        ],
        take_over=options.take_over,
        profile=release.profile,
        min_free=world.cluster.kernel_min_free,
        known_good=last_known_good(world, release.profile),
        last_ready=last_ready(world),
        guards={name: guard_settings(world, client, release) for name, client in world.fleet.items()},
        memory_due=still_due(world),
    )
    survey = await with_trials(world, release, survey, options.skip, afresh=open_context)
    return Admission(release, switch, survey, run_checks(survey, options.skip), fallback)


async def look_over(world: World, release: Release, stored: Goal | None = None) -> Admission:
    """For those who only watch. A rank that ends while the nodes are read would pass for a stranger."""
    for _ in range(MOST_LOOKS):
        before = {launch.id for launch in world.store.live_launches()}
        admission = await admit(
            world, release, Options(revert=False), stored=stored, everywhere=True, open_context=True
        )
        if before <= {launch.id for launch in world.store.live_launches()}:
            break
    return admission


async def _gather(
    world: World,
    release: Release,
    stored: Goal | None,
    displaced: Sequence[Group],
    everywhere: bool,
    inspect: Mapping[str, Inspect],
) -> Answers[Facts]:
    """A node that only holds something to stop gets a glance first, and is no failure if it is silent."""
    down = stored.down if stored else ()
    groups = [*release.groups(down), *(release.job.groups if release.job and not stored else ())]
    previous = world.groups(world.store.wanted)
    services = [*release.services(down), *displaced]
    asking = Asking(
        () if stored else [*groups, *release.launchable],
        [*previous, *(groups if stored else ())],
        services,
        inspect,
    )
    needed = list(world.fleet) if everywhere else _nodes_of(groups)
    holding = [node for launch in world.store.live_launches() for node in launch.nodes] + _nodes_of(services)

    holding += _nodes_of(release.launchable)

    async def from_the_others() -> Answers[Facts]:
        return await gather(world, (await world.look(set(holding) - set(needed))).replies, asking)

    answers, others = await together([gather(world, needed, asking), from_the_others()])
    return Answers(answers.replies | others.replies, answers.failures)


def _nodes_of(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(node for group in groups for node in group.nodes))


def _pinned(release: Release, facts: Mapping[str, Facts]) -> Release:
    def pins(placed: Placed) -> dict[str, object]:
        present = ((rank, node) for rank, node in enumerate(placed.node_names) if node in facts)
        return {
            "pins": {
                node: pin_of(needs_of(placed, rank, facts[node].login), facts[node]) for rank, node in present
            }
        }

    used = _nodes_of([*release.groups(), *(release.job.groups if release.job else ())])
    hosts = {node: host_of(facts[node]) for node in used if node in facts}
    return release.changed(pins).model_copy(update={"hosts": hosts})


def what_serves(world: World) -> Goal | None:
    """The wanted state, less what has been given up on: that is nothing to go back to."""
    if (wanted := world.store.wanted) is None:
        return None
    groups = world.groups(wanted)
    alive = {group.workload.name for group in groups if not world.store.budget(group.name).halted}
    dead = sorted({group.workload.name for group in groups} - alive)
    if not alive and not world.services(wanted):
        return None
    return dataclasses.replace(wanted, down=(*wanted.down, *dead))


def _ports_given_up(
    world: World, leaving: Sequence[Launch], groups: Sequence[Group], displaced: Sequence[Group]
) -> dict[str, frozenset[int]]:
    ports = collections.defaultdict[str, frozenset[int]](frozenset)
    wanted = {group.workload.name: group.workload for group in groups}
    for launch in leaving:
        if placed := world.placed(launch) or wanted.get(launch.workload):
            for place in launch.places:
                ports[place.node] |= set(placed.ports_of(place.rank))
    for group in displaced:
        ports[group.nodes[0]] |= set(group.workload.ports_of(0))
    return dict(ports)
