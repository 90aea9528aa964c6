"""The daemon's life. It is crash-only: ending it in any way leaves nothing to clean up."""

import asyncio
import logging
import logging.handlers
import os
import signal

from aiohttp import web

from sparkctl.control.context import ControlContext
from sparkctl.daemon.assembly import Daemon, build_context
from sparkctl.daemon.http.app import build_app
from sparkctl.daemon.systemd import Systemd
from sparkctl.errors import Exit, Refused
from sparkctl.home import MAX_DAEMON_LOG_BYTES, Home, own_unit
from sparkctl.node import files
from sparkctl.node.waiting import wait_until

log = logging.getLogger("sparkctl")

# The units start the daemon again after this exit code, so that an upgrade needs no root.
START_ME_AGAIN = 75


def run_daemon(home: Home, *, debug: bool = False) -> int:
    os.umask(0o077)
    home.make_state()
    _take_lock(home)
    _start_logging(home, debug)
    return asyncio.run(_serve(build_context(home)))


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


async def _serve(context: ControlContext) -> int:
    systemd = Systemd()
    exit_codes = asyncio.Queue[int]()
    signals = {signal.SIGTERM: 0, signal.SIGINT: 0} | ({signal.SIGHUP: START_ME_AGAIN} if own_unit() else {})
    for number, code in signals.items():
        asyncio.get_running_loop().add_signal_handler(number, exit_codes.put_nowait, code)
    daemon = Daemon(context, lambda: exit_codes.put_nowait(0))
    daemon.resume()
    app = build_app(daemon)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.UnixSite(runner, context.home.socket).start()
        async with asyncio.TaskGroup() as group:
            loops = group.create_task(daemon.run_loops(lambda: systemd.tell("WATCHDOG=1")))
            log.info("listening on %s", context.home.socket)
            systemd.tell("READY=1")
            code = await exit_codes.get()
            systemd.tell("STOPPING=1")
            context.home.socket.unlink(missing_ok=True)
            loops.cancel()
    except ExceptionGroup:  # a daemon that answers and does not supervise is worse than none
        log.exception("one of the daemon's loops failed, so the daemon ends; the workloads run on")
        context.home.socket.unlink(missing_ok=True)
        code = Exit.FAILED
    finally:
        await runner.cleanup()
        await context.nodes.close()
    return code
