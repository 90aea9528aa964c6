"""Figures over time, and the gateway's record of requests. Times are seconds since 1970."""

from dataclasses import dataclass

from sparkctl.api.fields import MAX_TIME, limited
from sparkctl.api.incidents import IncidentSummary

MAX_REQUESTS = 100_000


@dataclass(frozen=True)
class HistoryQuery:
    since: float | None = limited(None, ge=0, le=MAX_TIME)
    """Without it, 24 hours before `until`."""
    until: float | None = limited(None, ge=0, le=MAX_TIME)
    node: str | None = None
    """Leave the other nodes out."""
    name: tuple[str, ...] = ()
    """Only the series of these names."""


@dataclass(frozen=True)
class Series:
    node: str | None
    workload: str | None
    name: str
    """As the metric is named, without `sparkctl_`."""
    points: tuple[tuple[float, ...], ...]
    """Pairs of a step's start and its figure. A step in which nothing was seen has none."""


@dataclass(frozen=True)
class Switch:
    time: float
    text: str


@dataclass(frozen=True)
class History:
    since: float
    until: float
    step: int
    """The seconds that each point stands for."""
    series: tuple[Series, ...]
    incidents: tuple[IncidentSummary, ...]
    switches: tuple[Switch, ...]


@dataclass(frozen=True)
class RequestsQuery:
    since: float | None = limited(None, ge=0, le=MAX_TIME)
    """Without it, 24 hours before `until`."""
    until: float | None = limited(None, ge=0, le=MAX_TIME)
    limit: int = limited(200, ge=0, le=MAX_REQUESTS)
    """How many of the newest are listed. The totals count them all."""


@dataclass(frozen=True)
class GatewayRequest:
    """What was not seen is null."""

    time: float
    client: str
    path: str
    model: str | None
    workload: str | None
    status: int
    """For a stream that failed after its 200, the status of that failure. It is 499 if the client left."""
    error: str | None
    seconds: float
    held_seconds: float
    first_token_seconds: float | None
    prompt_tokens: int | None
    completion_tokens: int | None
    effort: str | None
    sampling: dict[str, float]
    """Like `effort`, as the server got it, after the workload's `api:` rules."""


@dataclass(frozen=True)
class RequestTotal:
    client: str
    model: str | None
    requests: int
    failed: int
    prompt_tokens: int | None
    completion_tokens: int | None


@dataclass(frozen=True)
class GatewayRequests:
    requests: tuple[GatewayRequest, ...]
    """Oldest first."""
    totals: tuple[RequestTotal, ...]
