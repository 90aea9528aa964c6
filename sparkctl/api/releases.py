"""What has been launched."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from sparkctl.api.benches import Bench, ComparedBench
from sparkctl.api.fields import MAX_ID, limited
from sparkctl.api.scores import Row

MAX_NOTE_LENGTH = 2000


class Mark(StrEnum):
    GOOD = auto()
    BAD = auto()


@dataclass(frozen=True)
class ReleasesQuery:
    limit: int | None = limited(None, ge=0, le=MAX_ID)
    """How many of the newest. The current one is listed however old it is."""


@dataclass(frozen=True)
class ReleaseQuery:
    release: int = limited(ge=1, le=MAX_ID)


@dataclass(frozen=True, kw_only=True)
class MarkRequest(ReleaseQuery):
    verdict: Mark


@dataclass(frozen=True, kw_only=True)
class NoteRequest(ReleaseQuery):
    text: str | None = limited(None, min_length=1, max_length=MAX_NOTE_LENGTH)
    """Without it, the release's notes are removed."""


@dataclass(frozen=True)
class Notes:
    id: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class DiffQuery:
    first: int = limited(ge=1, le=MAX_ID)
    second: int | None = limited(None, ge=1, le=MAX_ID)
    """Without it, the current release on the hosts as they are now."""


@dataclass(frozen=True)
class Measured:
    kv_tokens: int | None
    start_seconds: float


@dataclass(frozen=True)
class ReleaseEntry:
    id: int
    profile: str
    created: float
    used: float
    trial: bool
    """It was launched with `--set`."""
    mark: Mark | None
    measured: dict[str, Measured]
    """The last start of each workload."""
    role: str
    """The kind of layer that it is for: `profile`, `base` or `added`."""
    replaced_by: int | None
    """The release that a rollback from this one went to."""
    set: tuple[str, ...]
    """What `--set` or `--vary` gave it."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class ListedRelease(ReleaseEntry):
    known_good: bool
    current: bool
    layer: str | None
    """The layer that wants it now."""
    job: bool = False
    """It was a job's, so it cannot be launched again."""


@dataclass(frozen=True)
class Releases:
    releases: tuple[ListedRelease, ...]
    total: int


@dataclass(frozen=True)
class CheckVerdict:
    level: str
    message: str


@dataclass(frozen=True)
class ReleaseDetails(ReleaseEntry):
    """Its settings have the keys of a profile's file, and those at their defaults are left out."""

    tests: dict[str, dict[str, CheckVerdict]]
    """By workload, and then by check."""
    benches: tuple[Bench, ...]
    rows: tuple[Row, ...]
    """Its rows on the scoreboard."""
    workloads: tuple[dict[str, Any], ...] = ()
    job: dict[str, Any] | None = None
    known_good_after: float | str | None = None
    guard: dict[str, Any] | None = None
    hosts: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Marked:
    id: int
    profile: str
    known_good: bool


@dataclass(frozen=True)
class Change:
    what: str
    before: str | None
    after: str | None
    restorable: bool
    """A rollback puts it back."""


@dataclass(frozen=True)
class MeasuredChange:
    workload: str
    before: Measured
    after: Measured


@dataclass(frozen=True)
class VerdictChange:
    workload: str
    check: str
    before: CheckVerdict
    after: CheckVerdict


@dataclass(frozen=True)
class Diff:
    from_: int
    to: int
    changes: tuple[Change, ...]
    measured: tuple[MeasuredChange, ...]
    tests: tuple[VerdictChange, ...]
    benches: tuple[ComparedBench, ...]
