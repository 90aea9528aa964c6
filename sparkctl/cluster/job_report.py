"""Sums up how far a job has got."""

from typing import Any

from sparkctl.clock import monotonic
from sparkctl.cluster.activity import CurrentOperation
from sparkctl.cluster.context import Context
from sparkctl.store.records import ItemState


def job_report(context: Context, run: CurrentOperation, *, with_failures: bool = True) -> dict[str, Any]:
    items = context.store.items
    minutes = (monotonic() - run.working_since) / 60 if run.working_since else 0
    summary: dict[str, Any] = {
        **{str(state): count for state, count in items.counts().items()},
        "per_minute": None,
    }
    if minutes:
        summary["per_minute"] = round((finished_items(context) - run.finished_before) / minutes, 2)
    if with_failures:
        summary["failures"] = [
            {
                "number": item.number,
                "item": item.text,
                "node": item.node,
                "reason": item.outcome or "was not run",
            }
            for item in (*items.in_state(ItemState.FAILED), *items.in_state(ItemState.WAITING))
        ]
    return summary


def finished_items(context: Context) -> int:
    counts = context.store.items.counts()
    return counts[ItemState.DONE] + counts[ItemState.FAILED]
