"""The control loop: it supervises, and starts the operations that nobody has to ask for."""

import asyncio
import contextlib
import functools
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable

from sparkctl.api.requests import Rollback
from sparkctl.clock import monotonic
from sparkctl.cluster.lease import why_it_ends
from sparkctl.control.context import ControlContext
from sparkctl.control.on_demand import OnDemand
from sparkctl.control.operations import returning
from sparkctl.control.operations.comparison import Measuring
from sparkctl.control.operations.scheduler import Scheduler
from sparkctl.control.proposal import Proposal
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.supervision.fallback import FallbackWatch, Move
from sparkctl.control.supervision.recovery import ONLY_SLOW
from sparkctl.control.supervision.supervisor import Supervisor, TestRunner
from sparkctl.documents import Document
from sparkctl.store.records import FALLBACK, PROFILE, Layer, OperationKind, Options, Origin, Outcome
from sparkctl.tasks import wait_for_event

TICK_INTERVAL = 0.5
PRUNE_INTERVAL = 3600.0
# Before an operation that nobody asked for is tried again.
RETRY_AFTER = 5.0


class Reconciler:
    def __init__(
        self,
        context: ControlContext,
        status: Callable[[], Awaitable[Document]],
        run_tests: TestRunner,
        measuring: Measuring,
    ) -> None:
        """`status` gives what an operation's last message reports."""
        self.context, self.store = context, context.store
        self.supervisor = Supervisor(context, self._roll_back, run_tests)
        self.operations = Scheduler(context, status, self.supervisor.preempt, measuring)
        self._on_demand = OnDemand(context, self.operations)
        self._fallback = FallbackWatch(context)
        self._automatic: dict[str, tuple[RunningOperation, float]] = {}
        self._pruned: float | None = None
        self.last_turn: float | None = None
        self._is_held = False
        context.config.holding_still = self._holding_still

    async def run_forever(self, after_tick: Callable[[], None] = lambda: None) -> None:
        """Supervise until cancelled. `after_tick` is called after each check, at least once a second."""
        try:
            while True:
                changed = self.context.changes.subscribe()
                try:
                    if not self._is_held:
                        self._tick()
                        self.last_turn = monotonic()
                except sqlite3.Error as error:
                    self.context.problems.report_error("cannot supervise", error)
                after_tick()
                await wait_for_event(changed, TICK_INTERVAL)
        finally:
            await self.operations.close()
            await self.supervisor.close()
            await self._fallback.close()

    @contextlib.asynccontextmanager
    async def _holding_still(self) -> AsyncIterator[None]:
        """Supervision goes on afterwards from the store, as it does after a crash."""
        self._is_held = True
        try:
            await asyncio.gather(self.supervisor.close(), self._fallback.close())
            yield
        finally:
            self._is_held, self._fallback = False, FallbackWatch(self.context)

    def _tick(self) -> None:
        self.store.save_clock()
        self.operations.save_progress()
        move = self._fallback.look()
        for key, layer in self.store.layers.items():
            if not (key == PROFILE and move and move.ends_lease):
                self._end_lease_if_due(key, layer)
        self.supervisor.tick()
        if move and self._may_try(FALLBACK):
            self._fall_back_or_return(move)
        self._on_demand.tick()
        if self._pruned is None or monotonic() - self._pruned > PRUNE_INTERVAL:
            self._pruned = monotonic()
            self.store.prune()

    def _may_try(self, key: str) -> bool:
        run, began = self._automatic.get(key, (None, 0.0))
        is_free = not self.store.paused and not self.context.activity.is_changing(key)
        return is_free and (run is None or (run.finished and monotonic() - began >= RETRY_AFTER))

    def _begin(
        self, key: str, kind: OperationKind, origin: Origin, options: Options, propose: Callable[[], Proposal]
    ) -> RunningOperation:
        layer = self.store.layers.get(key)

        async def if_unchanged() -> Proposal:
            if self.store.layers.get(key) != layer:
                raise returning.Overtaken
            return propose()

        run = self.operations.submit_automatic(kind, origin, options, if_unchanged)
        self._automatic[key] = run, monotonic()
        return run

    def _end_lease_if_due(self, key: str, layer: Layer) -> None:
        if not layer.lease or self.context.activity.is_changing(key):
            return
        if (why := why_it_ends(self.context, key)) and self._may_try(key):
            options = Options(skip=(*(layer.lease.back_to.skip if layer.lease.back_to else ()), *ONLY_SLOW))
            propose = functools.partial(returning.end_lease, self.context, key, why)
            self._begin(key, OperationKind.RETURN, Origin.LEASE, options, propose)

    async def _roll_back(self, key: str, release: int) -> str | None:
        if not self._may_try(key):
            return None
        layer = self.store.layers.get(key)
        # What it goes past is not the owner's choice, so it is not stored, and later recoveries still report it.
        propose = functools.partial(
            returning.rollback, self.context, Rollback(release=release), automatic=True
        )
        options = Options(skip=ONLY_SLOW, revert=False)
        run = self._begin(key, OperationKind.ROLLBACK, Origin.RECOVERY, options, propose)
        async for message in run.follow():
            if "accepted" in message:
                break
        is_refused = run.stored.outcome is Outcome.REFUSED and not run.was_busy
        return run.stored.error if is_refused and self.store.layers.get(key) == layer else None

    def _fall_back_or_return(self, move: Move) -> None:
        options = Options(skip=ONLY_SLOW)
        if move.release and move.layer:
            arguments = (self.context, move.release, move.layer)
            propose = functools.partial(returning.to_fallback, *arguments, ending_the_lease=move.ends_lease)
            run = self._begin(FALLBACK, OperationKind.FALLBACK, Origin.RECOVERY, options, propose)
        else:
            propose = functools.partial(returning.from_fallback, self.context)
            run = self._begin(FALLBACK, OperationKind.RETURN, Origin.RECOVERY, options, propose)
        self._fallback.note_attempt(move, run)
