"""Decides when a lease is over. Its time counts from ready, and only idleness that was seen counts."""

import dataclasses

from sparkctl.cluster.context import Context
from sparkctl.policy.liveness import UNREADABLE_IN_A_ROW
from sparkctl.store.records import Launch, Lease
from sparkctl.units import show_time


def why_it_ends(context: Context, key: str) -> str | None:
    layer = context.store.layers[key]
    if (lease := layer.lease) is None:
        return None
    if lease.since is None:
        serving, budget = context.store.serving_by_group(), context.store.budget
        groups = context.goals.wanted.groups_of(key)
        if all(group.name in serving or budget(group.name).halted for group in groups):
            started = dataclasses.replace(layer, lease=dataclasses.replace(lease, since=context.now()))
            context.store.change_layers({key: started})
        return None
    if lease.seconds is not None and context.now() >= lease.since + lease.seconds:
        return f"its time of {show_time(lease.seconds)} is over"
    if lease.idle is not None and idle_for(context, lease) >= lease.idle:
        return f"it has been idle for {show_time(lease.idle)}"
    return None


def idle_for(context: Context, lease: Lease) -> float:
    serving = context.store.serving_by_group()
    spans = [context.now() - (lease.since or context.now())]
    wanted = {group.name for group in context.goals.wanted_groups()}
    for group in wanted.intersection(lease.watched):
        if lease.on_demand and group in serving:
            # With no word from the gateway, only the time since this daemon first looked counts.
            spans.append(context.now() - context.activity.last_request.setdefault(group, context.now()))
            if not counts_its_load(context, serving[group]):
                continue
        if group in serving and (liveness := context.activity.liveness(serving[group].id)):
            spans.append(liveness.idle)
        elif not context.store.budget(group).halted:
            return 0.0
    return min(spans)


def counts_its_load(context: Context, launch: Launch) -> bool:
    placed = context.goals.placed(launch)
    return bool(placed and placed.engine.load_path)


def unreadable(context: Context, lease: Lease) -> list[str]:
    """Name the groups that do not say whether they are in use, and so can never count as idle."""
    watched = (
        one for one in context.store.serving() if one.group in lease.watched and counts_its_load(context, one)
    )
    readings = {launch.group: context.activity.liveness(launch.id) for launch in watched}
    return [group for group, one in readings.items() if one and one.unread >= UNREADABLE_IN_A_ROW]


def why_never_idle(names: str) -> str:
    return (
        f"sparkctl cannot tell whether {names} is in use, so the clock of `--until-idle` stands still; "
        "a flag such as vLLM's --disable-log-stats turns the counters off"
    )
