"""Runs a job's items on all of its nodes, until they are done or its time is up."""

import asyncio
import itertools
import math

from sparkctl.cluster.job_report import job_report
from sparkctl.cluster.jobs import launch_of, placed_job, when_items_stop
from sparkctl.control.progress import ProgressKind
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.job.queue import Queue
from sparkctl.control.steps.job.worker import Worker
from sparkctl.errors import SparkctlError
from sparkctl.store.records import ItemState, LaunchPhase
from sparkctl.tasks import together
from sparkctl.units import show_moment
from sparkctl.wording import counted

# For a daemon that starts after the deadline to learn how the last items ended.
LAST_LOOK = 3.0


async def run_items(run: RunningOperation) -> None:
    context, clock = run.context, run.context.store.clock
    groups, stops = placed_job(context, run.stored).groups, when_items_stop(context, run.stored)
    queue, failures = Queue(run, [group.nodes[0] for group in groups], stops or math.inf), itertools.count()
    left = None if stops is None else stops - context.now() if stops > context.now() else LAST_LOOK
    if stops is not None:
        when = show_moment(clock.to_wall(stops), clock.wall())
        run.report(
            ProgressKind.PROGRESS, f"to keep the deadline, any item that still runs at {when} will be stopped"
        )
    try:
        async with asyncio.timeout(left):
            await together(Worker(run, group, queue, failures).work() for group in groups)
    except TimeoutError:
        queue.ran_out_of_time = True
        abandon(run, "was stopped, since the job's time was up")
    counts = queue.items.counts()
    if bad := sum(counts.values()) - counts[ItemState.DONE]:
        why = ", and its time is up" if queue.ran_out_of_time else ""
        raise SparkctlError(
            f"{bad} of {counted(sum(counts.values()), 'item')} of the job did not succeed{why}"
        )


def abandon(run: RunningOperation, reason: str = "was cancelled") -> None:
    """Close the items that are cut short. The switch back then stops their processes."""
    context, job, store = run.context, placed_job(run.context, run.stored), run.context.store
    items = store.items(run.operation)
    for item in items.in_state(ItemState.RUNNING):
        item.state, item.outcome = ItemState.FAILED, reason
        item.seconds = item.began and round(store.clock.wall() - item.began, 3)
        with store.transaction():
            items.save(item)
            store.save(
                launch_of(
                    context, run.stored, job, item, LaunchPhase.STOPPING, f"item {item.number} {reason}"
                )
            )
    run.job_report = job_report(context, run)
