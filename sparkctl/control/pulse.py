"""Takes one serving group's pulse: its counters every few seconds, and a probe when it is idle."""

import asyncio
import time
from collections.abc import Callable

from sparkctl.control.facts import gather
from sparkctl.control.server import Answer, Server
from sparkctl.control.world import World
from sparkctl.engines.metrics import Load
from sparkctl.plan.release import Placed
from sparkctl.policy import pulse as policy
from sparkctl.policy.pulse import Vitals
from sparkctl.store.records import Launch
from sparkctl.wire.requests import ReadLog

SLOWEST = 5.0
QUICKEST = 0.2
PROBE_DEADLINE = 60.0


async def take_pulse(world: World, launch: Launch, placed: Callable[[], Placed]) -> None:
    """`placed` gives the settings of the moment, since a new release may change timeouts and keep the ranks."""
    now = time.monotonic()
    just_answered = time.time() - (launch.ready or 0) < SLOWEST
    world.vitals[launch.id] = Vitals(last_good=now if just_answered else None, last_used=now)
    try:
        while True:
            await _Beat(world, launch, placed()).take()
            idle = (lease := world.store.lease) and lease.idle
            await asyncio.sleep(
                max(QUICKEST, min(SLOWEST, placed().settings.timeouts.stall / 10, (idle or 60) / 10))
            )
    finally:
        del world.vitals[launch.id]


class _Beat:
    def __init__(self, world: World, launch: Launch, placed: Placed) -> None:
        self.world, self.launch, self.placed = world, launch, placed
        self.server, self.stall = Server(world, launch), placed.settings.timeouts.stall
        self.vitals = world.vitals[launch.id]

    async def take(self) -> None:
        if self._in_sight():
            await self._read()
            if policy.stuck_for(self.vitals, time.monotonic()) >= self.stall:
                await self._confirm()
            elif policy.needs_probe(self.vitals, time.monotonic(), self.stall):
                await self._probe()
        # What happened while a node was out of sight is no evidence, of a hang or of idleness.
        if not self._in_sight():
            self.vitals = Vitals(last_good=None, last_used=time.monotonic())
        self.world.vitals[self.launch.id] = self.vitals
        if self.vitals.hung:
            self.world.wake.set()

    def _in_sight(self) -> bool:
        """A node that was taken over is not, so the other's server gets no probes from here."""
        world, nodes = self.world, self.launch.nodes
        taken = any(world.obeys_another(world.news[node]) for node in nodes if node in world.news)
        return not taken and all(map(world.is_in_sight, nodes))

    async def _read(self) -> None:
        engine, head = self.placed.engine, self.launch.places[0]
        load = await self.server.load(engine)
        if load and engine.logs_only_work:
            answers = await self.world.fleet.each(
                [head.node], lambda client: client.ask(ReadLog(head.id, tail=0))
            )
            load = Load(load.requests, answers.replies[head.node].size) if answers.replies else None
        self.vitals = policy.after_reading(self.vitals, load, time.monotonic())

    async def _probe(self) -> None:
        began, sign = time.monotonic(), self.placed.ready
        if self.placed.answers_completions:
            answer = await self.server.completes(min(PROBE_DEADLINE, self.stall))
        else:
            answer = await self.server.responds(sign.http) if sign and sign.http else Answer(True)
        # A refusal is an answer.
        failure = None if answer.ok or answer.final else answer.detail
        tokens = policy.PROBE_TOKENS if self.placed.answers_completions else 0
        self.vitals = policy.after_probe(self.vitals, failure, tokens, began, time.monotonic())
        await self._read()

    async def _confirm(self) -> None:
        answers = await gather(self.world, self.launch.nodes)
        gpus = [facts.gpu.samples for facts in answers.replies.values()]
        if reason := policy.why_to_wait(gpus, policy.stuck_for(self.vitals, time.monotonic()), self.stall):
            if not self.vitals.excused:
                self.world.record("slow", reason, workload=self.launch.group)
            self.vitals = policy.excuse(self.vitals)
        else:
            await self._probe()
            self.vitals = policy.judge(self.vitals, time.monotonic(), self.stall)
