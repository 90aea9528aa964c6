"""Answers a dry run when no daemon runs.

It serves the daemon's routes from a thread of the command itself, on a copy of the database, and runs none of the
daemon's loops. So it recovers nothing, resumes nothing, starts no gateway, and cannot outlive the command.
"""

import asyncio
import contextlib
import logging
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

from aiohttp import web

from sparkctl.daemon.assembly import Daemon, build_context
from sparkctl.daemon.http.app import build_app
from sparkctl.errors import SparkctlError
from sparkctl.home import Home
from sparkctl.node import files
from sparkctl.store.schema import remedy_for
from sparkctl.store.store import Store


@contextlib.contextmanager
def preview_daemon(home: Home) -> Iterator[Home]:
    """Yield the home at whose socket it listens."""
    logging.getLogger("sparkctl").addHandler(logging.NullHandler())  # the terminal is not a daemon's log
    if not home.database.exists():
        _make_database(home)
    with tempfile.TemporaryDirectory(prefix="sparkctl-") as folder:
        copy = Home(home.config, Path(folder))
        copy.daemon_key.symlink_to(home.daemon_key)
        _copy_database(home.database, copy.database)
        listening, done = Future[None](), Future[None]()
        thread = threading.Thread(target=lambda: asyncio.run(_serve(copy, listening, done)), daemon=True)
        thread.start()
        try:
            if isinstance(error := listening.exception(), SparkctlError):
                raise SparkctlError(str(error).replace(folder, str(home.state))) from error
            listening.result()
            yield copy
        finally:
            done.set_result(None)
            thread.join()


def _make_database(home: Home) -> None:
    """The ranks' names hold the id that a new database draws, and the dry run must show the real ones."""
    if not home.cluster_file.exists():
        raise home.no_cluster()
    home.make_state()
    if (lock := files.lock(home.lock, wait=False)) is not None:  # else a daemon is making it
        with open(lock):
            Store(home.database)


def _copy_database(source: Path, target: Path) -> None:
    try:
        with (
            contextlib.closing(sqlite3.connect(source)) as real,
            contextlib.closing(sqlite3.connect(target)) as copy,
        ):
            real.backup(copy)
    except sqlite3.Error as error:
        raise SparkctlError(f"cannot open {source}: {error}; {remedy_for(error)}") from error


async def _serve(home: Home, listening: Future[None], done: Future[None]) -> None:
    async with contextlib.AsyncExitStack() as cleanup:
        try:
            context = build_context(home)
            cleanup.push_async_callback(context.nodes.close)
            app = build_app(Daemon(context, lambda: None))
            runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
            await runner.setup()
            cleanup.push_async_callback(runner.cleanup)
            await web.UnixSite(runner, home.socket).start()
        except Exception as error:  # the command's own thread raises it
            listening.set_exception(error)
            return
        listening.set_result(None)
        await asyncio.wrap_future(done)
        home.socket.unlink(missing_ok=True)
