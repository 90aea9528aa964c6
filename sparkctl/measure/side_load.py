"""Runs the command of `compare --while` on this machine, with the model at work beside it."""

import asyncio
import contextlib
import os
import signal
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import psutil

from sparkctl.api.requests import Compare
from sparkctl.clock import monotonic
from sparkctl.errors import SparkctlError
from sparkctl.measure.batches import measure, send_batch
from sparkctl.measure.client import Client
from sparkctl.measure.reply import NoAnswer, WrongAnswer, excerpt
from sparkctl.measure.target import ModelUnderTest
from sparkctl.store.score_records import Comparison, Method, SideLoad
from sparkctl.tasks import in_background

TIME_TO_END = 5.0
LAST_BYTES = 2000
Remember = Callable[[tuple[float, ...]], None]


async def run_side_load(
    tested: ModelUnderTest, request: Compare, method: Method, remember: Remember
) -> SideLoad:
    speeds: list[float] = []
    try:
        async with (
            tested.direct() as model,
            in_background(_keep_busy(model.client, method, speeds)) as asking,
            in_background(_run(request, tested, remember)) as running,
        ):
            both: list[asyncio.Future[Any]] = [asking, running]
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                asking.result()
            seconds, code, last_line = running.result()
    except (NoAnswer, WrongAnswer) as error:
        raise SparkctlError(f"{tested.group.name} stopped answering beside the side load: {error}") from None
    return SideLoad(seconds, code, last_line, round(statistics.median(speeds), 2) if speeds else None)


async def _keep_busy(client: Client, method: Method, speeds: list[float]) -> None:
    while True:
        speeds.append(measure(await send_batch(client, 1, method.tokens, method.prompts)).tokens_per_second)


async def _run(request: Compare, tested: ModelUnderTest, remember: Remember) -> tuple[float, int | None, str]:
    began, code = monotonic(), None
    own = {"SPARKCTL_RELEASE": str(tested.release), "SPARKCTL_ENDPOINT": tested.launch.endpoint or ""}
    env = os.environ | own | ({"PATH": request.path} if request.path else {})
    # A file and not a pipe, which a program that it leaves behind would hold open.
    with tempfile.TemporaryFile() as output:
        try:
            process = await asyncio.create_subprocess_shell(
                request.side_load or "",
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=request.cwd,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            raise SparkctlError(f"cannot run the side load in {request.cwd}: {error.strerror}") from error
        try:
            with contextlib.suppress(psutil.NoSuchProcess):
                remember((process.pid, psutil.Process(process.pid).create_time()))
            with contextlib.suppress(TimeoutError):
                code = await asyncio.wait_for(process.wait(), request.side_load_seconds)
        finally:
            try:
                _signal(process.pid, signal.SIGTERM)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), TIME_TO_END)
            finally:
                _signal(process.pid, signal.SIGKILL)
        remember(())
        output.seek(max(0, output.seek(0, os.SEEK_END) - LAST_BYTES))
        last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    return round(monotonic() - began, 1), code, excerpt(last_line)


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def end_leftover(plan: Comparison) -> None:
    """End the side load of a daemon that was killed, unless its process id has gone to another program."""
    if plan.side_load:
        pid, began = plan.side_load
        with contextlib.suppress(psutil.Error):
            if psutil.Process(int(pid)).create_time() == began:
                _signal(int(pid), signal.SIGKILL)
