"""An operation under way: its progress, and the state that its steps share."""

from sparkctl.control.context import ControlContext
from sparkctl.control.progress import Progress
from sparkctl.documents import Document
from sparkctl.store.records import OperationKind, Options


class RunningOperation(Progress):
    def __init__(
        self, context: ControlContext, kind: OperationKind, options: Options, *, automatic: bool = False
    ) -> None:
        super().__init__(context.events)
        self.context, self.kind, self.options, self.automatic = context, kind, options, automatic
        self.operation = 0
        self.busy_nodes: set[str] = set()
        """The nodes that supervision must leave alone."""
        self.may_wait = automatic
        """No user is waiting, so supervision may retry a start that the nodes are not yet fit for."""
        self.known_problems: list[str] = []
        self.working_since: float | None = None
        self.finished_before = 0
        self.job_report: Document | None = None
        self.changed_something = False
