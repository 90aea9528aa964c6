"""Finds a way to the Hub and downloads by it: a node that needs the model, another node, or else the controller."""

import asyncio
import base64
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from sparkctl.errors import Refused
from sparkctl.node.weights import hub as hub_client
from sparkctl.remote.errors import AgentError
from sparkctl.remote.node import NodeClient
from sparkctl.weights.session import NO_DEADLINE, STALL_TIMEOUT, TransferSession
from sparkctl.wire.hub import Listing, ListRepository, ReachHub
from sparkctl.wire.weights import Append, File, Hub, ModelDestination, Written

T = TypeVar("T")
CONTROLLER = "the controller"
REACH_DEADLINE = 30.0
# Long enough to sit out the Hub's rate limit.
LISTING_DEADLINE = 1500.0


class NoWayThrough(AgentError):
    """This way to the Hub has failed, and another may work."""


class Route(NamedTuple):
    target: str
    """The node that stores the download."""
    through: str | None
    """The node that passes it on, or `CONTROLLER`."""


class HubRoutes:
    def __init__(self, session: TransferSession, hub: Hub, repository: str, nodes: Sequence[str]) -> None:
        """`nodes` are those that need the model."""
        self.session, self.hub, self.repository, self.nodes = session, hub, repository, nodes
        self.hub_for_nodes = Hub(hub.endpoint, hub.token)
        """The controller's proxy means nothing on a node."""
        self._reaches: dict[str, bool] = {}
        self._problems: dict[str, str] = {}

    async def listing(self, revision: str | None) -> Listing:
        if not self.hub.endpoint:
            raise Refused(f"cannot download {self.repository}: HF_HUB_OFFLINE is set; unset it to allow that")
        own = ListRepository(self.hub, self.repository, revision)
        request = ListRepository(self.hub_for_nodes, self.repository, revision)
        while True:
            route = await self.best()
            if (asker := route.through or route.target) == CONTROLLER:
                listing = await _in_a_thread(lambda: hub_client.list_repository(own))
            else:
                listing = await self.session.fleet[asker].ask(request, LISTING_DEADLINE)
            if not (failure := listing.failure):
                return listing
            if failure.is_final:
                raise Refused(f"cannot download {self.repository}: {failure.message}")
            if not self.rule_out(route, failure.message):
                raise Refused(f"cannot download {self.repository}: {self.why_no_way()}")

    async def best(self) -> Route:
        if direct := await self._first_that_reaches(self.nodes):
            return Route(direct, None)
        others = await self.session.answering(node for node in self.session.fleet if node not in self.nodes)
        return Route(self.nodes[0], await self._first_that_reaches(others) or CONTROLLER)

    def rule_out(self, route: Route, why: str) -> bool:
        """Return True if there is another way to try."""
        asker = route.through or route.target
        self._reaches[asker], self._problems[asker] = False, why
        return asker != CONTROLLER

    def problem_of(self, node: str) -> str:
        return self._problems[node]

    def why_no_way(self) -> str:
        problems = "".join(f"\n  {who}: {problem}" for who, problem in self._problems.items())
        advice = "connect one of them to the internet, or set HF_ENDPOINT to a mirror"
        return f"neither a node nor the controller gets through to the Hub:{problems}\n  next: {advice}"

    async def _first_that_reaches(self, nodes: Sequence[str]) -> str | None:
        request = ReachHub(self.hub.endpoint, self.repository)
        new = (node for node in nodes if node not in self._reaches)
        answers = await self.session.fleet.each(new, lambda client: client.ask(request, REACH_DEADLINE))
        self._reaches |= answers.replies | dict.fromkeys(answers.failures, False)
        self._problems |= answers.failures
        return next((node for node in nodes if self._reaches[node]), None)


async def through_the_controller(
    client: NodeClient, hub: Hub, target: ModelDestination, file: File
) -> Written:
    """Stream the part of a file that the node lacks to it over SSH."""
    upload, stop = await client.ask(Append(target, file), NO_DEADLINE), threading.Event()
    chunks = hub_client.read(hub, hub_client.url_of(hub, target, file), upload.offset, file.size, stop)
    try:
        while upload.written is None:
            chunk = await _in_a_thread(lambda: base64.b64encode(next(chunks, b"")).decode())
            upload = await client.ask(Append(target, file, chunk), 2 * STALL_TIMEOUT)
    except hub_client.HubError as error:
        raise (AgentError if error.failure.is_final else NoWayThrough)(str(error)) from error
    finally:
        stop.set()
    return upload.written


def _in_a_thread(work: Callable[[], T]) -> Awaitable[T]:
    """Unlike `asyncio.to_thread`, a read that hangs neither holds up the daemon's end nor takes one of its workers."""
    future = concurrent.futures.Future[T]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:  # it is raised in the task that waits
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
