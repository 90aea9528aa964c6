"""The handlers that say what is happening, and what happened."""

from collections.abc import AsyncIterator

from sparkctl.api.events import Event, Events, EventsQuery
from sparkctl.api.fields import MAX_ID
from sparkctl.api.logs import LogsQuery
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler, Stream
from sparkctl.documents import Document
from sparkctl.store.store import Store
from sparkctl.views import logs as rank_logs
from sparkctl.wire.codec import decode, encode

EVENTS_IN_SNAPSHOT = 40


async def status(daemon: Daemon) -> Document:
    return await daemon.shared_status.get(daemon.status)


async def snapshot(daemon: Daemon) -> Document:
    return await daemon.shared_snapshot.get(lambda: _snapshot(daemon))


async def _snapshot(daemon: Daemon) -> Document:
    result = await daemon.snapshot()
    latest = map(encode, _events(daemon.context.store, EVENTS_IN_SNAPSHOT))
    return result | {"events": [{key: event[key] for key in event if key != "samples"} for event in latest]}


async def logs(daemon: Daemon, query: LogsQuery) -> Document:
    return {"logs": await rank_logs.read_logs(daemon.context, query.workload, query.rank, query.lines)}


def follow_logs(daemon: Daemon, query: LogsQuery) -> Stream:
    return rank_logs.follow_logs(daemon.context, query.workload, query.rank, query.lines)


async def events(daemon: Daemon, query: EventsQuery) -> Events:
    if query.after is None:
        return Events(_events(daemon.context.store, query.limit))
    return Events(_events(daemon.context.store, MAX_ID, query.after)[: query.limit])


async def follow_events(daemon: Daemon, query: EventsQuery) -> AsyncIterator[Event]:
    store = daemon.context.store
    last = store.last_event if query.after is None else query.after
    for event in _events(store, query.limit) if query.after is None else ():
        yield event
    while True:
        if store.last_event <= last:
            await daemon.context.events.added.subscribe().wait()
        for event in _events(store, MAX_ID, last):
            last = event.id
            yield event


def _events(store: Store, limit: int, after: int = 0) -> tuple[Event, ...]:
    return tuple(
        decode(Event, {"id": number, **encode(event)}) for number, event in store.events(limit, after)
    )


HANDLERS: dict[str, Handler] = {
    "status": status,
    "snapshot": snapshot,
    "logs": logs,
    "follow_logs": follow_logs,
    "events": events,
    "follow_events": follow_events,
}
