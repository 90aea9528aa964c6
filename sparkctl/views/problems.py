"""Works out what is wrong and what to do about it, so that every client gives the same advice."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from sparkctl.api.incidents import IncidentCause
from sparkctl.api.problems import Problem, ProblemCode, Severity
from sparkctl.api.snapshot import Snapshot
from sparkctl.api.status import Layer, Reachability, Status, Workload
from sparkctl.policy.memory import AFTER_A_GUARD_STOP
from sparkctl.policy.reasons import Cause, has_cause
from sparkctl.states import State
from sparkctl.units import show_moment

WORKLOAD_CODES = {State.FAILED: ProblemCode.WORKLOAD_FAILED, State.DEGRADED: ProblemCode.WORKLOAD_DEGRADED}


def note(code: ProblemCode, message: str, remedy: str | None = None, workload: str | None = None) -> Problem:
    return Problem(code, Severity.WARN, (message,), remedy, workload)


def with_problems(status: Status, notes: Sequence[Problem], now: float) -> Status:
    """List causes before their effects: nodes, then workloads, then the rest."""
    if (
        status.gateway and status.gateway.state == "up"
    ):  # it has answered since the daemon last found it silent
        notes = [one for one in notes if not has_cause(one.messages[0], Cause.GATEWAY_SILENT)]
    found = [
        *_of_nodes(status),
        *_of_fallback(status),
        *_of_workloads(status),
        _of_guards(status, now),
        *notes,
    ]
    sentences = tuple("; ".join(filter(None, [*one.messages, one.remedy])) for one in notes)
    return dataclasses.replace(status, problems=_real(found), notes=sentences)


def with_problems_in_readings(snapshot: Snapshot) -> Snapshot:
    """Add what only a snapshot shows, after the problems of nodes and workloads."""
    first = (ProblemCode.NODE_UNREACHABLE, ProblemCode.FALLBACK, ProblemCode.WORKLOAD_NOT_READY)
    place = sum(
        one.code in (*first, *WORKLOAD_CODES.values(), ProblemCode.KEPT_COPY) for one in snapshot.problems
    )
    found = [*snapshot.problems[:place], *_of_readings(snapshot), *snapshot.problems[place:]]
    return dataclasses.replace(snapshot, problems=_real(found))


def _real(found: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(problem for problem in found if problem.messages)


def _of_nodes(status: Status) -> Iterator[Problem]:
    lost = {node.name: node.reason for node in status.nodes if node.state is Reachability.UNREACHABLE}
    messages = tuple(f"{name} is unreachable: {reason}" for name, reason in lost.items())
    remedy = (
        f"check {'its' if len(lost) == 1 else 'their'} power, network and SSH login; sparkctl keeps trying"
    )
    yield Problem(ProblemCode.NODE_UNREACHABLE, Severity.FAIL, messages, remedy, nodes=tuple(lost))


def _of_fallback(status: Status) -> Iterator[Problem]:
    if fallback := status.fallback:
        said = f"{fallback.profile} serves in place of {status.profile}, because {fallback.reason}"
        when = "after `sparkctl resume`" if status.paused else "by itself"
        yield note(
            ProblemCode.FALLBACK, said, f"{status.profile} comes back {when}; `sparkctl back` tries it now"
        )


def _of_workloads(status: Status) -> Iterator[Problem]:
    lost = [node.name for node in status.nodes if node.state is Reachability.UNREACHABLE]

    def is_said_above(reason: str) -> bool:
        return any(has_cause(reason, Cause.NODE_UNREACHABLE, node) for node in lost)

    for workload in sorted(status.workloads, key=lambda one: one.state is not State.FAILED):
        name = workload.name
        messages = tuple(f"{name}: {reason}" for reason in workload.reasons if not is_said_above(reason))
        code = WORKLOAD_CODES.get(workload.state, ProblemCode.WORKLOAD_NOT_READY)
        level = Severity.FAIL if workload.state is State.FAILED else Severity.WARN
        yield Problem(code, level, messages, _next_step(status, workload), name)
        if workload.from_kept_copy:
            changed = f"{name}: runs a kept copy of its binary, because the original has been rebuilt or removed since"
            yield note(ProblemCode.KEPT_COPY, changed, _next_step_for_a_kept_copy(status, workload), name)


def _next_step_for_a_kept_copy(status: Status, workload: Workload) -> str | None:
    if status.rejected:
        return None
    return f"`sparkctl {_up_command(status, workload)}` launches the new binary"


def _layer_of(status: Status, workload: Workload) -> Layer | None:
    return next((one for one in status.layers if one.name == workload.layer), None)


def _up_command(status: Status, workload: Workload) -> str:
    """Return the command that reads the workload's file again."""
    layer = _layer_of(status, workload)
    return (
        f"up {layer.profile} --add"
        if layer and layer.kind == "added"
        else f"up {status.profile or ''}".strip()
    )


