"""Sums up how far a job has got."""

import time
from typing import Any

from sparkctl.cluster.context import Context
from sparkctl.control.running_operation import RunningOperation


def job_report(context: Context, run: RunningOperation, *, with_failures: bool = True) -> dict[str, Any]:
    items = context.store.items
    minutes = (time.monotonic() - run.working_since) / 60 if run.working_since else 0
    summary: dict[str, Any] = {**items.counts(), "per_minute": None}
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
            for item in (*items.in_state("failed"), *items.in_state("waiting"))
        ]
    return summary


def finished_items(context: Context) -> int:
    counts = context.store.items.counts()
    return counts["done"] + counts["failed"]
