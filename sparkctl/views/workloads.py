"""Each workload's state, from its launches and from what its nodes have just said."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparkctl.cluster.context import Context
from sparkctl.config.workload import Workload
from sparkctl.control.running_operation import RunningOperation
from sparkctl.documents import Document
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.policy.health import Health, judge_launch, rank_state, worst
from sparkctl.policy.supervision import Action, Situation, decide
from sparkctl.policy.switch import Seen, rank_at
from sparkctl.store.records import Launch
from sparkctl.wire.services import ServiceState


class Part(NamedTuple):
    """One group's share of a workload."""

    health: Health
    ranks: list[tuple[int, str, str]]
    launch: Launch | None = None


def describe_workloads(
    context: Context,
    launches: Sequence[Launch],
    seen: Seen,
    services: Mapping[str, Mapping[str, ServiceState]],
    running: RunningOperation | None,
) -> list[Document]:
    wanted = context.store.wanted
    declared = (
        {placed.name: placed for placed in context.store.release(wanted.release).workloads} if wanted else {}
    )
    active = {group.name for group in (*context.groups(wanted), *context.services(wanted))}
    # Until its ranks are named, an attempt is told as the group that it is about to start.
    launches = [launch for launch in launches if launch.places]
    parts: dict[str, list[Part]] = {name: [] for name in declared}
    for group in (group for placed in declared.values() for group in placed.groups):
        own = [launch for launch in launches if launch.group == group.name]
        if group.workload.service:
            parts[group.workload.name].append(_service(group, services, group.name in active))
        elif group.name not in active:
            parts[group.workload.name] += [] if own else [_whole(group, Health("stopped"), "stopped")]
        elif not own:
            parts[group.workload.name].append(_absent(context, group, seen, running))
    for launch in launches:
        parts.setdefault(launch.workload, []).append(
            _launch(context, launch, seen, launch.group in active, running)
        )
    return [_merged(context, name, declared.get(name), own) for name, own in parts.items()]


def _whole(group: Group, health: Health, state: str) -> Part:
    return Part(health, [(rank, node, state) for rank, node in group.places])


def _is_on_its_way(context: Context, name: str, running: RunningOperation | None) -> bool:
    working = running is not None and bool(running.busy_nodes)
    return name in context.recovering or (working and not context.store.budget(name).halted)


def _will_be_recovered(context: Context, name: str, settings: Workload) -> bool:
    """So that `failed` is never said of what supervision is about to launch again."""
    situation = Situation(
        time.time(), settings.recovery, context.store.budget(name), "?", paused=context.store.paused
    )
    return name not in context.sentences and decide(situation).action is Action.RECOVER


def _launch(
    context: Context, launch: Launch, seen: Seen, wanted: bool, running: RunningOperation | None
) -> Part:
    health = judge_launch(launch, context.settings(launch), seen, context.vitals.get(launch.id))
    if launch.failure and health.state == "stopping" and wanted:
        state = "starting" if _is_on_its_way(context, launch.group, running) else "failed"
        health = Health(state, (launch.failure,))
    elif launch.id in context.stopping and health.state in ("ready", "degraded"):
        health = Health("stopping", ("open requests are being finished",))
    elif health.state == "failed" and (sentence := context.sentences.get(launch.group)):
        health = Health("failed", (sentence,))
    evicted = any(rank and rank.evicted for rank in (rank_at(place, seen) for place in launch.places))
    in_sight = set(launch.nodes) <= set(seen)
    if health.state == "failed" and wanted and in_sight and not evicted:
        will_be = _will_be_recovered(context, launch.group, context.settings(launch))
        health = health._replace(state="starting") if will_be else health
    return Part(
        health, [(place.rank, place.node, rank_state(launch, place, seen)) for place in launch.places], launch
    )


def _absent(context: Context, group: Group, seen: Seen, running: RunningOperation | None) -> Part:
    sentence = context.sentences.get(group.name)
    if halted := context.store.budget(group.name).halted:
        return _whole(group, Health("failed", (halted,)), "stopped")
    if _is_on_its_way(context, group.name, running):
        return _whole(group, Health("starting", (sentence,) if sentence else ()), "starting")
    last = context.store.last_launch(group.name)
    reason = sentence or (last and last.failure) or "it is not running"
    state = "failed" if set(group.nodes) <= set(seen) else "unknown"
    if state == "failed" and _will_be_recovered(context, group.name, group.workload.settings):
        state = "starting"
    return _whole(group, Health(state, (reason,)), "stopped")


def _service(group: Group, services: Mapping[str, Mapping[str, ServiceState]], wanted: bool) -> Part:
    service, node = group.workload.service, group.nodes[0]
    assert service is not None
    state = services.get(node, {}).get(service.key, ServiceState(None, error=f"{node} is unreachable"))
    if state.running is None:
        return _whole(group, Health("unknown", (f"{service.name}: {state.error}",)), "unknown")
    if not state.running and not wanted:
        return _whole(group, Health("stopped"), "stopped")
    if not state.running:
        return _whole(
            group,
            Health("degraded", (f"{state.error or f'{service.name} is not running'} on {node}",)),
            "stopped",
        )
    return _whole(group, Health("ready"), "ready")


def _merged(context: Context, name: str, placed: PlacedWorkload | None, parts: list[Part]) -> Document:
    launches = [part.launch for part in parts if part.launch]
    endpoints = [launch.endpoint for launch in launches if launch.endpoint]
    ranks = sorted(rank for part in parts for rank in part.ranks)
    reasons = [reason for part in parts for reason in part.health.reasons]
    return {
        "name": name,
        "state": worst(part.health.state for part in parts),
        "endpoint": next(iter(endpoints), None),
        "endpoints": endpoints,
        "kv_tokens": next((launch.kv_tokens for launch in launches if launch.phase == "serving"), None),
        "ranks": [{"rank": rank, "node": node, "state": state} for rank, node, state in ranks],
        "reasons": list(dict.fromkeys(reasons)),
        "base": bool(placed and placed.in_base),
        "external": bool(placed and placed.service),
        "from_kept_copy": any(launch.from_kept_copy for launch in launches),
        "start": next(
            (context.starts[one.id].report() for one in launches if one.id in context.starts), None
        ),
    }
