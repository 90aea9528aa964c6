"""Reads the layers as the groups that they want, and changes what is wanted. Only `control/` changes it."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType

from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError
from sparkctl.plan.release import Group, PlacedWorkload, Release
from sparkctl.store.records import (
    PROFILE,
    Budget,
    DesiredState,
    Launch,
    Layer,
    LayerChanges,
    Lease,
    Measured,
    with_changes,
)
from sparkctl.store.store import Store
from sparkctl.store.wanted import Wanted, arrange, changed_groups


class Goals:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._wanted = self._proposed = arrange({}, {})

    @property
    def wanted(self) -> Wanted:
        self._wanted = self._arranged(self.store.layers, {})
        return self._wanted

    def wanted_after(
        self, changes: LayerChanges, fresh: Mapping[str, Release] = MappingProxyType({})
    ) -> Wanted:
        """Say what would be wanted after a change. `fresh` has the releases that are not stored yet, by layer."""
        self._proposed = self._arranged(with_changes(self.store.layers, changes), fresh)
        return self._proposed

    def _arranged(self, layers: Mapping[str, Layer], fresh: Mapping[str, Release]) -> Wanted:
        """Arrange the layers, unless that has just been done: a proposal's checks ask for the same many times."""
        releases = {key: fresh.get(key) or self.store.release(layer.release) for key, layer in layers.items()}
        for known in (self._wanted, self._proposed):
            if layers == known.layers and all(releases[key] is known.releases[key] for key in layers):
                return known
        return arrange(layers, releases)

    def placed(self, launch: Launch) -> PlacedWorkload | None:
        workloads = self.store.release(launch.release).workloads if launch.release else ()
        return next((placed for placed in workloads if placed.name == launch.workload), None)

    def settings(self, launch: Launch) -> Workload:
        """Return a launch's settings, or the defaults for ranks that were found running with no known profile."""
        placed = self.placed(launch)
        return placed.settings if placed else Workload(engine="command")

    def named_release(self, number: int) -> Release:
        if not self.store.releases.entries(number):
            raise ConfigError(f"there is no release {number}; `sparkctl releases` lists them")
        return self.store.release(number)

    def wanted_groups(self) -> list[Group]:
        return self.wanted.groups

    def wanted_release(self) -> Release | None:
        """Return the active profile's release."""
        return self.wanted.releases.get(PROFILE)

    def groups(self, goal: DesiredState | None) -> list[Group]:
        return self.store.release(goal.release).groups(goal.down) if goal else []

    def profile_up(self, goal: DesiredState | None) -> str | None:
        """Return the name of a goal's profile, or None if all of it is down."""
        release = goal and self.store.release(goal.release)
        is_up = goal and release and any(placed.name not in goal.down for placed in release.own)
        return release.profile if release and is_up else None

    def what_serves(self, key: str) -> Layer:
        """Return a layer without the workloads that were given up on, which are no use to go back to."""
        groups, layer = self.wanted.groups_of(key), self.store.layers[key]
        alive = {group.workload.name for group in groups if not self.store.budget(group.name).halted}
        dead = sorted({group.workload.name for group in groups} - alive)
        return dataclasses.replace(layer, down=(*layer.down, *dead))

    def lease_on(self, group: str) -> Lease | None:
        """Return the lease that watches this group for idleness."""
        leases = (layer.lease for layer in self.store.layers.values() if layer.lease)
        return next((lease for lease in leases if group in lease.watched), None)

    def releases_in_use(self) -> set[int]:
        """Return the releases that run or are wanted, and those that a layer or an operation would go back to."""
        layers = [*self.store.layers.values()]
        for operation in self.store.operations.unfinished():
            layers += filter(None, [*operation.layers.values(), *operation.before.values()])
        states = (
            one for layer in layers for one in (layer, layer.previous, layer.lease and layer.lease.back_to)
        )
        launches = self.store.live_launches()
        return {one.release for one in states if one} | {one.release for one in launches if one.release}

    def running_or_wanted(self) -> Iterator[PlacedWorkload]:
        yield from filter(None, map(self.placed, self.store.live_launches()))
        for key, release in self.wanted.releases.items():
            own = (*release.own, *filter(None, [release.job]))
            yield from (placed for placed in own if placed.name not in self.wanted.layers[key].down)

    def want(self, changes: LayerChanges, named: Collection[str] = ()) -> list[Group]:
        """Store changed layers, and return the groups that this starts or stops.

        A group gets a fresh budget if it is new, or if the owner has `named` its workload. One that only comes back
        keeps its own, so that what was given up on stays down.
        """
        before = self.wanted
        self.store.change_layers(changes)
        changed = changed_groups(before, self.wanted)
        for group in self.wanted.groups:
            if group.workload.name in named or group in changed:
                last, budget = self.store.last_launch(group.name), self.store.budget(group.name)
                is_known = last is not None and last.identity == group.identity
                if group.workload.name in named:
                    self.store.set_budget(group.name, Budget())
                elif not (is_known and budget.halted):
                    self.store.set_budget(
                        group.name, Budget(budget.spent if is_known else (), returning=True)
                    )
        self.follow_releases(self.store.serving())
        return changed

    def follow_releases(self, launches: Collection[Launch]) -> None:
        """Move each launch to the release that now wants it, so that its new timeouts and expectations hold."""
        wanted = self.wanted
        numbers = {(group.name, group.identity): wanted.layer(group).release for group in wanted.groups}
        for launch in launches:
            if launch.release != (number := numbers.get((launch.group, launch.identity), launch.release)):
                launch.release = number
                self.store.save(launch)
                self.note_measures(launch)

    def halt(self, group: str, reason: str) -> None:
        budget = dataclasses.replace(self.store.budget(group), halted=reason, halted_at=self.store.now())
        self.store.set_budget(group, budget)

    def note_measures(self, launch: Launch) -> None:
        if launch.release and launch.ready:
            measured = Measured(launch.kv_tokens, round(launch.ready - launch.started, 1))
            self.store.releases.measure(launch.release, launch.group, measured)
