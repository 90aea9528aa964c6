"""The routes that change what runs."""

import typing
from collections.abc import Awaitable, Callable

import pydantic

from sparkctl.control.operations import plans, preview
from sparkctl.control.operations.plans import OperationPlan
from sparkctl.control.operations.runner import CANCELLED
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Route, Stream, done
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit
from sparkctl.event_kinds import EventKind
from sparkctl.store.records import OperationKind, Options
from sparkctl.views.status import status
from sparkctl.wire.codec import decode


def _operation(
    kind: OperationKind, plan_operation: Callable[..., Awaitable[OperationPlan]], *keys: str
) -> Route:
    """`keys` name the parts of the body that `plan_operation` takes after the operation itself."""
    types = list(typing.get_type_hints(plan_operation).values())[1:-1]

    async def route(daemon: Daemon, body: Document) -> Stream:
        # A value of the wrong type would be stored, and would then end every daemon that read it.
        arguments = [_checked(key, wanted, body.get(key)) for key, wanted in zip(keys, types, strict=True)]
        run = daemon.reconciler.begin(kind, _options(body), lambda run: plan_operation(run, *arguments))
        async for message in run.follow():
            if "accepted" in message and not body.get("wait", True):
                yield done(await status(daemon.context, daemon.reconciler.current))
                return
            yield message

    return route


async def cancel(daemon: Daemon, body: Document) -> Stream:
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


async def pause(daemon: Daemon, body: Document) -> Stream:
    context, paused = daemon.context, body["paused"]
    context.config.read_or_last_valid()
    if context.store.paused != paused:
        context.store.put("paused", paused)
        if paused:
            context.events.record(EventKind.PAUSED, "supervision only watches")
        else:
            context.events.record(EventKind.RESUMED, "supervision acts again")
        context.changes.announce()
    yield done({"paused": paused})


async def dry_run(daemon: Daemon, body: Document) -> Stream:
    result = await preview.dry_run(daemon.context, body["profile"], body["set"], _options(body))
    yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)


def _checked(key: str, wanted: type, value: object) -> object:
    try:
        return pydantic.TypeAdapter(wanted).validate_python(value)
    except pydantic.ValidationError as error:
        raise ConfigError(f"the request's `{key}` is not valid: {error.errors()[0]['msg']}") from None


def _options(body: Document) -> Options:
    return decode(Options, body.get("options", {}))


ROUTES: dict[str, Route] = {
    "up": _operation(OperationKind.UP, plans.up, "profile", "set", "for", "until_idle"),
    "down": _operation(OperationKind.DOWN, plans.down, "workload", "all", "burst"),
    "restart": _operation(OperationKind.RESTART, plans.restart, "workload"),
    "rollback": _operation(OperationKind.ROLLBACK, plans.rollback, "release"),
    "run": _operation(OperationKind.RUN, plans.run_job, "profile", "set", "command", "lines"),
    "cancel": cancel,
    "pause": pause,
    "dry-run": dry_run,
}
