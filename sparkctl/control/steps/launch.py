"""Launches one group: steps three to six, again and again while another attempt can help."""

from collections.abc import Mapping
from dataclasses import replace

from tenacity import AsyncRetrying, retry_if_exception

from sparkctl.cluster.facts import FactsQuery, gather
from sparkctl.control.progress import ProgressKind
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.caches import open_caches
from sparkctl.control.steps.post_start import check_after_start
from sparkctl.control.steps.prepare import prepare
from sparkctl.control.steps.startup import Startup
from sparkctl.control.steps.stop import stop
from sparkctl.engines.signatures import Cure
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.caches import COMPILING_ENGINES
from sparkctl.plan.ranks import RankPlan, fabric_of, plan_group
from sparkctl.plan.release import Group
from sparkctl.policy.causes import Failure
from sparkctl.policy.diagnosis import Attempts, diagnose
from sparkctl.policy.start_times import loader_advice
from sparkctl.remote.errors import Unreachable
from sparkctl.roce.rails import Rail
from sparkctl.store.records import Launch, LaunchPhase, Probe, RankLocation
from sparkctl.tasks import together
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Ping
from sparkctl.wire.system import Inspect


class LaunchFailed(SparkctlError):
    def __init__(self, group: Group, report: str, *, may_retry: bool = False, is_final: bool = True) -> None:
        """The failure is not final when a node was at fault, since supervision can wait for the node."""
        super().__init__(f"cannot start {group.name}: {report}")
        self.may_retry, self.is_final = may_retry, is_final


async def launch_group(
    run: RunningOperation, release: int, group: Group, found: Launch | None = None
) -> None:
    """Launch a group, with retries. `found` is an attempt whose ranks are running already."""
    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, LaunchFailed) and error.may_retry),
        stop=lambda _: not _attempts_left(run, release, group),
        reraise=True,
    )
    if found is None and not _attempts_left(run, release, group):
        raise LaunchFailed(group, _failed_attempts(run, release, group)[-1].failure or "")
    async for attempt in retrying:
        with attempt:
            running, found = found, None
            await _attempt(run, release, group, running)


def _failed_attempts(run: RunningOperation, release: int, group: Group) -> list[Launch]:
    """Read the failed attempts from the store, so that a restart of the daemon grants no new ones."""
    ours = (run.operation, release, group.name)
    launches = run.context.store.launches()
    return [one for one in launches if one.failure and (one.operation, one.release, one.group) == ours]


def _attempts_left(run: RunningOperation, release: int, group: Group) -> bool:
    return len(_failed_attempts(run, release, group)) < group.workload.settings.launch_attempts


async def _attempt(run: RunningOperation, release: int, group: Group, launch: Launch | None) -> None:
    plans = None
    if launch is None:
        placed = group.workload
        launch = run.context.store.save(
            Launch(group.name, placed.name, placed.identity, release, run.operation)
        )
        try:
            plans = await _plan(run, release, group, launch, await prepare(run, group))
        except SparkctlError as error:
            _record_failure(run, launch, str(error), LaunchPhase.OVER)
            is_final = not run.may_wait and not isinstance(error, Unreachable)
            raise LaunchFailed(group, str(error), is_final=is_final) from error
    startup = Startup(run, group, launch, is_found=plans is None)
    if outlook := plans and startup.clock.outlook():
        run.report(ProgressKind.ESTIMATE, outlook, workload=group.name)
    if failure := await startup.go(plans):
        raise await _give_up_attempt(run, release, group, launch, startup, failure)
    startup.clock.keep()
    await check_after_start(run, group, launch, startup.logs)
    if advice := loader_advice(group.workload, startup.clock.phases(), startup.head.load_seconds):
        run.record(EventKind.ADVICE, advice, workload=group.name)


async def _plan(
    run: RunningOperation, release: int, group: Group, launch: Launch, facts: Mapping[str, Facts]
) -> list[RankPlan]:
    plans = plan_group(group, facts, run.context.store.cluster_id, launch.id)
    await open_caches(run, group, launch, plans, _failed_attempts(run, release, group))
    launch.places = tuple(RankLocation(plan.spec.labels.rank, plan.node, plan.spec.id) for plan in plans)
    launch.started = run.context.now()
    launch.from_kept_copy = any(plan.from_kept_copy for plan in plans)
    note_probe(group, launch, plans[0])
    if len(plans) > 1:
        fabric = fabric_of(group.workload, facts)
        launch.rails = fabric.rails_per_peer
        for link in fabric.links:
            run.record(EventKind.ROCE, link.describe(), node=link.node, workload=group.name)
    run.changed_something = True
    run.context.store.save(launch)
    run.record(
        EventKind.STARTING,
        f"starting generation {launch.id} on {', '.join(group.nodes)}",
        workload=group.name,
    )
    return plans


