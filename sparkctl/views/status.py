"""Builds the document of `status`."""

from collections.abc import Iterator

from sparkctl.cluster.activity import CurrentOperation
from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import services_on
from sparkctl.cluster.gateway_manager import gateway_state
from sparkctl.cluster.job_report import job_report
from sparkctl.cluster.lease import idle_for
from sparkctl.cluster.profiles import declared_profile
from sparkctl.documents import Document
from sparkctl.errors import ConfigError
from sparkctl.plan.diff import is_declared_alike
from sparkctl.policy.health import profile_state
from sparkctl.remote.fleet import Answers
from sparkctl.states import State
from sparkctl.store.records import Mark, OperationKind
from sparkctl.tasks import together
from sparkctl.views.workloads import Services, describe_workloads
from sparkctl.wire.requests import LookAtServices, NodeState

GUARD_ACTIONS_SHOWN_FOR = 24 * 3600
GATEWAY_FIGURES = ("url", "open", "held", "total", "refused", "clients")


async def status(context: Context, running: CurrentOperation | None) -> Document:
    store, problem = context.store, context.config.read_or_last_valid()
    for _ in range(3):
        launches = store.live_launches()
        answers = await context.nodes.fetch_states(context.nodes)
        services = await _look_at_services(context, answers)
        # A launch that moved on while the nodes were asked would be judged by ranks from before it.
        if store.live_launches() == launches:
            break
    running = None if running and running.finished else running
    entry = store.releases.entry(wanted.release) if (wanted := store.wanted) else None
    seen = context.nodes.ranks_seen(answers.replies)
    workloads = describe_workloads(context, seen, services, switching=bool(running and running.busy_nodes))
    taken = [node for node in answers.replies if node not in seen]
    strangers = any(rank.running for node in taken for rank in answers.replies[node].ranks)
    state = _state(context, workloads)
    if running and running.kind is OperationKind.RUN and state is State.STOPPED:
        state = State.READY if running.working_since and not running.job_report else State.STARTING
    elif state is State.STOPPED and (strangers or (answers.failures and not wanted)):
        state = State.UNKNOWN
    job = job_report(context, running, with_failures=False) if running and running.working_since else None
    return {
        "profile": entry.profile if entry else None,
        "state": state,
        "release": entry.id if entry else None,
        "known_good": entry is not None and entry.known_good,
        "marked_bad": entry is not None and entry.mark is Mark.BAD,
        "operation": running.kind if running else None,
        "paused": store.paused,
        "lease": _lease(context),
        "job": job,
        "workloads": workloads,
        "nodes": [_node(context, name, answers) for name in context.nodes],
        "notes": list(_notes(context, problem, taken)),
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
    release = context.goals.wanted_release()
    if release and not release.trial and not config_problem:
        try:
            if not is_declared_alike(release, declared_profile(context, release.profile)):
                yield f"the file of {release.profile} differs from this release; `sparkctl up` applies it"
        except ConfigError as error:
            yield f"the file of {release.profile} can no longer be launched: {str(error).splitlines()[0]}"


def _state(context: Context, workloads: list[Document]) -> State:
    """Sum the workloads' states up. An owner's service counts only while a workload of ours is wanted."""
    wanted = context.store.wanted
    is_up = context.goals.profile_up(wanted, with_services=True)
    services = {group.workload.name for group in context.goals.services(wanted) if is_up}
    counted = [one for one in workloads if not one["external"] or one["name"] in services]
    own, of_base = ([one["state"] for one in counted if one["base"] == base] for base in (False, True))
    return profile_state(own, of_base)


async def _look_at_services(context: Context, answers: Answers[NodeState]) -> Services:
    declared = release.workloads if (release := context.goals.wanted_release()) else ()
    groups = [group for placed in declared for group in placed.groups]
    requests = {node: LookAtServices(own) for node in answers.replies if (own := services_on(node, groups))}
    found = await context.nodes.ask_each(requests)
    return {node: states.found for node, states in found.replies.items()}


def _node(context: Context, name: str, answers: Answers[NodeState]) -> Document:
    state = answers.replies.get(name)
    memory = state and state.memory
    action = context.store.guard_action(name)
    is_recent = action and context.now() - action["time"] < GUARD_ACTIONS_SHOWN_FOR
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


def _lease(context: Context) -> Document | None:
    if (lease := context.store.lease) is None:
        return None
    return {
        "back_to": context.goals.profile_up(lease.back_to),
        "ends": lease.ends,
        "seconds": lease.seconds,
        "until_idle": lease.idle,
        "idle_for": None if lease.idle is None else idle_for(context, lease),
    }


async def status_with_gateway(context: Context, running: CurrentOperation | None) -> Document:
    cluster, gateway = await together([status(context, running), _gateway(context)])
    # Only now is it known whether cluster.yaml asks for one.
    has_one = context.config.current.gateway or gateway["state"] == "up"
    return cluster | {"gateway": gateway if has_one else None}


async def _gateway(context: Context) -> Document:
    said = dict(await gateway_state(context.home) or {})
    return {"state": "up" if said.get("url") else "down", **{key: said.get(key) for key in GATEWAY_FIGURES}}
