"""Brings one native build to its nodes, and tells a rebuild from the older copies where the evidence allows."""

import dataclasses
import posixpath
import shlex
from collections.abc import Collection, Mapping

from sparkctl.errors import Refused
from sparkctl.remote.node import NodeClient
from sparkctl.tasks import together
from sparkctl.weights.copy_order import Move
from sparkctl.weights.items import Item
from sparkctl.weights.session import NO_DEADLINE, TransferSession, explain_failure
from sparkctl.weights.transfer import SyncOptions, Transfer
from sparkctl.wire.artifacts import Artifact, ArtifactQuery
from sparkctl.wire.builds import BuildCopy, ExamineBuild, InstallBuild
from sparkctl.wire.weights import File, MeasureRoom, ModelDestination, Room


def choose_source(copies: Mapping[str, BuildCopy], rebuilt: Collection[str]) -> str | None:
    """Name the node whose build is right. `rebuilt` are those on which it has changed since its last launch."""
    not_copied = [node for node, copy in copies.items() if not copy.is_as_synced]
    for candidates in (list(copies), [node for node in not_copied if node in rebuilt], not_copied):
        contents = {node: copies[node].contents.items() for node in candidates}
        for node, own in contents.items():
            if all(theirs <= own for theirs in contents.values()):
                return node
    return None


