"""What `verify` and `sync` ask of a node. Each has an agent of its own, apart from the one that runs the ranks."""

from dataclasses import dataclass, field

from sparkctl.wire.artifacts import ArtifactQuery, Denied, Flaw
from sparkctl.wire.request import Request, Unfenced

STREAMS = 4
"""How many files a node receives at once."""


@dataclass(frozen=True)
class BeginSync(Unfenced[bool]):
    """Makes this agent the only one at work for a sync. The reply is False if it already was."""

    sync: str


@dataclass(frozen=True)
class EndSync(Unfenced[bool]):
    """Ends the agent of a sync, whatever it is doing. It is asked of another agent."""

    sync: str


@dataclass(frozen=True)
class Hub:
    endpoint: str
    token: str | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)
    """In place of this process's own. It is set only on the controller, and may hold a password."""


@dataclass(frozen=True)
class File:
    """One file of a model, as it is or as it should be."""

    name: str
    size: int
    digests: tuple[str, ...]
    """SHA-256 or git's SHA-1, with the one that it goes by first."""
    recorded: str | None = None
    """The digest that it should have, by a blob's name or a manifest."""
    modified: float | None = None
    mode: int = 0o644
    note: str | None = None
    """What `hf download --local-dir` wrote about it, which travels with it."""


@dataclass(frozen=True)
class ModelCopy:
    """What a node has of a model."""

    files: tuple[File, ...] = ()
    flaws: tuple[Flaw, ...] = ()
    commit: str | None = None
    is_folder: bool = True
    error: str | None = None
    """Why there is nothing to load, whatever the files' flaws."""
    denied: Denied | None = None
    """Why some of it cannot be read."""
    is_unfinished: bool = False
    """A sync began to write it, and did not end."""
    weights_at: str | None = None
    """The second folder that its `config.json` names for the weights."""


@dataclass(frozen=True)
class Examine(Unfenced[ModelCopy]):
    """Hashes every file."""

    need: ArtifactQuery


@dataclass(frozen=True)
class Counts:
    done: int
    to_hash: int
    waits_for_memory: bool = False


@dataclass(frozen=True)
class Count(Unfenced[Counts]):
    """Bytes, since this agent started."""


@dataclass(frozen=True)
class ModelDestination:
    """Where a model's files go."""

    need: ArtifactQuery
    commit: str | None
    is_folder: bool
    bad: tuple[str, ...] = ()
    """Files that are there, and known to be wrong."""
    doubtful: tuple[str, ...] = ()
    """Those of them that may be the owner's own work, and are set aside whatever their size."""


@dataclass(frozen=True)
class Room:
    folder: str
    device: int
    needed: int
    free: int
    denied: Denied | None = None


@dataclass(frozen=True)
class MeasureRoom(Unfenced[Room]):
    target: ModelDestination
    files: tuple[File, ...]


@dataclass(frozen=True)
class Announce(Request[bool]):
    """Names the files to come. With none, the model is whole, and its ref is set."""

    target: ModelDestination
    files: tuple[File, ...]


@dataclass(frozen=True)
class Peer:
    address: str
    port: int
    credential: str = field(repr=False)
    """The key and the certificate that both ends present, in PEM."""


@dataclass(frozen=True)
class Offer(Request[Peer]):
    """Serves these paths and images on one address, to whoever presents the same certificate."""

    address: str
    credential: str = field(repr=False)
    paths: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    hub: Hub | None = None
    downloads: dict[str, int] = field(default_factory=dict)
    """By address, the size of each file on the Hub that it passes on without storing it."""


@dataclass(frozen=True)
class Reach(Unfenced[bool]):
    peer: Peer


@dataclass(frozen=True)
class Written:
    received: int
    kept: str | None = None
    """Where the file that it replaced is now."""


@dataclass(frozen=True)
class Fetch(Request[Written]):
    target: ModelDestination
    file: File
    peer: Peer
    path: str
    """A file on the peer, or the address of a download that it has offered."""


@dataclass(frozen=True)
class Upload:
    offset: int
    written: Written | None = None


@dataclass(frozen=True)
class Append(Request[Upload]):
    """The next part of a download, in base64. With none, it asks where to go on."""

    target: ModelDestination
    file: File
    data: str = field(default="", repr=False)


@dataclass(frozen=True)
class MeasureImage(Unfenced[Room]):
    """`needed` is the image's size here, or 0 if it is absent."""

    name: str


@dataclass(frozen=True)
class GetImage(Request[Written]):
    """From a peer, or without one from its registry."""

    name: str
    peer: Peer | None = None
