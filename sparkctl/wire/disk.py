"""What `disk` asks of a node: what takes its room, who needs each thing, and to remove what nobody needs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.request import Request, Unfenced
from sparkctl.wire.services import Service
from sparkctl.wire.system import Disk

WEIGHTS, IMAGE, BUILD, CACHE, LOG = KINDS = ("weights", "image", "build", "cache", "log")
# No path is longer, or deeper than can be followed.
MAX_WORD, MAX_DEPTH = 4096, 100


def words_in(texts: Iterable[str]) -> tuple[str, ...]:
    """List all that could be a path or a name in some arguments: each whole, and each piece of a script or of JSON."""
    found: set[str] = set()
    for text in texts:
        pieces = re.findall(r"[\w@~./+:-]+", text)
        quoted = [piece[1:-1] for piece in re.findall(r""""[^"]*"|'[^']*'""", text)]
        found.update([text, text.partition("=")[2], *quoted, *pieces])
        found.update(part for piece in pieces if ":" in piece for part in piece.split(":"))
    return tuple(sorted(word for word in found if 0 < len(word) <= MAX_WORD and word.count("/") < MAX_DEPTH))


@dataclass(frozen=True)
class Use:
    """What one profile, release, process or container refers to. Only the node can tell where that leads."""

    by: str
    models: tuple[ArtifactQuery, ...] = ()
    """It needs each of these with all that is inside."""
    paths: tuple[str, ...] = ()
    """It needs what each of these is, or is a part of."""
    folders: tuple[str, ...] = ()
    """It may load any weights inside these, since it names no model."""
    words: tuple[str, ...] = ()
    """The words of its command, of which any may be a model's id, a revision or an image."""
    cache: str | None = None
    """The only Hugging Face cache in which it would look for such an id, if that is known."""
    builds: tuple[str, ...] = ()
    """Images by name or ID, and the hashes by which builds and kernel caches are kept."""
    services: tuple[Service, ...] = ()
    idle: float | None = None
    """The seconds since it last ran."""
    is_unknown: bool = False
    """Nobody can tell what it refers to, so it may need anything."""
    holds: bool = True
    """False if it only tells when something was last used."""


@dataclass(frozen=True)
class Stored:
    """One thing on a node's disk."""

    id: str
    """It changes with the content, so that consent to remove one thing is never taken for another."""
    kind: str
    name: str
    aliases: tuple[str, ...]
    path: str | None
    idle: float | None
    """The seconds since its last use. The node's clock need not agree with the controller's."""
    is_ours: bool
    """sparkctl fetched or made it."""
    needed_by: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why it cannot be removed, whether or not it is needed."""


@dataclass(frozen=True)
class Share:
    """The bytes of all the files or layers that exactly these things have in common."""

    holders: tuple[str, ...]
    size: int
    is_linked_elsewhere: bool = False
    """A hard link outside all of them would keep the bytes on the disk."""


@dataclass(frozen=True)
class Disks:
    found: tuple[Disk, ...] = ()


@dataclass(frozen=True)
class ReadDisks(Unfenced[Disks]):
    """The room on the disks of the home, the Hugging Face cache and Docker."""


@dataclass(frozen=True)
class Inventory:
    stored: tuple[Stored, ...] = ()
    shares: tuple[Share, ...] = ()
    disks: tuple[Disk, ...] = ()
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class TakeInventory(Unfenced[Inventory]):
    uses: tuple[Use, ...]


@dataclass(frozen=True)
class Removal:
    left: dict[str, str]
    """Why each of the things that were not removed is still there, by id."""
    disks: tuple[Disk, ...] = ()


@dataclass(frozen=True)
class Remove(Request[Removal]):
    """The node looks again, and leaves whatever has changed or come into use."""

    uses: tuple[Use, ...]
    ids: tuple[str, ...]
