"""Brings the gateway in line with `cluster.yaml` and with what serves: starts it, tells it, replaces it or ends it."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import time

import sparkctl
from sparkctl.control.routing import describe
from sparkctl.control.world import World
from sparkctl.errors import SparkctlError
from sparkctl.gateway.start import start_gateway
from sparkctl.gateway.state import State, ask, read_state, running
from sparkctl.gateway.table import Table, load_table, store_table, table_file
from sparkctl.wire.codec import encode

START_AGAIN_AFTER = 10.0
SILENT_FOR = 20.0


async def tell_gateway(world: World) -> State | None:
    """When it returns, the gateway admits nothing to a launch that is being stopped."""
    watch = world.gateway
    if not world.cluster.nodes or (world.cluster.gateway is None and watch.is_ended):
        return None
    async with watch.turn:
        if (settings := world.cluster.gateway) is None:
            await _end(world)
            return None
        table, watch.is_ended = describe(world, settings, watch.table or load_table(world.home)), False
        problem = None
        try:
            state = await _keep_running(world, table)
        except SparkctlError as error:
            state, problem = await _tell(world, table), f"cannot start the gateway: {error}"
            watch.start_after = time.monotonic() + START_AGAIN_AFTER
        watch.open_at = state["open_at"] if state else {}
        _report(world, state, problem)
        return state


async def _tell(world: World, table: Table) -> State | None:
    return await asyncio.to_thread(read_state, world.home, {"table": encode(table)})


async def _keep_running(world: World, table: Table) -> State | None:
    home, watch = world.home, world.gateway
    if table != watch.table:
        with contextlib.suppress(OSError):  # on a full disk, one that runs is still told
            store_table(home, table)
        watch.table = table
    state = await _tell(world, table)
    await _end_the_frozen(world, state)
    is_current = state and state["pid"] not in state["retiring"] and state["version"] == sparkctl.__version__
    is_silent = state is None and running(home)
    if is_current or is_silent or time.monotonic() < watch.start_after:
        return state
    try:
        store_table(home, table)
        await asyncio.to_thread(start_gateway, home)
    except OSError as error:
        raise SparkctlError(f"{error.filename or home.gateway}: {error.strerror}") from error
    state = await _tell(world, table)
    if state and state["version"] != sparkctl.__version__:
        watch.start_after = float("inf")  # upgraded under this daemon, which the next command replaces
    return state


async def _end_the_frozen(world: World, state: State | None) -> None:
    """One that stands still keeps the port, so that clients would hang and no other could start."""
    watch, now = world.gateway, time.monotonic()
    answered = [state["pid"], *state["retiring"]] if state else []
    silent = [pid for lock in running(world.home) if (pid := int(lock.stem)) not in answered]
    watch.silent_since = {pid: watch.silent_since.get(pid, now) for pid in silent}
    for pid, since in watch.silent_since.items():
        lock = world.home.gateway / f"{pid}.lock"
        # Asked once more, since it may be this machine that has slept.
        if now - since > SILENT_FOR and not await asyncio.to_thread(ask, world.home, lock, {}):
            world.record("gateway", f"it has not answered for {SILENT_FOR:g}s, so pid {pid} is killed")
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


async def _end(world: World) -> None:
    home, watch = world.home, world.gateway
    if running(home):
        table = watch.table or load_table(home)
        last_word = {"table": encode(dataclasses.replace(table, hold=0))} if table else {}
        if not await asyncio.to_thread(read_state, home, {"retire": True, **last_word}):
            return await _end_the_frozen(world, None)
        world.record("gateway", "cluster.yaml has none now, so it ends after its open requests")
    table_file(home).unlink(missing_ok=True)
    watch.is_ended, watch.table, watch.said, watch.open_at = True, None, None, {}
    world.complaints.pop("gateway", None)
    return None


def _report(world: World, state: State | None, failure: str | None) -> None:
    watch = world.gateway
    if state is None and not failure and time.monotonic() < watch.start_after:
        return  # what was said of the last start still holds
    problem = failure or (
        state["problem"] and f"gateway: {state['problem']}" if state else "the gateway does not answer"
    )
    sentence = problem or (state and state["url"] and f"listening at {state['url']} (pid {state['pid']})")
    if problem:
        world.complaints["gateway"] = problem
    else:
        world.complaints.pop("gateway", None)
    if sentence and sentence != watch.said:
        watch.said = sentence
        world.record("gateway", sentence.removeprefix("gateway: "))
