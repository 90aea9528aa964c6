"""Finds the operations that `wait` and `cancel` are about, and follows them, also after they have ended."""

import asyncio
from collections.abc import AsyncGenerator

from sparkctl.control.operations.scheduler import Scheduler, last_message
from sparkctl.control.running_operation import RunningOperation
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit, Refused, SparkctlError
from sparkctl.store.records import OperationPhase
from sparkctl.units import show_time


async def follow(operations: Scheduler, number: int, after: int = 0) -> AsyncGenerator[Document, None]:
    """Yield an operation's messages whose number is above `after`. The last has its `exit`."""
    if run := operations.in_memory(number):
        async for message in run.follow(after):
            yield message
        return
    if (stored := operations.store.operations.get(number)) is None:
        raise ConfigError(f"there is no operation {number}; `sparkctl operations` lists them")
    messages = operations.store.operations.progress(number)
    for message in (message for message in messages if message["number"] > after):
        yield message
    place = {"number": messages[-1]["number"] + 1, "elapsed": messages[-1]["elapsed"]} if messages else {}
    yield {"number": 1, "elapsed": 0.0} | place | last_message(stored)


def to_wait_for(operations: Scheduler) -> list[int]:
    """Name the operations that run or are queued. With none, name the owner's last, which may have just ended."""
    if unfinished := [
        run.operation for run in operations.running if run.operation and not run.kind.only_measures
    ]:
        return unfinished
    finished = operations.store.operations.newest()
    return [one.id for one in finished if one.accepted and not one.automatic][:1]


async def wait(
    operations: Scheduler, number: int | None, timeout: float | None
) -> AsyncGenerator[Document, None]:
    """Follow operations one after another. The last message is that of the first that failed, else of the last."""
    ending: Document = {"exit": Exit.OK}
    deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
    for one in [number] if number else to_wait_for(operations):
        messages = follow(operations, one)
        while "exit" not in (message := await _next(messages, deadline, one, timeout)):
            yield message
        ending = ending if ending["exit"] else message
    yield ending


async def _next(
    messages: AsyncGenerator[Document, None], deadline: float | None, number: int, timeout: float | None
) -> Document:
    try:
        async with asyncio.timeout_at(deadline):
            return await anext(messages)
    except TimeoutError:
        raise SparkctlError(
            f"operation {number} has not ended after {show_time(timeout or 0)}, and goes on; "
            f"`sparkctl wait {number}` follows it again"
        ) from None


def _about_a_lease(operations: Scheduler) -> str:
    wanted = operations.context.goals.wanted
    if any(layer.lease for layer in wanted.layers.values()):
        return "; to end a profile that was started with --for or --until-idle early, run `sparkctl back`"
    return ", so there is nothing to cancel"


def to_cancel(operations: Scheduler, number: int | None) -> RunningOperation:
    unfinished = [
        run for run in operations.running if run.operation and run.stored.phase is not OperationPhase.DONE
    ]
    if number:
        chosen = [run for run in unfinished if run.operation == number]
    else:
        started = [run for run in unfinished if run.stored.phase is not OperationPhase.QUEUED]
        changing = [run for run in started if not run.kind.only_measures]
        chosen = [run for run in changing if not run.stored.automatic] or changing or started or unfinished
    if not chosen:
        raise Refused(
            f"operation {number} is not running; `sparkctl operations` shows how it ended"
            if number
            else f"no operation is running{_about_a_lease(operations)}"
        )
    if chosen[1:]:
        choices = ", ".join(
            f"`sparkctl cancel {run.operation}` ({run.stored.headline or run.kind})" for run in chosen
        )
        raise Refused(f"several operations are running, so name one: {choices}")
    return chosen[0]
