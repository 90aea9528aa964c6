"""Checks that a serving group is alive: it reads its counters every few seconds, and probes it when idle."""

import asyncio
from collections.abc import Callable

from sparkctl.clock import monotonic
from sparkctl.cluster.engine_client import Answer, EngineClient
from sparkctl.cluster.facts import gather
from sparkctl.control.context import ControlContext
from sparkctl.control.steps import flaws
from sparkctl.engines import ollama_api
from sparkctl.engines.metrics import Load
from sparkctl.event_kinds import EventKind
from sparkctl.policy import liveness as policy
from sparkctl.policy import repetition
from sparkctl.policy.liveness import Liveness
from sparkctl.store.records import Launch
from sparkctl.wire.requests import LogChunk, ReadLog

MAX_INTERVAL = 5.0
MIN_INTERVAL = 0.2
# llama.cpp answers this from its main loop, which `/health` never enters, and clears no slot for it.
SLOTS = "/slots"


async def watch_liveness(context: ControlContext, current: Callable[[], Launch]) -> None:
    """Watch a launch until cancelled. `current` gives it afresh, since a new release may change its timeouts."""
    watcher = _Check(context, current)
    with context.activity.watching(current().id, watcher.liveness):
        while True:
            await watcher.check()
            idle = (lease := context.goals.lease_on(watcher.launch.group)) and lease.idle
            await asyncio.sleep(max(MIN_INTERVAL, min(MAX_INTERVAL, watcher.stall / 10, (idle or 60) / 10)))


