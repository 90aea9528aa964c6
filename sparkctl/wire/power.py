"""Smart plugs, what one node sees of another, and the witness's orders."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from sparkctl.wire.request import Request, Unfenced


@dataclass(frozen=True)
class Rules:
    after: float = 300.0
    off_for: float = 90.0
    limit: int = 2
    window: float = 24 * 3600.0

    @property
    def interval(self) -> float:
        """Between two looks at a node."""
        return min(15.0, self.after / 5)

    @property
    def patience(self) -> float:
        """How long one look waits for an answer."""
        return min(10.0, max(1.0, self.after / 3))


@dataclass(frozen=True)
class Plug:
    kind: str
    """`shelly`, `tasmota`, `home_assistant` or `command`."""
    url: str = ""
    outlet: int = 0
    user: str = "admin"
    secret: str | None = field(default=None, repr=False)
    entity: str | None = None
    watts_entity: str | None = None
    argv: tuple[str, ...] = ()


@dataclass(frozen=True)
class PlugReading:
    error: str | None = None
    """With it, nothing else is known."""
    identity: str | None = None
    """Its MAC address, where it has one to tell."""
    is_on: bool = False
    watts: float | None = None
    has_timer: bool = False
    """It can switch itself on again."""


class Sight(StrEnum):
    """What a node finds when it asks another for its SSH banner. Each outranks those after it."""

    ANSWERS = auto()
    REFUSES = auto()
    """Nothing listens, so sshd was stopped. A frozen node leaves its port open, or is silent."""
    STALLS = auto()
    """The kernel takes the connection, and no program speaks."""
    SILENT = auto()
    NO_LINK = auto()
    """The one that looks has no working rail to it."""


@dataclass(frozen=True)
class Whereabouts:
    fabric: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    """An answer on one of these is life, and silence on them proves nothing."""
    ssh_port: int = 22
    servers: tuple[str, ...] = ()
    """The URLs of the models that it serves."""


@dataclass(frozen=True)
class LookAtPeer(Unfenced[Sight]):
    peer: Whereabouts
    patience: float


@dataclass(frozen=True)
class Condition:
    boot_id: str | None
    booted: float | None = None
    updating: str | None = None
    """What shows that an upgrade is under way, or waits for the next boot."""
    fabric: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    ssh_port: int | None = None


@dataclass(frozen=True)
class ReadCondition(Unfenced[Condition]):
    pass


@dataclass(frozen=True)
class MayShutDown(Unfenced[bool]):
    pass


@dataclass(frozen=True)
class PrepareForCut(Request[bool]):
    """Writes the disks' caches out. With `shut_down` the node then powers off, a moment after its reply."""

    shut_down: bool


@dataclass(frozen=True)
class Receiver:
    """Takes a message by a plain POST."""

    url: str = field(repr=False)
    is_json: bool = False


@dataclass(frozen=True)
class WitnessOrders:
    node: str
    """The Spark that runs the daemon."""
    whereabouts: Whereabouts
    rules: Rules
    receivers: tuple[Receiver, ...] = ()
    plug: Plug | None = None
    proven: str | None = None
    """The identity of the plug that has passed `power test`."""
    paused: bool = False
    updating: str | None = None
    is_needed: bool = True
    other_cycle: str | None = None
    """The node whose power the daemon is cycling."""
    cuts_ago: tuple[float, ...] = ()
    has_rival: bool = False
    """The daemon could cut the witness's own node."""
    acknowledged: int = 0
    """The number of the last deed that the daemon has stored."""


@dataclass(frozen=True)
class Deed:
    number: int
    time: float
    uptime: float
    kind: str
    """`silent`, `held`, `warned`, `cut`, `failed` or `back`."""
    message: str


@dataclass(frozen=True)
class WitnessReport:
    now: float = 0.0
    has_sight: bool | None = None
    """It has had the banner of the daemon's Spark over the fabric. None until it has tried."""
    plug_error: str | None = None
    deeds: tuple[Deed, ...] = ()


@dataclass(frozen=True)
class InstructWitness(Request[WitnessReport]):
    """Starts the witness if none runs, and tells it that the daemon lives. Without orders, it ends."""

    orders: WitnessOrders | None
