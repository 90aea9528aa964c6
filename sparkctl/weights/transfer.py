"""What bringing a model, an image and a build have in common."""

import abc
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from sparkctl.api.sync import Copy, describe_copy
from sparkctl.errors import Refused
from sparkctl.remote.errors import AgentError
from sparkctl.tasks import together
from sparkctl.weights.copy_order import Move, copy_rounds
from sparkctl.weights.items import Item
from sparkctl.weights.session import NO_DEADLINE, TransferSession, explain_failure
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.codec import encode
from sparkctl.wire.weights import STREAMS, Fetch, File, Hub, ModelDestination, Peer, Room, Written


class SyncOptions(NamedTuple):
    profile: str
    source: str | None = None
    """The node whose copy is right."""
    include: Sequence[str] = ()
    hub: Hub = Hub("")
    only_missing: bool = False
    """Do not hash what passes a launch's check."""


class Transfer(abc.ABC):
    def __init__(self, session: TransferSession, item: Item, options: SyncOptions) -> None:
        self.session, self.item, self.options = session, item, options
        self.held: dict[str, set[str]] = {}
        self.wanted: dict[str, set[str]] = {}
        self.completed: list[Copy] = []
        self.left: list[str] = []
        self.is_skipped = False

    @abc.abstractmethod
    async def plan(self) -> None:
        """Fills in `held` and `wanted`, or refuses. It changes nothing."""

    @abc.abstractmethod
    async def room_on(self, node: str) -> Room: ...

    @abc.abstractmethod
    async def run(self) -> None: ...

    @abc.abstractmethod
    async def move(self, move: Move) -> None: ...

    def further_items(self) -> list[Item]:
        """Gives what `plan` found that the item needs besides."""
        return []

    @property
    def targets(self) -> list[str]:
        return [node for node, names in self.wanted.items() if names]

    @property
    def required_nodes(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.item.nodes, self.options.source])))

    def need_on(self, node: str) -> ArtifactQuery:
        return self.item.need_on(self.session.facts[node].login)

    async def other_nodes(self) -> list[str]:
        """List the cluster's other nodes that answer, since they may save a download."""
        return await self.session.answering(
            node for node in self.session.fleet if node not in self.required_nodes
        )

    def leave(self, problem: str) -> None:
        """Report something that only the owner can put right, and that is no reason to stop."""
        self.left.append(problem)
        self.session.display.warn(problem)

    async def copy_between_nodes(self) -> None:
        async def one(move: Move) -> None:
            async with explain_failure(f"copy {self.item.name} from {move.source} to {move.target}"):
                await self.move(move)

        for moves in copy_rounds(self.held, self.wanted, lambda *pair: bool(self.session.cables(*pair))):
            await together(map(one, moves))

    async def fetch_files(
        self, source: str, node: str, target: ModelDestination, paths: Mapping[File, str]
    ) -> None:
        """Copy files from their paths on `source`."""
        peer = await self.session.offer(source, node, paths=tuple(paths.values()))
        await self.receive(node, source, list(paths), lambda: self.from_peer(node, peer, target, paths))

    async def from_peer(
        self, node: str, peer: Peer, target: ModelDestination, paths: Mapping[File, str]
    ) -> dict[str, Written]:
        async def fetch(file: File) -> Written:
            client, request = self.session.fleet[node], Fetch(target, file, peer, paths[file])
            try:
                return await client.ask(request, NO_DEADLINE)
            except AgentError:  # a cut connection resumes, and a part that was wrong has been removed
                return await client.ask(request, NO_DEADLINE)

        return await in_streams(list(paths), fetch)

    async def receive(
        self,
        node: str,
        source: str,
        files: Sequence[File],
        get: Callable[[], Awaitable[dict[str, Written]]],
        through: str | None = None,
    ) -> None:
        action = f"getting {self.item.name} from {source}{f' through {through}' if through else ''}"
        total = sum(file.size for file in files)
        written = await self.session.with_progress(self.session.fleet[node], action, get, total)
        for name, kept in ((name, one.kept) for name, one in written.items() if one.kept):
            self.session.display.tell(f"{node}: the old {name} is kept, until you remove it, as {kept}")
        self.record_copy(
            node, source, sorted(written), sum(one.received for one in written.values()), through
        )

    def record_copy(
        self, node: str, source: str, files: Sequence[str], size: int, through: str | None = None
    ) -> None:
        self.completed.append(Copy(self.item.kind, self.item.name, node, source, through, tuple(files), size))
        # `sync` lists its copies in its result, and `up` has only its progress to show them in.
        if self.options.only_missing:
            self.session.display.tell(describe_copy(encode(self.completed[-1])))


async def in_streams(files: Sequence[File], get: Callable[[File], Awaitable[Written]]) -> dict[str, Written]:
    """After a failure no further file begins. Those under way end first, since the node goes on writing them."""
    written: dict[str, Written] = {}
    errors: list[AgentError] = []
    # The largest first, so that none is left running alone at the end.
    waiting = sorted(files, key=lambda file: file.size)

    async def stream() -> None:
        while waiting and not errors:
            file = waiting.pop()
            try:
                written[file.name] = await get(file)
            except AgentError as error:
                errors.append(type(error)(f"{file.name}: {error}"))

    await together(stream() for _ in range(STREAMS))
    if errors:
        raise errors[0]
    return written


def cannot_choose(item: Item, options: SyncOptions, first: str, second: str, difference: str) -> Refused:
    """Ask the owner to choose. A majority would be no answer, since the odd one out may be the newer copy."""
    command = f"sparkctl sync {shlex.quote(options.profile)} --from"
    return Refused(
        f"cannot tell which {item.name} is right: against {first}, {second} has {difference}\n"
        f"  next: `{command} {shlex.quote(first)}` or `{command} {shlex.quote(second)}`"
    )
