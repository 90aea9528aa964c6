"""Runs one accepted operation. If its layers cannot be reached, it changes them back."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from typing import Any

from sparkctl.cluster.jobs import record_end
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.converge import converge
from sparkctl.control.steps.job import batch
from sparkctl.control.steps.post_start import probe_kept_groups, why_not_serving
from sparkctl.control.steps.take_over import take_over
from sparkctl.errors import Exit, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group, nodes_of
from sparkctl.policy.layers import undone
from sparkctl.store.records import (
    BASE,
    FALLBACK,
    PROFILE,
    Launch,
    LayerChanges,
    LayerKind,
    Mark,
    OperationKind,
    OperationPhase,
    Origin,
    Outcome,
    kind_of,
)

CANCELLED = "cancelled"
Occupy = Callable[[RunningOperation, Collection[str]], Awaitable[None]]
"""Waits until no other work is busy on these nodes, and makes them the operation's."""


class OperationRunner:
    """Carries an operation out, from whichever phase the store has it in."""

    def __init__(
        self, run: RunningOperation, occupy: Occupy, kept: Sequence[tuple[Group, Launch]] = ()
    ) -> None:
        self.run, self.operation, self.context, self.store = run, run.stored, run.context, run.context.store
        self._occupy, self._kept = occupy, kept
        self._step: asyncio.Task[None] | None = None
        self._others_failed: dict[str, str] = {}

    def cancel(self) -> None:
        if self._step:
            self._step.cancel()

    async def run_to_end(self) -> None:
        await self._go_through_phases()
        self.run.leave_to_supervision()
        # So that a request which follows the command at once finds what the command has done.
        await self.context.gateway.update()
        if problem := self.context.problems.get("gateway"):
            self.run.report(EventKind.WARNING, problem)

    async def _go_through_phases(self) -> None:
        operation = self.operation
        if operation.phase is OperationPhase.APPLYING:
            operation.failure = await self._reach(operation.own, operation.before, self._reverts_on_failure())
            if operation.failure is None and operation.kind is not OperationKind.RUN:
                return await self._conclude()
            if operation.failure is None:
                operation.phase = OperationPhase.RUNNING_JOB
                # It may run all night, and has finished with `base`.
                operation.claim = dataclasses.replace(operation.claim, layers=operation.own, shared_layers=())
                self.store.save(operation)
        if operation.phase is OperationPhase.RUNNING_JOB:
            self.run.leave_to_supervision()
            operation.failure = await self._do(batch.run_items(self.run))
            batch.abandon(self.run)
        if operation.phase is not OperationPhase.REVERTING:
            if not self._should_revert():
                return await self._fail()
            self._store_revert()
        return await self._revert()

    async def _reach(
        self, own: Collection[str], previous: LayerChanges, all_or_nothing: bool = False
    ) -> str | None:
        async def reach() -> None:
            await self._occupy(self.run, self.operation.claim.nodes)
            if self.run.options.take_over:
                await self._take_over()
            left = self.context.goals.wanted_after(previous)
            self._others_failed = await converge(self.run, own, left, all_or_nothing=all_or_nothing)

        self.run.busy_workloads = set(self.run.options.only or ())
        return await self._do(reach())

    async def _take_over(self) -> None:
        """Take the nodes over, only once: a restarted daemon must not take them back from a later controller."""
        self.operation.options = dataclasses.replace(self.run.options, take_over=False)
        await take_over(self.run)
        self.store.save(self.operation)

    async def _do(self, step: Coroutine[Any, Any, None]) -> str | None:
        """Run a step that `cancel` may end, and return its error, if any."""
        self._step = asyncio.create_task(step)
        if self.operation.cancel_requested:
            self._step.cancel()
        try:
            await self._step
        except SparkctlError as error:
            if not self.operation.cancel_requested:
                return str(error)
        except asyncio.CancelledError:
            # The daemon's own end leaves the operation in the store, for the next one to go on with.
            own_task = asyncio.current_task()
            if not self.operation.cancel_requested or (own_task and own_task.cancelling()):
                raise
        else:
            return None
        finally:
            self._step = None
        self.operation.cancel_requested = False
        return CANCELLED

    async def _conclude(self) -> None:
        """Judge what was reached, since a group that became ready early may have died while another loaded."""
        operation, wanted = self.operation, self.context.goals.wanted
        of_base = [why for name, why in self._others_failed.items() if wanted.layer_of.get(name) == BASE]
        if operation.kind is OperationKind.UP and of_base:
            operation.failure, before, now = of_base[0], operation.before.get(BASE), wanted.layers[BASE]
            if not (before and before.release != now.release and operation.options.revert):
                return self._finish(Exit.FAILED, self._serves("is serving"))
            operation.own = (BASE,)
            self._store_revert()
            return await self._revert()
        self.run.leave_to_supervision()
        if operation.kind is OperationKind.ROLLBACK:
            self._record_rollback()

        async def judge() -> None:
            names = {*(operation.options.only or ()), *(group.workload.name for group, _ in self._kept)}
            groups = [
                one for key in operation.own for one in wanted.groups_of(key) if one.workload.name in names
            ]
            problems = await why_not_serving(self.context, groups) or await probe_kept_groups(
                self.run, self._kept
            )
            if problems:
                raise SparkctlError("\n".join(problems))

        if operation.kind is not OperationKind.DOWN:
            operation.failure = await self._do(judge())
        return self._finish(Exit.FAILED if operation.failure else Exit.OK)

    def _way_back(self) -> LayerChanges:
        """Return the changes that undo the operation. They leave `base` alone, unless it was `base` that failed."""
        operation = self.operation
        keys = [BASE] if BASE in operation.own else [key for key in operation.before if key != BASE]
        if operation.failure == CANCELLED and operation.kind is not OperationKind.RUN:
            keys = list(operation.before)
        now, keys = self.store.layers, [key for key in keys if operation.layers[key] != operation.before[key]]
        return {key: undone(now.get(key), operation.layers[key], operation.before[key]) for key in keys}

    def _reverts_on_failure(self) -> bool:
        """Return False also if the way back is the target that has just failed, since that would be a loop."""
        operation = self.operation
        return operation.has_way_back and self._differs_from_before()

    def _differs_from_before(self) -> bool:
        operation = self.operation
        pairs = (
            (operation.layers[key], layer)
            for key, layer in operation.before.items()
            if key != BASE or key in operation.own
        )
        return any((new and new.state) != (old and old.state) for new, old in pairs)

    def _should_revert(self) -> bool:
        operation = self.operation
        # Going back would drop the lease, so a failure that supervision can outwait is left to it.
        is_passing = operation.origin is Origin.LEASE and not self._given_up_in({})
        if is_passing and operation.failure != CANCELLED:
            return False
        if operation.failure != CANCELLED or not operation.can_revert:
            return self._reverts_on_failure()
        # A restart's way back is its own target. Once it has stopped a rank, reverting would start that rank again.
        return self._differs_from_before() or not self.run.changed_something

    def _store_revert(self) -> None:
        operation = self.operation
        operation.phase = OperationPhase.REVERTING
        with self.store.transaction():
            changed = self.context.goals.want(way_back := self._way_back(), self._given_up_in(way_back))
            # The items that a cancel has cut short belong to no layer's groups.
            own = [
                launch.workload for launch in self.store.live_launches() if launch.operation == operation.id
            ]
            only = dict.fromkeys(
                [*(operation.options.only or ()), *(group.workload.name for group in changed), *own]
            )
            active = self.store.layers.get(PROFILE)
            operation.options = dataclasses.replace(
                operation.options,
                replace=(),
                empty_cache=False,
                only=tuple(only),
                skip=active.skip if active else (),
            )
            nodes = dict.fromkeys([*operation.claim.nodes, *nodes_of(changed)])
            operation.claim = dataclasses.replace(operation.claim, nodes=tuple(nodes), workloads=tuple(only))
            self.store.save(operation)
        if name := self._returning_to():
            self.run.record(
                EventKind.REVERT if operation.failure else EventKind.RETURN, f"going back to {name}"
            )

    def _given_up_in(self, changes: LayerChanges) -> set[str]:
        """Name the workloads that were given up on in this operation, and that its layers want after a change."""
        wanted = self.context.goals.wanted_after(changes)
        groups = (group for key in self.operation.own for group in wanted.groups_of(key))
        halted = {group.workload.name for group in groups if self.store.budget(group.name).halted}
        return halted.intersection(self.operation.options.only or ())

    def _serving_layer(self) -> str:
        return FALLBACK if FALLBACK in self.store.layers else PROFILE

    def _returning_to(self) -> str | None:
        """Name the profile that the way back brings back, if the operation has disturbed one."""
        layers, wanted, own = self.store.layers, self.context.goals.wanted, self.operation.own
        key = next((key for key in own if key in layers and key != PROFILE), self._serving_layer())
        disturbed = key in own or set(wanted.names_of(key)) & set(self.operation.options.only or ())
        return self.context.goals.profile_up(layers.get(key)) if disturbed else None

    def _serves(self, words: str) -> str | None:
        name = self.context.goals.profile_up(self.store.layers.get(self._serving_layer()))
        return name and f"{name} {words}"

    async def _revert(self) -> None:
        operation = self.operation
        self.run.may_wait = True
        own = operation.own if operation.own == (BASE,) else (*operation.own, PROFILE, FALLBACK)
        failure = await self._reach(own, operation.layers)
        name = self._returning_to()
        if failure is None:
            if operation.failure is None:
                return self._finish(Exit.OK)
            if name and operation.failure != CANCELLED and operation.kind is not OperationKind.RUN:
                cause = operation.failure.partition("\n")[0]
                message = f"{name} is serving again, after `{operation.kind}` failed: {cause}"
                self.context.events.record(EventKind.ROLLED_BACK, message)
            note = f"{name} is serving again" if name else self._serves("was not disturbed")
            return self._finish(Exit.REVERTED if note else Exit.FAILED, note)
        back = f"going back{f' to {name}' if name else ''} did not work: {failure}"
        operation.failure = "\n".join(filter(None, [operation.failure, back]))
        return await self._fail(cancelled=failure == CANCELLED)

    async def _fail(self, *, cancelled: bool = False) -> None:
        """Finish as failed. After a cancel with no way back, stop what was still starting."""
        if cancelled or self.operation.failure == CANCELLED:
            serving, wanted, names = (
                self.store.serving_by_group(),
                self.context.goals.wanted,
                self.run.options.only,
            )
            changes = {}
            for key in wanted.keys(*LayerKind):
                groups = (one for one in wanted.groups_of(key) if one.workload.name in (names or ()))
                if unfinished := sorted(
                    {group.workload.name for group in groups if group.name not in serving}
                ):
                    layer = dataclasses.replace(
                        wanted.layers[key], down=(*wanted.layers[key].down, *unfinished)
                    )
                    is_over = kind_of(key) is LayerKind.ADDED and set(layer.down) >= set(wanted.names_of(key))
                    changes[key] = None if is_over else layer
            self.context.goals.want(changes)
            self.operation.options = dataclasses.replace(self.run.options, replace=())
            await self._reach((), {})
        return self._finish(Exit.FAILED)

    def _record_rollback(self) -> None:
        target = self.operation.layers[self.operation.own[0]]
        assert target is not None
        message = f"release {target.release} of {self.store.release(target.release).profile} is serving again"
        self.context.events.record(EventKind.ROLLED_BACK, message)
        mark_left_release_bad(self.run)

    def _after_its_job(self) -> str | None:
        """Say whether what the job has displaced serves again, by what runs and not by what was tried."""
        wanted, serving = self.context.goals.wanted, self.store.serving_by_group()
        disturbed = (
            group for group in wanted.groups if group.workload.name in (self.operation.options.only or ())
        )
        if missing := [group.name for group in disturbed if group.name not in serving]:
            return f"{', '.join(missing)} did not come back, and `sparkctl status` says why"
        name = self._returning_to()
        return f"{name} is serving again" if name else self._serves("was not disturbed")

    def _finish(self, code: Exit, note: str | None = None) -> None:
        operation = self.operation
        outcome = Outcome.CANCELLED if operation.failure == CANCELLED else None
        self.run.end(code, "\n".join(filter(None, [operation.failure, note])) or None, outcome)
        self.store.save(operation)
        headline = operation.failure.partition("\n")[0] if operation.failure else "done"
        message = "; ".join(filter(None, [f"{operation.kind}: {headline}", note]))
        if operation.kind is OperationKind.RUN:
            record_end(self.context, operation, self._after_its_job())
        self.context.events.record(EventKind.OPERATION, message)


def mark_left_release_bad(run: RunningOperation) -> None:
    key, releases = run.stored.own[0], run.context.store.releases
    left, target = run.stored.before[key], run.stored.layers[key]
    if left and target and (entry := releases.entry(left.release)).replaced_by != target.release:
        releases.mark(left.release, Mark.BAD, target.release)
        if entry.mark is not Mark.BAD:
            run.record(EventKind.MARKED, f"release {left.release} is marked bad")
