"""Launches one group: steps three to six, again and again while another attempt can help."""

import functools
import itertools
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
from sparkctl.control.steps.stop import on_its_nodes, stop
from sparkctl.engines.signatures import Cure, for_profile
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.caches import COMPILING_ENGINES
from sparkctl.plan.ranks import RankPlan, fabric_of, plan_group
from sparkctl.plan.release import Group
from sparkctl.policy.causes import Failure
from sparkctl.policy.diagnosis import Attempts, diagnose
from sparkctl.policy.start_times import loader_advice
from sparkctl.remote.errors import Unreachable
from sparkctl.roce.fabric import Fabric
from sparkctl.roce.rails import Rail
from sparkctl.store.records import Launch, LaunchPhase, Probe, RankLocation
from sparkctl.tasks import together
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Ping
from sparkctl.wire.system import Inspect
from sparkctl.wording import listed


class LaunchFailed(SparkctlError):
    def __init__(self, group: Group, report: str, *, may_retry: bool = False, is_final: bool = True) -> None:
        """`is_final` is False when a node was at fault, since supervision can wait for the node."""
        super().__init__(f"cannot start {group.name}: {report}")
        self.may_retry, self.is_final = may_retry, is_final
        self.reason = f"it could not start: {report}".partition("\n")[0]
        """One line, to stand after the group's name."""


async def launch_group(run: RunningOperation, release: int, group: Group, found: Launch | None) -> None:
    """Launch a group, with retries. `found` is an attempt whose ranks are running already."""
    await _Launcher(run, release, group).launch(found)


def note_probe(group: Group, launch: Launch, head: RankPlan) -> None:
    port = group.workload.port
    launch.probe = Probe(head.address, port, head.key) if port else None


def _unlike_gid_indexes(fabric: Fabric) -> str | None:
    """Describe the GID indexes if they differ, as they may after a reboot."""
    nodes: dict[int | None, dict[str, None]] = {}
    for link in fabric.links:
        for rail in link.rails:
            nodes.setdefault(rail.gid_index, {})[link.node] = None
    found = ", ".join(f"GID index {index} on {listed(names)}" for index, names in nodes.items())
    return f"found {found}; each rank is given its own node's" if len(nodes) > 1 else None