def note_probe(group: Group, launch: Launch, head: RankPlan) -> None:
    port = group.workload.port
    launch.probe = Probe(head.address, port, head.key) if port else None


def _record_failure(run: RunningOperation, launch: Launch, report: str, phase: LaunchPhase) -> None:
    launch.failure, launch.phase = report, phase
    run.context.store.save(launch)


async def _give_up_attempt(
    run: RunningOperation, release: int, group: Group, launch: Launch, startup: Startup, failure: Failure
) -> LaunchFailed:
    """Step six: find out why the attempt failed, keep its logs, and stop its ranks."""
    earlier = _failed_attempts(run, release, group)
    _record_failure(run, launch, f"rank {failure.rank} {failure.what}", LaunchPhase.STOPPING)
    await startup.catch_up()
    # What a rank raises because it is being stopped is no cause.
    raised = [tuple(log.errors) for log in startup.logs]
    pending = await stop(run, launch)
    await startup.catch_up()
    summaries = [
        replace(log.summary(), errors=errors) for log, errors in zip(startup.logs, raised, strict=True)
    ]
    with_kernel_log = FactsQuery(inspect=dict.fromkeys(launch.nodes, Inspect()))
    facts = (await gather(run.context, () if pending else launch.nodes, with_kernel_log)).replies
    attempts = Attempts(
        [attempt.signature or "" for attempt in earlier],
        [attempt.fingerprint or "" for attempt in earlier],
        kept_cache=group.workload.engine.name in COMPILING_ENGINES and not launch.cold,
        rendezvous_port=group.workload.rendezvous_port if summaries[1:] else None,
    )
    diagnosis = diagnose(failure, summaries, facts, attempts)
    launch.signature, launch.fingerprint = diagnosis.signature.name, diagnosis.fingerprint
    launch.cure, launch.stalled = diagnosis.cure and diagnosis.cure.name, failure.stalled or failure.timed_out
    _record_failure(run, launch, diagnosis.summary, launch.phase)
    run.stage(launch.workload, diagnosis.log.rank, diagnosis.log.node, "failed")

    count, allowed = len(earlier) + 1, group.workload.settings.launch_attempts
    outcome = f"attempt {count} of {allowed} failed: {diagnosis.summary}"
    if diagnosis.cure is None or pending or count >= allowed:
        outcome += "; another would not help" if diagnosis.cure is None and count < allowed else ""
        run.record(EventKind.FAILED, outcome, node=diagnosis.log.node, workload=group.name)
        return LaunchFailed(
            group, "\n  ".join([diagnosis.report(), *pending]), is_final=not (pending or failure.unreachable)
        )
    run.record(
        EventKind.RETRY, f"{outcome}; {diagnosis.cure.value}", node=diagnosis.log.node, workload=group.name
    )
    # Every attempt clears the old ranks, waits for their memory, drops the cache and reads the GIDs.
    if diagnosis.cure is Cure.PING and set(group.nodes) <= set(facts):
        await _ping_rails(run, group, facts)
    return LaunchFailed(group, diagnosis.report(), may_retry=True)


async def _ping_rails(run: RunningOperation, group: Group, facts: Mapping[str, Facts]) -> None:
    """Ping every rail. That fills the ARP tables, and finds a rail that cannot carry its own MTU."""

    async def ping(node: str, rail: Rail, far: Rail) -> None:
        request = Ping(rail.interface, far.address, rail.mtu)
        if not await run.context.nodes.ask_one(node, request):
            message = (
                f"{rail.interface} cannot reach {far.address} at MTU {rail.mtu}; the far end has {far.mtu}"
            )
            run.record(EventKind.WARNING, message, node=node, workload=group.name)

    links = fabric_of(group.workload, facts).links
    await together(
        ping(link.node, rail, far)
        for link in links
        for peer in links
        for rail in link.rails
        for far in peer.rails
        if peer is not link and far.subnet == rail.subnet
    )
