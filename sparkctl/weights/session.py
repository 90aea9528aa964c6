"""The nodes at work for one `sync` or `verify`: long requests with their progress, and the routes between nodes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from typing import Any, Protocol, TypeVar

from sparkctl.clock import monotonic
from sparkctl.errors import SparkctlError
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.fleet import Answers, Fleet
from sparkctl.remote.node import NodeClient
from sparkctl.roce.fabric import plan_fabric
from sparkctl.roce.rails import wired
from sparkctl.tasks import end
from sparkctl.units import show_time
from sparkctl.weights.certificate import make_credential
from sparkctl.weights.items import Item
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Gather
from sparkctl.wire.weights import BeginSync, Count, Examine, ModelCopy, Offer, Peer, Reach

T = TypeVar("T")
POLL_INTERVAL = 0.5
# Long work is bounded by its progress, and by the node's answering at all.
NO_DEADLINE = 7 * 86400.0
# Longer than the Hub's rate limit can make a download wait.
STALL_TIMEOUT = 400.0
MEMORY_TIMEOUT = 1800.0
FACTS_DEADLINE = 60.0


class Display(Protocol):
    def tell(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def bar(
        self, node: str, action: str
    ) -> contextlib.AbstractContextManager[Callable[[int, int], None]]: ...


class TransferSession:
    def __init__(self, fleet: Fleet, display: Display, name: str = "") -> None:
        """`name` is the same for each attempt of one sync."""
        self.fleet, self.display, self._begin = fleet, display, BeginSync(name)
        self.facts: dict[str, Facts] = {}
        self.tried: set[str] = set()
        self._failures: dict[str, str] = {}
        self._dropped: set[str] = set()
        self._credential = make_credential()

    async def connect(self, nodes: Collection[str]) -> dict[str, str]:
        """Read the nodes' facts, and return the reason for each node that is out of reach."""

        async def one(client: NodeClient) -> Facts:
            await client.ask(self._begin, FACTS_DEADLINE)
            return await client.ask(Gather(query_gpu=False), FACTS_DEADLINE)

        new = [node for node in nodes if node not in self.tried]
        self.tried.update(new)
        answers = await self.fleet.each(new, one)
        self.facts |= answers.replies
        self._failures |= answers.failures
        return {node: self._failures[node] for node in nodes if node in self._failures}

    async def answering(self, nodes: Iterable[str]) -> list[str]:
        asked = list(nodes)
        unreachable = await self.connect(asked)
        return [node for node in asked if node not in unreachable]

    async def lost_nodes(self, required: Collection[str]) -> list[str]:
        """After a failure, name the nodes that are away or that have a new agent, since that would explain it."""
        answers = await self.fleet.each(self.facts, lambda client: client.ask(self._begin))
        away = [node for node in required if node in self._failures and self.fleet[node].problem]
        restarted = [node for node, is_new in answers.replies.items() if is_new]
        return sorted({*away, *answers.failures, *restarted, *self._dropped})

    async def find(self, item: Item, nodes: Iterable[str]) -> Answers[Artifact]:
        async def one(client: NodeClient) -> Artifact:
            need = item.need_of(client.node.name, await client.login())
            return (await client.ask(Gather((need,), query_gpu=False), FACTS_DEADLINE)).artifacts[need.key]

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
        name = client.node.name
        before = last = await client.ask(Count())
        task, moved = asyncio.ensure_future(work()), monotonic()
        try:
            with self.display.bar(name, action) as show:
                while not (await asyncio.wait([task], timeout=POLL_INTERVAL))[0]:
                    if (now := await client.ask(Count())) != last:
                        last, moved = now, monotonic()
                    elif now.waits_for_memory:
                        self._wait_for_memory(name, monotonic() - moved)
                    elif monotonic() - moved > stall:
                        raise AgentError(f"no byte has moved for {stall:g}s; a disk or a mount may hang")
                    show(now.done - before.done, total or now.to_hash - before.to_hash)
            return task.result()
        except Unreachable:
            self._dropped.add(name)  # it may answer again by the time that anyone asks
            raise
        finally:
            await end([task])

    def _wait_for_memory(self, node: str, waited: float) -> None:
        self.display.warn(f"{node} has almost no memory available, so the work there waits until it has more")
        if waited > MEMORY_TIMEOUT:
            raise AgentError(
                f"it has had almost no memory for {show_time(MEMORY_TIMEOUT)}; stop a workload there"
            )

    def cables(self, source: str, target: str) -> list[str]:
        """Return the source's addresses on the rails that the two share."""
        nodes = [(self.fleet[node].node, self.facts[node]) for node in (source, target)]
        near, far = plan_fabric(nodes).links
        return [rail.address for rail in near.rails_to(far)]

    async def offer(self, source: str, target: str, **offered: Any) -> Peer:
        """Have `source` serve what `Offer` names, on an address that `target` has reached."""
        cables, problems = self.cables(source, target), []
        for address in (*cables, wired(self.facts[source])[1]):
            try:
                peer = await self.fleet[source].ask(Offer(address, self._credential, **offered))
                await self.fleet[target].ask(Reach(peer))
            except AgentError as error:
                problems.append(f"{address}: {error}")
                continue
            if address not in cables:
                self.display.warn(f"no rail leads from {target} to {source}; using the slower {address}")
            return peer
        raise AgentError(f"it cannot connect to {source} ({'; '.join(problems)}); is a firewall in the way?")


@contextlib.asynccontextmanager
async def explain_failure(action: str) -> AsyncIterator[None]:
    try:
        yield
    except (AgentError, Unreachable) as error:
        raise SparkctlError(f"cannot {action}: {error}") from error
