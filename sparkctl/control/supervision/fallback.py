"""Watches for the moment to start a profile's fallback, and for the moment to end it."""

import asyncio
import dataclasses
from typing import NamedTuple

from sparkctl.address import is_loopback
from sparkctl.cluster.context import Context
from sparkctl.cluster.engine_client import EngineClient
from sparkctl.control.running_operation import RunningOperation
from sparkctl.plan.release import Group, Release
from sparkctl.policy import fallback as policy
from sparkctl.policy.health import fault_of
from sparkctl.store.records import FALLBACK, PROFILE, Cause, Launch, Outcome
from sparkctl.tasks import end

PROBE_TIMEOUT = 20.0
# Before a fallback that failed to start is tried again on the same nodes.
RETRY_FAILED_AFTER = 600.0
RETURNS = "fallback-returns"


class Move(NamedTuple):
    """To a fallback, or with no release back to the real profile."""

    release: Release | None = None
    replaces: tuple[str, ...] = ()
    cause: Cause | None = None


class FallbackWatch:
    def __init__(self, context: Context) -> None:
        self.context, self.store = context, context.store
        self._since: dict[str, tuple[bool, float]] = {}
        self._probes: dict[int, tuple[asyncio.Task[bool], float]] = {}
        self._attempt: tuple[Move, RunningOperation] | None = None
        self._tried: dict[tuple[str, ...], float] = {}

    async def close(self) -> None:
        await end(task for task, _ in self._probes.values())

    def note_attempt(self, move: Move, run: RunningOperation) -> None:
        self._attempt = move, run

    def look(self) -> Move | None:
        wanted, now = self.context.goals.wanted, self.context.now()
        for node in self.context.nodes:
            answers = node in self.context.nodes.states
            if node not in self._since or self._since[node][0] != answers:
                self._since[node] = answers, now
        if self._attempt and not self._count_attempt(*self._attempt):
            return None
        if PROFILE not in wanted.layers or self.context.activity.is_changing(PROFILE):
            return None
        if FALLBACK in wanted.layers and self._may_return():
            return Move()
        groups = (group for key in (PROFILE, FALLBACK) for group in wanted.groups_of(key))
        primaries = [group for group in groups if group.workload.settings.class_ == "primary"]
        troubled = [group for group in primaries if self._away(group) or self.store.budget(group.name).halted]
        return self._to_fallback(troubled) if troubled else None

    def _count_attempt(self, move: Move, run: RunningOperation) -> bool:
        """Return False while the attempt runs."""
        if run.finished:
            self._attempt, now = None, self.context.now()
            if move.release and run.stored.outcome is not Outcome.SUCCEEDED:
                self._tried[tuple(move.release.nodes)] = now + (
                    RETRY_FAILED_AFTER if run.stored.accepted else 0
                )
            elif not move.release and run.stored.accepted:
                self.store.put(RETURNS, [*policy.recent_returns(self.store.get(RETURNS) or (), now), now])
        return run.finished

    def _may_return(self) -> bool:
        wanted = self.context.goals.wanted
        layer = wanted.layers[FALLBACK]
        groups = [group for group in wanted.releases[PROFILE].groups() if group.name in layer.replaces]
        states = [self._since.get(node, (False, 0.0)) for group in groups for node in group.nodes]
        if not groups or not layer.cause or not all(answers for answers, _ in states):
            return not groups
        window = max(group.workload.settings.recovery.window for group in groups)
        steady_since = max(since for _, since in states)
        return policy.may_return(
            self.context.now(), layer.cause, steady_since, self.store.get(RETURNS) or (), window
        )

    def _away(self, group: Group) -> list[str]:
        states = ((node, *self._since[node]) for node in group.nodes if node in self._since)
        return [
            node
            for node, answers, since in states
            if not answers and self.context.now() - since >= policy.AWAY_FOR
        ]

    def _to_fallback(self, troubled: list[Group]) -> Move | None:
        wanted, now = self.context.goals.wanted, self.context.now()
        active, current = wanted.layers[PROFILE], wanted.layers.get(FALLBACK)
        usable = [
            release
            for release in self.store.releases.fallbacks(active.release)
            if all(node in self.context.nodes.states for node in release.nodes)
            and not (current and release.nodes.keys() == wanted.releases[FALLBACK].nodes.keys())
            and self._tried.get(tuple(release.nodes), 0) <= now
        ]
        causes = {group.name: cause for group in troubled if usable and (cause := self._cause(group))}
        if not causes:
            return None
        release = min(usable, key=lambda one: self._tried.get(tuple(one.nodes), 0))
        if current:
            return Move(release, current.replaces, current.cause)
        return Move(release, tuple(causes), next(iter(causes.values())))

    def _cause(self, group: Group) -> Cause | None:
        now, wanted = self.context.now(), self.context.goals.wanted
        if halted := self.store.budget(group.name).halted:
            # One that has never served has just failed an `up`, in front of the owner.
            has_served = group.name in self.store.releases.entry(wanted.layer(group).release).measured
            return Cause(f"{group.name} was given up on: {halted}", now, gave_up=True) if has_served else None
        launch = self.store.serving_by_group().get(group.name)
        seen = self.context.nodes.ranks_seen(self.context.nodes.states)
        if launch and not fault_of(launch, seen, None) and not self._is_silent(group, launch):
            return None
        return Cause(f"{' and '.join(self._away(group))} stayed away, and {group.name} does not answer", now)

    def _is_silent(self, group: Group, launch: Launch) -> bool:
        """Ask the model itself, since a node that only we cannot reach may serve on."""
        task, began = self._probes.get(launch.id, (None, 0.0))
        age = self.context.now() - began
        if task is None or (task.done() and age >= PROBE_TIMEOUT + policy.AWAY_FOR):
            self._probes = {number: one for number, one in self._probes.items() if not one[0].done()}
            self._probes[launch.id] = asyncio.create_task(self._answers(group, launch)), self.context.now()
            return False
        return task.done() and not task.result()

    async def _answers(self, group: Group, launch: Launch) -> bool:
        head, probe, reachable = launch.places[0], launch.probe, self.context.nodes.states
        if head.node in reachable:
            if not group.workload.answers_completions:
                return True
            server, engine = EngineClient(self.context, launch), group.workload.engine
            before = await server.load(engine)
            if (await server.completes(PROBE_TIMEOUT)).ok:
                return True
            after = await server.load(engine)
            return bool(before and after and before.progress != after.progress)
        if probe is None or is_loopback(probe.address) or not reachable:
            return False
        peer = dataclasses.replace(head, node=next(iter(reachable)))
        from_a_peer = dataclasses.replace(launch, places=(peer,), probe=dataclasses.replace(probe, key=None))
        return (await EngineClient(self.context, from_a_peer).request("/health")).status is not None
