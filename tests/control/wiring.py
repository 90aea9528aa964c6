"""All that these tests know of the daemon's insides: how its objects are built, and how time and nodes get in."""

import asyncio
import contextlib
import contextvars
import random
import uuid
import zlib
from unittest import mock

from sparkctl.api.errors import ApiError
from sparkctl.api.routes import ROUTES
from sparkctl.cli.main import main
from sparkctl.clock import Clocks
from sparkctl.daemon import assembly
from sparkctl.daemon.http import dispatch, released, validation
from sparkctl.home import Home
from sparkctl.remote.node import NodeClient

API = "api:"
_daemon = contextvars.ContextVar("the daemon that a task belongs to", default=None)


class _Client(NodeClient):
    """The real client, with its deadlines, over a connection in memory."""

    async def _open(self):
        return await _daemon.get().connect(self.node.destination)

    def __hash__(self):
        return zlib.crc32(self.node.name.encode())  # so that a set of clients has the same order in every run


def _task(loop, work, context=None):
    task = asyncio.Task(work, loop=loop, context=context)
    if daemon := context.get(_daemon) if context is not None else _daemon.get():
        daemon.tasks[task] = None
        task.add_done_callback(daemon.tasks.pop)
    return task


@contextlib.contextmanager
def installed(loop):
    """Tracks each daemon's tasks on this loop, and makes the ids that it draws the same in every run."""
    dice = random.Random(0)
    loop.set_task_factory(_task)
    with mock.patch("uuid.uuid4", lambda: uuid.UUID(int=dice.getrandbits(128))):
        yield


class Daemon:
    """One life of a daemon. `connect(name)` opens a connection to a node's agent."""

    def __init__(self, loop, folder, connect, boot="boot"):
        self.loop, self.connect, self.tasks = loop, connect, {}
        self._context = contextvars.Context()
        self._context.run(_daemon.set, self)
        home = Home.find(str(folder))
        home.make_state()
        self._real = assembly.Daemon(
            assembly.build_context(home, Clocks(loop.wall, loop.time, boot), _Client), self.kill
        )
        self.context, self._store = self._real.context, self._real.context.store
        self._store._db.execute("PRAGMA synchronous = OFF")
        self._loops = self.spawn(self._serve())

    async def _serve(self):
        self._real.resume()
        await self._real.run_loops()

    def spawn(self, work):
        return self.loop.create_task(work, context=self._context.copy())

    def answer(self, route, body):
        """Gives the messages that a client would read. `api:NAME` is a route of the API, and NAME one of 0.1."""
        if route.startswith(API):
            return self._answer_of_api(route.removeprefix(API), body)
        return released.answer(self._real, route, body)

    async def _answer_of_api(self, name, fields):
        route = ROUTES[name]
        try:
            replies = dispatch.replies(self._real, name, validation.from_json(name, fields))
            async with contextlib.aclosing(replies):
                async for reply in replies:
                    yield reply if route.is_stream else {"result": reply, "exit": route.exit_code(reply)}
        except ApiError as error:
            yield {"error": error.message, "exit": error.exit, "api_error": error.to_document()}

    @property
    def writes(self):
        return self._store._db.total_changes

    def fill_disk(self, full):
        self._store._db.execute(f"PRAGMA query_only = {full}")

    def kill(self):
        """The database is closed first, so that no `finally` writes what SIGKILL would have prevented."""
        ended = self._loops.done() and self._loops.exception()
        self._store._db.close()
        self._real.context.history.close()
        self._cancel_all()
        assert not ended, f"a loop of the daemon had ended: {ended!r}"

    def _cancel_all(self):
        for task in self.tasks:
            task.cancel()
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        if self.tasks:
            self.loop.call_soon(self._cancel_all)


def socket_replaced_by(converse):
    """Sends each `Client`'s requests to `converse(route, body)`, which returns the daemon's messages."""

    def send(_, name, fields, deadline=None):
        for message in converse(API + name, fields):
            if "api_error" in message:
                raise ApiError.from_document(message["api_error"])
            yield message if ROUTES[name].is_stream else message["result"]

    return mock.patch("sparkctl.client.transport.Transport.send", send)


def run_command(words, converse):
    """Runs the real command line in this process. `converse(route, body)` stands in for the daemon's socket."""
    with (
        mock.patch("sys.argv", ["sparkctl", *words]),
        mock.patch("gc.freeze"),
        socket_replaced_by(converse),
    ):
        try:
            main()
        except SystemExit as ending:
            return ending.code


def is_from_a_daemon_other_than(living):
    """Says whether the code that runs now belongs to a daemon that has been killed."""
    return _daemon.get() not in (None, *living)
