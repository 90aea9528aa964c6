"""The routes of `test` and `bench`."""

import contextlib
from collections.abc import Callable, Collection

from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Route, Stream
from sparkctl.documents import Document
from sparkctl.measure import bench_run, test_run
from sparkctl.measure.target import ModelUnderTest, choose
from sparkctl.store.records import OperationKind


def test(daemon: Daemon, body: Document) -> Stream:
    options = (body[name] for name in ("only", "skip", "direct"))
    return _on_the_model(daemon, OperationKind.TEST, body, lambda tested: test_run.test(tested, *options))


def bench(daemon: Daemon, body: Document) -> Stream:
    options = (body[name] for name in ("concurrency", "runs", "tokens", "no_slower_than"))
    answered = daemon.reconciler.supervisor.note_answer
    return _on_the_model(
        daemon, OperationKind.BENCH, body, lambda tested: bench_run.bench(tested, answered, *options)
    )


def _on_the_model(
    daemon: Daemon, kind: OperationKind, body: Document, work: Callable[[ModelUnderTest], Stream]
) -> Stream:
    async def measure() -> Stream:
        await daemon.reconciler.supervisor.end_tests()
        async with contextlib.aclosing(work(tested)) as messages:
            async for message in messages:
                yield message

    tested = choose(daemon.context, kind, body["workload"])
    return while_followed(daemon, kind, tested.group.nodes, measure)


async def while_followed(
    daemon: Daemon, kind: OperationKind, nodes: Collection[str], work: Callable[[], Stream]
) -> Stream:
    """Run a measurement as an operation, which ends when its client leaves."""
    run = daemon.operations.submit_measurement(kind, nodes, work)
    try:
        async for message in run.follow():
            yield message
    finally:
        daemon.operations.cancel(run)


ROUTES: dict[str, Route] = {"test": test, "bench": bench}
