"""What `sync` asks of a node that can reach the Hugging Face Hub."""

from dataclasses import dataclass, field

from sparkctl.wire.request import Request, Unfenced
from sparkctl.wire.weights import File, Hub, ModelDestination, Written


@dataclass(frozen=True)
class HubFailure:
    message: str
    is_final: bool
    """The Hub itself said no, so another way to it would not help."""


@dataclass(frozen=True)
class ReachHub(Unfenced[bool]):
    """Fails unless a Hub answers there. It carries no token, since nobody knows yet what listens at that address."""

    endpoint: str
    repository: str


@dataclass(frozen=True)
class Listing:
    commit: str = ""
    files: tuple[File, ...] = ()
    failure: HubFailure | None = None


@dataclass(frozen=True)
class ListRepository(Unfenced[Listing]):
    hub: Hub
    repository: str
    revision: str | None = None


@dataclass(frozen=True)
class Downloaded:
    written: dict[str, Written] = field(default_factory=dict)
    failure: HubFailure | None = None


@dataclass(frozen=True)
class Download(Request[Downloaded]):
    """It names all the files at once, so that the node can finish them while the controller sleeps."""

    hub: Hub
    target: ModelDestination
    files: tuple[File, ...]
