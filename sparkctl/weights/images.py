"""Brings one image to its nodes: pulled once, and known by its content, since IDs differ between stores."""

import dataclasses
import re
from collections.abc import Sequence

from sparkctl.errors import Refused, SparkctlError
from sparkctl.remote.errors import AgentError
from sparkctl.tasks import together
from sparkctl.weights.copy_order import Move
from sparkctl.weights.session import NO_DEADLINE, explain_failure
from sparkctl.weights.transfer import Transfer, cannot_choose
from sparkctl.wire.requests import DropCaches
from sparkctl.wire.weights import GetImage, MeasureImage, Peer, Room

# Docker says nothing while it pulls or unpacks.
DOCKER_STALL_TIMEOUT = 6 * 3600.0
DROP_DEADLINE = 200.0


class ImageTransfer(Transfer):
    async def plan(self) -> None:
        contents, source = await self._contents(self.required_nodes), self.options.source
        if not contents and not source:
            contents = await self._contents(await self.other_nodes())
        first = source if source in contents else next(iter(contents), "")
        equal = [node for node, content in contents.items() if content == contents[first]]
        if first != source and (others := [node for node in contents if node not in equal]):
            raise cannot_choose(self.item, self.options, first, others[0], "other layers or settings")
        self.held = {node: {self.item.name} for node in equal}
        self.wanted = {node: {self.item.name} for node in self.item.nodes if node not in equal}

    async def room_on(self, node: str) -> Room:
        """Ask for twice the image's size, since `docker load` keeps the archive while it unpacks it."""
        room = await self.session.fleet[node].ask(MeasureImage(self.item.name))
        return dataclasses.replace(room, needed=2 * await self._size())

    async def _size(self) -> int:
        """Return the image's size, or 0 if no node has it yet."""
        holder = next(iter(self.held), None)
        return (await self.session.fleet[holder].ask(MeasureImage(self.item.name))).needed if holder else 0

    async def run(self) -> None:
        if not self.targets:
            return
        # An archive does not carry the digest that such a name rests on.
        by_digest = "@" in self.item.name
        await together(map(self._pull, self.targets if by_digest else [] if self.held else self.targets[:1]))
        await self.copy_between_nodes()
        if len(set((await self._contents(self.item.nodes)).values())) > 1:
            raise SparkctlError(f"{self.item.name} still differs between the nodes; did its tag just move?")
        # Docker's files are root's, so they can be evicted only where sudo allows a drop.
        nodes = self.held.keys() | self.targets
        await self.session.fleet.each(nodes, lambda client: client.ask(DropCaches(), DROP_DEADLINE))

    async def move(self, move: Move) -> None:
        peer = await self.session.offer(move.source, move.target, images=move.names)
        try:
            await self._get(move.target, move.source, peer)
        except AgentError as error:
            if not re.search("`docker (save|load)` failed", str(error)):
                raise
            await self._pull_instead(move, error)

    async def _pull_instead(self, move: Move, error: AgentError) -> None:
        """Pull an image that did not load, as happens between different kinds of image store."""
        try:
            await self._get(move.target, "its registry", None)
        except AgentError as second:
            raise AgentError(f"{error}; a pull there failed too: {second}") from second
        if len(set((await self._contents([move.source, move.target])).values())) > 1:
            raise AgentError(f"{error}; a pull there brought another image than {move.source} has")

    async def _pull(self, node: str) -> None:
        async with explain_failure(f"pull {self.item.name} on {node}"):
            await self._get(node, "its registry", None)
        self.held[node] = {self.item.name}

    async def _get(self, node: str, source: str, peer: Peer | None) -> None:
        client, request = self.session.fleet[node], GetImage(self.item.name, peer)
        action, size = f"getting {self.item.name} from {source}", await self._size() if peer else 0
        written = await self.session.with_progress(
            client, action, lambda: client.ask(request, NO_DEADLINE), size, stall=DOCKER_STALL_TIMEOUT
        )
        self.record_copy(node, source, [], written.received)

    async def _contents(self, nodes: Sequence[str]) -> dict[str, str]:
        answers = await self.session.find(self.item, nodes)
        errors = {node: found.error for node, found in answers.replies.items() if found.error}
        problems = answers.failures | {node: error for node, error in errors.items() if error != "is missing"}
        for node in (node for node in self.required_nodes if node in problems):
            raise Refused(f"cannot look for {self.item.name} on {node}: {problems[node]}")
        return {node: found.content for node, found in answers.replies.items() if found.content}
