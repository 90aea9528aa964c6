"""The routes of `test` and `bench`."""

import contextlib
from collections.abc import Callable

from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Route, Stream
from sparkctl.documents import Document
from sparkctl.errors import Refused
from sparkctl.measure import bench_run, test_run
from sparkctl.measure.target import ModelUnderTest, choose


def test(daemon: Daemon, body: Document) -> Stream:
    options = (body[name] for name in ("only", "skip", "direct"))
    return _alone(daemon, "test", body, lambda tested: test_run.test(tested, *options))


def bench(daemon: Daemon, body: Document) -> Stream:
    options = (body[name] for name in ("concurrency", "runs", "tokens", "no_slower_than"))
    answered = daemon.reconciler.supervisor.note_answer
    return _alone(daemon, "bench", body, lambda tested: bench_run.bench(tested, answered, *options))


async def _alone(
    daemon: Daemon, action: str, body: Document, work: Callable[[ModelUnderTest], Stream]
) -> Stream:
    if busy := daemon.reconciler.current:
        raise Refused(f"cannot {action} while `{busy.kind}` is running; wait for it")
    tested = choose(daemon.context, action, body["workload"])
    async with (
        daemon.reconciler.supervisor.exclusive_measurement(action),
        contextlib.aclosing(work(tested)) as messages,
    ):
        async for message in messages:
            yield message


ROUTES: dict[str, Route] = {"test": test, "bench": bench}
