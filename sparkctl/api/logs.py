"""The ranks' logs."""

from dataclasses import dataclass

from sparkctl.api.fields import limited


@dataclass(frozen=True)
class LogsQuery:
    workload: str | None = None
    rank: int | None = limited(None, ge=0)
    lines: int = limited(100, ge=0)
    """Of each rank."""
    previous: bool = False
    """Those of the generation that died, which cannot be followed."""
    generation: int | None = limited(None, ge=0)
    """Those of this generation, in place of the newest. It cannot be followed either."""


@dataclass(frozen=True)
class LogPiece:
    workload: str
    rank: int
    node: str
    generation: int
    """The attempt that the rank belongs to."""
    failure: str | None
    """Why that attempt failed."""
    error: str | None
    """Why the log cannot be read."""
    lines: tuple[str, ...]
    offset: int | None = None
    item: int | None = None
    """Of a job. Its `generation` is 0 unless it has failed."""


@dataclass(frozen=True)
class Logs:
    logs: tuple[LogPiece, ...]


@dataclass(frozen=True)
class LoggedRank:
    rank: int
    node: str


@dataclass(frozen=True)
class Generation:
    """One attempt at running a workload."""

    generation: int
    workload: str
    ranks: tuple[LoggedRank, ...]
    running: bool
    failure: str | None


@dataclass(frozen=True)
class Generations:
    generations: tuple[Generation, ...]
    """Those that run come first, and then the newest."""
