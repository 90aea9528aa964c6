"""Watches the nodes that have a plug, gathers the evidence for `decide`, and starts the cycles that it allows."""

import asyncio
import contextlib
import dataclasses
from dataclasses import dataclass, field

from sparkctl.cluster.plugs import cuts_ago, daemons_node, plugged, proof_of, read_plug
from sparkctl.config.cluster import Node
from sparkctl.control.context import ControlContext
from sparkctl.control.operations.claims import Busy
from sparkctl.control.power import witness
from sparkctl.control.power.neighbours import check_sight, read_condition, sights, whereabouts
from sparkctl.control.power.operations import PowerOperations
from sparkctl.control.steps.post_start import read_clocks_again
from sparkctl.control.supervision.fallback import still_answers
from sparkctl.event_kinds import EventKind
from sparkctl.node.power.decision import UNWATCHED_AFTER, Case, Frozen, Stirrings, StuckClock, Verdict, decide
from sparkctl.store.power import PowerRecords, Purpose
from sparkctl.tasks import together
from sparkctl.units import show_time
from sparkctl.wire.power import MayShutDown, PlugReading, Sight

CHECK_SIGHT_EVERY = 3600.0
# A round that comes this late means that the daemon stood still, as in a laptop's sleep.
STOOD_STILL_AFTER = 180.0
STORE_WATCHED_EVERY = 60.0
NOT_ASKED = PlugReading(error="it has not been asked")


@dataclass
class Watched:
    silent_since: float | None = None
    was_watched: bool = True
    stirrings: Stirrings = field(default_factory=Stirrings)
    sight_checked: tuple[object, float] | None = None
    is_warned: bool = False
    held: str | None = None
    """Why it is not cut, although the time has come."""


