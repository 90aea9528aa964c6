"""The daemon's life. It is crash-only: ending it in any way leaves nothing to clean up."""

import asyncio
import contextlib
import logging
import logging.handlers
import os
import signal
from collections.abc import Callable

from aiohttp import web

from sparkctl.control.context import ControlContext
from sparkctl.daemon.assembly import Daemon, build_context
from sparkctl.daemon.http.app import build_app
from sparkctl.daemon.systemd import Systemd
from sparkctl.daemon.web.listener import serve_web
from sparkctl.errors import Exit, Refused
from sparkctl.home import MAX_DAEMON_LOG_BYTES, Home, own_unit
from sparkctl.node import files
from sparkctl.node.waiting import wait_until
from sparkctl.store.expendable import Unavailable

log = logging.getLogger("sparkctl")

# The units start the daemon again after this exit code, so that an upgrade needs no root.
START_ME_AGAIN = 75
LOOK_AT_HOME_EVERY = 1.0


def run_daemon(home: Home, *, debug: bool = False) -> int:
    os.umask(0o077)
    home.make_state()
    lock = _take_lock(home)
    _start_logging(home, debug)
    return asyncio.run(_serve(build_context(home), lock))


def _start_logging(home: Home, debug: bool) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if own_unit():  # the journal has its own times, and messages point at the file however the daemon runs
        handlers[0].setFormatter(logging.Formatter("%(message)s"))
        handlers.append(logging.handlers.RotatingFileHandler(home.daemon_log, "a", MAX_DAEMON_LOG_BYTES, 1))
    level = logging.DEBUG if debug else logging.WARNING
    logging.basicConfig(format="%(asctime)s %(message)s", level=level, handlers=handlers)
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    logging.raiseExceptions = debug  # on a full disk, each line would bring a traceback


def _take_lock(home: Home) -> int:
    held: list[int | None] = []

    def taken() -> bool:
        held.append(files.lock(home.lock, wait=False))
        return held[-1] is not None

    # A client that only looks at the lock holds it for an instant.
    if not wait_until(taken, 0.1) or held[-1] is None:
        raise Refused(
            f"a daemon runs already for {home.config} (pid {home.lock.read_text().strip()}); "
            "`sparkctl daemon stop` ends it"
        )
    os.ftruncate(held[-1], 0)
    os.write(held[-1], f"{os.getpid()}\n".encode())
    return held[-1]


def _has_lost(home: Home, lock: int) -> bool:
    try:
        return not os.path.samestat(os.fstat(lock), os.stat(home.lock))
    except OSError as error:  # a network disk's hiccup is not a removal
        return isinstance(error, FileNotFoundError | NotADirectoryError)


async def _end_when_home_is_gone(home: Home, lock: int, end: Callable[[int], None]) -> None:
    """End the daemon when its lock file goes, since no command could find it, and a second could start."""
    while not _has_lost(home, lock):
        await asyncio.sleep(LOOK_AT_HOME_EVERY)
    log.warning("%s was removed or replaced, so the daemon ends; the workloads run on", home.lock)
    end(START_ME_AGAIN if own_unit() and os.path.exists(home.database) else 0)


def _remove_socket(home: Home, lock: int) -> None:
    if not (_has_lost(home, lock) and files.is_locked(home.lock)):  # else the socket is the next daemon's
        with contextlib.suppress(OSError):
            home.socket.unlink()


async def _serve(context: ControlContext, lock: int) -> int:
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
            looking = group.create_task(_end_when_home_is_gone(context.home, lock, exit_codes.put_nowait))
            serving = group.create_task(serve_web(daemon))
            log.info("listening on %s", context.home.socket)
            systemd.tell("READY=1")
            code = await exit_codes.get()
            systemd.tell("STOPPING=1")
            _remove_socket(context.home, lock)
            loops.cancel()
            looking.cancel()
            serving.cancel()
    except ExceptionGroup:  # a daemon that answers and does not supervise is worse than none
        log.exception("one of the daemon's loops failed, so the daemon ends; the workloads run on")
        _remove_socket(context.home, lock)
        code = Exit.FAILED
    finally:
        await runner.cleanup()
        with contextlib.suppress(Unavailable):
            await context.history.flush()
        await context.nodes.close()
    return code
