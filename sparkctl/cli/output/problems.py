"""What is wrong and what to do about it, from the document of `status`."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sparkctl.cli.output.terminal import one_line
from sparkctl.documents import Document


class Problem(NamedTuple):
    level: str
    """`fail` or `warn`."""
    lines: list[str]
    """One for each node or reason. Where room is short, the first stands for the rest."""
    next: str | None = None


def problems_in(document: Document, readings: Sequence[Problem] = ()) -> list[Problem]:
    """List causes before their effects: nodes, then workloads and what `top` has read, then the rest."""
    return _tidy([*_of_nodes(document), *_of_workloads(document), *readings, *_others(document)])


def problems_in_readings(nodes: Sequence[Document], workloads: Sequence[Document]) -> list[Problem]:
    """Return the problems that only `top` sees: clocks, unreadable GPUs and missing rails."""
    gpus = {node["name"]: node["gpu"] for node in nodes if node["gpu"]}
    reasons = [reason for workload in workloads for reason in workload["reasons"]]
    clocks: dict[str, Problem] = {}
    for name, gpu in gpus.items():
        level, message, remedy = (gpu["clock"][key] for key in ("level", "message", "remedy"))
        if remedy and not any(reason.startswith(f"{name}: ") and remedy in reason for reason in reasons):
            clocks.setdefault(remedy, Problem(level, [], remedy)).lines.append(f"{name}: {message}")
    unread = [f"{name}: {gpu['error']}" for name, gpu in gpus.items() if gpu["error"]]
    short = [
        f"{node['name']}: {node['rails']} of {node['rails_expected']} rails are usable"
        for node in filter(lacks_rails, nodes)
    ]
    rails = Problem("warn", short, "`sparkctl preflight` says why")
    return _tidy([*clocks.values(), Problem("warn", unread), rails])


def lacks_rails(node: Document) -> bool:
    return node["rails"] is not None and node["rails"] < (node["rails_expected"] or 0)


def _tidy(found: Iterable[Problem]) -> list[Problem]:
    return [one._replace(lines=list(map(one_line, one.lines))) for one in found if one.lines]


def show_moment(moment: float) -> str:
    soon = abs(moment - time.time()) < 20 * 3600
    return time.strftime("%H:%M:%S" if soon else "%Y-%m-%d %H:%M", time.localtime(moment))


def _unreachable(document: Document) -> list[Document]:
    return [node for node in document["nodes"] if node["state"] == "unreachable"]


def _of_nodes(document: Document) -> Iterator[Problem]:
    lines = [f"{node['name']} is unreachable: {node['reason']}" for node in _unreachable(document)]
    whose = "its" if len(lines) == 1 else "their"
    yield Problem("fail", lines, f"check {whose} power, network and SSH login; sparkctl keeps trying")


def _of_workloads(document: Document) -> Iterator[Problem]:
    said = {f"{node['name']} is out of reach" for node in _unreachable(document)}
    for workload in sorted(document["workloads"], key=lambda one: one["state"] != "failed"):
        name, state = workload["name"], workload["state"]
        lines = [f"{name}: {reason}" for reason in workload["reasons"] if reason not in said]
        yield Problem("fail" if state == "failed" else "warn", lines, _next_step(document, workload))
        if workload["from_kept_copy"]:
            changed = f"{name}: runs a kept copy, because its binary has changed since this release"
            yield Problem("warn", [changed], "`sparkctl up` launches the new one")


def _next_step(document: Document, workload: Document) -> str | None:
    name, state = workload["name"], workload["state"]
    if workload["external"] or state in ("unknown", "stopping", "ready", "stopped"):
        return None
    if state == "starting":
        return f"it is on its way back; `sparkctl logs {name} -f` follows it"
    if state == "degraded":
        return _next_step_if_degraded(name, workload["reasons"], document["paused"])
    if document["paused"]:
        return f"`sparkctl logs {name}` shows why, and `sparkctl resume` lets supervision act"
    return f"`sparkctl logs {name}` shows why, and `sparkctl up` starts it again"


def _next_step_if_degraded(name: str, reasons: Sequence[str], paused: bool) -> str:
    def any_begins(*words: str) -> bool:
        return any(reason.startswith(words) for reason in reasons)

    back = "`sparkctl rollback` goes to a known-good release"
    if any_begins("it did not answer the last probe"):
        if paused:
            return "supervision is paused; after `sparkctl resume` it is relaunched if it stays silent"
        restart = f"`sparkctl restart {name}`"
        return f"sparkctl goes on asking, and relaunches it if it hangs; {restart} does so now"
    if any_begins("it missed "):
        return f"it keeps running, and a restart clears no miss; {back}"
    if any_begins("its chat route fails", "it refuses requests", "it emits one token", "it runs on the CPU"):
        return f"it keeps running, and is checked again; `sparkctl logs {name}` may show why, and {back}"
    return f"it keeps running; once that is mended, `sparkctl restart {name}` starts it afresh"


def _others(document: Document) -> Iterator[Problem]:
    acted = [(node["name"], node["guard_action"]) for node in document["nodes"] if node["guard_action"]]
    if acted:
        from sparkctl.policy.memory import AFTER_A_GUARD_STOP  # its imports would slow every `status`

        lines = [f"{name}: at {show_moment(action['time'])}, {action['message']}" for name, action in acted]
        yield Problem("warn", lines, AFTER_A_GUARD_STOP)
    for note in document["notes"]:
        yield Problem("warn", [note])
