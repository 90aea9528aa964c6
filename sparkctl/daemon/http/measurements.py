"""The routes of `test` and `bench`. What does their work is imported only when one of them is asked for."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from sparkctl.daemon.http.route import Body, Daemon, Route, Stream
from sparkctl.errors import Refused

if TYPE_CHECKING:
    from sparkctl.measure.target import ModelUnderTest


def test(daemon: Daemon, body: Body) -> Stream:
    from sparkctl.measure import test_run

    return _alone(
        daemon,
        "test",
        body,
        lambda tested: test_run.test(tested, body["only"], body["skip"], body["direct"]),
    )


def bench(daemon: Daemon, body: Body) -> Stream:
    from sparkctl.measure import bench_run

    options = (body[name] for name in ("concurrency", "runs", "tokens", "no_slower_than"))
    return _alone(daemon, "bench", body, lambda tested: bench_run.bench(tested, *options))


async def _alone(
    daemon: Daemon, action: str, body: Body, work: Callable[["ModelUnderTest"], Stream]
) -> Stream:
    from sparkctl.measure.target import choose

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
