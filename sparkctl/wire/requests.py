"""Everything that the agent can be asked, each request with the type of its reply.

`WatchNode` and `ReadLog` wait on the node until there is news. They carry a position, so nothing is lost
or repeated when a connection drops.
"""

from dataclasses import dataclass, field

from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.facts import Facts, Listener, Login
from sparkctl.wire.guard import CacheDrop as CacheDrop
from sparkctl.wire.guard import GuardRecord, GuardSettings
from sparkctl.wire.memory import Memory
from sparkctl.wire.ranks import Controller, ControllerPlace, Rank, RankSpec
from sparkctl.wire.request import Reply, Request, Unfenced
from sparkctl.wire.services import Service, ServiceState
from sparkctl.wire.system import Inspect, PingResult, RailPath


@dataclass(frozen=True)
class Hello(Unfenced[Login]):
    cluster: str | None = None
    """Whose orders come on this connection. None is the owner in person, as with `sync`, whom a node always obeys."""
    place: ControllerPlace | None = None


def ordered_by(request: Request[Reply], greeting: Hello) -> str | None:
    """Return the daemon that must be the node's controller for this request, or None if any may send it."""
    return None if isinstance(request, Unfenced) else getattr(request, "cluster", None) or greeting.cluster


@dataclass(frozen=True)
class Gather(Unfenced[Facts]):
    needs: tuple[ArtifactQuery, ...] = ()
    ports: tuple[int, ...] = ()
    services: tuple[Service, ...] = ()
    inspect: Inspect | None = None
    query_gpu: bool = True
    """Without it nvidia-smi is run once, for the GPU's processes alone."""


@dataclass(frozen=True)
class ServiceStates:
    found: dict[str, ServiceState]


@dataclass(frozen=True)
class LookAtServices(Unfenced[ServiceStates]):
    """Only whether each one runs, which is cheap enough to ask often."""

    services: tuple[Service, ...]


@dataclass(frozen=True)
class ControlService(Request[ServiceState]):
    """Starts or stops it, and sees that it has. `grace` is a container's; a unit has its own."""

    service: Service
    run: bool
    grace: float


@dataclass(frozen=True)
class Listeners:
    found: tuple[Listener, ...] | None


@dataclass(frozen=True)
class FindListeners(Unfenced[Listeners]):
    ports: tuple[int, ...]


@dataclass(frozen=True)
class DropCaches(Request[CacheDrop]):
    """Without root, evicts these models' files and those of the ranks that ran before."""

    models: tuple[ArtifactQuery, ...] = ()


@dataclass(frozen=True)
class ArmGuard(Request[bool]):
    """Stores the settings and sees that a guard runs, for a rank that is about to start."""

    settings: GuardSettings = field(default_factory=GuardSettings)


@dataclass(frozen=True)
class SetGuard(Request[bool]):
    """Stores the settings, and starts a guard only if a rank runs without one. False if that failed."""

    settings: GuardSettings


@dataclass(frozen=True)
class Unload(Request[bool]):
    """Asks the rank's server to give its models back when its work is done. True if it took the request."""

    rank: str


@dataclass(frozen=True)
class Tuned:
    changes: tuple[str, ...]
    problems: tuple[str, ...]


@dataclass(frozen=True)
class Tune(Request[Tuned]):
    """Applies what is not in force yet. `min_free` is in bytes, and None leaves a setting alone."""

    min_free: int | None = None
    clock_cap_mhz: int | None = None


@dataclass(frozen=True)
class Start(Request[Rank]):
    spec: RankSpec
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    input: str | None = field(default=None, repr=False)
    """A job's share of the lines, written to the rank's `input_path`."""


@dataclass(frozen=True)
class Loaded(Request[bool]):
    """The rank is ready, so the guard stops dropping the cache for it."""

    rank: str


@dataclass(frozen=True)
class Stopped:
    gone: bool
    killed: bool = False


@dataclass(frozen=True)
class Stop(Request[Stopped]):
    """SIGTERM, then SIGKILL for everything that is left after `grace` seconds."""

    rank: str
    grace: float
    cluster: str | None = None


@dataclass(frozen=True)
class TakeOver(Unfenced[int]):
    cluster: str


@dataclass(frozen=True)
class Keep(Unfenced[bool]):
    """Copies a program or tags an image. `location` and `content` are as the node found them."""

    need: ArtifactQuery
    location: str
    content: str


@dataclass(frozen=True)
class PruneBuilds(Request[int]):
    cluster: str
    wanted: tuple[str, ...]


@dataclass(frozen=True)
class LastBoot:
    clean: bool | None
    by_watchdog: bool = False


@dataclass(frozen=True)
class AskLastBoot(Unfenced[LastBoot]):
    pass


@dataclass(frozen=True)
class NodeState:
    mark: str
    ranks: tuple[Rank, ...]
    memory: Memory | None
    guard: tuple[GuardRecord, ...]
    guard_offset: int
    boot_id: str | None = None
    guard_alive: bool = False
    controller: Controller | None = None


@dataclass(frozen=True)
class WatchNode(Unfenced[NodeState]):
    """Answers when the ranks or `guard_alive` differ from `mark`, the guard has written, or after `wait`."""

    mark: str = ""
    guard_offset: int | None = None
    wait: float = 0.0


@dataclass(frozen=True)
class LogChunk:
    lines: tuple[str, ...]
    offset: int
    size: int
    """Beyond `offset` while a line is unfinished."""
    rank: Rank


@dataclass(frozen=True)
class ReadLog(Unfenced[LogChunk]):
    """From `offset`, or with `tail` the last so many lines."""

    rank: str
    offset: int = 0
    tail: int | None = None
    wait: float = 0.0
    whole: bool = False
    """Blank lines are kept and long ones are not cut, since a job's output is its result."""


@dataclass(frozen=True)
class HttpReply:
    status: int | None
    body: str
    """The reason, where there is no status."""


@dataclass(frozen=True)
class Http(Unfenced[HttpReply]):
    host: str
    port: int
    path: str
    body: str | None = None
    timeout: float = 5.0
    rank: str | None = None
    key: str | None = field(default=None, repr=False)
    """The API key, which may name one of `rank`'s secrets."""
    content_type: str = "application/json"


@dataclass(frozen=True)
class PingResults:
    found: tuple[PingResult, ...]


@dataclass(frozen=True)
class TryPaths(Unfenced[PingResults]):
    paths: tuple[RailPath, ...]


@dataclass(frozen=True)
class Ping(Unfenced[bool]):
    interface: str
    address: str
    mtu: int


@dataclass(frozen=True)
class Executed:
    code: int | None
    """None when it was killed at its deadline."""
    output: str
    """The end of what it printed."""


@dataclass(frozen=True)
class Execute(Request[Executed]):
    """A command that ends by itself, run in the user's home."""

    argv: tuple[str, ...]
    timeout: float
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    files: dict[str, str]


@dataclass(frozen=True)
class GatherEvidence(Unfenced[Evidence]):
    pass
