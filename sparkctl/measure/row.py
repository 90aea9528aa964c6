"""Measures one row of a `compare`: its speeds, its checks, and then its memory under the owner's side load."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable

from sparkctl.control.operations import rows
from sparkctl.control.progress import ProgressKind
from sparkctl.control.running_operation import RunningOperation
from sparkctl.documents import Document
from sparkctl.errors import SparkctlError
from sparkctl.measure.bench_run import measure_speeds
from sparkctl.measure.checks import run_check
from sparkctl.measure.exclusive import holding_clients
from sparkctl.measure.reply import NoAnswer
from sparkctl.measure.side_load import run_side_load
from sparkctl.measure.target import ModelUnderTest, choose
from sparkctl.plan.release import nodes_of
from sparkctl.store.records import PROFILE
from sparkctl.store.result_records import Bench
from sparkctl.store.score_records import Comparison, PlannedRow, Score
from sparkctl.tasks import in_background
from sparkctl.views import scores
from sparkctl.wire.codec import encode

MEMORY_INTERVAL = 0.5


async def measure_row(
    run: RunningOperation, plan: Comparison, row: PlannedRow, score: Score, note_answer: Callable[[int], None]
) -> None:
    context, request = run.context, rows.request_of(plan)
    tested = choose(context, "measure", request.workload)
    launch = tested.launch
    score.workload, score.kv_tokens = tested.group.name, launch.kv_tokens
    score.start_seconds = round((launch.ready or launch.started) - launch.started, 1)
    await _read_memory(run, score)
    async with in_background(_watch_memory(run, score)):
        async with holding_clients(tested):
            await _bench(run, tested, plan, score, note_answer)
            await _test(run, tested, plan, row, score)
        if request.side_load and row.repeats is None:
            await _side_load(run, tested, plan, score)
    await _read_memory(run, score)
    if spoiled := next((bench for bench in score.benches if bench.spoiled), None):
        why = next(one.spoiled for one in (*spoiled.runs, *spoiled.prefills) if one.spoiled)
        raise SparkctlError(f"too few runs were clean for a verdict: {why}")


async def _bench(
    run: RunningOperation,
    tested: ModelUnderTest,
    plan: Comparison,
    score: Score,
    note_answer: Callable[[int], None],
) -> None:
    async with contextlib.aclosing(measure_speeds(tested, note_answer, plan.method)) as steps:
        async for step in steps:
            if isinstance(step, Bench):
                score.benches += (run.context.store.results.add_bench(step),)
            elif "doing" in step:
                run.report(ProgressKind.PROGRESS, f"measuring: {step['doing']}", workload=score.workload)


async def _test(
    run: RunningOperation, tested: ModelUnderTest, plan: Comparison, row: PlannedRow, score: Score
) -> None:
    """Run the checks for a row. The verdicts stay with the row, so that they cannot change the release's state."""
    if not (checks := rows.checks_of(run.context, plan, row)):
        return
    try:
        async with tested.direct() if rows.request_of(plan).direct else tested.via_gateway() as model:
            for check in checks:
                run.report(ProgressKind.PROGRESS, f"testing: {check}", workload=score.workload)
                verdict = await tested.abort_if_stopped(run_check(check.name, model, *check[1:]))
                score.checks += (dataclasses.replace(verdict, time=run.context.store.clock.wall()),)
    except NoAnswer as silence:
        raise SparkctlError(f"cannot test {score.workload}: {silence}") from None


async def _side_load(run: RunningOperation, tested: ModelUnderTest, plan: Comparison, score: Score) -> None:
    def remember(process: tuple[float, ...]) -> None:
        plan.side_load = process
        run.context.store.scores.save_plan(run.operation, plan)

    run.report(ProgressKind.PROGRESS, "running the side load", workload=score.workload)
    score.side_load = await run_side_load(tested, rows.request_of(plan), plan.method, remember)


async def _watch_memory(run: RunningOperation, score: Score) -> None:
    while True:
        await asyncio.sleep(MEMORY_INTERVAL)
        await _read_memory(run, score)


async def _read_memory(run: RunningOperation, score: Score) -> None:
    nodes = nodes_of(run.context.goals.wanted.groups_of(PROFILE))
    for node, state in (await run.context.nodes.fetch_states(nodes)).replies.items():
        if state.memory:
            score.note_available(node, state.memory.available)


def compared(run: RunningOperation, plan: Comparison) -> Document:
    request = rows.request_of(plan)
    document: Document = encode(
        scores.compared(run.context, run.operation, request.against, request.no_slower_than)
    )
    return document
