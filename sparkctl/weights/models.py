"""Brings one model to its nodes: decides what each lacks and where that comes from, then moves it."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sparkctl.errors import Refused
from sparkctl.node.weights import records
from sparkctl.node.weights.destination import folder_of
from sparkctl.node.weights.hub import url_of
from sparkctl.plan.needs import ggufs_in
from sparkctl.plan.tokenizer import lacks_tokenizer
from sparkctl.remote.errors import AgentError
from sparkctl.tasks import together
from sparkctl.weights import compare, selection
from sparkctl.weights.compare import Manifest, check_hashes, conflict, disagreement, manifest_of
from sparkctl.weights.copy_order import Move
from sparkctl.weights.hub import CONTROLLER, HubRoutes, NoWayThrough, Route, through_the_controller
from sparkctl.weights.items import Item
from sparkctl.weights.session import NO_DEADLINE, TransferSession, explain_failure
from sparkctl.weights.transfer import SyncOptions, Transfer, cannot_choose, in_streams
from sparkctl.wire import weights as wire
from sparkctl.wire.hub import Download
from sparkctl.wire.weights import File, ModelCopy, ModelDestination, Room, Written

RECORDS = f"{records.SUMS}, .cache/huggingface or {records.UNFINISHED}"


class ModelTransfer(Transfer):
    def __init__(self, session: TransferSession, item: Item, options: SyncOptions) -> None:
        super().__init__(session, item, options)
        self.copies: dict[str, ModelCopy] = {}
        self.manifest = manifest_of({})

    async def plan(self) -> None:
        await self._examine_required_nodes()
        if not self._is_complete or self._lacks_tokenizer:
            await self._examine_other_nodes()
        is_from_hub = self.need_on(self.item.nodes[0]).kind == "hub-model"
        if is_from_hub and (self.options.include or not self._is_complete):
            self.manifest = await self._with_the_hub(self.options.include)
        elif not self._is_complete:
            raise Refused(self._why_incomplete())
        if self._lacks_tokenizer:
            await self._look_for_tokenizer(is_from_hub=is_from_hub)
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
            await self._download(from_hub)
        await self.copy_between_nodes()
        changed = [node for node in self.item.nodes if self.wanted[node] or self.copies[node].is_unfinished]
        await together(self._announce(node, ()) for node in changed)

    async def move(self, move: Move) -> None:
        folder = folder_of(self._destination(move.source))
        paths = {file: str(folder / file.name) for file in self._files(move.names)}
        await self.fetch_files(move.source, move.target, self._destination(move.target), paths)

    async def _download(self, names: set[str]) -> None:
        while True:
            route = await self._routes.best()
            if route.through:
                why = self._routes.problem_of(route.target)
                self.session.display.warn(
                    f"{route.target} cannot reach the Hub ({why}), so the download goes through {route.through}"
                )
            async with explain_failure(f"download {self.item.name} to {route.target}"):
                try:
                    get = functools.partial(self._download_by, route, self._files(names))
                    await self.receive(route.target, "the Hub", self._files(names), get, route.through)
                except NoWayThrough as error:
                    if not self._routes.rule_out(route, str(error)):
                        raise AgentError(self._routes.why_no_way()) from error
                else:
                    self.held[route.target] |= names
                    return

    async def _download_by(self, route: Route, files: list[File]) -> dict[str, Written]:
        hub = self.options.hub if route.through == CONTROLLER else self._routes.hub_for_nodes
        client, target = self.session.fleet[route.target], self._destination(route.target)
        if route.through is None:
            reply = await client.ask(Download(hub, target, tuple(files)), NO_DEADLINE)
            if failure := reply.failure:
                raise (AgentError if failure.is_final else NoWayThrough)(failure.message)
            return reply.written
        if route.through == CONTROLLER:
            return await in_streams(files, lambda file: through_the_controller(client, hub, target, file))
        urls = {file: url_of(hub, target, file) for file in files}
        try:
            sizes = {url: file.size for file, url in urls.items()}
            peer = await self.session.offer(route.through, route.target, hub=hub, downloads=sizes)
            return await self.from_peer(route.target, peer, target, urls)
        except (
            AgentError
        ) as error:  # if the cause is not that node, the controller meets it too, and reports it
            raise NoWayThrough(str(error)) from error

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

    @property
    def _lacks_tokenizer(self) -> bool:
        return self.item.needs_tokenizer and lacks_tokenizer(self.manifest.files)

    async def _look_for_tokenizer(self, *, is_from_hub: bool) -> None:
        """The weights are whole, so a Hub that is out of reach is no reason to refuse."""
        advice = "copy the tokenizer's files into its folder on one node, and run sync again"
        if is_from_hub:
            advice = "the Hub has none for it either, so name one in `args`"
            try:
                self.manifest = await self._with_the_hub(include=())
            except Refused as error:
                advice = str(error)
        if self._lacks_tokenizer:
            self.leave(
                f"{self.item.name} has no tokenizer, which {self.item.placed.engine.name} needs; {advice}"
            )

    @functools.cached_property
    def _routes(self) -> HubRoutes:
        repository = self.need_on(self.item.nodes[0]).name.partition("@")[0]
        return HubRoutes(self.session, self.options.hub, repository, self.item.nodes)

    async def _with_the_hub(self, include: Sequence[str]) -> Manifest:
        repository, _, revision = self.need_on(self.item.nodes[0]).name.partition("@")
        listing = await self._routes.listing(self.manifest.commit or revision or None)
        commit, listed = listing.commit, listing.files
        begun = {flaw.file for flaw in self.manifest.lacking} | set(self.manifest.files)
        offered = [file.name for file in listed]
        if not (names := selection.matching(offered, include)):
            if include:
                self.session.display.warn(f"no file of {repository} matches --include")
            if named := self.item.quantisation:
                if not (chosen := ggufs_in(named, offered)):
                    raise Refused(
                        f"{repository} has no GGUF file of {named}; correct what follows : in `model`"
                    )
                begun |= set(chosen)
            names = selection.choose(repository, offered, begun)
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
