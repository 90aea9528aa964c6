"""Jobs: the operations that `run` starts, with their items."""

from dataclasses import dataclass
from enum import auto

from sparkctl.api.fields import MAX_ID, OpenEnum, limited
from sparkctl.api.requests import JobLimits

MAX_PAGE = 5000


class JobState(OpenEnum):
    QUEUED = auto()
    RUNNING = auto()
    """Until what it has displaced is back."""
    DONE = auto()
    """Every item was done."""
    FAILED = auto()
    CANCELLED = auto()


@dataclass(frozen=True)
class JobsQuery:
    limit: int = limited(20, ge=0, le=MAX_ID)


@dataclass(frozen=True)
class JobQuery:
    id: int = limited(ge=1, le=MAX_ID)
    after: int = limited(0, ge=0, le=MAX_ID)
    """Only the items with a higher `number`."""
    limit: int = limited(MAX_PAGE, ge=0, le=MAX_PAGE)


@dataclass(frozen=True, kw_only=True)
class Retry(JobLimits):
    """What is absent is as in the job, but for the deadline, which is not kept."""

    id: int = limited(ge=1, le=MAX_ID)


@dataclass(frozen=True)
class Job:
    id: int
    """That of its operation."""
    profile: str
    state: JobState
    done: int
    failed: int
    left: int
    """The items that run, wait or were never started."""
    began: float
    ended: float | None
    retry_of: int | None


@dataclass(frozen=True)
class Jobs:
    jobs: tuple[Job, ...]


@dataclass(frozen=True)
class Item:
    number: int
    item: str
    state: str
    """`waiting`, `running`, `done` or `failed`."""
    node: str | None
    began: float | None
    seconds: float | None
    attempts: int
    result: str
    files: tuple[str, ...]
    """What was fetched, within the job's `to`."""


@dataclass(frozen=True)
class JobDetails(Job):
    command: tuple[str, ...]
    to: str | None
    error: str | None
    retried_by: int | None
    """The newest job that has taken over what this one left."""
    items: tuple[Item, ...]
    """At most `limit` of them."""
