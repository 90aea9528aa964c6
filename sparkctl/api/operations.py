"""Operations: each change of what runs, and each measurement, with its progress and its outcome."""

from dataclasses import dataclass
from enum import auto
from typing import Any

from sparkctl.api.fields import MAX_ID, OpenEnum, limited
from sparkctl.states import Outcome


class OperationState(OpenEnum):
    QUEUED = auto()
    CHECKING = auto()
    RUNNING = auto()
    REVERTING = auto()
    DONE = auto()


@dataclass(frozen=True)
class OperationsQuery:
    limit: int = limited(20, ge=0, le=MAX_ID)
    """How many of the newest. An unfinished one is listed however old it is."""


@dataclass(frozen=True)
class OperationQuery:
    id: int = limited(ge=1, le=MAX_ID)


@dataclass(frozen=True)
class ProgressQuery(OperationQuery):
    after: int = limited(0, ge=0, le=MAX_ID)
    """Only the lines with a higher `number`. The last line is always sent."""


@dataclass(frozen=True)
class WaitQuery:
    id: int | None = limited(None, ge=1, le=MAX_ID)
    """Without it, every change that runs or is queued, or else the owner's last."""
    timeout: float | None = limited(None, ge=0)


@dataclass(frozen=True)
class Operation:
    id: int
    kind: str
    """A command's name, `bandwidth`, or one of the daemon's own: `return` and `fallback`."""
    origin: str
    """`user`, `lease`, `recovery` or `on-demand`."""
    headline: str
    state: OperationState
    nodes: tuple[str, ...]
    """Those that it has claimed."""
    began: float
    ended: float | None
    outcome: Outcome | None
    exit: int | None
    """What its command exits with."""
    error: str | None


@dataclass(frozen=True)
class OperationDetails(Operation):
    result: dict[str, Any] | None
    """What its command prints with `--json`."""


@dataclass(frozen=True)
class Operations:
    operations: tuple[Operation, ...]


@dataclass(frozen=True)
class Cancelling:
    id: int
    after: int
    """The number of its last line of progress before the cancel."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """One line of an operation's progress. Each has only the keys that apply to it."""

    number: int = 0
    elapsed: float = 0.0
    kind: str | None = None
    message: str | None = None
    node: str | None = None
    workload: str | None = None
    rank: int | None = None
    fraction: float | None = None
    seconds_left: float | None = None
    goes_on: bool = False
    """It is a step within a stage that has been announced."""
    routine: bool = False
    """It tells of a step that went as usual. The commands print it only with `--verbose`."""
    action: str | None = None
    """What a node is hashing or fetching. `done` and `total` are its bytes, and `total` is 0 if it is unknown."""
    done: int | None = None
    total: int | None = None
    has_ended: bool = False
    item: int | None = None
    lines: tuple[str, ...] = ()
    """A job's output."""
    accepted: int | None = None
    """The operation's id, once it has passed its checks or has been queued."""
    exit: int | None = None
    """Only the last line has it, and the keys after it."""
    outcome: Outcome | None = None
    error: str | None = None
    result: Any = None
    traceback: str | None = None
