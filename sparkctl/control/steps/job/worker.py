"""Runs a job's items on one node, one at a time, under the guard."""

import asyncio
import collections
import contextlib
import functools
import itertools

from sparkctl.cluster.jobs import job_name, labels_of, launch_of
from sparkctl.cluster.secrets import secrets_of
from sparkctl.control.progress import ProgressKind
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.job.fetch import NotFetched, fetch
from sparkctl.control.steps.job.queue import Queue
from sparkctl.control.steps.memory_release import await_memory
from sparkctl.control.steps.prepare import prepare
from sparkctl.control.steps.rank_log import read_log
from sparkctl.control.steps.startup import LOG_WAIT, START_DEADLINE
from sparkctl.control.steps.stop import SAVED_LINES, STOP_DEADLINE
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.job import outputs_of
from sparkctl.plan.ranks import plan_item
from sparkctl.plan.release import Group
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import ItemState, JobItem, JobSettings, LaunchPhase
from sparkctl.units import show_time
from sparkctl.wire.facts import Facts
from sparkctl.wire.ranks import Labels, Rank, rank_id
from sparkctl.wire.requests import LogChunk, ReadLog, Start, Stop

FAILURES_WITH_LOGS = 20
SAVED_TEXT = 2**20
# For an item that has run out of time to tidy up.
GRACE = 2.0


