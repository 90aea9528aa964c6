"""Steps four and five: start the ranks, and watch all of them until the group answers or one fails."""

import asyncio
import contextlib
import secrets
from collections.abc import Coroutine, Sequence
from typing import Any

from sparkctl.clock import monotonic
from sparkctl.cluster.engine_client import Answer, EngineClient
from sparkctl.cluster.secrets import secrets_of
from sparkctl.cluster.start_times import StartClock
from sparkctl.config.workload import Ready
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.rank_log import RankLog, read_log
from sparkctl.control.steps.stall import StallWatch
from sparkctl.engines import ray
from sparkctl.errors import ConfigError
from sparkctl.plan.ranks import RankPlan
from sparkctl.plan.release import Group
from sparkctl.policy.causes import Failure
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Launch, RankLocation
from sparkctl.tasks import end, poll, together
from sparkctl.units import show_time
from sparkctl.wire.requests import FindListeners, ReadLog, Start

START_DEADLINE = 150.0
LOG_WAIT = 5.0
# A program with no port and no sign of readiness has started if it is still there after this long.
STAYS_UP = 1.0
# A bar is passed on in steps of this size.
BAR_STEPS = 20


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _bar_step(log: RankLog) -> int:
    return int((log.fraction or 0) * BAR_STEPS)


