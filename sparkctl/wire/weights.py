"""What `verify` and `sync` ask of a node. They have an agent of their own, whose work ends with them."""

from dataclasses import dataclass, field

from sparkctl.wire.artifacts import ArtifactQuery, Denied, Flaw
from sparkctl.wire.requests import Request, Unfenced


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
