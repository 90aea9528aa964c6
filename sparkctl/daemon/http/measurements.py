"""The handlers of `test`, `bench` and the bandwidth check. Each is an operation that ends when its client leaves."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection

from sparkctl.api.checks import PreflightRequest
from sparkctl.api.measurements import BenchRequest, TestRequest
from sparkctl.api.routes import ROUTES
from sparkctl.checks.preflight import verdict
from sparkctl.config.suite import load_suite
from sparkctl.control.operations import preview
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler, Stream
from sparkctl.measure import bandwidth, bench_run, test_run
from sparkctl.measure.target import ModelUnderTest, choose
from sparkctl.policy.suite import method_of
from sparkctl.store.records import OperationKind


def test(daemon: Daemon, request: TestRequest) -> Stream:
    def work(tested: ModelUnderTest) -> Stream:
        return test_run.test(tested, request.only, request.skip, request.direct, request.effort)

    return _on_the_model(daemon, OperationKind.TEST, request.workload, work)


def bench(daemon: Daemon, request: BenchRequest) -> Stream:
    def work(tested: ModelUnderTest) -> Stream:
        method = method_of(load_suite(daemon.context.home), request)
        return bench_run.bench(
            tested,
            daemon.reconciler.supervisor.note_answer,
            *(method.concurrency, method.runs, method.tokens, request.no_slower_than),
            contexts=method.contexts,
            prompts=method.prompts,
            exclusive=method.exclusive,
            against=request.against,
        )

    return _on_the_model(daemon, OperationKind.BENCH, request.workload, work)


async def measure_bandwidth(daemon: Daemon, request: PreflightRequest) -> Stream:
    inputs = await preview.examine(daemon.context, request.profile, stored=request.stored)

    async def measure() -> Stream:
        measured = inputs
        async for speed in bandwidth.measure(daemon.context, inputs):
            measured = dataclasses.replace(measured, speeds=[*measured.speeds, speed])
            yield dataclasses.asdict(speed)
        result = verdict(measured, request.only, strict=request.strict)
        yield {"result": result, "exit": ROUTES["preflight"].exit_code(result)}

    stream = _while_followed(daemon, OperationKind.BANDWIDTH, bandwidth.nodes_used(inputs), measure)
    async with contextlib.aclosing(stream):
        async for message in stream:
            yield message


def _on_the_model(
    daemon: Daemon, kind: OperationKind, workload: str | None, work: Callable[[ModelUnderTest], Stream]
) -> Stream:
    async def measure() -> Stream:
        await daemon.reconciler.supervisor.end_tests()
        async with contextlib.aclosing(work(tested)) as messages:
            async for message in messages:
                yield message

    tested = choose(daemon.context, kind, workload)
    return _while_followed(daemon, kind, tested.group.nodes, measure)


async def _while_followed(
    daemon: Daemon, kind: OperationKind, nodes: Collection[str], work: Callable[[], Stream]
) -> Stream:
    run = daemon.operations.submit_measurement(kind, nodes, work)
    try:
        async for message in run.follow():
            yield message
    finally:
        daemon.operations.cancel(run)


HANDLERS: dict[str, Handler] = {"test": test, "bench": bench, "bandwidth": measure_bandwidth}
