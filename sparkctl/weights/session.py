"""The nodes at work for one command: long requests with their progress, and the routes between nodes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Protocol, TypeVar

from sparkctl.errors import SparkctlError
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.fleet import Answers, Fleet
from sparkctl.remote.node import NodeClient
from sparkctl.roce.fabric import plan_fabric
from sparkctl.roce.rails import wired
from sparkctl.tasks import end
from sparkctl.weights.certificate import make_credential
from sparkctl.weights.items import Item
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Gather
from sparkctl.wire.weights import Count, Examine, ModelCopy, Offer, Peer, Reach

T = TypeVar("T")
POLL_INTERVAL = 0.25
# Long work is bounded by its progress, and by the node's answering at all.
NO_DEADLINE = 7 * 86400.0
STALL_TIMEOUT = 300.0
FACTS_DEADLINE = 60.0


class Display(Protocol):
    def tell(self, message: str) -> None: ...

    def bar(self, label: str) -> contextlib.AbstractContextManager[Callable[[int, int], None]]: ...


class TransferSession:
    def __init__(self, fleet: Fleet, display: Display) -> None:
        self.fleet, self.display = fleet, display
        self.facts: dict[str, Facts] = {}
        self._credential = make_credential()

    async def connect(self, nodes: Iterable[str]) -> dict[str, str]:
        """Read the nodes' facts, and return the reason for each node that is out of reach."""
        new = [node for node in nodes if node not in self.facts]
        answers = await self.fleet.each(new, lambda client: client.ask(Gather(), FACTS_DEADLINE))
        self.facts |= answers.replies
        return answers.failures

    async def find(self, item: Item, nodes: Iterable[str]) -> Answers[Artifact]:
        async def one(client: NodeClient) -> Artifact:
            need = item.need_on(await client.login())
            return (await client.ask(Gather((need,)), FACTS_DEADLINE)).artifacts[need.key]

        return await self.fleet.each(nodes, one)

    async def examine(self, item: Item, nodes: Iterable[str]) -> Answers[ModelCopy]:
        async def one(client: NodeClient) -> ModelCopy:
            request = Examine(item.need_on(await client.login()))
            action = f"hashing {item.name}"
            return await self.with_progress(client, action, lambda: client.ask(request, NO_DEADLINE))

        return await self.fleet.each(nodes, one)

    async def with_progress(
        self,
        client: NodeClient,
        action: str,
        work: Callable[[], Awaitable[T]],
        total: int = 0,
        stall: float = STALL_TIMEOUT,
    ) -> T:
        before = last = await client.ask(Count())
        task, moved = asyncio.ensure_future(work()), time.monotonic()
        try:
            with self.display.bar(f"{client.node.name}: {action}") as show:
                while not (await asyncio.wait([task], timeout=POLL_INTERVAL))[0]:
                    if (now := await client.ask(Count())) != last:
                        last, moved = now, time.monotonic()
                    elif time.monotonic() - moved > stall:
                        raise AgentError(f"no byte has moved for {stall:g}s; a disk or a mount may hang")
                    show(now.done - before.done, total or now.to_hash - before.to_hash)
            return task.result()
        finally:
            await end([task])

    def cables(self, source: str, target: str) -> list[str]:
        """Return the source's addresses on the rails that the two share."""
        nodes = [(self.fleet[node].node, self.facts[node]) for node in (source, target)]
        near, far = plan_fabric(nodes).links
        return [rail.address for rail in near.rails_to(far)]

    async def offer(
        self, source: str, target: str, *, paths: tuple[str, ...] = (), images: tuple[str, ...] = ()
    ) -> Peer:
        """Have `source` serve these, on an address that `target` has reached. The controller may reach none."""
        cables, problems = self.cables(source, target), []
        for address in (*cables, wired(self.facts[source])[1]):
            try:
                peer = await self.fleet[source].ask(Offer(address, self._credential, paths, images))
                await self.fleet[target].ask(Reach(peer))
            except AgentError as error:
                problems.append(f"{address}: {error}")
                continue
            if address not in cables:
                self.display.tell(
                    f"warning: no rail leads from {target} to {source}; using the slower {address}"
                )
            return peer
        raise AgentError(f"it cannot connect to {source} ({'; '.join(problems)}); is a firewall in the way?")


@contextlib.asynccontextmanager
async def explain_failure(action: str) -> AsyncIterator[None]:
    try:
        yield
    except (AgentError, Unreachable) as error:
        raise SparkctlError(f"cannot {action}: {error}") from error
