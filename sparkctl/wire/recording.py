"""What a node records while anything of ours runs there, and the requests that read it. Sizes are bytes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from sparkctl.wire.facts import ClockSample
from sparkctl.wire.request import Unfenced

LEAD_UP = 600.0
"""The seconds before an incident that are kept as its evidence."""
AFTERMATH = 5.0
HOST_INTERVAL = 5.0
STOOD_STILL_AFTER = 10.0
"""A pause this long is a node that stood still, since the recorder writes every second, also on a busy one."""


@dataclass(frozen=True)
class ProcessSize:
    pid: int
    name: str
    """The program's name alone. Its arguments may hold secrets."""
    memory: int
    """Its ordinary memory and its share of the GPU's, which are one pool on a Spark."""
    grown: int = 0
    """Within the last minute."""
    workload: str | None = None
    """Empty for a process that is not sparkctl's, and None until that is known."""


@dataclass(frozen=True)
class MemoryReading:
    available: int
    """The least that the guard has seen since the last reading. So is `free`."""
    free: int
    cache: int
    pressure: float | None = None
    """The share of the last ten seconds in which some process waited for memory."""
    processes: tuple[ProcessSize, ...] = ()


@dataclass(frozen=True)
class GpuReading:
    sample: ClockSample | None = None
    celsius: int | None = None
    error: str | None = None


@dataclass(frozen=True)
class HostReading:
    rails: tuple[str, ...]
    """The RDMA devices that are active and have an IPv4 address."""
    lost_rails: dict[str, float] = field(default_factory=dict)
    """For how many seconds each of those that were seen earlier has been gone."""
    disk_free: int | None = None


@dataclass(frozen=True)
class KernelLine:
    time: float
    kind: str
    """One of the kinds of `wire.system.Incident`, or `lockup` or `link`."""
    text: str
    xid: int | None = None


@dataclass(frozen=True)
class Entry:
    """Each has one of the four readings."""

    number: int
    time: float
    memory: MemoryReading | None = None
    gpu: GpuReading | None = None
    host: HostReading | None = None
    kernel: KernelLine | None = None


def pauses(entries: Sequence[Entry]) -> list[tuple[Entry, Entry]]:
    """The entries on either side of each pause."""
    neighbours = (
        (one, after) for one, after in itertools.pairwise(entries) if after.number == one.number + 1
    )
    return [(one, after) for one, after in neighbours if after.time - one.time >= STOOD_STILL_AFTER]


@dataclass(frozen=True)
class Recording:
    now: float
    """By the node's clock, as the entries' times are."""
    entries: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class ReadRecording(Unfenced[Recording]):
    """The entries that follow number `after`, a page at a time. With `wait`, it waits for the next."""

    after: int = 0
    wait: float = 0.0


@dataclass(frozen=True)
class Examination:
    now: float
    boot_id: str | None = None
    booted: float | None = None
    entries: tuple[Entry, ...] = ()
    """Of those after the moment, only the ones beside a pause."""
    kernel: tuple[KernelLine, ...] = ()
    """Also of the boots before this one."""
    kernel_error: str | None = None
    rails: tuple[str, ...] | None = None
    stopped: tuple[ProcessSize, ...] = ()
    """The processes of our ranks that a signal has stopped."""


@dataclass(frozen=True)
class ExamineRecording(Unfenced[Examination]):
    """What the node knows of the minutes before a moment. The GPU is not asked, since it may be what hangs."""

    ago: float = 0.0
    """The moment, in seconds before now."""
    before_boot: bool = False
    """The moment is the last entry from before this boot, if there is one."""
    after: int = 0
    """The entries up to this number are known already."""
