"""Step one of a launch: pin what was read from files and check everything, while the old workloads still serve."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparkctl.checks import run_checks
from sparkctl.checks.input import CheckInput, Finding
from sparkctl.cluster import secrets
from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import FactsQuery, gather
from sparkctl.cluster.node_settings import guard_settings
from sparkctl.cluster.plugs import daemons_node, plugged, proof_of
from sparkctl.cluster.rejected import rejected_builds
from sparkctl.control.proposal import Proposal
from sparkctl.control.steps import concessions
from sparkctl.control.steps.inspection import inspections, last_known_good, last_ready, with_trials
from sparkctl.control.steps.memory_release import still_due
from sparkctl.control.steps.pin import pinned
from sparkctl.errors import ConfigError
from sparkctl.plan.release import Group, PlacedWorkload, Release, nodes_of
from sparkctl.policy.switch import Switch, displaced_services, plan_switch, to_unload, unrecorded
from sparkctl.remote.fleet import Answers
from sparkctl.store.records import Launch, Options
from sparkctl.store.wanted import Wanted
from sparkctl.tasks import together
from sparkctl.wire.facts import Facts

MAX_TRIES = 3


@dataclass(frozen=True)
class Admission:
    proposal: Proposal
    """With its releases pinned, and with what had to give way."""
    wanted: Wanted
    switch: Switch
    inputs: CheckInput
    findings: list[Finding]
    notes: list[str]

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "fail"]


async def admit(
    context: Context, proposal: Proposal, options: Options, *, preflight: bool = False
) -> Admission:
    """Pin a proposal's releases and run the checks.

    `preflight` also checks nodes where nothing starts, wakes idle GPUs and tries containers afresh. A launch
    reads the clocks once the engine has woken the GPUs, and trusts a container that went well before.
    """
    proposal = _with_secrets(proposal)
    answers = await _gather(context, proposal, preflight, everywhere=preflight or options.take_over)
    fresh = {key: pinned(one, answers.replies, proposal.pinned) for key, one in proposal.fresh.items()}
    proposal = concessions.keep_unseen_base(
        context, dataclasses.replace(proposal, fresh=fresh), answers.replies
    )
    admission = await _check(context, proposal, options, answers, preflight)
    for concede in (concessions.displace_added, *([] if preflight else [concessions.leave_out_others])):
        starting, failures = admission.switch.start, admission.failures
        if failures and (smaller := concede(context, admission.proposal, starting, failures)):
            admission = await _check(context, smaller, options, answers, preflight)
    return admission


async def check_read_only(context: Context, proposal: Proposal) -> Admission:
    """Run the checks for `preflight`. If a rank ends meanwhile they run again, as it would look like a stranger."""
    for _ in range(MAX_TRIES):
        before = {launch.id for launch in context.store.live_launches()}
        admission = await admit(context, proposal, Options(revert=False), preflight=True)
        if before <= {launch.id for launch in context.store.live_launches()}:
            break
    return admission


def _with_secrets(proposal: Proposal) -> Proposal:
    def digest(placed: PlacedWorkload) -> dict[str, object]:
        try:
            return {} if placed.name in proposal.pinned else {"secrets_digest": secrets.digest(placed)}
        except ConfigError:
            if placed.in_base and placed.secrets_digest:  # it may run on as it is
                return {}
            raise

    return dataclasses.replace(
        proposal, fresh={key: one.changed(digest) for key, one in proposal.fresh.items()}
    )


def _subject(proposal: Proposal, wanted: Wanted) -> Release:
    return next((wanted.releases[key] for key in proposal.own if key in wanted.releases), Release(profile=""))


def _own_groups(context: Context, proposal: Proposal, wanted: Wanted) -> list[Group]:
    scope = proposal.scope(context)
    groups = [
        group for key in proposal.own for group in wanted.groups_of(key) if group.workload.name in scope
    ]
    return [*groups, *proposal.job_groups(wanted)]


async def _gather(
    context: Context, proposal: Proposal, preflight: bool, *, everywhere: bool
) -> Answers[Facts]:
    """Read the nodes' facts. Those that only other layers need, or that only have something to stop, may be silent."""
    before, after, scope = context.goals.wanted, proposal.wanted(context), proposal.scope(context)
    fresh = [group for release in proposal.fresh.values() for group in release.groups()]
    fresh = [
        *(one for one in fresh if one.workload.name not in proposal.pinned),
        *proposal.job_groups(after),
    ]
    stored = [
        group for group in (*before.groups, *after.groups) if group not in fresh or group in before.groups
    ]
    services = [*after.services, *displaced_services(before, after)]
    inspect = inspections(context, _subject(proposal, after), open_context=preflight)
    query = FactsQuery(fresh, stored, services, inspect)
    needed = list(context.nodes) if everywhere else nodes_of(_own_groups(context, proposal, after))
    changed = (one for one in (*before.groups, *after.groups, *services) if one.workload.name in scope)
    others = set(nodes_of([*fresh, *changed])).intersection(context.nodes).difference(needed)

    async def from_the_others() -> Answers[Facts]:
        states = await context.nodes.fetch_states(others)
        answers = await gather(context, states.replies, query)
        return Answers(answers.replies, states.failures | answers.failures)

    answers, optional = await together([gather(context, needed, query), from_the_others()])
    return Answers(answers.replies | optional.replies, optional.failures | answers.failures)


