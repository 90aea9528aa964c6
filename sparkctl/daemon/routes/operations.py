"""The routes that change what runs."""

from collections.abc import Awaitable, Callable

from sparkctl.control import intents, preview
from sparkctl.control.intents import Intent
from sparkctl.control.operation import CANCELLED
from sparkctl.control.status import status
from sparkctl.daemon.routes.route import Body, Daemon, Route, Stream, done
from sparkctl.errors import Exit
from sparkctl.store.records import Options
from sparkctl.wire.codec import decode


def _operation(kind: str, intend: Callable[..., Awaitable[Intent]], *keys: str) -> Route:
    """`keys` name the parts of the body that `intend` takes."""

    async def route(daemon: Daemon, body: Body) -> Stream:
        run = daemon.reconciler.begin(kind, _options(body), lambda run: intend(run, *map(body.get, keys)))
        async for message in run.follow():
            if "accepted" in message and not body.get("wait", True):
                yield done(await status(daemon.world, daemon.reconciler.current))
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
            yield done(message.get("result") or await status(daemon.world, None))
        else:
            yield message


async def pause(daemon: Daemon, body: Body) -> Stream:
    world, paused = daemon.world, body["paused"]
    world.last_good_cluster()
    if world.store.paused != paused:
        world.store.put("paused", paused)
        if paused:
            world.record("paused", "supervision only watches")
        else:
            world.record("resumed", "supervision acts again")
        world.wake.set()
    yield done({"paused": paused})


async def dry_run(daemon: Daemon, body: Body) -> Stream:
    result = await preview.dry_run(daemon.world, body["profile"], body["set"], _options(body))
    yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)


def _options(body: Body) -> Options:
    return decode(Options, body.get("options", {}))


ROUTES: dict[str, Route] = {
    "up": _operation("up", intents.up, "profile", "set", "for", "until_idle"),
    "down": _operation("down", intents.down, "workload", "all", "burst"),
    "restart": _operation("restart", intents.restart, "workload"),
    "rollback": _operation("rollback", intents.rollback, "release"),
    "run": _operation("run", intents.run_job, "profile", "set", "command", "lines"),
    "cancel": cancel,
    "pause": pause,
    "dry-run": dry_run,
}
