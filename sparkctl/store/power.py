"""What is stored about power: each node's proof and budget, and the cycle that is under way."""

from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any

from sparkctl.store.store import Store
from sparkctl.wire.codec import decode
from sparkctl.wire.power import Condition


@dataclass(frozen=True)
class Proof:
    """`power test` saw this plug feed this machine, and saw the machine boot by itself."""

    setting: str
    """A digest of the plug's place in cluster.yaml."""
    identity: str
    time: float


@dataclass(frozen=True)
class NodePower:
    proof: Proof | None = None
    cuts: tuple[float, ...] = ()
    """The times of the unattended cuts, on the steady clock."""
    condition: Condition | None = None
    """As the node last told it."""
    watched: float = 0.0
    """Until when it is sure that no upgrade has gone unseen."""
    seen_by: tuple[str, ...] = ()
    """The nodes that got its banner over the fabric while it was well."""
    is_anothers: bool = False
    """It was last seen to take its orders from another daemon."""
    last_cut: float | None = None
    """When its plug was last seen to switch off for any reason, on the wall clock."""


class Purpose(StrEnum):
    FROZEN = auto()
    STUCK_CLOCK = auto()
    ASKED = auto()
    TEST = auto()


class Stage(StrEnum):
    SHUTTING_DOWN = auto()
    CUTTING = auto()
    """The plug may have got the order, or not."""
    OFF = auto()
    BOOTING = auto()


@dataclass(frozen=True)
class Cycle:
    node: str
    purpose: Purpose
    plug: dict[str, Any]
    """Its settings, so that no edit of cluster.yaml can leave it off."""
    setting: str
    identity: str
    off_for: float
    boot_id: str | None
    controller_boot: str | None
    operation: int = 0
    stage: Stage = Stage.CUTTING
    since: float = 0.0
    """When the stage began. `OFF` counts from the order."""
    was_shut_down: bool = False
    watts: dict[str, float] = field(default_factory=dict)
    """What each node's plug showed before the shutdown."""
    feeds_the_daemon: bool = False


@dataclass(frozen=True)
class WitnessLink:
    node: str
    contact: float | None = None
    """When the last orders that it took were sent."""
    controller_boot: str | None = None
    could_cut: bool = False
    """It has been sent orders that let it cut, and has not been seen to lose them."""
    acknowledged: int = 0


class PowerRecords:
    def __init__(self, store: Store) -> None:
        self._store = store

    def of(self, node: str) -> NodePower:
        return decode(NodePower, self._store.get(f"power:{node}") or {})

    def change(self, node: str, **changes: Any) -> None:
        if (new := replace(old := self.of(node), **changes)) != old:
            self._store.put(f"power:{node}", new)

    def spend(self, node: str, when: float, window: float) -> None:
        recent = (cut for cut in self.of(node).cuts if cut > self._store.now() - window)
        self.change(node, cuts=(*recent, when))

    @property
    def cycle(self) -> Cycle | None:
        return decode(Cycle, stored) if (stored := self._store.get("power-cycle")) else None

    def set_cycle(self, cycle: Cycle | None) -> None:
        self._store.put("power-cycle", cycle)

    @property
    def witness(self) -> WitnessLink | None:
        return decode(WitnessLink, stored) if (stored := self._store.get("witness")) else None

    def set_witness(self, link: WitnessLink | None) -> None:
        self._store.put("witness", link)
