"""The routes that change what runs."""

from collections.abc import Awaitable, Callable

from sparkctl.control.operations import plans, preview
from sparkctl.control.operations.plans import OperationPlan
from sparkctl.control.operations.runner import CANCELLED
from sparkctl.daemon.http.route import Body, Daemon, Route, Stream, done
from sparkctl.errors import Exit
from sparkctl.store.records import Options
from sparkctl.views.status import status
from sparkctl.wire.codec import decode


def _operation(kind: str, plan_operation: Callable[..., Awaitable[OperationPlan]], *keys: str) -> Route:
    """`keys` name the parts of the body that `intend` takes."""

    async def route(daemon: Daemon, body: Body) -> Stream:
        run = daemon.reconciler.begin(
            kind, _options(body), lambda run: plan_operation(run, *map(body.get, keys))
        )
        async for message in run.follow():
            if "accepted" in message and not body.get("wait", True):
                yield done(await status(daemon.context, daemon.reconciler.current))
                return
            yield message

    return route


async def cancel(daemon: Daemon, body: Body) -> Stream:
    run = daemon.reconciler.cancel()
    since = run.elapsed
    async for message in run.follow():
        if "exit" not in message:
            if message["elapsed"] >= since:
                yield message
        elif (message["error"] or "").startswith(CANCELLED) and "did not work" not in message["error"]:
            yield done(message.get("result") or await status(daemon.context, None))
        else:
            yield message


async def pause(daemon: Daemon, body: Body) -> Stream:
    context, paused = daemon.context, body["paused"]
    context.last_good_cluster()
    if context.store.paused != paused:
        context.store.put("paused", paused)
        if paused:
            context.record("paused", "supervision only watches")
        else:
            context.record("resumed", "supervision acts again")
        context.wake.set()
    yield done({"paused": paused})


async def dry_run(daemon: Daemon, body: Body) -> Stream:
    result = await preview.dry_run(daemon.context, body["profile"], body["set"], _options(body))
    yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)


def _options(body: Body) -> Options:
    return decode(Options, body.get("options", {}))


ROUTES: dict[str, Route] = {
    "up": _operation("up", plans.up, "profile", "set", "for", "until_idle"),
    "down": _operation("down", plans.down, "workload", "all", "burst"),
    "restart": _operation("restart", plans.restart, "workload"),
    "rollback": _operation("rollback", plans.rollback, "release"),
    "run": _operation("run", plans.run_job, "profile", "set", "command", "lines"),
    "cancel": cancel,
    "pause": pause,
    "dry-run": dry_run,
}
