"""Times runs against one model, and watches for anything else that was at work during each."""

import asyncio
import dataclasses
import itertools
from collections.abc import Sequence

from sparkctl.cluster.engine_client import EngineClient
from sparkctl.cluster.facts import gather
from sparkctl.cluster.gateway_manager import gateway_state
from sparkctl.engines.metrics import Load
from sparkctl.gateway.state import State
from sparkctl.measure.batches import filler, measure, send_batch
from sparkctl.measure.client import Client
from sparkctl.measure.reply import WrongAnswer
from sparkctl.measure.target import ModelUnderTest
from sparkctl.policy.interference import Clients, TokenCounter, why_spoiled
from sparkctl.store.records import Launch
from sparkctl.store.result_records import BenchRun, GpuUnderLoad
from sparkctl.tasks import in_background, poll, together
from sparkctl.wire.facts import Facts

# Unlike lengths, so that an engine that drafts tokens overshoots at least one of them.
WARM_UP_TOKENS = (9, 10, 11, 12)
FIRST_SAMPLE_AFTER, SAMPLE_INTERVAL = 0.02, 0.5
WAIT_FOR_QUIET = 60.0
SAMPLE_WORDS = 200


def _gpu_of(node: str, facts: Facts | None) -> GpuUnderLoad:
    clocks = [sample.mhz for sample in facts.gpu.samples if sample.mhz] if facts else []
    return GpuUnderLoad(node, facts.driver if facts else None, max(clocks, default=None))


def clients_between(before: State | None, after: State | None, group: str) -> Clients:
    if before is None or after is None:
        return Clients({}, False)
    finished = {client["name"]: client["total"] - client["open"] for client in before["clients"]}
    counts = {one["name"]: one["total"] - finished.get(one["name"], 0) for one in after["clients"]}
    requests = {name: count for name, count in counts.items() if count > 0}
    is_only_one = {model["workload"] for model in after["models"] if model["state"] == "ready"} == {group}
    was_open = any(state["open_at"].get(group) for state in (before, after))
    return Clients(requests, bool(requests) and (is_only_one or was_open))


class Meter:
    def __init__(self, tested: ModelUnderTest, client: Client) -> None:
        self.tested, self.client, self.context = tested, client, tested.context
        self.watched = True
        self._counter = TokenCounter(None)
        self._gateway: State | None = None
        self._is_patient = True

    async def warm_up(self) -> tuple[GpuUnderLoad, ...]:
        """Send a first request and read the GPU clocks, which say nothing at rest and would slow a measured run."""
        self._counter, nodes = TokenCounter(await self._load()), self.tested.launch.nodes
        own = measure(await send_batch(self.client, 1, WARM_UP_TOKENS[0])).tokens
        async with in_background(gather(self.context, nodes)) as reading:
            for number, tokens in enumerate(itertools.cycle(WARM_UP_TOKENS)):
                if number >= len(WARM_UP_TOKENS) and reading.done():
                    break
                own += measure(await send_batch(self.client, 1, tokens)).tokens
        self._counter.calibrate(await self._load(), own)
        self._gateway = await gateway_state(self.context.home)
        facts = reading.result().replies
        return tuple(_gpu_of(node, facts.get(node)) for node in nodes)

    async def words_for(self, context: int) -> int:
        """Find how many words of filler make so many tokens for this model's tokenizer."""
        counts = []
        for words in (0, sample := min(SAMPLE_WORDS, context)):
            run = await self.run(1, WARM_UP_TOKENS[0], context=f"{filler(words)} ")
            counts.append(run.prompt_tokens or 0)
        if not all(counts):
            raise WrongAnswer(
                "its `usage` has no `prompt_tokens`, so sparkctl cannot make a context of the right length"
            )
        return round(context * sample / max(counts[1] - counts[0], sample / 2))

    async def wait_for_quiet(self) -> None:
        """Let open requests and renders finish. After one wait in vain it waits no more."""
        waited = False
        async for _ in poll(WAIT_FOR_QUIET if self._is_patient else 0):
            load, state = await self._load(), await gateway_state(self.context.home)
            is_open = (load and load.requests) or (state and state["open_at"].get(self.tested.group.name))
            if not (is_open or await self._busy_beside()):
                break
            waited = True
        else:
            self._is_patient = False
        if waited:  # what came before the run says nothing of it
            self._counter.others(load, 0, 0)
            self._gateway = state

    async def run(
        self, concurrency: int, tokens: int, prompts: Sequence[str] = (), context: str = ""
    ) -> BenchRun:
        samples: list[Load | None] = []
        beside = await self._busy_beside()
        async with in_background(self._sample(samples, beside)):
            replies = await send_batch(self.client, concurrency, tokens, prompts, context)
        batch = measure(replies, without_prefill=bool(context))
        samples.append(await self._load())
        beside |= await self._busy_beside()
        counts = [load.requests for load in samples if load and load.requests is not None]
        self.watched = self.watched and bool(counts)
        others = self._counter.others(samples[-1], batch.tokens, concurrency)
        before, self._gateway = self._gateway, await gateway_state(self.context.home)
        clients = clients_between(before, self._gateway, self.tested.group.name)
        spoiled = why_spoiled(concurrency, max(counts, default=0), others, clients, beside)
        return dataclasses.replace(batch, spoiled=spoiled)

    async def _sample(self, samples: list[Load | None], beside: set[str]) -> None:
        pause = FIRST_SAMPLE_AFTER
        while True:
            await asyncio.sleep(pause)
            samples.append(await self._load())
            beside |= await self._busy_beside()
            pause = min(SAMPLE_INTERVAL, pause * 3)

    async def _load(self) -> Load | None:
        return await EngineClient(self.context, self.tested.launch).load(self.tested.placed.engine)

    async def _busy_beside(self) -> set[str]:
        async def is_busy(launch: Launch) -> bool:
            placed = self.context.goals.placed(launch)
            load = await EngineClient(self.context, launch).load(placed.engine) if placed else None
            return bool(load and load.requests)

        launches = self.tested.neighbours()
        answers = await together(map(is_busy, launches))
        return {launch.group for launch, busy in zip(launches, answers, strict=True) if busy}
