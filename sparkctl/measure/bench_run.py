"""Runs `bench`: long requests straight to the engine, with each spoiled run repeated."""

import contextlib
import dataclasses
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence

from sparkctl.documents import Document
from sparkctl.errors import Exit, Refused, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.measure.batches import filler, tag
from sparkctl.measure.exclusive import holding_clients
from sparkctl.measure.meter import Meter as Meter
from sparkctl.measure.meter import clients_between as clients_between
from sparkctl.measure.reply import NoAnswer, WrongAnswer
from sparkctl.measure.target import ModelUnderTest
from sparkctl.policy.speed import changes, comparable, prompts_digest
from sparkctl.store.result_records import Bench, BenchRun, GpuUnderLoad
from sparkctl.store.score_records import Method, Score
from sparkctl.units import show_count
from sparkctl.views.benches import report

MIN_REPEATS = 3
PREFILL_TOKENS = 8


async def bench(
    tested: ModelUnderTest,
    note_answer: Callable[[int], None],
    concurrency: Sequence[int],
    runs: int,
    tokens: int,
    allowance: float | None,
    *,
    contexts: Sequence[int] = (0,),
    prompts: Sequence[str] = (),
    exclusive: bool = False,
    against: int | None = None,
) -> AsyncGenerator[Document, None]:
    context, name, store = tested.context, tested.group.name, tested.context.store
    method = Method(tuple(concurrency), tuple(contexts), runs, tokens, tuple(prompts), exclusive)
    baselines = {size: _baseline(tested, method, size, against, allowance) for size in contexts}
    results: list[Bench] = []
    async with (
        holding_clients(tested) if exclusive else contextlib.nullcontext(),
        contextlib.aclosing(measure_speeds(tested, note_answer, method)) as steps,
    ):
        async for step in steps:
            if isinstance(step, Bench):
                results.append(store.results.add_bench(_judged(step, baselines[step.context], allowance)))
            else:
                yield step
    store.scores.add(_score(tested, results))
    first, *others = documents = [report(context, one, baselines[one.context]) for one in results]
    for document in documents:
        context.events.record(EventKind.BENCH, _summary(document), workload=name)
    is_sound = all(one.is_sound for one in results)
    result = first | {"ok": is_sound, "no_slower_than": allowance, "other_contexts": others}
    yield {"result": result, "exit": Exit.OK if is_sound else Exit.FAILED}


def _baseline(
    tested: ModelUnderTest, method: Method, size: int, against: int | None, allowance: float | None
) -> Bench | None:
    store, name = tested.context.store, tested.group.name
    if against:
        tested.context.goals.named_release(against)
        clean = (one for one in store.results.benches(against) if not one.spoiled)
        candidates = iter(sorted(clean, key=lambda one: one.workload != name))
    else:
        candidates = store.results.baselines(name, store.release(tested.release).profile)
    # A model that is up beside this one is no earlier version of it, unless the owner names its release.
    beside = store.release(tested.release).groups() if against else tested.context.goals.wanted.groups
    fellows = {group.name for group in beside} - {name}
    earlier = (one for one in candidates if one.workload not in fellows)
    baseline = comparable(earlier, method.tokens, method.concurrency, size, prompts_digest(method.prompts))
    if baseline is None and (against or allowance is not None):
        alike = f"--tokens {method.tokens}{f', --context {size}' if size else ''}, the same prompts"
        advice = (
            "`sparkctl scoreboard` shows how it was measured"
            if against
            else "run `sparkctl bench` without --no-slower-than first"
        )
        raise Refused(
            f"cannot judge {name}'s speed: no clean bench{f' of release {against}' if against else ''} with {alike} "
            f"and one of these numbers of requests is stored; {advice}"
        )
    return baseline


def _judged(result: Bench, baseline: Bench | None, allowance: float | None) -> Bench:
    percentages = () if result.spoiled else changes(baseline, result).values()
    too_slow = allowance is not None and any(-change > allowance for change in percentages)
    return dataclasses.replace(result, too_slow=too_slow)


