"""Step one of a launch: pin the profile and check everything, while the old one still serves."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkctl.checks import run_checks
from sparkctl.checks.input import CheckInput, Finding
from sparkctl.cluster import secrets
from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import FactsQuery, gather
from sparkctl.cluster.node_settings import guard_settings
from sparkctl.control.steps.inspection import inspections, last_known_good, last_ready, with_trials
from sparkctl.control.steps.memory_release import still_due
from sparkctl.plan.hosts import host_of
from sparkctl.plan.needs import needs_of, pin_of
from sparkctl.plan.release import Group, PlacedWorkload, Release
from sparkctl.policy.switch import Switch, displaced_services, plan_switch, to_unload, unrecorded
from sparkctl.remote.fleet import Answers
from sparkctl.store.records import DesiredState, Launch, Options
from sparkctl.tasks import together
from sparkctl.wire.facts import Facts
from sparkctl.wire.system import Inspect

MAX_TRIES = 3


@dataclass(frozen=True)
class Admission:
    release: Release
    switch: Switch
    survey: CheckInput
    findings: list[Finding]
    fallback: DesiredState | None

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "fail"]


async def admit(
    context: Context,
    release: Release,
    options: Options,
    *,
    stored: DesiredState | None = None,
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
    displaced = displaced_services(release, down, context.goals.services(context.store.wanted))
    inspect = inspections(context, release, context.nodes, open_context=open_context)
    answers = await _gather(context, release, stored, displaced, everywhere, inspect)
    facts = answers.replies
    if stored is None:
        release = _pinned(release, facts)
    groups, job = release.groups(down), release.job.groups if release.job and not stored else []

    seen = {
        node: own.ranks if options.take_over else context.nodes.own_ranks(own.ranks)
        for node, own in facts.items()
    }
    launches = context.store.live_launches()
    switch = plan_switch(groups, launches + unrecorded(groups, launches, seen), seen, options)
    leaving = [launch for launch, _ in switch.stop]
    fallback = what_serves(context) if options.revert else None
    checked = list(context.nodes) if everywhere else _nodes_of([*switch.start, *job, *displaced])
    names = {group.name for group in switch.start} | {group.name for group in job}
    given_up = {group.workload.service.key for group in displaced if group.workload.service}
    survey = CheckInput(
        cluster_id=context.store.cluster_id,
        generation=context.store.generation,
        nodes=[
            client.node for name, client in context.nodes.items() if name in (*checked, *answers.failures)
        ],
        facts=facts,
        unreachable=answers.failures,
        groups=[group for group in (*groups, *job) if set(group.nodes) & set(checked)],
        running=frozenset(group.name for group in groups if group.name not in names),
        leaving=frozenset(place.id for launch in leaving for place in launch.places) | given_up,
        leaving_ports=_ports_given_up(context, leaving, groups, displaced),
        unloading=frozenset(launch.places[0].id for _, launch in to_unload(switch.start, switch.keep)),
        services=[group for group in release.services(down) if set(group.nodes) & set(checked)],
        displaced=displaced,
        pinned=stored is not None,
        fallback=[
            group
            for group in (context.goals.groups(fallback) if names and not stored else ())
            if any(launch.group == group.name for launch in leaving)
        ],
        take_over=options.take_over,
        profile=release.profile,
        min_free=context.config.current.kernel_min_free,
        known_good=last_known_good(context, release.profile),
        last_ready=last_ready(context),
        guards={name: guard_settings(context, client, release) for name, client in context.nodes.items()},
        memory_due=still_due(context),
    )
    survey = await with_trials(context, release, survey, options.skip, afresh=open_context)
    return Admission(release, switch, survey, run_checks(survey, options.skip), fallback)


async def check_read_only(
    context: Context, release: Release, stored: DesiredState | None = None
) -> Admission:
    """Run the checks for `preflight`. If a rank ends meanwhile they run again, as it would look like a stranger."""
    for _ in range(MAX_TRIES):
        before = {launch.id for launch in context.store.live_launches()}
        admission = await admit(
            context, release, Options(revert=False), stored=stored, everywhere=True, open_context=True
        )
        if before <= {launch.id for launch in context.store.live_launches()}:
            break
    return admission


async def _gather(
    context: Context,
    release: Release,
    stored: DesiredState | None,
    displaced: Sequence[Group],
    everywhere: bool,
    inspect: Mapping[str, Inspect],
) -> Answers[Facts]:
    """Read the nodes' facts. A node that only has something to stop may be silent without failing the checks."""
    down = stored.down if stored else ()
    groups = [*release.groups(down), *(release.job.groups if release.job and not stored else ())]
    previous = context.goals.wanted_groups()
    services = [*release.services(down), *displaced]
    query = FactsQuery(
        () if stored else [*groups, *release.launchable],
        [*previous, *(groups if stored else ())],
        services,
        inspect,
    )
    needed = list(context.nodes) if everywhere else _nodes_of(groups)
    holding = [node for launch in context.store.live_launches() for node in launch.nodes] + _nodes_of(
        services
    )

    holding += _nodes_of(release.launchable)

    async def from_the_others() -> Answers[Facts]:
        return await gather(
            context, (await context.nodes.fetch_states(set(holding) - set(needed))).replies, query
        )

    answers, others = await together([gather(context, needed, query), from_the_others()])
    return Answers(answers.replies | others.replies, answers.failures)


def _nodes_of(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(node for group in groups for node in group.nodes))


def _pinned(release: Release, facts: Mapping[str, Facts]) -> Release:
    def pins(placed: PlacedWorkload) -> dict[str, object]:
        present = ((rank, node) for rank, node in enumerate(placed.node_names) if node in facts)
        return {
            "pins": {
                node: pin_of(needs_of(placed, rank, facts[node].login), facts[node]) for rank, node in present
            }
        }

    used = _nodes_of([*release.groups(), *(release.job.groups if release.job else ())])
    hosts = {node: host_of(facts[node]) for node in used if node in facts}
    return release.changed(pins).model_copy(update={"hosts": hosts})


def what_serves(context: Context) -> DesiredState | None:
    """Return the wanted state without the workloads that were given up on, which are no use as a fallback."""
    if (wanted := context.store.wanted) is None:
        return None
    groups = context.goals.groups(wanted)
    alive = {group.workload.name for group in groups if not context.store.budget(group.name).halted}
    dead = sorted({group.workload.name for group in groups} - alive)
    if not alive and not context.goals.services(wanted):
        return None
    return dataclasses.replace(wanted, down=(*wanted.down, *dead))


def _ports_given_up(
    context: Context, leaving: Sequence[Launch], groups: Sequence[Group], displaced: Sequence[Group]
) -> dict[str, frozenset[int]]:
    ports = collections.defaultdict[str, frozenset[int]](frozenset)
    wanted = {group.workload.name: group.workload for group in groups}
    for launch in leaving:
        if placed := context.goals.placed(launch) or wanted.get(launch.workload):
            for place in launch.places:
                ports[place.node] |= set(placed.ports_of(place.rank))
    for group in displaced:
        ports[group.nodes[0]] |= set(group.workload.ports_of(0))
    return dict(ports)
