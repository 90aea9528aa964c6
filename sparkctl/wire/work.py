"""What a starting rank is doing while its log says nothing."""

from dataclasses import dataclass

from sparkctl.wire.request import Unfenced


@dataclass(frozen=True)
class Work:
    """Sizes are bytes. Only their change between two readings means anything."""

    compilers: tuple[str, ...] = ()
    """The names of those among its processes."""
    disk: int = 0
    """What its processes have read and written."""
    network: int = 0
    """What the whole node has sent and received, since Linux does not count that for a process."""
    cache: int = 0
    available: int | None = None


@dataclass(frozen=True)
class ReadWork(Unfenced[Work]):
    rank: str
