"""Lists what takes room on the node, and removes what nobody needs."""

from collections.abc import Callable
from typing import Any

from sparkctl.node.disk import inventory, removal
from sparkctl.wire.disk import Disks, ReadDisks, Remove, TakeInventory

HANDLERS: dict[type, Callable[[Any], object]] = {
    ReadDisks: lambda _: Disks(inventory.disks()),
    TakeInventory: inventory.take,
    Remove: removal.remove,
}