class _Check:
    def __init__(self, context: ControlContext, current: Callable[[], Launch]) -> None:
        self.context, self.current = context, current
        self._catch_up()
        now = monotonic()
        just_answered = context.now() - (self.launch.ready or 0) < MAX_INTERVAL
        self.liveness = Liveness(last_good=now) if just_answered else Liveness(last_good=None, cached_at=now)
        self._looked_again = now
        # llama.cpp falls back to the CPU in silence, and nvidia-smi may not have answered at its start.
        self._gpus_are_unread = self.placed.engine.name == "llama.cpp"
        self._log_offset: int | None = None
        self._harmless: str | None = None
        """An answer to the idle probe that looked like a loop, and was none."""

    def _catch_up(self) -> None:
        self.launch = self.current()
        placed = self.context.goals.placed(self.launch)
        assert placed is not None
        self.placed, self.stall = placed, placed.settings.timeouts.stall

    async def check(self) -> None:
        self._catch_up()
        self.liveness = self.context.activity.liveness(self.launch.id) or self.liveness
        if self._is_reachable():
            await self._read()
            await self._watch_for_a_hang()
            await self._look_again_at_flaws()
        # What happened while a node was unreachable is no evidence, of a hang or of idleness.
        if not self._is_reachable():
            self.liveness = policy.after_unreachable(self.liveness, monotonic())
        self.context.activity.note_liveness(self.launch.id, self.liveness)
        if self.liveness.hung:
            self.context.changes.announce()

    def _is_reachable(self) -> bool:
        """Return False also for a node that another daemon has taken over, whose server must get no probes."""
        nodes, names = self.context.nodes, self.launch.nodes
        taken = any(nodes.has_other_controller(nodes.states[name]) for name in nodes.states.keys() & names)
        return not taken and all(map(nodes.is_reachable, names))

    async def _read(self) -> None:
        engine = self.placed.engine
        body = await EngineClient(self.context, self.launch).read(engine.load_path)
        load = None if body is None else engine.load(body)
        if load and engine.logs_only_work:
            end = await self._read_log(None)
            load = Load(load.requests, end.size) if end else None
        if load and body and engine.name == "ollama":
            flaws.note(self.context, self.launch, flaws.judge_ollama(self.placed, self.launch, body))
            load = await self._with_logged_use(load)
        passed_on = self.context.gateway.open_requests(self.launch.group)
        self.liveness = policy.after_reading(self.liveness, load, monotonic(), passed_on)

    async def _read_log(self, offset: int | None) -> LogChunk | None:
        """Read the log from an offset. Without one, only find where the log ends."""
        head = self.launch.places[0]
        request = ReadLog(head.id, tail=0) if offset is None else ReadLog(head.id, offset)
        return await self.context.nodes.ask_one(head.node, request)

    async def _with_logged_use(self, load: Load) -> Load | None:
        """Count requests in Ollama's log as use, since with `keep_alive: 0` they leave no model loaded."""
        if not (lease := self.context.goals.lease_on(self.launch.group)):
            self._log_offset = None
            return load
        if (chunk := await self._read_log(self._log_offset)) is None:
            return None
        self._log_offset = chunk.offset
        # On demand, `idle` counts from the last request, and not from the end of its `keep_alive`.
        is_loaded = load.in_use and not lease.on_demand
        return load._replace(in_use=is_loaded or any(map(ollama_api.shows_use, chunk.lines)))

    async def _watch_for_a_hang(self) -> None:
        failed_twice = False
        is_due = policy.needs_probe(self.liveness, monotonic(), self.stall)
        if is_due and policy.stuck_for(self.liveness, monotonic()) < self.stall:
            failed_twice = bool(self.liveness.unanswered)
            await self._probe()
            if not failed_twice:
                return
        if policy.stuck_for(self.liveness, monotonic()) < self.stall:
            return
        answers = await gather(self.context, self.launch.nodes)
        gpus = [facts.gpu.samples for facts in answers.replies.values()]
        if reason := policy.why_to_wait(gpus, policy.stuck_for(self.liveness, monotonic()), self.stall):
            if not self.liveness.gpu_is_busy:
                self.context.events.record(EventKind.SLOW, reason, workload=self.launch.group)
            self.liveness = policy.note_busy_gpu(self.liveness)
            return
        if not failed_twice:
            await self._probe()
        self.liveness = policy.judge(self.liveness, monotonic(), self.stall)

    async def _look_again_at_flaws(self) -> None:
        """Examine a flawed server again, even one in steady use that is never idle enough for a probe."""
        launch, now = self.launch, monotonic()
        if now - self._looked_again < min(policy.PROBE_INTERVAL, self.stall) or self.liveness.stuck_since:
            return
        if self._needs_examination():
            if self.liveness.load and self.liveness.load.requests:
                return
            await self._probe()
        self._looked_again = now
        if self._gpus_are_unread or any(kind.startswith(flaws.ON_CPU) for kind in launch.flaws):
            facts = (await gather(self.context, launch.nodes)).replies
            read = [own for own in facts.values() if own.gpu.processes is not None]
            self._gpus_are_unread = len(read) < len(launch.nodes)
            flaws.note(self.context, launch, flaws.judge_devices(self.placed, launch, facts, {}))

    def _needs_examination(self) -> bool:
        in_its_answers = any(not kind.startswith(flaws.ON_CPU) for kind in self.launch.flaws)
        return self.placed.answers_completions and (self.launch.route is None or in_its_answers)

    async def _probe(self) -> None:
        began, sign, server = monotonic(), self.placed.ready, EngineClient(self.context, self.launch)
        timeout = policy.probe_deadline(self.liveness, began, self.stall)
        has_a_cache = self.placed.engine.probe_clears_cache and self.launch.route is not None
        if not self.placed.answers_completions:
            answer = await server.responds(sign.http) if sign and sign.http else Answer(True)
        elif has_a_cache and policy.spares_cache(self.liveness, began, self.stall):
            reply = await server.request(SLOTS, timeout=timeout)
            answer = Answer(reply.status is not None, f"{SLOTS}: {reply.body}")
        else:
            answer = await self._ask_the_model(server, timeout)
        # A refusal is an answer.
        failure = None if answer.ok or answer.final else answer.detail
        self.liveness = policy.after_probe(self.liveness, failure, server.tokens_asked, began, monotonic())
        await self._read()

    async def _ask_the_model(self, server: EngineClient, timeout: float) -> Answer:
        """Send the short probe, or the whole examination if there is a reason for it."""
        if not self._needs_examination():
            answer = await server.completes(timeout)
            said = answer.reply and repetition.said_in(answer.reply)
            looks_broken = said and repetition.is_doubled(said.text) and said.text != self._harmless
            if not (answer.final or answer.chat_refusal or looks_broken):
                return answer
            self._harmless = said.text if said else None
        found = await flaws.examine(server, self.placed, timeout)
        if self.launch.route is None and found.route:  # an older sparkctl started it, and never looked
            facts = (await gather(self.context, self.launch.nodes)).replies
            found.verdicts.update(flaws.judge_devices(self.placed, self.launch, facts, {}))
        if found.verdicts.get(flaws.REPEATS):
            self._harmless = None
        flaws.note(self.context, self.launch, found.verdicts, found.route)
        self._looked_again = monotonic()
        return found.answer
