"""What bringing a model and bringing an image have in common."""

import abc
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from sparkctl.errors import Refused
from sparkctl.tasks import together
from sparkctl.weights.copy_order import Move, copy_rounds
from sparkctl.weights.items import Item
from sparkctl.weights.session import TransferSession, explain_failure
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.weights import Room


class SyncOptions(NamedTuple):
    profile: str
    source: str | None = None
    """The node whose copy is right."""
    include: Sequence[str] = ()


class Transfer(abc.ABC):
    def __init__(self, session: TransferSession, item: Item, options: SyncOptions) -> None:
        self.session, self.item, self.options = session, item, options
        self.held: dict[str, set[str]] = {}
        self.wanted: dict[str, set[str]] = {}
        self.completed: list[dict[str, Any]] = []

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
        others = [node for node in self.session.fleet if node not in self.required_nodes]
        unreachable = await self.session.connect(others)
        return [node for node in others if node not in unreachable]

    async def copy_between_nodes(self) -> None:
        async def one(move: Move) -> None:
            async with explain_failure(f"copy {self.item.name} from {move.source} to {move.target}"):
                await self.move(move)

        for moves in copy_rounds(self.held, self.wanted, lambda *pair: bool(self.session.cables(*pair))):
            await together(map(one, moves))

    def record_copy(self, node: str, source: str, files: Sequence[str], size: int) -> None:
        what = {"kind": "image" if self.item.is_image else "model", "name": self.item.name}
        self.completed.append({**what, "node": node, "from": source, "files": files, "bytes": size})


def cannot_choose(item: Item, options: SyncOptions, first: str, second: str, difference: str) -> Refused:
    """Ask the owner to choose. A majority would be no answer, since the odd one out may be the newer copy."""
    command = f"sparkctl sync {shlex.quote(options.profile)} --from"
    return Refused(
        f"cannot tell which {item.name} is right: against {first}, {second} has {difference}\n"
        f"  next: `{command} {shlex.quote(first)}` or `{command} {shlex.quote(second)}`"
    )
