"""What each command asks for, turned into an operation that has passed its checks."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from sparkctl.checks import CHECKS, NEVER_SKIPPED, require_known, run_checks
from sparkctl.checks.input import Finding
from sparkctl.checks.pressure import check_pressure
from sparkctl.cluster.context import Context
from sparkctl.cluster.profiles import last_profile, read_profile
from sparkctl.control.progress import ProgressKind
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.admit import Admission, admit, what_serves
from sparkctl.control.steps.memory_release import empty_pools
from sparkctl.control.steps.mods import apply_mods
from sparkctl.control.steps.pin import keep_builds
from sparkctl.errors import ConfigError, Refused, suggest
from sparkctl.event_kinds import EventKind
from sparkctl.plan.diff import host_differences
from sparkctl.plan.hosts import host_of
from sparkctl.plan.release import Group, Release, nodes_of
from sparkctl.policy.items import split_job
from sparkctl.policy.memory import pooled
from sparkctl.policy.releases import rollback_target
from sparkctl.store.records import DesiredState, JobItem, Launch, Lease, Mark, Options


@dataclass(frozen=True)
class OperationPlan:
    headline: str
    target: DesiredState | None
    fallback: DesiredState | None
    lease: Lease | None = None
    kept: Sequence[tuple[Group, Launch]] = ()
    items: Sequence[JobItem] = ()


def check_skips(options: Options) -> None:
    for name in options.skip:
        if name in NEVER_SKIPPED:
            raise ConfigError(f"--skip {name}: this check cannot be skipped")
    require_known("--skip", options.skip)


async def up(
    run: RunningOperation, profile: str | None, settings: list[str], seconds: float | None, idle: float | None
) -> OperationPlan:
    leased = seconds is not None or idle is not None
    release, notes = read_profile(run.context, profile, settings, trial=leased)
    watched = _watched_for_idleness(run.context, release) if idle is not None else ()
    target, admission = await _admit_fresh(run, release, notes)
    lease, earlier = None, run.context.store.lease
    if leased:
        back_to = earlier.back_to if earlier else _afterwards(run.context, target)
        lease = Lease(back_to, seconds, idle, watched)
    headline = f"up {release.profile} (release {target.release})"
    return OperationPlan(headline, target, admission.fallback, lease, admission.switch.keep)


async def run_job(
    run: RunningOperation, profile: str, settings: list[str], command: list[str], lines: list[str] | None
) -> OperationPlan:
    release, notes = read_profile(run.context, profile, settings, command=command, trial=True)
    assert release.job is not None
    items = split_job(release.job.settings, release.job.node_names, lines)
    target, _ = await _admit_fresh(run, release, notes)
    headline = f"run {release.profile}, {len(items)} item(s)"
    return OperationPlan(headline, target, _afterwards(run.context, target), items=items)


async def restart(run: RunningOperation, workload: str | None) -> OperationPlan:
    context = run.context
    wanted = _wanted(context, "restart")
    release = context.store.release(wanted.release)
    names = _named(release, workload)
    all_down = set(wanted.down) >= set(names)
    target = dataclasses.replace(wanted, down=tuple(n for n in wanted.down if n not in names or not all_down))
    old = tuple(launch.id for launch in context.store.live_launches() if launch.workload in names)
    run.options = dataclasses.replace(run.options, replace=old, only=tuple(names))
    headline = f"restart {workload or release.profile}"
    admission = await _admit_stored(run, target, headline)
    return OperationPlan(headline, target, admission.fallback, context.store.lease)


async def rollback(run: RunningOperation, number: int | None) -> OperationPlan:
    store = run.context.store
    wanted, entries = _wanted(run.context, "roll back"), store.releases.entries()
    if number is None:
        if (entry := rollback_target(entries, wanted.release)) is None:
            raise Refused("there is no other known-good release; name one from `sparkctl releases`")
        number = entry.id
    release = run.context.goals.named_release(number)
    if number == wanted.release:
        raise Refused(f"release {number} is the wanted one already; `sparkctl restart` launches it again")
    if release.job:
        raise Refused(f"release {number} was a job, which only `sparkctl run` starts")
    headline = f"roll back to {release.profile} (release {number})"
    # What an unattended one goes past is not the owner's choice, so later recoveries still report it.
    target = DesiredState(number, skip=() if run.automatic else run.options.skip)
    admission = await _admit_stored(run, target, headline)
    now = {node: host_of(facts) for node, facts in admission.inputs.facts.items()}
    for change in host_differences(release.hosts, now):
        run.record(EventKind.WARNING, str(change))
    return OperationPlan(headline, target, admission.fallback, kept=admission.switch.keep)


async def end_lease(run: RunningOperation, lease: Lease, why: str) -> OperationPlan:
    profile = run.context.goals.profile_up(lease.back_to)
    headline = f"go back to {profile}" if profile else f"take {last_profile(run.context)} down"
    admission = await _admit_stored(run, lease.back_to, headline)
    return OperationPlan(f"{headline}: {why}", lease.back_to, admission.fallback)


async def down(
    run: RunningOperation, workload: str | None, everything: bool | None, burst: bool | None
) -> OperationPlan:
    context = run.context
    if problem := context.config.read_or_last_valid():
        run.report(EventKind.WARNING, problem)
    await _refuse_for_another_controller(context)
    if (wanted := context.store.wanted) is None:
        if workload:
            raise ConfigError(f'there is no workload "{workload}", since no profile is up')
        if burst:
            raise Refused("no profile is up, so there is no burst workload to stop")
        return OperationPlan("down", None, None)
    release = context.store.release(wanted.release)
    names = [placed.name for placed in release.everything] if everything else _named(release, workload)
    if burst:
        bursts = (placed.name for placed in release.workloads if placed.settings.class_ == "burst")
        names = [name for name in bursts if name in names]
    target = dataclasses.replace(wanted, down=tuple(dict.fromkeys([*wanted.down, *names])))
    # What an exclusive workload had displaced comes back when it ends.
    before = {group.name for group in context.goals.groups(wanted)}
    returning = tuple(one.workload.name for one in context.goals.groups(target) if one.name not in before)
    run.options = dataclasses.replace(run.options, only=returning)
    what = "the burst workloads" if burst else workload or last_profile(context)
    return OperationPlan(f"down {what}", target, wanted)


async def _refuse_for_another_controller(context: Context) -> None:
    nodes = [node for launch in context.store.live_launches() for node in launch.nodes]
    asked = context.nodes.reachable(nodes) if nodes else context.nodes
    for node, state in (await context.nodes.fetch_states(asked)).replies.items():
        if context.nodes.has_other_controller(state) and any(rank.running for rank in state.ranks):
            raise Refused(
                f"{node} takes its orders from another sparkctl, or from a state database that is gone; "
                "stop it from there, or adopt what it runs with `sparkctl up PROFILE --take-over`"
            )


def _wanted(context: Context, action: str) -> DesiredState:
    context.config.read_or_last_valid()
    if (wanted := context.store.wanted) is None:
        raise Refused(f"nothing has been up yet, so there is nothing to {action}; run `sparkctl up PROFILE`")
    return wanted


def _named(release: Release, workload: str | None) -> list[str]:
    names = [placed.name for placed in release.workloads]
    if workload and workload not in names:
        raise ConfigError(f'{release.profile} has no workload "{workload}"; {suggest(workload, names)}')
    return [workload] if workload else list(release.own_names)


def _afterwards(context: Context, target: DesiredState) -> DesiredState:
    """Return the state that follows a lease or a job: what serves now, or else the last profile, stopped."""
    last = (context.store.wanted or target).release
    return what_serves(context) or DesiredState(last, context.store.release(last).own_names)


def _watched_for_idleness(context: Context, release: Release) -> tuple[str, ...]:
    """Name the groups that the lease adds. The model that ran before it may be busy for ever."""
    lease = context.store.lease
    staying = {group.name for group in context.goals.groups(lease.back_to if lease else what_serves(context))}
    own = [group for group in release.groups() if not group.workload.in_base]
    new = [group for group in own if group.name not in staying] or own
    if not (watched := tuple(group.name for group in new if group.workload.engine.load_path)):
        raise ConfigError(f"--until-idle: nothing that {release.profile} starts can say whether it is in use")
    return watched


async def _admit_fresh(
    run: RunningOperation, release: Release, notes: Sequence[str]
) -> tuple[DesiredState, Admission]:
    check_skips(run.options)
    for note in notes:
        run.report(EventKind.WARNING, note)
    admission = await _with_pools_emptied(run, await admit(run.context, release, run.options))
    _refuse_or_report(run, admission, f"start {release.profile}")
    await keep_builds(run.context, admission)
    number = run.context.store.releases.add(await apply_mods(run, admission.release))
    if run.context.store.releases.entry(number).mark is Mark.BAD:
        message = f"this is release {number} again, which is marked bad; `sparkctl rollback` leaves it"
        run.record(EventKind.WARNING, message)
    return DesiredState(number, skip=run.options.skip), admission


async def _admit_stored(run: RunningOperation, goal: DesiredState, action: str) -> Admission:
    check_skips(run.options)
    for node in nodes_of(run.context.goals.groups(goal)):
        if node not in run.context.nodes:
            raise Refused(f"cannot {action}: {node} is no longer in cluster.yaml")
    admission = await admit(run.context, run.context.store.release(goal.release), run.options, stored=goal)
    admission = await _with_pools_emptied(run, admission)
    _refuse_or_report(run, admission, action)
    return admission


async def _with_pools_emptied(run: RunningOperation, admission: Admission) -> Admission:
    """Empty the drivers' pools, and check the memory again. The first check only assumed that this would work."""
    inputs = admission.inputs
    starting = nodes_of(inputs.starting)
    with_root = {node: facts for node, facts, system in inputs.inspected() if system.root}
    trusted = {node: facts for node, facts in with_root.items() if node in starting and pooled(facts)}
    if admission.failures or not trusted or "memory" in run.options.skip:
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


def _refuse_or_report(run: RunningOperation, admission: Admission, action: str) -> None:
    if failures := admission.failures:
        message = f"cannot {action}: {failures[0].message}"
        run.context.events.record_once(EventKind.REFUSED, message, node=failures[0].node)
        raise Refused("\n  ".join([f"cannot {action}, and nothing was changed:", *map(str, failures)]))
    for finding in admission.findings:
        if finding.level == "warn":
            message = "; ".join(filter(None, [finding.message, finding.remedy]))
            run.record(EventKind.WARNING, message, node=finding.node)
        elif finding.check == "memory" and finding.level == "ok":
            run.report(ProgressKind.ADMISSION, finding.message, node=finding.node)
        # The clock is never known at rest, and is read again once the engine runs.
        elif finding.level == "unknown" and finding.check != "gpu-clock":
            run.report(EventKind.WARNING, f"{finding.check} is unknown: {finding.message}", node=finding.node)
