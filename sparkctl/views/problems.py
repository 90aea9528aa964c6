"""Works out what is wrong and what to do about it, so that every client gives the same advice."""

import functools
from collections.abc import Iterator

from sparkctl.api.problems import Problem, ProblemCode, Severity
from sparkctl.documents import Document
from sparkctl.policy.memory import AFTER_A_GUARD_STOP
from sparkctl.policy.reasons import Cause, has_cause
from sparkctl.states import State
from sparkctl.units import show_moment

WORKLOAD_CODES = {State.FAILED: ProblemCode.WORKLOAD_FAILED, State.DEGRADED: ProblemCode.WORKLOAD_DEGRADED}


def with_problems(status: Document, now: float) -> Document:
    """List causes before their effects: nodes, then workloads and a snapshot's readings, then the rest."""
    if (gateway := status.get("gateway")) and gateway["state"] == "up":
        # It has answered since the daemon last found it silent.
        status = status | {
            "notes": [one for one in status["notes"] if not has_cause(one, Cause.GATEWAY_SILENT)]
        }
    found = [*_of_nodes(status), *_of_workloads(status), *_of_readings(status), *_others(status, now)]
    return status | {"problems": [problem for problem in found if problem.messages]}


def _of_nodes(status: Document) -> Iterator[Problem]:
    lost = {node["name"]: node["reason"] for node in status["nodes"] if node["state"] == "unreachable"}
    messages = tuple(f"{name} is unreachable: {reason}" for name, reason in lost.items())
    remedy = (
        f"check {'its' if len(lost) == 1 else 'their'} power, network and SSH login; sparkctl keeps trying"
    )
    yield Problem(ProblemCode.NODE_UNREACHABLE, Severity.FAIL, messages, remedy, nodes=tuple(lost))


def _of_workloads(status: Document) -> Iterator[Problem]:
    lost = [node["name"] for node in status["nodes"] if node["state"] == "unreachable"]

    def is_said_above(reason: str) -> bool:
        return any(has_cause(reason, Cause.NODE_UNREACHABLE, node) for node in lost)

    for workload in sorted(status["workloads"], key=lambda one: one["state"] != State.FAILED):
        name, state = workload["name"], workload["state"]
        problem = functools.partial(Problem, workload=name)
        messages = tuple(f"{name}: {reason}" for reason in workload["reasons"] if not is_said_above(reason))
        code = WORKLOAD_CODES.get(state, ProblemCode.WORKLOAD_NOT_READY)
        level = Severity.FAIL if state == State.FAILED else Severity.WARN
        yield problem(code, level, messages, _next_step(status, workload))
        if workload["from_kept_copy"]:
            changed = f"{name}: runs a kept copy, because its binary has changed since this release"
            advice = None if status["rejected"] else "`sparkctl up` launches the new one"
            yield problem(ProblemCode.KEPT_COPY, Severity.WARN, (changed,), advice)


def _next_step(status: Document, workload: Document) -> str | None:
    name, state = workload["name"], workload["state"]
    if workload["external"] or state not in (State.STARTING, State.DEGRADED, State.FAILED):
        return None
    if state == State.STARTING:
        return f"it is on its way back; `sparkctl logs {name} -f` follows it"
    if state == State.DEGRADED:
        return _next_step_if_degraded(workload, status["paused"])
    if status["paused"]:
        return f"`sparkctl logs {name}` shows why, and `sparkctl resume` lets supervision act"
    return f"`sparkctl logs {name}` shows why, and `sparkctl restart {name}` starts it again"


def _next_step_if_degraded(workload: Document, paused: bool) -> str:
    def is_because(cause: Cause) -> bool:
        return any(has_cause(reason, cause) for reason in workload["reasons"])

    name, back = workload["name"], "`sparkctl rollback` goes to a known-good release"
    if is_because(Cause.PROBE_UNANSWERED):
        if paused:
            return "supervision is paused; after `sparkctl resume` it is relaunched if it stays silent"
        restart = f"`sparkctl restart {name}`"
        return f"sparkctl goes on asking, and relaunches it if it hangs; {restart} does so now"
    if is_because(Cause.MISSED_TEST):
        return f"it keeps running, and a restart clears no miss; {back}"
    if is_because(Cause.FLAW):
        return f"it keeps running, and is checked again; `sparkctl logs {name}` may show why, and {back}"
    return f"it keeps running; once that is mended, `sparkctl restart {name}` starts it afresh"


def _of_readings(status: Document) -> Iterator[Problem]:
    """Find what only a snapshot shows: clocks, unreadable GPUs and missing rails."""
    gpus = {node["name"]: node["gpu"] for node in status["nodes"] if node.get("gpu")}
    reasons = [reason for workload in status["workloads"] for reason in workload["reasons"]]
    clocks: dict[tuple[str, str], dict[str, str]] = {}
    for name, gpu in gpus.items():
        level, message, remedy = (gpu["clock"][key] for key in ("level", "message", "remedy"))
        if remedy and not (
            level == "fail" and any(has_cause(one, Cause.STUCK_CLOCK, name) for one in reasons)
        ):
            clocks.setdefault((level, remedy), {})[name] = message
    for (level, remedy), messages in clocks.items():
        yield _on_nodes(
            ProblemCode.GPU_CLOCK, messages, remedy, Severity.FAIL if level == "fail" else Severity.WARN
        )
    yield _on_nodes(
        ProblemCode.GPU_UNREADABLE, {name: gpu["error"] for name, gpu in gpus.items() if gpu["error"]}
    )
    short = {
        node["name"]: f"{node['rails']} of {node['rails_expected']} rails are usable"
        for node in status["nodes"]
        if node.get("rails") is not None and node["rails"] < (node["rails_expected"] or 0)
    }
    yield _on_nodes(ProblemCode.RAILS_MISSING, short, "`sparkctl preflight` says why")


def _others(status: Document, now: float) -> Iterator[Problem]:
    if fallback := status["fallback"]:
        said = f"{status['profile']} serves in place of {fallback['for']}, because {fallback['reason']}"
        remedy = f"{fallback['for']} comes back by itself; `sparkctl back` tries it now"
        yield Problem(ProblemCode.FALLBACK, Severity.WARN, (said,), remedy)
    actions = {node["name"]: node["guard_action"] for node in status["nodes"] if node["guard_action"]}
    acted = {name: f"at {show_moment(one['time'], now)}, {one['message']}" for name, one in actions.items()}
    yield _on_nodes(ProblemCode.GUARD_ACTED, acted, AFTER_A_GUARD_STOP)
    for note in status["notes"]:
        yield Problem(ProblemCode.NOTE, Severity.WARN, (note,))


def _on_nodes(
    code: ProblemCode, by_node: dict[str, str], remedy: str | None = None, level: Severity = Severity.WARN
) -> Problem:
    messages = tuple(f"{node}: {message}" for node, message in by_node.items())
    return Problem(code, level, messages, remedy, nodes=tuple(by_node))
