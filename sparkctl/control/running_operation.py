"""An operation under way: its progress, and the state that its steps share."""

from sparkctl.control.context import ControlContext
from sparkctl.control.progress import Progress
from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.store.records import Operation, OperationKind, OperationPhase, Options, Outcome

OUTCOMES = {
    Exit.OK: Outcome.SUCCEEDED,
    Exit.FAILED: Outcome.FAILED,
    Exit.USAGE: Outcome.REFUSED,
    Exit.REFUSED: Outcome.REFUSED,
    Exit.REVERTED: Outcome.REVERTED,
}


class RunningOperation(Progress):
    def __init__(self, context: ControlContext, stored: Operation) -> None:
        earlier = context.store.operations.progress(stored.id) if stored.id else []
        super().__init__(context.events, earlier)
        self.context, self.stored = context, stored
        self.busy_nodes: set[str] = set()
        """The nodes that supervision must leave alone."""
        self.busy_workloads: set[str] = set()
        """The workloads that it has yet to start or stop."""
        self.may_wait = stored.automatic
        """No user is waiting, so supervision may retry a start that the nodes are not yet fit for."""
        self.gives_way = stored.automatic
        """An operation of the owner's may take its place."""
        self.was_busy = False
        """It was refused only because of another operation."""
        self.holds_names = True
        """It has read which nodes it is about. One that waits for its turn reads that again."""
        self.known_problems: list[str] = []
        self.working_since: float | None = None
        self.finished_before = 0
        self.job_report: Document | None = None
        self.changed_something = False

    @property
    def kind(self) -> OperationKind:
        return self.stored.kind

    @property
    def operation(self) -> int:
        return self.stored.id

    @property
    def options(self) -> Options:
        return self.stored.options

    def leave_to_supervision(self) -> None:
        self.busy_nodes, self.busy_workloads = set(), set()
        self.context.changes.announce()

    def end(self, code: Exit, error: str | None = None, outcome: Outcome | None = None) -> None:
        stored = self.stored
        stored.phase, stored.ended, stored.request = (
            OperationPhase.DONE,
            self.context.store.clock.wall(),
            None,
        )
        stored.exit, stored.error, stored.outcome = code, error, outcome or OUTCOMES[code]
