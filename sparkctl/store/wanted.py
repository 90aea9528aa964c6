"""Works out what should run from the layers, each of which gives way to those above it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from sparkctl.config.cluster import Guard
from sparkctl.plan.release import Group, PlacedWorkload, Release, nodes_of
from sparkctl.store.records import FALLBACK, PROFILE, Layer, LayerKind, kind_of

# These take the place of what the active profile has on their nodes, though a fallback spares its healthy models.
TEMPORARY = (LayerKind.JOB, LayerKind.FALLBACK)


@dataclass
class Wanted:
    layers: Mapping[str, Layer]
    releases: Mapping[str, Release]
    """By layer."""
    groups: list[Group] = field(default_factory=list)
    """Those that should have ranks running."""
    services: list[Group] = field(default_factory=list)
    """The owner's services that may run, one group for each node."""
    jobs: list[Group] = field(default_factory=list)
    displaced: dict[str, tuple[Group, str]] = field(default_factory=dict)
    """By name, each group that gives way, with the layer that it gives way to."""
    declared: dict[str, PlacedWorkload] = field(default_factory=dict)
    """The workloads, also those that are down or displaced. Of two with one name, it has the one that counts."""
    layer_of: dict[str, str] = field(default_factory=dict)
    """By workload."""

    def groups_of(self, layer: str) -> list[Group]:
        return [group for group in self.groups if self.layer_of[group.workload.name] == layer]

    def layer(self, group: Group) -> Layer:
        return self.layers[self.layer_of[group.workload.name]]

    def names_of(self, layer: str) -> list[str]:
        """Name a layer's workloads, also those that a higher layer has too."""
        return [placed.name for placed in self.releases[layer].own] if layer in self.releases else []

    def keys(self, *kinds: LayerKind) -> list[str]:
        return [key for key in self.layers if kind_of(key) in kinds]

    @property
    def exclusive_nodes(self) -> set[str]:
        return set(nodes_of(one for one in (*self.groups, *self.jobs) if one.workload.settings.exclusive))

    @property
    def gave_way(self) -> dict[str, str]:
        """Name the profile that each displaced group makes room for."""
        return {name: self.releases[by].profile for name, (_, by) in self.displaced.items()}

    @property
    def replaced(self) -> list[Group]:
        """The active profile's groups that a fallback stands in for."""
        names = self.layers[FALLBACK].replaces if FALLBACK in self.layers else ()
        return [group for group in self.releases[PROFILE].groups() if group.name in names] if names else []

    def guard(self, node: str) -> Guard | None:
        """Return the guard's settings of the highest layer that has any, where a job's hold only on its nodes."""
        for key, release in self.releases.items():
            kind = kind_of(key)
            if release.guard and (kind is LayerKind.PROFILE or (kind in TEMPORARY and node in release.nodes)):
                return release.guard
        return None


def added_layer(profile: str) -> str:
    return f"{LayerKind.ADDED}:{profile}"


def layer_for(release: Release) -> str:
    return added_layer(release.profile) if release.role == LayerKind.ADDED else release.role


def arrange(layers: Mapping[str, Layer], releases: Mapping[str, Release]) -> Wanted:
    order = sorted(layers, key=lambda key: (list(LayerKind).index(kind_of(key)), key))
    wanted = Wanted({key: layers[key] for key in order}, {key: releases[key] for key in order})
    above: list[tuple[str, Group]] = []
    shared: set[str] = set()
    for key, layer in wanted.layers.items():
        job = releases[key].job if kind_of(key) is LayerKind.JOB else None
        own = list(job.groups if job else ())
        wanted.jobs += own
        for placed in releases[key].own:
            if kind_of(key) in TEMPORARY and _profile_has(wanted, placed):
                shared.add(placed.name)
            elif _take_name(wanted, key, placed) and placed.name not in layer.down:
                for group in placed.groups:
                    if other := next(_in_the_way(wanted, key, group, above, shared), None):
                        wanted.displaced[group.name] = group, other
                    else:
                        (wanted.services if placed.service else wanted.groups).append(group)
                        own += [] if placed.service else [group]
        above += [(key, group) for group in own]
    return wanted


def _profile_has(wanted: Wanted, placed: PlacedWorkload) -> bool:
    """Return True if the active profile runs the very same workload, which then stays the profile's."""
    key = PROFILE
    if key not in wanted.layers or placed.name in wanted.layers[key].down:
        return False
    if FALLBACK in wanted.layers and any(
        one.name in wanted.layers[FALLBACK].replaces for one in placed.groups
    ):
        return False
    return any((one.name, one.identity) == (placed.name, placed.identity) for one in wanted.releases[key].own)


def _take_name(wanted: Wanted, key: str, placed: PlacedWorkload) -> bool:
    if higher := wanted.layer_of.get(placed.name):
        # What the owner took down in a profile must not come back as `base`'s version of it.
        hides_base = (kind_of(higher), kind_of(key)) == (LayerKind.PROFILE, LayerKind.BASE)
        if placed.name not in wanted.layers[higher].down or hides_base:
            return False
    wanted.declared[placed.name], wanted.layer_of[placed.name] = placed, key
    return True


def _in_the_way(
    wanted: Wanted, key: str, group: Group, above: Iterable[tuple[str, Group]], shared: set[str]
) -> Iterator[str]:
    placed = group.workload
    if key == PROFILE and FALLBACK in wanted.layers and group.name in wanted.layers[FALLBACK].replaces:
        yield FALLBACK
    is_set_aside = key in (PROFILE, FALLBACK) and placed.name not in shared
    for higher, other in above:
        if set(group.nodes) & set(other.nodes):
            has_no_room = other.workload.settings.exclusive or group.name in wanted.layers[higher].displaces
            is_spared = higher == FALLBACK and placed.settings.class_ == "primary"
            clashes = (
                (is_set_aside and not is_spared) or placed.settings.exclusive or _share_a_port(group, other)
            )
            if has_no_room or (clashes and not placed.service):
                yield higher


def _share_a_port(one: Group, other: Group) -> bool:
    return any(
        node == other_node and set(one.workload.ports_of(rank)) & set(other.workload.ports_of(other_rank))
        for (rank, node), (other_rank, other_node) in itertools.product(one.places, other.places)
    )


def changed_groups(before: Wanted, after: Wanted) -> list[Group]:
    """List the groups and services that only one of the two wants."""
    old, new = ({_key(one): one for one in (*own.groups, *own.services)} for own in (before, after))
    return [group for key, group in (old | new).items() if (key in old) != (key in new)]


def _key(group: Group) -> tuple[str, str]:
    return group.name, group.identity
