"""Asks the running gateway. One that is being replaced still has open requests, so there may be several processes."""

import json
import os
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

from sparkctl.home import Home
from sparkctl.node.files import is_locked

CLIENT_HEADER = "Sparkctl-Client"
"""A request names its client with this header, which outranks the name of its key and its address."""
TIMEOUT = 2.0


class Client(TypedDict):
    name: str
    open: int
    """Requests that are at a server now."""
    held: int
    """Requests that wait for a server."""
    total: int
    """Requests that have reached a server."""
    refused: int
    last: float
    """When it last asked, in Unix time."""


class State(TypedDict):
    pid: int
    version: str
    url: str | None
    """None while it cannot listen, and `problem` says why."""
    problem: str | None
    open: int
    held: int
    total: int
    refused: int
    clients: list[Client]
    open_at: dict[str, int]
    """The open requests by group."""
    unused_for: dict[str, float]
    """The seconds since each group's last request."""
    asked_for: list[str]
    """The profiles that held requests wait for to be started on demand."""
    models: list[dict[str, Any]]
    """`name`, `workload`, `state`, `reason` and `context`."""
    retiring: list[int]
    """The pids of processes that only finish their open requests."""


def read_state(home: Home, message: dict[str, Any] | None = None) -> State | None:
    """Return the combined state of all gateway processes, or None if none answers. This blocks."""
    answers = [answer for lock in running(home) if (answer := ask(home, lock, message or {}))]
    if not answers:
        return None
    state: State = min(answers, key=lambda answer: bool(answer["retiring"])).copy()
    clients = summed(client for answer in answers for client in answer["clients"])
    groups = {group for answer in answers for group in answer["open_at"]}
    state["clients"], state["retiring"] = clients, [pid for answer in answers for pid in answer["retiring"]]
    state["open_at"] = {group: sum(answer["open_at"].get(group, 0) for answer in answers) for group in groups}
    # A gateway of an earlier release has neither of these.
    state["asked_for"] = sorted({name for answer in answers for name in answer.get("asked_for", ())})
    spans = (item for answer in answers for item in answer.get("unused_for", {}).items())
    state["unused_for"] = dict(sorted(spans, key=lambda item: -item[1]))
    for count in ("open", "held", "total", "refused"):
        state[count] = sum(client[count] for client in clients)
    return state


def summed(clients: Iterable[Client]) -> list[Client]:
    by_name: dict[str, Client] = {}
    for client in clients:
        if known := by_name.get(client["name"]):
            for count in ("open", "held", "total", "refused"):
                known[count] += client[count]
            known["last"] = max(known["last"], client["last"])
        else:
            by_name[client["name"]] = client.copy()
    return sorted(by_name.values(), key=lambda client: client["name"])


def running(home: Home) -> list[Path]:
    """Return the lock of each gateway process, which is named after its pid."""
    return [lock for lock in sorted(home.gateway.glob("[0-9]*.lock")) if is_locked(lock)]


def ask(
    home: Home, lock: Path, message: dict[str, Any], handed: list[int] | None = None, timeout: float = TIMEOUT
) -> State | None:
    """Send a message to one process and return its state. `handed` collects the descriptors that it sends."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(os.fspath(home.socket_beside(lock)))
            connection.sendall(json.dumps(message).encode() + b"\n")
            if handed is not None:
                handed += socket.recv_fds(connection, 1, 1)[1]
            with connection.makefile("rb") as reply:
                state: State = json.loads(reply.readline())
                return state
    except (OSError, ValueError):
        return None
