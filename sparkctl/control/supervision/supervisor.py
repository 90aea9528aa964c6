"""Notices what needs attention, twice a second. Each piece of work gets its own task, so a check never waits."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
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
from sparkctl.errors import Refused
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group
from sparkctl.policy.health import fault_of, problems_of
from sparkctl.policy.liveness import after_probe
from sparkctl.policy.switch import start_order
from sparkctl.store.records import DesiredState, Launch, LaunchPhase, Mark, OperationKind, Options
from sparkctl.tasks import end
from sparkctl.units import show_time

log = logging.getLogger("sparkctl")

FIRST_PAUSE = 0.5
MAX_PAUSE = 10.0
TESTS = "the tests of "
IDLE = "idle"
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
        self._by_hand: str | None = None

    def tick(self, operation: RunningOperation | None) -> None:
        launches, wanted = self.store.live_launches(), self.store.wanted
        note_misses(self.context, launches)
        self._start_and_end_watchers(launches)
        self._due = set()
        taken = operation.busy_nodes if operation else set()
        groups = self.context.goals.groups(wanted)
        for launch in launches:
            if not taken & set(launch.nodes) and not self.context.activity.is_stopping(launch.id):
                self._stop_if_pending(launch, groups, surplus_too=wanted is not None and operation is None)
        if wanted:
            for group in sorted(groups, key=start_order):
                if not taken & set(group.nodes) and self._needs_attention(group, launches):
                    self._recover_if_needed(wanted, group)
            if operation is None:
                self._restore_services(wanted)
                self._test_if_pending(wanted, groups, launches)
                self._mark_known_good(wanted, groups, launches)
        self._note_problems()
        self._tasks = {
            name: retried for name, retried in self._tasks.items() if name in self._due or retried.busy
        }

    async def preempt(self) -> None:
        tasks, self._tasks = self._tasks, {}
        await end(retried.task for retried in tasks.values() if retried.task)
        self.context.activity.forget_decision()

    @contextlib.asynccontextmanager
    async def exclusive_measurement(self, action: str) -> AsyncIterator[None]:
        """Allow one `test` or `bench` at a time, since two would spoil each other. `expect.tests` waits for it."""
        if self._by_hand:
            raise Refused(f"cannot {action} while `{self._by_hand}` is running; wait for it")
        self._by_hand = action
        try:
            await end(
                retried.task
                for name, retried in self._tasks.items()
                if retried.task and name.startswith(TESTS)
            )
            yield
        finally:
            self._by_hand = None

    def note_answer(self, launch: int) -> None:
        """Count an answer to `bench` as an answered probe, so that no probe is sent into its measurement."""
        if liveness := self.context.activity.liveness(launch):
            self.context.activity.note_liveness(
                launch, after_probe(liveness, None, 0, monotonic(), monotonic())
            )

    async def close(self) -> None:
        await self.preempt()
        await end(self._watchers.values())

    def _do(self, name: str, nodes: Collection[str], work: Callable[[float], Awaitable[bool]]) -> None:
        self._due.add(name)
        retried = self._tasks.setdefault(name, RetriedTask(monotonic()))
        # Two launches on one node take turns, as they do in an `up`.
        in_the_way = any(other.busy and set(other.nodes) & set(nodes) for other in self._tasks.values())
        if not retried.busy and not in_the_way and monotonic() >= retried.not_before:
            retried.nodes, retried.task = nodes, asyncio.create_task(self._work(name, retried, work))

    async def _work(self, name: str, retried: RetriedTask, work: Callable[[float], Awaitable[bool]]) -> None:
        try:
            worked = await work(monotonic() - retried.since)
        except Exception as error:  # a full disk under the store must not end supervision
            self.context.problems.report_error(f"cannot attend to {name}", error)
            worked = False
        retried.pause = 0.0 if worked else min(MAX_PAUSE, max(FIRST_PAUSE, retried.pause * 2))
        retried.not_before = monotonic() + retried.pause

    def _needs_attention(self, group: Group, launches: Sequence[Launch]) -> bool:
        """Guess from the nodes' last states, which may be older than the launch. A recovery asks them again."""
        if self.store.budget(group.name).halted:
            return False
        serving = next(
            (one for one in launches if one.group == group.name and one.phase is LaunchPhase.SERVING), None
        )
        if serving is None:
            return True
        nodes, activity = self.context.nodes, self.context.activity
        seen = {node: nodes.own_ranks(state.ranks) for node, state in nodes.states.items()}
        return bool(
            fault_of(serving, seen, activity.why_hung(serving.id)) or activity.why_not_serving(group.name)
        )

    def _recover_if_needed(self, wanted: DesiredState, group: Group) -> None:
        self._do(
            group.name,
            group.nodes,
            lambda since: Recovery(self.context, wanted, group, self._roll_back).recover_if_needed(since),
        )

    def _stop_if_pending(self, launch: Launch, groups: Sequence[Group], *, surplus_too: bool) -> None:
        context = self.context
        wanted = any(
            (group.name, group.workload.identity) == (launch.group, launch.identity) for group in groups
        )
        if launch.phase is not LaunchPhase.STOPPING and (wanted or not surplus_too):
            return
        here = {
            rank.id
            for node, state in context.nodes.states.items()
            if node in launch.nodes
            for rank in state.ranks
        }
        in_reach = all(
            context.nodes.is_reachable(node) or node not in context.config.current.names
            for node in launch.nodes
        )

        async def finish_stop(_: float) -> bool:
            return not await stop(
                RunningOperation(context, OperationKind.DOWN, Options()),
                launch,
                "an earlier stop was not finished",
            )

        if in_reach or any(place.id in here for place in launch.places):
            self._do(f"generation {launch.id}", launch.nodes, finish_stop)

    def _restore_services(self, wanted: DesiredState) -> None:
        async def restore(_: float) -> bool:
            return not await services.restore(
                RunningOperation(self.context, OperationKind.RECOVERY, Options()), wanted
            )

        if pending := services.pending_starts(self.context, wanted):
            self._do("the displaced services", [group.nodes[0] for group in pending], restore)

    def _test_if_pending(
        self, wanted: DesiredState, groups: Sequence[Group], launches: Sequence[Launch]
    ) -> None:
        serving = {launch.group: launch for launch in launches if launch.phase is LaunchPhase.SERVING}
        for group in (group for group in groups if pending_tests(self.context, wanted.release, group)):
            is_well = group.name in serving and group.name not in self._due
            self._due.add(TESTS + group.name)
            if is_well and not self._by_hand and not self.store.paused:
                self._test(wanted, group, serving[group.name])

    def _note_problems(self) -> None:
        untested = ", ".join(sorted(name.removeprefix(TESTS) for name in self._due if name.startswith(TESTS)))
        advice = "`sparkctl events` follows them"
        self.context.problems.set(TESTS, untested and f"{untested} has yet to pass `expect.tests`; {advice}")
        silent = ", ".join(unreadable(self.context, lease)) if (lease := self.store.lease) else ""
        self.context.problems.set(IDLE, silent and why_never_idle(silent))

    def _test(self, wanted: DesiredState, group: Group, launch: Launch) -> None:
        # It claims no nodes, so that a recovery never waits for it.
        self._do(
            TESTS + group.name, (), lambda _: self._run_tests(self.context, wanted.release, group, launch)
        )

    def _start_and_end_watchers(self, launches: Sequence[Launch]) -> None:
        serving = {
            launch.id: launch for launch in launches if launch.phase is LaunchPhase.SERVING and launch.release
        }
        self._serving = serving
        for number in list(self._watchers):
            if number not in serving or self._watchers[number].done():
                if (watcher := self._watchers.pop(number)).done() and not watcher.cancelled():
                    log.error("a liveness watcher ended", exc_info=watcher.exception())
                watcher.cancel()
        for number in serving.keys() - self._watchers.keys():
            self._watchers[number] = asyncio.create_task(watch_liveness(self.context, self._current(number)))

    def _current(self, number: int) -> Callable[[], Launch]:
        return lambda: self._serving[number]

    def _mark_known_good(
        self, wanted: DesiredState, groups: Sequence[Group], launches: Sequence[Launch]
    ) -> None:
        entry, release = self.store.releases.entry(wanted.release), self.store.release(wanted.release)
        serving = {launch.group: launch for launch in launches if launch.phase is LaunchPhase.SERVING}
        if entry.mark or entry.trial or wanted.down or not groups or self._due:
            return
        for group in groups:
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
        sentence = (
            f"release {entry.id} of {entry.profile} has been ready for {show_time(release.known_good_after)}"
        )
        self.context.events.record(EventKind.KNOWN_GOOD, sentence)
