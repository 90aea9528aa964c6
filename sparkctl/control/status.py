"""The cluster as it is at this moment."""

from collections.abc import Sequence
from typing import Any

from sparkctl.control.run import Run
from sparkctl.control.world import World
from sparkctl.plan.release import Group
from sparkctl.policy.health import Health, judge_launch, rank_state, worst
from sparkctl.policy.switch import Seen
from sparkctl.remote.fleet import Answers
from sparkctl.store.records import Launch
from sparkctl.wire.requests import News

Document = dict[str, Any]


async def status(world: World, running: Run | None) -> Document:
    store, problem = world.store, world.last_good_cluster()[1]
    before = store.live_launches()
    answers = await world.look(world.fleet)
    # A launch that moved on while the nodes were asked would be judged by ranks from before it.
    if store.live_launches() != before:
        before = store.live_launches()
        answers = await world.look(world.fleet)
    wanted = store.wanted
    release = store.release(wanted.release) if wanted else None
    workloads = _workloads(world, before, world.seen(answers), running)
    strangers = [
        f"{node} runs {rank.labels.workload} for another sparkctl; `up PROFILE --take-over` adopts it"
        for node, news in answers.replies.items()
        for rank in news.ranks
        if rank.running and not world.ours([rank])
    ]
    state = worst(workload["state"] for workload in workloads)
    if state == "stopped" and (strangers or (answers.failures and not wanted)):
        state = "unknown"
    return {
        "profile": release.profile if release else None,
        "state": state,
        "release": wanted.release if wanted else None,
        "known_good": store.is_known_good(wanted.release) if wanted else False,
        "operation": running.kind if running else None,
        "workloads": workloads,
        "nodes": [_node(name, answers) for name in world.fleet],
        "notes": list(filter(None, [problem, *strangers])),
    }


def _node(name: str, answers: Answers[News]) -> Document:
    memory = answers.replies[name].memory if name in answers.replies else None
    return {
        "name": name,
        "state": "up" if name in answers.replies else "unreachable",
        "reason": answers.failures.get(name),
        "memory_available": memory.available if memory else None,
        "memory_total": memory.total if memory else None,
    }


def _workloads(world: World, launches: Sequence[Launch], seen: Seen, running: Run | None) -> list[Document]:
    wanted = world.store.wanted
    active = {group.name for group in world.groups(wanted)}
    parts: dict[str, list[Document]] = {}
    for group in world.store.release(wanted.release).groups if wanted else ():
        own = [launch for launch in launches if launch.group == group.name]
        # Until its ranks are named, an attempt is told as the group that it is about to start.
        if not own or not own[-1].places:
            parts.setdefault(group.workload.name, []).append(
                _absent(world, group, group.name in active, running)
            )
        else:
            parts.setdefault(group.workload.name, [])
    for launch in launches:
        if launch.places:
            parts.setdefault(launch.workload, []).append(_launch(world, launch, seen, running))
    return [_merged(name, own) for name, own in parts.items()]


def _launch(world: World, launch: Launch, seen: Seen, running: Run | None) -> Document:
    health = judge_launch(launch, world.settings(launch), seen)
    if launch.failure and health.state == "stopping" and running:
        health = Health("starting", (launch.failure,))
    elif launch.id in world.stopping and health.state in ("ready", "degraded"):
        health = Health("stopping", ("open requests are being finished",))
    ranks = [
        {"rank": place.rank, "node": place.node, "state": rank_state(launch, place, seen)}
        for place in launch.places
    ]
    serving = launch.phase == "serving"
    return {
        "health": health,
        "ranks": ranks,
        "endpoint": launch.endpoint,
        "kv": launch.kv_tokens if serving else None,
    }


def _absent(world: World, group: Group, active: bool, running: Run | None) -> Document:
    if not active:
        health = Health("stopped")
    elif running:
        health = Health("starting")
    else:
        attempts = [launch for launch in world.store.launches() if launch.group == group.name]
        operation = world.store.last_operation()
        reason = (
            (attempts and attempts[-1].failure) or (operation and operation.failure) or "it was not started"
        )
        health = Health("failed", (reason,))
    state = "starting" if health.state == "starting" else "stopped"
    ranks = [{"rank": rank, "node": node, "state": state} for rank, node in group.places]
    return {"health": health, "ranks": ranks, "endpoint": None, "kv": None}


def _merged(name: str, parts: list[Document]) -> Document:
    endpoints = [part["endpoint"] for part in parts if part["endpoint"]]
    return {
        "name": name,
        "state": worst(part["health"].state for part in parts),
        "endpoint": next(iter(endpoints), None),
        "endpoints": endpoints,
        "kv_tokens": next((part["kv"] for part in parts if part["kv"]), None),
        "ranks": sorted((rank for part in parts for rank in part["ranks"]), key=lambda rank: rank["rank"]),
        "reasons": [reason for part in parts for reason in part["health"].reasons],
    }
