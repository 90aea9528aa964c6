"""Listens to each node: its ranks, its guard and its boots. It records, and wakes the supervisor."""

import asyncio

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from sparkctl.cluster.context import Context
from sparkctl.cluster.node_settings import guard_settings
from sparkctl.control.steps.tune import tune
from sparkctl.event_kinds import EventKind
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.policy.supervision import forgive_reboot
from sparkctl.remote.errors import AgentError, LoginRefused, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Event
from sparkctl.tasks import end
from sparkctl.wire.requests import AskLastBoot, Gather, NodeState, SetGuard, WatchNode

HEARTBEAT = 5.0
RECONNECT = wait_exponential(multiplier=0.25, max=5.0)
AFTER_A_REFUSAL = wait_exponential(multiplier=5.0, max=300.0)


async def watch_nodes(context: Context) -> None:
    watchers: dict[NodeClient, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            reloaded, clients = context.config.reloaded.subscribe(), list(context.nodes.values())
            await end([watchers.pop(client) for client in list(watchers) if client not in clients])
            for client in (client for client in clients if client not in watchers):
                watchers[client] = group.create_task(_Watcher(context, client).watch())
            await reloaded.wait()


class _Watcher:
    def __init__(self, context: Context, client: NodeClient) -> None:
        self.context, self.store, self.client = context, context.store, client
        self.node = client.node.name
        self.mark = ""
        self.lost = False
        self.last_seen: float | None = None

    async def watch(self) -> None:
        while self._has_its_name():
            try:
                await self._handle(await self._next_state())
            except (Unreachable, AgentError):
                self.mark = ""
                await asyncio.sleep(RECONNECT.multiplier)
            except Exception as error:  # a full disk under the store must not end the watch
                self.context.problems.report_error(f"cannot record what happens on {self.node}", error)
                await asyncio.sleep(1.0)

    def _has_its_name(self) -> bool:
        """Return False if the node's name has just gone to another machine, which makes its answer stale."""
        return self.context.nodes.get(self.node) is self.client

    async def _next_state(self) -> NodeState:
        async def ask() -> NodeState:
            offset = self.store.get(f"guard-offset:{self.node}")
            return await self.client.ask(WatchNode(self.mark, offset, HEARTBEAT), HEARTBEAT * 3)

        retry = retry_if_exception_type((Unreachable, AgentError))
        return await AsyncRetrying(retry=retry, wait=self._after_failure)(ask)

    def _after_failure(self, retry: RetryCallState) -> float:
        error = retry.outcome.exception() if retry.outcome else None
        self.mark = ""
        if self._has_its_name():
            self.context.nodes.note_state(self.node, None)
            if not self.lost:
                self.lost = True
                self.context.events.record(EventKind.UNREACHABLE, str(error), node=self.node)
        return (AFTER_A_REFUSAL if isinstance(error, LoginRefused) else RECONNECT)(retry)

    async def _handle(self, state: NodeState) -> None:
        context = self.context
        if not self._has_its_name():
            return
        if self.lost:
            self.lost = False
            context.events.record(EventKind.REACHABLE, "answers again", node=self.node)
        self._record_guard_actions(state)
        # With nothing wanted, the daemon only observes.
        in_charge = bool(self.store.layers) and not context.nodes.has_other_controller(state)
        if state.boot_id != (known := self.store.get(f"boot:{self.node}")):
            if known:
                await self._note_reboot(in_charge)
            self.store.put(f"boot:{self.node}", state.boot_id)
        # On a new connection the guard may be that of an older sparkctl, which the node then replaces.
        guarded = state.guard_alive and self.mark != ""
        self.mark, self.last_seen = state.mark, context.now()
        context.nodes.note_state(self.node, state)
        context.changes.announce()
        if in_charge and not guarded and any(rank.running for rank in state.ranks):
            await self.client.ask(SetGuard(guard_settings(context, self.client)))

    def _record_guard_actions(self, state: NodeState) -> None:
        for act in state.guard:
            event = Event(act.time, EventKind.GUARD, self.node, act.workload, act.message, act.samples)
            self.context.events.add(event)
            # The first answer on a connection has all that happened while nobody listened, which is no progress.
            for run in self.context.activity.changing if self.mark else ():
                run.report(EventKind.GUARD, act.message, node=self.node, workload=act.workload)
            if act.action in ("unload", "stop"):
                self.store.set_guard_action(self.node, act.time, act.message)
        if state.guard_offset != self.store.get(f"guard-offset:{self.node}"):
            self.store.put(f"guard-offset:{self.node}", state.guard_offset)

    async def _note_reboot(self, in_charge: bool) -> None:
        context = self.context
        last = await self.client.ask(AskLastBoot())
        if clean := last.clean:
            context.events.record(EventKind.REBOOTED, "came back from a clean shutdown", node=self.node)
            for group in (group for group in context.goals.wanted_groups() if self.node in group.nodes):
                budget = self.store.budget(group.name)
                last_seen = self.last_seen or max(budget.spent, default=context.now())
                self.store.set_budget(group.name, forgive_reboot(budget, last_seen))
        else:
            how = "did not shut down cleanly" if clean is False else "cannot say whether it shut down cleanly"
            how = "was reset by its watchdog" if last.by_watchdog else how
            clock = judge_clock((await self.client.ask(Gather())).gpu.samples, self.client.node.clock_cap_mhz)
            later = "; it is read again under load" if clock.level == "unknown" else ""
            message = f"came back, and {how}; GPU clock: {clock.message}{later}"
            context.events.record(EventKind.REBOOTED, message, node=self.node)
        if in_charge:
            await tune(context, context.events, self.client)