class _Launcher:
    def __init__(self, run: RunningOperation, release: int, group: Group) -> None:
        self.run, self.store, self.release = run, run.context.store, release
        self.group, self.placed = group, group.workload
        self.record = functools.partial(run.record, workload=group.name)

    async def launch(self, found: Launch | None) -> None:
        if found is None and not self._has_attempts_left():
            raise LaunchFailed(self.group, self._failed_attempts()[-1].failure or "")
        async for attempt in AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, LaunchFailed) and error.may_retry),
            stop=lambda _: not self._has_attempts_left(),
            reraise=True,
        ):
            with attempt:
                running, found = found, None
                await self._attempt(running)

    def _failed_attempts(self) -> list[Launch]:
        """Read the failed attempts from the store, so that a restart of the daemon grants no new ones."""
        ours = (self.run.operation, self.release, self.group.name)
        failed = (one for one in self.store.launches() if one.failure)
        return [one for one in failed if (one.operation, one.release, one.group) == ours]

    def _has_attempts_left(self) -> bool:
        return len(self._failed_attempts()) < self.placed.settings.launch_attempts

    async def _attempt(self, launch: Launch | None) -> None:
        run, group, placed, plans = self.run, self.group, self.placed, None
        if launch is None:
            launch = Launch(group.name, placed.name, placed.identity, self.release, run.operation)
            self.store.save(launch)
            try:
                plans = await self._plan(launch, await prepare(run, group))
            except SparkctlError as error:
                self._store_failure(launch, str(error), LaunchPhase.OVER)
                is_final = not run.may_wait and not isinstance(error, Unreachable)
                raise LaunchFailed(group, str(error), is_final=is_final) from error
        startup = Startup(run, group, launch, is_found=plans is None)
        if outlook := plans and startup.clock.outlook():
            tell = run.report_routine if startup.clock.is_expected_soon else run.report
            tell(ProgressKind.ESTIMATE, outlook, workload=group.name)
        if failure := await startup.go(plans):
            raise await self._give_up_attempt(launch, startup, failure)
        startup.clock.keep()
        await check_after_start(run, group, launch, startup.logs, startup.clock.phases())
        if advice := loader_advice(placed, startup.clock.phases(), startup.head.load_seconds):
            self.record(EventKind.ADVICE, advice)

    async def _plan(self, launch: Launch, facts: Mapping[str, Facts]) -> list[RankPlan]:
        plans = plan_group(self.group, facts, self.store.cluster_id, launch.id)
        await open_caches(self.run, self.group, launch, plans, self._failed_attempts())
        launch.places = tuple(RankLocation(plan.spec.labels.rank, plan.node, plan.spec.id) for plan in plans)
        launch.started = self.run.context.now()
        launch.from_kept_copy = any(plan.from_kept_copy for plan in plans)
        note_probe(self.group, launch, plans[0])
        if len(plans) > 1:
            fabric = fabric_of(self.placed, facts)
            launch.rails = fabric.rails_per_peer
            for link in fabric.links:
                self.run.report_routine(
                    EventKind.ROCE, link.describe(), node=link.node, workload=self.group.name
                )
            if differences := _unlike_gid_indexes(fabric):
                self.record(EventKind.ROCE, differences)
        self.run.changed_something = True
        self.store.save(launch)
        self.record(EventKind.STARTING, f"starting{on_its_nodes(launch)}")
        return plans

    def _store_failure(self, launch: Launch, report: str, phase: LaunchPhase) -> None:
        launch.failure, launch.phase = report, phase
        self.store.save(launch)

    async def _give_up_attempt(self, launch: Launch, startup: Startup, failure: Failure) -> LaunchFailed:
        """Step six: find out why the attempt failed, keep its logs, and stop its ranks."""
        earlier = self._failed_attempts()
        self._store_failure(launch, f"rank {failure.rank} {failure.what}", LaunchPhase.STOPPING)
        await startup.catch_up()
        # What a rank raises because it is being stopped is no cause.
        raised = {log.place.rank: tuple(log.errors) for log in startup.logs}
        pending = await stop(self.run, launch)
        await startup.catch_up()
        summaries = [replace(log.summary(), errors=raised[log.place.rank]) for log in startup.logs]
        with_kernel_log = FactsQuery(inspect=dict.fromkeys(launch.nodes, Inspect()))
        facts = (await gather(self.run.context, () if pending else launch.nodes, with_kernel_log)).replies
        attempts = Attempts(
            [attempt.signature or "" for attempt in earlier],
            [attempt.fingerprint or "" for attempt in earlier],
            kept_cache=self.placed.engine.name in COMPILING_ENGINES and not launch.cold,
            rendezvous_port=self.placed.rendezvous_port if summaries[1:] else None,
        )
        diagnosis = diagnose(failure, summaries, facts, attempts)
        diagnosis = replace(
            diagnosis, advice=for_profile(diagnosis.advice, self.store.release(self.release).profile)
        )
        cure, node = diagnosis.cure, diagnosis.log.node
        launch.signature, launch.fingerprint = diagnosis.signature.name, diagnosis.fingerprint
        launch.cure, launch.stalled = cure and cure.name, failure.stalled or failure.timed_out
        self._store_failure(launch, diagnosis.summary, launch.phase)
        self.run.stage(launch.workload, diagnosis.log.rank, node, "failed")

        count, allowed = len(earlier) + 1, self.placed.settings.launch_attempts
        outcome = f"attempt {count} of {allowed} failed: {diagnosis.summary}"
        if cure is None or pending or count >= allowed:
            outcome += (
                "; it is not tried again, because it would fail in the same way"
                if cure is None and count < allowed
                else ""
            )
            self.record(EventKind.FAILED, outcome, node=node)
            report = "\n  ".join([diagnosis.report(), *pending])
            return LaunchFailed(self.group, report, is_final=not (pending or failure.unreachable))
        self.record(EventKind.RETRY, f"{outcome}; {cure.value}", node=node)
        # Every attempt clears the old ranks, waits for their memory, drops the cache and reads the GIDs.
        if cure is Cure.PING and set(self.group.nodes) <= set(facts):
            await self._ping_rails(facts)
        return LaunchFailed(self.group, diagnosis.report(), may_retry=True)

    async def _ping_rails(self, facts: Mapping[str, Facts]) -> None:
        """Ping every rail. That fills the ARP tables, and finds a rail that cannot carry its own MTU."""

        async def ping(node: str, rail: Rail, far: Rail) -> None:
            if not await self.run.context.nodes.ask_one(node, Ping(rail.interface, far.address, rail.mtu)):
                problem = f"{rail.interface} cannot reach {far.address} at MTU {rail.mtu}"
                self.record(EventKind.WARNING, f"{problem}; the far end has {far.mtu}", node=node)

        await together(
            ping(link.node, rail, far)
            for link, peer in itertools.permutations(fabric_of(self.placed, facts).links, 2)
            for rail, far in itertools.product(link.rails, peer.rails)
            if far.subnet == rail.subnet
        )
