"""Brings the gateway in line with `cluster.yaml` and with what serves: starts it, tells it, replaces it or ends it."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import time

import sparkctl
from sparkctl.cluster.context import Context
from sparkctl.cluster.gateway_table import build_table
from sparkctl.errors import SparkctlError
from sparkctl.gateway.start import start_gateway
from sparkctl.gateway.state import State, ask, read_state, running
from sparkctl.gateway.table import Table, load_table, store_table, table_file
from sparkctl.wire.codec import encode

START_AGAIN_AFTER = 10.0
SILENT_FOR = 20.0


async def tell_gateway(context: Context) -> State | None:
    """When it returns, the gateway admits nothing to a launch that is being stopped."""
    watch = context.gateway
    if not context.cluster.nodes or (context.cluster.gateway is None and watch.is_ended):
        return None
    async with watch.turn:
        if (settings := context.cluster.gateway) is None:
            await _end(context)
            return None
        table, watch.is_ended = build_table(context, settings, watch.table or load_table(context.home)), False
        problem = None
        try:
            state = await _keep_running(context, table)
        except SparkctlError as error:
            state, problem = await _tell(context, table), f"cannot start the gateway: {error}"
            watch.start_after = time.monotonic() + START_AGAIN_AFTER
        watch.open_at = state["open_at"] if state else {}
        _report(context, state, problem)
        return state


async def _tell(context: Context, table: Table) -> State | None:
    return await asyncio.to_thread(read_state, context.home, {"table": encode(table)})


async def _keep_running(context: Context, table: Table) -> State | None:
    home, watch = context.home, context.gateway
    if table != watch.table:
        with contextlib.suppress(OSError):  # on a full disk, one that runs is still told
            store_table(home, table)
        watch.table = table
    state = await _tell(context, table)
    await _end_the_frozen(context, state)
    is_current = state and state["pid"] not in state["retiring"] and state["version"] == sparkctl.__version__
    is_silent = state is None and running(home)
    if is_current or is_silent or time.monotonic() < watch.start_after:
        return state
    try:
        store_table(home, table)
        await asyncio.to_thread(start_gateway, home)
    except OSError as error:
        raise SparkctlError(f"{error.filename or home.gateway}: {error.strerror}") from error
    state = await _tell(context, table)
    if state and state["version"] != sparkctl.__version__:
        watch.start_after = float("inf")  # upgraded under this daemon, which the next command replaces
    return state


async def _end_the_frozen(context: Context, state: State | None) -> None:
    """One that stands still keeps the port, so that clients would hang and no other could start."""
    watch, now = context.gateway, time.monotonic()
    answered = [state["pid"], *state["retiring"]] if state else []
    silent = [pid for lock in running(context.home) if (pid := int(lock.stem)) not in answered]
    watch.silent_since = {pid: watch.silent_since.get(pid, now) for pid in silent}
    for pid, since in watch.silent_since.items():
        lock = context.home.gateway / f"{pid}.lock"
        # Asked once more, since it may be this machine that has slept.
        if now - since > SILENT_FOR and not await asyncio.to_thread(ask, context.home, lock, {}):
            context.record("gateway", f"it has not answered for {SILENT_FOR:g}s, so pid {pid} is killed")
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


async def _end(context: Context) -> None:
    home, watch = context.home, context.gateway
    if running(home):
        table = watch.table or load_table(home)
        last_word = {"table": encode(dataclasses.replace(table, hold=0))} if table else {}
        if not await asyncio.to_thread(read_state, home, {"retire": True, **last_word}):
            return await _end_the_frozen(context, None)
        context.record("gateway", "cluster.yaml has none now, so it ends after its open requests")
    table_file(home).unlink(missing_ok=True)
    watch.is_ended, watch.table, watch.said, watch.open_at = True, None, None, {}
    context.complaints.pop("gateway", None)
    return None


def _report(context: Context, state: State | None, failure: str | None) -> None:
    watch = context.gateway
    if state is None and not failure and time.monotonic() < watch.start_after:
        return  # what was said of the last start still holds
    problem = failure or (
        state["problem"] and f"gateway: {state['problem']}" if state else "the gateway does not answer"
    )
    sentence = problem or (state and state["url"] and f"listening at {state['url']} (pid {state['pid']})")
    if problem:
        context.complaints["gateway"] = problem
    else:
        context.complaints.pop("gateway", None)
    if sentence and sentence != watch.said:
        watch.said = sentence
        context.record("gateway", sentence.removeprefix("gateway: "))
