"""Gets notices to the receivers. Each has a queue and a task of its own, so that a dead one delays nothing."""

import asyncio
import contextlib
import hashlib
import json
import sqlite3
import sys
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from sparkctl.cluster.context import Context
from sparkctl.config.monitoring import show_receiver
from sparkctl.event_kinds import EventKind
from sparkctl.monitoring.notify import sender
from sparkctl.policy.notices import Message
from sparkctl.tasks import Changes
from sparkctl.units import show_moment

DEADLINE = 30.0
# Together about an hour: what took a node away may have taken the way out as well.
PAUSES = (2, 10, 30, 60, 120, 300, 600, 900, 1800)
MAX_QUEUE_LENGTH = 50
MAX_AGE = 24 * 3600.0
LATE_AFTER = 60.0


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


class Waiting(NamedTuple):
    message: Message
    time: float
    """When it was posted, by the wall clock."""
    tries: int = 0


class Receiver:
    """Its queue is in the store, so that what waits for a retry outlives the daemon."""

    def __init__(self, context: Context, url: str) -> None:
        self.context, self.url = context, url
        # The URL itself holds a token.
        self._key = f"notify:{hashlib.sha256(url.encode()).hexdigest()[:16]}"
        stored = (Waiting(Message(*message), *rest) for message, *rest in context.store.get(self._key) or ())
        self._queue = [one for one in stored if context.store.clock.wall() - one.time < MAX_AGE]
        self._posted = Changes()
        self.task = asyncio.create_task(self._deliver())

    def post(self, message: Message) -> None:
        if len(self._queue) >= MAX_QUEUE_LENGTH:
            del self._queue[1]  # the first may be on its way
        self._queue.append(Waiting(message, self.context.store.clock.wall()))
        self._store()
        self._posted.announce()

    def _store(self) -> None:
        with contextlib.suppress(sqlite3.Error):  # a broken store is when the owner most needs the message
            self.context.store.put(self._key, self._queue)

    async def _deliver(self) -> None:
        try:
            await self._send(None)  # a mistake in the URL shows now, not on the bad night
            while True:
                if not self._queue:
                    await self._posted.subscribe().wait()
                first = self._queue[0]
                # After the last pause the problem is on record, and the next notice is due.
                is_over = await self._send(self._dated(first)) is None or first.tries >= len(PAUSES)
                self._queue[:1] = [] if is_over else [first._replace(tries=first.tries + 1)]
                self._store()
                await asyncio.sleep(0 if is_over else PAUSES[first.tries])
        finally:
            self.context.problems.set(self._key, None)

    def _dated(self, waiting: Waiting) -> Message:
        message, now = waiting.message, self.context.store.clock.wall()
        late = f"\n(this is from {show_moment(waiting.time, now)}, and could not be sent then)"
        return message._replace(body=message.body + late) if now - waiting.time >= LATE_AFTER else message

    async def _send(self, message: Message | None) -> str | None:
        self._note(problem := await send(self.url, message))
        return problem

    def _note(self, problem: str | None) -> None:
        problems, urls = self.context.problems, self.context.config.current.notify
        if problem is None or self.url not in urls:
            problems.set(self._key, None)
            return
        name = f"notify[{urls.index(self.url)}] ({show_receiver(self.url)})"
        warning = (
            f"cannot send to {name}: {problem}; check its URL in "
            "cluster.yaml, and try it with `sparkctl notify`"
        )
        if problems.get(self._key) != warning:
            problems.set(self._key, warning)
            self.context.events.record(EventKind.WARNING, warning)
