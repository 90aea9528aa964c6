"""The result of `sync`."""

from dataclasses import dataclass

from sparkctl.documents import Document
from sparkctl.units import show_amount


@dataclass(frozen=True)
class SyncedItem:
    kind: str
    """`model`, `image` or `build`."""
    name: str
    nodes: tuple[str, ...]
    left: tuple[str, ...]
    """What `sync` could not put right, each with the next step."""


@dataclass(frozen=True)
class Copy:
    kind: str
    name: str
    node: str
    from_: str
    """A node, `the Hub` or `its registry`."""
    through: str | None
    """The node that passed a download on, or `the controller`."""
    files: tuple[str, ...]
    bytes: int


@dataclass(frozen=True)
class Synced:
    profile: str
    ok: bool
    items: tuple[SyncedItem, ...]
    copies: tuple[Copy, ...]


def describe_copy(copy: Document) -> str:
    files = copy["files"]
    what = f"{files[0]} of " if len(files) == 1 else f"{len(files)} files of " if files else ""
    through = f" through {copy['through']}" if copy["through"] else ""
    size = f" ({show_amount(copy['bytes'])})" if copy["bytes"] else ""
    return f"{copy['node']}: got {what}{copy['name']} from {copy['from']}{through}{size}"
