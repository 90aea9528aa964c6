"""What preflight tries on a node: a throw-away container, a question to a build, and a TCP connection."""

import hashlib
from dataclasses import dataclass, field

from sparkctl.wire.request import Unfenced
from sparkctl.wire.system import Outcome, TcpAttempt, TcpAttempts


@dataclass(frozen=True)
class Trial:
    """A short command, run where the rank will run.

    `container` sees whether the GPU, `program` and the files in `words` are there. `flags` asks `program`,
    after `words`, which flags it knows, and `core` asks Flare about the core in `words`.
    """

    kind: str
    content: str
    """The build's, by which the node remembers the outcome."""
    program: str = ""
    words: tuple[str, ...] = ()
    package: str = ""
    """The Python package whose files name the flags, since its `--help` would import all of torch."""
    image: str = ""
    options: tuple[str, ...] = ()
    """For `docker run`."""
    env: dict[str, str] = field(default_factory=dict)
    watched: tuple[str, ...] = ()
    """The paths on the node whose change makes the outcome stale."""

    @property
    def key(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Try(Unfenced[Outcome]):
    trial: Trial
    node_is_idle: bool = False
    """A script may be run only then, since it may be a wrapper that starts a server whatever it is told."""


@dataclass(frozen=True)
class TryTcp(Unfenced[TcpAttempts]):
    tcp_attempts: tuple[TcpAttempt, ...]


@dataclass(frozen=True)
class Listen(Unfenced[int]):
    """Listens on a random port of this address for a few seconds, and gives the port."""

    address: str
