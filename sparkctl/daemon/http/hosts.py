"""The handlers that examine the hosts, and run a playbook's commands on them."""

import dataclasses

from sparkctl.api.hosts import Boots, BootsQuery, Command, CommandResult, CommandResults
from sparkctl.checks.preflight import verdict
from sparkctl.control.operations import preview
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler, Route, Stream, done
from sparkctl.documents import Document
from sparkctl.errors import Exit, Refused
from sparkctl.evidence.collect import collect_evidence
from sparkctl.measure import bandwidth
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


async def collect(daemon: Daemon) -> Document:
    return await collect_evidence(daemon.context, daemon.reconciler.current)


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
