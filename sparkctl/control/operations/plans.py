"""Turns a request into a proposal, and a proposal into a plan that has passed its checks."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sparkctl.api import requests
from sparkctl.checks import CHECKS, NEVER_SKIPPED, require_known, run_checks
from sparkctl.checks.input import Finding
from sparkctl.checks.pressure import check_pressure
from sparkctl.cluster.context import Context
from sparkctl.cluster.gateway_table import short_holds
from sparkctl.cluster.other_controller import taken_by_another
from sparkctl.control.operations import jobs, returning, starting, stopping
from sparkctl.control.progress import ProgressKind
from sparkctl.control.proposal import UNSTORED, Proposal
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.admit import Admission, admit
from sparkctl.control.steps.fallbacks import pin_fallbacks
from sparkctl.control.steps.memory_release import empty_pools
from sparkctl.control.steps.mods import apply_mods
from sparkctl.control.steps.pin import keep_builds
from sparkctl.errors import ConfigError, Refused
from sparkctl.event_kinds import EventKind
from sparkctl.plan.diff import host_differences
from sparkctl.plan.hosts import host_of
from sparkctl.plan.release import Group, nodes_of
from sparkctl.policy.memory import pooled
from sparkctl.store.records import PROFILE, Launch, Layer, LayerKind, Mark, OperationKind, Options
from sparkctl.wording import listed


@dataclass(frozen=True)
class Plan:
    proposal: Proposal
    """With every release stored."""
    kept: Sequence[tuple[Group, Launch]] = ()
    nodes: Sequence[str] = ()
    """Those on which the checks found something to start or stop."""
    workloads: Collection[str] = ()


def options_of(request: requests.Change) -> Options:
    given = {
        one.name: getattr(request, one.name)
        for one in dataclasses.fields(Options)
        if hasattr(request, one.name)
    }
    options = Options(**given)
    for name in options.skip:
        if name in NEVER_SKIPPED:
            raise ConfigError(f"--skip {name}: this check cannot be skipped")
    require_known("--skip", options.skip)
    return options


async def propose(context: Context, request: requests.Change, operation: int = 0) -> Proposal:
    return _still_displacing(context, await _propose(context, request, operation))


def _still_displacing(context: Context, proposal: Proposal) -> Proposal:
    """Keep a displaced workload stopped while the one that displaced it runs, even if memory is free just now."""
    before, layer = context.goals.wanted, proposal.layers.get(PROFILE)
    if layer is None or PROFILE not in proposal.own or PROFILE not in before.layers:
        return proposal
    running = {(group.name, group.identity) for group in before.groups_of(PROFILE)}
    staying = nodes_of(
        one for one in proposal.wanted(context).groups_of(PROFILE) if (one.name, one.identity) in running
    )
    away = (
        before.displaced[name][0] for name in before.layers[PROFILE].displaces if name in before.displaced
    )
    names = [group.name for group in away if set(group.nodes) & set(staying)]
    return proposal.with_layer(
        PROFILE, dataclasses.replace(layer, displaces=tuple(dict.fromkeys([*layer.displaces, *names])))
    )


async def _propose(context: Context, request: requests.Change, operation: int) -> Proposal:
    match request:
        case requests.Up():
            return await starting.up(context, request)
        case requests.Run():
            return await jobs.run_job(context, request, operation)
        case requests.Down():
            return stopping.down(context, request)
        case requests.Restart():
            return returning.restart(context, request)
        case requests.Rollback():
            return returning.rollback(context, request)
        case requests.Back():
            return returning.back(context, request)
    raise TypeError(request)


def require_possible(context: Context, proposal: Proposal) -> None:
    """Refuse what no node need be asked about."""
    wanted = proposal.wanted(context)
    for node in nodes_of(group for key in proposal.own for group in wanted.groups_of(key)):
        if node not in context.nodes:
            raise Refused(
                f"cannot {proposal.action}: {node} is no longer in cluster.yaml; "
                "put it back, or launch the profile's file with `sparkctl up`"
            )
    if proposal.own and proposal.own[0].startswith(LayerKind.ADDED) and proposal.layers.get(proposal.own[0]):
        starting.require_room(context, proposal)


async def check(run: RunningOperation, proposal: Proposal) -> Plan:
    context = run.context
    for note in proposal.notes:
        run.report(EventKind.WARNING, note)
    if run.kind is OperationKind.DOWN:
        await _refuse_for_another_controller(context)
        return Plan(proposal)
    require_possible(context, proposal)
    admission = await _with_pools_emptied(run, await admit(context, proposal, run.options))
    _refuse_or_report(run, admission)
    if run.kind is OperationKind.ROLLBACK:
        now = {node: host_of(facts) for node, facts in admission.inputs.facts.items()}
        for change in host_differences(admission.wanted.releases[proposal.own[0]].hosts, now):
            run.record(EventKind.WARNING, str(change))
    switch, own = admission.switch, admission.proposal.own
    for name, warning in short_holds(context, switch.start if switch.stop else ()):
        run.report(EventKind.WARNING, warning, workload=name)
    kept = [pair for pair in switch.keep if admission.wanted.layer_of[pair[0].workload.name] in own]
    nodes = [*nodes_of(switch.start), *(node for launch, _ in switch.stop for node in launch.nodes)]
    names = {group.workload.name for group in switch.start} | {launch.workload for launch, _ in switch.stop}
    if run.options.take_over:
        nodes, names = list(context.nodes), admission.proposal.scope(context)
    return Plan(await _store_releases(run, admission), kept, nodes, names)


async def _store_releases(run: RunningOperation, admission: Admission) -> Proposal:
    context, proposal, numbers = run.context, admission.proposal, {}
    releases = context.store.releases
    for key, release in proposal.fresh.items():
        as_stored = proposal.pinned | proposal.left_out.keys()
        await keep_builds(context, release, admission.inputs.facts, as_stored)
        numbers[key] = releases.add(await apply_mods(run, release, admission.inputs.facts, as_stored))
    for key in numbers:
        is_news = key in proposal.own or numbers[key] != getattr(
            context.store.layers.get(key), "release", None
        )
        if is_news and releases.entry(numbers[key]).mark is Mark.BAD:
            message = (
                f"this is release {numbers[key]} again, which is marked bad; "
                "`sparkctl rollback` returns to a known-good one"
            )
            run.record(EventKind.WARNING, message)
        if key == PROFILE:
            await pin_fallbacks(run, numbers[key], proposal.fresh[key].fallback)
    layers = {key: _numbered(layer, numbers.get(key)) for key, layer in proposal.layers.items()}
    headline = proposal.headline
    if run.kind is OperationKind.UP and (key := proposal.own[0]) in numbers:
        headline = (
            f"up {proposal.fresh[key].profile}{'' if key == PROFILE else ' --add'} (release {numbers[key]})"
        )
    return dataclasses.replace(proposal, layers=layers, fresh={}, headline=headline)


def _numbered(layer: Layer | None, number: int | None) -> Layer | None:
    if layer is None or number is None:
        return layer
    lease = layer.lease
    if lease and lease.back_to and lease.back_to.release == UNSTORED:
        lease = dataclasses.replace(lease, back_to=dataclasses.replace(lease.back_to, release=number))
    return dataclasses.replace(layer, release=number, lease=lease)


async def _refuse_for_another_controller(context: Context) -> None:
    nodes = [node for launch in context.store.live_launches() for node in launch.nodes]
    asked = context.nodes.reachable(nodes) if nodes else context.nodes
    for node, state in (await context.nodes.fetch_states(asked)).replies.items():
        if context.nodes.has_other_controller(state) and any(rank.running for rank in state.ranks):
            raise Refused(taken_by_another(context, {node: state}, "down"))


async def _with_pools_emptied(run: RunningOperation, admission: Admission) -> Admission:
    """Empty the drivers' pools, and check the memory again. The first check only assumed that this would work."""
    inputs = admission.inputs
    starting = nodes_of(inputs.starting)
    with_root = {node: facts for node, facts, system in inputs.inspected() if system.root}
    trusted = {node: facts for node, facts in with_root.items() if node in starting and pooled(facts)}
    # A node obeys no order to drop its caches before it has been taken over, and the launch then checks again.
    if admission.failures or not trusted or "memory" in run.options.skip or run.options.take_over:
        return admission
    await empty_pools(run, trusted)
    facts = dict(inputs.facts)
    for node, state in (await run.context.nodes.fetch_states(trusted)).replies.items():
        # Without its `system`, what is still missing is no longer counted on.
        facts[node] = dataclasses.replace(facts[node], memory=state.memory, system=None)
    again = run_checks(dataclasses.replace(inputs, facts=facts), CHECKS.keys() - {"memory"})
    again += [Finding("memory", *result) for result in check_pressure(inputs) if result.node in trusted]
    others = [one for one in admission.findings if one.check != "memory"]
    return dataclasses.replace(admission, findings=others + again)


def _refuse_or_report(run: RunningOperation, admission: Admission) -> None:
    action = admission.proposal.action
    if failures := admission.failures:
        message = f"cannot {action}: {failures[0].message}"
        run.context.events.record_once(EventKind.REFUSED, message, node=failures[0].node)
        raise Refused("\n  ".join([f"cannot {action}, and nothing was changed:", *map(str, failures)]))
    for note in admission.notes:
        run.record(EventKind.WARNING, note)
    for finding in admission.findings:
        if finding.level == "warn":
            message = "; ".join(filter(None, [finding.message, finding.remedy]))
            run.record(EventKind.WARNING, message, node=finding.node)
        elif finding.check == "memory" and finding.level == "ok":
            run.report_routine(ProgressKind.ADMISSION, finding.message, node=finding.node)
        # The clock is never known at rest, and is read again once the engine runs.
        elif finding.level == "unknown" and finding.check != "gpu-clock":
            run.report(
                EventKind.WARNING,
                f"the {finding.check} check could not run: {finding.message}",
                node=finding.node,
            )
    if nodes := nodes_of(admission.inputs.starting):
        run.report(ProgressKind.CHECKED, f"the checks passed on {listed(nodes)}")
