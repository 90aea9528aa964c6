"""The handlers that examine the hosts, and run a playbook's commands on them."""

import contextlib
import dataclasses

from sparkctl.api.hosts import Boots, BootsQuery, Command, CommandResult, CommandResults
from sparkctl.checks.preflight import verdict
from sparkctl.control.operations import preview
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.measurements import while_followed
from sparkctl.daemon.http.route import Handler, Route, Stream, done
from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.evidence.collect import collect_evidence
from sparkctl.measure import bandwidth
from sparkctl.store.records import OperationKind
from sparkctl.wire.requests import Execute

# A node that reboots under a command never answers.
GRACE = 10.0


async def preflight(daemon: Daemon, body: Document) -> Stream:
    context = daemon.context
    inputs = await preview.examine(context, body["profile"], stored=body.get("stored", False))

    async def judge() -> Stream:
        measured = inputs
        if body.get("bandwidth"):
            async for speed in bandwidth.measure(context, inputs):
                measured = dataclasses.replace(measured, speeds=[*measured.speeds, speed])
                yield dataclasses.asdict(speed)
        result = verdict(measured, body.get("only", ()), strict=body.get("strict", False))
        yield done(result, Exit.OK if result["ok"] else Exit.REFUSED)

    nodes = bandwidth.nodes_used(inputs) if body.get("bandwidth") else None
    stream = judge() if nodes is None else while_followed(daemon, OperationKind.BANDWIDTH, nodes, judge)
    async with contextlib.aclosing(stream):
        async for message in stream:
            yield message


async def collect(daemon: Daemon) -> Document:
    return await collect_evidence(daemon.context)


async def execute(daemon: Daemon, command: Command) -> CommandResults:
    daemon.context.config.read_or_last_valid()
    nodes, request = daemon.context.nodes, Execute(command.argv, command.timeout, command.env)
    answers = await nodes.each(command.nodes, lambda client: client.ask(request, request.timeout + GRACE))
    replies = {node: CommandResult(reply.code, reply.output) for node, reply in answers.replies.items()}
    return CommandResults(replies, answers.failures)


async def boots(daemon: Daemon, query: BootsQuery) -> Boots:
    daemon.context.config.read_or_last_valid()
    answers = await daemon.context.nodes.fetch_states(query.nodes)
    return {node: state.boot_id for node, state in answers.replies.items()}


ROUTES: dict[str, Route] = {"preflight": preflight}
HANDLERS: dict[str, Handler] = {"collect": collect, "execute": execute, "boots": boots}
