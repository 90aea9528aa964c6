"""The routes that examine the hosts, and run a playbook's commands on them."""

import dataclasses

from sparkctl.checks.preflight import verdict
from sparkctl.control.operations import preview
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Route, Stream, done
from sparkctl.documents import Document
from sparkctl.errors import Exit, Refused
from sparkctl.evidence.collect import collect_evidence
from sparkctl.measure import bandwidth
from sparkctl.wire.codec import decode
from sparkctl.wire.requests import Execute

# A node that reboots under a command never answers.
GRACE = 10.0


async def preflight(daemon: Daemon, body: Document) -> Stream:
    inputs = await preview.examine(daemon.context, body["profile"])
    if body.get("bandwidth"):
        if busy := daemon.reconciler.current:
            raise Refused(f"cannot measure the bandwidth while `{busy.kind}` is running")
        async for speed in bandwidth.measure(daemon.context, inputs):
            inputs = dataclasses.replace(inputs, speeds=[*inputs.speeds, speed])
            yield dataclasses.asdict(speed)
    result = verdict(inputs, body.get("only", ()), strict=body.get("strict", False))
    yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)


async def collect(daemon: Daemon, body: Document) -> Stream:
    yield done(await collect_evidence(daemon.context, daemon.reconciler.current))


async def execute(daemon: Daemon, body: Document) -> Stream:
    daemon.context.config.read_or_last_valid()
    nodes, request = daemon.context.nodes, decode(Execute, body)
    answers = await nodes.each(body["nodes"], lambda client: client.ask(request, request.timeout + GRACE))
    yield done(dataclasses.asdict(answers))


async def boots(daemon: Daemon, body: Document) -> Stream:
    """Give the boot id of each node that answers."""
    daemon.context.config.read_or_last_valid()
    answers = await daemon.context.nodes.fetch_states(body["nodes"])
    yield done({node: state.boot_id for node, state in answers.replies.items()})


ROUTES: dict[str, Route] = {"preflight": preflight, "collect": collect, "execute": execute, "boots": boots}
