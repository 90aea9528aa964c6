"""When a lease is over. It counts from ready, and only idleness that was seen counts."""

import dataclasses
import time

from sparkctl.control.world import World
from sparkctl.store.records import Lease
from sparkctl.units import show_time


def why_it_ends(world: World, lease: Lease) -> str | None:
    if lease.since is None:
        serving = {launch.group for launch in world.store.serving()}
        if all(group.name in serving for group in world.groups(world.store.wanted)):
            world.store.put("lease", dataclasses.replace(lease, since=time.time()))
        return None
    if lease.seconds is not None and time.time() >= lease.since + lease.seconds:
        return f"its {show_time(lease.seconds)} are over"
    if lease.idle is not None and idle_for(world, lease) >= lease.idle:
        return f"it has been idle for {show_time(lease.idle)}"
    return None


def idle_for(world: World, lease: Lease) -> float:
    serving = {launch.group: launch.id for launch in world.store.serving()}
    spans = [time.time() - (lease.since or time.time())]
    for group in lease.watched:
        if vitals := world.vitals.get(serving.get(group, 0)):
            spans.append(time.monotonic() - vitals.last_used)
        elif not world.store.budget(group).halted:
            return 0.0
    return min(spans)
