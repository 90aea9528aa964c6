"""What the owner has asked for, worked out from the commands and their exit codes alone.

Commands overlap, and some answers leave room for doubt. So the model tries every order that their times allow,
and gives every wish at which the cluster may come to rest, and every step that may have been taken on the way.
"""

import functools
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.campaign.virtual.script import Command
from tests.campaign.virtual.world import (
    FALLBACK,
    FALLS_BACK,
    LONG_LEASE,
    PARTS,
    groups_of,
)

OK, FAILED, USAGE, REFUSED, REVERTED = range(5)
# The fallback starts after about 30 s.
FALLS_BACK_AFTER = 25.0


class Layer(NamedTuple):
    profile: str | None = None
    parts: tuple[str, ...] = ()
    down: frozenset = frozenset()
    """Names of workloads."""
    lease_ends: float | None = None
    """At the earliest."""
    back_to: "Layer | None" = None

    @property
    def names(self):
        return frozenset(PARTS[part].workload for part in self.parts)

    @property
    def groups(self):
        up = (part for part in self.parts if PARTS[part].workload not in self.down)
        return [group for part in up if not PARTS[part].unit for group in groups_of(part)]

    def is_like(self, other):
        return (self.profile == "base") == (other.profile == "base")

    def __repr__(self):
        down = f" less {sorted(self.down)}" if self.down else ""
        lease = f" until back to {self.back_to}" if self.lease_ends else ""
        return f"{self.profile}{list(self.parts)}{down}{lease}"


class Wish(NamedTuple):
    active: Layer = Layer()
    base: Layer = Layer()
    added: tuple[Layer, ...] = ()
    jobs: tuple[str, ...] = ()
    all_down: frozenset = frozenset()
    """The workloads of `base` that only `down --all` has stopped, which any `up` starts."""
    replaced: frozenset = frozenset()
    """The groups of the active profile for which its fallback stands in."""

    def switched(self, active):
        return self._replace(active=active, replaced=frozenset())

    def returned(self, layer):
        """What the owner took out of the profile stays out of a stored release, unless nothing would be left."""
        down = layer.down | (self.active.down & layer.names)
        stays_out = not (self.active.down >= self.active.names or down >= layer.names)
        return self.switched(layer._replace(down=down) if stays_out else layer)

    def adding(self, profile, layer):
        others = [one for one in self.added if one.profile != profile]
        return self._replace(
            added=tuple(sorted([*others, *filter(None, [layer])], key=lambda one: one.profile))
        )


@functools.cache
def wanted(wish):
    """The groups that should run. Each layer gives way to those above it."""
    jobs = [group for job in wish.jobs for group in groups_of(job)]
    taken = {node for group in jobs for node in group.nodes}
    own = [*(groups_of(FALLBACK) if wish.replaced else ()), *wish.active.groups]
    own = [group for group in own if group not in wish.replaced and not taken & set(group.nodes)]
    lower = [group for layer in wish.added for group in layer.groups]
    placed = []
    for group in (*jobs, *own, *lower, *wish.base.groups):
        if not any(clash(group.part, other.part, set(group.nodes) & set(other.nodes)) for other in placed):
            placed.append(group)
    return frozenset(placed)


def clash(part, other, share_a_node):
    one, two = PARTS[part], PARTS[other]
    return bool(share_a_node) and (one.workload == two.workload or one.exclusive or two.exclusive)


@dataclass(eq=False)
class Deed:
    """A command that the owner gave. With no exit code, its daemon died before it answered."""

    command: Command
    began: float
    files: list
    """Each version of the files that it may have read."""
    release: Layer | None = None
    """The stored release that it names."""
    ended: float = math.inf
    exit: int | None = None
    error: str = ""
    result: dict = field(default_factory=dict)
    operation: int | None = None
    cancels: "Deed | None" = None
    cancelled: bool = False
    found_base_away: bool = False
    items: tuple[str, ...] = ()

    def __str__(self):
        return f"`{self.command}`"


class Step(NamedTuple):
    """A change of the wish, which lets the daemon stop some groups and start others."""

    began: float
    ended: float
    stops: frozenset
    starts: frozenset
    deed: Deed | None = None


class Outlook(NamedTuple):
    ends: list
    steps: list
    passed: list
    """Every wish on the way, with the earliest time of each."""
    releases: dict


