"""The routes about the daemon itself, which a client of any version may ask."""

import asyncio
import os

import sparkctl
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Route, Stream, done
from sparkctl.documents import Document


async def about(daemon: Daemon, body: Document) -> Stream:
    yield done({"version": sparkctl.__version__, "pid": os.getpid(), "busy": bool(daemon.reconciler.current)})


async def stop(daemon: Daemon, body: Document) -> Stream:
    asyncio.get_running_loop().call_soon(daemon.shut_down)
    yield done({"pid": os.getpid(), "operation": (run := daemon.reconciler.current) and run.kind})


ROUTES: dict[str, Route] = {"about": about, "stop": stop}
