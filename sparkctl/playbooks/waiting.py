"""The steps that wait: for a state, and for a reboot."""

import functools
import time
from collections.abc import Callable
from typing import Any

from sparkctl.node.waiting import wait_until
from sparkctl.playbooks.actions import NODE_STATES, Reboot, Wait
from sparkctl.playbooks.desk import Desk, LeftToTheOwner, StepFailed
from sparkctl.units import show_time

POLL_INTERVAL = 0.5
# Between two looks a rank can die and be replaced, and only the events tell.
BREAKS = ("recovering", "rolling-back", "rebooted")
FINAL = ("failed", "degraded", "stopped")
REBOOT = ("sudo", "-n", "systemctl", "reboot")

_poll = functools.partial(wait_until, quickest=POLL_INTERVAL, slowest=POLL_INTERVAL)


def wait(action: Wait, desk: Desk) -> None:
    if action.state is None:
        time.sleep(action.stay)
        return
    _until(lambda: _lacking(action, desk), action.timeout)
    since, began = time.time(), time.monotonic()

    def check() -> None:
        if problem := _lacking(action, desk) or (action.state == "ready" and _break_since(since, desk)):
            raise StepFailed(f"after {show_time(time.monotonic() - began)}, {problem}")

    if action.stay:
        _poll(check, action.stay)


def reboot(action: Reboot, desk: Desk) -> None:
    for node in set(action.nodes) & desk.local_nodes:
        raise LeftToTheOwner(
            f"this playbook runs on {node}, and would end with it; reboot {', '.join(action.nodes)} yourself"
        )
    before = desk.ask("boots", {"nodes": action.nodes})
    for node in (node for node in action.nodes if not before.get(node)):
        raise StepFailed(f"{node} does not answer, so nothing was rebooted")
    # The connection may go before the answer comes, so only a refusal means anything.
    replies = desk.ask("execute", {"argv": REBOOT, "nodes": action.nodes, "timeout": 10})["replies"]
    if refused := [node for node, reply in replies.items() if (reply["code"] or 0) > 0]:
        why = " ".join(replies[refused[0]]["output"].split())
        if not desk.confirm(
            f"sparkctl may not reboot {', '.join(refused)} ({why}). Run `sudo reboot` there yourself."
        ):
            raise StepFailed(f"{', '.join(refused)} was not rebooted: {why}")

    def not_back() -> str | None:
        now = desk.ask("boots", {"nodes": action.nodes})
        late = [node for node in action.nodes if now.get(node) in (None, before[node])]
        return f"{', '.join(late)} has not come back from a new boot" if late else None

    _until(not_back, action.timeout)


def _until(lacking: Callable[[], str | None], timeout: float) -> None:
    if not _poll(lambda: lacking() is None, timeout) and (problem := lacking()):
        raise StepFailed(f"after {show_time(timeout)}, {problem}")


def _lacking(action: Wait, desk: Desk) -> str | None:
    if action.state in NODE_STATES:
        answering = desk.ask("boots", {"nodes": action.nodes})
        wrong = [node for node in action.nodes if (node in answering) != (action.state == "reachable")]
        return f"{', '.join(wrong)} is not {action.state}" if wrong else None
    status = desk.ask("status", {})
    if status["state"] == action.state:
        return None
    if action.state == "ready" and status["state"] in FINAL and not status["operation"]:
        raise StepFailed(_described(status))
    return _described(status)


def _described(status: dict[str, Any]) -> str:
    reasons = [reason for workload in status["workloads"] for reason in workload["reasons"]]
    return ": ".join([f"{status['profile'] or 'the cluster'} is {status['state']}", *reasons[:1]])


def _break_since(since: float, desk: Desk) -> str | None:
    events = desk.ask("events", {"limit": 100, "follow": False})["events"]
    return next((one["message"] for one in events if one["kind"] in BREAKS and one["time"] > since), None)
