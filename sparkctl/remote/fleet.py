"""All the nodes, asked at once."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sparkctl.config.cluster import Node
from sparkctl.errors import Refused
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.remote.ssh import Access
from sparkctl.wire.request import Request

T = TypeVar("T")
ClientFactory = Callable[[Node, Access], NodeClient]
CLOSE_DEADLINE = 5.0


@dataclass
class Answers(Generic[T]):
    replies: dict[str, T] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


class Fleet(dict[str, NodeClient]):
    def __init__(self, access: Access, new_client: ClientFactory = NodeClient) -> None:
        super().__init__()
        self.access, self.new_client = access, new_client

    def follow(self, nodes: Mapping[str, Node]) -> None:
        """Keep a client for each of these nodes. A connection lasts for as long as its destination."""
        kept = dict(self)
        self.clear()
        for name, node in nodes.items():
            same = name in kept and kept[name].node.destination == node.destination
            self[name] = kept.pop(name) if same else self.new_client(node, self.access)
            self[name].node = node
        for client in kept.values():
            match [one for one in self.values() if one.node.destination == client.node.destination]:
                case [renamed] if not renamed.connected:
                    client.hand_over(renamed)
                case _:
                    client.close()

    async def close(self) -> None:
        """Close every client. If a local agent outlives the event loop, asyncio prints a traceback."""
        clients = list(self.values())
        self.follow({})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_DEADLINE):
                await asyncio.gather(*(client.wait_closed() for client in clients))

    async def ask_one(self, name: str, request: Request[T]) -> T | None:
        """Return one node's reply, or None if it gave none."""
        return (await self.each([name], lambda client: client.ask(request))).replies.get(name)

    async def each(self, names: Iterable[str], ask: Callable[[NodeClient], Awaitable[T]]) -> Answers[T]:
        async def one(name: str) -> Answers[T]:
            if name not in self:
                return Answers(failures={name: "it is not in cluster.yaml"})
            try:
                return Answers({name: await ask(self[name])})
            except (Unreachable, AgentError) as error:
                return Answers(failures={name: str(error)})

        answers = Answers[T]()
        for answer in await asyncio.gather(*map(one, dict.fromkeys(names))):
            answers.replies |= answer.replies
            answers.failures |= answer.failures
        return answers


def problem_list(headline: str, problems: Mapping[str, str]) -> str:
    return "\n".join([f"{headline}:", *(f"  {name}: {problem}" for name, problem in problems.items())])


def refuse_unreachable(problems: Mapping[str, str]) -> None:
    if problems:
        raise Refused(problem_list("cannot reach every node, so nothing was changed", problems))
