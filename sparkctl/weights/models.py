"""Brings one model to its nodes: decides what each lacks and where that comes from, then moves it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace

from sparkctl.errors import Refused
from sparkctl.node.weights import records
from sparkctl.node.weights.destination import folder_of
from sparkctl.plan.needs import ggufs_in
from sparkctl.remote.errors import AgentError
from sparkctl.tasks import together
from sparkctl.weights import compare
from sparkctl.weights.compare import Manifest, check_hashes, conflict, disagreement, manifest_of
from sparkctl.weights.copy_order import Move
from sparkctl.weights.items import Item
from sparkctl.weights.session import NO_DEADLINE, TransferSession, explain_failure
from sparkctl.weights.transfer import SyncOptions, Transfer, cannot_choose
from sparkctl.wire import weights as wire
from sparkctl.wire.weights import File, ModelCopy, ModelDestination, Room, Written

STREAMS = 4
RECORDS = f"{records.SUMS}, .cache/huggingface or {records.UNFINISHED}"


class ModelTransfer(Transfer):
    def __init__(self, session: TransferSession, item: Item, options: SyncOptions) -> None:
        super().__init__(session, item, options)
        self.copies: dict[str, ModelCopy] = {}
        self.manifest = manifest_of({})

    async def plan(self) -> None:
        await self._examine_required_nodes()
        if not self._is_complete:
            await self._examine_other_nodes()
        is_from_hub = self.need_on(self.item.nodes[0]).kind == "hub-model"
        if is_from_hub and (self.options.include or not self._is_complete):
            self.manifest = await asyncio.to_thread(self._with_the_hub)
        elif not self._is_complete:
            raise Refused(self._why_incomplete())
        self.held = {node: self.manifest.held_in(copy) for node, copy in self.copies.items()}
        self.wanted = {node: set(self.manifest.files) - self.held[node] for node in self.item.nodes}

    def further_items(self) -> list[Item]:
        return self.item.second_folders(self._trusted_copies)

    async def room_on(self, node: str) -> Room:
        request = wire.MeasureRoom(self._destination(node), tuple(self._files(self.wanted[node])))
        return await self.session.fleet[node].ask(request)

    async def run(self) -> None:
        await together(self._announce(node, self.wanted[node]) for node in self.targets)
        if from_hub := set(self.manifest.files).difference(*self.held.values()):
            await self._download(self.targets[0], from_hub)
        await self.copy_between_nodes()
        changed = [node for node in self.item.nodes if self.wanted[node] or self.copies[node].is_unfinished]
        await together(self._announce(node, ()) for node in changed)

    async def move(self, move: Move) -> None:
        paths = {name: str(folder_of(self._destination(move.source)) / name) for name in move.names}
        peer = await self.session.offer(move.source, move.target, paths=tuple(paths.values()))
        client, target = self.session.fleet[move.target], self._destination(move.target)

        async def fetch(file: File) -> Written:
            request = wire.Fetch(target, file, peer, paths[file.name])
            try:
                return await client.ask(request, NO_DEADLINE)
            except AgentError:  # a cut connection resumes, and a part that was wrong has been removed
                return await client.ask(request, NO_DEADLINE)

        await self._receive(move.target, move.source, move.names, fetch)

    async def _download(self, node: str, names: set[str]) -> None:
        from sparkctl.weights import hub

        client, target = self.session.fleet[node], self._destination(node)
        async with explain_failure(f"download {self.item.name} to {node}"):
            await self._receive(node, "the Hub", names, lambda file: hub.download(client, target, file))
        self.held[node] |= names

    async def _receive(
        self, node: str, source: str, names: Iterable[str], get: Callable[[File], Awaitable[Written]]
    ) -> None:
        files, streams = self._files(names), asyncio.Semaphore(STREAMS)

        async def one(file: File) -> Written:
            async with streams:
                try:
                    written = await get(file)
                except AgentError as error:
                    raise AgentError(f"{file.name}: {error}") from error
            if written.kept:
                note = f"the old {file.name} is kept, until you remove it, as {written.kept}"
                self.session.display.tell(f"{node}: {note}")
            return written

        client, total = self.session.fleet[node], sum(file.size for file in files)
        action = f"{self.item.name} from {source}"
        written = await self.session.with_progress(client, action, lambda: together(map(one, files)), total)
        self.record_copy(node, source, [file.name for file in files], sum(one.received for one in written))

    async def _announce(self, node: str, names: Iterable[str]) -> None:
        request = wire.Announce(self._destination(node), tuple(self._files(names)))
        async with explain_failure(f"write {self.item.name} on {node}"):
            await self.session.fleet[node].ask(request)

    def _files(self, names: Iterable[str]) -> list[File]:
        return [self.manifest.files[name] for name in sorted(names)]

    def _destination(self, node: str) -> ModelDestination:
        manifest, copy, need = self.manifest, self.copies[node], self.need_on(node)
        doubtful = compare.doubtful_in(copy) if node in self._trusted_copies else ()
        return ModelDestination(need, manifest.commit, manifest.is_folder, manifest.bad_in(copy), doubtful)

    @property
    def _trusted_copies(self) -> dict[str, ModelCopy]:
        """The copy of the `--from` node if it has one, and otherwise all."""
        source = self.options.source
        return {source: self.copies[source]} if source and self.copies[source].files else self.copies

    @property
    def _is_complete(self) -> bool:
        has_weights = any(one.files and not one.error for one in self._trusted_copies.values())
        if (named := self.item.quantisation) and not ggufs_in(named, self.manifest.files):
            return False
        return has_weights and not self.manifest.lacking

    async def _examine_required_nodes(self) -> None:
        answers = await self.session.examine(self.item, self.required_nodes)
        for node in self.required_nodes:
            if node in answers.failures:
                raise Refused(f"cannot examine {self.item.name} on {node}: {answers.failures[node]}")
            if denied := answers.replies[node].denied:
                remedy = denied.remedy(self.session.facts[node].login.user)
                raise Refused(f"cannot read {self.item.name} on {node}: {denied}\n  next: {remedy}")
        self._add_copies(answers.replies)

    async def _examine_other_nodes(self) -> None:
        """Add the copies that agree with ours. Another version on a node that does not need it is no concern."""
        found = check_hashes((await self.session.examine(self.item, await self.other_nodes())).replies)
        self._add_copies({node: copy for node, copy in found.items() if self._agrees(copy)})

    def _agrees(self, copy: ModelCopy) -> bool:
        return not any(
            disagreement(copy, one) or conflict(copy, one) for one in self._trusted_copies.values()
        )

    def _add_copies(self, copies: Mapping[str, ModelCopy]) -> None:
        self.copies = check_hashes({**self.copies, **copies})
        for (first, one), (second, other) in itertools.combinations(self.copies.items(), 2):
            if both := conflict(one, other):
                raise Refused(
                    f"{self.item.name} is not one model: {first} has {both[0]}, and {second} has {both[1]}\n"
                    "  next: move away the copy that you do not want, since sync removes nothing"
                )
        for (first, one), (second, other) in itertools.combinations(self._trusted_copies.items(), 2):
            if difference := disagreement(other, one):
                raise cannot_choose(self.item, self.options, first, second, difference)
        self.manifest = manifest_of(self._trusted_copies)

    def _with_the_hub(self) -> Manifest:
        from sparkctl.weights import hub

        repository, _, revision = self.need_on(self.item.nodes[0]).name.partition("@")
        commit, listed = hub.listing(repository, self.manifest.commit or revision or None)
        begun = {flaw.file for flaw in self.manifest.lacking} | set(self.manifest.files)
        offered = [file.name for file in listed]
        if not (names := hub.matching(offered, self.options.include)):
            if self.options.include:
                self.session.display.tell(f"warning: no file of {repository} matches --include")
            if named := self.item.quantisation:
                if not (chosen := ggufs_in(named, offered)):
                    raise Refused(
                        f"{repository} has no GGUF file of {named}; correct what follows : in `model`"
                    )
                begun |= set(chosen)
            names = hub.choose(repository, offered, begun)
        files = {file.name: file for file in listed if file.name in names} | self.manifest.files
        if unknown := names - set(files):
            raise Refused(f"{self.item.name} needs {min(unknown)}, which is on no node and not on the Hub")
        return replace(self.manifest, commit=commit, files=files, lacking=())

    def _why_incomplete(self) -> str:
        if not self.manifest.lacking:
            return f"no node has {self.item.name}; put it on one, and sync copies it to the others"
        where = (
            "no node has" if self._trusted_copies is self.copies else f"{self.options.source} does not have"
        )
        flaws = "".join(f"\n  {flaw}" for flaw in self.manifest.lacking[:10])
        if compare.HASH_MISMATCH in flaws:
            flaws += f"\n  if they are right, remove the record beside them: {RECORDS}"
        return f"{where} a good copy of these files of {self.item.name}; replace them on one node:{flaws}"
