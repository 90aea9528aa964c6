"""Watches for the moment to start a profile's fallback, and for the moment to end it."""

import asyncio
import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from sparkctl.address import is_loopback
from sparkctl.cluster.context import Context
from sparkctl.cluster.engine_client import EngineClient
from sparkctl.cluster.lease import why_it_ends
from sparkctl.control.proposal import UNSTORED
from sparkctl.control.running_operation import RunningOperation
from sparkctl.plan.release import Group, Release, nodes_of
from sparkctl.policy import fallback as policy
from sparkctl.policy.health import fault_of
from sparkctl.store.records import FALLBACK, PROFILE, Cause, Launch, Layer, Outcome
from sparkctl.tasks import end

PROBE_TIMEOUT = 20.0
# Before a fallback that failed to start is tried again on the same nodes.
RETRY_FAILED_AFTER = 600.0
RETURNS = "fallback-returns"


class Move(NamedTuple):
    """To a fallback, or with no release back to the real profile."""

    release: Release | None = None
    layer: Layer | None = None
    ends_lease: bool = False
    """The profile that the lease goes back to cannot start, so its fallback does."""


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
        if current := wanted.layers.get(FALLBACK):
            if self._may_return():
                return Move()
            groups = wanted.groups_of(FALLBACK)
            return (
                self._place(current, wanted.layers[PROFILE], avoid=nodes_of(groups))
                if self._causes(groups)
                else None
            )
        active, groups = wanted.layers[PROFILE], wanted.groups_of(PROFILE)
        if (back_to := active.lease and active.lease.back_to) and why_it_ends(self.context, PROFILE):
            active, groups = Layer.of(back_to), list(filter(self._away, self.context.goals.groups(back_to)))
        if not (causes := self._causes(groups, active.release)):
            return None
        return self._place(Layer(UNSTORED, replaces=tuple(causes), cause=next(iter(causes.values()))), active)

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
        layer, groups = wanted.layers[FALLBACK], wanted.replaced
        states = [self._since.get(node, (False, 0.0)) for group in groups for node in group.nodes]
        if not groups or not layer.cause or not all(answers for answers, _ in states):
            return not groups
        if self.context.goals.wanted_after({FALLBACK: None}).displaced.keys() & set(layer.replaces):
            return False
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

    def _causes(self, groups: list[Group], release: int | None = None) -> dict[str, Cause]:
        primaries = (group for group in groups if group.workload.settings.class_ == "primary")
        troubled = [group for group in primaries if self._away(group) or self.store.budget(group.name).halted]
        if troubled and release and not self.store.releases.fallbacks(release):
            return {}
        return {group.name: cause for group in troubled if (cause := self._cause(group))}

    def _place(self, layer: Layer, active: Layer, avoid: Collection[str] = ()) -> Move | None:
        """Choose the nodes for the fallback: where it can run, stops no model, and shares with the fewest."""
        goals, now, choices = self.context.goals, self.context.now(), []
        own_nodes = nodes_of(one for one in goals.groups(active) if one.name in layer.replaces)
        for release in self.store.releases.fallbacks(active.release):
            nodes, after = (
                set(release.nodes),
                goals.wanted_after({PROFILE: active, FALLBACK: layer}, {FALLBACK: release}),
            )
            tried = self._tried.get(tuple(release.nodes), 0)
            if tried > now or nodes == set(avoid) or not nodes <= self.context.nodes.states.keys():
                continue
            pushed = [
                group
                for group, by in after.displaced.values()
                if by == FALLBACK and group.name not in layer.replaces
            ]
            has_no_place = any(
                after.layer_of[group.workload.name] == FALLBACK for group, _ in after.displaced.values()
            )
            if not has_no_place and not any(one.workload.settings.class_ == "primary" for one in pushed):
                beside = sum(
                    1 for one in after.groups if nodes & set(one.nodes) and one.workload.answers_completions
                )
                choices.append(((tried, beside, not nodes <= set(own_nodes)), release))
        ends_lease = active.lease is None and self.store.layers[PROFILE].lease is not None
        return Move(min(choices, key=lambda choice: choice[0])[1], layer, ends_lease) if choices else None

    def _cause(self, group: Group) -> Cause | None:
        now, wanted = self.context.now(), self.context.goals.wanted
        if group in wanted.groups and (halted := self.store.budget(group.name).halted):
            # One that has never served has just failed an `up`, in front of the owner.
            has_served = group.name in self.store.releases.entry(wanted.layer(group).release).measured
            return (
                Cause(f"sparkctl gave up on {group.name}: {halted}", now, gave_up=True)
                if has_served
                else None
            )
        launch = self.store.serving_by_group().get(group.name)
        seen = self.context.nodes.ranks_seen(self.context.nodes.states)
        if (
            launch
            and launch.identity == group.identity
            and not fault_of(launch, seen, None)
            and not self._is_silent(group, launch)
        ):
            return None
        return Cause(
            f"{' and '.join(self._away(group))} stayed unreachable, and {group.name} does not answer", now
        )

    def _is_silent(self, group: Group, launch: Launch) -> bool:
        """Ask the model itself, since a node that only we cannot reach may serve on."""
        task, began = self._probes.get(launch.id, (None, 0.0))
        age = self.context.now() - began
        if task is None or (task.done() and age >= PROBE_TIMEOUT + policy.AWAY_FOR):
            self._probes = {number: one for number, one in self._probes.items() if not one[0].done()}
            self._probes[launch.id] = (
                asyncio.create_task(still_answers(self.context, group, launch)),
                self.context.now(),
            )
            return False
        return task.done() and not task.result()


async def still_answers(
    context: Context, group: Group, launch: Launch, timeout: float = PROBE_TIMEOUT
) -> bool:
    head, probe, reachable = launch.places[0], launch.probe, context.nodes.states
    if head.node in reachable:
        if not group.workload.answers_completions:
            return True
        server, engine = EngineClient(context, launch), group.workload.engine
        before = await server.load(engine)
        if (await server.completes(timeout)).ok:
            return True
        after = await server.load(engine)
        return bool(before and after and before.progress != after.progress)
    if probe is None or is_loopback(probe.address) or not reachable:
        return False
    peer = dataclasses.replace(head, node=next(iter(reachable)))
    from_a_peer = dataclasses.replace(launch, places=(peer,), probe=dataclasses.replace(probe, key=None))
    return (await EngineClient(context, from_a_peer).request("/health")).status is not None
