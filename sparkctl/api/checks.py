"""`preflight`, and the dry run of a launch."""

from dataclasses import dataclass

from sparkctl.api.operations import Progress


@dataclass(frozen=True)
class PreflightRequest:
    profile: str | None = None
    """Without it, the active profile, or else the hosts alone."""
    only: tuple[str, ...] = ()
    strict: bool = False
    """Count `warn` and `unknown` as failures."""
    stored: bool = False
    """Check the stored release, whatever its file now says."""


@dataclass(frozen=True)
class Finding:
    check: str
    node: str
    level: str
    """`ok`, `warn`, `fail` or `unknown`."""
    message: str
    remedy: str | None


@dataclass(frozen=True)
class Preflight:
    profile: str | None
    ok: bool
    findings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class BandwidthProgress(Progress):
    """The speed of one rail from `node` to `peer`, and last the findings."""

    peer: str | None = None
    hca: str | None = None
    gigabits: float | None = None
    result: Preflight | None = None


@dataclass(frozen=True)
class PlannedStop:
    name: str
    reason: str


@dataclass(frozen=True)
class PlannedRank:
    workload: str
    action: str
    """`keep` or `start`."""
    rank: int
    node: str
    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str | None
    docker: tuple[str, ...] | None
    derived: dict[str, str]
    """The reason for each flag and variable that sparkctl chose."""


@dataclass(frozen=True)
class DryRun(Preflight):
    release: int | None
    keep: tuple[str, ...]
    stop: tuple[PlannedStop, ...]
    start: tuple[str, ...]
    ranks: tuple[PlannedRank, ...]
    notes: tuple[str, ...]
