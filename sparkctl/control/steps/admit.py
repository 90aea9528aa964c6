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
from sparkctl.plan.release import Group, PlacedWorkload, Release, nodes_of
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
    inputs: CheckInput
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
    preflight: bool = False,
) -> Admission:
    """Pin a release and run the checks. `stored` names a release that is pinned already.

    `preflight` also checks nodes where nothing starts, wakes idle GPUs and tries containers afresh. A launch
    reads the clocks once the engine has woken the GPUs, and trusts a container that went well before.
    """
    down = stored.down if stored else ()
    everywhere = preflight or options.take_over
    if stored is None:
        release = release.changed(lambda placed: {"secrets_digest": secrets.digest(placed)})
    displaced = displaced_services(release, down, context.goals.services(context.store.wanted))
    inspect = inspections(context, release, open_context=preflight)
    answers = await _gather(context, release, stored, displaced, everywhere, inspect)
    facts = answers.replies
    if stored is None:
        release = _pinned(release, facts)
    groups, job = release.groups(down), [] if stored else _job_groups(release)

    seen = {node: own.ranks for node, own in facts.items()}
    if not options.take_over:
        seen = {node: context.nodes.own_ranks(ranks) for node, ranks in seen.items()}
    launches = context.store.live_launches()
    switch = plan_switch(groups, launches + unrecorded(groups, launches, seen), seen, options)
    leaving = [launch for launch, _ in switch.stop]
    fallback = what_serves(context) if options.revert else None
    checked = set(context.nodes if everywhere else nodes_of([*switch.start, *job, *displaced]))
    names = {group.name for group in (*switch.start, *job)}
    to_return_to = context.goals.groups(fallback) if names and not stored else []
    given_up = {group.workload.service.key for group in displaced if group.workload.service}
    inputs = CheckInput(
        cluster_id=context.store.cluster_id,
        generation=context.store.generation,
        nodes=[one.node for name, one in context.nodes.items() if name in checked | answers.failures.keys()],
        facts=facts,
        unreachable=answers.failures,
        groups=[group for group in (*groups, *job) if checked & set(group.nodes)],
        running=frozenset(group.name for group in groups if group.name not in names),
        leaving=frozenset(place.id for launch in leaving for place in launch.places) | given_up,
        leaving_ports=_ports_given_up(context, leaving, groups, displaced),
        unloading=frozenset(launch.places[0].id for _, launch in to_unload(switch.start, switch.keep)),
        services=[group for group in release.services(down) if checked & set(group.nodes)],
        displaced=displaced,
        pinned=stored is not None,
        fallback=[group for group in to_return_to if any(one.group == group.name for one in leaving)],
        take_over=options.take_over,
        profile=release.profile,
        min_free=context.config.current.kernel_min_free,
        known_good=last_known_good(context, release.profile),
        last_ready=last_ready(context),
        guards={name: guard_settings(context, client, release) for name, client in context.nodes.items()},
        memory_due=still_due(context),
    )
    inputs = await with_trials(context, release, inputs, options.skip, afresh=preflight)
    return Admission(release, switch, inputs, run_checks(inputs, options.skip), fallback)


async def check_read_only(context: Context, release: Release, stored: DesiredState | None) -> Admission:
    """Run the checks for `preflight`. If a rank ends meanwhile they run again, as it would look like a stranger."""
    for _ in range(MAX_TRIES):
        before = {launch.id for launch in context.store.live_launches()}
        admission = await admit(context, release, Options(revert=False), stored=stored, preflight=True)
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
    previous, services = context.goals.wanted_groups(), [*release.services(down), *displaced]
    if stored:
        groups = release.groups(down)
        query = FactsQuery((), [*previous, *groups], services, inspect)
    else:
        groups = [*release.groups(), *_job_groups(release)]
        query = FactsQuery([*groups, *release.launchable], previous, services, inspect)
    needed = list(context.nodes) if everywhere else nodes_of(groups)
    others = {node for launch in context.store.live_launches() for node in launch.nodes}
    others = others.union(nodes_of([*services, *release.launchable])).difference(needed)

    async def from_the_others() -> Answers[Facts]:
        return await gather(context, (await context.nodes.fetch_states(others)).replies, query)

    answers, optional = await together([gather(context, needed, query), from_the_others()])
    return Answers(answers.replies | optional.replies, answers.failures)


def _job_groups(release: Release) -> list[Group]:
    return release.job.groups if release.job else []


def _pinned(release: Release, facts: Mapping[str, Facts]) -> Release:
    def pins(placed: PlacedWorkload) -> dict[str, object]:
        present = [(rank, node, facts[node]) for rank, node in enumerate(placed.node_names) if node in facts]
        return {"pins": {node: pin_of(needs_of(placed, rank, own.login), own) for rank, node, own in present}}

    used = nodes_of([*release.groups(), *_job_groups(release)])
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
