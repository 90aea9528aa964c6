"""The cluster as it is at this moment."""

import time

from sparkctl.control import job
from sparkctl.control.facts import services_on
from sparkctl.control.lease import idle_for
from sparkctl.control.profiles import read_profile
from sparkctl.control.run import Run
from sparkctl.control.workloads import describe_workloads
from sparkctl.control.world import World
from sparkctl.documents import Document
from sparkctl.errors import ConfigError
from sparkctl.plan.diff import is_declared_alike
from sparkctl.plan.release import Release
from sparkctl.policy.health import profile_state
from sparkctl.remote.fleet import Answers
from sparkctl.wire.requests import LookAtServices, News
from sparkctl.wire.services import ServiceState

GUARD_ACTIONS_SHOWN_FOR = 24 * 3600


async def status(world: World, running: Run | None) -> Document:
    store, problem = world.store, world.last_good_cluster()[1]
    for _ in range(3):
        launches = store.live_launches()
        answers = await world.look(world.fleet)
        services = await _look_at_services(world, answers)
        # A launch that moved on while the nodes were asked would be judged by ranks from before it.
        if store.live_launches() == launches:
            break
    running = None if running and running.finished else running
    wanted = store.wanted
    release = store.release(wanted.release) if wanted else None
    workloads = describe_workloads(world, store.live_launches(), world.seen(answers), services, running)
    taken = [node for node, news in answers.replies.items() if world.obeys_another(news)]
    strangers = any(rank.running for node in taken for rank in answers.replies[node].ranks)
    state = _state(world, workloads)
    if running and running.kind == "run" and state == "stopped":
        state = "ready" if running.working_since and not running.job_report else "starting"
    elif state == "stopped" and (strangers or (answers.failures and not wanted)):
        state = "unknown"
    notes = [
        f"{node} takes its orders from another sparkctl; `up PROFILE --take-over` moves it here"
        for node in taken
    ]
    notes += world.complaints.values()
    if not world.home.database.exists():
        notes.append(
            f"{world.home.database} is gone, and what it held will be lost when this daemon ends; "
            "run `sparkctl daemon stop`, then `sparkctl up PROFILE --take-over`"
        )
    return {
        "profile": release.profile if release else None,
        "state": state,
        "release": wanted.release if wanted else None,
        "known_good": store.releases.entry(wanted.release).known_good if wanted else False,
        "marked_bad": wanted is not None and store.releases.entry(wanted.release).mark == "bad",
        "operation": running.kind if running else None,
        "paused": store.paused,
        "lease": _lease(world),
        "job": job.report(world, running, with_failures=False) if running and running.working_since else None,
        "workloads": workloads,
        "nodes": [_node(world, name, answers) for name in world.fleet],
        "notes": list(
            filter(None, [problem, world.trouble, *notes, release and not problem and _drift(world, release)])
        ),
    }


def _state(world: World, workloads: list[Document]) -> str:
    """An owner's service counts only beside something of ours that is wanted."""
    wanted = world.store.wanted
    active = [*world.groups(wanted), *world.services(wanted)]
    is_up = any(not group.workload.in_base for group in active)
    services = {group.workload.name for group in active if is_up}
    counted = [one for one in workloads if not one["external"] or one["name"] in services]
    own, of_base = ([one["state"] for one in counted if one["base"] == base] for base in (False, True))
    return profile_state(own, of_base)


async def _look_at_services(world: World, answers: Answers[News]) -> dict[str, dict[str, ServiceState]]:
    declared = world.store.release(wanted.release).workloads if (wanted := world.store.wanted) else ()
    groups = [group for placed in declared for group in placed.groups]
    nodes = [node for node in answers.replies if services_on(node, groups)]
    found = await world.fleet.each(
        nodes, lambda client: client.ask(LookAtServices(services_on(client.node.name, groups)))
    )
    return {node: states.found for node, states in found.replies.items()}


def _node(world: World, name: str, answers: Answers[News]) -> Document:
    news = answers.replies.get(name)
    memory = news and news.memory
    action = world.store.get(f"guard-action:{name}")
    return {
        "name": name,
        "state": "up" if news else "unreachable",
        "reason": answers.failures.get(name),
        "memory_available": memory and memory.available,
        "memory_total": memory and memory.total,
        "memory_free": memory and memory.free,
        "memory_cache": memory and memory.cached,
        "guard": news.guard_alive if news else None,
        "guard_action": action if action and time.time() - action["time"] < GUARD_ACTIONS_SHOWN_FOR else None,
    }


def _lease(world: World) -> Document | None:
    if (lease := world.store.lease) is None:
        return None
    serves = any(not group.workload.in_base for group in world.groups(lease.back_to))
    return {
        "back_to": world.store.release(lease.back_to.release).profile if serves else None,
        "ends": lease.since + lease.seconds if lease.since and lease.seconds is not None else None,
        "seconds": lease.seconds,
        "until_idle": lease.idle,
        "idle_for": None if lease.idle is None else idle_for(world, lease),
    }


def _drift(world: World, release: Release) -> str | None:
    if release.trial:
        return None
    try:
        alike = is_declared_alike(release, read_profile(world, release.profile)[0])
    except ConfigError as error:
        return f"the file of {release.profile} can no longer be launched: {str(error).splitlines()[0]}"
    return (
        None
        if alike
        else f"the file of {release.profile} differs from this release; `sparkctl up` applies it"
    )
