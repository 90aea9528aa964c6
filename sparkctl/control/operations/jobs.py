"""Builds the proposals of `run` and `jobs retry`."""

import dataclasses

from sparkctl.api.requests import JobLimits, Run
from sparkctl.cluster.context import Context
from sparkctl.cluster.jobs import job_name, seconds_to_come_back
from sparkctl.cluster.profiles import read_profile
from sparkctl.config.workload import Timeouts
from sparkctl.control.operations.starting import job_layer
from sparkctl.control.proposal import Proposal
from sparkctl.control.steps.job.destination import require_writable
from sparkctl.errors import ConfigError, Refused
from sparkctl.plan.item_text import with_item_as_data
from sparkctl.plan.job import check_pattern, is_sharded
from sparkctl.plan.release import PlacedWorkload
from sparkctl.policy.items import names_its_item, split_job
from sparkctl.store.records import JobItem, JobSettings, Operation, OperationPhase
from sparkctl.units import show_moment, show_time
from sparkctl.wording import counted


def settings_of(request: Run) -> JobSettings:
    """Return what is stored of a request from the start. What cannot work is refused before it is queued."""
    if (request.fetch is None) != (request.to is None):
        raise ConfigError("--fetch and --to go together, as in --fetch '*.mp4' --to ./clips")
    if request.fetch and request.to:
        check_pattern(request.fetch)
        require_writable(request.to)
    return JobSettings(
        profile=request.profile,
        command=request.command,
        set=request.set,
        lines=len(request.lines or ()),
        item_timeout=request.item_timeout,
        retries=request.retries or 0,
        fetch=request.fetch,
        to=request.to,
        retry_of=request.retry_of,
    )


def retry_request(operation: Operation, limits: JobLimits) -> Run:
    if (job := operation.job) is None:
        raise Refused(
            f"an earlier sparkctl ran job {operation.id}, and did not keep its command; "
            "start it again with `sparkctl run`"
        )
    kept = {"item_timeout": job.item_timeout, "retries": job.retries, "fetch": job.fetch, "to": job.to}
    given = {one.name: getattr(limits, one.name) for one in dataclasses.fields(JobLimits)}
    given |= {name: value for name, value in kept.items() if given[name] is None}
    given["skip"] = limits.skip or operation.options.skip
    return Run(profile=job.profile, command=job.command, set=job.set, retry_of=operation.id, **given)


async def run_job(context: Context, request: Run, operation: int) -> Proposal:
    release, notes = await read_profile(
        context, request.profile, request.set, command=request.command, trial=True
    )
    assert release.job is not None
    job, settings = release.job, settings_of(request)
    if request.retry_of:
        items, settings = _left_over(context, request.retry_of, job, settings)
    else:
        items = split_job(job.settings, job.node_names, request.lines)
    if items[0].text and not is_sharded(job.settings):
        safe = with_item_as_data(job.settings, [item.text for item in items])
        release = release.model_copy(update={"job": job.model_copy(update={"settings": safe})})
        if not names_its_item(job.settings):
            notes.append(
                "the command has no '${item}', so it gets each line only in the variable SPARKCTL_ITEM"
            )
    own, usual = job.settings.timeouts, Timeouts()
    if (own.start, own.stall) != (usual.start, usual.stall) and not request.item_timeout:
        notes.append(
            "`timeouts.start` and `timeouts.stall` do not end an item that hangs; "
            "add --item-timeout for that, as in --item-timeout 10m"
        )
    proposal = await job_layer(context, release, notes, operation, request.skip)
    return dataclasses.replace(
        proposal,
        items=items,
        job=dataclasses.replace(settings, ends=_deadline(context, request, proposal)),
        headline=f"run {release.profile}, {counted(len(items), 'item')}",
    )


def _left_over(
    context: Context, number: int, job: PlacedWorkload, settings: JobSettings
) -> tuple[list[JobItem], JobSettings]:
    """Take what the job's last run has left, so that retrying twice repeats nothing that was done."""
    if (earlier := context.store.operations.get(number)) is None or earlier.job is None:
        raise ConfigError(f"there is no job {number}; `sparkctl jobs` lists them")
    last = context.store.operations.last_run_of(earlier)
    if last.phase is not OperationPhase.DONE:
        raise Refused(f"job {last.id} has not ended; wait for it with `sparkctl wait {last.id}`")
    if not last.layers:
        raise Refused(
            f"job {number} never began, so its lines were not kept; start it again with `sparkctl run`"
        )
    if not (items := context.store.items(last.id).not_done()):
        raise Refused(f"every item of job {number} is done")
    if gone := [item.node for item in items if item.node and item.node not in job.node_names]:
        raise Refused(f"job {number} has yet to run on {gone[0]}, which its profile no longer has")
    return items, dataclasses.replace(settings, name=job_name(earlier), first=earlier.job.first or number)


def _deadline(context: Context, request: Run, proposal: Proposal) -> float | None:
    """Return when the model must serve again, on the steady clock. `--for` counts from the job's turn."""
    wall = context.store.clock.wall()
    spans = [span for span in (request.seconds, request.until and request.until - wall) if span is not None]
    if not spans:
        return None
    needed = seconds_to_come_back(context, proposal.wanted(context), proposal.own[0])
    if min(spans) <= needed:
        raise Refused(
            f"cannot {proposal.action}, and nothing was changed: no item could run before "
            f"{show_moment(wall + min(spans), wall)}, since going back needs {show_time(round(needed))}"
        )
    return context.now() + min(spans)
