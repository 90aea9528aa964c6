"""Notices what needs attention, twice a second. Each piece of work gets its own task, so a check never waits."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.cluster.expected_tests import note_misses, pending_tests
from sparkctl.cluster.lease import unreadable, why_never_idle
from sparkctl.control.context import ControlContext
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps import services
from sparkctl.control.steps.stop import stop
from sparkctl.control.supervision.liveness import watch_liveness
from sparkctl.control.supervision.recovery import Recovery, RollBack
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group
from sparkctl.policy.health import fault_of, problems_of
from sparkctl.policy.liveness import after_probe
from sparkctl.policy.switch import start_order
from sparkctl.store.records import (
    Displaced,
    Launch,
    LaunchPhase,
    Layer,
    LayerKind,
    Mark,
    Operation,
    OperationKind,
    Options,
    Origin,
)
from sparkctl.store.wanted import Wanted
from sparkctl.tasks import end
from sparkctl.units import show_time

log = logging.getLogger("sparkctl")

FIRST_PAUSE = 0.5
MAX_PAUSE = 10.0
TESTS = "the tests of "
IDLE = "idle"
Serving = dict[str, Launch]
TestRunner = Callable[[Context, int, Group, Launch], Awaitable[bool]]
"""Runs the `expect.tests` that a group of a release has yet to pass. It returns False to be tried again."""


@dataclass
class RetriedTask:
    """Something that needs doing on some nodes, tried less and less often while it does not work."""

    since: float
    nodes: Collection[str] = ()
    task: asyncio.Task[None] | None = None
    pause: float = 0.0
    not_before: float = 0.0
    passed_over: bool = False

    @property
    def busy(self) -> bool:
        return self.task is not None and not self.task.done()


class Supervisor:
    def __init__(self, context: ControlContext, roll_back: RollBack, run_tests: TestRunner) -> None:
        self.context, self.store = context, context.store
        self._roll_back, self._run_tests = roll_back, run_tests
        self._tasks: dict[str, RetriedTask] = {}
        self._watchers: dict[int, asyncio.Task[None]] = {}
        self._serving: dict[int, Launch] = {}
        self._due: set[str] = set()

    def tick(self) -> None:
        launches, wanted, activity = (
            self.store.live_launches(),
            self.context.goals.wanted,
            self.context.activity,
        )
        ready = [launch for launch in launches if launch.phase is LaunchPhase.SERVING]
        self.context.goals.follow_releases(ready)
        note_misses(self.context, ready)
        self._start_and_end_watchers(ready)
        identities = {(group.name, group.identity) for group in wanted.groups}
        serving = {launch.group: launch for launch in ready if (launch.group, launch.identity) in identities}
        self._due = set()
        for launch in launches:
            is_surplus = bool(wanted.layers) and (launch.group, launch.identity) not in identities
            if is_surplus or launch.phase is LaunchPhase.STOPPING:
                self._stop_if_pending(launch)
        free = [group for group in wanted.groups if not activity.is_taken(group.workload.name, group.nodes)]
        activity.keep_reasons_for({group.name for group in free})
        for group in sorted(free, key=start_order):
            if self._needs_attention(group, serving.get(group.name)):
                self._recover_if_needed(wanted.layer(group), group)
        self._restore_services()
        self._test_if_pending(wanted, free, serving)
        for key in wanted.keys(LayerKind.PROFILE, LayerKind.ADDED, LayerKind.BASE):
            self._mark_known_good(wanted, key, serving)
        self._note_problems()
        self._tasks = {name: one for name, one in self._tasks.items() if name in self._due or one.busy}

    async def preempt(self, nodes: Collection[str]) -> None:
        """End the work on these nodes, which an operation has taken."""
        ending = [one for one in self._tasks.values() if set(one.nodes).intersection(nodes)]
        await end(retried.task for retried in ending if retried.task)
        self._tasks = {
            name: one for name, one in self._tasks.items() if all(one is not other for other in ending)
        }

    async def end_tests(self) -> None:
        """End `expect.tests`, which would spoil a measurement. They begin again on the nodes that it leaves free."""
        await end(one.task for name, one in self._tasks.items() if one.task and name.startswith(TESTS))

    def note_answer(self, launch: int) -> None:
        """Count an answer to `bench` as an answered probe, so that no probe is sent into its measurement."""
        if liveness := self.context.activity.liveness(launch):
            now = monotonic()
            self.context.activity.note_liveness(launch, after_probe(liveness, None, 0, now, now))

    async def close(self) -> None:
        await end([*(one.task for one in self._tasks.values() if one.task), *self._watchers.values()])

    def _do(self, name: str, nodes: Collection[str], work: Callable[[float], Awaitable[bool]]) -> None:
        self._due.add(name)
        retried = self._tasks.setdefault(name, RetriedTask(monotonic()))
        if retried.busy or monotonic() < retried.not_before:
            return
        # Two launches on one node take turns, as they do in an `up`. Work that is due at every check, such as
        # waiting for a lost node, must not have every turn.
        others = [one for one in self._tasks.values() if one is not retried and set(one.nodes) & set(nodes)]
        retried.nodes = nodes
        if any(other.busy for other in others):
            retried.passed_over = True
        elif retried.passed_over or not any(other.passed_over for other in others):
            retried.passed_over, retried.task = False, asyncio.create_task(self._work(name, retried, work))

    async def _work(self, name: str, retried: RetriedTask, work: Callable[[float], Awaitable[bool]]) -> None:
        try:
            worked = await work(monotonic() - retried.since)
        except Exception as error:  # a full disk under the store must not end supervision
            self.context.problems.report_error(f"cannot supervise {name}", error)
            worked = False
        retried.pause = 0.0 if worked else min(MAX_PAUSE, max(FIRST_PAUSE, retried.pause * 2))
        retried.not_before = monotonic() + retried.pause

    def _needs_attention(self, group: Group, serving: Launch | None) -> bool:
        """Guess from the nodes' last states, which may be older than the launch. A recovery asks them again."""
        if self.store.budget(group.name).halted:
            return False
        if serving is None:
            return True
        nodes, activity = self.context.nodes, self.context.activity
        seen = {node: nodes.own_ranks(state.ranks) for node, state in nodes.states.items()}
        fault = fault_of(serving, seen, activity.why_hung(serving.id))
        return bool(fault or activity.why_not_serving(group.name))

    def _new_run(self, options: Options) -> RunningOperation:
        """Make the state that the steps share, for work that no command follows."""
        return RunningOperation(
            self.context, Operation(OperationKind.RECOVERY, options, origin=Origin.RECOVERY)
        )

    def _recover_if_needed(self, layer: Layer, group: Group) -> None:
        async def recover(troubled_for: float) -> bool:
            # The layers may have changed between this task's making and its first step.
            if group not in self.context.goals.wanted_groups():
                return True
            run = self._new_run(Options(skip=layer.skip, drain=False))
            return await Recovery(run, group, self._roll_back).recover_if_needed(troubled_for)

        self._do(group.name, group.nodes, recover)

    def _stop_if_pending(self, launch: Launch) -> None:
        other = self.context.goals.wanted.gave_way.get(launch.group)
        reason = f"it makes room for {other}" if other else "an earlier attempt to stop it did not finish"

        async def finish_stop(_: float) -> bool:
            return not await stop(self._new_run(Options()), launch, reason)

        if self.context.activity.is_taken(launch.workload, launch.nodes) or self.context.activity.is_stopping(
            launch.id
        ):
            return
        nodes, listed = self.context.nodes, self.context.config.current.names
        seen = {rank.id for node in nodes.states.keys() & launch.nodes for rank in nodes.states[node].ranks}
        all_answer = all(nodes.is_reachable(node) for node in launch.nodes if node in listed)
        if all_answer or any(place.id in seen for place in launch.places):
            self._do(f"generation {launch.id}", launch.nodes, finish_stop)

    def _restore_services(self) -> None:
        async def restore(entry: Displaced, _: float) -> bool:
            return not await services.restore(self._new_run(Options()), [entry])

        for entry in services.pending_starts(self.context):
            if not self.context.activity.is_taken(entry.workload or "", [entry.node]):
                self._do(
                    f"{entry.service.name} on {entry.node}", [entry.node], functools.partial(restore, entry)
                )

    def _test_if_pending(self, wanted: Wanted, groups: Sequence[Group], serving: Serving) -> None:
        for group in groups:
            if pending_tests(self.context, release := wanted.layer(group).release, group):
                is_well = group.name in serving and group.name not in self._due
                self._due.add(TESTS + group.name)
                if is_well and not self.context.activity.is_measured(group) and not self.store.paused:
                    self._test(release, group, serving[group.name])

    def _note_problems(self) -> None:
        untested = ", ".join(sorted(name.removeprefix(TESTS) for name in self._due if name.startswith(TESTS)))
        advice = "`sparkctl events -f` follows the tests"
        self.context.problems.set(TESTS, untested and f"{untested} has yet to pass `expect.tests`; {advice}")
        leases = (layer.lease for layer in self.store.layers.values() if layer.lease)
        silent = ", ".join(group for lease in leases for group in unreadable(self.context, lease))
        self.context.problems.set(IDLE, silent and why_never_idle(silent))

    def _test(self, release: int, group: Group, launch: Launch) -> None:
        # It claims no nodes, so that a recovery never waits for it.
        test = functools.partial(self._run_tests, self.context, release, group, launch)
        self._do(TESTS + group.name, (), lambda _: test())

    def _start_and_end_watchers(self, launches: Sequence[Launch]) -> None:
        serving = self._serving = {launch.id: launch for launch in launches if launch.release}
        for number in list(self._watchers):
            if number not in serving or self._watchers[number].done():
                if (watcher := self._watchers.pop(number)).done() and not watcher.cancelled():
                    log.error("a liveness watcher ended", exc_info=watcher.exception())
                watcher.cancel()
        for number in serving.keys() - self._watchers.keys():
            self._watchers[number] = asyncio.create_task(watch_liveness(self.context, self._current(number)))

    def _current(self, number: int) -> Callable[[], Launch]:
        return lambda: self._serving[number]

    def _mark_known_good(self, wanted: Wanted, key: str, serving: Serving) -> None:
        release, groups = wanted.releases[key], wanted.groups_of(key)
        if release.trial or not groups or len(groups) < len(release.groups()):
            return
        if (
            entry := self.store.releases.entry(wanted.layers[key].release)
        ).mark or self.context.activity.is_changing(key):
            return
        for group in groups:
            if {group.name, TESTS + group.name} & self._due or self.context.activity.operation_on(
                group.workload.name
            ):
                return
            launch = serving.get(group.name)
            liveness = self.context.activity.liveness(launch.id) if launch else None
            if not launch or not liveness or liveness.last_good is None or liveness.unanswered:
                return
            if group.workload.answers_completions and launch.route is None:
                return
            ready_for = self.context.now() - max(launch.ready or 0, launch.flawed_until, entry.used)
            if problems_of(launch, group.workload.settings) or ready_for < release.known_good_after:
                return
        self.store.releases.mark(entry.id, Mark.GOOD)
        how_long = show_time(release.known_good_after)
        message = f"release {entry.id} of {entry.profile} has been ready for {how_long}"
        self.context.events.record(EventKind.KNOWN_GOOD, message)
