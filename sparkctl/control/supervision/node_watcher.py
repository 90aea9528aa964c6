"""Listens to each node: its ranks, its guard and its boots. It records, and wakes the supervisor."""

import asyncio
import time
from collections.abc import Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from sparkctl.cluster.context import Context
from sparkctl.cluster.node_settings import guard_settings
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.tune import tune
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.policy.supervision import forgive_reboot
from sparkctl.remote.errors import AgentError, LoginRefused, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Event, Options
from sparkctl.tasks import end
from sparkctl.wire.requests import AskLastBoot, Gather, NodeState, SetGuard, WatchNode

HEARTBEAT = 5.0
RECONNECT = wait_exponential(multiplier=0.25, max=5.0)
AFTER_A_REFUSAL = wait_exponential(multiplier=5.0, max=300.0)


async def watch_nodes(context: Context, reconciler: Reconciler) -> None:
    watchers: dict[NodeClient, asyncio.Task[None]] = {}
    try:
        while True:
            context.fleet_changed.clear()
            clients = set(context.fleet.values())
            await end([watchers.pop(client) for client in watchers.keys() - clients])
            for client in clients - watchers.keys():
                watchers[client] = asyncio.create_task(
                    _Watcher(context, client, lambda: reconciler.current).watch()
                )
            await context.fleet_changed.wait()
    finally:
        await end(watchers.values())


class _Watcher:
    def __init__(
        self, context: Context, client: NodeClient, operation: Callable[[], RunningOperation | None]
    ) -> None:
        self.context, self.store, self.client, self.operation = context, context.store, client, operation
        self.node = client.node.name
        self.mark = ""
        self.lost = False
        self.last_seen: float | None = None

    async def watch(self) -> None:
        try:
            while True:
                try:
                    await self._handle(await self._next_state())
                except (Unreachable, AgentError):
                    self.mark = ""
                    await asyncio.sleep(RECONNECT.multiplier)
                except Exception as error:  # a full disk under the store must not end the watch
                    self.context.report_trouble(f"cannot record what happens on {self.node}", error)
                    await asyncio.sleep(1.0)
        finally:
            self.context.news.pop(self.node, None)

    async def _next_state(self) -> NodeState:
        async def ask() -> NodeState:
            offset = self.store.get(f"guard-offset:{self.node}")
            return await self.client.ask(WatchNode(self.mark, offset, HEARTBEAT), HEARTBEAT * 3)

        news: NodeState = await AsyncRetrying(
            retry=retry_if_exception_type((Unreachable, AgentError)), wait=self._after_failure
        )(ask)
        return news

    def _after_failure(self, state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        self.mark = ""
        self.context.news.pop(self.node, None)
        if not self.lost:
            self.lost = True
            self.context.record("unreachable", str(error), node=self.node)
        return (AFTER_A_REFUSAL if isinstance(error, LoginRefused) else RECONNECT)(state)

    async def _handle(self, news: NodeState) -> None:
        context = self.context
        if self.lost:
            self.lost = False
            context.record("reachable", "answers again", node=self.node)
        self._record_guard_actions(news)
        # With nothing wanted, the daemon only observes.
        in_charge = self.store.wanted is not None and not context.has_other_controller(news)
        if news.boot_id != (known := self.store.get(f"boot:{self.node}")):
            if known:
                await self._note_reboot(in_charge)
            self.store.put(f"boot:{self.node}", news.boot_id)
        # On a new connection the guard may be that of an older sparkctl, which the node then replaces.
        guarded = news.guard_alive and self.mark != ""
        self.mark, self.last_seen, context.news[self.node] = news.mark, time.time(), news
        context.wake.set()
        if in_charge and not guarded and any(rank.running for rank in news.ranks):
            await self.client.ask(SetGuard(guard_settings(context, self.client)))

    def _record_guard_actions(self, news: NodeState) -> None:
        for record in news.guard:
            event = Event(record.time, "guard", self.node, record.workload, record.message, record.samples)
            self.store.add_event(event)
            if run := self.operation():
                run.report("guard", record.message, node=self.node, workload=record.workload)
            if record.action in ("unload", "stop"):
                self.store.put(f"guard-action:{self.node}", {"time": record.time, "message": record.message})
        if news.guard_offset != self.store.get(f"guard-offset:{self.node}"):
            self.store.put(f"guard-offset:{self.node}", news.guard_offset)

    async def _note_reboot(self, in_charge: bool) -> None:
        context = self.context
        clean = (await self.client.ask(AskLastBoot())).clean
        if clean:
            context.record("rebooted", "came back from a clean shutdown", node=self.node)
            for group in (group for group in context.groups(self.store.wanted) if self.node in group.nodes):
                budget = self.store.budget(group.name)
                last_seen = self.last_seen or max(budget.spent, default=time.time())
                self.store.set_budget(group.name, forgive_reboot(budget, last_seen))
        else:
            how = "did not shut down cleanly" if clean is False else "cannot say whether it shut down cleanly"
            clock = judge_clock((await self.client.ask(Gather())).gpu.samples, self.client.node.clock_cap_mhz)
            later = "; it is read again under load" if clock.level == "unknown" else ""
            context.record(
                "rebooted", f"came back, and {how}; GPU clock: {clock.message}{later}", node=self.node
            )
        if in_charge:
            await tune(RunningOperation(context, "boot", Options()), self.client)