def _score(tested: ModelUnderTest, results: Sequence[Bench]) -> Score:
    store, name = tested.context.store, tested.group.name
    entry = store.releases.entry(tested.release)
    return Score(
        entry.profile,
        results[0].time,
        entry.set,
        entry.id,
        name,
        start_seconds=entry.measured[name].start_seconds if name in entry.measured else None,
        kv_tokens=tested.launch.kv_tokens,
        checks=tuple(store.results.verdicts(entry.id, name).values()),
        benches=tuple(results),
    )


async def measure_speeds(
    tested: ModelUnderTest, note_answer: Callable[[int], None], method: Method
) -> AsyncGenerator[Document | Bench, None]:
    """Yield lines of progress, and a bench for each size of context."""
    name = tested.group.name
    try:
        async with tested.direct() as model:
            yield {
                "message": f"Measuring {name} at {model.client.url}, with up to {method.tokens} tokens a request"
            }
            meter = Meter(tested, model.client)
            if method.exclusive:
                await tested.abort_if_stopped(meter.wait_for_quiet())
            gpus = await tested.abort_if_stopped(meter.warm_up())
            note_answer(tested.launch.id)
            for size in method.contexts:
                async with contextlib.aclosing(_at_context(meter, method, size, gpus)) as steps:
                    async for step in steps:
                        yield step
    except (NoAnswer, WrongAnswer) as error:
        advice = "see `sparkctl test` and `sparkctl logs`"
        raise SparkctlError(f"cannot bench {name}: {error}; {advice}") from None


async def _at_context(
    meter: Meter, method: Method, size: int, gpus: tuple[GpuUnderLoad, ...]
) -> AsyncGenerator[Document | Bench, None]:
    tested, text, prefills, batches = meter.tested, "", list[BenchRun](), list[BenchRun]()
    if size:
        yield {"doing": f"reading a context of {show_count(size)} tokens"}
        words = filler(await tested.abort_if_stopped(meter.words_for(size)))

        def read_afresh() -> Awaitable[BenchRun]:
            # The last of these stays in the engine's prefix cache for the runs that follow, as in a long chat.
            nonlocal text
            text = f"{tag()} {words}\n\n"
            return meter.run(1, PREFILL_TOKENS, method.prompts, text)

        prefills = await _clean_runs(meter, method, read_afresh)
    # Upwards, so that a gauge that lags never shows more than the run has sent.
    for count in sorted(set(method.concurrency)):
        yield {"doing": f"{count} at once"}
        run = functools.partial(meter.run, count, method.tokens, method.prompts, text)
        batches += await _clean_runs(meter, method, run)
    yield Bench(
        tested.release,
        tested.group.name,
        tested.context.store.clock.wall(),
        method.tokens,
        tuple(batches),
        gpus,
        meter.watched,
        context=size,
        prompts=prompts_digest(method.prompts),
        exclusive=method.exclusive,
        prefills=tuple(prefills),
        runs_wanted=method.runs,
    )


async def _clean_runs(meter: Meter, method: Method, run: Callable[[], Awaitable[BenchRun]]) -> list[BenchRun]:
    """Run until enough runs are clean, or until as many again have been spoiled."""
    done: list[BenchRun] = []
    most = method.runs + max(MIN_REPEATS, method.runs)
    while sum(not one.spoiled for one in done) < method.runs and len(done) < most:
        if method.exclusive and done and done[-1].spoiled:
            await meter.tested.abort_if_stopped(meter.wait_for_quiet())
        done.append(await meter.tested.abort_if_stopped(run()))
    return done


def _summary(document: Document) -> str:
    speeds = (
        f"{speed:.1f} tokens/s at {level['concurrency']}"
        for level in document["levels"]
        if (speed := level["tokens_per_second"])
    )
    size = [f"with a context of {show_count(document['context'])}"] if document["context"] else []
    flaws = (flaw.replace("_", " ") for flaw in ("spoiled", "too_slow") if document[flaw])
    return ", ".join([*speeds, *size, *flaws])
