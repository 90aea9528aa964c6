"""Each turn, notices what needs attention and gives it a task of its own, so that nothing waits on anything else."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

from sparkctl.control import services
from sparkctl.control.expected import note_misses, owed_tests
from sparkctl.control.lease import unreadable, why_never_idle
from sparkctl.control.pulse import take_pulse
from sparkctl.control.recovery import Recovery, RollBack
from sparkctl.control.run import Run
from sparkctl.control.stop import stop
from sparkctl.control.world import World, log
from sparkctl.errors import Refused
from sparkctl.plan.release import Group
from sparkctl.policy.health import fault_of, problems_of
from sparkctl.policy.switch import start_order
from sparkctl.store.records import Goal, Launch, Options
from sparkctl.tasks import end
from sparkctl.units import show_time

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 10.0
TESTS = "the tests of "
IDLE = "idle"


@dataclass
class Chore:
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
    def __init__(self, world: World, roll_back: RollBack) -> None:
        self.world, self.store, self.roll_back = world, world.store, roll_back
        self._chores: dict[str, Chore] = {}
        self._pulses: dict[int, asyncio.Task[None]] = {}
        self._serving: dict[int, Launch] = {}
        self._due: set[str] = set()
        self._by_hand: str | None = None

    def turn(self, operation: Run | None) -> None:
        launches, wanted = self.store.live_launches(), self.store.wanted
        note_misses(self.world, launches)
        self._keep_pulses(launches)
        self._due = set()
        taken = operation.busy_nodes if operation else set()
        groups = self.world.groups(wanted)
        for launch in launches:
            if not taken & set(launch.nodes) and launch.id not in self.world.stopping:
                self._stop_if_owed(launch, groups, surplus_too=wanted is not None and operation is None)
        if wanted:
            for group in sorted(groups, key=start_order):
                if not taken & set(group.nodes) and self._needs_attention(group, launches):
                    self._attend(wanted, group)
            if operation is None:
                self._restore_services(wanted)
                self._test_if_owed(wanted, groups, launches)
                self._mark_known_good(wanted, groups, launches)
        self._say_what_is_untested()
        self._say_what_holds_the_lease()
        self._chores = {
            name: chore for name, chore in self._chores.items() if name in self._due or chore.busy
        }

    async def preempt(self) -> None:
        chores, self._chores = self._chores, {}
        await end(chore.task for chore in chores.values() if chore.task)
        self.world.sentences.clear()

    @contextlib.asynccontextmanager
    async def making_way(self, action: str) -> AsyncIterator[None]:
        """For one `test` or `bench` at a time, since each would spoil the other. `expect.tests` goes on after it."""
        if self._by_hand:
            raise Refused(f"cannot {action} while `{self._by_hand}` is running; wait for it")
        self._by_hand = action
        try:
            await end(
                chore.task for name, chore in self._chores.items() if chore.task and name.startswith(TESTS)
            )
            yield
        finally:
            self._by_hand = None

    async def close(self) -> None:
        await self.preempt()
        await end(self._pulses.values())

    def _do(self, name: str, nodes: Collection[str], work: Callable[[float], Awaitable[bool]]) -> None:
        self._due.add(name)
        chore = self._chores.setdefault(name, Chore(time.monotonic()))
        # Two launches on one node take turns, as they do in an `up`.
        in_the_way = any(other.busy and set(other.nodes) & set(nodes) for other in self._chores.values())
        if not chore.busy and not in_the_way and time.monotonic() >= chore.not_before:
            chore.nodes, chore.task = nodes, asyncio.create_task(self._work(name, chore, work))

    async def _work(self, name: str, chore: Chore, work: Callable[[float], Awaitable[bool]]) -> None:
        try:
            worked = await work(time.monotonic() - chore.since)
        except Exception as error:  # a full disk under the store must not end supervision
            self.world.report_trouble(f"cannot attend to {name}", error)
            worked = False
        chore.pause = 0.0 if worked else min(LONGEST_PAUSE, max(FIRST_PAUSE, chore.pause * 2))
        chore.not_before = time.monotonic() + chore.pause

    def _needs_attention(self, group: Group, launches: Sequence[Launch]) -> bool:
        """Only a hint, from the last news, which may be older than the launch."""
        if self.store.budget(group.name).halted:
            return False
        serving = next((one for one in launches if one.group == group.name and one.phase == "serving"), None)
        if serving is None:
            return True
        vitals = self.world.vitals.get(serving.id)
        news = {node: self.world.ours(own.ranks) for node, own in self.world.news.items()}
        return (
            fault_of(serving, news, vitals.hung if vitals else None) is not None
            or group.name in self.world.sentences
        )

    def _attend(self, wanted: Goal, group: Group) -> None:
        self._do(
            group.name,
            group.nodes,
            lambda since: Recovery(self.world, wanted, group, self.roll_back).attend(since),
        )

    def _stop_if_owed(self, launch: Launch, groups: Sequence[Group], *, surplus_too: bool) -> None:
        world = self.world
        wanted = any(
            (group.name, group.workload.identity) == (launch.group, launch.identity) for group in groups
        )
        if launch.phase != "stopping" and (wanted or not surplus_too):
            return
        here = {
            rank.id
            for node in launch.nodes
            if node in world.news
            for rank in world.ours(world.news[node].ranks)
        }
        in_reach = all(world.is_in_sight(node) or node not in world.cluster.names for node in launch.nodes)

        async def pay(_: float) -> bool:
            return not await stop(Run(world, "down", Options()), launch, "its stop was owed")

        if in_reach or any(place.id in here for place in launch.places):
            self._do(f"generation {launch.id}", launch.nodes, pay)

    def _restore_services(self, wanted: Goal) -> None:
        async def restore(_: float) -> bool:
            return not await services.restore(Run(self.world, "restore", Options()), wanted)

        if owed := services.owed_a_start(self.world, wanted):
            self._do("the displaced services", [group.nodes[0] for group in owed], restore)

    def _test_if_owed(self, wanted: Goal, groups: Sequence[Group], launches: Sequence[Launch]) -> None:
        serving = {launch.group: launch for launch in launches if launch.phase == "serving"}
        for group in (group for group in groups if owed_tests(self.world, wanted.release, group)):
            is_well = group.name in serving and group.name not in self._due
            self._due.add(TESTS + group.name)
            if is_well and not self._by_hand and not self.store.paused:
                self._test(wanted, group, serving[group.name])

    def _say_what_is_untested(self) -> None:
        self.world.complaints.pop(TESTS, None)
        if names := ", ".join(
            sorted(name.removeprefix(TESTS) for name in self._due if name.startswith(TESTS))
        ):
            self.world.complaints[TESTS] = (
                f"{names} has yet to pass `expect.tests`; `sparkctl events` follows them"
            )

    def _say_what_holds_the_lease(self) -> None:
        self.world.complaints.pop(IDLE, None)
        if (lease := self.store.lease) and (names := unreadable(self.world, lease)):
            self.world.complaints[IDLE] = why_never_idle(", ".join(names))

    def _test(self, wanted: Goal, group: Group, launch: Launch) -> None:
        from sparkctl.control import subject, testing  # only a profile with `expect.tests` pays for them

        # On no nodes, so that a recovery there never waits for it.
        tested = subject.Subject(self.world, wanted.release, group, launch)
        self._do(TESTS + group.name, (), lambda _: testing.run_owed(tested))

    def _keep_pulses(self, launches: Sequence[Launch]) -> None:
        serving = {launch.id: launch for launch in launches if launch.phase == "serving" and launch.release}
        self._serving = serving
        for number in list(self._pulses):
            if number not in serving or self._pulses[number].done():
                if (pulse := self._pulses.pop(number)).done() and not pulse.cancelled():
                    log.error("a pulse ended", exc_info=pulse.exception())
                pulse.cancel()
        for number in serving.keys() - self._pulses.keys():
            self._pulses[number] = asyncio.create_task(take_pulse(self.world, self._current(number)))

    def _current(self, number: int) -> Callable[[], Launch]:
        return lambda: self._serving[number]

    def _mark_known_good(self, wanted: Goal, groups: Sequence[Group], launches: Sequence[Launch]) -> None:
        entry, release = self.store.releases.entry(wanted.release), self.store.release(wanted.release)
        serving = {launch.group: launch for launch in launches if launch.phase == "serving"}
        if entry.mark or entry.trial or wanted.down or not groups or self._due:
            return
        for group in groups:
            launch = serving.get(group.name)
            vitals = self.world.vitals.get(launch.id) if launch else None
            if not launch or not vitals or vitals.last_good is None or vitals.unanswered:
                return
            if group.workload.answers_completions and launch.route is None:
                return
            ready_for = time.time() - max(launch.ready or 0, launch.flawed_until, entry.used)
            if problems_of(launch, group.workload.settings) or ready_for < release.known_good_after:
                return
        self.store.releases.mark(entry.id, "good")
        sentence = (
            f"release {entry.id} of {entry.profile} has been ready for {show_time(release.known_good_after)}"
        )
        self.world.record("known-good", sentence)
