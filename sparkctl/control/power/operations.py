"""Runs power cycles as operations, one at a time."""

import dataclasses
from collections.abc import Awaitable

from sparkctl.api.power import CycleRequest, NodeRequest
from sparkctl.cluster.plugs import daemons_node, plugged, proof_of, read_plug, setting_digest
from sparkctl.config.cluster import Node
from sparkctl.control.context import ControlContext
from sparkctl.control.operations.claims import Busy
from sparkctl.control.operations.runner import CANCELLED
from sparkctl.control.operations.scheduler import Scheduler
from sparkctl.control.power.cycle import PowerCycle
from sparkctl.control.power.neighbours import read_condition
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.stop import stop
from sparkctl.errors import ConfigError, Exit, Refused, no_such_node
from sparkctl.event_kinds import EventKind
from sparkctl.node.power.decision import is_drawing_power
from sparkctl.plan.release import nodes_of
from sparkctl.store.power import Cycle, PowerRecords, Purpose
from sparkctl.store.records import Claim, Operation, OperationKind, Options, Origin, Outcome
from sparkctl.tasks import poll
from sparkctl.wire.power import MayShutDown, PlugReading

HEADLINES = {
    Purpose.FROZEN: "cycle the power of {}, which is frozen",
    Purpose.STUCK_CLOCK: "cycle the power of {}, whose clock is stuck",
    Purpose.ASKED: "power cycle {}",
    Purpose.TEST: "power test {}",
}
FIRST_LOGIN_TAKES = 2.0


