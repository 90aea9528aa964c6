"""What the daemon is doing right now. Only `control/` writes it, and none of it is stored."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Protocol, TypeVar

from sparkctl.cluster.start_times import StartClock
from sparkctl.documents import Document
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group
from sparkctl.policy.liveness import Liveness
from sparkctl.store.records import Operation, OperationKind, OperationPhase

Key = TypeVar("Key")
Value = TypeVar("Value")


class CurrentOperation(Protocol):
    """The part of a running operation that the rest of the daemon may read."""

    stored: Operation
    busy_nodes: set[str]
    busy_workloads: set[str]
    finished: bool
    holds_names: bool
    working_since: float | None
    finished_before: int
    job_report: Document | None

    def report(self, kind: EventKind, message: str, *, node: str | None, workload: str | None) -> None: ...


class Activity:
    def __init__(self) -> None:
        self._stopping: dict[int, bool] = {}
        self._recovering: dict[str, bool] = {}
        self._starts: dict[int, StartClock] = {}
        self._liveness: dict[int, Liveness] = {}
        self._reasons: dict[str, str] = {}
        self.operations: list[CurrentOperation] = []
        self.last_request: dict[str, float] = {}
        """By group, when the gateway last passed it a request. Its manager writes this."""
        self.not_on_demand: dict[str, tuple[str, float]] = {}
        """By profile, why a request does not start it, and until when."""

    @property
    def unfinished(self) -> list[CurrentOperation]:
        """The operations that run or wait, oldest first. An automatic one counts once it has passed its checks."""
        return [
            one for one in self.operations if one.stored.id and one.stored.phase is not OperationPhase.DONE
        ]

    @property
    def changing(self) -> list[CurrentOperation]:
        """The operations that are changing what runs, or are being checked for that."""
        not_yet = (OperationPhase.QUEUED, OperationPhase.FETCHING)
        started = (one for one in self.unfinished if one.stored.phase not in not_yet)
        return [one for one in started if not one.stored.kind.only_measures]

    @property
    def fetching(self) -> list[CurrentOperation]:
        return [one for one in self.unfinished if one.stored.phase is OperationPhase.FETCHING]

    @property
    def holds_names(self) -> bool:
        """Whether an operation knows nodes by their names, so that none may be renamed."""
        return any(one.holds_names and one.stored.phase is not OperationPhase.DONE for one in self.operations)

    def is_changing(self, layer: str) -> bool:
        """Return True if an operation is giving this layer another release."""
        return any(layer in one.stored.claim.layers for one in self.changing)

    def operation_on(self, workload: str) -> CurrentOperation | None:
        """Find the operation that has yet to start or stop a workload."""
        return next((one for one in self.operations if workload in one.busy_workloads), None)

    def is_taken(self, workload: str, nodes: Collection[str]) -> bool:
        """Return True if supervision must leave a workload on these nodes to an operation."""
        return any(
            workload in one.busy_workloads or one.busy_nodes.intersection(nodes) for one in self.operations
        )

    def is_measured(self, group: Group) -> bool:
        started = (one.stored for one in self.unfinished if one.stored.phase is not OperationPhase.QUEUED)
        measuring = (one for one in started if one.kind.only_measures or one.kind is OperationKind.COMPARE)
        return any(set(one.claim.nodes) & set(group.nodes) for one in measuring)

    def nodes_of_others(self, operation: CurrentOperation) -> set[str]:
        return {node for one in self.changing if one is not operation for node in one.stored.claim.nodes}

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

    def forget_not_serving(self, group: str) -> None:
        self._reasons.pop(group, None)

    def keep_reasons_for(self, groups: Collection[str]) -> None:
        self._reasons = {name: why for name, why in self._reasons.items() if name in groups}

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
