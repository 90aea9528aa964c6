"""The nodes' smart plugs, and the witness."""

from dataclasses import dataclass

from sparkctl.api.fields import limited


@dataclass(frozen=True, kw_only=True)
class NodeRequest:
    node: str
    drain: bool = True


@dataclass(frozen=True, kw_only=True)
class CycleRequest(NodeRequest):
    off_for: float | None = limited(None, ge=1, le=3600)
    """In seconds, in place of `power.off_for`."""
    force: bool = False
    """Go ahead although the node was being upgraded."""


@dataclass(frozen=True)
class PlugStatus:
    node: str
    plug: str
    """Its kind and its address."""
    error: str | None
    """Why it could not be read."""
    is_on: bool | None
    watts: float | None
    has_timer: bool | None
    proven: bool
    proven_at: float | None
    cuts: int
    """The unattended cuts that count against `limit`."""
    runs_the_daemon: bool
    obstacle: str | None
    """Why the node would not be cut if it froze now."""


@dataclass(frozen=True)
class WitnessStatus:
    node: str
    watches: str | None
    is_watching: bool
    problem: str | None


@dataclass(frozen=True)
class PowerStatus:
    plugs: tuple[PlugStatus, ...]
    cycling: str | None
    """The node whose power is being cycled."""
    witness: WitnessStatus | None
    after: float
    off_for: float
    limit: int
    window: float
    cure_stuck_clock: bool
    warnings: tuple[str, ...]
