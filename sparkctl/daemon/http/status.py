"""The handlers that say what is happening, and what happened."""

import asyncio
from collections.abc import AsyncIterator

from sparkctl.api.events import Event, Events, EventsQuery
from sparkctl.api.fields import MAX_ID
from sparkctl.api.logs import Generations, LogsQuery
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler, Stream
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, no_such_node, suggest
from sparkctl.event_kinds import EventKind
from sparkctl.evidence.redaction import Redactor
from sparkctl.evidence.secrets import known_secrets
from sparkctl.store.event_filter import EventFilter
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
    context = daemon.context
    found = await rank_logs.read_logs(
        context, query.workload, query.rank, query.lines, previous=query.previous, generation=query.generation
    )
    if query.previous:  # it is the one that gets pasted into a report
        mask = Redactor(known_secrets(context)).text
        found = [one | {"lines": await asyncio.to_thread(list, map(mask, one["lines"]))} for one in found]
    return {"logs": found}


def follow_logs(daemon: Daemon, query: LogsQuery) -> Stream:
    if query.previous:
        raise ConfigError("a log that has ended gets no new lines; give --previous or --follow, not both")
    if query.generation is not None:
        raise ConfigError("one generation cannot be followed; leave `generation` out to follow each in turn")
    return rank_logs.follow_logs(daemon.context, query.workload, query.rank, query.lines)


async def generations(daemon: Daemon) -> Generations:
    return rank_logs.list_generations(daemon.context)


async def events(daemon: Daemon, query: EventsQuery) -> Events:
    store, only = daemon.context.store, _filter(daemon, query)
    if query.after is None:
        return Events(_events(store, query.limit, 0, only))
    return Events(_events(store, MAX_ID, query.after, only)[: query.limit])


async def follow_events(daemon: Daemon, query: EventsQuery) -> AsyncIterator[Event]:
    store, only = daemon.context.store, _filter(daemon, query)
    last = store.last_event if query.after is None else query.after
    for event in _events(store, query.limit, 0, only) if query.after is None else ():
        yield event
    while True:
        if store.last_event <= last:
            await daemon.context.events.added.subscribe().wait()
        found, last = _events(store, MAX_ID, last, only), max(last, store.last_event)
        for event in found:
            yield event


def _filter(daemon: Daemon, query: EventsQuery) -> EventFilter:
    context = daemon.context
    for kind in (kind for kind in query.kind if kind not in list(EventKind)):
        raise ConfigError(f'there is no kind of event "{kind}"; {suggest(kind, EventKind)}')
    if query.node is not None:
        context.config.read_or_last_valid()
        if query.node not in context.nodes and not context.store.has_events_on(query.node):
            raise ConfigError(no_such_node(query.node, context.nodes))
    return EventFilter(query.since, query.until, query.kind, query.node)


def _events(store: Store, limit: int, after: int = 0, only: EventFilter | None = None) -> tuple[Event, ...]:
    found = store.events(limit, after, only)
    return tuple(decode(Event, {"id": number, **encode(event)}) for number, event in found)


HANDLERS: dict[str, Handler] = {
    "status": status,
    "snapshot": snapshot,
    "logs": logs,
    "follow_logs": follow_logs,
    "generations": generations,
    "events": events,
    "follow_events": follow_events,
}