class PowerWatch:
    def __init__(self, context: ControlContext, operations: PowerOperations) -> None:
        self.context, self.operations, self.records = context, operations, PowerRecords(context.store)
        self.nodes: dict[str, Watched] = {}

    async def run_forever(self) -> None:
        context, self.nodes = self.context, {}
        while True:
            began = context.now()
            try:
                self.operations.resume()
                nodes = plugged(context)
                self.nodes = {name: self.nodes.get(name) or Watched() for name in nodes}
                await together(map(self._look, nodes.values()))
            except Exception as error:  # a full disk under the store must not end the watch
                context.problems.report_error("cannot watch the plugs", error)
            await asyncio.sleep(context.config.current.power.rules.interval)
            if context.now() - began > STOOD_STILL_AFTER:
                self.nodes = {}

    async def _look(self, node: Node) -> None:
        context, watched = self.context, self.nodes[node.name]
        began = context.now()
        if self.operations.cycling == node.name:
            self.nodes[node.name] = Watched()
            self._note_watched(node.name)
        elif await read_condition(context, node.name):
            watched.silent_since = None
            self._note_watched(node.name)
            await self._check_sight(node.name, watched)
            await self._consider(node, watched, await self._stuck_clock(node.name), began)
        else:
            await self._consider(node, watched, await self._silence(node.name, watched, began), began)

    def _note_watched(self, name: str) -> None:
        if (now := self.context.now()) - self.records.of(name).watched >= STORE_WATCHED_EVERY:
            self.records.change(name, watched=now)

    async def _check_sight(self, name: str, watched: Watched) -> None:
        context = self.context
        what, checked = (whereabouts(context, name).fabric, set(context.nodes.states)), watched.sight_checked
        wait = (
            CHECK_SIGHT_EVERY
            if self.records.of(name).seen_by
            else 4 * context.config.current.power.rules.interval
        )
        is_due = not checked or checked[0] != what or context.now() - checked[1] >= wait
        if is_due and await check_sight(context, name):
            watched.sight_checked = what, context.now()

    async def _silence(self, name: str, watched: Watched, began: float) -> Frozen | None:
        context, record = self.context, self.records.of(name)
        if watched.silent_since is None:
            watched.silent_since, watched.was_watched = began, began - record.watched < UNWATCHED_AFTER
            watched.stirrings = Stirrings()
        found = await sights(context, name, whereabouts(context, name), context.nodes)
        life = "it refuses the login" if context.nodes[name].refuses_login else None
        if context.now() - watched.silent_since >= context.config.current.power.after:
            life = life or await self._serving_group(name)
        if context.nodes.is_reachable(name) and (await context.nodes.fetch_states([name])).replies:
            life = "it answers the daemon"
        if life or any(sight in (Sight.ANSWERS, Sight.REFUSES) for sight in found.values()):
            watched.silent_since = None
            return None
        if watched.was_watched:
            self._note_watched(name)
        return Frozen(
            context.now() - watched.silent_since,
            tuple(sight for peer, sight in found.items() if peer in record.seen_by),
            was_watched=watched.was_watched,
            is_needed=witness.is_needed(context, name),
        )

    async def _serving_group(self, name: str) -> str | None:
        """Find a model on the node that still makes tokens, which proves that the node is alive."""
        serving, timeout = (
            self.context.store.serving_by_group(),
            2 * self.context.config.current.power.rules.patience,
        )
        for group in self.context.goals.wanted_groups():
            launch = serving.get(group.name)
            is_led_elsewhere = name in group.nodes[1:] and group.nodes[0] in self.context.nodes.states
            is_a_model = launch and is_led_elsewhere and group.workload.answers_completions
            if launch and is_a_model and await still_answers(self.context, group, launch, timeout):
                return f"{group.name} still answers"
        return None

    async def _stuck_clock(self, name: str) -> StuckClock | None:
        context = self.context
        if not context.config.current.power.cure_stuck_clock or not self._is_stuck(name):
            return None
        if self._idle_for(name) < context.config.current.power.after:
            return None
        for launch in (launch for launch in context.store.serving() if name in launch.nodes):
            await read_clocks_again(context, context.events, launch)
        can_shut_down = bool(await context.nodes.ask_one(name, MayShutDown()))
        return StuckClock(self._idle_for(name), can_shut_down) if self._is_stuck(name) else None

    def _is_stuck(self, name: str) -> bool:
        lines = (line for launch in self.context.store.serving() for line in launch.stuck_clocks)
        return any(line.startswith(f"{name}: ") for line in lines)

    def _idle_for(self, name: str) -> float:
        """Return for how long everything on the node has been seen to be idle."""
        context = self.context
        if any(name in one.stored.claim.nodes for one in context.activity.unfinished):
            return 0.0
        here = (launch for launch in context.store.live_launches() if name in launch.nodes)
        return min(
            (one.idle if (one := context.activity.liveness(own.id)) else 0.0 for own in here), default=0.0
        )

    async def _consider(
        self, node: Node, watched: Watched, fault: Frozen | StuckClock | None, began: float
    ) -> None:
        reading = await read_plug(node.power) if fault else NOT_ASKED
        # Nothing is awaited from here to the start of the cycle, so the decision is made on what holds now.
        now, events = self.context.now(), self.context.events
        if plugged(self.context).get(node.name) != node or now - began > STOOD_STILL_AFTER:
            return
        if isinstance(fault, Frozen):
            fault = dataclasses.replace(fault, stirred_ago=watched.stirrings.note(now, reading, fault.sights))
        if fault is None or (verdict := self._decide(node.name, fault, reading)).is_early:
            self._call_off(node.name, watched)
            watched.held = None
            return
        if verdict.off_for is None:
            self._call_off(node.name, watched)
            if verdict.reason != watched.held:
                what = "it is silent" if isinstance(fault, Frozen) else "its clock is stuck"
                message = f"{what}, and its power is not cut, because {verdict.reason}"
                events.record_once(EventKind.POWER_HELD, message, node=node.name)
            watched.held = verdict.reason
        elif not watched.is_warned:
            watched.is_warned, watched.held = True, None
            message = f"its power is about to be cut for {show_time(round(verdict.off_for))}, because {verdict.reason}"
            events.record(EventKind.POWER_CUT, message, node=node.name)
        else:
            is_frozen = isinstance(fault, Frozen)
            purpose = Purpose.FROZEN if is_frozen else Purpose.STUCK_CLOCK
            with contextlib.suppress(Busy):
                self.operations.start(node, purpose, reading, verdict.off_for, answers=not is_frozen)
                self.nodes[node.name] = Watched()

    def _call_off(self, name: str, watched: Watched) -> None:
        if watched.is_warned:
            watched.is_warned = False
            self.context.events.record(EventKind.POWER_SPARED, "the cut was called off", node=name)

    def _decide(self, name: str, fault: Frozen | StuckClock, reading: PlugReading) -> Verdict:
        context, condition = self.context, self.records.of(name).condition
        proof = proof_of(context, name)
        if isinstance(fault, Frozen) and name in context.nodes.states and context.nodes.is_reachable(name):
            fault = dataclasses.replace(fault, life="it answers the daemon")
        warned = (other for other, one in self.nodes.items() if one.is_warned and other != name)
        case = Case(
            name,
            fault,
            context.config.current.power.rules,
            reading,
            proof.identity if proof else None,
            paused=context.store.paused,
            updating=condition.updating if condition else None,
            other_cycle=self.operations.cycling or next(warned, None),
            feeds_the_cutter=name == daemons_node(context),
            is_anothers=self.records.of(name).is_anothers,
            cuts_ago=cuts_ago(context, name),
            turn=witness.daemons_turn(context, name),
        )
        return decide(case)