class Worker:
    def __init__(
        self, run: RunningOperation, group: Group, queue: Queue, failures: "itertools.count[int]"
    ) -> None:
        self.run, self.operation, self.group, self.job = run, run.stored, group, group.workload
        self.context, self.queue, self.items, self._failures = run.context, queue, queue.items, failures
        self.limits = run.stored.job or JobSettings()
        self.rank, self.node = group.places[0]
        self._record = functools.partial(run.record, node=self.node, workload=self.job.name)
        self.facts: dict[str, Facts] = {}
        self._offset, self._last_lines = 0, collections.deque[str](maxlen=SAVED_LINES)

    @property
    def client(self) -> NodeClient:
        return self.context.nodes[self.node]

    async def work(self) -> None:
        """Run items on one node. If the node cannot go on, the others take the rest."""
        try:
            while item := await self.queue.next_for(self.node):
                if item.state is ItemState.WAITING and not self.facts:
                    self.facts = await prepare(self.run, self.group)
                    continue  # another node may have taken the item meanwhile
                await self._run(item)
        except SparkctlError as error:
            self._record(EventKind.WARNING, f"this node takes no more items: {error}")
        self.queue.leave(self.node)
        self.run.stage(self.job.name, self.rank, self.node, "stopped")

    async def _run(self, item: JobItem) -> None:
        if not (adopted := item.state is ItemState.RUNNING):
            item.state, item.node, item.attempts = ItemState.RUNNING, self.node, item.attempts + 1
            item.began, item.seconds, item.outcome, item.files = self._wall(), None, None, ()
            self.items.save(item)
        labels = labels_of(self.context, self.operation, self.job, item)
        self._offset = 0
        self._last_lines.clear()
        self.run.stage(self.job.name, self.rank, self.node, f"item {item.number}")
        try:
            if adopted and not await self._was_started(labels):
                item.state, item.node = ItemState.WAITING, None if item.text else item.node
                item.attempts, item.began = max(0, item.attempts - 1), None
                self.items.save(item)
                return
            if not adopted:
                await self._start(item, labels)
            rank, timed_out = await self._run_to_end(item, labels)
            failure = timed_out or (None if rank.exit_code == 0 and not rank.evicted else rank.ending)
            unfetched = None if failure else await self._fetch(item, rank)
        except (Unreachable, AgentError) as error:
            self._fail(item, f"was lost: {error}", LaunchPhase.STOPPING)
            raise
        except SparkctlError as error:  # such as a secret's file that has gone
            self._fail(item, f"could not start: {error}", LaunchPhase.OVER)
            raise
        if reason := failure or unfetched:
            self._fail(item, reason, LaunchPhase.OVER, by_itself=not (timed_out or unfetched))
        else:
            self.queue.succeed(item)
        due, limit = rank.baseline, self.job.settings.timeouts.memory
        if rank.rebooted:
            self.facts = {}
        elif due and (problem := await await_memory(self.run, self.group, self.client, due, limit)):
            raise SparkctlError(problem)

    def _wall(self) -> float:
        return self.context.store.clock.wall()

    def _fail(self, item: JobItem, reason: str, phase: LaunchPhase, *, by_itself: bool = False) -> None:
        """Store a launch that keeps its log or its pending stop, and let the queue say what becomes of it."""
        store, message = self.context.store, f"item {item.number} {reason}"
        is_early = next(self._failures) < FAILURES_WITH_LOGS
        if is_early or phase is LaunchPhase.STOPPING:
            launch = store.save(launch_of(self.context, self.operation, self.job, item, phase, message))
            if phase is LaunchPhase.OVER:
                store.save_log(launch.id, self.rank, list(self._last_lines))
        tell = self.run.record if is_early else self.run.report
        tell(EventKind.FAILED, message, node=self.node, workload=self.job.name)
        self.queue.fail(item, reason, by_itself=by_itself)

    async def _was_started(self, labels: Labels) -> bool:
        with contextlib.suppress(AgentError):
            await self._read_log(ReadLog(rank_id(labels), tail=0))
            return True
        return False

    async def _start(self, item: JobItem, labels: Labels) -> None:
        plan = plan_item(self.job, self.facts, labels, job_name(self.operation), item.text)
        self.run.changed_something = True
        request = Start(plan.spec, secrets_of(self.job, self.rank), f"{item.text}\n")
        await self.client.ask(request, START_DEADLINE)

    async def _run_to_end(self, item: JobItem, labels: Labels) -> tuple[Rank, str | None]:
        """Follow it until nothing of it is left. Say so if it had to be stopped for its time."""
        limit, rank, timed_out = self.limits.item_timeout, None, None
        left = None if limit is None else max(0.0, limit - (self._wall() - (item.began or self._wall())))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(left):
                rank = await self._follow(item, labels)
        # It may have ended while there was no daemon.
        if rank is None and (await self._read_log(ReadLog(rank_id(labels), tail=0))).rank.running:
            timed_out = f"was stopped after its --item-timeout of {show_time(limit or 0)}"
            await self._stop(labels, GRACE)
        rank = rank or await self._follow(item, labels)
        await self._stop(labels, 0)
        item.seconds = round(max(0.0, rank.ended - rank.started), 3) if rank.ended else None
        return rank, timed_out

    async def _stop(self, labels: Labels, grace: float) -> None:
        if not (await self.client.ask(Stop(rank_id(labels), grace, labels.cluster), STOP_DEADLINE)).gone:
            raise AgentError("one of its processes is still there after SIGKILL")

    async def _follow(self, item: JobItem, labels: Labels) -> Rank:
        while True:
            chunk = await self._read_log(ReadLog(rank_id(labels), self._offset, wait=LOG_WAIT, whole=True))
            self._offset = chunk.offset
            if chunk.lines:
                self._keep(chunk.lines)
                source = {"node": self.node, "item": item.number}
                self.run.publish({"kind": ProgressKind.OUTPUT, **source, "lines": chunk.lines})
            if not chunk.rank.running and chunk.offset >= chunk.size:
                return chunk.rank

    def _keep(self, lines: tuple[str, ...]) -> None:
        self._last_lines += lines
        size = sum(map(len, self._last_lines))
        while size > SAVED_TEXT and len(self._last_lines) > 1:
            size -= len(self._last_lines.popleft())

    async def _read_log(self, request: ReadLog) -> LogChunk:
        return await read_log(self.client, request, self.job.settings.timeouts.stall)

    async def _fetch(self, item: JobItem, rank: Rank) -> str | None:
        """Bring its files, and return why not if that fails."""
        if not (self.limits.fetch and self.limits.to):
            return None
        values = {"job_id": job_name(self.operation), "item": item.text, "item_number": str(item.number)}
        outputs = outputs_of(
            self.limits.fetch, self.job.of_rank(self.rank), await self.client.login(), values
        )
        mark = f"job{self.operation.id}-item{item.number}"
        try:
            async for name in fetch(self.client, rank.id, outputs, self.limits.to, mark, len(item.files)):
                item.files += (name,)
                self.items.save(item)
        except NotFetched as error:
            return f"ran to its end, but its files stay on {self.node}: {error}"
        if not item.files:
            item.outcome = f"made no file that matches {outputs.pattern}"
            self.run.report(EventKind.WARNING, f"item {item.number} {item.outcome}", node=self.node)
        return None
