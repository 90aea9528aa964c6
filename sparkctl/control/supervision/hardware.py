"""Notes what the nodes' recordings show of a serving launch: a stuck clock, a lost rail or a fault of the GPU."""

import operator
from collections.abc import Iterator

from sparkctl.cluster.context import Context
from sparkctl.control.steps.post_start import read_clocks_again
from sparkctl.event_kinds import EventKind
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.policy.xids import serious_xid
from sparkctl.store.records import Launch
from sparkctl.tasks import together
from sparkctl.wire.recording import HOST_INTERVAL, Entry


async def watch_hardware(context: Context) -> None:
    read_at: dict[int, float] = {}
    while True:
        recorded = context.history.recorded.subscribe()
        try:
            launches = context.store.serving()
            for launch in launches:
                _note_faults(context, launch)
            times = await together(_check_clocks(context, one, read_at.get(one.id, 0.0)) for one in launches)
            read_at = {launch.id: time for launch, time in zip(launches, times, strict=True)}
        except Exception as error:  # a full disk under the store must not end the watch
            context.problems.report_error("cannot note the state of a node's hardware", error)
        await recorded.wait()


def _entries(context: Context, launch: Launch, node: str, reading: str) -> Iterator[Entry]:
    """Return the entries with this kind of reading since the launch became ready, newest first."""
    ready = context.store.clock.to_wall(launch.ready or launch.started)
    entries = filter(operator.attrgetter(reading), reversed(context.history.recordings[node].entries))
    return (entry for entry in entries if entry.time >= ready)


def _note_faults(context: Context, launch: Launch) -> None:
    started = context.store.clock.to_wall(launch.started)
    lost, faults = dict(launch.lost_rails), dict(launch.gpu_faults)
    for node in launch.nodes:
        for entry in _entries(context, launch, node, "kernel"):
            line = entry.kernel
            if (
                line
                and line.time >= int(started)
                and (meaning := serious_xid(line.xid))
                and node not in faults
            ):
                remedy = f"save the evidence with `sparkctl collect`, then run `sudo reboot` on {node}"
                faults[node] = f"{node}: {meaning} (Xid {line.xid}); {remedy}"
        entry_of_host = next(_entries(context, launch, node, "host"), None)
        if launch.rails and entry_of_host and (host := entry_of_host.host):
            went = {name: entry_of_host.time - ago + HOST_INTERVAL for name, ago in host.lost_rails.items()}
            # One that went in the seconds before the start is no loss to a launch that was planned without it.
            if names := [
                name
                for name, time in went.items()
                if time >= started + HOST_INTERVAL or len(host.rails) < launch.rails
            ]:
                lost[node] = f"{node} has lost the rail {', '.join(names)}; `sparkctl preflight` says why"
            elif len(host.rails) >= launch.rails:
                lost.pop(node, None)
    if (lost, faults) == (launch.lost_rails, launch.gpu_faults):
        return
    before, cleared = (
        {*launch.lost_rails.values(), *launch.gpu_faults.values()},
        launch.lost_rails.keys() - lost.keys(),
    )
    launch.lost_rails, launch.gpu_faults = lost, faults
    launch.flawed_until = context.now() if cleared else launch.flawed_until
    context.store.save(launch)
    for problem in (one for one in (*lost.values(), *faults.values()) if one not in before):
        context.events.record(EventKind.DEGRADED, problem, workload=launch.group)
    for node in sorted(cleared):
        context.events.record(
            EventKind.CLEARED, "the node has its rails again", node=node, workload=launch.group
        )


async def _check_clocks(context: Context, launch: Launch, read_at: float) -> float:
    """Return the time of the newest reading, so that each leads to one look at most."""
    if not all(map(context.nodes.is_reachable, launch.nodes)):
        return read_at
    levels, newest = [], read_at
    for node in launch.nodes:
        entry = next(_entries(context, launch, node, "gpu"), None)
        samples = [entry.gpu.sample] if entry and entry.gpu and entry.gpu.sample else []
        levels.append(judge_clock(samples, context.nodes[node].node.clock_cap_mhz).level)
        newest = max(newest, entry.time if entry else 0)
    stuck, known = levels.count("fail"), len(launch.stuck_clocks)
    # A second reading decides, so that one slow moment is not enough.
    if newest > read_at and (stuck > known or stuck + levels.count("unknown") < known):
        await read_clocks_again(context, context.events, launch)
    return newest
