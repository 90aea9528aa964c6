"""The first line of `status` and `top`. It names the workloads when one word would be untrue of some."""

import re

from sparkctl.documents import Document
from sparkctl.wording import listed

# Splitting a headline at this gives its states at the odd places, to be coloured.
STATES = re.compile(r"(?:(?<= is )|(?<= has ))(ready|degraded|starting|stopping|unknown|failed)\b")
SERVING = ("ready", "degraded")


def headline(status: Document) -> str:
    profile = status["profile"]
    jobs = [layer["profile"] for layer in status["layers"] if layer["kind"] == "job"]
    own = [one for one in status["workloads"] if one["layer"] == "profile"]
    if jobs and all(one["state"] == "stopped" for one in own):
        waits = f", and {profile} waits for it" if any(one["displaced_by"] for one in own) else ""
        return f"A job of {listed(jobs)} is running{waits}."
    if profile is None and any(
        one["code"] == "other_controller" and one["nodes"] for one in status["problems"]
    ):
        return "Another sparkctl controls these nodes, so this one cannot tell what is up."
    if profile is None:
        return f"No profile is {'active' if status['workloads'] else 'up'}; `sparkctl profiles` lists them."
    return f"{profile} {_condition(status, own)} ({_details(status)})"


def _condition(status: Document, own: list[Document]) -> str:
    serving = [one for one in own if one["state"] in SERVING]
    troubled = [one for one in status["workloads"] if one["state"] not in ("ready", "stopped")]
    others = [one for one in troubled if one not in serving]
    if not serving or not others or status["state"] == "ready":
        return _in_state(status["state"])
    if any(one in own for one in others):
        return f"is partly up: {_each(serving)}, but {_each(others)}"
    return f"{_in_state('degraded' if len(others) < len(troubled) else 'ready')}, but {_each(others)}"


def _in_state(state: str) -> str:
    return "has failed" if state == "failed" else f"is {state}"


def _each(workloads: list[Document]) -> str:
    return listed(f"{one['name']} {_in_state(one['state'])}" for one in workloads)


def _details(status: Document) -> str:
    details = [
        f"release {status['release']}",
        status["known_good"] and "known-good",
        status["marked_bad"] and "marked bad",
        status["paused"] and "supervision paused",
        *map(_operation, status["operations"]),
        "nothing had to start or stop" if status.get("changed") is False else None,
    ]
    return ", ".join(filter(None, details))


def _operation(operation: Document) -> str:
    if operation["state"] == "queued":
        return f"`{operation['kind']}` is queued"
    if operation["origin"] == "lease":
        return "going back, because its time is over"
    return f"`{operation['kind']}` is running"
