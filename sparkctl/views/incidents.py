"""The incidents as `status` mentions them. They come from memory, so that `status` never waits for the history."""

from sparkctl.api.incidents import IncidentCause, IncidentSummary
from sparkctl.cluster.context import Context
from sparkctl.store.history.records import Incident
from sparkctl.store.history.series import DAY


def summary_of(incident: Incident) -> IncidentSummary:
    found, cause = incident.explanation, IncidentCause(incident.explanation.cause)
    return IncidentSummary(
        incident.id, found.time, incident.ended, incident.workload, found.node, cause, found.summary
    )


def last_days_incidents(context: Context) -> tuple[IncidentSummary, ...]:
    now = context.store.clock.wall()
    recent = (one for one in context.history.incidents.values() if one.lasted_into(now - DAY))
    return tuple(sorted(map(summary_of, recent), key=lambda one: (one.time, one.id), reverse=True))
