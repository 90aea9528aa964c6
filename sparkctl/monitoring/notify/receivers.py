"""Gets notices to the receivers. Each has a queue and a task of its own, so that a dead one delays nothing."""

import asyncio
import contextlib
import json
import sys
from subprocess import DEVNULL, PIPE

from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_chain, wait_fixed

from sparkctl.cluster.context import Context
from sparkctl.config.monitoring import show_receiver
from sparkctl.event_kinds import EventKind
from sparkctl.monitoring.notify import sender
from sparkctl.policy.notices import Message

DEADLINE = 30.0
# Together about an hour: what took a node away may have taken the way out as well.
PAUSES = (2, 10, 30, 60, 120, 300, 600, 900, 1800)
MAX_QUEUE_LENGTH = 50


async def send(url: str, message: Message | None) -> str | None:
    """Return what went wrong, if anything. The URL goes by standard input, since any user can read a command line."""
    order = json.dumps({"url": url, "message": message and message._asdict()}).encode()
    try:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", sender.__file__, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
        )
    except OSError as error:
        return f"cannot start the sender: {error.strerror}"
    try:
        async with asyncio.timeout(DEADLINE):
            answer, _ = await process.communicate(order)
        problem: str | None = json.loads(answer.splitlines()[-1])
    except TimeoutError:
        return f"no answer within {DEADLINE:g}s"
    except (ValueError, IndexError):
        return f"apprise ended with code {process.returncode}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    return problem


class Receiver:
    def __init__(self, context: Context, url: str) -> None:
        self.context, self.url = context, url
        self._queue = asyncio.Queue[Message]()
        self._key = f"notify:{id(self)}"
        self.task = asyncio.create_task(self._deliver())

    def post(self, message: Message) -> None:
        if self._queue.qsize() >= MAX_QUEUE_LENGTH:
            self._queue.get_nowait()
        self._queue.put_nowait(message)

    async def _deliver(self) -> None:
        retrying = AsyncRetrying(
            retry=retry_if_result(lambda problem: problem is not None),
            wait=wait_chain(*map(wait_fixed, PAUSES)),
            stop=stop_after_attempt(len(PAUSES) + 1),
            retry_error_callback=lambda _: None,  # the problem is on record, and the next notice is due
        )
        try:
            await self._send(None)  # a mistake in the URL shows now, not on the bad night
            while True:
                await retrying(self._send, await self._queue.get())
        finally:
            self.context.problems.set(self._key, None)

    async def _send(self, message: Message | None) -> str | None:
        self._note(problem := await send(self.url, message))
        return problem

    def _note(self, problem: str | None) -> None:
        problems, urls = self.context.problems, self.context.config.current.notify
        if problem is None or self.url not in urls:
            problems.set(self._key, None)
            return
        name = f"notify[{urls.index(self.url)}] ({show_receiver(self.url)})"
        warning = f"cannot send to {name}: {problem}; check it in cluster.yaml, and try `sparkctl notify`"
        if problems.get(self._key) != warning:
            problems.set(self._key, warning)
            self.context.events.record(EventKind.WARNING, warning)
