"""One power cycle, from the stop of a node's ranks to its return.

Each stage is stored before it begins, and a later daemon goes on from there. So no node is left without power.
"""

import asyncio
import contextlib
import dataclasses
import sqlite3
from collections.abc import Awaitable, Callable
from typing import Any

from sparkctl.cluster.facts import FactsQuery, gather
from sparkctl.cluster.plugs import plug_of, plugged, read_plug
from sparkctl.config.power import NodePlug
from sparkctl.control.power.neighbours import check_sight, read_condition, sights, whereabouts
from sparkctl.control.running_operation import RunningOperation
from sparkctl.errors import ConfigError, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.node.power import plugs
from sparkctl.node.power.decision import BOOT_TAKES, is_drawing_power
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.power import Cycle, PowerRecords, Proof, Purpose, Stage
from sparkctl.tasks import poll, together
from sparkctl.units import show_time
from sparkctl.wire.power import Plug, PlugReading, PrepareForCut, Sight
from sparkctl.wire.system import Inspect

SHUTDOWN_TAKES = 180.0
# Without a meter: from the end of sshd to the end of the shutdown.
UNMOUNTING_TAKES = 60.0
SHUT_DOWN_WATTS = 15.0
SYNC_DEADLINE = 90.0
SWITCHING_TAKES = 15.0
LATE_ORDER_WITHIN = 60.0
# Another node that falls silent this soon after a cut was on that plug.
SAME_MOMENT = 30.0
# The plug's own timer goes first.
TIMER_IS_LATE_AFTER = 2.0
RETRY_AFTER = 5.0
PLUG_RETURNS_WITHIN = 600.0
BY_HAND = "press its power button"


