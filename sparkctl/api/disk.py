"""What takes room on the nodes' disks, and removing what nobody needs."""

from dataclasses import dataclass

from sparkctl.api.fields import limited


@dataclass(frozen=True, kw_only=True)
class DiskQuery:
    node: tuple[str, ...] = ()
    """Only these nodes."""


@dataclass(frozen=True)
class DiskItem:
    id: str
    """It changes when the item's content does."""
    kind: str
    """`weights`, `image`, `build`, `cache` or `log`."""
    name: str
    node: str
    bytes: int
    """A file or a layer that several items share counts for the first of them, so the sizes add up."""
    shared_bytes: int
    """What it also has, and another item counts."""
    last_used: float | None
    needed_by: tuple[str, ...]
    from_sparkctl: bool
    """sparkctl fetched or made it, so it may be removed without being named."""
    obstacle: str | None
    """Why it cannot be removed, whether or not it is needed."""
    path: str | None


@dataclass(frozen=True)
class NodeDisk:
    node: str
    folder: str
    """One that is on this disk."""
    free: int
    total: int | None


@dataclass(frozen=True)
class DiskUsage:
    items: tuple[DiskItem, ...]
    disks: tuple[NodeDisk, ...]
    prunable_bytes: int
    """What a prune with no names would free."""
    problems: tuple[str, ...]
    """Why something is missing from the list, or may be needed although nothing is known to need it."""
    unreachable: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class PruneRequest(DiskQuery):
    names: tuple[str, ...] = ()
    """Only these, which may then be the owner's own."""
    unused_for: float | None = limited(None, ge=0)
    """Only what has not been used for so many seconds."""
    old_releases: bool = False
    """Also what is needed only by releases that nothing but their number leads to."""
    only: tuple[str, ...] | None = None
    """The ids from a dry run. Nothing else is removed, whatever has become unneeded since."""


@dataclass(frozen=True)
class Spared:
    item: DiskItem
    reason: str


@dataclass(frozen=True)
class Pruning:
    """A dry run's plan, or a prune's result."""

    items: tuple[DiskItem, ...]
    """What goes. `bytes` is here what each frees, and `needed_by` has the old releases that lose it."""
    bytes: int
    spared: tuple[Spared, ...]
    """What was asked for, and stays."""
    disks: tuple[NodeDisk, ...]
    problems: tuple[str, ...]
    unreachable: tuple[str, ...]
