"""The daemon's life. It is crash-only: ending it in any way leaves nothing to clean up."""

import asyncio
import contextlib
import functools
import logging
import logging.handlers
import os
import signal

from aiohttp import web

from sparkctl.cluster.context import Context, log
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.supervision.node_watcher import watch_nodes
from sparkctl.daemon.gateway import keep_gateway
from sparkctl.daemon.http.app import handle
from sparkctl.daemon.http.route import Daemon
from sparkctl.daemon.systemd import Systemd
from sparkctl.errors import ConfigError, Refused
from sparkctl.home import MAX_DAEMON_LOG_BYTES, Home, own_unit
from sparkctl.monitoring import monitor
from sparkctl.node import files
from sparkctl.node.waiting import wait_until
from sparkctl.store.store import Store
from sparkctl.tasks import end

# The units start the daemon again after this exit code, so that an upgrade needs no root.
START_ME_AGAIN = 75


def run_daemon(home: Home, *, debug: bool = False) -> int:
    os.umask(0o077)
    home.make_state()
    _take_lock(home)
    _start_logging(home, debug)
    return asyncio.run(_serve(Context(home, Store(home.database))))


def _start_logging(home: Home, debug: bool) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if own_unit():  # the journal has its own times, and messages point at the file however the daemon runs
        handlers[0].setFormatter(logging.Formatter("%(message)s"))
        handlers.append(logging.handlers.RotatingFileHandler(home.daemon_log, "a", MAX_DAEMON_LOG_BYTES, 1))
    level = logging.DEBUG if debug else logging.WARNING
    logging.basicConfig(format="%(asctime)s %(message)s", level=level, handlers=handlers)
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    logging.raiseExceptions = debug  # on a full disk, each line would bring a traceback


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


async def _serve(context: Context) -> int:
    systemd = Systemd()
    exit_codes = asyncio.Queue[int]()
    signals = {signal.SIGTERM: 0, signal.SIGINT: 0} | ({signal.SIGHUP: START_ME_AGAIN} if own_unit() else {})
    for number, code in signals.items():
        asyncio.get_running_loop().add_signal_handler(number, exit_codes.put_nowait, code)
    reconciler = Reconciler(context)
    with contextlib.suppress(ConfigError):  # the first command will say so
        context.last_good_cluster()
    reconciler.resume()
    turning = reconciler.run_forever(lambda: systemd.tell("WATCHDOG=1"))
    others = (loop(context, reconciler) for loop in (watch_nodes, keep_gateway, monitor))
    loops = [asyncio.create_task(loop) for loop in (*others, turning)]

    daemon = Daemon(context, reconciler, lambda: exit_codes.put_nowait(0))
    server = web.Server(functools.partial(handle, daemon), handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.05)
    await runner.setup()
    await web.UnixSite(runner, context.home.socket).start()
    log.info("listening on %s", context.home.socket)
    systemd.tell("READY=1")
    code = await exit_codes.get()

    systemd.tell("STOPPING=1")
    context.home.socket.unlink(missing_ok=True)
    await reconciler.close()
    await end(loops)
    await runner.cleanup()
    await context.fleet.close()
    return code
