"""Reads a desired state as the groups that it wants, and changes what is wanted. Only `control/` changes it."""

import dataclasses
from collections.abc import Collection, Iterator

from sparkctl.config.workload import Workload
from sparkctl.errors import ConfigError
from sparkctl.plan.release import Group, PlacedWorkload, Release
from sparkctl.store.records import Budget, DesiredState, Launch, Lease, Measured
from sparkctl.store.store import Store


class Goals:
    def __init__(self, store: Store) -> None:
        self.store = store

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

    def groups(self, goal: DesiredState | None) -> list[Group]:
        return self.store.release(goal.release).groups(goal.down) if goal else []

    def wanted_groups(self) -> list[Group]:
        return self.groups(self.store.wanted)

    def wanted_release(self) -> Release | None:
        return self.store.release(wanted.release) if (wanted := self.store.wanted) else None

    def profile_up(self, goal: DesiredState | None, *, with_services: bool = False) -> str | None:
        """Return the name of a goal's profile, or None if it wants nothing but `base`."""
        groups = [*self.groups(goal), *(self.services(goal) if with_services else ())]
        has_its_own = any(not group.workload.in_base for group in groups)
        return self.store.release(goal.release).profile if goal and has_its_own else None

    def services(self, goal: DesiredState | None) -> list[Group]:
        return self.store.release(goal.release).services(goal.down) if goal else []

    def job(self, goal: DesiredState | None) -> PlacedWorkload | None:
        job = self.store.release(goal.release).job if goal else None
        return job if job and goal and job.name not in goal.down else None

    def running_or_wanted(self) -> Iterator[PlacedWorkload]:
        yield from filter(None, map(self.placed, self.store.live_launches()))
        if goal := self.store.wanted:
            declared = self.store.release(goal.release).everything
            yield from (placed for placed in declared if placed.name not in goal.down)

    def want(self, goal: DesiredState | None, lease: Lease | None, only: Collection[str] | None) -> None:
        """Store a new goal. Each group that it names gets a fresh budget, unless it serves already and is kept."""
        serving = {(one.group, one.identity) for one in self.store.serving()}
        for group in self.groups(goal):
            stays = (group.name, group.workload.identity) in serving and only is None
            if not stays and (only is None or group.workload.name in only):
                self.store.set_budget(group.name, Budget())
        if only is None:
            self.store.forget_guard_actions()
        self.store.want(goal, lease)

    def halt(self, group: str, reason: str) -> None:
        budget = dataclasses.replace(self.store.budget(group), halted=reason, halted_at=self.store.now())
        self.store.set_budget(group, budget)

    def note_measures(self, launch: Launch) -> None:
        if launch.release and launch.ready:
            measured = Measured(launch.kv_tokens, round(launch.ready - launch.started, 1))
            self.store.releases.measure(launch.release, launch.group, measured)
