"""What a node's recording shows of the minutes before an incident."""

import itertools
from collections.abc import Sequence

from sparkctl.store.history.records import Growth
from sparkctl.units import GIB
from sparkctl.wire.recording import HOST_INTERVAL, Entry, pauses

CHART_POINTS = 40
WORTH_NAMING = GIB // 2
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


def growth(entries: Sequence[Entry], workload_is_ready: float) -> Growth | None:
    """The process that grew most. What a workload of ours took while it loaded does not count."""
    lowest: dict[int, tuple[int, float]] = {}
    found: dict[int, Growth] = {}
    before = None
    for entry in (entry for entry in entries if entry.memory and entry.time >= workload_is_ready):
        for process in entry.memory.processes if entry.memory else ():
            # One that was not listed before has grown within the last minute, by the node's own account.
            is_new = process.pid not in lowest and before is not None and not process.workload
            start = (process.memory - process.grown, before or entry.time) if is_new else None
            size, since = lowest.get(process.pid) or start or (process.memory, entry.time)
            if process.memory <= size:
                size, since = process.memory, entry.time
            lowest[process.pid] = size, since
            known = found.get(process.pid)
            if known is None or process.memory - size > known.bytes:
                found[process.pid] = Growth(
                    process.pid,
                    process.name,
                    process.workload,
                    process.memory - size,
                    round(entry.time - since, 1),
                )
            elif process.workload is not None and known.workload is None:
                found[process.pid] = Growth(
                    known.pid, known.name, process.workload, known.bytes, known.seconds
                )
        before = entry.time
    most = max(found.values(), key=lambda one: one.bytes, default=None)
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
    """Those that went after `since`, also if they have come back."""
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
