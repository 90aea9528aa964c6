"""A change to the layers that has been asked for, and not yet checked."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sparkctl.cluster.context import Context
from sparkctl.plan.release import Group, Release, nodes_of
from sparkctl.store.records import PROFILE, Claim, JobItem, JobSettings, Layer, LayerKind
from sparkctl.store.wanted import Wanted, changed_groups

UNSTORED = 0
"""The release of a layer whose profile has just been read from its file."""


@dataclass(frozen=True)
class Proposal:
    action: str
    """Such as `start qwen-tp2`."""
    layers: Mapping[str, Layer | None]
    own: tuple[str, ...]
    """The layers that it is about. It changes others only in passing, and they cannot make it fail its checks."""
    headline: str | None = None
    fresh: Mapping[str, Release] = field(default_factory=dict)
    """By layer, the releases that were read from files and have yet to be pinned."""
    pinned: frozenset[str] = frozenset()
    """The workloads of `fresh` that stay as a stored release has them."""
    named: frozenset[str] = frozenset()
    """The workloads that it starts or stops even if they were wanted, or unwanted, before."""
    replace: tuple[int, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The workloads of other layers that it leaves to supervision, each with the reason."""
    items: Sequence[JobItem] = ()
    job: JobSettings | None = None
    notes: Sequence[str] = ()

    def wanted(self, context: Context) -> Wanted:
        return context.goals.wanted_after(self.layers, self.fresh)

    def scope(self, context: Context) -> set[str]:
        """Name the workloads that it may start or stop."""
        changed = {
            group.workload.name for group in changed_groups(context.goals.wanted, self.wanted(context))
        }
        return (changed | self.named) - self.left_out.keys()

    def job_groups(self, wanted: Wanted) -> list[Group]:
        jobs = (wanted.releases[key].job for key in self.own if key in wanted.keys(LayerKind.JOB))
        return [group for job in jobs if job for group in job.groups]

    def with_layer(self, key: str, layer: Layer | None) -> "Proposal":
        return dataclasses.replace(self, layers={**self.layers, key: layer})

    def relaunching(self, context: Context) -> "Proposal":
        """Return a proposal that also replaces the running ranks of the workloads that this one names."""
        running = (launch.id for launch in context.store.live_launches() if launch.workload in self.named)
        return dataclasses.replace(self, replace=tuple(running))

    def claim(self, context: Context, *, automatic: bool = False) -> Claim:
        before, after, scope = context.goals.wanted, self.wanted(context), self.scope(context)
        staying = {(one.group, one.identity) for one in context.store.serving() if one.id not in self.replace}
        starting = [
            one
            for one in after.groups
            if one.workload.name in scope and (one.name, one.identity) not in staying
        ]
        starting += self.job_groups(after)
        # What the owner names can neither be started nor stay down while a job has its place.
        displaced = () if automatic else (*before.displaced.values(), *after.displaced.values())
        held = [
            one for one, by in displaced if by.startswith(LayerKind.JOB) and one.workload.name in self.named
        ]
        changed = [group for group in changed_groups(before, after) if group.workload.name in scope]
        edits = {key for key, layer in self.layers.items() if self._only_edits(key, layer, before)}
        moving = {group.workload.name for group in (*changed, *starting)}
        untouched = {group.workload.name for group in after.groups} - moving
        same = {
            key
            for key, layer in self.layers.items()
            if layer == before.layers.get(key) and key not in self.fresh
        }
        return Claim(
            nodes=tuple(nodes_of([*changed, *starting, *held])),
            workloads=tuple(sorted(scope - untouched)),
            layers=tuple(key for key in self.layers if key not in edits),
            shared_layers=tuple(sorted(edits - same)),
            only_stops=not starting and not held,
        )

    def _only_edits(self, key: str, layer: Layer | None, before: Wanted) -> bool:
        if layer is None or key not in before.layers:
            return False
        if key in self.fresh:
            return key not in self.own and self.fresh[key].workloads == before.releases[key].own
        return layer.release == before.layers[key].release


def as_it_is(context: Context) -> Proposal:
    """Propose what is wanted already, so that all of it is checked."""
    wanted = context.goals.wanted
    own = sorted(wanted.keys(*LayerKind), key=lambda key: key != PROFILE)
    launched = [key for key in own if not key.startswith(LayerKind.JOB)]
    return Proposal("check what is up", {}, tuple(launched), named=frozenset(wanted.declared))
