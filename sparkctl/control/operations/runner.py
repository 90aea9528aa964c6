"""Runs one stored operation. If its target cannot be reached, it goes to its fallback."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps import job_items
from sparkctl.control.steps.converge import converge
from sparkctl.control.steps.take_over import take_over
from sparkctl.errors import Exit, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.store.records import DesiredState, Mark, Operation, OperationKind, OperationPhase

CANCELLED = "cancelled"


class Outcome(NamedTuple):
    exit: Exit
    error: str | None = None


class OperationRunner:
    """Carries an operation out, from whichever phase the store has it in."""

    def __init__(
        self, run: RunningOperation, operation: Operation, preempt: Callable[[], Awaitable[None]]
    ) -> None:
        self.run, self.operation, self.context, self.store = run, operation, run.context, run.context.store
        self._preempt = preempt
        self._step: asyncio.Task[None] | None = None
        self._cancelled = False
        run.operation, run.busy_nodes = operation.id, set(self.context.nodes)

    def cancel(self) -> None:
        if self._step and not self._cancelled:
            self._cancelled = True
            self._step.cancel()

    async def run_to_end(self) -> Outcome:
        outcome = await self._go_through_phases()
        # So that a request which follows the command at once finds what the command has done.
        await self.context.gateway.update()
        if problem := self.context.problems.get("gateway"):
            self.run.report(EventKind.WARNING, problem)
        return outcome

    async def _go_through_phases(self) -> Outcome:
        operation = self.operation
        if operation.phase is OperationPhase.APPLYING:
            operation.failure = await self._reach(operation.target, operation.previous, self._has_fallback())
            if operation.failure is None and operation.kind is not OperationKind.RUN:
                if operation.kind is OperationKind.ROLLBACK:
                    self._mark_rollback()
                return self._finish(Exit.OK)
            operation.phase = OperationPhase.APPLYING if operation.failure else OperationPhase.RUNNING_JOB
            self.store.save(dataclasses.replace(operation, failure=None))
        if operation.phase is OperationPhase.RUNNING_JOB:
            self.run.busy_nodes = set()
            operation.failure = await self._do(job_items.run_items(self.run, operation))
            job_items.abandon(self.run, operation)
        if operation.phase is not OperationPhase.REVERTING:
            if not self._should_revert():
                return await self._fail()
            self._store_revert()
        return await self._revert()

    async def _reach(
        self, goal: DesiredState | None, previous: DesiredState | None, all_or_nothing: bool = False
    ) -> str | None:
        async def reach() -> None:
            self.run.busy_nodes = set(self.context.nodes)
            await self._preempt()
            if self.run.options.take_over:
                await self._take_over()
            await converge(self.run, goal, previous, all_or_nothing=all_or_nothing)

        return await self._do(reach())

    async def _take_over(self) -> None:
        """Take the nodes over, only once: a restarted daemon must not take them back from a later controller."""
        self.run.options = self.operation.options = dataclasses.replace(self.run.options, take_over=False)
        await take_over(self.run)
        self.store.save(self.operation)

    async def _do(self, step: Coroutine[Any, Any, None]) -> str | None:
        """Run a step that `cancel` may end, and return its error, if any."""
        self._cancelled = False
        self._step = asyncio.create_task(step)
        try:
            await self._step
        except SparkctlError as error:
            return str(error)
        except asyncio.CancelledError:
            # The daemon's own end leaves the operation in the store, for the next one to go on with.
            own_task = asyncio.current_task()
            if not self._cancelled or (own_task and own_task.cancelling()):
                raise
            return CANCELLED
        finally:
            self._step = None
        return None

    def _has_fallback(self) -> bool:
        """Return False also if the fallback is the target that has just failed, since that would be a loop."""
        operation = self.operation
        can_go_back = operation.kind not in (OperationKind.DOWN, OperationKind.RESTART)
        return operation.fallback not in (None, operation.target) and can_go_back

    def _should_revert(self) -> bool:
        operation = self.operation
        if operation.failure != CANCELLED or operation.fallback is None:
            return self._has_fallback()
        # A restart's fallback is its own target. Once it has stopped a rank, reverting would start that rank again.
        return operation.fallback != operation.target or not self.run.changed_something

    def _store_revert(self) -> None:
        operation = self.operation
        assert operation.fallback is not None
        operation.phase = OperationPhase.REVERTING
        options = dataclasses.replace(operation.options, replace=(), empty_cache=False)
        self.run.options = operation.options = dataclasses.replace(options, skip=operation.fallback.skip)
        with self.store.transaction():
            self.store.save(operation)
            self.context.goals.want(operation.fallback, operation.previous_lease, operation.options.only)
        if name := self.context.goals.profile_up(operation.fallback, with_services=True):
            kind = EventKind.REVERT if operation.failure else EventKind.RETURN
            self.run.record(kind, f"going back to {name}")

    async def _revert(self) -> Outcome:
        operation = self.operation
        self.run.may_wait = True
        failure = await self._reach(operation.fallback, operation.target)
        name = self.context.goals.profile_up(operation.fallback, with_services=True)
        if failure is None:
            if operation.failure is None:
                return self._finish(Exit.OK)
            if name is None:
                return self._finish(Exit.FAILED)
            if operation.failure != CANCELLED:
                cause = operation.failure.partition("\n")[0]
                message = f"{name} is serving again, after `{operation.kind}` failed: {cause}"
                self.context.events.record(EventKind.ROLLED_BACK, message)
            return self._finish(Exit.REVERTED, f"{name} is serving again")
        back = f"going back{f' to {name}' if name else ''} did not work: {failure}"
        operation.failure = "\n".join(filter(None, [operation.failure, back]))
        return await self._fail(cancelled=failure == CANCELLED)

    async def _fail(self, *, cancelled: bool = False) -> Outcome:
        """Finish as failed. After a cancel with no fallback, stop what was still starting."""
        wanted = self.store.wanted
        if wanted and (cancelled or self.operation.failure == CANCELLED):
            serving, goals = self.store.serving_by_group(), self.context.goals
            unfinished = {group.workload.name for group in goals.groups(wanted) if group.name not in serving}
            goals.want(dataclasses.replace(wanted, down=(*wanted.down, *sorted(unfinished))), None, ())
            self.run.options = dataclasses.replace(self.run.options, replace=())
            await self._reach(self.store.wanted, wanted)
        return self._finish(Exit.FAILED)

    def _mark_rollback(self) -> None:
        target, left = self.operation.target, self.operation.previous
        assert target is not None
        message = f"release {target.release} of {self.store.release(target.release).profile} is serving again"
        self.context.events.record(EventKind.ROLLED_BACK, message)
        if left and self.store.releases.entry(left.release).mark is not Mark.BAD:
            self.store.releases.mark(left.release, Mark.BAD)
            self.run.record(EventKind.MARKED, f"release {left.release} is marked bad")

    def _finish(self, code: Exit, note: str | None = None) -> Outcome:
        operation = self.operation
        operation.phase = OperationPhase.DONE
        self.store.save(operation)
        headline = operation.failure.partition("\n")[0] if operation.failure else "done"
        message = "; ".join(filter(None, [f"{operation.kind}: {headline}", note]))
        self.context.events.record(EventKind.OPERATION, message)
        return Outcome(code, "\n".join(filter(None, [operation.failure, note])) or None)
