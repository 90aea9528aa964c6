"""Runs one operation at a time, whether or not anyone stays to watch it, and supervises in between."""

import asyncio
import functools
import sqlite3
import traceback
from collections.abc import Awaitable, Callable

from sparkctl.clock import monotonic
from sparkctl.cluster.lease import why_it_ends
from sparkctl.control.context import ControlContext
from sparkctl.control.operations import plans
from sparkctl.control.operations.plans import OperationPlan
from sparkctl.control.operations.runner import CANCELLED, OperationRunner, Outcome
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.pin import prune
from sparkctl.control.steps.post_start import probe_kept_groups
from sparkctl.control.supervision.recovery import ONLY_SLOW
from sparkctl.control.supervision.supervisor import Supervisor, TestRunner
from sparkctl.documents import Document
from sparkctl.errors import Exit, Refused, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.store.records import Lease, Operation, OperationKind, OperationPhase, Options
from sparkctl.tasks import end, wait_for_event

TICK_INTERVAL = 0.5
# Before an operation that nobody asked for is tried again.
RETRY_AFTER = 5.0
Planner = Callable[[RunningOperation], Awaitable[OperationPlan]]
Work = Callable[[], Awaitable[Outcome]]


class Reconciler:
    def __init__(
        self, context: ControlContext, status: Callable[[], Awaitable[Document]], run_tests: TestRunner
    ) -> None:
        """`status` gives what an operation's last message reports."""
        self.context, self.store, self._status = context, context.store, status
        self.supervisor = Supervisor(context, self._roll_back, run_tests)
        self._run: RunningOperation | None = None
        self._task: asyncio.Task[None] | None = None
        self._cancel: Callable[[], object] = lambda: None
        self._not_before = 0.0

    @property
    def current(self) -> RunningOperation | None:
        return self._run if self._run and not self._run.finished else None

    def begin(
        self, kind: OperationKind, options: Options, plan_operation: Planner, *, automatic: bool = False
    ) -> RunningOperation:
        """Start an operation. A user's interrupts an automatic one, which resumes if the user's is refused."""
        if (busy := self.current) and (automatic or not busy.automatic):
            raise Refused(f"`{busy.kind}` is still running; wait for it, or end it with `sparkctl cancel`")
        run = RunningOperation(self.context, kind, options, automatic=automatic)
        self._start(run, lambda: self._check_and_run(run, plan_operation))
        return run

    def resume(self) -> None:
        """Goes on with an operation that is stored and not finished."""
        if not self.current and (stored := self.store.unfinished_operation()):
            run = RunningOperation(self.context, stored.kind, stored.options, automatic=stored.automatic)
            run.may_wait = True
            message = f"going on with the `{stored.kind}` that was interrupted"
            self.context.events.record_once(EventKind.OPERATION, message)
            self._start(run, lambda: self._run_stored(run, stored))
            run.busy_nodes = set(self.context.nodes)

    def cancel(self) -> RunningOperation:
        if (run := self.current) is None:
            raise Refused("no operation is running")
        self._cancel()
        return run

    async def run_forever(self, after_tick: Callable[[], None] = lambda: None) -> None:
        """Supervise until cancelled. `after_tick` is called after each check, at least once a second."""
        try:
            while True:
                changed = self.context.changes.subscribe()
                try:
                    self._tick()
                except sqlite3.Error as error:
                    self.context.problems.report_error("cannot supervise", error)
                after_tick()
                await wait_for_event(changed, TICK_INTERVAL)
        finally:
            await end(filter(None, [self._task]))
            await self.supervisor.close()

    def _tick(self) -> None:
        if not self.current and self.store.unfinished_operation():
            if monotonic() < self._not_before:
                return
            self.resume()
        if not self.current and (lease := self.store.lease):
            self._end_if_due(lease)
        self.supervisor.tick(self.current)

    def _end_if_due(self, lease: Lease) -> None:
        why = why_it_ends(self.context, lease)
        if why and not self.store.paused and monotonic() >= self._not_before:
            options = Options(skip=(*lease.back_to.skip, *ONLY_SLOW))
            plan_operation = functools.partial(plans.end_lease, lease=lease, why=why)
            self.begin(OperationKind.RETURN, options, plan_operation, automatic=True)

    def _roll_back(self, release: int, refused: Callable[[str], None]) -> bool:
        async def plan_operation(run: RunningOperation) -> OperationPlan:
            try:
                return await plans.rollback(run, release)
            except SparkctlError as error:
                refused(str(error))
                raise

        if self.current:
            return False
        options = Options(skip=ONLY_SLOW, revert=False)
        self.begin(OperationKind.ROLLBACK, options, plan_operation, automatic=True)
        return True

    def _start(self, run: RunningOperation, work: Work) -> None:
        earlier, self._run, self._cancel = self._task, run, lambda: None
        self._task = asyncio.create_task(self._report(run, work, earlier))

    async def _check_and_run(self, run: RunningOperation, plan_operation: Planner) -> Outcome:
        checking = asyncio.ensure_future(plan_operation(run))
        self._cancel = checking.cancel
        try:
            await asyncio.wait([checking])
        finally:
            checking.cancel()
        if checking.cancelled():
            raise Refused(f"{CANCELLED}, and nothing was changed")
        plan = checking.result()
        operation = self._store(run, plan)
        run.publish({"accepted": operation.id})
        outcome = await self._run_stored(run, operation)
        if outcome.exit is Exit.OK and (silent := await probe_kept_groups(run, plan.kept)):
            return Outcome(Exit.FAILED, "\n".join(silent))
        return outcome

    def _store(self, run: RunningOperation, plan: OperationPlan) -> Operation:
        store = self.store
        operation = Operation(run.kind, plan.target, plan.fallback, run.options, lease=plan.lease)
        operation.began, operation.automatic = self.context.now(), run.automatic
        operation.previous = store.wanted
        # A lease that has run out must not come back with the fallback, and run out again.
        operation.previous_lease = None if run.automatic else store.lease
        with store.transaction():
            if set_aside := store.unfinished_operation():
                set_aside.phase = OperationPhase.DONE
                store.save(set_aside)
            store.save(operation)
            self.context.goals.want(operation.target, operation.lease, operation.options.only)
            if plan.items:
                store.items.begin(plan.items)
        self.context.events.record(EventKind.OPERATION, plan.headline)
        return operation

    async def _run_stored(self, run: RunningOperation, operation: Operation) -> Outcome:
        runner = OperationRunner(run, operation, self.supervisor.preempt)
        self._cancel = runner.cancel
        try:
            outcome = await runner.run_to_end()
        except sqlite3.Error:
            raise  # it stays stored, and goes on when the store can be written again
        except Exception:
            operation.phase = OperationPhase.DONE
            self.store.save(operation)
            raise
        run.busy_nodes = set()
        await prune(self.context)
        return outcome

    async def _report(self, run: RunningOperation, work: Work, earlier: asyncio.Task[None] | None) -> None:
        last: dict[str, object] = {}
        outcome = Outcome(Exit.FAILED, f"`{run.kind}` was interrupted")
        try:
            await end(filter(None, [earlier]))
            outcome = await work()
            last["result"] = await self._status() | {"changed": run.changed_something, "job": run.job_report}
        except SparkctlError as error:
            outcome = Outcome(error.exit, str(error))
        except Exception as error:  # a bug, or a full disk, must not leave the lock held
            reason = self.context.problems.report_error(f"`{run.kind}` broke off", error)
            outcome = Outcome(Exit.FAILED, reason)
            last["traceback"] = traceback.format_exc()
        finally:
            self._not_before = monotonic() + RETRY_AFTER if "result" not in last else 0.0
            run.publish({**last, "exit": outcome.exit, "error": outcome.error}, last=True)
            self.context.changes.announce()
