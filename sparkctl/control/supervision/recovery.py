"""Handles one group that should be serving and is not: it asks the nodes, decides, and acts."""

import asyncio
import contextlib
import dataclasses
import sqlite3
from collections.abc import Awaitable, Callable, Sequence

from sparkctl.checks.input import Finding
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.launch import LaunchFailed, launch_group
from sparkctl.control.steps.memory_release import empty_pools
from sparkctl.control.steps.prepare import read_and_check
from sparkctl.control.steps.stop import still_occupied, stop
from sparkctl.errors import Exit
from sparkctl.event_kinds import EventKind
from sparkctl.plan.ranks import fabric_of
from sparkctl.plan.release import Group
from sparkctl.policy.causes import GUARD
from sparkctl.policy.health import fault_of
from sparkctl.policy.releases import rollback_target
from sparkctl.policy.supervision import Action, Decision, Situation, decide, spend
from sparkctl.policy.switch import rank_at
from sparkctl.store.records import FALLBACK, PROFILE, Claim, Launch, LaunchPhase, LayerKind, Outcome, kind_of
from sparkctl.store.wanted import TEMPORARY

# Checks whose failure only means slow, which is better than down.
ONLY_SLOW = ("gpu-clock", "driver-match")
# After a boot the second rail may get its address a little after the first.
WAIT_FOR_RAILS = 60.0
RollBack = Callable[[str, int], Awaitable[str | None]]
"""Tries to begin the rollback of a layer to a release, and returns why if its checks refuse it."""


