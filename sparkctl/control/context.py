"""What operations and supervision work with."""

from dataclasses import dataclass, field
from typing import Protocol

from sparkctl.cluster.context import Context
from sparkctl.cluster.gateway_manager import GatewayManager
from sparkctl.policy.switch import Seen
from sparkctl.store.records import Launch


class Incidents(Protocol):
    """`evidence/incident_log.py` has the one that the daemon uses."""

    async def first_cause(self, launch: Launch, seen: Seen, fault: str) -> str: ...

    async def bring_up_to_date(self) -> None: ...

    async def run_forever(self) -> None: ...


@dataclass(frozen=True)
class ControlContext(Context):
    gateway: GatewayManager
    incidents: Incidents
    memory_not_pooled: dict[tuple[str, str | None], int] = field(default_factory=dict)
    """By node and boot, the missing memory that a drop of the caches did not bring back."""
