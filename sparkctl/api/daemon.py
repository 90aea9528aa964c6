"""The daemon itself: its version, its supervision, its SSH agent and its notifications."""

from dataclasses import dataclass

from sparkctl.api.fields import limited


@dataclass(frozen=True)
class About:
    version: str
    pid: int
    busy: bool
    """An operation is running."""


@dataclass(frozen=True)
class Stopping:
    pid: int
    operation: str | None
    """The kind of an operation that the next daemon goes on with."""


@dataclass(frozen=True)
class Paused:
    paused: bool
    """While it is true, nothing is recovered and no lease ends."""


@dataclass(frozen=True)
class AgentOffer:
    socket: str
    """As in SSH_AUTH_SOCK."""


@dataclass(frozen=True)
class AgentChoice:
    taken: bool


@dataclass(frozen=True)
class Notification:
    text: str = limited(pattern=r"\S")


@dataclass(frozen=True)
class Delivery:
    receiver: str
    """Its URL, without the secrets."""
    sent: bool
    error: str | None


@dataclass(frozen=True)
class Notified:
    receivers: tuple[Delivery, ...]
