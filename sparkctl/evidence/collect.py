"""`collect`: all the evidence that can still be had, from whichever nodes answer."""

import asyncio
import json
from pathlib import Path

from sparkctl.checks import report
from sparkctl.cluster.context import Context
from sparkctl.control.proposal import as_it_is
from sparkctl.control.steps.admit import check_read_only
from sparkctl.documents import Document
from sparkctl.evidence.facts import dump_facts
from sparkctl.evidence.incident_reports import details, incidents_within
from sparkctl.evidence.redaction import Redactor
from sparkctl.evidence.secrets import known_secrets
from sparkctl.policy.memory import picture
from sparkctl.remote.node import NodeClient
from sparkctl.store.expendable import Unavailable
from sparkctl.units import show_size
from sparkctl.views.logs import read_logs
from sparkctl.views.status import status
from sparkctl.wire.codec import encode
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import GatherEvidence, WatchNode

EVENTS = 2000
LOG_LINES = 5000
LOG_BYTES = 2**20
NODE_DEADLINE = 30.0
INCIDENTS = 20


async def collect_evidence(context: Context) -> Document:
    """Collect the evidence. It examines the stored release, since the file may have been edited or broken since."""
    context.config.read_or_last_valid()
    cluster = context.config.current
    admission, now, logs, died = await asyncio.gather(
        check_read_only(context, as_it_is(context)),
        status(context),
        read_logs(context, None, None, LOG_LINES),
        read_logs(context, None, None, LOG_LINES, previous=True),
    )
    inputs = admission.inputs
    nodes = await context.nodes.each(inputs.facts, _from_node)
    files: Document = {
        "facts.json": dump_facts(inputs),
        "preflight.json": report(admission.findings),
        "status.json": encode(now),
        "cluster.json": cluster.model_dump(mode="json", exclude={"notify"}, exclude_defaults=True),
        "events.json": [encode(event) for _, event in context.store.events(EVENTS)],
        "daemon.log": _end_of(context.home.daemon_log),
        "gateway.log": _end_of(context.home.gateway_log),
        **await _incidents(context),
    }
    for node, own in nodes.replies.items():
        own["memory.txt"] = _memory(inputs.facts[node])
        files |= {f"nodes/{node}/{name}": content for name, content in own.items()}
    for log in (*logs, *died):
        name = f"ranks/{log['workload']}-generation-{log['generation']}-rank-{log['rank']}-{log['node']}.log"
        files[name] = "\n".join(log["lines"]) or log["error"]
    redactor = Redactor(known_secrets(context))
    return {
        "files": await asyncio.to_thread(_redacted, files, redactor),
        "missing": redactor.document({**inputs.unreachable, **nodes.failures}),
    }


async def _incidents(context: Context) -> Document:
    try:
        newest = (await incidents_within(context, 0, float("inf")))[:INCIDENTS]
        return {f"incidents/{one.id}.json": await details(context, one.id) for one in newest}
    except Unavailable as error:
        return {"incidents/unavailable.txt": str(error)}


async def _from_node(client: NodeClient) -> Document:
    evidence, state = await asyncio.gather(
        client.ask(GatherEvidence(), NODE_DEADLINE), client.ask(WatchNode(guard_offset=0))
    )
    return {**evidence.files, "guard.json": encode(state.guard)}


def _memory(facts: Facts) -> str:
    memory, consumers = facts.memory, facts.system.consumers if facts.system else ()
    lines = [f"{show_size(memory.available)} available: {picture(facts, memory)}"] if memory else []
    for where, users in (("on the GPU ", facts.gpu.processes or ()), ("off the GPU", consumers)):
        lines += [f"{show_size(one.memory or 0):>10} {where}  {one.name} (pid {one.pid})" for one in users]
    return "\n".join(lines)


def _end_of(log: Path) -> str:
    """Cut a log to its end, from the start of a line, since half a secret would not be recognised."""
    try:
        with log.open("rb") as file:
            start = file.seek(max(0, log.stat().st_size - LOG_BYTES))
            text = file.read(LOG_BYTES).decode(errors="replace")
    except OSError:
        return ""
    return text.partition("\n")[2] if start else text


def _redacted(files: Document, redactor: Redactor) -> dict[str, str]:
    clean = {name: redactor.document(own) for name, own in files.items() if own not in (None, "")}
    return {name: own if isinstance(own, str) else json.dumps(own, indent=1) for name, own in clean.items()}
