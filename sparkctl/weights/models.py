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
from sparkctl.weights.compare import (
    UNLIKE_ITS_RECORD,
    Truth,
    clash,
    disagreement,
    doubtful_in,
    judged,
    truth_of,
)
from sparkctl.weights.crew import NO_DEADLINE, Crew, doing
from sparkctl.weights.errand import Errand, Options, undecided
from sparkctl.weights.items import Item
from sparkctl.weights.waves import Move
from sparkctl.wire.weights import Announce, Fetch, File, Holding, MeasureRoom, Room, Target, Written

STREAMS = 4
RECORDS = f"{records.SUMS}, .cache/huggingface or {records.UNFINISHED}"


class ModelErrand(Errand):
    def __init__(self, crew: Crew, item: Item, options: Options) -> None:
        super().__init__(crew, item, options)
        self.holdings: dict[str, Holding] = {}
        self.truth = truth_of({})

    async def plan(self) -> None:
        await self._look()
        if not self._is_whole:
            await self._look_further()
        is_from_hub = self.need_on(self.item.nodes[0]).kind == "hub-model"
        if is_from_hub and (self.options.include or not self._is_whole):
            self.truth = await asyncio.to_thread(self._with_the_hub)
        elif not self._is_whole:
            raise Refused(self._why_not())
        self.held = {node: self.truth.held_in(holding) for node, holding in self.holdings.items()}
        self.wanted = {node: set(self.truth.files) - self.held[node] for node in self.item.nodes}

    def further_items(self) -> list[Item]:
        return self.item.second_folders(self._voices)

    async def room_on(self, node: str) -> Room:
        request = MeasureRoom(self._target(node), tuple(self._files(self.wanted[node])))
        return await self.crew.fleet[node].ask(request)

    async def carry_out(self) -> None:
        await together(self._announce(node, self.wanted[node]) for node in self.needy)
        if from_hub := set(self.truth.files).difference(*self.held.values()):
            await self._download(self.needy[0], from_hub)
        await self.spread()
        changed = [node for node in self.item.nodes if self.wanted[node] or self.holdings[node].is_unfinished]
        await together(self._announce(node, ()) for node in changed)

    async def move(self, move: Move) -> None:
        paths = {name: str(folder_of(self._target(move.source)) / name) for name in move.names}
        peer = await self.crew.offer(move.source, move.target, paths=tuple(paths.values()))
        client, target = self.crew.fleet[move.target], self._target(move.target)

        async def fetch(file: File) -> Written:
            request = Fetch(target, file, peer, paths[file.name])
            try:
                return await client.ask(request, NO_DEADLINE)
            except AgentError:  # a cut connection resumes, and a part that was wrong has been removed
                return await client.ask(request, NO_DEADLINE)

        await self._bring(move.target, move.source, move.names, fetch)

    async def _download(self, node: str, names: set[str]) -> None:
        from sparkctl.weights import hub

        client, target = self.crew.fleet[node], self._target(node)
        async with doing(f"download {self.item.name} to {node}"):
            await self._bring(node, "the Hub", names, lambda file: hub.download(client, target, file))
        self.held[node] |= names

    async def _bring(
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
                self.crew.display.tell(
                    f"{node}: the old {file.name} is kept, until you remove it, as {written.kept}"
                )
            return written

        client, total = self.crew.fleet[node], sum(file.size for file in files)
        action = f"{self.item.name} from {source}"
        written = await self.crew.watch(client, action, lambda: together(map(one, files)), total)
        self.note(node, source, [file.name for file in files], sum(one.received for one in written))

    async def _announce(self, node: str, names: Iterable[str]) -> None:
        async with doing(f"write {self.item.name} on {node}"):
            await self.crew.fleet[node].ask(Announce(self._target(node), tuple(self._files(names))))

    def _files(self, names: Iterable[str]) -> list[File]:
        return [self.truth.files[name] for name in sorted(names)]

    def _target(self, node: str) -> Target:
        truth, holding = self.truth, self.holdings[node]
        doubtful = doubtful_in(holding) if node in self._voices else ()
        return Target(self.need_on(node), truth.commit, truth.is_folder, truth.bad_in(holding), doubtful)

    @property
    def _voices(self) -> dict[str, Holding]:
        """`--from` decides, for the models that its node has."""
        source = self.options.source
        return {source: self.holdings[source]} if source and self.holdings[source].files else self.holdings

    @property
    def _is_whole(self) -> bool:
        has_weights = any(one.files and not one.error for one in self._voices.values())
        if (named := self.item.quantisation) and not ggufs_in(named, self.truth.files):
            return False
        return has_weights and not self.truth.lacking

    async def _look(self) -> None:
        answers = await self.crew.examine(self.item, self.asked_first)
        for node in self.asked_first:
            if node in answers.failures:
                raise Refused(f"cannot examine {self.item.name} on {node}: {answers.failures[node]}")
            if denied := answers.replies[node].denied:
                remedy = denied.remedy(self.crew.facts[node].login.user)
                raise Refused(f"cannot read {self.item.name} on {node}: {denied}\n  next: {remedy}")
        self._take_in(answers.replies)

    async def _look_further(self) -> None:
        """Another version on a node that does not need the model is of no concern."""
        found = judged((await self.crew.examine(self.item, await self.bystanders())).replies)
        known = self._voices.values()
        self._take_in(
            {
                n: one
                for n, one in found.items()
                if not any(disagreement(one, k) or clash(one, k) for k in known)
            }
        )

    def _take_in(self, holdings: Mapping[str, Holding]) -> None:
        self.holdings = judged({**self.holdings, **holdings})
        for (first, one), (second, other) in itertools.combinations(self.holdings.items(), 2):
            if both := clash(one, other):
                raise Refused(
                    f"{self.item.name} is not one model: {first} has {both[0]}, and {second} has {both[1]}\n"
                    "  next: move away the copy that you do not want, since sync removes nothing"
                )
        for (first, one), (second, other) in itertools.combinations(self._voices.items(), 2):
            if difference := disagreement(other, one):
                raise undecided(self.item, self.options, first, second, difference)
        self.truth = truth_of(self._voices)

    def _with_the_hub(self) -> Truth:
        from sparkctl.weights import hub

        repository, _, revision = self.need_on(self.item.nodes[0]).name.partition("@")
        commit, listed = hub.listing(repository, self.truth.commit or revision or None)
        begun = {flaw.file for flaw in self.truth.lacking} | set(self.truth.files)
        offered = [file.name for file in listed]
        if not (names := hub.matching(offered, self.options.include)):
            if self.options.include:
                self.crew.display.tell(f"warning: no file of {repository} matches --include")
            if named := self.item.quantisation:
                if not (chosen := ggufs_in(named, offered)):
                    raise Refused(
                        f"{repository} has no GGUF file of {named}; correct what follows : in `model`"
                    )
                begun |= set(chosen)
            names = hub.choose(repository, offered, begun)
        files = {file.name: file for file in listed if file.name in names} | self.truth.files
        if unknown := names - set(files):
            raise Refused(f"{self.item.name} needs {min(unknown)}, which is on no node and not on the Hub")
        return replace(self.truth, commit=commit, files=files, lacking=())

    def _why_not(self) -> str:
        if not self.truth.lacking:
            return f"no node has {self.item.name}; put it on one, and sync copies it to the others"
        where = "no node has" if self._voices is self.holdings else f"{self.options.source} does not have"
        flaws = "".join(f"\n  {flaw}" for flaw in self.truth.lacking[:10])
        if UNLIKE_ITS_RECORD in flaws:
            flaws += f"\n  if they are right, remove the record beside them: {RECORDS}"
        return f"{where} a good copy of these files of {self.item.name}; replace them on one node:{flaws}"