class _Work(NamedTuple):
    """What a proposal comes to on the nodes, as they were just seen."""

    switch: Switch
    own: list[Group]
    starting: list[Group]
    """With the job's groups."""
    services: list[Group]
    """The owner's services that have to give way."""


def _work(context: Context, proposal: Proposal, options: Options, facts: Mapping[str, Facts]) -> _Work:
    wanted, scope = proposal.wanted(context), proposal.scope(context)
    own, switch = _own_groups(context, proposal, wanted), _switch(context, proposal, options, facts)
    switch.start = [group for group in switch.start if group in own or facts.keys() >= set(group.nodes)]
    starting = [*switch.start, *proposal.job_groups(wanted)]
    services = [
        one
        for one in displaced_services(context.goals.wanted, wanted)
        if one.nodes[0] in facts and (one.workload.name in scope or one.nodes[0] in nodes_of(starting))
    ]
    return _Work(switch, own, starting, services)


async def _check(
    context: Context, proposal: Proposal, options: Options, answers: Answers[Facts], preflight: bool
) -> Admission:
    wanted, work = proposal.wanted(context), _work(context, proposal, options, answers.replies)
    checked = set(
        context.nodes if preflight or options.take_over else nodes_of([*work.starting, *work.services])
    )
    silent = [node for node in nodes_of(work.own) if node in answers.failures and node not in checked]
    # An `up` with nothing else to do has only failed to see what it was asked for.
    if proposal.fresh and not work.switch.stop and not any(group in work.own for group in work.starting):
        seen = {node: answers.replies[node] for node in nodes_of(work.own) if node in answers.replies}
        taken = [node for node, facts in seen.items() if context.nodes.has_other_controller(facts)]
        checked, silent = checked.union(silent, taken), []
    inputs = _inputs(context, proposal, options, work, answers, checked)
    new = [group.workload for group in (wanted.groups if preflight else work.switch.start)]
    rejected = rejected_builds(context, [placed for placed in new if not inputs.is_pinned(placed)])
    inputs = dataclasses.replace(inputs, rejected=rejected)
    inputs = _with_plugs(context, inputs) if preflight else inputs
    inputs = await with_trials(context, _subject(proposal, wanted), inputs, options.skip, afresh=preflight)
    notes = [f"{node} does not answer, so what it runs is left as it is" for node in silent]
    notes += [
        f"{name} is not started or changed now, because {why}" for name, why in proposal.left_out.items()
    ]
    return Admission(proposal, wanted, work.switch, inputs, run_checks(inputs, options.skip), notes)


