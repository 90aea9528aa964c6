"""Runs one operation at a time, whether or not anyone stays to watch it, and supervises in between."""

import asyncio
import contextlib
import sqlite3
import time
import traceback
from collections.abc import Awaitable, Callable

from sparkctl.control import intents
from sparkctl.control.intents import Intent
from sparkctl.control.lease import why_it_ends
from sparkctl.control.operation import CANCELLED, Carrier, Outcome
from sparkctl.control.pin import prune
from sparkctl.control.recovery import ONLY_SLOW
from sparkctl.control.review import confirm
from sparkctl.control.run import Run
from sparkctl.control.status import status
from sparkctl.control.supervisor import Supervisor
from sparkctl.control.world import World
from sparkctl.errors import Exit, Refused, SparkctlError
from sparkctl.store.records import Lease, Operation, Options
from sparkctl.tasks import end

TURN_EVERY = 0.5
# Before an operation that nobody asked for is tried again.
RETRY_AFTER = 5.0
Intend = Callable[[Run], Awaitable[Intent]]


class Reconciler:
    def __init__(self, world: World) -> None:
        self.world, self.store = world, world.store
        self.supervisor = Supervisor(world, self._roll_back)
        self._run: Run | None = None
        self._task: asyncio.Task[None] | None = None
        self._cancel: Callable[[], object] = lambda: None
        self._not_before = 0.0

    @property
    def current(self) -> Run | None:
        return self._run if self._run and not self._run.finished else None

    def begin(self, kind: str, options: Options, intend: Intend, *, automatic: bool = False) -> Run:
        """A user's operation sets an automatic one aside, which goes on if the user's is refused."""
        if (busy := self.current) and (automatic or not busy.automatic):
            raise Refused(f"`{busy.kind}` is still running; wait for it, or end it with `sparkctl cancel`")
        run = Run(self.world, kind, options, automatic=automatic)
        self._start(run, lambda: self._check_and_carry_out(run, intend))
        return run

    def resume(self) -> None:
        """Goes on with an operation that is stored and not finished."""
        if not self.current and (operation := self.store.unfinished_operation()):
            run = Run(self.world, operation.kind, operation.options, automatic=operation.automatic)
            run.may_wait = True
            self.world.record_once("operation", f"going on with the `{operation.kind}` that was interrupted")
            self._start(run, lambda: self._carry_out(run, operation))
            run.busy_nodes = set(self.world.fleet)

    def cancel(self) -> Run:
        if (run := self.current) is None:
            raise Refused("no operation is running")
        self._cancel()
        return run

    async def keep_turning(self, turned: Callable[[], None] = lambda: None) -> None:
        """The loop that acts when nobody asks. `turned` is called after each turn, at least once a second."""
        try:
            while True:
                self.world.wake.clear()
                try:
                    self._turn()
                except sqlite3.Error as error:
                    self.world.report_trouble("cannot supervise", error)
                turned()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(TURN_EVERY):
                        await self.world.wake.wait()
        finally:
            await self.supervisor.close()

    async def close(self) -> None:
        await end(filter(None, [self._task]))

    def _turn(self) -> None:
        if not self.current and self.store.unfinished_operation():
            if time.monotonic() < self._not_before:
                return
            self.resume()
        if not self.current and (lease := self.store.lease):
            self._end_if_due(lease)
        self.supervisor.turn(self.current)

    def _end_if_due(self, lease: Lease) -> None:
        why = why_it_ends(self.world, lease)
        if why and not self.store.paused and time.monotonic() >= self._not_before:
            options = Options(skip=(*lease.back_to.skip, *ONLY_SLOW))
            self.begin("return", options, lambda run: intents.end_lease(run, lease, why), automatic=True)

    def _roll_back(self, release: int, refused: Callable[[str], None]) -> bool:
        async def intend(run: Run) -> Intent:
            try:
                return await intents.rollback(run, release)
            except SparkctlError as error:
                refused(str(error))
                raise

        if self.current:
            return False
        options = Options(skip=ONLY_SLOW, revert=False)
        self.begin("rollback", options, intend, automatic=True)
        return True

    def _start(self, run: Run, work: Callable[[], Awaitable[Outcome]]) -> None:
        earlier, self._run, self._cancel = self._task, run, lambda: None
        self._task = asyncio.create_task(self._report(run, work, earlier))

    async def _check_and_carry_out(self, run: Run, intend: Intend) -> Outcome:
        checking = asyncio.ensure_future(intend(run))
        self._cancel = checking.cancel
        try:
            await asyncio.wait([checking])
        finally:
            checking.cancel()
        if checking.cancelled():
            raise Refused(f"{CANCELLED}, and nothing was changed")
        intent = checking.result()
        self._store(run, intent)
        run.publish({"accepted": intent.operation.id})
        outcome = await self._carry_out(run, intent.operation)
        if outcome.exit is Exit.OK and (silent := await confirm(run, intent.kept)):
            return Outcome(Exit.FAILED, "\n".join(silent))
        return outcome

    def _store(self, run: Run, intent: Intent) -> None:
        store, operation = self.store, intent.operation
        operation.began, operation.automatic, operation.previous = time.time(), run.automatic, store.wanted
        # A lease that has run out must not come back with the fallback, and run out again.
        operation.previous_lease = None if run.automatic else store.lease
        with store.transaction():
            if set_aside := store.unfinished_operation():
                set_aside.phase = "done"
                store.save(set_aside)
            store.save(operation)
            self.world.want(operation.target, operation.lease, operation.options.only)
            if intent.items:
                store.items.begin(intent.items)
        self.world.record("operation", intent.headline)

    async def _carry_out(self, run: Run, operation: Operation) -> Outcome:
        carrier = Carrier(run, operation, self.supervisor.preempt)
        self._cancel = carrier.cancel
        try:
            outcome = await carrier.carry_out()
        except sqlite3.Error:
            raise  # it stays stored, and goes on when the store can be written again
        except Exception:
            operation.phase = "done"
            self.store.save(operation)
            raise
        run.busy_nodes = set()
        await prune(self.world)
        return outcome

    async def _report(
        self, run: Run, work: Callable[[], Awaitable[Outcome]], earlier: asyncio.Task[None] | None
    ) -> None:
        last: dict[str, object] = {}
        outcome = Outcome(Exit.FAILED, f"`{run.kind}` was interrupted")
        try:
            await end(filter(None, [earlier]))
            outcome = await work()
            last["result"] = await status(self.world, None) | {
                "changed": run.changed_something,
                "job": run.job_report,
            }
        except SparkctlError as error:
            outcome = Outcome(error.exit, str(error))
        except Exception as error:  # a bug, or a full disk, must not leave the lock held
            outcome = Outcome(Exit.FAILED, self.world.report_trouble(f"`{run.kind}` broke off", error))
            last["traceback"] = traceback.format_exc()
        finally:
            self._not_before = time.monotonic() + RETRY_AFTER if "result" not in last else 0.0
            run.publish({**last, "exit": outcome.exit, "error": outcome.error}, last=True)
            self.world.wake.set()
