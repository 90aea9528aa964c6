"""What a workload needs on a node, and what was found there."""

import shlex
from dataclasses import dataclass


@dataclass(frozen=True)
class Flaw:
    """What is wrong with one of a model's files. `state` is `missing`, `damaged` or `unreadable`."""

    file: str
    state: str
    detail: str

    def __str__(self) -> str:
        return f"{self.file} {self.detail}"


@dataclass(frozen=True)
class Denied:
    """A path that the node's user may not use, as a container that ran as root leaves them."""

    path: str
    owner: str
    tree: str
    """The folder to give back to the user."""

    def __str__(self) -> str:
        return f"{self.path} belongs to {self.owner}"

    def remedy(self, user: str) -> str:
        tree = shlex.quote(self.tree)
        if self.owner == user:
            return f"there, `chmod -R u+rwX {tree}`"
        return f"there, `sudo chown -R {shlex.quote(user)}: {tree}`"


@dataclass(frozen=True)
class Artifact:
    """A program, an image, a model or a path, as found on the node."""

    location: str | None = None
    """The resolved path, or this node's own ID for an image."""
    content: str | None = None
    """What makes it this build: a hash or a revision."""
    size: int = 0
    files: tuple[str, ...] = ()
    """A model's weight files."""
    folders: tuple[str, ...] = ()
    """What a container must mount to read a model."""
    kept: bool = False
    """`location` is the node's kept copy, because the program itself has changed or gone."""
    error: str | None = None
    env: tuple[str, ...] = ()
    """An image's own variables, as NAME=VALUE."""
    tags: tuple[str, ...] = ()
    flaws: tuple[Flaw, ...] = ()
    denied: Denied | None = None


@dataclass(frozen=True)
class Need:
    """An artifact to look for. `within` is the PATH for a program and the cache folder for a hub model."""

    kind: str
    name: str
    within: str = ""
    neighbours: str = ""
    """The folder that is hashed and kept with a program."""
    pinned: str = ""
    """The content that a program must have, which a kept copy may supply."""

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.name}:{self.within}:{self.neighbours}:{self.pinned}"


def private_tag(content: str) -> str:
    """The name under which an image is kept for a rollback."""
    return f"sparkctl-kept:{content[:32]}"
