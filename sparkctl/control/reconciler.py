"""Runs one operation at a time, whether or not anyone stays to watch it."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable

from sparkctl.control.converge import confirm
from sparkctl.control.intents import Intent
from sparkctl.control.operation import CANCELLED, Carrier, Outcome
from sparkctl.control.run import Run, end
from sparkctl.control.status import status
from sparkctl.control.world import World, log
from sparkctl.errors import Exit, Refused, SparkctlError
from sparkctl.store.records import Operation, Options


class Reconciler:
    def __init__(self, world: World) -> None:
        self.world = world
        self._run: Run | None = None
        self._task: asyncio.Task[None] | None = None
        self._cancel: Callable[[], object] = lambda: None

    @property
    def current(self) -> Run | None:
        return self._run if self._run and not self._run.finished else None

    def begin(self, kind: str, options: Options, intend: Callable[[Run], Awaitable[Intent]]) -> Run:
        if busy := self.current:
            raise Refused(f"`{busy.kind}` is still running; wait for it, or end it with `sparkctl cancel`")
        run = Run(self.world, kind, options)
        self._start(run, lambda: self._check_and_carry_out(run, intend))
        return run

    def resume(self) -> None:
        """Goes on with an operation that the last daemon did not finish."""
        operation = self.world.store.last_operation()
        if operation and operation.phase != "done":
            run = Run(self.world, operation.kind, operation.options)
            run.say(
                "operation", f"going on with the `{operation.kind}` that was under way when the daemon ended"
            )
            self._start(run, lambda: self._carry_out(run, operation))

    def cancel(self) -> Run:
        if (run := self.current) is None:
            raise Refused("no operation is running")
        self._cancel()
        return run

    async def keep_turning(self, turned: Callable[[], None] = lambda: None) -> None:
        """The loop that acts when nobody asks. `turned` is called after each turn, at least once a second."""
        while True:
            await asyncio.sleep(1.0)
            turned()

    async def close(self) -> None:
        await end(filter(None, [self._task]))

    def _start(self, run: Run, work: Callable[[], Awaitable[Outcome]]) -> None:
        self._run, self._task = run, asyncio.create_task(self._report(run, work))

    async def _check_and_carry_out(self, run: Run, intend: Callable[[Run], Awaitable[Intent]]) -> Outcome:
        checking = asyncio.ensure_future(intend(run))
        self._cancel = checking.cancel
        try:
            await asyncio.wait([checking])
        finally:
            checking.cancel()
        if checking.cancelled():
            raise Refused(f"{CANCELLED}, and nothing was changed")
        intent, store = checking.result(), self.world.store
        with store.transaction():
            store.save(intent.operation)
            store.want(intent.operation.target)
            self.world.record("operation", intent.headline)
        run.publish({"accepted": intent.operation.id})
        outcome = await self._carry_out(run, intent.operation)
        if outcome.exit is Exit.OK and (silent := await confirm(run, intent.kept)):
            return Outcome(Exit.FAILED, "\n".join(silent))
        return outcome

    async def _carry_out(self, run: Run, operation: Operation) -> Outcome:
        carrier = Carrier(run, operation)
        self._cancel = carrier.cancel
        return await carrier.carry_out()

    async def _report(self, run: Run, work: Callable[[], Awaitable[Outcome]]) -> None:
        last: dict[str, object] = {}
        try:
            outcome = await work()
            last["result"] = {**await status(self.world, None), "changed": run.changed_something}
        except SparkctlError as error:
            outcome = Outcome(error.exit, str(error))
        except Exception as error:  # a bug, or a full disk, must not leave the lock held
            log.exception("%s failed", run.kind)
            outcome = Outcome(
                Exit.FAILED, f"`{run.kind}` broke off: {error}; see {self.world.home.daemon_log}"
            )
            last["traceback"] = traceback.format_exc()
        run.publish({**last, "exit": outcome.exit, "error": outcome.error}, last=True)
