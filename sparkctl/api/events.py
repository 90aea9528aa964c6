"""What happened, and why."""

from dataclasses import dataclass

from sparkctl.api.fields import MAX_ID, MAX_TIME, limited


@dataclass(frozen=True)
class EventsQuery:
    limit: int = limited(200, ge=0, le=10**9)
    """How many of the newest. With `after`, a list has the oldest ones, and a stream has them all."""
    after: int | None = limited(None, ge=0, le=MAX_ID)
    """Only those with a higher id."""
    since: float | None = limited(None, ge=0, le=MAX_TIME)
    until: float | None = limited(None, ge=0, le=MAX_TIME)
    kind: tuple[str, ...] = ()
    """Only those of these kinds."""
    node: str | None = None
    """Only those on this node, and those that name it."""


@dataclass(frozen=True)
class MemorySample:
    time: float
    available: int
    free: int
    cached: int


@dataclass(frozen=True)
class Event:
    id: int
    time: float
    kind: str
    node: str | None
    workload: str | None
    message: str
    samples: tuple[MemorySample, ...] = ()
    """The readings behind an action of the memory guard."""


@dataclass(frozen=True)
class Events:
    events: tuple[Event, ...]
