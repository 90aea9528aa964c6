"""Asks the nodes what takes their room, and tells them what the profiles and the releases need."""

import asyncio
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparkctl.api.disk import NodeDisk, PruneRequest, Pruning
from sparkctl.cluster.context import Context
from sparkctl.cluster.other_controller import taken_by_another
from sparkctl.config.cluster import Cluster
from sparkctl.config.files import load_profile_file, profile_files
from sparkctl.errors import ConfigError, Refused, SparkctlError, no_such_node
from sparkctl.home import Home
from sparkctl.plan.catalog import is_shipped, place_anywhere
from sparkctl.plan.release import Release
from sparkctl.plan.uses import uses_of
from sparkctl.policy import disk as policy
from sparkctl.remote.node import NodeClient
from sparkctl.wire.disk import Inventory, TakeInventory, Use
from sparkctl.wire.facts import Login
from sparkctl.wire.requests import NodeState
from sparkctl.wire.system import Disk

# A cold disk with a million files, or a Docker that is slow to answer.
DEADLINE = 120.0
ANOTHER = "perhaps the other sparkctl that controls this node"


class Referrer(NamedTuple):
    """A profile or a release."""

    by: str
    release: Release
    idle: float | None = None


@dataclass
class Survey:
    inventories: dict[str, Inventory]
    uses: dict[str, tuple[Use, ...]]
    failures: dict[str, str]
    unreadable: dict[str, str]
    """Why each of these profiles or releases cannot be read."""
    foreign: dict[str, NodeState]
    """The nodes of another controller."""

    @property
    def disks(self) -> tuple[NodeDisk, ...]:
        return tuple(one for node, own in self.inventories.items() for one in disks_of(node, own.disks))

    @property
    def problems(self) -> tuple[str, ...]:
        return (
            *(f"{node} is left out, because it did not answer: {why}" for node, why in self.failures.items()),
            *(f"{node}: {problem}" for node, own in self.inventories.items() for problem in own.problems),
            *(
                f"{what} cannot be read, so it may need anything: {why}"
                for what, why in self.unreadable.items()
            ),
        )


def disks_of(node: str, disks: Iterable[Disk]) -> list[NodeDisk]:
    return [NodeDisk(node, disk.folder, disk.free, disk.total) for disk in disks]


def chosen_nodes(context: Context, names: Sequence[str]) -> list[str]:
    context.config.read_or_last_valid()
    for name in (name for name in names if name not in context.nodes):
        raise ConfigError(no_such_node(name, context.nodes))
    return [node for node in context.nodes if node in names or not names]


async def survey(context: Context, nodes: Sequence[str]) -> Survey:
    unreadable: dict[str, str] = {}
    states, profiles = await asyncio.gather(
        context.nodes.fetch_states(nodes),
        asyncio.to_thread(list, _profiles(context.home, context.config.current, unreadable)),
    )
    # The owner's own profiles are named first, and the shipped ones last.
    referrers = sorted(
        [*profiles, *_releases(context, unreadable)], key=lambda one: one.by.startswith("shipped")
    )
    foreign = {node: one for node, one in states.replies.items() if context.nodes.has_other_controller(one)}
    uses: dict[str, tuple[Use, ...]] = {}

    @functools.cache
    def uses_for(home: str, path: str) -> asyncio.Future[list[Use]]:
        return asyncio.ensure_future(asyncio.to_thread(_uses, referrers, Login(0, "", home, path, "")))

    async def ask(client: NodeClient) -> Inventory:
        node, login = client.node.name, await client.login()
        unknown = [*(f"perhaps {what}" for what in unreadable), *([ANOTHER] if node in foreign else [])]
        uses[node] = (*await uses_for(login.home, login.path), *(Use(by, is_unknown=True) for by in unknown))
        return await client.ask(TakeInventory(uses[node]), DEADLINE)

    answers = await context.nodes.each(states.replies, ask)
    return Survey(answers.replies, uses, states.failures | answers.failures, unreadable, foreign)


def _uses(referrers: Iterable[Referrer], login: Login) -> list[Use]:
    return [
        dataclasses.replace(use, idle=idle)
        for by, release, idle in referrers
        for use in uses_of(release, by, login)
    ]


def _profiles(home: Home, cluster: Cluster, unreadable: dict[str, str]) -> Iterator[Referrer]:
    if os.path.lexists(folder := home.config / "profiles") and not os.access(folder, os.R_OK | os.X_OK):
        unreadable["the folder of profiles"] = f"cannot list {folder}"
    for name, file in profile_files(home).items():
        by = f"{'shipped ' if is_shipped(file) else ''}profile {name}"
        try:
            loaded = load_profile_file(home, file)
            if not loaded.settings.model_fields_set:
                raise loaded.error((), "is empty, as a save onto a full disk leaves it")
            yield Referrer(by, place_anywhere(loaded, cluster))
        except ConfigError as error:
            unreadable[by] = str(error)


def _releases(context: Context, unreadable: dict[str, str]) -> Iterator[Referrer]:
    """`back ID` and `rollback ID` reach every stored release, and each brings its fallback."""
    store = context.store
    entries = store.releases.entries()
    close = policy.close_at_hand(entries, context.goals.releases_in_use(), profile_files(context.home))
    for entry in sorted(entries, key=lambda entry: entry.id not in close):
        name = f"release {entry.id} ({entry.profile})"
        by = name if entry.id in close else policy.OLD + name.removeprefix("release ")
        try:
            yield Referrer(
                by, store.release(entry.id), max(0, context.now() - entry.used) if entry.used else None
            )
            yield from (Referrer(f"{by}, as its fallback", one) for one in store.releases.fallbacks(entry.id))
        except SparkctlError as error:
            unreadable[name] = str(error)


def plan_prune(context: Context, found: Survey, request: PruneRequest) -> Pruning:
    """Raise unless it is known what is needed."""
    if problem := context.config.read_or_last_valid():
        raise Refused(f"cannot prune: {problem}")
    for what, why in found.unreadable.items():
        raise Refused(
            f"cannot prune while {what} cannot be read, since it may need anything: {why}; "
            "correct it, or move it out of its folder"
        )
    if found.foreign:
        raise Refused(f"cannot prune: {taken_by_another(context, found.foreign, 'disk prune')}")
    if not found.inventories:
        raise SparkctlError(f"cannot prune: {'; '.join(found.problems)}")
    going, spared = policy.choose(found.inventories, request, context.store.clock.wall())
    freed = sum(item.bytes for item in going)
    return Pruning(going, freed, spared, found.disks, found.problems, tuple(found.failures))
