"""Lets a server finish its open requests or its queue."""

from sparkctl.cluster.engine_client import EngineClient
from sparkctl.control.running_operation import RunningOperation
from sparkctl.event_kinds import EventKind
from sparkctl.policy.liveness import UNREADABLE_IN_A_ROW
from sparkctl.store.records import Launch
from sparkctl.tasks import poll
from sparkctl.units import show_time
from sparkctl.wording import counted


async def drain(run: RunningOperation, launch: Launch, at_the_deadline: str = "will be cut off") -> None:
    """Wait for open requests. The gateway's count covers engines that report none, and requests still on their way."""
    context = run.context
    if (placed := context.goals.placed(launch)) is None:
        return
    limit, shown, unreadable = placed.settings.timeouts.drain, None, 0
    async for _ in poll(limit, slowest=0.5):
        if is_stopping := context.activity.is_stopping(launch.id):
            await context.gateway.update()
        at_gateway = context.gateway.open_requests(launch.group) if is_stopping else 0
        load = await EngineClient(context, launch).load(placed.engine)
        unreadable = 0 if load or placed.engine.load_path is None else unreadable + 1
        requests = max((load and load.requests) or 0, at_gateway)
        if context.activity.why_hung(launch.id) or not (requests or unreadable):
            return
        if not requests and unreadable >= UNREADABLE_IN_A_ROW:
            message = "its open requests cannot be counted, so sparkctl does not wait for them"
            run.record(EventKind.WARNING, message, workload=launch.group)
            return
        if requests and requests != shown:
            shown = requests
            message = f"waiting for {counted(shown, 'open request')}, up to {show_time(limit)}"
            run.record(EventKind.DRAINING, message, workload=launch.group)
    if shown:
        message = (
            f"{counted(shown, 'request')} did not finish within {show_time(limit)}, and {at_the_deadline}"
        )
        run.record(EventKind.WARNING, message, workload=launch.group)
