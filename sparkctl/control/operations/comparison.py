"""Runs a `compare`: it launches each row in the active profile's place, has it measured, and goes back.

A row is stored when it ends. So a daemon that takes over begins the unfinished row again, and repeats no other.
"""

import dataclasses
import sqlite3
from collections.abc import Awaitable, Callable

from sparkctl.control.operations import plans, rows
from sparkctl.control.operations.runner import CANCELLED, Occupy, OperationRunner
from sparkctl.control.progress import ProgressKind
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.converge import converge
from sparkctl.errors import Exit, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import nodes_of
from sparkctl.policy.health import fault_of
from sparkctl.store.records import FALLBACK, PROFILE, LayerChanges, OperationPhase
from sparkctl.store.score_records import Comparison, PlannedRow, Score
from sparkctl.tasks import poll
from sparkctl.wording import counted

# A build may freeze a Spark, and the rows after it can go on once that has rebooted.
WAIT_FOR_NODES = 15 * 60.0
# The controller may be the very Spark that a row freezes.
MAX_BEGINNINGS = 2
GUARD_ACTIONS_KEPT, EVENTS_OF_A_ROW = 10, 1000
MeasureRow = Callable[[RunningOperation, Comparison, PlannedRow, Score], Awaitable[None]]
"""Tests and measures the row that serves now, and writes what it finds into the score as it goes."""
Describe = Callable[[RunningOperation, Comparison], dict[str, object]]


@dataclasses.dataclass(frozen=True)
class Measuring:
    """What a comparison needs of the packages above `control`."""

    row: MeasureRow
    end_side_load: Callable[[Comparison], None]
    result: Describe


def accept_comparison(run: RunningOperation, plan: Comparison) -> None:
    context, store = run.context, run.context.store
    active = context.goals.what_serves(PROFILE) if PROFILE in store.layers else None
    before = {PROFILE: active, FALLBACK: store.layers.get(FALLBACK)}
    names = ", ".join(dict.fromkeys(row.profile for row in plan.rows))
    operation = dataclasses.replace(
        run.stored,
        phase=OperationPhase.APPLYING,
        accepted=True,
        request=None,
        headline=f"compare {names}, {counted(len(plan.rows), 'row')}",
        own=(PROFILE,),
        layers=dict(before),
        before=before,
        options=dataclasses.replace(run.options, only=()),
    )
    with store.transaction():
        store.save(operation)
        store.scores.save_plan(operation.id, plan)
    run.stored = operation
    context.events.record(EventKind.OPERATION, operation.headline)


