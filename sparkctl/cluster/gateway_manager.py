"""Keeps the gateway's process in line with cluster.yaml and with what serves."""

import asyncio
import contextlib
import dataclasses
import os
import signal
from collections.abc import Collection

import sparkctl
from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.cluster.gateway_table import build_table
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.gateway.start import start_gateway
from sparkctl.gateway.state import State, ask, read_state, running
from sparkctl.gateway.table import Table, load_table, store_table, table_file
from sparkctl.home import Home
from sparkctl.policy.reasons import Cause, Reason
from sparkctl.tasks import wait_for_event
from sparkctl.wire.codec import encode

POLL_INTERVAL = 1.0
START_AGAIN_AFTER = 10.0
SILENT_FOR = 20.0
SILENT = Reason("the gateway does not answer", Cause.GATEWAY_SILENT)


async def gateway_state(home: Home) -> State | None:
    return await asyncio.to_thread(read_state, home) if running(home) else None


class GatewayManager:
    def __init__(self, context: Context) -> None:
        self._context, self._home = context, context.home
        self._lock = asyncio.Lock()
        self._table: Table | None = None
        self._is_ended = False
        self._last_report: str | None = None
        self._start_after = 0.0
        self._silent_since: dict[int, float] = {}
        self._open_requests: dict[str, int] = {}
        self.asked_for: Collection[str] = ()
        """The profiles that requests wait for to be started on demand."""

    def open_requests(self, group: str) -> int:
        return self._open_requests.get(group, 0)

    async def run_forever(self) -> None:
        while True:
            changed = self._context.changes.subscribe()
            try:
                await self.update()
            except Exception as error:  # the store may be damaged now, and mended later
                self._context.problems.report_error("cannot manage the gateway", error)
            await wait_for_event(changed, None if self._is_ended else POLL_INTERVAL)

    async def update(self) -> None:
        """Start, replace or end the gateway, and send it the routes. It then admits nothing to a stopping launch."""
        config = self._context.config
        if not config.current.nodes or (config.current.gateway is None and self._is_ended):
            return
        async with self._lock:
            if (settings := config.current.gateway) is None:
                await self._end()
                return
            table = build_table(self._context, settings, self._table or load_table(self._home))
            self._is_ended, problem = False, None
            try:
                state = await self._keep_running(table)
            except SparkctlError as error:
                state, problem = await self._send(table), f"cannot start the gateway: {error}"
                self._start_after = monotonic() + START_AGAIN_AFTER
            self._open_requests = state["open_at"] if state else {}
            self._note_demand(state)
            self._report(state, problem)

    def _note_demand(self, state: State | None) -> None:
        context, earlier = self._context, self.asked_for
        self.asked_for = state["asked_for"] if state else ()
        if state:
            context.activity.last_request |= {
                group: context.now() - ago for group, ago in state["unused_for"].items()
            }
        if set(self.asked_for) - set(earlier):
            context.changes.announce()

    async def _send(self, table: Table) -> State | None:
        return await asyncio.to_thread(read_state, self._home, {"table": encode(table)})

    async def _keep_running(self, table: Table) -> State | None:
        if table != self._table:
            with contextlib.suppress(OSError):  # on a full disk, a running gateway still gets the routes
                store_table(self._home, table)
            self._table = table
        state = await self._send(table)
        await self._kill_frozen(state)
        is_staying = state and state["pid"] not in state["retiring"]
        is_current = state and is_staying and state["version"] == sparkctl.__version__
        is_silent = state is None and running(self._home)
        if is_current or is_silent or monotonic() < self._start_after:
            return state
        try:
            store_table(self._home, table)
            await asyncio.to_thread(start_gateway, self._home)
        except OSError as error:
            raise SparkctlError(f"{error.filename or self._home.gateway}: {error.strerror}") from error
        state = await self._send(table)
        if state and state["version"] != sparkctl.__version__:
            # sparkctl was upgraded, and the next command replaces this daemon.
            self._start_after = float("inf")
        return state

    async def _kill_frozen(self, state: State | None) -> None:
        """Kill a frozen gateway. It keeps the port, so clients would hang and no other gateway could start."""
        now, answered = monotonic(), [state["pid"], *state["retiring"]] if state else []
        silent = [pid for lock in running(self._home) if (pid := int(lock.stem)) not in answered]
        self._silent_since = {pid: self._silent_since.get(pid, now) for pid in silent}
        for pid, since in self._silent_since.items():
            lock = self._home.gateway / f"{pid}.lock"
            # It is asked once more, since this whole machine may have been asleep.
            if now - since > SILENT_FOR and not await asyncio.to_thread(ask, self._home, lock, {}):
                self._record(f"the gateway has not answered for {SILENT_FOR:g}s, so pid {pid} is killed")
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    async def _end(self) -> None:
        if running(self._home):
            table = self._table or load_table(self._home)
            no_holding = {"table": encode(dataclasses.replace(table, hold=0))} if table else {}
            if not await asyncio.to_thread(read_state, self._home, {"retire": True, **no_holding}):
                await self._kill_frozen(None)
                return
            self._record("cluster.yaml no longer has `gateway:`, so the gateway ends after its open requests")
        table_file(self._home).unlink(missing_ok=True)
        self._is_ended, self._table, self._last_report, self._open_requests = True, None, None, {}
        self._context.problems.set("gateway", None)

    def _report(self, state: State | None, failure: str | None) -> None:
        if state is None and not failure and monotonic() < self._start_after:
            return  # the report of the last start still holds
        own = state["problem"] and f"gateway: {state['problem']}" if state else SILENT
        problem = failure or own
        sentence = problem or (state and state["url"] and f"listening at {state['url']} (pid {state['pid']})")
        self._context.problems.set("gateway", problem)
        if sentence and sentence != self._last_report:
            self._last_report = sentence
            self._record(sentence.removeprefix("gateway: "))

    def _record(self, message: str) -> None:
        self._context.events.record(EventKind.GATEWAY, message)
