"""Fills the history from each node's recording and from what supervision has read of the engines."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Iterator

from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.monitoring.sampler import Traffic, traffic_after
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.expendable import Unavailable
from sparkctl.store.history import incidents, series
from sparkctl.store.history.series import Reading
from sparkctl.tasks import end, wait_for_event
from sparkctl.wire.recording import Entry, ReadRecording

WAIT = 60.0
DEADLINE = WAIT + 15.0
RETRY_AFTER = 5.0
# Enough entries for the last ten minutes, which a new daemon reads again.
RECENT_ENTRIES = 800
WORKLOAD_INTERVAL = 5.0
# Each flush rewrites a dozen pages, and the controller may be a Spark. A node's entries are not lost meanwhile.
FLUSH_INTERVAL = 120.0
FLUSH_EARLY_AT = 10_000
PRUNE_INTERVAL = 3600.0


async def write_history(context: Context) -> None:
    with contextlib.suppress(Unavailable):
        renamings = None
        while renamings != context.config.renamings:  # the first command may rename nodes meanwhile
            renamings = context.config.renamings
            context.history.copied = await context.history.run(series.positions)
    followers: dict[NodeClient, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        group.create_task(_sample_workloads(context))
        group.create_task(_flush_and_prune(context))
        while True:
            reloaded, clients = context.config.reloaded.subscribe(), list(context.nodes.values())
            await end([followers.pop(client) for client in list(followers) if client not in clients])
            for client in (client for client in clients if client not in followers):
                followers[client] = group.create_task(_follow(context, client))
            await reloaded.wait()


async def _follow(context: Context, client: NodeClient) -> None:
    history, node, wall = context.history, client.node.name, context.store.clock.wall
    recording, positions = history.recordings[node], history.copied
    after, wait = max(0, positions.get(node, 0) - RECENT_ENTRIES), 0.0
    recording.entries.clear()
    while True:
        # The node's watcher logs in, and knows how often it may try.
        while node not in context.nodes.states:
            await context.changes.subscribe().wait()
        try:
            asked = wall()
            reply = await client.ask(ReadRecording(after, wait), DEADLINE)
        except (Unreachable, AgentError):
            wait = 0.0
            await wait_for_event(context.changes.subscribe(), RETRY_AFTER)
            continue
        recording.heard = wall()
        recording.compare_clocks(asked, reply.now, recording.heard)
        # After a power cut the file may have holes, past which only a request that does not wait looks at once.
        wait = WAIT if wait or not reply.entries else 0.0
        if not reply.entries:
            continue
        if reply.entries[0].number <= after:  # its file has begun again
            positions[node] = 0
            recording.entries.clear()
        recording.add(entries := list(map(recording.by_our_clock, reply.entries)))
        for entry in (entry for entry in entries if entry.number > positions.get(node, 0)):
            figures = ((name, value) for name, value in _figures(entry) if value is not None)
            history.readings.extend(
                Reading(entry.time, node, "", f"node_{name}", value) for name, value in figures
            )
        if not all(entry.memory for entry in entries):
            history.recorded.announce()
        after = entries[-1].number
        history.positions[node] = positions[node] = max(after, positions.get(node, 0))
        if len(history.readings) >= FLUSH_EARLY_AT:
            with contextlib.suppress(Unavailable):
                await history.flush()


def _figures(entry: Entry) -> Iterator[tuple[str, float | None]]:
    if memory := entry.memory:
        yield "memory_available_bytes", memory.available
        yield "memory_free_bytes", memory.free
        yield "memory_cache_bytes", memory.cache
        yield "memory_pressure_ratio", memory.pressure
    if entry.gpu and (sample := entry.gpu.sample):
        yield "gpu_clock_hertz", sample.mhz and sample.mhz * 10**6
        yield "gpu_power_watts", sample.watts
        yield "gpu_utilization_ratio", sample.utilization and sample.utilization / 100
        yield "gpu_temperature_celsius", entry.gpu.celsius
    if entry.host:
        yield "rails", len(entry.host.rails)
        yield "disk_free_bytes", entry.host.disk_free


async def _sample_workloads(context: Context) -> None:
    known: dict[int, Traffic] = {}
    while True:
        await asyncio.sleep(WORKLOAD_INTERVAL)
        try:
            known = _note_traffic(context, known)
        except sqlite3.Error as error:
            context.problems.report_error("cannot keep the workloads' history", error)


def _note_traffic(context: Context, before: dict[int, Traffic]) -> dict[int, Traffic]:
    """A workload with a copy on each node has the sum of their figures, and none unless each copy was read."""
    now: dict[int, Traffic] = {}
    copies: dict[str, list[Traffic | None]] = {}
    for launch in context.store.serving():
        liveness, earlier = context.activity.liveness(launch.id), before.get(launch.id)
        if liveness and liveness.load and liveness.read_at is not None:
            is_new = earlier is None or liveness.read_at > earlier.time
            now[launch.id] = (
                earlier if earlier and not is_new else traffic_after(earlier, liveness.load, liveness.read_at)
            )
        fresh = now.get(launch.id)
        is_recent = fresh and monotonic() - fresh.time <= 2 * WORKLOAD_INTERVAL
        copies.setdefault(launch.workload, []).append(fresh if is_recent else None)
    context.history.latest = {workload: {} for workload in copies}
    for workload, own in copies.items():
        figures: dict[str, list[float | None]] = {
            "requests": [one.load.requests if one else None for one in own],
            "generated_tokens_total": [one.load.generated if one else None for one in own],
            "tokens_per_second": [one.tokens_per_second if one else None for one in own],
            "kv_used_ratio": [one.load.kv_used if one else None for one in own],
        }
        for name, values in figures.items():
            if len(seen := [value for value in values if value is not None]) == len(values):
                value = max(seen) if name == "kv_used_ratio" else round(sum(seen), 2)
                context.history.latest[workload][name] = value
                context.history.readings.append(
                    Reading(context.store.clock.wall(), "", workload, f"workload_{name}", value)
                )
    return now


async def _flush_and_prune(context: Context) -> None:
    def prune(database: sqlite3.Connection) -> None:
        series.prune(database, now)
        incidents.prune(database, now)

    pruned = -PRUNE_INTERVAL
    while True:
        await wait_for_event(context.history.switched.subscribe(), FLUSH_INTERVAL)
        with contextlib.suppress(Unavailable):
            await context.history.flush()
            if monotonic() - pruned >= PRUNE_INTERVAL:
                # By the earlier clock, so that one which was set years ahead by mistake deletes nothing.
                pruned, now = monotonic(), min(context.store.clock.wall(), context.now())
                await context.history.run(prune)