def _inputs(
    context: Context,
    proposal: Proposal,
    options: Options,
    work: _Work,
    answers: Answers[Facts],
    checked: set[str],
) -> CheckInput:
    wanted, leaving = proposal.wanted(context), [launch for launch, _ in work.switch.stop]
    names = {group.name for group in work.starting}
    alive = {group.name for group, _ in work.switch.keep} | context.store.serving_by_group().keys()
    present = [group for group in wanted.groups if group.name in names or group.name in alive]
    way_back = _way_back(context, leaving) if names and proposal.fresh and options.revert else []
    stored = {name for name, key in wanted.layer_of.items() if key not in proposal.fresh}
    profile = _subject(proposal, wanted).profile
    return CheckInput(
        cluster_id=context.store.cluster_id,
        generation=context.store.generation,
        nodes=[one.node for name, one in context.nodes.items() if name in checked],
        facts=answers.replies,
        unreachable=answers.failures,
        groups=[group for group in (*present, *proposal.job_groups(wanted)) if checked & set(group.nodes)],
        running=frozenset(group.name for group in present if group.name not in names),
        leaving=frozenset(place.id for launch in leaving for place in launch.places)
        | {group.workload.service.key for group in work.services if group.workload.service},
        leaving_ports=_ports_given_up(context, leaving, wanted.groups, work.services),
        unloading=frozenset(
            one.places[0].id for _, one in to_unload(work.switch.start, _serving(context, present))
        ),
        services=[group for group in wanted.services if checked & set(group.nodes)],
        displaced=work.services,
        pinned=not proposal.fresh,
        stored=proposal.pinned | stored,
        unreadable_secrets=secrets.unreadable(group.workload for group in work.starting),
        fallback=way_back,
        fallback_secrets=secrets.unreadable(group.workload for group in way_back),
        take_over=options.take_over,
        profile=profile,
        min_free=context.config.current.kernel_min_free,
        known_good=last_known_good(context, profile),
        last_ready=last_ready(context),
        guards={name: guard_settings(context, client, wanted) for name, client in context.nodes.items()},
        memory_due=still_due(context),
    )


def _with_plugs(context: Context, inputs: CheckInput) -> CheckInput:
    cluster = context.config.current
    return dataclasses.replace(
        inputs,
        plugs={name: "proven" if proof_of(context, name) else "unproven" for name in plugged(context)},
        power_warnings=cluster.power.warnings,
        witness=(daemons_node(context), cluster.witness.node) if cluster.witness else None,
    )


def _way_back(context: Context, leaving: Sequence[Launch]) -> list[Group]:
    stopped = {launch.group for launch in leaving if not context.store.budget(launch.group).halted}
    return [group for group in context.goals.wanted_groups() if group.name in stopped]


def _serving(context: Context, groups: Sequence[Group]) -> list[tuple[Group, Launch]]:
    serving = {(launch.group, launch.identity): launch for launch in context.store.serving()}
    return [(group, launch) for group in groups if (launch := serving.get((group.name, group.identity)))]


def _switch(context: Context, proposal: Proposal, options: Options, facts: Mapping[str, Facts]) -> Switch:
    wanted, launches = proposal.wanted(context), context.store.live_launches()
    seen = {
        node: own.ranks if options.take_over else context.nodes.own_ranks(own.ranks)
        for node, own in facts.items()
    }
    options = dataclasses.replace(options, only=tuple(proposal.scope(context)), replace=proposal.replace)
    launches += unrecorded(wanted.groups, context.goals.wanted.jobs, launches, seen)
    return plan_switch(
        wanted.groups, launches, seen, options, nodes_of(proposal.job_groups(wanted)), wanted.gave_way
    )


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