def explore(start, deeds, releases, announced, truth, since, now):
    """`releases` are the layers that have ever been wanted, to which `back` and a rollback may return.

    `announced` has the headlines of the daemon's operations. They only narrow the search, and excuse nothing.
    """
    moves = [(deed, half) for deed in deeds for half in range(1 + (deed.command.verb == "run"))]
    steps, ends, releases = {}, {}, dict(releases)
    passed = dict.fromkeys(start, since)
    spent = functools.cache(lambda group: truth.may_be_spent(group, since, now))
    away = functools.cache(lambda nodes: truth.away_for(nodes, FALLS_BACK_AFTER, since))
    waiting, seen = [(wish, frozenset(), since) for wish in start], {}

    @functools.cache
    def failed(group):
        """A command that meets an obstacle after its checks gives up, since the owner is there to hear of it."""
        obstacles = ("memory-pressure", *["missing-secret"] * PARTS[group.part].secret)
        cut_short = (deed for deed in deeds if deed.exit not in (OK, USAGE, REFUSED))
        times = [
            deed.began for deed in cut_short if truth.struck(obstacles, group.nodes, deed.began, deed.ended)
        ]
        return min([truth.may_have_failed(group, since, now), *times])

    def targets(verb):
        return [one for one in releases if f"{verb} to {one.profile} (" in announced]

    def take(before, after, time, deed=None):
        old, new, again = wanted(before), wanted(after), _relaunched(after, deed)
        passed[after] = min(time, passed.get(after, time))
        again = {group for group in old & new if PARTS[group.part].workload in again}
        # A group that was given up on has nothing left to stop, so its fallback excuses no harm to it.
        stops = old - new - {group for group in after.replaced if away(group.nodes) == math.inf}
        steps[Step(time, deed.ended if deed else math.inf, stops | again, new - old | again, deed)] = None
        releases.update(dict.fromkeys(Layer(*one[:3]) for one in (after.active, after.base) if one.profile))

    while waiting:
        wish, done, time = waiting.pop()
        if seen.get((wish, done), math.inf) <= time:
            continue
        seen[wish, done] = time
        if len(done) == len(moves):
            ends[wish] = None
        for *tried, after, due in _by_itself(wish, targets("roll back"), spent, away, failed):
            if due <= now and (after.replaced <= wish.replaced or "fall back to" in announced):
                for before in (wish, *tried):
                    take(before, after, max(time, due))
                waiting.append((after, done, max(time, due)))
        for deed, half in moves:
            if (deed, half) in done or time > deed.ended or (half and (deed, 0) not in done):
                continue
            began = max(time, deed.began)
            for way in _ways(
                wish, deed, half, targets("go back" if deed.command.verb == "back" else "roll back"), failed
            ):
                for before, after in itertools.pairwise([wish, *way]):
                    take(before, after, began, deed)
                waiting.append((way[-1] if way else wish, done | {(deed, half)}, began))
    return Outlook(list(ends), list(steps), list(passed.items()), releases)


def _by_itself(wish, releases, spent, away, failed):
    """Yields what the daemon may do unasked, each with the earliest time, and after any wish that it tried first."""
    active = wish.active
    for layer in (layer for layer in (active, *wish.added) if layer.lease_ends):
        is_active, due = layer is active, layer.lease_ends
        back = wish.returned(layer.back_to) if is_active else wish.adding(layer.profile, layer.back_to)
        yield back, due
        # If the way back fails to start, the layer stays, without its lease.
        for group in layer.back_to.groups if layer.back_to else ():
            for kept in _as_it_served(Layer(*layer[:3]), failed):
                after = wish.switched(kept) if is_active else wish.adding(layer.profile, kept)
                yield back, after, max(due, failed(group))
    # A rollback can help only where the group that failed is different.
    for layer in (active, wish.base):
        for group in (group for group in layer.groups if spent(group) < math.inf):
            for target in (one for one in releases if one.is_like(layer) and group.part not in one.parts):
                if layer is active:
                    # A lease goes on, unless this is where it would have ended.
                    for lease in dict.fromkeys([(None, None), active[3:]]):
                        yield wish.returned(Layer(*target[:2], frozenset(), *lease)), spent(group)
                else:
                    yield wish._replace(base=target._replace(down=layer.down)), spent(group)
    if wish.replaced:
        yield wish.switched(active), 0
    elif active.profile in FALLS_BACK:
        for groups in _subsets(active.groups):
            due = max(min(failed(group), away(group.nodes)) for group in groups)
            yield wish._replace(replaced=frozenset(groups)), due


def _relaunched(wish, deed):
    """Names the workloads that a step starts afresh although they stay wanted."""
    verb, name = deed.command[:2] if deed else (None, None)
    return () if verb != "restart" else {name} if name else wish.active.names


