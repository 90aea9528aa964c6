"""What follows from a job's stored operation: its names, its deadline, and the sentence that ends it."""

import collections
import time

from sparkctl.cluster.context import Context
from sparkctl.cluster.start_times import like_start
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.policy.items import time_to_come_back
from sparkctl.store.records import (
    ItemState,
    JobItem,
    Launch,
    LaunchPhase,
    LayerKind,
    Operation,
    Outcome,
    RankLocation,
    kind_of,
)
from sparkctl.store.wanted import Wanted
from sparkctl.wire.ranks import Labels, rank_id
from sparkctl.wording import counted


def placed_job(context: Context, operation: Operation) -> PlacedWorkload:
    layer = operation.layers[operation.own[0]]
    assert layer is not None
    job = context.store.release(layer.release).job
    assert job is not None
    return job


def profile_of(operation: Operation) -> str:
    if operation.job:
        return operation.job.profile
    return operation.headline.removeprefix("run ").partition(",")[0]


def job_name(operation: Operation) -> str:
    """Return `${job_id}`. A retry keeps that of the first run, so that its files join the others."""
    own = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(operation.began))}-{operation.id}"
    return (operation.job and operation.job.name) or own


def labels_of(context: Context, operation: Operation, job: PlacedWorkload, item: JobItem) -> Labels:
    rank, attempt = job.node_names.index(item.node or ""), item.attempts if item.attempts > 1 else None
    return Labels(context.store.cluster_id, job.name, job.identity, operation.id, rank, item.number, attempt)


def launch_of(
    context: Context,
    operation: Operation,
    job: PlacedWorkload,
    item: JobItem,
    phase: LaunchPhase,
    failure: str | None = None,
) -> Launch:
    labels = labels_of(context, operation, job, item)
    place = RankLocation(labels.rank, item.node or "", rank_id(labels))
    return Launch(
        job.name,
        job.name,
        job.identity,
        None,
        operation.id,
        phase=phase,
        places=(place,),
        failure=failure,
        item=item.number,
    )


def seconds_to_come_back(context: Context, wanted: Wanted, key: str) -> float:
    """Return how long before its deadline a job must end. Workloads that share a node start one after another."""
    on_node: dict[str, float] = collections.defaultdict(float)
    own = set(job.node_names) if (job := wanted.releases[key].job) else set()
    for group, by in wanted.displaced.values():
        # Another job may have displaced it first, and end sooner.
        is_ours = by == key or (kind_of(by) is LayerKind.JOB and not own.isdisjoint(group.nodes))
        for node in group.nodes if is_ours else ():
            on_node[node] += _start_seconds(context, wanted, group)
    return time_to_come_back(max(on_node.values(), default=None))


def _start_seconds(context: Context, wanted: Wanted, group: Group) -> float:
    release = wanted.layer(group).release
    measured = context.store.releases.entry(release).measured.get(group.name) if release else None
    like = like_start(context.store, group.workload)
    return max(measured.start_seconds if measured else 0.0, like.seconds if like else 0.0)


def when_items_stop(context: Context, operation: Operation) -> float | None:
    if not operation.job or operation.job.ends is None:
        return None
    return operation.job.ends - seconds_to_come_back(context, context.goals.wanted, operation.own[0])


def record_end(context: Context, operation: Operation, serving: str | None) -> None:
    """Record the one event that sums a job up. `serving` says what has become of the model."""
    items, job = context.store.items(operation.id), operation.job
    counts, headline = items.counts(), f"job {operation.id} ({profile_of(operation)})"
    if not (total := sum(counts.values())):
        context.events.record(EventKind.JOB_FAILED, f"{headline} did not run: {operation.error}")
        return
    done, failed = counts[ItemState.DONE], counts[ItemState.FAILED]
    others = [
        f"{count} {what}" for count, what in ((failed, "failed"), (total - done - failed, "not run")) if count
    ]
    how = " was cancelled" if operation.outcome is Outcome.CANCELLED else ""
    nodes = ", ".join(items.nodes_that_succeeded())
    parts = [
        ", ".join([f"{headline}{how}: {done} of {total} done", *others]),
        f"{counted(items.count_files(), 'file')} in {job.to}"
        if job and job.to
        else nodes and f"its files stay on {nodes}",
        not (done or failed or how) and (operation.failure or "").partition("\n")[0],
        serving or "no model was up",
        job and done < total and f"`sparkctl jobs retry {operation.id}` runs the rest",
    ]
    kind = EventKind.JOB_FAILED if operation.exit else EventKind.JOB_DONE
    context.events.record(kind, "; ".join(part for part in parts if part))