def _next_step(status: Status, workload: Workload) -> str | None:
    """Advise on a workload. Only a change of settings calls for `up`, which launches whatever the file says."""
    name = workload.name
    if workload.external or workload.state not in (State.STARTING, State.DEGRADED, State.FAILED):
        return None
    if workload.state is State.STARTING:
        return f"sparkctl is starting {name} again; `sparkctl logs {name} -f` follows the start"
    if workload.state is State.DEGRADED:
        return _next_step_if_degraded(status, workload)
    if status.paused:
        return f"`sparkctl logs {name}` shows why, and `sparkctl resume` turns automatic recovery on again"
    return f"`sparkctl logs {name}` shows why, and `sparkctl restart {name}` starts it again"


def _next_step_if_degraded(status: Status, workload: Workload) -> str:
    def is_because(cause: Cause) -> bool:
        return any(has_cause(reason, cause) for reason in workload.reasons)

    name, back = workload.name, "`sparkctl rollback` goes to a known-good release"
    if is_because(Cause.PROBE_UNANSWERED):
        if status.paused:
            return f"automatic recovery is paused; after `sparkctl resume`, {name} is relaunched if it stays silent"
        restart = f"`sparkctl restart {name}`"
        return f"sparkctl goes on asking, and relaunches {name} if it hangs; {restart} does so now"
    if is_because(Cause.MISSED_TEST):
        return f"{name} keeps running, and stays degraded until it passes that test; {back}"
    if is_because(Cause.FLAW):
        return f"{name} keeps running, and is checked again; `sparkctl logs {name}` may show why, and {back}"
    if is_because(Cause.KV_TOKENS) and (layer := _layer_of(status, workload)):
        return (
            f"{name} keeps running; in the file of {layer.profile}, lower `memory.reserve` to give the KV cache more, "
            f"or change `expect.kv_tokens`, and then run `sparkctl {_up_command(status, workload)}`"
        )
    return f"{name} keeps running; once the cause is mended, `sparkctl restart {name}` starts it afresh"


def _of_guards(status: Status, now: float) -> Problem:
    actions = {node.name: node.guard_action for node in status.nodes if node.guard_action}
    acted = {name: f"at {show_moment(one.time, now)}, {one.message}" for name, one in actions.items()}
    # An incident knows what took the memory, which may be nothing of sparkctl's.
    explained = {one.node for one in status.incidents if one.cause is IncidentCause.GUARD}
    why = "`sparkctl why` shows what took the memory, and how to keep that from happening again"
    return _on_nodes(ProblemCode.GUARD_ACTED, acted, why if explained >= set(acted) else AFTER_A_GUARD_STOP)


def _of_readings(snapshot: Snapshot) -> Iterator[Problem]:
    gpus = {node.name: node.gpu for node in snapshot.nodes if node.gpu}
    reasons = [reason for workload in snapshot.workloads for reason in workload.reasons]
    clocks: dict[tuple[Severity, str], dict[str, str]] = {}
    for name, gpu in gpus.items():
        level = Severity.FAIL if gpu.clock.level == "fail" else Severity.WARN
        is_said = level is Severity.FAIL and any(has_cause(one, Cause.STUCK_CLOCK, name) for one in reasons)
        if gpu.clock.remedy and not is_said:
            clocks.setdefault((level, gpu.clock.remedy), {})[name] = gpu.clock.message
    for (level, remedy), messages in clocks.items():
        yield _on_nodes(ProblemCode.GPU_CLOCK, messages, remedy, level)
    yield _on_nodes(ProblemCode.GPU_UNREADABLE, {name: gpu.error for name, gpu in gpus.items() if gpu.error})
    short = {
        node.name: f"{node.rails} of {node.rails_expected} rails are usable"
        for node in snapshot.nodes
        if node.rails is not None and node.rails < (node.rails_expected or 0)
    }
    yield _on_nodes(ProblemCode.RAILS_MISSING, short, "`sparkctl preflight` says why")


def _on_nodes(
    code: ProblemCode, by_node: dict[str, str], remedy: str | None = None, level: Severity = Severity.WARN
) -> Problem:
    messages = tuple(f"{node}: {message}" for node, message in by_node.items())
    return Problem(code, level, messages, remedy, nodes=tuple(by_node))
