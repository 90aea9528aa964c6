"""What a node's recording shows of the minutes before an incident."""

import itertools
from collections.abc import Sequence

from sparkctl.store.history.records import Growth
from sparkctl.units import GIB
from sparkctl.wire.recording import HOST_INTERVAL, Entry, pauses

CHART_POINTS = 40
WORTH_NAMING = GIB // 2
STILL_LARGE_WITHIN = 3.0
KEPT_WHOLE = 90.0
THINNED_TO = 10.0


def memory_chart(entries: Sequence[Entry], moment: float) -> tuple[tuple[float, int], ...]:
    """The least available memory in each of some equal stretches. One without a reading is left out."""
    readings = [(entry.time, entry.memory.available) for entry in entries if entry.memory]
    # The reading after the moment may have the dip. Once the dead rank's memory is back, they would dwarf the rest.
    while (
        readings[1:]
        and readings[-1][0] > moment
        and readings[-1][1] >= min(one[1] for one in readings[-6:-1])
    ):
        readings.pop()
    if not readings:
        return ()
    first, width = readings[0][0], (readings[-1][0] - readings[0][0]) / (CHART_POINTS - 1) or 1.0
    stretches = itertools.groupby(readings, lambda reading: round((reading[0] - first) / width))
    return tuple(min(own, key=lambda reading: reading[1]) for _, own in stretches)


def growth(entries: Sequence[Entry], ready: float, moment: float) -> Growth | None:
    """The process that had grown most by the moment. What our workload took while it loaded does not count."""
    readings = [(entry.time, entry.memory) for entry in entries if entry.memory and entry.time >= ready]
    owners = {
        one.pid: one.workload
        for _, memory in readings
        for one in memory.processes
        if one.workload is not None
    }
    # One that had ended or shrunk again by then is not to blame. The last reading may be from long before the moment.
    at_the_end = min(moment, readings[-1][0] if readings else moment) - STILL_LARGE_WITHIN
    lowest: dict[int, tuple[int, float]] = {}
    found = []
    for (before, _), (time, memory) in zip([*readings[:1], *readings], readings, strict=False):
        for process in memory.processes:
            owner = owners.get(process.pid)
            # One that was not listed before has grown within the last minute, by the node's own account.
            is_new = process.pid not in lowest and time > before and not owner
            first = (process.memory - process.grown, before) if is_new else (process.memory, time)
            size, since = lowest.get(process.pid, first)
            size, since = lowest[process.pid] = (
                (process.memory, time) if process.memory <= size else (size, since)
            )
            if time >= at_the_end:
                found.append(
                    Growth(process.pid, process.name, owner, process.memory - size, round(time - since, 1))
                )
    most = max(found, key=lambda one: one.bytes, default=None)
    return most if most and most.bytes >= WORTH_NAMING else None


def standstill(
    entries: Sequence[Entry], since: float, rank_ended: float | None
) -> tuple[float, float] | None:
    """The start and the length of a pause between two entries. Once its rank has ended, a node may stop recording."""
    for one, following in pauses(entries):
        if one.time >= since - 1 and (rank_ended is None or one.time + 1 < rank_ended):
            return one.time, following.time - one.time
    return None


def lost_rails(entries: Sequence[Entry], since: float, usable_now: Sequence[str] | None) -> tuple[str, ...]:
    """List the rails that were lost after `since`, also if they have come back."""
    readings = [(entry.time, entry.host) for entry in entries if entry.host]
    # `ago` counts from the last reading that had the rail, which is some seconds before it went.
    lost = [
        name
        for time, host in readings
        for name, ago in host.lost_rails.items()
        if time - ago + HOST_INTERVAL >= since
    ]
    if readings and usable_now is not None:
        lost += [name for name in readings[-1][1].rails if name not in usable_now]
    return tuple(sorted(set(lost)))


def thinned(entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """All of the last minute and a half, and before it the lowest memory and one other reading of each kind."""
    whole_from = entries[-1].time - KEPT_WHOLE if entries else 0.0
    kept: dict[object, Entry] = {}
    for entry in entries:
        kind = (entry.time // THINNED_TO, entry.memory is None, entry.gpu is None)
        key = entry.number if entry.time >= whole_from or entry.kernel else kind
        known = kept.setdefault(key, entry)
        if entry.memory and known.memory and entry.memory.available < known.memory.available:
            kept[key] = entry
    return tuple(sorted(kept.values(), key=lambda entry: entry.number))
