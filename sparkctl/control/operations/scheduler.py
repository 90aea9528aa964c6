"""Runs operations side by side as long as their claims do not meet, whether or not anyone stays to watch."""

import asyncio
import contextlib
import dataclasses
import functools
import sqlite3
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection

from sparkctl.api.requests import REQUESTS, Change, Compare, Run, Sync, Up
from sparkctl.cluster.config_source import NamesPending
from sparkctl.cluster.jobs import record_end
from sparkctl.cluster.profiles import last_profile
from sparkctl.control.context import ControlContext
from sparkctl.control.operations import fetching, jobs, plans, rows
from sparkctl.control.operations.acceptance import accept
from sparkctl.control.operations.claims import Busy, Claims
from sparkctl.control.operations.comparison import ComparisonRunner, Measuring, accept_comparison
from sparkctl.control.operations.runner import CANCELLED, OperationRunner
from sparkctl.control.proposal import Proposal
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.pin import prune
from sparkctl.documents import Document
from sparkctl.errors import Exit, Refused, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.store.records import (
    Claim,
    Operation,
    OperationKind,
    OperationPhase,
    Options,
    Origin,
    Outcome,
)
from sparkctl.tasks import Changes, end, wait_for_event
from sparkctl.weights.sync import RESUME_HINT
from sparkctl.wire.codec import decode, encode

# Before an operation that a full disk broke off is tried again.
RETRY_AFTER = 5.0
MAX_QUEUED = 32
MAX_FETCHING = 8
# A client that has started an operation asks for its progress next, and a job's output is only in memory.
KEPT_AFTER_ITS_END = 30.0
KINDS = {kind: OperationKind(name) for name, kind in REQUESTS.items()}
Propose = Callable[[], Awaitable[Proposal]]
Attempt = Callable[[], Awaitable[plans.Plan | None]]
Work = Callable[[], Awaitable[None]]


