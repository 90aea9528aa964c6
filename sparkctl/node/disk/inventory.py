"""Lists all that takes room on the node, with who needs it."""

import collections
import os
import time
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sparkctl.node import fetched, host, processes
from sparkctl.node.disk import hub_cache, images, origins, own_files, running, weights
from sparkctl.node.disk.items import FileSystem, Item, Part, and_above
from sparkctl.node.disk.needs import Needs
from sparkctl.node.rankdir import uncleared
from sparkctl.node.system import account, docker
from sparkctl.wire.disk import LOG, WEIGHTS, Inventory, Share, Stored, TakeInventory, Use
from sparkctl.wire.system import Disk


class Survey:
    """The node's items at one moment."""

    def __init__(self, uses: Sequence[Use]) -> None:
        self.disk, self.problems = FileSystem(), list[str]()
        records = fetched.records()
        services = dict.fromkeys(service for use in uses for service in use.services)
        with ThreadPoolExecutor(2) as pool:
            has_docker = images.is_installed()
            found = pool.submit(images.find if has_docker else list)
            containers = pool.submit(images.all_containers if has_docker else list)
            self.items = weights.find({need for use in uses for need in use.models}, records, self.disk)
            self.items += own_files.find(records, self.disk)
            try:
                declared = {f"/{service.name}" for service in services if service.kind == "container"}
                live = [
                    running.of_container(one, may_start=one["Name"] in declared)
                    for one in containers.result()
                ]
                self.items += found.result()
            except host.NodeError as error:
                live = []
                self._without_docker(str(error))
        ours = list(running.of_ranks())
        names = {f"container {rank.spec().container}" for rank in uncleared()}
        live = [use for use in live if use.by not in names]
        live += [running.of_unit(service) for service in services if service.kind != "container"]
        self.origins = origins.note(self.items, records, self.disk)
        self.needs = Needs(self.items, self.disk)
        self.needs.note(use for use in (*ours, *live) if not use.is_unknown)
        self._note_processes()
        self.needs.note(use for use in uses if not use.is_unknown)
        self.needs.note_links()
        self.needs.note([*(use for use in (*uses, *live) if use.is_unknown), *running.of_syncs()])

    def _note_processes(self) -> None:
        """Name a process only where no rank or container explains the use, since an engine has dozens."""
        explained = {item for item in self.items if item.needed_by}
        for use in running.of_processes():
            for item in self.needs.of(use) - explained:
                item.needed_by.append(use.by)
                item.note_use(time.time())

    def _without_docker(self, reason: str) -> None:
        self.problems.append(f"its images are not listed, because Docker did not answer: {reason}")
        # Someone who may never ask Docker can still see that no container runs.
        shims = (process for process in processes.table() if process.name.startswith("containerd-shim"))
        if "permission denied" not in reason.lower() or any(shims):
            for item in (item for item in self.items if item.kind == WEIGHTS):
                item.obstacle = item.obstacle or "Docker did not answer, so a container may be using it"


def take(request: TakeInventory) -> Inventory:
    survey = Survey(request.uses)
    ids = {item: item.id for item in survey.items}
    stored = tuple(_describe(item, ids[item]) for item in survey.items)
    return Inventory(stored, _shares(ids), disks(survey.items), tuple(survey.problems))


def _describe(item: Item, id: str) -> Stored:
    name = f"{item.name} (partly removed)" if item.is_aside else item.name
    path = str(host.state_dir() / "ranks") if item.kind == LOG else next(iter(item.paths), None)
    idle = max(0.0, time.time() - item.used) if item.used else None
    aliases = tuple(dict.fromkeys([item.name, *item.aliases, *item.paths[:1]]))
    return Stored(
        id, item.kind, name, aliases, path, idle, item.is_ours, tuple(item.needed_by), item.obstacle
    )


def _shares(ids: dict[Item, str]) -> tuple[Share, ...]:
    parts: dict[Hashable, Part] = {}
    holders: dict[Hashable, tuple[str, ...]] = {}
    names: dict[Hashable, set[str]] = collections.defaultdict(set)
    for item, id in sorted(ids.items(), key=lambda pair: pair[1]):
        for path, part in item.parts.items():
            parts[part.key] = part
            if id not in (before := holders.get(part.key, ())):
                holders[part.key] = (*before, id)
            if part.names > 1:
                names[part.key].add(path)
    sizes: collections.Counter[tuple[tuple[str, ...], bool]] = collections.Counter()
    for key, part in parts.items():
        sizes[holders[key], part.names > 1 and len(names[key]) < part.names] += part.size
    return tuple(Share(holders, size, elsewhere) for (holders, elsewhere), size in sizes.items())


def disks(items: Iterable[Item] = ()) -> tuple[Disk, ...]:
    """Read each disk once, under the first of its folders."""
    cache = next(filter(os.path.exists, and_above(hub_cache.cache_in(os.environ))), "/")
    folders = [os.path.expanduser("~"), str(host.state_dir()), cache, docker.data_folder()]
    return account.read_disks(
        [*folders, *sorted({os.path.dirname(item.paths[0]) for item in items if item.paths})]
    )