class PowerCycle:
    def __init__(self, run: RunningOperation, cycle: Cycle) -> None:
        self.run, self.context, self.cycle, self.node = run, run.context, cycle, cycle.node
        self.records, self.setting = PowerRecords(run.context.store), NodePlug.model_validate(cycle.plug)
        self._has_timer = self._saw_it_all = False
        self._bystanders: set[str] = set()

    async def begin(self, *, shut_down: bool) -> None:
        """Whoever calls this has stored the cycle."""
        if self.cycle.purpose is not Purpose.FROZEN and self.context.nodes.is_reachable(self.node):
            await self._prepare(shut_down)
        self._saw_it_all = True
        await self._run(self._cut)

    async def go_on(self) -> None:
        """Take over a cycle that an earlier daemon left, or that a full disk broke off."""
        cycle = self.cycle
        if cycle.controller_boot != self.context.store.clock.boot and not cycle.feeds_the_daemon:
            self._withdraw_proof("the daemon's own machine restarted during the cut")
        await self._run(self._find_out_about_the_cut)

    async def _run(self, cut: Callable[[], Awaitable[None]]) -> None:
        try:
            if self.cycle.stage is Stage.SHUTTING_DOWN:
                await self._wait_for_the_shutdown()
                cut = self._cut
            if self.cycle.stage is Stage.CUTTING:
                await cut()
            if self.cycle.stage is Stage.OFF:
                await self._keep_off()
            await self._wait_for_the_boot()
            await self._judge()
        except SparkctlError as error:
            self.records.set_cycle(None)
            self.context.events.record(EventKind.POWER_FAILED, str(error), node=self.node)
            raise
        self.records.set_cycle(None)

    def _enter(self, stage: Stage, since: float | None = None, **changes: Any) -> None:
        self.cycle = dataclasses.replace(
            self.cycle, stage=stage, since=since or self.context.now(), **changes
        )
        # Nothing is done that was not stored first, but a full disk must not keep the power from coming back.
        with contextlib.suppress(*[sqlite3.Error] * (stage in (Stage.OFF, Stage.BOOTING))):
            self.records.set_cycle(self.cycle)

    @property
    def _elapsed(self) -> float:
        return self.context.now() - self.cycle.since

    def _say(self, message: str, kind: EventKind = EventKind.POWER) -> None:
        self.run.record(kind, message, node=self.node)

    async def _prepare(self, shut_down: bool) -> None:
        if shut_down:
            self._enter(Stage.SHUTTING_DOWN, was_shut_down=True, watts=await self._all_watts())
            self._say("shutting it down")
        else:
            self._say("it cannot be shut down first, so its disks are only flushed")
        # The reply may be lost with the node.
        with contextlib.suppress(Unreachable, AgentError):
            await self.context.nodes[self.node].ask(PrepareForCut(shut_down), SYNC_DEADLINE)

    async def _all_watts(self) -> dict[str, float]:
        nodes = plugged(self.context)
        readings = zip(nodes, await together(read_plug(node.power) for node in nodes.values()), strict=True)
        return {name: one.watts for name, one in readings if one.watts is not None}

    async def _boot_id(self) -> str | None:
        """Return None if the node does not answer."""
        state = (await self.context.nodes.fetch_states([self.node])).replies.get(self.node)
        return (state.boot_id or "") if state else None

    async def _wait_for_the_shutdown(self) -> None:
        """See the node go silent and its plug's watts fall. If another plug's fall, it is fed by that one."""
        before, silent_at = self.cycle.watts, None
        has_meter = self.node in before
        async for waited in poll(SHUTDOWN_TAKES, slowest=2.0):
            if (boot := await self._boot_id()) not in (None, self.cycle.boot_id):
                raise SparkctlError(f"{self.node} started again by itself, so its power was not cut")
            silent_at = None if boot is not None else waited if silent_at is None else silent_at
            if silent_at is None:
                continue
            now = await self._all_watts()
            fallen = [
                name for name in before.keys() & now if now[name] < min(before[name] / 2, SHUT_DOWN_WATTS)
            ]
            if self.node in fallen:
                return self._enter(Stage.CUTTING)
            if fallen:
                self._withdraw_proof(
                    f"the load fell on the plug of {fallen[0]}, and not on its own, when it shut down"
                )
                raise SparkctlError(
                    f"{self.node} seems to be on the plug that cluster.yaml gives {fallen[0]}, so nothing was cut; "
                    f"it is shut down: {BY_HAND}, and correct the plugs in cluster.yaml"
                )
            if not has_meter and waited - silent_at >= min(UNMOUNTING_TAKES, self.cycle.off_for):
                break
        if silent_at is None or await self._is_seen():
            raise SparkctlError(f"{self.node} did not shut down, so its power was not cut")
        if has_meter and self.cycle.purpose is Purpose.TEST:
            raise SparkctlError(
                f"{self.node} has shut down, and the plug's load did not fall, so it feeds something else and "
                f"nothing was cut; {BY_HAND}, and check which plug it is on"
            )
        return self._enter(Stage.CUTTING)

    async def _is_seen(self) -> bool:
        where = whereabouts(self.context, self.node)
        return Sight.ANSWERS in (await sights(self.context, self.node, where, self.context.nodes)).values()

    async def _wait_for_the_plug(self) -> PlugReading:
        """Ask the plug until it answers. Only the plug can start a node that is shut down, so one miss is no end."""
        async for _ in poll(PLUG_RETURNS_WITHIN, slowest=RETRY_AFTER):
            reading = await read_plug(self.setting)
            if await self._boot_id() is not None or is_drawing_power(reading):
                raise SparkctlError(f"{self.node} seems to have started again, so its power was not cut")
            if not reading.error:
                break
        return reading

    async def _cut(self) -> None:
        cycle, reading = self.cycle, await read_plug(self.setting)
        if reading.error and cycle.was_shut_down:
            reading = await self._wait_for_the_plug()
        stays = f"; it is shut down, so {BY_HAND}" if cycle.was_shut_down else ""
        if reading.error or reading.identity != cycle.identity:
            why = reading.error or "another plug answers at its address"
            raise SparkctlError(f"cannot cut the power of {self.node}: {why}{stays}")
        if cycle.feeds_the_daemon and not reading.has_timer:
            raise SparkctlError(f"cannot cut the power of {self.node}: its plug has no timer")
        if cycle.purpose is Purpose.FROZEN and (
            self.context.store.paused or not reading.is_on or self.node in self.context.nodes.answering()
        ):
            raise SparkctlError(f"the cut of {self.node} was called off at the last moment")
        self._has_timer = reading.has_timer
        self._bystanders = set(self.context.nodes.answering()) - {self.node}
        self._enter(Stage.CUTTING)
        self._say(f"switching its plug off for {show_time(round(cycle.off_for))}")
        problem = await self._order(lambda plug: plugs.cut(plug, cycle.off_for, by_timer=reading.has_timer))
        # An order that is carried out late, with no timer behind it, would leave the node off.
        async for _ in poll(min(SWITCHING_TAKES, cycle.off_for) if reading.has_timer else LATE_ORDER_WITHIN):
            if not (reading := await read_plug(self.setting)).error and not reading.is_on:
                return self._note_off()
        await self._switch_on()
        why = problem or reading.error or "it is still on"
        raise SparkctlError(f"the plug of {self.node} was not seen to switch off: {why}{stays}")

    def _note_off(self) -> None:
        self._enter(Stage.OFF, since=self.cycle.since)
        with contextlib.suppress(sqlite3.Error):
            self.records.change(self.node, last_cut=self.context.store.clock.to_wall(self.cycle.since))

    async def _find_out_about_the_cut(self) -> None:
        """Find out whether the last daemon cut the power before it ended. A booting node must not be cut again."""
        cycle = self.cycle
        while (reading := await read_plug(self.setting)).error and await self._boot_id() is None:
            self._complain(reading.error)
            await asyncio.sleep(RETRY_AFTER)
        self._complain(None)
        # The order may have outlived the daemon that gave it.
        while reading.is_on and self._elapsed < min(LATE_ORDER_WITHIN, cycle.off_for / 2):
            await asyncio.sleep(1.0)
            reading = await read_plug(self.setting)
        boot = await self._boot_id()
        if not reading.error and not reading.is_on:
            self._note_off()
        elif boot == cycle.boot_id or (boot is None and self._elapsed < cycle.off_for):
            if boot is not None or not cycle.was_shut_down:
                raise SparkctlError(f"the daemon ended before it had cut the power of {self.node}")
            await self._cut()
        elif boot is None and cycle.was_shut_down and await self._stays_off():
            await self._cut()
        else:
            if cycle.feeds_the_daemon:
                self._note_off()
            self._enter(Stage.BOOTING)

    async def _stays_off(self) -> bool:
        async for _ in poll(self.cycle.off_for + BOOT_TAKES - self._elapsed, slowest=5.0):
            if await self._boot_id() is not None:
                return False
        return not is_drawing_power(await read_plug(self.setting)) and not await self._is_seen()

    async def _keep_off(self) -> None:
        until = self.cycle.off_for + TIMER_IS_LATE_AFTER * self._has_timer
        problem = None
        while not problem and self._elapsed < until:
            await asyncio.sleep(min(1.0, until - self._elapsed))
            problem = await self._sign_of_a_wrong_plug()
        await self._switch_on()
        if problem:
            self._withdraw_proof(problem)
            raise SparkctlError(
                f"the plug that cluster.yaml gives {self.node} was switched on again at once, because {problem}; "
                f"correct the plugs in cluster.yaml{f', {BY_HAND}' * self.cycle.was_shut_down}, "
                f"and run `sparkctl power test {self.node}`"
            )
        self._enter(Stage.BOOTING)

    async def _sign_of_a_wrong_plug(self) -> str | None:
        watched = self._bystanders if self._elapsed < SAME_MOMENT else set()
        answers = await self.context.nodes.fetch_states(
            {*watched, *self.context.nodes.reachable([self.node])}
        )
        if lost := sorted(watched & answers.failures.keys()):
            return f"{lost[0]} fell silent when it was switched off"
        if self.node in answers.replies and self._elapsed > min(SWITCHING_TAKES, self.cycle.off_for / 2):
            reading = await read_plug(self.setting)
            if not reading.error and not reading.is_on:
                return f"{self.node} answers while it is off"
        return None

    async def _switch_on(self) -> None:
        """Return only when the plug is seen on, or the node answers from a new boot."""
        while True:
            reading = await read_plug(self.setting)
            problem = reading.error or (
                None if reading.identity == self.cycle.identity else "another plug has its address"
            )
            if not problem and not reading.is_on:
                problem = await self._order(plugs.switch_on)
                reading = await read_plug(self.setting)
            if (not problem and reading.is_on) or await self._boot_id() not in (None, self.cycle.boot_id):
                return self._complain(None)
            self._complain(problem)
            await asyncio.sleep(RETRY_AFTER if problem else 1.0)

    async def _order(self, order: Callable[[Plug], None]) -> str | None:
        try:
            await asyncio.to_thread(order, plug_of(self.setting))
        except (plugs.PlugError, ConfigError) as error:
            return str(error)
        return None

    def _complain(self, problem: str | None) -> None:
        text = problem and f"the plug of {self.node} may be off, and sparkctl keeps trying it: {problem}"
        if text and not self.context.problems.get("plug"):
            self._say(f"{text}; switch it on by hand", EventKind.POWER_FAILED)
        self.context.problems.set("plug", text)

    async def _wait_for_the_boot(self) -> None:
        self._say("its plug is on; waiting for it to boot")
        async for _ in poll(max(RETRY_AFTER, BOOT_TAKES - self._elapsed), slowest=2.0):
            if (boot := await self._boot_id()) not in (None, self.cycle.boot_id):
                return
            if boot is not None:
                self._withdraw_proof(problem := f"{self.node} did not restart when its plug was cycled")
                raise SparkctlError(f"{problem}, so that plug does not feed it; check cluster.yaml")
        if (link := self.records.witness) and link.node == self.node and self._saw_it_all:
            self.records.set_witness(dataclasses.replace(link, could_cut=False))
        if self.cycle.purpose is Purpose.TEST:
            self._withdraw_proof("it did not boot by itself")
        raise SparkctlError(
            f"{self.node} has not answered within {show_time(BOOT_TAKES)} of getting its power back; {BY_HAND}, and "
            "in its UEFI set Advanced > Power On Behavior > After Power Loss Behavior to Auto Boot"
        )

    async def _judge(self) -> None:
        cycle, context = self.cycle, self.context
        back = f"it is back, after {show_time(round(cycle.off_for))} without power"
        if cycle.purpose is Purpose.TEST:
            await self._prove()
            back += "; its plug is proven"
        elif cycle.purpose is not Purpose.FROZEN:
            query = FactsQuery(inspect={self.node: Inspect(open_context=True)})
            facts = (await gather(context, [self.node], query)).replies.get(self.node)
            clock = judge_clock(
                facts.gpu.samples if facts else (), context.nodes[self.node].node.clock_cap_mhz
            )
            if clock.level == "fail":
                raise SparkctlError(
                    f"{back}, and {clock.message}; some units need five minutes, as in "
                    f"`sparkctl power cycle {self.node} --off-for 5m`, or the power supply unplugged from the Spark"
                )
            back += f"; GPU clock: {clock.message}"
        self._say(back, EventKind.POWER_BACK)

    async def _prove(self) -> None:
        cycle, condition = self.cycle, None
        async for _ in poll(SHUTDOWN_TAKES):
            if condition := await read_condition(self.context, self.node):
                break
        # The daemon's own Spark shows by the time of its boot that the plug's timer started it.
        began = self.run.stored.began
        booted_in_time = condition and cycle.off_for <= (condition.booted or 0) + 1 - began
        if not condition or not (self._saw_it_all or (cycle.feeds_the_daemon and booted_in_time)):
            raise SparkctlError(
                f"{self.node} is back, but the daemon did not see the whole test; "
                f"run `sparkctl power test {self.node}` again"
            )
        proof = Proof(cycle.setting, cycle.identity, self.context.store.clock.wall())
        self.records.change(self.node, proof=proof)
        await check_sight(self.context, self.node)

    def _withdraw_proof(self, why: str) -> None:
        if self.records.of(self.node).proof:
            self.records.change(self.node, proof=None)
            self._say(f"its plug is no longer proven, because {why}", EventKind.WARNING)
