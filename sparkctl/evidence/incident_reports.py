"""Builds the documents of `why`, from the stored incidents and the gateway's record of requests."""

import asyncio
import collections
import contextlib
import functools
import sqlite3
from collections.abc import Callable, Sequence
from typing import TypeVar

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.cluster.context import Context
from sparkctl.documents import Document
from sparkctl.evidence.redaction import Redactor
from sparkctl.evidence.secrets import known_secrets
from sparkctl.gateway.state import read_state, running
from sparkctl.store.expendable import Unavailable, Work
from sparkctl.store.history import incidents, requests
from sparkctl.store.history.records import Evidence, Incident, NodeEvidence, RankEvidence
from sparkctl.views.incidents import summary_of
from sparkctl.wire.codec import encode
from sparkctl.wire.recording import KernelLine

T = TypeVar("T")

# An engine drops its requests some seconds before its last process has ended.
DYING_TAKES = 20.0


async def read_requests(context: Context, work: Work[T]) -> T | None:
    """Use the gateway's record, with every request that has ended in it. Return None if there is no record."""

    def read() -> T | None:
        if running(context.home):
            read_state(context.home, {"flush": True})
        with contextlib.closing(requests.open_requests(context.home)) as database:
            return database.run_here(work) if database.path.exists() else None

    return await asyncio.to_thread(read)


async def incidents_within(context: Context, since: float, until: float) -> list[Incident]:
    """Newest first. Those that the daemon still has in memory are there even if the file is not."""
    try:
        stored = await context.history.run(functools.partial(incidents.within, since=since, until=until))
    except Unavailable:
        if not context.history.incidents:
            raise
        stored = []
    recent = [one for one in context.history.incidents.values() if one.lasted_into(since, until)]
    found = {one.id: one for one in (*stored, *recent)}.values()
    return sorted(found, key=lambda one: (one.explanation.time, one.id), reverse=True)


async def reports(context: Context, found: Sequence[Incident]) -> list[Document]:
    now = context.store.clock.wall()

    def count(database: sqlite3.Connection) -> list[dict[str, int] | None]:
        first = requests.first_time(database)
        spans = (
            (one.workload, max(one.ready, one.explanation.time - DYING_TAKES), one.ended or now)
            for one in found
        )
        return [requests.lost(database, *span) if first and first <= span[2] else None for span in spans]

    lost = None
    with contextlib.suppress(Unavailable):
        lost = await read_requests(context, count) if found else None
    if lost and any(lost):
        mask = functools.cache(Redactor(known_secrets(context)).text)
        lost = [one and _masked(one, mask) for one in lost]
    return list(map(_report, found, lost or [None] * len(found)))


def _masked(lost: dict[str, int], mask: Callable[[str], str]) -> dict[str, int]:
    """Mask secrets in a request's record. A client chooses its name, and may have put a key in the wrong field."""
    counts = collections.Counter[str]()
    for client, number in lost.items():
        counts[mask(client)] += number
    return dict(counts)


async def details(context: Context, number: int) -> Document:
    history = context.history
    incident = history.incidents.get(number) or await history.run(
        functools.partial(incidents.one, number=number)
    )
    if incident is None:
        remedy = "`sparkctl why --since 90d` lists them"
        raise ApiError(ErrorCode.NOT_FOUND, f"there is no incident {number}; {remedy}", remedy)
    evidence: Evidence | None = await history.run(functools.partial(incidents.evidence_of, number=number))
    (report,) = await reports(context, [incident])
    return report | {
        "evidence": [_of_rank(one, evidence.of(one.node)) for one in evidence.ranks] if evidence else []
    }


def _report(incident: Incident, lost: dict[str, int] | None) -> Document:
    found = incident.explanation
    return vars(summary_of(incident)) | {
        "generation": incident.generation,
        "rank": found.rank,
        "served_again": incident.served_again,
        "provisional": incident.is_provisional,
        "followed": found.followed,
        "memory": found.memory,
        "grew": found.grew and vars(found.grew),
        "kernel": list(map(_line, found.kernel)),
        "last_lines": found.last_lines,
        "lost_requests": lost,
        "actions": list(map(vars, incident.actions)),
        "unknown": found.unknown,
        "advice": found.advice,
    }


def _line(line: KernelLine) -> Document:
    return {"time": line.time, "text": line.text}


def _of_rank(rank: RankEvidence, node: NodeEvidence) -> Document:
    host = next((entry.host for entry in reversed(node.entries) if entry.host), None)
    gpus = [(entry.time, entry.gpu, entry.gpu.sample) for entry in node.entries if entry.gpu]
    return {
        "node": node.node,
        "rank": rank.rank,
        "ending": rank.ending,
        "ended": rank.ended,
        "silent": node.silent,
        "booted": node.booted,
        "rails": host and host.rails,
        "lost_rails": node.lost_rails,
        "disk_free": host and host.disk_free,
        "memory": [{"time": entry.time, **encode(entry.memory)} for entry in node.entries if entry.memory],
        "gpu": [
            {
                "time": time,
                "clock_mhz": sample and sample.mhz,
                "watts": sample and sample.watts,
                "utilization": sample and sample.utilization,
                "celsius": gpu.celsius,
                "error": gpu.error,
            }
            for time, gpu, sample in gpus
        ],
        "kernel": list(map(_line, node.kernel)),
        "kernel_error": node.kernel_error,
        "lines": rank.lines,
    }
