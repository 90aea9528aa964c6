"""Builds the status."""

import dataclasses
from collections.abc import Iterator

from sparkctl.api import status as api
from sparkctl.api.problems import Problem, ProblemCode, Severity
from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import services_on
from sparkctl.cluster.gateway_manager import gateway_state
from sparkctl.cluster.other_controller import controller_of, remedy
from sparkctl.cluster.profiles import how_to_take_over
from sparkctl.policy.health import profile_state, worst
from sparkctl.remote.fleet import Answers
from sparkctl.states import State
from sparkctl.store.records import FALLBACK, PROFILE, LayerKind, Mark, OperationKind, kind_of
from sparkctl.tasks import in_background
from sparkctl.views import operations
from sparkctl.views.incidents import last_days_incidents
from sparkctl.views.jobs import progress
from sparkctl.views.layers import (
    describe_fallback,
    describe_layers,
    describe_lease,
    notes_on_files,
    notes_on_layers,
    rejected_release,
)
from sparkctl.views.problems import note, with_problems
from sparkctl.views.workloads import Services, describe_workloads
from sparkctl.wire.codec import decode
from sparkctl.wire.requests import LookAtServices, NodeState

GUARD_ACTIONS_SHOWN_FOR = 24 * 3600
GATEWAY_FIGURES = ("url", "open", "held", "total", "refused", "clients")


async def status(context: Context, *, as_reported: bool = False) -> api.Status:
    """With `as_reported`, take each node's last report in place of asking it."""
    async with in_background(_gateway(context)) as asking:
        cluster, notes = await _of_cluster(context, as_reported)
        gateway = await asking
    # Only now is it known whether cluster.yaml asks for one.
    if context.config.current.gateway or gateway.state == "up":
        cluster = dataclasses.replace(cluster, gateway=gateway)
    cluster = dataclasses.replace(cluster, incidents=last_days_incidents(context))
    return with_problems(cluster, notes, context.store.clock.wall())


async def _of_cluster(context: Context, as_reported: bool) -> tuple[api.Status, list[Problem]]:
    store, problem = context.store, context.config.read_or_last_valid()
    for _ in range(3):
        launches, names = store.live_launches(), list(context.nodes)
        answers = await (context.nodes.last_states() if as_reported else context.nodes.fetch_states(names))
        services = await _look_at_services(context, answers)
        # A launch that moved on while the nodes were asked would be judged by ranks from before it.
        if (store.live_launches(), list(context.nodes)) == (launches, names):
            break
    layers, changing = store.layers, context.activity.changing
    shown = layers.get(PROFILE)
    entry = store.releases.entry(shown.release) if shown else None
    seen = context.nodes.ranks_seen(answers.replies)
    workloads = describe_workloads(context, seen, services)
    taken = {node: state for node, state in answers.replies.items() if node not in seen}
    strangers = any(rank.running for node in taken for rank in answers.replies[node].ranks)
    state = _state(context, workloads)
    job = next((one for one in changing if one.stored.kind is OperationKind.RUN), None)
    if job and state is State.STOPPED:
        state = State.READY if job.working_since and not job.job_report else State.STARTING
    elif state is State.STOPPED and (strangers or (answers.failures and not layers)):
        state = State.UNKNOWN
    rejected = None if problem else rejected_release(context)
    jobs = tuple(progress(context, one) for one in changing if one.working_since is not None)
    described = api.Status(
        profile=entry.profile if entry else None,
        state=state,
        release=entry.id if entry else None,
        known_good=entry is not None and entry.known_good,
        marked_bad=entry is not None and entry.mark is Mark.BAD,
        rejected=rejected,
        operation=changing[0].stored.kind if changing else None,
        operations=tuple(operations.describe(one.stored) for one in context.activity.unfinished),
        paused=store.paused,
        lease=describe_lease(context, layers[PROFILE].lease if PROFILE in layers else None),
        fallback=describe_fallback(context),
        job=next(iter(jobs), None),
        jobs=jobs,
        layers=describe_layers(context),
        workloads=tuple(workloads),
        nodes=tuple(_node(context, name, answers) for name in context.nodes),
    )
    return described, [
        *_notes(context, problem, taken),
        *(() if problem else notes_on_files(context, rejected)),
    ]


