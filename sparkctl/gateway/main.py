"""The gateway's life. It takes the listening socket from any gateway before it, which then finishes what it has."""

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
from sparkctl.gateway.door import MAX_CONNECTIONS, Door
from sparkctl.gateway.front import Front
from sparkctl.gateway.relay import log
from sparkctl.gateway.router import Router
from sparkctl.gateway.state import State, ask, running
from sparkctl.gateway.table import Table, load_table
from sparkctl.home import Home
from sparkctl.node import files
from sparkctl.units import MIB
from sparkctl.wire.codec import decode

SWEEP_INTERVAL = 1.0
MAX_ORDER_LENGTH = 4 * MIB


def run_gateway(home: Home) -> None:
    os.umask(0o077)
    _table(home)
    _allow_connections()
    kept = logging.handlers.RotatingFileHandler(home.gateway_log, "a", MIB, 1, "utf-8")
    logging.basicConfig(format="%(asctime)s %(message)s", handlers=[kept])
    logging.raiseExceptions = False
    log.setLevel(logging.INFO)
    asyncio.run(_live(home))


def _table(home: Home) -> Table:
    if (table := load_table(home)) is None:
        raise ConfigError(
            f"there is no gateway to run; put `gateway:` in {home.cluster_file}, and run `sparkctl status`"
        )
    return table


def _allow_connections() -> None:
    """Each client's connection has one to a server beside it, and a tunnel takes another."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, 4 * MAX_CONNECTIONS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def _live(home: Home) -> None:
    one_at_a_time = files.lock(home.gateway / "start.lock")
    assert one_at_a_time is not None
    gateway = Gateway(home)
    await gateway.start()
    os.close(one_at_a_time)
    await gateway.serve()


class Gateway:
    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, home.gateway / f"{os.getpid()}.lock"
        self._router = Router(home, _table(home))
        self._front = Front(self._router)
        self._door = Door(self._front.answer)
        self._told: object = None
        self._is_retiring = False
        self._obeying, self._ended = asyncio.Lock(), asyncio.Event()

    async def start(self) -> None:
        home, handed = self._home, list[int]()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._retire)
        loop.add_signal_handler(signal.SIGINT, self._ended.set)
        earlier = running(home)
        for left in set(home.gateway.glob("[0-9]*.lock")) - set(earlier):
            home.socket_beside(left).unlink(missing_ok=True)
            left.unlink(missing_ok=True)
        async with self._obeying:
            await asyncio.start_unix_server(
                self._take_order, home.socket_beside(self._lock), limit=MAX_ORDER_LENGTH
            )
            held = files.lock(self._lock)
            assert held is not None
            with contextlib.suppress(OSError):  # on a full disk, its name says as much
                os.write(held, f"{os.getpid()}\n".encode())
            # From here on the daemon tells this process too, so nothing that it says can be missed.
            self._router.follow(_table(home))
            for lock in earlier:
                ask(home, lock, {"hand_over": True}, handed)
            await self._door.listen(
                self._router.table.listen, socket.socket(fileno=handed[0]) if handed else None
            )
        log.info(
            "sparkctl %s, pid %d: %s", sparkctl.__version__, os.getpid(), self._door.problem or self._door.url
        )

    async def serve(self) -> None:
        while not self._ended.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_INTERVAL / 10 if self._is_retiring else SWEEP_INTERVAL):
                    await self._ended.wait()
            self._door.sweep()
            if self._is_retiring and not self._door.visits:
                self._ended.set()
            elif not self._lock.exists():  # its folder is gone, so nobody could ever stop it
                self._retire()
        self._door.stop_listening()
        await self._router.close()
        self._home.socket_beside(self._lock).unlink(missing_ok=True)
        for lock in set(running(self._home)) - {self._lock}:
            if ask(self._home, lock, {"inherit": self._front.clients.all()}):
                break
        self._lock.unlink(missing_ok=True)
        log.info("pid %d has ended", os.getpid())

    def _retire(self) -> None:
        self._is_retiring = True
        self._door.stop_listening()

    async def _take_order(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            order = json.loads(await reader.readline())
            async with self._obeying:
                if order.get("hand_over"):
                    with writer.get_extra_info("socket").dup() as line:
                        socket.send_fds(line, [b" "], [own.fileno()] if (own := self._door.socket) else [])
                await self._obey(order)
            writer.write(json.dumps(self._state()).encode() + b"\n")
            await writer.drain()

    async def _obey(self, order: dict[str, Any]) -> None:
        if order.get("hand_over") or order.get("retire"):
            self._retire()
        if "table" in order:
            if order["table"] != self._told:
                self._router.follow(decode(Table, order["table"]))
                self._told = order["table"]
            if not self._is_retiring:
                await self._door.listen(self._router.table.listen)
        self._front.clients.inherit(order.get("inherit", ()))

    def _state(self) -> State:
        router, keys, open_at = self._router, self._front.keys, collections.Counter[str]()
        keys.follow(router.table.key_file)
        for upstream in router.upstreams.values():
            open_at[upstream.group] += len(upstream.requests)
        models = [
            {"name": name, "workload": route and route.workload, "state": state, "reason": reason}
            for name in router.names()
            for state, reason, route in filter(None, [router.judge(name)])
        ]
        return State(
            pid=os.getpid(),
            version=sparkctl.__version__,
            url=self._door.url,
            problem=self._door.problem or keys.problem,
            clients=self._front.clients.all(),
            open_at=dict(open_at),
            models=models,
            retiring=[os.getpid()] if self._is_retiring else [],
            open=0,  # the reader adds these up, over every process's clients
            held=0,
            total=0,
            refused=0,
        )
