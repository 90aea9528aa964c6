"""Gives a job's items out to its nodes, and takes back those that another node should try."""

import math
from collections.abc import Collection

from sparkctl.clock import monotonic
from sparkctl.control.progress import ProgressKind
from sparkctl.control.running_operation import RunningOperation
from sparkctl.event_kinds import EventKind
from sparkctl.policy.sick_nodes import AT_ONCE, NodeHealth
from sparkctl.store.records import ItemState, JobItem
from sparkctl.tasks import Changes
from sparkctl.wording import items_a_minute


class Queue:
    def __init__(self, run: RunningOperation, nodes: Collection[str], stops: float) -> None:
        """`stops` is when the items must have ended, on the steady clock."""
        self._run, self._stops, self.items = run, stops, run.context.store.items(run.operation)
        self._health, self._changes = NodeHealth(nodes), Changes()
        self._busy: set[str] = set()
        self._quickest: float | None = None
        self._counts = self.items.counts()
        self._total = sum(self._counts.values())
        self.ran_out_of_time = False
        run.working_since, run.finished_before = monotonic(), self._finished

    @property
    def _finished(self) -> int:
        return self._counts[ItemState.DONE] + self._counts[ItemState.FAILED]

    async def next_for(self, node: str) -> JobItem | None:
        """Return the item that this node had begun, or wait for one that it may take. None ends its work."""
        self._busy.discard(node)
        self._changes.announce()
        while not self._health.is_sick(node):
            if item := self.items.running_on(node) or self._waiting_for(node):
                self._busy.add(node)
                return item
            # What runs elsewhere may yet come back.
            if not self._busy and not any(map(self._waiting_for, self._health.working)):
                return None
            await self._changes.subscribe().wait()
        message = (
            "this node takes no more items, because items that failed here at once have succeeded on another"
        )
        self._run.record(EventKind.WARNING, f"{message}; `sparkctl preflight` may say why", node=node)
        return None

    def _waiting_for(self, node: str) -> JobItem | None:
        if node not in (working := self._health.working):
            return None
        # It goes to a node on which it has not failed, if there is one.
        item = self.items.first_waiting(
            node, lambda one: bool(one.node) or node not in one.failed_on or working <= set(one.failed_on)
        )
        if item and self._run.context.now() + (self._quickest or 0) >= self._stops:
            self.ran_out_of_time = True
            return None
        return item

    def leave(self, node: str) -> None:
        self._busy.discard(node)
        self._health.note_gone(node)
        self._changes.announce()

    def succeed(self, item: JobItem) -> None:
        self._health.note_success(item.node or "", item.number)
        self._quickest = min(self._quickest or math.inf, item.seconds or 0)
        self._end(item, ItemState.DONE)

    def fail(self, item: JobItem, reason: str, *, by_itself: bool) -> None:
        """`by_itself` says that its command ended with an error, and was not cut short."""
        node, limits = item.node or "", self._run.stored.job
        item.outcome, item.failed_on = reason, (*item.failed_on, node)
        at_once = by_itself and bool(item.text) and (item.seconds or 0) < AT_ONCE
        suspect = self._health.note_failure(node, item.number, at_once=at_once)
        if limits and item.retries < limits.retries:
            item.retries += 1
            self._put_back(item)
        else:
            self._end(item, ItemState.FAILED)
        if suspect:
            self._give_back(node, suspect)

    def _give_back(self, node: str, numbers: Collection[int]) -> None:
        others = self._health.working - {node}
        items = [
            item
            for item in map(self.items.get, set(numbers))
            if item.state is not ItemState.DONE and others - set(item.failed_on)
        ]
        for item in (item for item in items if item.state is not ItemState.RUNNING):
            if item.state is ItemState.FAILED:
                self._counts[ItemState.FAILED] -= 1
            else:
                item.retries = max(0, item.retries - 1)
            self._put_back(item)
        self._health.rest(node, [item.number for item in items])
        if items:
            message = f"{len(numbers)} items in a row failed at once, so this node waits while the other nodes try them"
            self._run.record(EventKind.WARNING, message, node=node)

    def _put_back(self, item: JobItem) -> None:
        # A command without lines is about its own node.
        item.state, item.node = ItemState.WAITING, None if item.text else item.node
        self.items.save(item)

    def _end(self, item: JobItem, state: ItemState) -> None:
        item.state = state
        self.items.save(item)
        self._counts[state] += 1
        run, failed = self._run, self._counts[ItemState.FAILED]
        minutes = max(monotonic() - (run.working_since or 0), 0.001) / 60
        rate = round((self._finished - run.finished_before) / minutes, 2)
        counts = f"{self._finished} of {self._total} finished{f', {failed} failed' if failed else ''}"
        run.report(ProgressKind.PROGRESS, f"{counts}; {items_a_minute(rate)}")
