"""Gathers what the checks need beside a node's facts: pings, trials, and earlier facts from the store."""

import asyncio
import dataclasses
from collections.abc import Collection

from sparkctl.checks.input import CheckInput, KnownGood
from sparkctl.checks.rails import hops_of
from sparkctl.cluster.context import Context
from sparkctl.control.steps.tcp import last_tcp_attempts, try_tcp
from sparkctl.control.steps.trials import try_builds
from sparkctl.plan.release import Release
from sparkctl.wire.codec import decode
from sparkctl.wire.requests import TryPaths
from sparkctl.wire.system import Inspect, RailPath


def inspections(context: Context, release: Release, *, open_context: bool) -> dict[str, Inspect]:
    """Say what to ask each node. Last time's paths are included, so that the pings need no second round trip."""
    tried = context.store.get(f"paths:{release.profile}") or {}
    tcp_attempts = last_tcp_attempts(context, release)
    return {
        node: Inspect(
            paths=tuple(decode(RailPath, path) for path in tried.get(node, ())),
            tcp_attempts=tcp_attempts.get(node, ()),
            docker=not release.everything,
            open_context=open_context,
        )
        for node in context.nodes
    }


async def with_trials(
    context: Context, release: Release, inputs: CheckInput, skip: Collection[str], *, afresh: bool
) -> CheckInput:
    """Tries, side by side, whatever did not come back with the facts."""
    echoed, reaches, tried = await asyncio.gather(
        _with_every_echo(context, release, inputs),
        try_tcp(context, release, inputs),
        try_builds(context, inputs, skip, afresh=afresh),
    )
    return dataclasses.replace(echoed, reaches=reaches, tried=tried)


async def _with_every_echo(context: Context, release: Release, inputs: CheckInput) -> CheckInput:
    wanted: dict[str, list[RailPath]] = {}
    for hop in hops_of(inputs):
        wanted.setdefault(hop.node, []).append(hop.path)
    systems = {node: system for node, _, system in inputs.inspected()}
    untried = {
        node: new
        for node, system in systems.items()
        if (new := tuple(set(wanted.get(node, ())) - {ping.path for ping in system.echoes}))
    }
    stale = any(ping.answer == "none" for system in systems.values() for ping in system.echoes)
    if untried or stale:
        context.store.put_if_possible(f"paths:{release.profile}", wanted)
    answers = await context.nodes.ask_each({node: TryPaths(paths) for node, paths in untried.items()})
    facts = dict(inputs.facts)
    for node, echoes in answers.replies.items():
        system = dataclasses.replace(systems[node], echoes=(*systems[node].echoes, *echoes.found))
        facts[node] = dataclasses.replace(facts[node], system=system)
    return dataclasses.replace(inputs, facts=facts)


def last_known_good(context: Context, profile: str) -> KnownGood | None:
    """Return this profile's last known-good release, or else that of any profile."""
    good = [entry for entry in context.store.releases.entries() if entry.known_good]
    entry = max(good, key=lambda entry: (entry.profile == profile, entry.used), default=None)
    return KnownGood(entry.id, context.store.release(entry.id).hosts) if entry else None


def last_ready(context: Context) -> dict[str, float]:
    to_wall = context.store.clock.to_wall
    return {node: to_wall(one.ready) for one in context.store.launches() if one.ready for node in one.nodes}
