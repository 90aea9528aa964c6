"""What operations and supervision work with."""

from dataclasses import dataclass, field

from sparkctl.cluster.context import Context
from sparkctl.cluster.gateway_manager import GatewayManager


@dataclass(frozen=True)
class ControlContext(Context):
    gateway: GatewayManager
    memory_not_pooled: dict[tuple[str, str | None], int] = field(default_factory=dict)
    """By node and boot, the missing memory that a drop of the caches did not bring back."""
