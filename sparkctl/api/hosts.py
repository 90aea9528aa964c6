"""The nodes as hosts: their boots, commands on them, and the evidence that they hold."""

from dataclasses import dataclass, field

from sparkctl.api.fields import limited

Boots = dict[str, str | None]


@dataclass(frozen=True)
class BootsQuery:
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Command:
    """A command that ends by itself. It runs in the login's home, without a shell."""

    nodes: tuple[str, ...]
    argv: tuple[str, ...] = limited(min_length=1)
    timeout: float = limited(ge=0)
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CommandResult:
    code: int | None
    """None if it was killed at its timeout."""
    output: str
    """The end of what it printed."""


@dataclass(frozen=True)
class CommandResults:
    replies: dict[str, CommandResult]
    failures: dict[str, str]
    """Why each of the other nodes did not answer."""


@dataclass(frozen=True)
class Evidence:
    files: dict[str, str]
    """Each file's text by its path in the archive, with the secrets masked."""
    missing: dict[str, str]
    """Why a node gave nothing."""
