"""Sums up how far a job has got."""

from sparkctl.clock import monotonic
from sparkctl.cluster.activity import CurrentOperation
from sparkctl.cluster.context import Context
from sparkctl.documents import Document
from sparkctl.store.records import ItemState

# The result is stored with its operation. `jobs show` has every item.
LISTED_FAILURES = 1000


def job_report(context: Context, run: CurrentOperation, *, with_failures: bool = True) -> Document:
    items = context.store.items(run.stored.id)
    minutes = (monotonic() - run.working_since) / 60 if run.working_since else 0
    summary: Document = {str(state): count for state, count in items.counts().items()}
    finished = summary["done"] + summary["failed"] - run.finished_before
    summary |= {"id": run.stored.id, "per_minute": round(finished / minutes, 2) if minutes else None}
    if with_failures:
        folder = run.stored.job and run.stored.job.to
        summary |= {"to": folder, "files": items.count_files() if folder else 0}
        states = (ItemState.FAILED, ItemState.WAITING)
        listed = [one for state in states for one in items.in_state(state, LISTED_FAILURES)]
        summary["failures"] = [
            {"number": one.number, "item": one.text, "node": one.node, "reason": one.outcome or "was not run"}
            for one in listed[:LISTED_FAILURES]
        ]
    return summary
