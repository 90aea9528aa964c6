"""The table of routes. The daemon writes it, and the gateway keeps using it while the daemon is down."""

from dataclasses import dataclass, field
from pathlib import Path

from sparkctl.home import Home
from sparkctl.node import files
from sparkctl.wire.codec import decode, encode

READY, HELD, UNAVAILABLE = "ready", "held", "unavailable"
ON_DEMAND = "on-demand"


@dataclass(frozen=True)
class Rules:
    """A workload's `api:`."""

    effort: str | None = None
    efforts: dict[str, str] = field(default_factory=dict)
    drop_strict: bool = False
    sampling: dict[str, float] = field(default_factory=dict)
    both_reasoning_names: bool = True


@dataclass(frozen=True)
class Backend:
    """The server of one launch."""

    generation: int
    host: str
    port: int
    ssh: str | None = None
    """The destination from which `host` is reached, where the controller cannot."""
    key: str | None = None
    """Set only if the profile itself contains the key."""
    key_file: str | None = None


@dataclass(frozen=True)
class Route:
    workload: str
    group: str
    aliases: tuple[str, ...] = ()
    state: str = READY
    reason: str | None = None
    target: Backend | None = None
    model: str | None = None
    """The model that the aliases mean, on a server that has several."""
    rules: Rules = Rules()
    has_others: bool = False
    """The server's models are unlike each other, so none may answer in place of `model`."""
    capabilities: tuple[str, ...] = ("completion", "tools")
    """What the model can do, in Ollama's terms."""


@dataclass(frozen=True)
class Offer:
    """A workload that a request can have started."""

    profile: str
    workload: str
    aliases: tuple[str, ...] = ()
    model: str | None = None
    refusal: str | None = None
    """Why it will not be started now."""
    until: float | None = None
    """When it may be tried again."""


@dataclass(frozen=True)
class Table:
    listen: str
    hold: float
    idle: float
    key_file: str | None = None
    aliases: tuple[str, ...] = ()
    primary: str | None = None
    """The workload that `aliases` follow."""
    routes: tuple[Route, ...] = ()
    serving: tuple[int, ...] = ()
    """The generations whose open requests may go on."""
    former: tuple[str, ...] = ()
    """Names that have no route now and may get one again, oldest first."""
    reason: str = "nothing is up"
    """Why the `former` names have no route."""
    returning: tuple[str, ...] = ()
    """The names that a lease goes back to, which stay listed."""
    switching: bool = False
    until: float | None = None
    """When a lease ends."""
    ssh_config: str | None = None
    agent_socket: str | None = None
    return_takes: float = 0.0
    """How long the models that a lease goes back to took to start."""
    offers: tuple[Offer, ...] = ()


def table_file(home: Home) -> Path:
    return home.gateway / "routes.json"


def load_table(home: Home) -> Table | None:
    try:
        return decode(Table, files.read_json(table_file(home)))
    except (TypeError, AttributeError):
        return None


def store_table(home: Home, table: Table) -> None:
    home.gateway.mkdir(0o700, exist_ok=True)  # without its parents, so that a removed home stays removed
    files.write_json(table_file(home), encode(table))
