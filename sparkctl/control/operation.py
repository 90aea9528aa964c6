"""One stored operation, from its target to its fallback if need be."""

import asyncio
import dataclasses
from typing import NamedTuple

from sparkctl.control.converge import converge
from sparkctl.control.run import Run
from sparkctl.errors import Exit, SparkctlError
from sparkctl.store.records import Goal, Operation

CANCELLED = "cancelled"


class Outcome(NamedTuple):
    exit: Exit
    error: str | None = None


class Carrier:
    """Carries an operation out, from whichever phase the store has it in."""

    def __init__(self, run: Run, operation: Operation) -> None:
        self.run, self.operation, self.store = run, operation, run.world.store
        self._step: asyncio.Task[None] | None = None
        self._cancelled = False
        run.operation = operation.id

    def cancel(self) -> None:
        if self._step and not self._cancelled:
            self._cancelled = True
            self._step.cancel()

    async def carry_out(self) -> Outcome:
        operation = self.operation
        if operation.phase == "going":
            operation.failure = await self._reach(operation.target, operation.fallback is not None)
            if operation.failure is None:
                return self._finish(Exit.OK)
            if not self._has_a_way_back():
                return await self._stay_down()
            self._turn_back()
        failure = await self._reach(operation.fallback, all_or_nothing=False)
        name = self.store.release(operation.fallback.release).profile if operation.fallback else ""
        if failure is None:
            return self._finish(Exit.REVERTED, f"{name} is serving again")
        operation.failure = f"{operation.failure}\ngoing back to {name} did not work either: {failure}"
        return await self._stay_down(cancelled=failure == CANCELLED)

    async def _reach(self, goal: Goal | None, all_or_nothing: bool) -> str | None:
        """What went wrong, if anything."""
        self._cancelled = False
        self._step = asyncio.create_task(converge(self.run, goal, all_or_nothing=all_or_nothing))
        try:
            await self._step
        except SparkctlError as error:
            return str(error)
        except asyncio.CancelledError:
            # The daemon's own end leaves the operation in the store, for the next one to go on with.
            if not self._cancelled or _is_being_ended():
                raise
            return CANCELLED
        finally:
            self._step = None
        return None

    def _has_a_way_back(self) -> bool:
        operation = self.operation
        if operation.fallback is None:
            return False
        if operation.failure == CANCELLED:
            # To go back from a restart that has stopped something would be to go on with it.
            return operation.kind != "restart" or not self.run.changed_something
        return operation.kind == "up" and operation.fallback != operation.target

    def _turn_back(self) -> None:
        operation = self.operation
        assert operation.fallback is not None
        operation.phase = "reverting"
        operation.options = self.run.options = dataclasses.replace(operation.options, replace=())
        with self.store.transaction():
            self.store.save(operation)
            self.store.want(operation.fallback)
        self.run.say("revert", f"going back to {self.store.release(operation.fallback.release).profile}")

    async def _stay_down(self, *, cancelled: bool = False) -> Outcome:
        """After a cancel with nowhere to go, what was still starting is taken down."""
        wanted = self.store.wanted
        if wanted and (cancelled or self.operation.failure == CANCELLED):
            serving = {launch.group for launch in self.store.live_launches() if launch.phase == "serving"}
            unfinished = {
                group.workload.name for group in self.run.world.groups(wanted) if group.name not in serving
            }
            self.store.want(Goal(wanted.release, (*wanted.down, *sorted(unfinished))))
            self.run.options = dataclasses.replace(self.run.options, replace=())
            await self._reach(self.store.wanted, all_or_nothing=False)
        return self._finish(Exit.FAILED)

    def _finish(self, code: Exit, note: str | None = None) -> Outcome:
        operation = self.operation
        operation.phase = "done"
        self.store.save(operation)
        error = "\n".join(filter(None, [operation.failure, note])) or None
        headline = operation.failure.partition("\n")[0] if operation.failure else "done"
        self.run.world.record("operation", "; ".join(filter(None, [f"{operation.kind}: {headline}", note])))
        self.store.prune()
        return Outcome(code, error)


def _is_being_ended() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