class BuildTransfer(Transfer):
    def __init__(self, session: TransferSession, item: Item, options: SyncOptions) -> None:
        super().__init__(session, item, options)
        self.copies: dict[str, BuildCopy] = {}
        self.right = BuildCopy()

    async def plan(self) -> None:
        found = await self._find(self.required_nodes)
        if all(one.error for one in found.values()):
            found |= await self._find(await self.other_nodes())
        usable = {node: one for node, one in found.items() if not one.error}
        if not usable:
            return self.leave(
                f"no node has {self.item.name}; build it on one, and sync copies it to the others"
            )
        if any(one.environment for one in usable.values()):
            return self._leave_python(usable)
        await self._examine(dict.fromkeys([*self.required_nodes, *usable]))
        if (source := self._source(usable)) is None:
            return self._ask_the_owner(list(usable))
        self.right = self.copies[source]
        self.held = {node: self._right_in(copy) for node, copy in self.copies.items()}
        for node in (node for node in self.item.nodes if self._differs(node)):
            if why := self._why_not(node, usable[source]):
                self.leave(f"{self.item.name} was not copied from {source} to {node}: {why}")
            else:
                self.wanted[node] = set(self._build_for(node).contents)
        return None

    def _source(self, usable: Mapping[str, Artifact]) -> str | None:
        if self.options.source in usable:
            return self.options.source
        launched = self.item.launched
        rebuilt = [node for node, one in usable.items() if launched.get(node, one.content) != one.content]
        return choose_source({node: self.copies[node] for node in usable}, rebuilt)

    def _ask_the_owner(self, nodes: list[str]) -> None:
        """Builds that were compiled on each node differ even from one commit, so this is no reason to refuse."""
        if self.item.placed.is_group or not set(self.item.nodes) <= set(nodes):
            command = f"sparkctl sync {shlex.quote(self.options.profile)} --from"
            choices = " or ".join(f"`{command} {shlex.quote(node)}`" for node in nodes)
            self.leave(
                f"{self.item.name} differs between {' and '.join(nodes)}, and nothing says which is newer; "
                f"to copy one over the rest, run {choices}"
            )

    def _leave_python(self, usable: Collection[str]) -> None:
        if lacking := [node for node in self.item.nodes if node not in usable]:
            why = "it belongs to a Python environment, which cannot be copied"
            self.leave(f"install {self.item.name} on {', '.join(lacking)} yourself: {why}")

    def _why_not(self, node: str, build: Artifact) -> str | None:
        login = self.session.facts[node].login
        if login.processor and build.processor not in (None, login.processor):
            return f"it is built for {build.processor}, and that node is {login.processor}; build it there"
        place = self.item.build_on(login)
        if (
            own := posixpath.relpath(self.item.need_of(node, login).name, place.folder)
        ) not in self.right.contents:
            return f"it has no {own}, which that node's rank runs; build that too"
        if not self.copies[node].is_writable:
            return f"{login.user} may not write to {place.folder}; copy it as root"
        return None

    def _build_for(self, node: str) -> BuildCopy:
        """Leave out the programs of other ranks, unless the node has an older one."""
        login = self.session.facts[node].login
        place, own = self.item.build_on(login), self.item.need_of(node, login).name
        others = {name for name in place.programs if posixpath.join(place.folder, name) != own}
        unneeded = set() if place.is_whole_folder else others - self.copies[node].contents.keys()
        files = tuple(file for file in self.right.files if file.name not in unneeded)
        return dataclasses.replace(self.right, files=files)

    def _differs(self, node: str) -> bool:
        own, right = self.copies[node].contents.items(), self._build_for(node).contents.items()
        is_whole_folder = self.item.build_on(self.session.facts[node].login).is_whole_folder
        return own != right if is_whole_folder else not right <= own

    def _right_in(self, copy: BuildCopy) -> set[str]:
        return {name for name, _ in copy.contents.items() & self.right.contents.items()}

    def _files(self, node: str, names: Collection[str]) -> list[File]:
        return [file for file in self.right.files if file.name in names and file.name not in self.held[node]]

    def _staging(self, node: str) -> ModelDestination:
        return ModelDestination(ArtifactQuery("model", self.copies[node].staging), None, True)

    async def room_on(self, node: str) -> Room:
        files = self._files(node, self.wanted[node]) or self.right.files[:1]
        return await self.session.fleet[node].ask(MeasureRoom(self._staging(node), tuple(files)))

    async def run(self) -> None:
        # A build is installed in one go, so it comes only from a node that has all of it.
        everything = set(self.right.contents)
        holders = [
            node for node, held in self.held.items() if held == everything and node not in self.targets
        ]
        await together(self._copy(holders, node) for node in self.targets)

    async def _copy(self, holders: list[str], node: str) -> None:
        source = max(holders, key=lambda holder: bool(self.session.cables(holder, node)))
        async with explain_failure(f"copy {self.item.name} from {source} to {node}"):
            await self.move(Move(source, node, tuple(sorted(self.wanted[node]))))

    async def move(self, move: Move) -> None:
        source, node = move.source, move.target
        folder = self.item.build_on(self.session.facts[source].login).folder
        paths = {file: posixpath.join(folder, file.name) for file in self._files(node, move.names)}
        await self.fetch_files(source, node, self._staging(node), paths)
        place = self.item.build_on(self.session.facts[node].login)
        request = InstallBuild(place, self._build_for(node), self.item.name)
        installed = await self.session.fleet[node].ask(request, NO_DEADLINE)
        if installed.kept:
            self.session.display.tell(
                f"{node}: the old build is kept, until you remove it, in {installed.kept}"
            )
        if installed.missing_libraries:
            self.session.display.warn(
                f"{self.item.name} needs {', '.join(installed.missing_libraries)}, which ldd does not find on "
                f"{node}; install that there, or set `build.keep` to a folder that holds the program and its libraries"
            )

    async def _find(self, nodes: Collection[str]) -> dict[str, Artifact]:
        answers = await self.session.find(self.item, nodes)
        self._refuse_failures(answers.failures)
        return answers.replies

    async def _examine(self, nodes: Collection[str]) -> None:
        async def one(client: NodeClient) -> BuildCopy:
            request = ExamineBuild(self.item.build_on(await client.login()))
            action = f"hashing {self.item.name}"
            return await self.session.with_progress(client, action, lambda: client.ask(request, NO_DEADLINE))

        answers = await self.session.fleet.each(nodes, one)
        self._refuse_failures(answers.failures, nodes)
        self.copies = answers.replies

    def _refuse_failures(self, failures: Mapping[str, str], among: Collection[str] = ()) -> None:
        for node in (node for node in among or self.required_nodes if node in failures):
            raise Refused(f"cannot examine {self.item.name} on {node}: {failures[node]}")
