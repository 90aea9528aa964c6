"""The handlers that examine the hosts, and run a playbook's commands on them."""

from sparkctl.api.checks import PreflightRequest
from sparkctl.api.fit import Fit, FitRequest
from sparkctl.api.hosts import Boots, BootsQuery, Command, CommandResult, CommandResults
from sparkctl.checks.preflight import verdict
from sparkctl.control.operations import preview
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.documents import Document
from sparkctl.evidence.collect import collect_evidence
from sparkctl.views.fit import fit
from sparkctl.wire.requests import Execute

# A node that reboots under a command never answers.
GRACE = 10.0


async def preflight(daemon: Daemon, request: PreflightRequest) -> Document:
    inputs = await preview.examine(daemon.context, request.profile, stored=request.stored)
    return verdict(inputs, request.only, strict=request.strict)


async def estimate_fit(daemon: Daemon, request: FitRequest) -> Fit:
    await daemon.context.config.settle_names()
    return await fit(daemon.context, request)


async def collect(daemon: Daemon) -> Document:
    return await collect_evidence(daemon.context)


async def execute(daemon: Daemon, command: Command) -> CommandResults:
    await daemon.context.config.settle_names()
    daemon.context.config.read_or_last_valid()
    nodes, request = daemon.context.nodes, Execute(command.argv, command.timeout, command.env)
    answers = await nodes.each(command.nodes, lambda client: client.ask(request, request.timeout + GRACE))
    replies = {node: CommandResult(reply.code, reply.output) for node, reply in answers.replies.items()}
    return CommandResults(replies, answers.failures)


async def boots(daemon: Daemon, query: BootsQuery) -> Boots:
    await daemon.context.config.settle_names()
    daemon.context.config.read_or_last_valid()
    answers = await daemon.context.nodes.fetch_states(query.nodes)
    return {node: state.boot_id for node, state in answers.replies.items()}


HANDLERS: dict[str, Handler] = {
    "preflight": preflight,
    "fit": estimate_fit,
    "collect": collect,
    "execute": execute,
    "boots": boots,
}