def _ways(wish, deed, half, releases, failed):
    """Yields each list of wishes that a command may have gone through. It stays at the last."""
    verb = deed.command.verb
    if half:
        yield [after := wish._replace(jobs=tuple(job for job in wish.jobs if job != deed.command.name))]
        # A cancel on the way back takes down what had yet to come back.
        if deed.cancelled and deed.exit != OK:
            for names in _subsets({PARTS[group.part].workload for group in wanted(after) - wanted(wish)}):
                yield [after, after._replace(**_less(after, names))]
        return
    if deed.exit != OK or verb == "cancel":
        yield []
    if deed.exit in (USAGE, REFUSED) or verb == "cancel":
        return
    for aim in aims(wish, deed, releases, failed):
        if deed.exit != REVERTED or verb == "run":
            yield [aim]
        # An edit to a workload of `base` is left for later while its node is away.
        if verb == "up" and deed.found_base_away:
            running = {PARTS[part].workload: part for part in wish.base.parts}
            parts = tuple(running.get(PARTS[part].workload, part) for part in aim.base.parts)
            yield [aim._replace(base=aim.base._replace(parts=parts))]
        if deed.exit == OK or verb == "run":
            continue
        # The profile and `base` each go back only for a failure of their own.
        for active in [wish.active] if verb == "restart" else _as_it_served(wish.active, failed, deed.ended):
            yield [aim, wish._replace(active=active)]
            yield [aim, wish._replace(active=active, base=aim.base, all_down=aim.all_down)]
        for layer in (one for one in wish.added if one.profile == deed.command.name):
            for served in _as_it_served(layer, failed, deed.ended):
                yield [aim, wish.adding(layer.profile, served)]
        for base in _as_it_served(wish.base, failed, deed.ended) if aim.base != wish.base else ():
            yield [aim, aim._replace(base=base, all_down=wish.all_down)]
        # A cancel with nowhere to go back to takes down what had not started.
        for one in (aim, wish) if deed.cancelled else ():
            for names in _subsets({PARTS[group.part].workload for group in wanted(one)}):
                yield [aim, one, one._replace(**_less(one, names))]


def _as_it_served(layer, failed, until=math.inf):
    """What was given up on is no part of the way back."""
    yield layer
    for names in _subsets({PARTS[group.part].workload for group in layer.groups if failed(group) < until}):
        yield layer._replace(down=layer.down | names)


def aims(wish, deed, releases, failed=lambda group: math.inf):
    """Yields what a command asks for."""
    command, active = deed.command, wish.active
    verb, name = command[:2]
    ends = command.lease and (math.inf if command.lease == LONG_LEASE else deed.began + command.lease)
    if verb == "up":
        for files in deed.files:
            layer = Layer(name, files.parts(name))
            stays_down = frozenset() if name == active.profile else wish.base.down - wish.all_down
            aim = wish._replace(base=Layer("base", files.base, stays_down), all_down=frozenset())
            for before in _ways_back(active, failed, deed) if ends else [None]:
                yield aim.switched(layer._replace(lease_ends=ends, back_to=before))
    elif verb == "add":
        earlier = next((one for one in wish.added if one.profile == name), None)
        for before in _ways_back(earlier, failed, deed) if ends and earlier else [None]:
            yield wish.adding(name, Layer(name, (name,), lease_ends=ends, back_to=before))
    elif verb == "run":
        yield wish._replace(jobs=tuple(sorted({*wish.jobs, name})))
    elif verb == "back" and active.lease_ends:
        yield wish.returned(active.back_to)
    elif verb == "back" and (leased := [layer for layer in wish.added if layer.lease_ends]):
        yield from (wish.adding(layer.profile, layer.back_to) for layer in leased)
    elif verb in ("back", "rollback"):
        for release in [deed.release] if deed.release else [one for one in releases if one.is_like(active)]:
            yield wish.returned(release if verb == "back" else Layer(*release[:2]))
    elif verb == "restart":
        names = {name} if name else active.names if active.down >= active.names else set()
        base, active = (layer._replace(down=layer.down - names) for layer in (wish.base, active))
        added = tuple(layer._replace(down=layer.down - names) for layer in wish.added)
        yield (aim := wish._replace(active=active, base=base, added=added))
        if wish.replaced and name in (None, *active.names):
            yield aim.switched(active)
        if wish.replaced and name == PARTS[FALLBACK].workload:
            yield wish
    else:
        yield from _downs(wish, verb, name)


def _ways_back(layer, failed, deed):
    return [layer.back_to] if layer.lease_ends else _as_it_served(layer, failed, deed.ended)


def _downs(wish, verb, name):
    if name == PARTS[FALLBACK].workload and wish.replaced:
        # It is the fallback that has the name now, and with only that down it would come straight back.
        names = {PARTS[group.part].workload for group in wish.replaced}
    else:
        names = {name} if name else wish.active.names
    if verb == "down-all":
        names = names.union(wish.base.names, *(layer.names for layer in wish.added))
    all_down = (
        wish.all_down | (wish.base.names - wish.base.down) if verb == "down-all" else wish.all_down - names
    )
    aim = wish._replace(**_less(wish, names), all_down=all_down)
    active = aim.active
    if active.down >= active.names:
        active = Layer(*active[:3])
    elif active.back_to and names & active.names:
        active = active._replace(
            back_to=active.back_to._replace(down=active.back_to.down | (names & active.back_to.names))
        )
    is_replaced = any(PARTS[group.part].workload in names for group in wish.replaced)
    yield aim.switched(active) if is_replaced else aim._replace(active=active)


def _less(wish, names):
    active, base = (one._replace(down=one.down | (one.names & names)) for one in (wish.active, wish.base))
    return {
        "active": active,
        "base": base,
        "added": tuple(one for one in wish.added if not one.names & names),
    }


def _subsets(items):
    ordered = sorted(items)
    return (set(one) for size in range(1, len(items) + 1) for one in itertools.combinations(ordered, size))