class Scheduler:
    def __init__(
        self,
        context: ControlContext,
        status: Callable[[], Awaitable[Document]],
        preempt: Callable[[Collection[str]], Awaitable[None]],
        measuring: Measuring,
    ) -> None:
        """`status` gives an operation's result, and `preempt` ends supervision's work on some nodes."""
        self.context, self.store, self._status, self._preempt = context, context.store, status, preempt
        self._measuring = measuring
        self._tasks: dict[RunningOperation, asyncio.Task[None]] = {}
        self._cancels: dict[RunningOperation, Callable[[], object]] = {}
        self._just_ended: list[RunningOperation] = []
        self._unsaved_endings: list[RunningOperation] = []
        self._claims_changed, self._in_turn = Changes(), asyncio.Lock()
        self._fetches = fetching.Fetches()
        self._claims = Claims(lambda: self.running, self._fetches)

    @property
    def running(self) -> list[RunningOperation]:
        """The unfinished operations, oldest first, with queued ones and automatic ones that are not yet stored."""
        return [run for run in self._tasks if not run.finished]

    def in_memory(self, number: int) -> RunningOperation | None:
        """Find an operation that runs, or that has only just ended."""
        runs = (*self.running, *reversed(self._tasks), *reversed(self._just_ended))
        return next((run for run in runs if run.operation == number), None)

    def submit(self, request: Change | Sync) -> RunningOperation:
        if isinstance(request, Sync) or (isinstance(request, Up) and request.sync):
            return self._submit_fetching(request)
        if (
            request.queue
            and sum(run.stored.phase is OperationPhase.QUEUED for run in self.running) >= MAX_QUEUED
        ):
            raise Refused(f"{MAX_QUEUED} operations are queued already; `sparkctl operations` lists them")
        stored = Operation(KINDS[type(request)], plans.options_of(request), began=self.store.clock.wall())
        stored.job = jobs.settings_of(request) if isinstance(request, Run) else None
        stored.request = _without_token(request) if request.queue else None
        return self._start_request(RunningOperation(self.context, self.store.save(stored)), request)

    def _start_request(self, run: RunningOperation, request: Change) -> RunningOperation:
        def propose() -> Awaitable[Proposal]:
            return plans.propose(self.context, request, run.operation)

        def attempt() -> Awaitable[plans.Plan | None]:
            if isinstance(request, Compare):
                return self._try_to_accept_comparison(run, request)
            return self._try_to_accept(run, propose, request.queue)

        run.holds_names = False
        return self._start(run, lambda: self._check_and_run(run, attempt, queue=request.queue))

    def _submit_fetching(self, request: Sync | Up) -> RunningOperation:
        if len(self.context.activity.fetching) >= MAX_FETCHING:
            raise Refused(f"{MAX_FETCHING} syncs are running already; `sparkctl operations` lists them")
        stored = Operation(OperationKind.SYNC, phase=OperationPhase.FETCHING, began=self.store.clock.wall())
        if isinstance(request, Up):
            stored.kind, stored.options = OperationKind.UP, plans.options_of(request)
            request = dataclasses.replace(request, profile=request.profile or last_profile(self.context))
        stored.request = _without_token(request)
        with self.store.transaction():
            fetching.keep_token(self.context, self.store.save(stored).id, request)
        return self._start_fetching(RunningOperation(self.context, stored), request)

    def _start_fetching(self, run: RunningOperation, request: Sync | Up) -> RunningOperation:
        async def work() -> None:
            with self._fetches.of(run, request) as fetch:
                try:
                    await self._cancellable(run, fetch.fetch())
                except Exception as error:  # but not the daemon's own end, which the nodes' downloads outlive
                    await fetch.clean_up(str(error))
                    raise
                await fetch.clean_up(CANCELLED if run.stored.outcome is Outcome.CANCELLED else "done")
            if run.stored.outcome is Outcome.CANCELLED:
                run.end(Exit.FAILED, f"{CANCELLED}; {RESUME_HINT}", Outcome.CANCELLED)
            elif isinstance(request, Up):
                await self._launch_after_fetching(run, request)
            else:
                run.stored.result = fetch.result
                run.end(Exit.OK)

        run.holds_names, run.stored.phase, run.stored.claim = False, OperationPhase.FETCHING, Claim()
        return self._start(run, work)

    async def _launch_after_fetching(self, run: RunningOperation, request: Up) -> None:
        # Nobody could know what would be running when a download ends, so it then waits for its turn.
        queue = request.queue or run.stored.accepted

        def propose() -> Awaitable[Proposal]:
            fetching.refuse_if_overruled(self.context, run.stored, request)
            return plans.propose(self.context, request, run.operation)

        await self._check_and_run(run, lambda: self._try_to_accept(run, propose, queue), queue=queue)

    def submit_automatic(
        self, kind: OperationKind, origin: Origin, options: Options, propose: Propose
    ) -> RunningOperation:
        """Start an operation that nobody asked for. It is stored only if it passes its checks."""
        run = RunningOperation(
            self.context, Operation(kind, options, origin=origin, began=self.store.clock.wall())
        )
        attempt = functools.partial(self._try_to_accept, run, propose, False)
        return self._start(run, lambda: self._check_and_run(run, attempt, queue=False))

    def submit_measurement(
        self, kind: OperationKind, nodes: Collection[str], work: Callable[[], AsyncGenerator[Document, None]]
    ) -> RunningOperation:
        """Start `test`, `bench` or a bandwidth check. The last message of `work` has its `result` and `exit`."""

        async def measure() -> None:
            async with contextlib.aclosing(work()) as messages:
                async for message in messages:
                    if "exit" in message:
                        run.stored.result = message["result"]
                        run.end(Exit(message["exit"]))
                    else:
                        run.publish(message)

        stored = Operation(kind, phase=OperationPhase.APPLYING, headline=kind, began=self.store.clock.wall())
        run = RunningOperation(self.context, stored)
        self._claims.take(run, Claim(tuple(nodes)))
        self.store.save(stored)
        return self._start(run, lambda: self._cancellable(run, measure()))

    def submit_own_work(
        self, stored: Operation, work: Callable[[RunningOperation], Awaitable[None]]
    ) -> RunningOperation:
        """Start a power cycle or a prune. It gives way to nothing, and looks for a cancel by itself."""
        stored.phase, stored.accepted = OperationPhase.APPLYING, True
        stored.began = stored.began or self.store.clock.wall()
        run = RunningOperation(self.context, stored)
        run.gives_way = False
        for other, what in self._claims.in_the_way(run, stored.claim, queue=False):
            raise Busy(
                f"`{other.kind}` is still running, and needs {what} too; wait for it with `sparkctl wait`"
            )
        self.store.save(stored)
        return self._start(run, lambda: work(run))

    def resume(self) -> None:
        """Go on with the operations that the last daemon left unfinished."""
        running = {run.operation for run in self.running}
        for stored in (one for one in self.store.operations.unfinished() if one.id not in running):
            run = RunningOperation(self.context, stored)
            if stored.request is not None and _fetches(stored):
                run.report(EventKind.OPERATION, f"going on with the `{run.kind}` that was interrupted")
                is_up = stored.kind is OperationKind.UP
                self._start_fetching(
                    run, decode(Up, stored.request) if is_up else decode(Sync, stored.request)
                )
            elif stored.request is not None:
                self._start_request(run, decode(REQUESTS[stored.kind], stored.request))
            elif stored.accepted and stored.kind not in (OperationKind.POWER, OperationKind.PRUNE):
                self._go_on(run)
            else:
                run.end(Exit.FAILED, f"`{stored.kind}` was interrupted, since the daemon ended; run it again")
                self._save_if_possible(run)
        fetching.forget_tokens(self.context, but_of=[run.operation for run in self.running])

    def _go_on(self, run: RunningOperation, pause: float = 0.0) -> None:
        async def go_on() -> None:
            await asyncio.sleep(pause)
            run.gives_way = run.stored.automatic
            message = f"going on with the `{run.kind}` that was interrupted"
            self.context.events.record_once(EventKind.OPERATION, message)
            await self._run_accepted(run)

        run.may_wait, run.gives_way = True, run.kind not in (OperationKind.RUN, OperationKind.COMPARE)
        if run.stored.phase is not OperationPhase.RUNNING_JOB:
            run.busy_workloads = set(run.options.only or ())
        self._start(run, go_on)

    def cancel(self, run: RunningOperation) -> None:
        if not run.stored.cancel_requested and run.stored.phase is not OperationPhase.DONE:
            run.stored.cancel_requested = True
            self._save_if_possible(run)
            self._cancels.get(run, lambda: None)()

    def save_progress(self) -> None:
        endings, self._unsaved_endings = self._unsaved_endings, []
        for run in endings:
            self._save_if_possible(run)
        for run in self.running:
            if run.operation and (messages := run.take_unsaved()):
                with contextlib.suppress(sqlite3.OperationalError), self.store.transaction():
                    self.store.operations.add_progress(run.operation, messages)

    async def close(self) -> None:
        await end(self._tasks.values())

    def _start(self, run: RunningOperation, work: Work) -> RunningOperation:
        self._tasks[run] = task = asyncio.create_task(self._report(run, work))
        task.add_done_callback(lambda _: self._forget(run))
        self.context.activity.operations.append(run)
        return run

    def _forget(self, run: RunningOperation) -> None:
        del self._tasks[run]
        self._just_ended.append(run)
        asyncio.get_running_loop().call_later(KEPT_AFTER_ITS_END, self._just_ended.remove, run)
        self._cancels.pop(run, None)
        self.context.activity.operations.remove(run)
        if not run.finished:
            if run.stored.exit is None:
                run.end(Exit.FAILED, f"`{run.kind}` was interrupted")
            run.publish(last_message(run.stored), last=True)
        self._claims_changed.announce()
        self.context.changes.announce()

    async def _cancellable(self, run: RunningOperation, work: Awaitable[object]) -> None:
        task = asyncio.ensure_future(work)
        self._cancels[run] = task.cancel
        if run.stored.cancel_requested:
            task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            await end([task])
        if task.cancelled():
            run.end(Exit.REFUSED, f"{CANCELLED}, and nothing was changed", Outcome.CANCELLED)
        else:
            task.result()

    async def _check_and_run(self, run: RunningOperation, attempt: Attempt, *, queue: bool) -> None:
        accepted: list[plans.Plan] = []

        async def check() -> None:
            while not accepted:
                changed = self._claims_changed.subscribe()
                try:
                    accepted.extend(filter(None, [await attempt()]))
                except (Busy, NamesPending) as busy:
                    if not queue:
                        raise
                    run.holds_names = False
                    self._note_queued(run, str(busy).partition(";")[0])
                    # Nothing announces the end of a renaming that a full disk has held up.
                    await wait_for_event(changed, RETRY_AFTER if isinstance(busy, NamesPending) else None)

        await self._cancellable(run, check())
        if accepted:
            await self._run_accepted(run, accepted[0])

    def _note_queued(self, run: RunningOperation, why: str) -> None:
        if run.stored.accepted and run.stored.phase is not OperationPhase.QUEUED and _fetches(run.stored):
            run.report(EventKind.WAITING, f"its files are in place, and it waits for its turn: {why}")
        run.stored.phase = OperationPhase.QUEUED
        if not run.stored.accepted:
            run.stored.accepted = True
            self.store.save(run.stored)
            run.report(EventKind.WAITING, f"operation {run.operation} is queued: {why}")
            run.publish({"accepted": run.operation})

    async def _try_to_accept(self, run: RunningOperation, propose: Propose, queue: bool) -> plans.Plan | None:
        """Return None if another operation has changed the layers meanwhile, so that the checks no longer hold."""
        context, automatic = self.context, run.stored.automatic
        async with self._in_turn:
            await self._hold_names(run)
            try:
                layers, proposal = self.store.layers, await propose()
            except SparkctlError:
                if queue and run.kind not in (OperationKind.UP, OperationKind.RUN):
                    self._claims.wait_for_earlier(run)
                raise
            run.stored.headline = proposal.headline or proposal.action
            claim = proposal.claim(context, automatic=automatic)
            self._claims.take(run, claim, queue=queue)
            run.stored.phase = OperationPhase.CHECKING
        plan = await plans.check(run, proposal)
        if self.store.layers != layers:
            return None
        claim = plan.proposal.claim(context, automatic=automatic)
        nodes, workloads = (
            dict.fromkeys([*claim.nodes, *plan.nodes]),
            sorted({*claim.workloads, *plan.workloads}),
        )
        claim = dataclasses.replace(claim, nodes=tuple(nodes), workloads=tuple(workloads))
        self._accept(run, claim, queue, lambda: accept(run, plan.proposal))
        return plan

    async def _hold_names(self, run: RunningOperation) -> None:
        if not run.holds_names:
            await self.context.config.settle_names()
            run.holds_names = True

    async def _try_to_accept_comparison(self, run: RunningOperation, request: Compare) -> plans.Plan:
        """Claim what all the rows need. Each row is checked later, just before it is launched."""
        async with self._in_turn:
            await self._hold_names(run)
            plan = await rows.plan_comparison(self.context, request)
            claim, run.stored.headline = rows.claim_of(self.context, plan), run.kind
            self._accept(run, claim, request.queue, lambda: accept_comparison(run, plan))
        return plans.Plan(Proposal(run.kind, {}, ()))

    def _accept(self, run: RunningOperation, claim: Claim, queue: bool, store: Callable[[], None]) -> None:
        self._claims.take(run, claim, queue=queue)
        replaced = [other for other, _ in self._claims.in_the_way(run, claim, queue)]
        was_queued = run.stored.accepted
        store()
        for other in replaced:
            other.end(Exit.FAILED, f"a later `{run.kind}` took its place", Outcome.CANCELLED)
            self._save_if_possible(other)
            self._tasks[other].cancel()
        if not was_queued:
            run.publish({"accepted": run.operation})
        self._claims_changed.announce()

    async def occupy(self, run: RunningOperation, nodes: Collection[str]) -> None:
        # It holds no node while it waits, so that two never wait for each other.
        run.busy_nodes = set()
        while any(other.busy_nodes.intersection(nodes) for other in self._tasks):
            await self.context.changes.subscribe().wait()
        run.busy_nodes = set(nodes)
        await self._preempt(nodes)

    async def _run_accepted(self, run: RunningOperation, plan: plans.Plan | None = None) -> None:
        runner = (
            ComparisonRunner(run, self.occupy, self._measuring)
            if run.kind is OperationKind.COMPARE
            else OperationRunner(run, self.occupy, plan.kept if plan else ())
        )
        self._cancels[run] = runner.cancel
        await runner.run_to_end()
        self._claims_changed.announce()
        # Another operation may have kept a build that no stored release names yet.
        if self.running == [run]:
            await prune(self.context)
        if run.stored.result is None:
            own = {"changed": run.changed_something, "job": run.job_report}
            run.stored.result = await self._status() | own

    async def _report(self, run: RunningOperation, work: Work) -> None:
        trace: Document = {}
        try:
            await work()
        except SparkctlError as error:
            run.end(error.exit, str(error))
            if (
                run.kind is OperationKind.RUN and run.stored.accepted
            ):  # it was queued, so nobody may be watching
                record_end(self.context, run.stored, None)
        except Exception as error:  # a bug, or a full disk, must not leave its nodes claimed
            reason = self.context.problems.report_error(f"`{run.kind}` ended on an unexpected error", error)
            trace = {"traceback": traceback.format_exc()}
            if isinstance(error, sqlite3.Error) and run.stored.layers:
                # It stays stored as it was, and goes on when the store can be written again.
                run.publish({**trace, "exit": Exit.FAILED, "error": reason}, last=True)
                if (stored := self.store.operations.get(run.operation)) and stored.outcome is None:
                    self._go_on(RunningOperation(self.context, stored), RETRY_AFTER)
                return
            run.end(Exit.FAILED, reason)
            self._end_its_job(run)
        self.save_progress()
        self._save_if_possible(run)
        run.publish(last_message(run.stored) | trace, last=True)

    def _end_its_job(self, run: RunningOperation) -> None:
        if run.kind is OperationKind.RUN and run.stored.layers:
            self.context.goals.want(dict.fromkeys(run.stored.own))
            record_end(
                self.context,
                run.stored,
                "it ended on an unexpected error, and `sparkctl status` shows what serves",
            )

    def _save_if_possible(self, run: RunningOperation) -> None:
        try:
            if run.operation:
                self.store.save(run.stored)
        except sqlite3.OperationalError:
            # The store still has it as unfinished, and the next daemon would run it.
            if run.stored.outcome is not None:
                self._unsaved_endings.append(run)


def _without_token(request: Change | Sync) -> Document:
    return {key: value for key, value in encode(request).items() if key not in fetching.SECRET_FIELDS}


def _fetches(operation: Operation) -> bool:
    return operation.kind is OperationKind.SYNC or bool((operation.request or {}).get("sync"))


def last_message(operation: Operation) -> Document:
    result = {} if operation.result is None else {"result": operation.result}
    return {**result, "exit": operation.exit, "error": operation.error, "outcome": operation.outcome}
