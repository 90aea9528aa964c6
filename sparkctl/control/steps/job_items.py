"""Runs a job's items, one at a time on each node, under the guard."""

import collections
import contextlib
import functools
import time

from sparkctl.clock import monotonic
from sparkctl.cluster.job_report import job_report
from sparkctl.cluster.secrets import secrets_of
from sparkctl.control.progress import ProgressKind
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.memory_release import await_memory
from sparkctl.control.steps.prepare import prepare
from sparkctl.control.steps.rank_log import read_log
from sparkctl.control.steps.startup import LOG_WAIT, START_DEADLINE
from sparkctl.control.steps.stop import SAVED_LINES, STOP_DEADLINE
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.ranks import plan_item
from sparkctl.plan.release import Group
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import ItemState, JobItem, Launch, LaunchPhase, RankLocation
from sparkctl.tasks import together
from sparkctl.wire.facts import Facts
from sparkctl.wire.ranks import Labels, Rank, rank_id
from sparkctl.wire.requests import LogChunk, ReadLog, Start, Stop

FAILURES_WITH_LOGS = 20


async def run_items(run: RunningOperation) -> None:
    counts = run.context.store.items(run.operation).counts()
    run.working_since, run.finished_before = monotonic(), counts[ItemState.DONE] + counts[ItemState.FAILED]
    await together(_Worker(run, group).work() for group in _groups(run))
    counts = run.context.store.items(run.operation).counts()
    if bad := sum(counts.values()) - counts[ItemState.DONE]:
        raise SparkctlError(f"{bad} of {sum(counts.values())} item(s) of the job did not succeed")


def _groups(run: RunningOperation) -> list[Group]:
    job = run.context.goals.wanted.releases[run.stored.own[0]].job
    assert job is not None
    return job.groups


def abandon(run: RunningOperation) -> None:
    """Close the items that a cancel has cut short. The switch back then stops their processes."""
    groups = {group.nodes[0]: group for group in _groups(run)}
    for item in run.context.store.items(run.operation).in_state(ItemState.RUNNING):
        _Worker(run, groups[item.node or ""]).fail(item, "was cancelled", LaunchPhase.STOPPING)
    run.job_report = job_report(run.context, run)


class _Worker:
    def __init__(self, run: RunningOperation, group: Group) -> None:
        self.run, self.operation, self.group, self.job = run, run.stored, group, group.workload
        self.context, self.items = run.context, run.context.store.items(run.operation)
        self.rank, self.node = group.places[0]
        self._record = functools.partial(run.record, node=self.node, workload=self.job.name)
        self.facts: dict[str, Facts] = {}

    @property
    def client(self) -> NodeClient:
        return self.context.nodes[self.node]

    async def work(self) -> None:
        """Run items on one node. If the node cannot go on, the others take the rest."""
        try:
            while item := self.items.next_for(self.node):
                if item.state is ItemState.WAITING and not self.facts:
                    self.facts = await prepare(self.run, self.group)
                    continue  # another node may have taken the item meanwhile
                await self._run(item)
        except SparkctlError as error:
            self._record(EventKind.WARNING, f"takes no more items: {error}")
        self.run.stage(self.job.name, self.rank, self.node, "stopped")

    def fail(self, item: JobItem, reason: str, phase: LaunchPhase) -> Launch | None:
        """Mark an item as failed, and store a launch that keeps its log or its pending stop."""
        item.state, item.outcome = ItemState.FAILED, reason
        self.items.save(item)
        if phase is LaunchPhase.OVER and self.items.counts()[ItemState.FAILED] > FAILURES_WITH_LOGS:
            return None
        launch = Launch(self.job.name, self.job.name, self.job.identity, None, self.operation.id, phase=phase)
        launch.places = (RankLocation(self.rank, self.node, rank_id(self._labels(item))),)
        launch.failure = f"item {item.number} {reason}"
        return self.context.store.save(launch)

    def _labels(self, item: JobItem) -> Labels:
        cluster, job = self.context.store.cluster_id, self.job
        return Labels(cluster, job.name, job.identity, self.operation.id, self.rank, item.number)

    async def _run(self, item: JobItem) -> None:
        adopted, item.state, item.node = item.state is ItemState.RUNNING, ItemState.RUNNING, self.node
        self.items.save(item)
        labels = self._labels(item)
        self.run.stage(self.job.name, self.rank, self.node, f"item {item.number}")
        try:
            if adopted and not await self._was_started(labels):
                item.state = ItemState.WAITING
                self.items.save(item)
                return
            if not adopted:
                await self._start(item, labels)
            rank, lines = await self._follow(item, labels)
            stop = Stop(rank.id, 0, labels.cluster)
            if not (await self.client.ask(stop, STOP_DEADLINE)).gone:
                raise AgentError("a process of it outlives SIGKILL")
        except (Unreachable, AgentError) as error:
            self.fail(item, f"was lost: {error}", LaunchPhase.STOPPING)
            raise
        except SparkctlError as error:  # such as a secret's file that has gone
            self.fail(item, f"could not start: {error}", LaunchPhase.OVER)
            raise
        self._conclude(item, rank, lines)
        due, limit = rank.baseline, self.job.settings.timeouts.memory
        if rank.rebooted:
            self.facts = {}
        elif due and (problem := await await_memory(self.run, self.group, self.client, due, limit)):
            raise SparkctlError(problem)

    async def _was_started(self, labels: Labels) -> bool:
        with contextlib.suppress(AgentError):
            await self._read_log(ReadLog(rank_id(labels), tail=0))
            return True
        return False

    async def _start(self, item: JobItem, labels: Labels) -> None:
        job_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(self.operation.began))}-{self.operation.id}"
        plan = plan_item(self.job, self.facts, labels, job_id, item.text)
        self.run.changed_something = True
        request = Start(plan.spec, secrets_of(self.job, self.rank), f"{item.text}\n")
        await self.client.ask(request, START_DEADLINE)

    async def _follow(self, item: JobItem, labels: Labels) -> tuple[Rank, list[str]]:
        offset, last_lines = 0, collections.deque[str](maxlen=SAVED_LINES)
        while True:
            chunk = await self._read_log(ReadLog(rank_id(labels), offset, wait=LOG_WAIT))
            offset = chunk.offset
            last_lines += chunk.lines
            if chunk.lines:
                source = {"node": self.node, "item": item.number}
                self.run.publish({"kind": ProgressKind.OUTPUT, **source, "lines": chunk.lines})
            if not chunk.rank.running and offset >= chunk.size:
                return chunk.rank, list(last_lines)

    async def _read_log(self, request: ReadLog) -> LogChunk:
        return await read_log(self.client, request, self.job.settings.timeouts.stall)

    def _conclude(self, item: JobItem, rank: Rank, lines: list[str]) -> None:
        if rank.exit_code == 0 and not rank.evicted:
            item.state = ItemState.DONE
            self.items.save(item)
        else:
            if launch := self.fail(item, rank.ending, LaunchPhase.OVER):
                self.context.store.save_log(launch.id, self.rank, lines)
            self._record(EventKind.FAILED, f"item {item.number} {rank.ending}")
        now = job_report(self.context, self.run, with_failures=False)
        finished = now["done"] + now["failed"]
        failed = f", {now['failed']} failed" if now["failed"] else ""
        total = finished + now["waiting"] + now["running"]
        message = f"{finished} of {total} finished{failed}; {now['per_minute']:g} a minute"
        self.run.report(ProgressKind.PROGRESS, message)
