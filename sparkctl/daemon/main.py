"""The daemon's life. It is crash-only: ending it in any way leaves nothing to clean up."""

import asyncio
import contextlib
import logging
import os
import signal

from aiohttp import web

from sparkctl.control.observe import observe
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.run import end
from sparkctl.control.world import World, log
from sparkctl.daemon.api import Api
from sparkctl.errors import ConfigError, Refused
from sparkctl.home import Home
from sparkctl.node import files
from sparkctl.node.detach import wait_until
from sparkctl.store.store import Store


def run_daemon(home: Home, *, debug: bool = False) -> None:
    os.umask(0o077)
    home.make_state()
    _take_lock(home)
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.DEBUG if debug else logging.WARNING)
    log.setLevel(logging.INFO)
    asyncio.run(_serve(World(home, Store(home.database))))


def _take_lock(home: Home) -> None:
    held: list[int | None] = []

    def taken() -> bool:
        held.append(files.lock(home.lock, wait=False))
        return held[-1] is not None

    # A client that only looks at the lock holds it for an instant.
    if not wait_until(taken, 0.1) or held[-1] is None:
        raise Refused(f"a daemon runs already for {home.config} (pid {home.lock.read_text().strip()})")
    os.ftruncate(held[-1], 0)
    os.write(held[-1], f"{os.getpid()}\n".encode())


async def _serve(world: World) -> None:
    ending = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, ending.set)
    reconciler = Reconciler(world)
    with contextlib.suppress(ConfigError):  # the first command will say so
        world.last_good_cluster()
    reconciler.resume()
    loops = [asyncio.create_task(loop) for loop in (observe(world, reconciler), reconciler.keep_turning())]

    server = web.Server(Api(world, reconciler, ending.set).handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.05)
    await runner.setup()
    await web.UnixSite(runner, world.home.socket).start()
    log.info("listening on %s", world.home.socket)
    await ending.wait()

    world.home.socket.unlink(missing_ok=True)
    await reconciler.close()
    await end(loops)
    await runner.cleanup()
    world.fleet.follow({})
