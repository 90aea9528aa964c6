"""Builds the document of `status`."""

from collections.abc import Iterator

from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import services_on
from sparkctl.cluster.gateway_manager import gateway_state
from sparkctl.cluster.job_report import job_report
from sparkctl.documents import Document
from sparkctl.policy.health import profile_state, worst
from sparkctl.remote.fleet import Answers
from sparkctl.states import State
from sparkctl.store.records import FALLBACK, PROFILE, Mark, OperationKind
from sparkctl.tasks import together
from sparkctl.views import operations
from sparkctl.views.layers import (
    describe_fallback,
    describe_layers,
    describe_lease,
    notes_on_files,
    notes_on_layers,
    rejected_release,
)
from sparkctl.views.workloads import Services, describe_workloads
from sparkctl.wire.requests import LookAtServices, NodeState

GUARD_ACTIONS_SHOWN_FOR = 24 * 3600
GATEWAY_FIGURES = ("url", "open", "held", "total", "refused", "clients")


async def status(context: Context) -> Document:
    store, problem = context.store, context.config.read_or_last_valid()
    for _ in range(3):
        launches = store.live_launches()
        answers = await context.nodes.fetch_states(context.nodes)
        services = await _look_at_services(context, answers)
        # A launch that moved on while the nodes were asked would be judged by ranks from before it.
        if store.live_launches() == launches:
            break
    layers, changing = store.layers, context.activity.changing
    shown = layers.get(FALLBACK) or layers.get(PROFILE)
    entry = store.releases.entry(shown.release) if shown else None
    seen = context.nodes.ranks_seen(answers.replies)
    workloads = describe_workloads(context, seen, services)
    taken = [node for node in answers.replies if node not in seen]
    strangers = any(rank.running for node in taken for rank in answers.replies[node].ranks)
    state = _state(context, workloads)
    job = next((one for one in changing if one.stored.kind is OperationKind.RUN), None)
    if job and state is State.STOPPED:
        state = State.READY if job.working_since and not job.job_report else State.STARTING
    elif state is State.STOPPED and (strangers or (answers.failures and not layers)):
        state = State.UNKNOWN
    rejected = None if problem else rejected_release(context)
    return {
        "profile": entry.profile if entry else None,
        "state": state,
        "release": entry.id if entry else None,
        "known_good": entry is not None and entry.known_good,
        "marked_bad": entry is not None and entry.mark is Mark.BAD,
        "rejected": rejected,
        "operation": changing[0].stored.kind if changing else None,
        "operations": [operations.describe(one.stored) for one in context.activity.unfinished],
        "paused": store.paused,
        "lease": describe_lease(context, layers[PROFILE].lease if PROFILE in layers else None),
        "fallback": describe_fallback(context),
        "job": job_report(context, job, with_failures=False) if job and job.working_since else None,
        "layers": describe_layers(context),
        "workloads": workloads,
        "nodes": [_node(context, name, answers) for name in context.nodes],
        "notes": [*_notes(context, problem, taken), *(() if problem else notes_on_files(context, rejected))],
    }


def _notes(context: Context, config_problem: str | None, taken: list[str]) -> Iterator[str]:
    yield from filter(None, [config_problem, context.problems.recent_error])
    for node in taken:
        yield f"{node} takes its orders from another sparkctl; `up PROFILE --take-over` moves it here"
    yield from context.problems.all()
    if not context.home.database.exists():
        yield (
            f"{context.home.database} is gone, and what it held will be lost when this daemon ends; "
            "run `sparkctl daemon stop`, then `sparkctl up PROFILE --take-over`"
        )
    yield from notes_on_layers(context)


def _state(context: Context, workloads: list[Document]) -> State:
    """Sum the workloads' states up. An owner's service counts only while a workload of ours is wanted."""
    wanted = context.goals.wanted
    is_up = any(not group.workload.in_base for group in (*wanted.groups, *wanted.services))
    services = {group.workload.name for group in wanted.services if is_up}
    counted = [one for one in workloads if not one["external"] or one["name"] in services]
    own, of_base = ([one["state"] for one in counted if one["base"] == base] for base in (False, True))
    state = profile_state(own, of_base)
    return worst([state, State.DEGRADED]) if FALLBACK in wanted.layers else state


async def _look_at_services(context: Context, answers: Answers[NodeState]) -> Services:
    declared = context.goals.wanted.declared.values()
    groups = [group for placed in declared for group in placed.groups]
    requests = {node: LookAtServices(own) for node in answers.replies if (own := services_on(node, groups))}
    found = await context.nodes.ask_each(requests)
    return {node: states.found for node, states in found.replies.items()}


def _node(context: Context, name: str, answers: Answers[NodeState]) -> Document:
    state = answers.replies.get(name)
    memory = state and state.memory
    action = context.store.guard_action(name)
    is_recent = action and context.store.clock.wall() - action["time"] < GUARD_ACTIONS_SHOWN_FOR
    return {
        "name": name,
        "state": "up" if state else "unreachable",
        "reason": answers.failures.get(name),
        "memory_available": memory and memory.available,
        "memory_total": memory and memory.total,
        "memory_free": memory and memory.free,
        "memory_cache": memory and memory.cached,
        "guard": state.guard_alive if state else None,
        "guard_action": action if is_recent else None,
    }


async def status_with_gateway(context: Context) -> Document:
    cluster, gateway = await together([status(context), _gateway(context)])
    # Only now is it known whether cluster.yaml asks for one.
    has_one = context.config.current.gateway or gateway["state"] == "up"
    return cluster | {"gateway": gateway if has_one else None}


async def _gateway(context: Context) -> Document:
    said = dict(await gateway_state(context.home) or {})
    return {"state": "up" if said.get("url") else "down", **{key: said.get(key) for key in GATEWAY_FIGURES}}
