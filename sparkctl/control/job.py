"""Runs a job's items, one at a time on each node, under the guard."""

import collections
import contextlib
import time
from typing import Any

from sparkctl.control.memory_back import await_memory
from sparkctl.control.prepare import prepare
from sparkctl.control.rank_log import read_log
from sparkctl.control.run import Run
from sparkctl.control.secrets import secrets_of
from sparkctl.control.startup import LOG_WAIT, START_DEADLINE
from sparkctl.control.stop import SAVED_LINES, STOP_DEADLINE
from sparkctl.control.world import World
from sparkctl.errors import SparkctlError
from sparkctl.plan.ranks import plan_item
from sparkctl.plan.release import Group, Placed
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Item, Launch, Operation, Place
from sparkctl.tasks import together
from sparkctl.wire.facts import Facts
from sparkctl.wire.ranks import Labels, Rank, rank_id
from sparkctl.wire.requests import LogChunk, ReadLog, Start, Stop

FAILURES_WITH_LOGS = 20


async def work_through(run: Run, operation: Operation) -> None:
    job = run.world.job(operation.target)
    assert job is not None
    run.working_since, run.finished_before = time.monotonic(), _finished(run.world)
    await together(_Worker(run, operation, group).work() for group in job.groups)
    counts = run.world.store.items.counts()
    if bad := counts["failed"] + counts["waiting"]:
        raise SparkctlError(f"{bad} of {sum(counts.values())} item(s) of the job did not succeed")


def abandon(run: Run, operation: Operation) -> None:
    """What still runs after a cancel is handed to the switch back, which sees it gone."""
    job = run.world.job(operation.target)
    assert job is not None
    for item in run.world.store.items.in_state("running"):
        _fail(run.world, operation, job, item, "was cancelled", "stopping")
    run.job_report = report(run.world, run)


def report(world: World, run: Run, *, with_failures: bool = True) -> dict[str, Any]:
    items = world.store.items
    minutes = (time.monotonic() - run.working_since) / 60 if run.working_since else 0
    summary: dict[str, Any] = {**items.counts(), "per_minute": None}
    if minutes:
        summary["per_minute"] = round((_finished(world) - run.finished_before) / minutes, 2)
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


def _finished(world: World) -> int:
    counts = world.store.items.counts()
    return counts["done"] + counts["failed"]


def _labels(world: World, operation: Operation, job: Placed, item: Item) -> Labels:
    rank = job.node_names.index(item.node or "")
    return Labels(world.store.cluster_id, job.name, job.identity, operation.id, rank, item.number)


def _fail(
    world: World, operation: Operation, job: Placed, item: Item, reason: str, phase: str
) -> Launch | None:
    """A launch record keeps its log, or the stop that it is owed."""
    item.state, item.outcome = "failed", reason
    world.store.items.save(item)
    if phase == "over" and world.store.items.counts()["failed"] > FAILURES_WITH_LOGS:
        return None
    labels = _labels(world, operation, job, item)
    launch = Launch(job.name, job.name, job.identity, None, operation.id, phase=phase)
    launch.places = (Place(labels.rank, item.node or "", rank_id(labels)),)
    launch.failure = f"item {item.number} {reason}"
    return world.store.save(launch)


class _Worker:
    def __init__(self, run: Run, operation: Operation, group: Group) -> None:
        self.run, self.operation, self.group, self.job = run, operation, group, group.workload
        self.world, self.items = run.world, run.world.store.items
        self.rank, self.node = group.places[0]
        self.client = run.world.fleet[self.node]
        self.facts: dict[str, Facts] = {}

    async def work(self) -> None:
        """A node that cannot go on leaves the rest to the others."""
        try:
            while item := self.items.next_for(self.node):
                if item.state == "waiting" and not self.facts:
                    self.facts = await prepare(self.run, self.group)
                    continue  # another node may have taken the item meanwhile
                await self._run(item)
        except SparkctlError as error:
            self.run.say("warning", f"takes no more items: {error}", node=self.node, workload=self.job.name)
        self.run.stage(self.job.name, self.rank, self.node, "stopped")

    async def _run(self, item: Item) -> None:
        adopted, item.state, item.node = item.state == "running", "running", self.node
        self.items.save(item)
        labels = _labels(self.world, self.operation, self.job, item)
        self.run.stage(self.job.name, self.rank, self.node, f"item {item.number}")
        try:
            if adopted and not await self._was_started(labels):
                item.state = "waiting"
                self.items.save(item)
                return
            if not adopted:
                await self._start(item, labels)
            rank, lines = await self._follow(item, labels)
            stop = Stop(rank.id, 0, labels.cluster)
            if not (await self.client.ask(stop, STOP_DEADLINE)).gone:
                raise AgentError("a process of it outlives SIGKILL")
        except (Unreachable, AgentError) as error:
            _fail(self.world, self.operation, self.job, item, f"was lost: {error}", "stopping")
            raise
        self._conclude(item, rank, lines)
        limit = self.job.settings.timeouts.memory
        if rank.rebooted:
            self.facts = {}
        elif rank.baseline and (
            problem := await await_memory(self.run, self.group, self.client, rank.baseline, limit)
        ):
            raise SparkctlError(problem)

    async def _was_started(self, labels: Labels) -> bool:
        with contextlib.suppress(AgentError):
            await self._patiently(ReadLog(rank_id(labels), tail=0))
            return True
        return False

    async def _start(self, item: Item, labels: Labels) -> None:
        job_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(self.operation.began))}-{self.operation.id}"
        plan = plan_item(self.job, self.facts, labels, job_id, item.text)
        self.run.changed_something = True
        await self.client.ask(
            Start(plan.spec, secrets_of(self.job, self.rank), f"{item.text}\n"), START_DEADLINE
        )

    async def _follow(self, item: Item, labels: Labels) -> tuple[Rank, list[str]]:
        offset, last_lines = 0, collections.deque[str](maxlen=SAVED_LINES)
        while True:
            chunk = await self._patiently(ReadLog(rank_id(labels), offset, wait=LOG_WAIT))
            offset = chunk.offset
            last_lines += chunk.lines
            if chunk.lines:
                self.run.publish(
                    {"kind": "output", "node": self.node, "item": item.number, "lines": chunk.lines}
                )
            if not chunk.rank.running and offset >= chunk.size:
                return chunk.rank, list(last_lines)

    async def _patiently(self, request: ReadLog) -> LogChunk:
        return await read_log(self.client, request, self.job.settings.timeouts.stall)

    def _conclude(self, item: Item, rank: Rank, lines: list[str]) -> None:
        if rank.exit_code == 0 and not rank.evicted:
            item.state = "done"
            self.items.save(item)
        else:
            if launch := _fail(self.world, self.operation, self.job, item, rank.ending, "over"):
                self.world.store.save_log(launch.id, self.rank, lines)
            self.run.say(
                "failed", f"item {item.number} {rank.ending}", node=self.node, workload=self.job.name
            )
        now = report(self.world, self.run, with_failures=False)
        finished = now["done"] + now["failed"]
        failed = f", {now['failed']} failed" if now["failed"] else ""
        total = finished + now["waiting"] + now["running"]
        self.run.tell("progress", f"{finished} of {total} finished{failed}; {now['per_minute']:g} a minute")
