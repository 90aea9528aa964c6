"""Watches each node: records what happens there, and carries out the stops that are owed."""

import asyncio

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from sparkctl.control.reconciler import Reconciler
from sparkctl.control.run import Run, end
from sparkctl.control.stop import stop
from sparkctl.control.world import World, log
from sparkctl.policy.health import dead_ranks
from sparkctl.remote.errors import AgentError, LoginRefused, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Options
from sparkctl.wire.requests import News, Watch

HEARTBEAT = 5.0
RECONNECT = wait_exponential(multiplier=0.25, max=5.0)
AFTER_A_REFUSAL = wait_exponential(multiplier=5.0, max=300.0)


async def observe(world: World, reconciler: Reconciler) -> None:
    watchers: dict[NodeClient, asyncio.Task[None]] = {}
    try:
        while True:
            world.fleet_changed.clear()
            clients = set(world.fleet.values())
            for client in clients - watchers.keys():
                watchers[client] = asyncio.create_task(_Watcher(world, reconciler, client).watch())
            await end([watchers.pop(client) for client in watchers.keys() - clients])
            await world.fleet_changed.wait()
    finally:
        await end(watchers.values())


class _Watcher:
    def __init__(self, world: World, reconciler: Reconciler, client: NodeClient) -> None:
        self.world, self.reconciler, self.client = world, reconciler, client
        self.node = client.node.name
        self.mark = ""
        self.lost = False

    async def watch(self) -> None:
        while True:
            try:
                await self._take_in(await self._next_news())
            except Exception:  # a full disk under the store must not end the watch
                log.exception("cannot record what happens on %s", self.node)
                await asyncio.sleep(HEARTBEAT)

    async def _next_news(self) -> News:
        request = Watch(self.mark, self.world.store.get(f"guard-offset:{self.node}"), HEARTBEAT)
        retrying = AsyncRetrying(
            retry=retry_if_exception_type((Unreachable, AgentError)), wait=self._after_failure
        )
        news: News = await retrying(self.client.ask, request, HEARTBEAT * 3)
        return news

    def _after_failure(self, state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        if not self.lost:
            self.lost = True
            self.world.record("unreachable", str(error), node=self.node)
        return (AFTER_A_REFUSAL if isinstance(error, LoginRefused) else RECONNECT)(state)

    async def _take_in(self, news: News) -> None:
        world, self.mark = self.world, news.mark
        if self.lost:
            self.lost = False
            world.record("reachable", "answers again", node=self.node)
        for record in news.guard:
            (self.reconciler.current or Run(world, "guard", Options())).say(
                "guard", record.message, node=self.node
            )
        if news.guard_offset != world.store.get(f"guard-offset:{self.node}"):
            world.store.put(f"guard-offset:{self.node}", news.guard_offset)
        for launch in world.store.live_launches():
            if self.node in launch.nodes and launch.phase == "serving" and not launch.failure:
                await self._note_a_death(launch.id, news)
        await self._pay_owed_stops({rank.id for rank in news.ranks})

    async def _note_a_death(self, number: int, news: News) -> None:
        world = self.world

        def dead(news: News) -> tuple[str, ...]:
            launch = next((one for one in world.store.live_launches() if one.id == number), None)
            serving = launch is not None and launch.phase == "serving" and number not in world.stopping
            return dead_ranks(launch, {self.node: news.ranks}) if launch and serving else ()

        # Asked again, since the news may be from before the launch began.
        if dead(news) and (reasons := dead(await self.client.ask(Watch()))):
            launch = next(one for one in world.store.live_launches() if one.id == number)
            launch.failure = reasons[0]
            world.store.save(launch)
            world.record("exited", reasons[0], node=self.node, workload=launch.group)

    async def _pay_owed_stops(self, here: set[str]) -> None:
        world = self.world
        for launch in world.store.live_launches():
            owed = (
                launch.phase == "stopping" and self.node in launch.nodes and launch.id not in world.stopping
            )
            in_reach = all(world.fleet[node].problem is None for node in launch.nodes if node in world.fleet)
            has_rank = any(place.id in here for place in launch.places)
            if owed and (in_reach or has_rank) and not self.reconciler.current:
                await stop(Run(world, "down", Options()), launch, "its stop was owed")