def _notes(context: Context, config_problem: str | None, taken: dict[str, NodeState]) -> Iterator[Problem]:
    if config_problem:
        code = ProblemCode.RENAMING_WAITS if context.config.is_valid else ProblemCode.CONFIG_INVALID
        yield note(code, config_problem)
    if error := context.problems.recent_error:
        yield note(ProblemCode.DAEMON, error)
    yield from _of_other_controllers(context, taken)
    yield from (note(ProblemCode.DAEMON, message) for message in context.problems.all())
    if not context.home.database.exists():
        yield note(
            ProblemCode.DATABASE_GONE,
            f"{context.home.database} is gone, and what it held will be lost when this daemon ends",
            f"run `sparkctl daemon stop`; then, to adopt what runs, {how_to_take_over(context)}",
        )
    yield from notes_on_layers(context)


def _of_other_controllers(context: Context, taken: dict[str, NodeState]) -> Iterator[Problem]:
    damaged = [node for node, state in taken.items() if state.controller and state.controller.is_unknown]
    for node in damaged:
        message = f"{node} has a damaged record of which sparkctl controls it"
        yield note(
            ProblemCode.OTHER_CONTROLLER, message, f"to control it from here, {how_to_take_over(context)}"
        )
    if others := {node: state for node, state in taken.items() if node not in damaged}:
        other = controller_of(context, others)
        messages = tuple(f"{node} takes its orders from {other.who}" for node in others)
        advice = remedy(context, other, "status")
        yield Problem(ProblemCode.OTHER_CONTROLLER, Severity.WARN, messages, advice, nodes=tuple(others))


def _state(context: Context, workloads: list[api.Workload]) -> State:
    """Sum the workloads' states up. An owner's service counts only while a workload of ours is wanted."""
    wanted = context.goals.wanted
    is_up = any(not group.workload.in_base for group in (*wanted.groups, *wanted.services))
    services = {group.workload.name for group in wanted.services if is_up}
    counted = [one for one in workloads if not one.external or one.name in services]
    kinds = {one.name: kind_of(one.layer or PROFILE) for one in counted}
    beside = (LayerKind.BASE, LayerKind.ADDED) if PROFILE in wanted.layers else (LayerKind.BASE,)
    own, others = (
        [one.state for one in counted if (kinds[one.name] in beside) == side] for side in (False, True)
    )
    state = profile_state(own, others)
    return worst([state, State.DEGRADED]) if FALLBACK in wanted.layers else state


async def _look_at_services(context: Context, answers: Answers[NodeState]) -> Services:
    declared = context.goals.wanted.declared.values()
    groups = [group for placed in declared for group in placed.groups]
    requests = {node: LookAtServices(own) for node in answers.replies if (own := services_on(node, groups))}
    found = await context.nodes.ask_each(requests)
    return {node: states.found for node, states in found.replies.items()}


def _node(context: Context, name: str, answers: Answers[NodeState]) -> api.Node:
    state = answers.replies.get(name)
    memory = state.memory if state else None
    action = context.store.guard_action(name)
    is_recent = action and context.store.clock.wall() - action["time"] < GUARD_ACTIONS_SHOWN_FOR
    return api.Node(
        name=name,
        state=api.Reachability.UP if state else api.Reachability.UNREACHABLE,
        reason=answers.failures.get(name),
        memory_available=memory.available if memory else None,
        memory_total=memory.total if memory else None,
        memory_free=memory.free if memory else None,
        memory_cache=memory.cached if memory else None,
        guard=state.guard_alive if state else None,
        guard_action=api.GuardAction(**action) if action and is_recent else None,
    )


async def _gateway(context: Context) -> api.Gateway:
    said = dict(await gateway_state(context.home) or {})
    return decode(
        api.Gateway,
        {key: said.get(key) for key in GATEWAY_FIGURES} | {"state": "up" if said.get("url") else "down"},
    )
