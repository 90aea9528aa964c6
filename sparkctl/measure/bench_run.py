"""Runs `bench`: long requests straight to the engine, while it watches for other clients' requests."""

import asyncio
import dataclasses
import itertools
from collections.abc import AsyncGenerator, Callable, Sequence

from sparkctl.cluster.engine_client import EngineClient
from sparkctl.cluster.facts import gather
from sparkctl.cluster.gateway_manager import gateway_state
from sparkctl.documents import Document
from sparkctl.engines.metrics import Load
from sparkctl.errors import Exit, Refused, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.gateway.state import State
from sparkctl.measure.batches import measure, send_batch
from sparkctl.measure.client import Client
from sparkctl.measure.reply import NoAnswer, WrongAnswer
from sparkctl.measure.target import ModelUnderTest
from sparkctl.policy.interference import Clients, TokenCounter, why_spoiled
from sparkctl.policy.speed import changes, comparable
from sparkctl.store.records import Bench, BenchRun, GpuUnderLoad
from sparkctl.tasks import in_background
from sparkctl.views.benches import report
from sparkctl.wire.facts import Facts

# Unlike lengths, so that an engine that drafts tokens overshoots at least one of them.
WARM_UP_TOKENS = (9, 10, 11, 12)
FIRST_SAMPLE_AFTER, SAMPLE_INTERVAL = 0.02, 0.5


async def bench(
    tested: ModelUnderTest,
    note_answer: Callable[[int], None],
    concurrency: Sequence[int],
    runs: int,
    tokens: int,
    allowance: float | None,
) -> AsyncGenerator[Document, None]:
    context, name, store = tested.context, tested.group.name, tested.context.store
    profile = store.release(tested.release).profile
    baseline = comparable(store.results.baselines(name, profile), tokens, concurrency)
    if allowance is not None and baseline is None:
        raise Refused(
            f"cannot judge {name}'s speed: no clean bench with --tokens {tokens} and one of these numbers of "
            "requests is stored; run one without --no-slower-than first"
        )
    batches = []
    try:
        async with tested.direct() as model:
            yield {"message": f"Measuring {name} at {model.client.url}, with up to {tokens} tokens a request"}
            meter = Meter(tested, model.client)
            gpus = await tested.abort_if_stopped(meter.warm_up())
            note_answer(tested.launch.id)
            # Upwards, so that a gauge that lags never shows more than the run has sent.
            for count in sorted(set(concurrency)):
                yield {"doing": f"{count} at once"}
                batches += [await tested.abort_if_stopped(meter.run(count, tokens)) for _ in range(runs)]
    except (NoAnswer, WrongAnswer) as error:
        advice = "see `sparkctl test` and `sparkctl logs`"
        raise SparkctlError(f"cannot bench {name}: {error}; {advice}") from None
    result = Bench(tested.release, name, store.clock.wall(), tokens, tuple(batches), gpus, meter.watched)
    percentages = changes(baseline, result).values()
    too_slow = allowance is not None and any(-change > allowance for change in percentages)
    result = store.results.add_bench(dataclasses.replace(result, too_slow=too_slow))
    document = report(context, result, baseline) | {"ok": result.is_sound, "no_slower_than": allowance}
    context.events.record(EventKind.BENCH, _summary(document), workload=name)
    yield {"result": document, "exit": Exit.OK if result.is_sound else Exit.FAILED}


def _summary(document: Document) -> str:
    speeds = (
        f"{speed:.1f} tokens/s at {level['concurrency']}"
        for level in document["levels"]
        if (speed := level["tokens_per_second"])
    )
    flaws = (flaw.replace("_", " ") for flaw in ("spoiled", "too_slow") if document[flaw])
    return ", ".join([*speeds, *flaws])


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

    async def run(self, concurrency: int, tokens: int) -> BenchRun:
        samples: list[Load | None] = []
        async with in_background(self._sample(samples)):
            batch = measure(await send_batch(self.client, concurrency, tokens))
        samples.append(await self._load())
        counts = [load.requests for load in samples if load and load.requests is not None]
        self.watched = self.watched and bool(counts)
        others = self._counter.others(samples[-1], batch.tokens, concurrency)
        before, self._gateway = self._gateway, await gateway_state(self.context.home)
        clients = clients_between(before, self._gateway, self.tested.group.name)
        spoiled = why_spoiled(concurrency, max(counts, default=0), others, clients)
        return dataclasses.replace(batch, spoiled=spoiled)

    async def _sample(self, samples: list[Load | None]) -> None:
        pause = FIRST_SAMPLE_AFTER
        while True:
            await asyncio.sleep(pause)
            samples.append(await self._load())
            pause = min(SAMPLE_INTERVAL, pause * 3)

    async def _load(self) -> Load | None:
        return await EngineClient(self.context, self.tested.launch).load(self.tested.placed.engine)
