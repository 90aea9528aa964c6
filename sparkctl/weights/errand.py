"""What bringing a model and bringing an image have in common."""

import abc
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from sparkctl.errors import Refused
from sparkctl.tasks import together
from sparkctl.weights.crew import Crew, doing
from sparkctl.weights.items import Item
from sparkctl.weights.waves import Move, waves
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.weights import Room


class Options(NamedTuple):
    profile: str
    source: str | None = None
    """The node whose copy is right."""
    include: Sequence[str] = ()


class Errand(abc.ABC):
    def __init__(self, crew: Crew, item: Item, options: Options) -> None:
        self.crew, self.item, self.options = crew, item, options
        self.held: dict[str, set[str]] = {}
        self.wanted: dict[str, set[str]] = {}
        self.copies: list[dict[str, Any]] = []

    @abc.abstractmethod
    async def plan(self) -> None:
        """Fills in `held` and `wanted`, or refuses. It changes nothing."""

    @abc.abstractmethod
    async def room_on(self, node: str) -> Room: ...

    @abc.abstractmethod
    async def carry_out(self) -> None: ...

    @abc.abstractmethod
    async def move(self, move: Move) -> None: ...

    def further_items(self) -> list[Item]:
        """Gives what `plan` found that the item needs besides."""
        return []

    @property
    def needy(self) -> list[str]:
        return [node for node, names in self.wanted.items() if names]

    @property
    def asked_first(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.item.nodes, self.options.source])))

    def need_on(self, node: str) -> ArtifactQuery:
        return self.item.need_on(self.crew.facts[node].login)

    async def bystanders(self) -> list[str]:
        """The cluster's other nodes that answer, which may have what would else be downloaded."""
        others = [node for node in self.crew.fleet if node not in self.asked_first]
        silent = await self.crew.connect(others)
        return [node for node in others if node not in silent]

    async def spread(self) -> None:
        async def one(move: Move) -> None:
            async with doing(f"copy {self.item.name} from {move.source} to {move.target}"):
                await self.move(move)

        for wave in waves(self.held, self.wanted, lambda *pair: bool(self.crew.cables(*pair))):
            await together(map(one, wave))

    def note(self, node: str, source: str, files: Sequence[str], size: int) -> None:
        kind = "image" if self.item.is_image else "model"
        self.copies.append(
            {
                "kind": kind,
                "name": self.item.name,
                "node": node,
                "from": source,
                "files": files,
                "bytes": size,
            }
        )


def undecided(item: Item, options: Options, first: str, second: str, difference: str) -> Refused:
    """A majority would be no answer: the odd one out may be the owner's newer copy."""
    command = f"sparkctl sync {shlex.quote(options.profile)} --from"
    return Refused(
        f"cannot tell which {item.name} is right: against {first}, {second} has {difference}\n"
        f"  next: `{command} {shlex.quote(first)}` or `{command} {shlex.quote(second)}`"
    )
