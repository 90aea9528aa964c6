"""The routes of `test` and `bench`. What does their work is imported only when one of them is asked for."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from sparkctl.daemon.routes.route import Body, Daemon, Route, Stream
from sparkctl.errors import Refused

if TYPE_CHECKING:
    from sparkctl.control.subject import Subject


def test(daemon: Daemon, body: Body) -> Stream:
    from sparkctl.control import testing

    return _alone(
        daemon,
        "test",
        body,
        lambda subject: testing.test(subject, body["only"], body["skip"], body["direct"]),
    )


def bench(daemon: Daemon, body: Body) -> Stream:
    from sparkctl.control import benching

    options = (body[name] for name in ("concurrency", "runs", "tokens", "no_slower_than"))
    return _alone(daemon, "bench", body, lambda subject: benching.bench(subject, *options))


async def _alone(daemon: Daemon, action: str, body: Body, work: Callable[["Subject"], Stream]) -> Stream:
    from sparkctl.control.subject import choose

    if busy := daemon.reconciler.current:
        raise Refused(f"cannot {action} while `{busy.kind}` is running; wait for it")
    subject = choose(daemon.world, action, body["workload"])
    async with (
        daemon.reconciler.supervisor.making_way(action),
        contextlib.aclosing(work(subject)) as messages,
    ):
        async for message in messages:
            yield message


ROUTES: dict[str, Route] = {"test": test, "bench": bench}