class Recovery:
    def __init__(self, run: RunningOperation, group: Group, roll_back: RollBack) -> None:
        self.run, self.context, self.store = run, run.context, run.context.store
        self.group, self.roll_back = group, roll_back
        wanted = self.context.goals.wanted
        self.key, self.goal = wanted.layer_of[group.workload.name], wanted.layer(group)
        self.launch: Launch | None = None

    async def recover_if_needed(self, troubled_for: float) -> bool:
        """Act on the group. Return False if an attempt failed, so that the next one comes after a pause."""
        situation = await self._assess()
        decision = decide(situation)
        if decision.action in (Action.NOTHING, Action.WAIT):
            self._record(decision)
            return True
        if decision.action is Action.FOLLOW:
            assert self.launch is not None
            self._record(decision)
            return await self._follow(self.launch)
        if self.launch:
            self.launch.failure = situation.fault
            if await stop(self.run, self.launch, situation.fault):  # some rank is not seen gone
                return False
        if decision.action is Action.RECOVER:
            return await self._recover(decision, situation, troubled_for)
        if decision.action is Action.ROLL_BACK:
            # Not halted yet, so that a rollback that is cut short before it is stored is decided again.
            if self.context.activity.why_not_serving(self.group.name) != decision.sentence:
                self._record(decision)
            if why := await self.roll_back(self.key, situation.rollback_to or 0):
                self._give_up(
                    f"{decision.sentence}; that was refused, so it stays down: {' '.join(why.split())}"
                )
            return False
        self._give_up(decision.sentence)
        return True

    def _give_up(self, sentence: str) -> None:
        self._record(Decision(Action.GIVE_UP, sentence))
        self.context.goals.halt(self.group.name, sentence)

    async def _assess(self) -> Situation:
        context, group = self.context, self.group
        answers = await context.nodes.fetch_states(context.nodes.reachable(group.nodes))
        seen = context.nodes.ranks_seen(answers.replies)
        live = (one for one in self.store.live_launches() if one.phase is not LaunchPhase.STOPPING)
        launch = self.launch = next((one for one in live if one.group == group.name), None)
        last = launch or self.store.last_launch(group.name)
        if launch:
            fault = fault_of(launch, seen, context.activity.why_hung(launch.id))
            if fault and launch.phase is LaunchPhase.SERVING:
                fault = await context.incidents.first_cause(launch, seen, fault)
        else:
            fault = (last and last.failure and last.failure.partition("\n")[0]) or "it is not running"
        ranks = (rank_at(place, seen) for place in (launch.places if launch else ()))
        failed_by_guard = last is not None and last.signature == GUARD
        evicted = failed_by_guard or any(rank and rank.evicted for rank in ranks)
        return Situation(
            now=self.context.now(),
            recovery=group.workload.settings.recovery,
            budget=self.store.budget(group.name),
            fault=fault,
            starting=launch is not None and launch.phase is LaunchPhase.STARTING and not fault,
            unreachable=tuple(
                f"{node}, which another sparkctl has taken over" if node in answers.replies else node
                for node in group.nodes
                if node not in seen
            ),
            evicted_burst=evicted and group.workload.settings.class_ == "burst",
            paused=self.store.paused,
            rollback_to=self._rollback_target(),
        )

    def _rollback_target(self) -> int | None:
        """Find a release to roll back to. That helps only if this one is unproven, and the group differs there."""
        if kind_of(self.key) in TEMPORARY or self.store.releases.entry(self.goal.release).known_good:
            return None
        if (target := rollback_target(self.store.releases.entries(), self.goal.release)) is None:
            return None
        there = {(group.name, group.identity) for group in self.store.release(target.id).groups()}
        return None if (self.group.name, self.group.identity) in there else target.id

    def _record(self, decision: Decision) -> None:
        activity, name = self.context.activity, self.group.name
        if decision.action is Action.NOTHING:
            activity.forget_not_serving(name)
        elif activity.why_not_serving(name) != decision.sentence or decision.action is not Action.WAIT:
            activity.note_not_serving(name, decision.sentence)
            self.context.events.record(EventKind(decision.action.value), decision.sentence, workload=name)

    async def _recover(self, decision: Decision, situation: Situation, troubled_for: float) -> bool:
        if obstacle := await self._obstacle(troubled_for):
            self._record(Decision(Action.WAIT, f"{situation.fault}; waiting, because {obstacle}"))
            return False
        run, name = self.run, self.group.name
        spent = spend(situation.budget, situation.recovery, self.context.now())
        # It is stored as cut short, which stays true unless it gets to say otherwise.
        run.stored.headline, run.stored.began = f"recover {name}", self.store.clock.wall()
        run.stored.claim = Claim(self.group.nodes)
        run.end(Exit.FAILED, "it has not finished", Outcome.CANCELLED)
        with self.store.transaction():
            self.store.set_budget(name, spent)
            self.store.save(run.stored)
        self._record(decision)
        try:
            failure = await self._launch(None)
        except asyncio.CancelledError:  # an operation needs the nodes, which is no fault of the group's
            with contextlib.suppress(sqlite3.Error):
                if self.store.budget(name) == spent:
                    self.store.set_budget(name, situation.budget)
            raise
        run.end(Exit.FAILED if failure else Exit.OK, failure)
        self.store.save(run.stored)
        return failure is None

    async def _follow(self, launch: Launch) -> bool:
        self.run.stored.id = launch.operation
        return await self._launch(launch) is None

    async def _obstacle(self, troubled_for: float) -> str | None:
        """Return why a launch must wait. What only makes it slow is noted for the launch to report."""
        group, slow = self.group, self.run.known_problems
        if await still_occupied(self.context, set(group.nodes)):
            return "an earlier rank may still be running"
        facts, failures = await read_and_check(self.context, group, self.goal.skip, unloading=True)
        if any(finding.check == "memory" for finding in failures) and await empty_pools(self.run, facts):
            facts, failures = await read_and_check(self.context, group, self.goal.skip, unloading=True)
        if any(finding.check == "memory" for finding in failures) and (
            names := await self._make_room(failures)
        ):
            return f"{', '.join(names)} has to make room for it"
        if blocking := [finding for finding in failures if finding.check not in ONLY_SLOW]:
            return f"the {blocking[0].check} check fails on {blocking[0].node}: {blocking[0].message}"
        # A stuck clock is read again after the start.
        slow += [f"{finding.node}: {finding.message}" for finding in failures if finding.check != "gpu-clock"]
        earlier = (one for one in self.store.launches() if one.identity == group.workload.identity)
        had = max((one.rails or 0 for one in earlier), default=0)
        if len(group.ranks) > 1 and (has := fabric_of(group.workload, facts).rails_per_peer) < had:
            if troubled_for < min(WAIT_FOR_RAILS, group.workload.settings.timeouts.stall):
                return f"only {has} of its {had} rails are up yet"
            slow.append(f"it has {has} of the {had} rails that it had before")
        return None

    async def _make_room(self, failures: Sequence[Finding]) -> list[str]:
        """Displace the added profiles on the nodes that are short of memory, if that would be enough."""
        wanted, short = self.context.goals.wanted, {one.node for one in failures if one.check == "memory"}
        groups = (group for key in wanted.keys(LayerKind.ADDED) for group in wanted.groups_of(key))
        added = [group for group in groups if short.intersection(group.nodes)]
        if not added or self.key not in (PROFILE, FALLBACK):
            return []
        _, failures = await read_and_check(
            self.context, self.group, self.goal.skip, unloading=True, without=added
        )
        layer, names = self.store.layers.get(self.key), [group.name for group in added]
        is_enough = all(finding.check in ONLY_SLOW for finding in failures)
        if not (layer and is_enough) or any(
            self.context.activity.operation_on(one.workload.name) for one in added
        ):
            return []
        self.context.goals.want({self.key: dataclasses.replace(layer, displaces=(*layer.displaces, *names))})
        return names

    async def _launch(self, found: Launch | None) -> str | None:
        """Return why it failed, if it did."""
        try:
            with self.context.activity.recovering(self.group.name):
                await launch_group(self.run, self.goal.release, self.group, found)
        except LaunchFailed as failure:
            return str(failure)
        self.context.activity.forget_not_serving(self.group.name)
        self.context.events.record(EventKind.RECOVERED, "serving again", workload=self.group.name)
        return None
