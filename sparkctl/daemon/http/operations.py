"""The routes that change what runs."""

import dataclasses

import pydantic

from sparkctl.api.requests import REQUESTS, Change
from sparkctl.control.operations import following, preview
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Route, Stream, done
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit
from sparkctl.event_kinds import EventKind
from sparkctl.store.records import Outcome
from sparkctl.views.operations import list_operations
from sparkctl.views.status import status


def _operation(kind: type[Change]) -> Route:
    async def route(daemon: Daemon, body: Document) -> Stream:
        async for message in daemon.operations.submit(_request(kind, body)).follow():
            if "accepted" in message and not body.get("wait", True):
                yield done(await status(daemon.context) | {"id": message["accepted"]})
                return
            yield message

    return route


def _request(kind: type[Change], body: Document) -> Change:
    given = {**body, **body.get("options", {}), "seconds": body.get("for")}
    known = {one.name: given[one.name] for one in dataclasses.fields(kind) if given.get(one.name) is not None}
    try:
        return pydantic.TypeAdapter(kind).validate_python(known)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = "for" if first["loc"][0] == "seconds" else first["loc"][0]
        raise ConfigError(f"the request's `{key}` is not valid: {first['msg']}") from None


async def cancel(daemon: Daemon, body: Document) -> Stream:
    run = following.to_cancel(daemon.operations, body.get("id"))
    daemon.operations.cancel(run)
    async for message in run.follow(run.last_number):
        if "exit" in message and run.stored.outcome is Outcome.CANCELLED:
            yield done(
                await status(daemon.context) | {"changed": run.changed_something, "job": run.job_report}
            )
        else:
            yield message


async def wait(daemon: Daemon, body: Document) -> Stream:
    async for message in following.wait(daemon.operations, body.get("id"), body.get("timeout")):
        yield message


async def list_all(daemon: Daemon, body: Document) -> Stream:
    yield done(list_operations(daemon.context, body.get("limit") or -1))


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
    result = await preview.dry_run(daemon.context, _request(REQUESTS[body.get("kind", "up")], body))
    yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)


ROUTES: dict[str, Route] = {
    **{name: _operation(kind) for name, kind in REQUESTS.items()},
    "cancel": cancel,
    "wait": wait,
    "operations": list_all,
    "pause": pause,
    "dry-run": dry_run,
}
