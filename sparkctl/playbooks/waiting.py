"""The steps that wait: for a state, and for a reboot."""

import functools
import time
from collections.abc import Callable
from typing import Any

from sparkctl.node.waiting import wait_until
from sparkctl.playbooks.actions import NODE_STATES, Reboot, Wait
from sparkctl.playbooks.io import ManualStepRequired, PlaybookIO, StepFailed
from sparkctl.units import show_time

POLL_INTERVAL = 0.5
# Between two looks a rank can die and be replaced, and only the events tell.
INTERRUPTIONS = ("recovering", "rolling-back", "rebooted")
SETTLED_STATES = ("failed", "degraded", "stopped")
REBOOT = ("sudo", "-n", "systemctl", "reboot")

_poll = functools.partial(wait_until, quickest=POLL_INTERVAL, slowest=POLL_INTERVAL)


def wait(action: Wait, io: PlaybookIO) -> None:
    if action.state is None:
        time.sleep(action.stay)
        return
    _until(lambda: _unmet(action, io), action.timeout)
    since, began = time.time(), time.monotonic()

    def check() -> None:
        if problem := _unmet(action, io) or (action.state == "ready" and _interruption_since(since, io)):
            raise StepFailed(f"after {show_time(time.monotonic() - began)}, {problem}")

    if action.stay:
        _poll(check, action.stay)


def reboot(action: Reboot, io: PlaybookIO) -> None:
    for node in set(action.nodes) & io.local_nodes:
        raise ManualStepRequired(
            f"this playbook runs on {node}, and a reboot would end it; run `sudo "
            f"reboot` on {', '.join(action.nodes)} yourself"
        )
    before = io.ask("boots", {"nodes": action.nodes})
    for node in (node for node in action.nodes if not before.get(node)):
        raise StepFailed(f"{node} does not answer, so nothing was rebooted")
    # The connection may go before the answer comes, so only a refusal means anything.
    replies = io.ask("execute", {"argv": REBOOT, "nodes": action.nodes, "timeout": 10})["replies"]
    if refused := [node for node, reply in replies.items() if (reply["code"] or 0) > 0]:
        nodes, why = ", ".join(refused), " ".join(replies[refused[0]]["output"].split())
        if not io.confirm(f"sparkctl may not reboot {nodes} ({why}). Run `sudo reboot` there yourself."):
            raise StepFailed(f"{nodes} was not rebooted: {why}")

    def not_back() -> str | None:
        now = io.ask("boots", {"nodes": action.nodes})
        late = [node for node in action.nodes if now.get(node) in (None, before[node])]
        return f"{', '.join(late)} has not come back from the reboot" if late else None

    _until(not_back, action.timeout)


def _until(unmet: Callable[[], str | None], timeout: float) -> None:
    if not _poll(lambda: unmet() is None, timeout) and (problem := unmet()):
        raise StepFailed(f"after {show_time(timeout)}, {problem}")


def _unmet(action: Wait, io: PlaybookIO) -> str | None:
    if action.state in NODE_STATES:
        answering = io.ask("boots", {"nodes": action.nodes})
        wrong = [node for node in action.nodes if (node in answering) != (action.state == "reachable")]
        return f"{', '.join(wrong)} is not {action.state}" if wrong else None
    status = io.ask("status", {})
    if status["state"] == action.state:
        return None
    if action.state == "ready" and status["state"] in SETTLED_STATES and not status["operation"]:
        raise StepFailed(_described(status))
    return _described(status)


def _described(status: dict[str, Any]) -> str:
    reasons = [reason for workload in status["workloads"] for reason in workload["reasons"]]
    return ": ".join([f"{status['profile'] or 'the cluster'} is {status['state']}", *reasons[:1]])


def _interruption_since(since: float, io: PlaybookIO) -> str | None:
    events = io.ask("events", {"limit": 100})["events"]
    interruptions = (one for one in events if one["kind"] in INTERRUPTIONS and one["time"] > since)
    return next((one["message"] for one in interruptions), None)