class ComparisonRunner(OperationRunner):
    def __init__(self, run: RunningOperation, occupy: Occupy, measuring: Measuring) -> None:
        super().__init__(run, occupy)
        self._measuring, self._plan = measuring, self.store.scores.plan(run.operation)
        self._waits_for_nodes = True

    async def _go_through_phases(self) -> None:
        operation = self.operation
        self._measuring.end_side_load(self._plan)
        if operation.phase is OperationPhase.APPLYING:
            self.run.may_wait = False
            try:
                operation.failure = await self._do(self._all_rows())
            except sqlite3.Error:
                raise  # it goes on when the store can be written again
            except Exception as error:  # not even a bug may leave a trial serving
                operation.failure = self.context.problems.report_error(
                    "`compare` ended on an unexpected error", error
                )
            self._store_way_back()
        self.run.may_wait = True
        self._end(await self._reach((PROFILE, FALLBACK), operation.layers))

    @property
    def _returns_to(self) -> str | None:
        return self.context.goals.profile_up(
            self.operation.before[FALLBACK] or self.operation.before[PROFILE]
        )

    def _next_row(self, done: list[Score]) -> PlannedRow | None:
        planned = self._plan.rows
        if len(done) < len(planned):
            return planned[len(done)]
        measured = [position for position, score in enumerate(done) if not score.error]
        if len(done) > len(planned) or len(measured) < 2:
            return None
        first = done[measured[0]]
        return PlannedRow(first.profile, first.set, first.release, repeats=measured[0])

    async def _all_rows(self) -> None:
        while row := self._next_row(done := self.store.scores.of(self.operation.id)):
            label = (
                f"row {len(done) + 1} of {len(self._plan.rows)}"
                if row.repeats is None
                else "once more, to see how far speeds drift"
            )
            self._announce(f"{label}: {' '.join([row.profile, *row.set])}", done)
            score = Score(
                row.profile, self.store.clock.wall(), row.set, row.release, operation=self.operation.id
            )
            score.repeats, first_event = row.repeats, self.store.last_event
            try:
                await self._one_row(len(done), row, score)
            except SparkctlError as error:
                score.error = str(error)
            self._note_guard(score, first_event)
            self.store.scores.add(score)
            if score.error:
                first, _, rest = score.error.partition("\n")
                cause = rest.partition("\n")[0] if first.endswith(":") else first
                self.run.record(EventKind.WARNING, f"{label} is not measured: {' '.join(cause.split())}")

    def _announce(self, message: str, done: list[Score]) -> None:
        active = self.operation.before[PROFILE]
        left = rows.estimates(
            self.context, self._plan, done, active.release if active and self._returns_to else None
        )
        self.operation.headline = f"compare, {message}"
        seconds = round(sum(one.seconds for one in left))
        self.run.publish({"kind": ProgressKind.PROGRESS, "message": message, "seconds_left": seconds})

    async def _one_row(self, position: int, row: PlannedRow, score: Score) -> None:
        plan = self._plan
        if plan.begun.count(position) >= MAX_BEGINNINGS:
            raise SparkctlError(
                f"the daemon ended during this row {MAX_BEGINNINGS} times; see `sparkctl events`"
            )
        if plan.begun:
            await self._wait_for(nodes_of(rows.release_of(self.context, row).groups()))
        plan.begun += (position,)
        self.store.scores.save_plan(self.operation.id, plan)
        await self._launch(row, score)
        ready = self.context.now()
        try:
            await self._measuring.row(self.run, plan, row, score)
        except SparkctlError as error:
            score.error = str(error)
        score.measure_seconds = round(self.context.now() - ready, 1)
        score.error = await self._fault_of(score.workload) or score.error

    async def _wait_for(self, nodes: list[str]) -> None:
        """Wait for silent nodes, but only once in vain, so that a dead node does not hold up every row."""
        told = False
        async for _ in poll(WAIT_FOR_NODES if self._waits_for_nodes else 0):
            known = (node for node in nodes if node in self.context.nodes)
            if not (away := (await self.context.nodes.fetch_states(known)).failures):
                return
            if not told and self._waits_for_nodes:
                self.run.report(EventKind.WAITING, f"waiting for {', '.join(away)} to answer")
            told = True
        self._waits_for_nodes = False

    async def _launch(self, row: PlannedRow, score: Score) -> None:
        run, context, operation = self.run, self.context, self.operation
        # Only what ran before must be shown to be fit to go back to.
        is_first = self.store.layers.get(PROFILE) == operation.before[PROFILE]
        operation.options = dataclasses.replace(run.options, revert=is_first)
        checked = await plans.check(run, rows.propose_row(context, row, run.options.skip))
        proposal, active = checked.proposal, operation.before[PROFILE]
        layer = proposal.layers[PROFILE]
        assert layer is not None
        score.release, previous = layer.release, context.goals.wanted
        layers = {**proposal.layers, PROFILE: dataclasses.replace(layer, previous=active and active.state)}
        operation.layers = layers
        used = self.store.releases.entry(layer.release).used
        with self.store.transaction():
            self._want(layers, proposal.named, proposal.replace)
            # `rollback` and `up --stored` choose by when a release last ran, which a row must not change.
            self.store.releases.use(layer.release, used)
        await self._occupy(run, operation.claim.nodes)
        try:
            await converge(run, (PROFILE,), previous, all_or_nothing=True)
        finally:
            # A row that dies is a finding, which supervision must not mend.
            run.busy_workloads, run.busy_nodes = set(context.goals.wanted.names_of(PROFILE)), set()
        await context.gateway.update()

    def _want(self, layers: LayerChanges, named: frozenset[str], replace: tuple[int, ...] = ()) -> None:
        operation = self.operation
        changed = self.context.goals.want(layers, named)
        only = {*(operation.options.only or ()), *named, *(group.workload.name for group in changed)}
        operation.options = dataclasses.replace(operation.options, only=tuple(sorted(only)), replace=replace)
        nodes = dict.fromkeys([*operation.claim.nodes, *nodes_of(changed)])
        operation.claim = dataclasses.replace(operation.claim, nodes=tuple(nodes))
        self.store.save(operation)
        self.run.busy_workloads = only

    async def _fault_of(self, group: str | None) -> str | None:
        if (launch := self.store.serving_by_group().get(group or "")) is None:
            return None
        seen = self.context.nodes.ranks_seen((await self.context.nodes.fetch_states(launch.nodes)).replies)
        lost = next((f"{node} stopped answering" for node in launch.nodes if node not in seen), None)
        fault = fault_of(launch, seen, self.context.activity.why_hung(launch.id)) or lost
        return fault and f"{group} failed while it was measured: {fault}"

    def _note_guard(self, score: Score, after: int) -> None:
        acts = [one for _, one in self.store.events(EVENTS_OF_A_ROW, after) if one.kind == EventKind.GUARD]
        score.guard = tuple(dict.fromkeys(f"{one.node}: {one.message}" for one in acts))[-GUARD_ACTIONS_KEPT:]
        for act in acts:
            for sample in act.samples:
                score.note_available(act.node, sample.available)

    def _store_way_back(self) -> None:
        operation, active = self.operation, self.operation.before[PROFILE]
        operation.phase, operation.headline = OperationPhase.REVERTING, "compare, going back"
        operation.options = dataclasses.replace(operation.options, skip=active.skip if active else ())
        layers = filter(None, operation.before.values())
        names = frozenset(
            group.workload.name for layer in layers for group in self.context.goals.groups(layer)
        )
        with self.store.transaction():
            self._want(operation.before, names if self._plan.begun else frozenset())
            self.store.forget_guard_actions(operation.claim.nodes)
        back = self._returns_to
        self.run.record(EventKind.RETURN, f"going back to {back}" if back else "stopping the last row")

    def _end(self, failure: str | None) -> None:
        operation, back = self.operation, self._returns_to
        scores = [one for one in self.store.scores.of(operation.id) if one.repeats is None]
        measured, total = sum(not one.error for one in scores), len(self._plan.rows)
        summary = f"{measured} of {counted(total, 'row')} measured"
        if failure:
            why = (
                "the daemon will finish that by itself"
                if failure == CANCELLED
                else f"that did not work: {failure}"
            )
            code, where = Exit.FAILED, f"it was going back to {back or 'nothing running'}, and {why}"
        else:
            code = Exit.OK if measured == total else Exit.REVERTED if back else Exit.FAILED
            where = f"{back} is serving again" if back else "nothing is running, as before the comparison"
        if operation.failure is None and code is not Exit.OK:
            operation.failure = summary
        note = where if operation.failure == summary else f"{summary}; {where}"
        operation.result = self._measuring.result(self.run, self._plan)
        operation.headline = f"compare {', '.join(dict.fromkeys(row.profile for row in self._plan.rows))}"
        with self.store.transaction():
            self._finish(code, None if code is Exit.OK and not operation.failure else note)
            self.store.scores.forget_plan(operation.id)
        kind = EventKind.COMPARED if code is Exit.OK else EventKind.COMPARED_IN_PART
        self.context.events.record(kind, f"{summary}; {where}; `sparkctl scoreboard` has the table")
