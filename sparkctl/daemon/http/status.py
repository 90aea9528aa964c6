"""The routes that say what is happening, and what happened."""

import dataclasses

from sparkctl.config.monitoring import show_receiver
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Route, Stream, done
from sparkctl.daemon.survival import survival_warning
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit
from sparkctl.monitoring.notify import receivers
from sparkctl.policy.health import HEALTHY
from sparkctl.policy.notices import Message
from sparkctl.tasks import together
from sparkctl.views.logs import follow_logs, read_logs
from sparkctl.views.status import status_with_gateway

EVENTS_IN_TOP = 40


async def status(daemon: Daemon, body: Document) -> Stream:
    context = daemon.context
    result = await status_with_gateway(context, daemon.reconciler.current)
    if context.goals.wanted_groups():
        result["survival"] = survival_warning(context.home, context.nodes)
    yield done(result, Exit.OK if result["state"] in HEALTHY else Exit.FAILED)


async def top(daemon: Daemon, body: Document) -> Stream:
    result = await daemon.snapshot()
    latest = (dataclasses.asdict(event) for _, event in daemon.context.store.events(EVENTS_IN_TOP))
    result["events"] = [{key: event[key] for key in event if key != "samples"} for event in latest]
    yield done(result)


async def notify(daemon: Daemon, body: Document) -> Stream:
    if not (urls := daemon.context.config.read().notify):
        file = daemon.context.home.cluster_file
        raise ConfigError(f'cannot send a message: {file} names no receiver; add `notify: ["URL"]`')
    problems = await together(receivers.send(url, Message("sparkctl", body["text"], "info")) for url in urls)
    results = [
        {"receiver": show_receiver(url), "sent": problem is None, "error": problem}
        for url, problem in zip(urls, problems, strict=True)
    ]
    yield done({"receivers": results}, Exit.FAILED if any(problems) else Exit.OK)


async def logs(daemon: Daemon, body: Document) -> Stream:
    wanted = (daemon.context, body["workload"], body["rank"], body["lines"])
    if body["follow"]:
        async for piece in follow_logs(*wanted):
            yield piece
    pieces = await read_logs(*wanted)
    yield done({"logs": pieces}, Exit.FAILED if any(piece["error"] for piece in pieces) else Exit.OK)


async def events(daemon: Daemon, body: Document) -> Stream:
    store, added = daemon.context.store, daemon.context.events.added
    found, last = store.events(body["limit"]), store.last_event
    while body["follow"]:
        for number, event in found:
            last = max(last, number)
            yield dataclasses.asdict(event)
        if store.last_event == last:
            await added.subscribe().wait()
        found = store.events(1000, after=last)
    yield done({"events": [dataclasses.asdict(event) for _, event in found]})


ROUTES: dict[str, Route] = {"status": status, "top": top, "notify": notify, "logs": logs, "events": events}