class Startup:
    def __init__(self, run: RunningOperation, group: Group, launch: Launch, *, is_found: bool) -> None:
        """`is_found` says that the ranks run already, as after a restart of the daemon."""
        self.run, self.launch, self.placed = run, launch, group.workload
        self.nodes, self.timeouts = run.context.nodes, self.placed.settings.timeouts
        workers = self.placed.settings.workers
        self.workers_ready = (workers and workers.ready) or self.placed.engine.workers_ready
        self.logs = [self._new_log(place, is_head=place is launch.places[0]) for place in launch.places]
        self.head = self.logs[0]
        unwatched = max(0.0, run.context.now() - launch.started) if is_found else None
        self.clock = StartClock(run.context.store, self.placed, cold=launch.cold, unwatched=unwatched)
        self.waiting_for = "its ranks were still being started"
        self._shared_secrets = {ray.TOKEN: secrets.token_hex(32)} if self.placed.on_ray else {}
        self._is_listening = False
        self._may_listen_now = asyncio.Event()
        self._watchers: list[asyncio.Task[None]] = []
        self._outcome: asyncio.Future[Failure | None] = asyncio.get_running_loop().create_future()

    def _new_log(self, place: RankLocation, *, is_head: bool) -> RankLog:
        sign = self.placed.ready if is_head else self.workers_ready
        native = not self.placed.of_rank(place.rank).build.image
        return RankLog(place, self.placed.engine.name, sign.log if sign else None, native=native)

    async def go(self, plans: Sequence[RankPlan] | None) -> Failure | None:
        self._watch(self._start_and_probe(plans))
        self._watch(self._notice_stall())
        try:
            with self.run.context.activity.starting(self.launch.id, self.clock):
                async with asyncio.timeout(self.timeouts.start - (0 if plans else self._already_waited())):
                    return await self._outcome
        except TimeoutError:
            what = f"was not ready within {show_time(self.timeouts.start)} ({self.waiting_for})"
            return Failure(self.head.place.rank, what, timed_out=True)
        finally:
            await end(self._watchers)

    def _already_waited(self) -> float:
        """Count the time that has passed. A group that started while no daemon ran still gets time to answer."""
        return min(self.run.context.now() - self.launch.started, max(0.0, self.timeouts.start - 60.0))

    def _watch(self, work: Coroutine[Any, Any, None]) -> None:
        def settle(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self._outcome.done():
                if isinstance(error, Failed):
                    self._outcome.set_result(error.failure)
                else:
                    self._outcome.set_exception(error)

        self._watchers.append(asyncio.create_task(work))
        self._watchers[-1].add_done_callback(settle)

    async def _start_and_probe(self, plans: Sequence[RankPlan] | None) -> None:
        pairs = [(log, plans[position] if plans else None) for position, log in enumerate(self.logs)]
        if self.workers_ready:
            await together(self._start(*pair) for pair in pairs[1:])
            await together(self._await_worker(log, self.workers_ready) for log in self.logs[1:])
            await self._start(*pairs[0])
        else:
            await together(self._start(*pair) for pair in reversed(pairs))
        failing_since = 0.0
        async for waited in poll(sooner=self._may_listen_now):
            answer = await self._probe(waited)
            self.waiting_for = answer.detail
            # A server that is still loading answers 503, and a proxy before it 502. A 500 is its own failure.
            if not (answer.reply and answer.reply.status == 500):
                failing_since = waited
            if answer.final or waited - failing_since >= self.timeouts.stall:
                raise Failed(Failure(self.head.place.rank, f"is up and refuses to answer: {answer.detail}"))
            if answer.ok:
                break
        # The answer counts only if every rank is alive after it.
        await self.catch_up()
        for log in self.logs:
            self._judge(log)
        if not self._outcome.done():
            self._outcome.set_result(None)

    async def _start(self, log: RankLog, plan: RankPlan | None) -> None:
        place = log.place
        try:
            if plan:
                request = Start(plan.spec, secrets_of(self.placed, place.rank) | self._shared_secrets)
                await self.nodes[place.node].ask(request, START_DEADLINE)
        except (Unreachable, AgentError, ConfigError) as error:  # a secret's file may go after the checks
            lost = isinstance(error, Unreachable)
            raise Failed(Failure(place.rank, f"could not be started: {error}", unreachable=lost)) from error
        self._show(log)
        self._watch(self._follow(log))

    def _show(self, log: RankLog, *, goes_on: bool = False) -> None:
        """Report a rank's phase. `goes_on` is for the step of a progress bar within a phase that has been shown."""
        figures: dict[str, object] = {"fraction": log.fraction, "goes_on": goes_on}
        if log is self.head:
            figures["seconds_left"] = self.clock.report()["seconds_left"]
        self.run.stage(self.placed.name, log.place.rank, log.place.node, log.phase, **figures)

    async def _follow(self, log: RankLog) -> None:
        while True:
            try:
                await self._read(log, LOG_WAIT, self.timeouts.stall)
            except (Unreachable, AgentError) as error:
                failure = Failure(log.place.rank, f"stopped answering sparkctl: {error}", unreachable=True)
                raise Failed(failure) from error
            self._judge(log)

    async def _read(self, log: RankLog, wait: float, timeout: float = 0.0) -> None:
        place, offset = log.place, log.offset
        chunk = await read_log(self.nodes[place.node], ReadLog(place.id, offset, wait=wait), timeout)
        phase, step = log.phase, _bar_step(log)
        if offset == log.offset:  # else another reader was quicker
            log.take(chunk, monotonic())
        log.rank = chunk.rank
        if log is self.head:
            self.clock.note(log.phase, log.fraction)
            # A server logs as it opens its port. Later it logs our own probes, which must not cause more.
            if chunk.lines and not self._is_listening:
                self._may_listen_now.set()
        if (log.phase, _bar_step(log)) != (phase, step) and not self._outcome.done():
            self._show(log, goes_on=log.phase == phase)

    def _judge(self, log: RankLog) -> None:
        if (rank := log.rank) and not rank.running and log.offset >= log.size:
            raise Failed(Failure(log.place.rank, rank.ending, rank.exit_code, rebooted=rank.rebooted))
        if log.must_not_go_on:
            raise Failed(Failure(log.place.rank, "logged a fatal error, and did not exit"))

    async def catch_up(self) -> None:
        """Read every log to its end."""

        async def one(log: RankLog) -> None:
            with contextlib.suppress(Unreachable, AgentError):
                before = -1
                while before < log.offset and (before < 0 or log.offset < log.size):
                    before = log.offset
                    await self._read(log, 0)

        await together(one(log) for log in self.logs if self.nodes[log.place.node].connected)

    async def _await_worker(self, log: RankLog, sign: Ready) -> None:
        self.waiting_for = f"rank {log.place.rank} on {log.place.node} never became ready for rank 0"
        async for _ in poll():
            if log.said_ready if sign.log else await self._listens(log, self.placed.rendezvous_port):
                return

    async def _listens(self, log: RankLog, port: int) -> bool:
        with contextlib.suppress(Unreachable, AgentError):
            found = (await self.nodes[log.place.node].ask(FindListeners((port,)))).found or ()
            return any(listener.rank == log.place.id or listener.pid is None for listener in found)
        return False

    async def _probe(self, waited: float) -> Answer:
        sign, server = self.placed.ready, EngineClient(self.run.context, self.launch)
        if sign and sign.log:
            if not self.head.said_ready:
                return Answer(False, f"no line of its log matches {sign.log}")
        elif self.placed.port and not await self._listens(self.head, self.placed.port):
            return Answer(False, f"it does not listen on port {self.placed.port}")
        self._is_listening = True
        if sign and sign.http and not (answer := await server.responds(sign.http)).ok:
            return answer
        if self.placed.answers_completions:
            return await server.completes(self.timeouts.stall)
        return Answer(bool(sign or self.placed.port) or waited >= STAYS_UP)

    async def _notice_stall(self) -> None:
        raise Failed(await StallWatch(self.run.context, self.placed, self.logs).wait())
