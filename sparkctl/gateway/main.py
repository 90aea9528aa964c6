"""The gateway's process. It takes the listening socket from an earlier gateway, which then finishes its requests."""

import asyncio
import collections
import contextlib
import json
import logging.handlers
import os
import resource
import signal
import socket
from typing import Any

import sparkctl
from sparkctl.errors import ConfigError
from sparkctl.gateway.discovery import context_of
from sparkctl.gateway.handler import RequestHandler
from sparkctl.gateway.listener import MAX_CONNECTIONS, Listener
from sparkctl.gateway.relay import log
from sparkctl.gateway.request_log import RequestLog
from sparkctl.gateway.router import Router
from sparkctl.gateway.state import State, ask, running
from sparkctl.gateway.table import Table, load_table
from sparkctl.home import Home
from sparkctl.node import files
from sparkctl.tasks import in_background, wait_for_event
from sparkctl.units import MIB
from sparkctl.wire.codec import decode

CHECK_INTERVAL = 1.0
# Longer than for a reading of the state, since a missed hand-over is not tried again.
HAND_OVER_TIMEOUT = 10.0
MAX_MESSAGE_BYTES = 4 * MIB


def run_gateway(home: Home) -> None:
    os.umask(0o077)
    _table(home)
    _allow_connections()
    log_file = logging.handlers.RotatingFileHandler(home.gateway_log, "a", MIB, 1, "utf-8")
    logging.basicConfig(format="%(asctime)s %(message)s", handlers=[log_file])
    logging.raiseExceptions = False
    log.setLevel(logging.INFO)
    asyncio.run(_main(home))


def _table(home: Home) -> Table:
    if (table := load_table(home)) is None:
        raise ConfigError(
            "there is no gateway to run; put `gateway: {}` in "
            f"{home.cluster_file}, and run `sparkctl status`"
        )
    return table


def _allow_connections() -> None:
    """Raise the limit on open files: each client needs a connection to a server, and a tunnel another."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, 4 * MAX_CONNECTIONS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def _main(home: Home) -> None:
    start_lock = files.lock(home.gateway / "start.lock")
    assert start_lock is not None
    gateway = Gateway(home)
    await gateway.start()
    os.close(start_lock)
    await gateway.serve()


class Gateway:
    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, home.gateway / f"{os.getpid()}.lock"
        self._router = Router(home, _table(home))
        self._requests = RequestLog(home)
        self._handler = RequestHandler(self._router, self._requests.add)
        self._listener = Listener(self._handler.answer)
        self._last_table: object = None
        self._is_retiring = False
        self._control_lock, self._ended = asyncio.Lock(), asyncio.Event()

    async def start(self) -> None:
        home, handed = self._home, list[int]()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._retire)
        loop.add_signal_handler(signal.SIGINT, self._ended.set)
        earlier = running(home)
        for left in set(home.gateway.glob("[0-9]*.lock")) - set(earlier):
            home.socket_beside(left).unlink(missing_ok=True)
            left.unlink(missing_ok=True)
        async with self._control_lock:
            await asyncio.start_unix_server(
                self._handle_control, home.socket_beside(self._lock), limit=MAX_MESSAGE_BYTES
            )
            held = files.lock(self._lock)
            assert held is not None
            with contextlib.suppress(OSError):  # on a full disk, the lock's name still gives the pid
                os.write(held, f"{os.getpid()}\n".encode())
            # From here on the daemon sends its tables to this process too, so none can be missed.
            self._router.follow(_table(home))
            for lock in earlier:
                ask(home, lock, {"hand_over": True}, handed, HAND_OVER_TIMEOUT)
            await self._listener.listen(
                self._router.table.listen, socket.socket(fileno=handed[0]) if handed else None
            )
        log.info(
            "sparkctl %s, pid %d: %s",
            sparkctl.__version__,
            os.getpid(),
            self._listener.problem or self._listener.url,
        )

    async def _until_ended(self) -> None:
        while not self._ended.is_set():
            await wait_for_event(self._ended, CHECK_INTERVAL / 10 if self._is_retiring else CHECK_INTERVAL)
            if self._is_retiring and not self._listener.connections:
                self._ended.set()
            elif not self._lock.exists():  # its folder is gone, so nobody could ever stop it
                self._retire()

    async def serve(self) -> None:
        async with in_background(self._requests.run_forever()):
            await self._until_ended()
        self._listener.stop_listening()
        await self._router.close()
        await self._requests.flush()
        self._home.socket_beside(self._lock).unlink(missing_ok=True)
        for lock in set(running(self._home)) - {self._lock}:
            if ask(self._home, lock, {"inherit": self._handler.clients.all()}, timeout=HAND_OVER_TIMEOUT):
                break
        self._lock.unlink(missing_ok=True)
        log.info("pid %d has ended", os.getpid())

    def _retire(self) -> None:
        self._is_retiring = True
        self._listener.stop_listening()

    async def _handle_control(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            message = json.loads(await reader.readline())
            async with self._control_lock:
                if message.get("hand_over"):
                    with writer.get_extra_info("socket").dup() as connection:
                        socket.send_fds(
                            connection, [b" "], [own.fileno()] if (own := self._listener.socket) else []
                        )
                await self._apply(message)
            if message.get("flush"):
                await self._requests.flush()
            writer.write(json.dumps(self._state()).encode() + b"\n")
            await writer.drain()

    async def _apply(self, message: dict[str, Any]) -> None:
        if message.get("hand_over") or message.get("retire"):
            self._retire()
        if "table" in message:
            if message["table"] != self._last_table:
                self._router.follow(decode(Table, message["table"]))
                self._last_table = message["table"]
            if not self._is_retiring:
                await self._listener.listen(self._router.table.listen)
        self._handler.clients.inherit(message.get("inherit", ()))

    def _state(self) -> State:
        router, keys, open_at = self._router, self._handler.keys, collections.Counter[str]()
        keys.follow(router.table.key_file)
        for upstream in router.upstreams.values():
            open_at[upstream.group] += len(upstream.requests)
        models = [
            {
                "name": name,
                "workload": served.workload if (served := decision.route or decision.offer) else None,
                "state": decision.state,
                "reason": decision.reason,
                "context": context_of(router.card(name, decision)),
            }
            for name in router.names()
            for decision in filter(None, [router.decide(name)])
        ]
        return State(
            pid=os.getpid(),
            version=sparkctl.__version__,
            url=self._listener.url,
            problem=self._listener.problem or keys.problem,
            clients=self._handler.clients.all(),
            open_at=dict(open_at),
            unused_for={one.group: one.unused_for for one in router.upstreams.values()},
            asked_for=list(router.asked_for),
            models=models,
            retiring=[os.getpid()] if self._is_retiring else [],
            open=0,  # the reader adds these up, over every process's clients
            held=0,
            total=0,
            refused=0,
        )
