"""Describes the jobs, and finds the logs of the newest."""

from sparkctl.api import jobs as api
from sparkctl.api import status
from sparkctl.cluster.activity import CurrentOperation
from sparkctl.cluster.context import Context
from sparkctl.cluster.job_report import job_report
from sparkctl.cluster.jobs import launch_of, placed_job, profile_of, when_items_stop
from sparkctl.store.records import ItemState, JobItem, Launch, LaunchPhase, Operation, OperationPhase, Outcome

# Of a running item's text, since a share of the lines may be megabytes.
SHOWN_TEXT = 200


def list_jobs(context: Context, limit: int) -> api.Jobs:
    return api.Jobs(tuple(describe(context, one) for one in context.store.operations.jobs(limit)))


def describe(context: Context, operation: Operation) -> api.Job:
    counts, job = context.store.items(operation.id).counts(), operation.job
    done, failed, total = counts[ItemState.DONE], counts[ItemState.FAILED], sum(counts.values())
    if operation.phase is not OperationPhase.DONE:
        state = api.JobState.RUNNING if total else api.JobState.QUEUED
    elif total and done == total:
        state = api.JobState.DONE
    else:
        state = api.JobState.CANCELLED if operation.outcome is Outcome.CANCELLED else api.JobState.FAILED
    left = total - done - failed if total or not job else job.lines
    times = (operation.began, operation.ended)
    return api.Job(
        operation.id, profile_of(operation), state, done, failed, left, *times, job.retry_of if job else None
    )


def details(context: Context, operation: Operation, after: int, limit: int) -> api.JobDetails:
    now, newest = context.store.clock.wall(), context.store.operations.last_run_of(operation)
    return api.JobDetails(
        **vars(describe(context, operation)),
        command=operation.job.command if operation.job else (),
        to=operation.job.to if operation.job else None,
        error=operation.error,
        retried_by=newest.id if newest.id > operation.id else None,
        items=tuple(_item(item, now) for item in context.store.items(operation.id).after(after, limit)),
    )


def _item(item: JobItem, now: float) -> api.Item:
    seconds = _running_for(item, now) if item.state is ItemState.RUNNING else item.seconds
    result = item.outcome or ("was not run" if item.state is ItemState.WAITING else item.state)
    node = item.node or next(reversed(item.failed_on), None)
    return api.Item(
        item.number, item.text, item.state, node, item.began, seconds, item.attempts, result, item.files
    )


def _running_for(item: JobItem, now: float) -> float:
    return round(max(0.0, now - (item.began or now)), 1)


def progress(context: Context, run: CurrentOperation) -> status.Job:
    report, clock = job_report(context, run, with_failures=False), context.store.clock
    left, rate = report["waiting"] + report["running"], report["per_minute"]
    stops = None if run.job_report else when_items_stop(context, run.stored)
    running = context.store.items(run.stored.id).in_state(ItemState.RUNNING)
    return status.Job(
        **report,
        profile=profile_of(run.stored),
        seconds_left=round(60 * left / rate) if rate and left and not run.job_report else None,
        stops=stops and clock.to_wall(stops),
        items=tuple(
            status.RunningItem(
                one.number, one.text[:SHOWN_TEXT], one.node or "", _running_for(one, clock.wall())
            )
            for one in running
        ),
    )


def running_items(context: Context) -> list[Launch]:
    """Describe each item that runs as a launch, which has no number since none is stored for it."""
    jobs = (
        one.stored for one in context.activity.operations if one.stored.phase is OperationPhase.RUNNING_JOB
    )
    return [
        launch_of(context, job, placed_job(context, job), item, LaunchPhase.SERVING)
        for job in jobs
        for item in context.store.items(job.id).in_state(ItemState.RUNNING)
    ]


def with_newest_job(context: Context, launches: list[Launch]) -> list[Launch]:
    """Replace the failed items of earlier jobs by those that run, or else by the newest job's last one."""
    newest = next((one for one in context.store.operations.jobs(50) if one.layers), None)
    layer = newest and newest.layers[newest.own[0]]
    if not (
        newest and layer and context.store.releases.entries(layer.release)
    ):  # an old release is forgotten
        return launches
    job, running = placed_job(context, newest), running_items(context)
    current = {newest.id, *(one.operation for one in running)}
    others = [one for one in launches if one.workload != job.name or one.release or one.operation in current]
    has_failures = any(one.workload == job.name and one.operation == newest.id for one in launches)
    if not (running or has_failures) and (last := context.store.items(newest.id).last_done()):
        return [*others, launch_of(context, newest, job, last, LaunchPhase.OVER)]
    return [*others, *running]