class PowerOperations:
    def __init__(self, context: ControlContext, scheduler: Scheduler) -> None:
        self.context, self.scheduler, self.records = context, scheduler, PowerRecords(context.store)
        self._running: tuple[str, RunningOperation] | None = None

    @property
    def cycling(self) -> str | None:
        """Return the node whose power is being cycled."""
        if self._running and not self._running[1].finished:
            return self._running[0]
        return cycle.node if (cycle := self.records.cycle) else None

    async def ask_for(self, request: NodeRequest) -> RunningOperation:
        """Start `power cycle` or `power test`, or refuse it."""
        context, name = self.context, request.node
        cluster = context.config.read()
        if name not in cluster.names:
            raise ConfigError(no_such_node(name, cluster.names))
        if (node := plugged(context).get(name)) is None:
            raise ConfigError(f"{name} has no plug; give it `power:` in {context.home.cluster_file}")
        is_cycle = isinstance(request, CycleRequest)
        if (await context.nodes.fetch_states([name])).replies:
            async for _ in poll(FIRST_LOGIN_TAKES):  # the node watcher is a moment behind
                if name in context.nodes.states:
                    break
        answers = await read_condition(context, name) is not None or context.nodes.is_reachable(name)
        reading = await read_plug(node.power)
        force = isinstance(request, CycleRequest) and request.force
        if why := self._objection(node, reading, is_cycle=is_cycle, answers=answers, force=force):
            raise Refused(f"cannot cut the power of {name}, and nothing was changed: {why}")
        off_for = (isinstance(request, CycleRequest) and request.off_for) or cluster.power.off_for
        purpose = Purpose.ASKED if is_cycle else Purpose.TEST
        return self.start(node, purpose, reading, off_for, drain=request.drain, answers=answers)

    def _objection(
        self, node: Node, reading: PlugReading, *, is_cycle: bool, answers: bool, force: bool
    ) -> str | None:
        context, name = self.context, node.name
        condition, proof = self.records.of(name).condition, proof_of(context, name)
        state = context.nodes.states.get(name)
        proofs = {other: proof_of(context, other) for other in plugged(context) if other != name}
        is_unique = node.power and node.power.kind in ("shelly", "tasmota")
        owner = next((key for key, one in proofs.items() if one and one.identity == reading.identity), None)
        if reading.error:
            return f"its plug does not answer: {reading.error}"
        if state and context.nodes.has_other_controller(state):
            return "it takes its orders from another sparkctl"
        if name == daemons_node(context) and not reading.has_timer:
            return "the daemon runs on it, and its plug has no timer that would switch it on again"
        if is_cycle and owner and is_unique:
            return f"the plug at that address was proven to feed {owner}"
        if is_cycle and proof and proof.identity != reading.identity:
            return (
                f"the plug at that address is not the one that was proven; run `sparkctl power test {name}`"
            )
        if condition and condition.updating and not force:
            way = (
                f"if it is safe, run `sparkctl power cycle {name} --force`" if is_cycle else "reboot it first"
            )
            return f"it is being upgraded ({condition.updating}), and a cut can ruin its firmware; {way}"
        if not is_cycle and not answers:
            return "it does not answer, so a test could prove nothing"
        if answers and (not reading.is_on or is_drawing_power(reading) is False):
            return (
                "it runs while its plug delivers no power, so that plug does not feed it; check cluster.yaml"
            )
        return None

    def start(
        self,
        node: Node,
        purpose: Purpose,
        reading: PlugReading,
        off_for: float,
        *,
        drain: bool = True,
        answers: bool = True,
    ) -> RunningOperation:
        context, name = self.context, node.name
        if other := self.cycling:
            raise Busy(f"the power of {other} is being cycled; wait for it with `sparkctl wait`")
        assert node.power is not None and reading.identity is not None
        is_automatic = purpose in (Purpose.FROZEN, Purpose.STUCK_CLOCK)
        cycle = Cycle(
            name,
            purpose,
            node.power.model_dump(mode="json"),
            setting_digest(node),
            reading.identity,
            off_for,
            context.store.get(f"boot:{name}"),
            context.store.clock.boot,
            feeds_the_daemon=name == daemons_node(context),
        )
        origin, headline = Origin.RECOVERY if is_automatic else Origin.USER, HEADLINES[purpose].format(name)
        stored = Operation(OperationKind.POWER, Options(drain=drain), origin=origin, headline=headline)
        # A silent node is claimed by nobody, so that a fallback or a `down` need not wait for it.
        stored.claim = self._claim(name) if answers else Claim()
        run = self.scheduler.submit_own_work(stored, lambda run: self._begin(run, cycle, answers))
        self._running = name, run
        return run

    def _claim(self, node: str) -> Claim:
        groups = [group for group in self.context.goals.wanted_groups() if node in group.nodes]
        names = dict.fromkeys(group.workload.name for group in groups)
        return Claim(tuple(dict.fromkeys([node, *nodes_of(groups)])), tuple(names))

    def resume(self) -> None:
        """Go on with a stored cycle that no operation carries out."""
        if (cycle := self.records.cycle) is None or (self._running and not self._running[1].finished):
            return
        stored = self.context.store.operations.get(cycle.operation) or Operation(OperationKind.POWER)
        stored.outcome = stored.exit = stored.error = stored.ended = None
        stored.claim = Claim()

        async def go_on(run: RunningOperation) -> None:
            run.record(EventKind.POWER, "going on with the power cycle that was interrupted", node=cycle.node)
            await self._carry_out(run, PowerCycle(run, cycle).go_on())

        self._running = cycle.node, self.scheduler.submit_own_work(stored, go_on)

    async def _begin(self, run: RunningOperation, cycle: Cycle, answers: bool) -> None:
        context, name = self.context, cycle.node
        shut_down = False
        if answers:
            await self._stop_ranks(run, name)
            shut_down = not cycle.feeds_the_daemon and bool(await context.nodes.ask_one(name, MayShutDown()))
        is_called_off = run.stored.automatic and (context.store.paused or (answers and not shut_down))
        if run.stored.cancel_requested or is_called_off:
            return run.end(Exit.REFUSED, f"{CANCELLED}, and its power was not cut", Outcome.CANCELLED)
        cycle = dataclasses.replace(cycle, operation=run.operation, since=context.now())
        with context.store.transaction():
            self.records.set_cycle(cycle)
            if run.stored.automatic:
                self.records.spend(name, context.now(), context.config.current.power.window)
        return await self._carry_out(run, PowerCycle(run, cycle).begin(shut_down=shut_down))

    async def _stop_ranks(self, run: RunningOperation, node: str) -> None:
        store = self.context.store
        await self.scheduler.occupy(run, run.stored.claim.nodes)
        for launch in (launch for launch in store.live_launches() if node in launch.nodes):
            # It is stopped through no fault of its own, so its next start costs nothing.
            store.set_budget(launch.group, dataclasses.replace(store.budget(launch.group), returning=True))
            await stop(run, launch, f"the power of {node} is to be cycled")
        # With its groups stopped, the other nodes are free for supervision again.
        run.busy_nodes = {node}
        run.stored.claim = Claim((node,))

    async def _carry_out(self, run: RunningOperation, work: Awaitable[None]) -> None:
        try:
            await work
        finally:
            run.leave_to_supervision()
        run.end(Exit.OK)
