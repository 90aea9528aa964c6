"""What the daemon is doing right now. Only `control/` writes it, and none of it is stored."""

import contextlib
from collections.abc import Iterator
from typing import Protocol, TypeVar

from sparkctl.cluster.start_times import StartClock
from sparkctl.documents import Document
from sparkctl.policy.liveness import Liveness
from sparkctl.store.records import OperationKind

Key = TypeVar("Key")
Value = TypeVar("Value")


class CurrentOperation(Protocol):
    """The part of a running operation that the rest of the daemon may read."""

    kind: OperationKind
    busy_nodes: set[str]
    finished: bool
    working_since: float | None
    finished_before: int
    job_report: Document | None


class Activity:
    def __init__(self) -> None:
        self._stopping: dict[int, bool] = {}
        self._recovering: dict[str, bool] = {}
        self._starts: dict[int, StartClock] = {}
        self._liveness: dict[int, Liveness] = {}
        self._reasons: dict[str, str] = {}

    def stopping(self, launch: int) -> contextlib.AbstractContextManager[None]:
        return _entry(self._stopping, launch, True)

    def is_stopping(self, launch: int) -> bool:
        return launch in self._stopping

    def recovering(self, group: str) -> contextlib.AbstractContextManager[None]:
        return _entry(self._recovering, group, True)

    def is_recovering(self, group: str) -> bool:
        return group in self._recovering

    def starting(self, launch: int, clock: StartClock) -> contextlib.AbstractContextManager[None]:
        return _entry(self._starts, launch, clock)

    def start_clock(self, launch: int) -> StartClock | None:
        return self._starts.get(launch)

    def watching(self, launch: int, liveness: Liveness) -> contextlib.AbstractContextManager[None]:
        return _entry(self._liveness, launch, liveness)

    def note_liveness(self, launch: int, liveness: Liveness) -> None:
        self._liveness[launch] = liveness

    def liveness(self, launch: int) -> Liveness | None:
        return self._liveness.get(launch)

    def why_hung(self, launch: int) -> str | None:
        return liveness.hung if (liveness := self.liveness(launch)) else None

    def note_not_serving(self, group: str, reason: str) -> None:
        self._reasons[group] = reason

    def forget_not_serving(self, group: str | None = None) -> None:
        """Forget the reason for one group, or for all of them."""
        self._reasons = {name: why for name, why in self._reasons.items() if group not in (name, None)}

    def why_not_serving(self, group: str) -> str | None:
        """Return the reason that supervision last gave, if the group has not served since."""
        return self._reasons.get(group)

    @property
    def any_not_serving(self) -> bool:
        return bool(self._reasons)


@contextlib.contextmanager
def _entry(entries: dict[Key, Value], key: Key, value: Value) -> Iterator[None]:
    entries[key] = value
    try:
        yield
    finally:
        entries.pop(key, None)
