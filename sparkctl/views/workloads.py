"""Each workload's state, from its launches and from what its nodes have just said."""

from collections.abc import Mapping
from typing import NamedTuple

from sparkctl.api import status as api
from sparkctl.cluster.context import Context
from sparkctl.config.workload import Workload
from sparkctl.group_names import workload_of
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.policy.health import Health, judge_launch, rank_state, worst
from sparkctl.policy.supervision import Action, Situation, decide
from sparkctl.policy.switch import Seen, rank_at
from sparkctl.states import State
from sparkctl.store.records import Launch, LaunchPhase
from sparkctl.wire.services import ServiceState

Services = Mapping[str, Mapping[str, ServiceState]]


class Part(NamedTuple):
    """One group's share of a workload."""

    health: Health
    ranks: list[tuple[int, str, State]]
    launch: Launch | None = None


def describe_workloads(context: Context, seen: Seen, services: Services) -> list[api.Workload]:
    wanted = context.goals.wanted
    declared, active = wanted.declared, {group.name for group in (*wanted.groups, *wanted.services)}
    # Until its ranks are named, an attempt is shown as the group that it is about to start.
    launches = [launch for launch in context.store.live_launches() if launch.places]
    parts: dict[str, list[Part]] = {name: [] for name in declared}
    for group in (group for placed in declared.values() for group in placed.groups):
        own = [launch for launch in launches if launch.group == group.name]
        if group.workload.service:
            parts[group.workload.name].append(_service(group, services, group.name in active))
        elif group.name not in active:
            parts[group.workload.name] += [] if own else [_whole(group, Health(State.STOPPED), State.STOPPED)]
        elif not own:
            parts[group.workload.name].append(_absent(context, group, seen))
    for launch in launches:
        part = _launch(context, launch, seen, launch.group in active)
        parts.setdefault(launch.workload, []).append(part)
    return [_merged(context, name, declared.get(name), own) for name, own in parts.items()]


def _whole(group: Group, health: Health, state: State) -> Part:
    return Part(health, [(rank, node, state) for rank, node in group.places])


def _is_being_started(context: Context, name: str) -> bool:
    is_switching = context.activity.operation_on(workload_of(name)) is not None
    return context.activity.is_recovering(name) or (is_switching and not context.store.budget(name).halted)


def _will_be_recovered(context: Context, name: str, settings: Workload) -> bool:
    """Return True if supervision is about to launch the group again, so that it is not called `failed`."""
    store = context.store
    situation = Situation(context.now(), settings.recovery, store.budget(name), "?", paused=store.paused)
    return not context.activity.why_not_serving(name) and decide(situation).action is Action.RECOVER


def _launch(context: Context, launch: Launch, seen: Seen, wanted: bool) -> Part:
    health = judge_launch(launch, context.goals.settings(launch), seen, context.activity.liveness(launch.id))
    if launch.failure and health.state is State.STOPPING and wanted:
        state = State.STARTING if _is_being_started(context, launch.group) else State.FAILED
        health = Health(state, (launch.failure,))
    elif context.activity.is_stopping(launch.id) and health.state in (State.READY, State.DEGRADED):
        health = Health(State.STOPPING, ("it is finishing its open requests",))
    elif health.state is State.FAILED and (sentence := context.activity.why_not_serving(launch.group)):
        health = Health(State.FAILED, (sentence,))
    evicted = any(rank and rank.evicted for rank in (rank_at(place, seen) for place in launch.places))
    reachable = set(launch.nodes) <= set(seen)
    if health.state is State.FAILED and wanted and reachable and not evicted:
        will_be = _will_be_recovered(context, launch.group, context.goals.settings(launch))
        health = health._replace(state=State.STARTING) if will_be else health
    ranks = [(place.rank, place.node, rank_state(launch, place, seen)) for place in launch.places]
    return Part(health, ranks, launch)


def _absent(context: Context, group: Group, seen: Seen) -> Part:
    sentence = context.activity.why_not_serving(group.name)
    if halted := context.store.budget(group.name).halted:
        return _whole(group, Health(State.FAILED, (halted,)), State.STOPPED)
    if _is_being_started(context, group.name):
        return _whole(group, Health(State.STARTING, (sentence,) if sentence else ()), State.STARTING)
    last = context.store.last_launch(group.name)
    reason = sentence or (last and last.failure) or "it is not running"
    state = State.FAILED if set(group.nodes) <= set(seen) else State.UNKNOWN
    if state is State.FAILED and _will_be_recovered(context, group.name, group.workload.settings):
        state = State.STARTING
    return _whole(group, Health(state, (reason,)), State.STOPPED)


def _service(group: Group, services: Services, wanted: bool) -> Part:
    service, node = group.workload.service, group.nodes[0]
    assert service is not None
    state = services.get(node, {}).get(service.key, ServiceState(None, error=f"{node} is unreachable"))
    if state.running is None:
        return _whole(group, Health(State.UNKNOWN, (f"{service.name}: {state.error}",)), State.UNKNOWN)
    if not state.running and not wanted:
        return _whole(group, Health(State.STOPPED), State.STOPPED)
    if not state.running:
        reason = state.error or f"{service.name} is not running"
        return _whole(group, Health(State.DEGRADED, (f"{reason} on {node}",)), State.STOPPED)
    return _whole(group, Health(State.READY), State.READY)


def _merged(context: Context, name: str, placed: PlacedWorkload | None, parts: list[Part]) -> api.Workload:
    launches = [part.launch for part in parts if part.launch]
    endpoints = [launch.endpoint for launch in launches if launch.endpoint]
    ranks = sorted(rank for part in parts for rank in part.ranks)
    clocks = (context.activity.start_clock(launch.id) for launch in launches)
    wanted = context.goals.wanted
    gave_way = (by for group, by in wanted.displaced.values() if group.workload.name == name)
    reasons = [reason for part in parts for reason in part.health.reasons]
    return api.Workload(
        name=name,
        state=worst(part.health.state for part in parts),
        endpoint=next(iter(endpoints), None),
        endpoints=tuple(endpoints),
        kv_tokens=next((one.kv_tokens for one in launches if one.phase is LaunchPhase.SERVING), None),
        ranks=tuple(api.Rank(*rank) for rank in ranks),
        reasons=tuple(dict.fromkeys(reasons)),
        layer=wanted.layer_of.get(name),
        displaced_by=next((wanted.releases[by].profile for by in gave_way), None),
        base=bool(placed and placed.in_base),
        external=bool(placed and placed.service),
        from_kept_copy=any(launch.from_kept_copy for launch in launches),
        start=next((api.Start(**clock.report()) for clock in clocks if clock), None),
    )
