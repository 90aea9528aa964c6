"""The handlers of `power status`, `power cycle` and `power test`."""

from sparkctl.api.operations import Operation
from sparkctl.api.power import NodeRequest, PowerStatus
from sparkctl.control.power.report import power_status
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.views import operations


async def status(daemon: Daemon) -> PowerStatus:
    return await power_status(daemon.context, daemon.power_watch, daemon.witness)


async def cycle(daemon: Daemon, request: NodeRequest) -> Operation:
    return operations.describe((await daemon.power.ask_for(request)).stored)


HANDLERS: dict[str, Handler] = {"power": status, "power_cycle": cycle, "power_test": cycle}
