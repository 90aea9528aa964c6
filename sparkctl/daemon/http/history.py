"""The handlers that read the history: incidents, figures over time, and the gateway's requests."""

import functools
import sqlite3

import msgspec

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.fields import MAX_TIME
from sparkctl.api.history import HistoryQuery, RequestsQuery
from sparkctl.api.incidents import IncidentQuery, IncidentsQuery
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, no_such_node, suggest
from sparkctl.evidence import incident_reports
from sparkctl.evidence.redaction import Redactor
from sparkctl.evidence.secrets import known_secrets
from sparkctl.store.history import requests, series
from sparkctl.views.incidents import summary_of
from sparkctl.wire.codec import Encoded, encode


def _span(daemon: Daemon, query: IncidentsQuery | HistoryQuery | RequestsQuery) -> tuple[float, float]:
    now = daemon.context.store.clock.wall()
    if query.since is not None and query.until is not None and query.since > query.until:
        raise ApiError(ErrorCode.INVALID_REQUEST, "the request is not valid: `since` is after `until`")
    # A node's clock may be a moment ahead.
    until = max(min(now + 1, MAX_TIME if query.until is None else query.until), query.since or 0)
    return (max(0, min(until, now) - series.DAY) if query.since is None else query.since), until


async def incidents(daemon: Daemon, query: IncidentsQuery) -> Document:
    await daemon.context.incidents.bring_up_to_date()
    found = await incident_reports.incidents_within(daemon.context, *_span(daemon, query))
    reports = await incident_reports.reports(daemon.context, found)
    # `encode` would take seven times as long over the points of their charts, and on the event loop.
    return Encoded(incidents=msgspec.json.decode(msgspec.json.encode(reports)))


async def incident(daemon: Daemon, query: IncidentQuery) -> Document:
    await daemon.context.incidents.bring_up_to_date()
    return await incident_reports.details(daemon.context, query.incident)


async def history(daemon: Daemon, query: HistoryQuery) -> Document:
    context, (since, until) = daemon.context, _span(daemon, query)
    context.config.read_or_last_valid()
    step = series.step_for(since, until, context.store.clock.wall())
    await daemon.context.incidents.bring_up_to_date()
    await context.history.flush()
    if query.node is not None:
        known = {*context.nodes, *await context.history.run(series.nodes)}
        if query.node not in known:
            raise ConfigError(no_such_node(query.node, known))
    for name in (name for name in query.name if name not in series.FIGURES):
        raise ConfigError(f'there is no series "{name}"; {suggest(name, series.FIGURES)}')
    names = query.name or series.FIGURES
    found = await context.history.run(
        lambda opened: series.read(opened, step, since, until, query.node, names)
    )
    switches = await context.history.run(functools.partial(series.switches, since=since, until=until))
    return {
        "since": since,
        "until": until,
        "step": step,
        "series": [one._asdict() for one in found],
        "incidents": list(map(summary_of, await incident_reports.incidents_within(context, since, until))),
        "switches": [{"time": time, "text": text} for time, text in switches],
    }


async def gateway_requests(daemon: Daemon, query: RequestsQuery) -> Document:
    since, until = _span(daemon, query)
    # A client chooses these two names, and may have put a key in the wrong field.
    mask = functools.cache(Redactor(known_secrets(daemon.context)).text)

    def masked(row: Document) -> Document:
        return row | {"client": mask(row["client"]), "model": row["model"] and mask(row["model"])}

    def read(database: sqlite3.Connection) -> Document:
        listed, totals = (
            requests.newest(database, since, until, query.limit),
            requests.totals(database, since, until),
        )
        return {"requests": list(map(masked, encode(listed))), "totals": list(map(masked, encode(totals)))}

    return await incident_reports.read_requests(daemon.context, read) or {"requests": [], "totals": []}


HANDLERS: dict[str, Handler] = {
    "incidents": incidents,
    "incident": incident,
    "history": history,
    "gateway_requests": gateway_requests,
}
