"""One simulated Spark's SSH server."""

import asyncio
import os
import re
import resource
import signal
import socket
import subprocess
from contextlib import suppress
from typing import IO, Any

import asyncssh

from .network import PORT
from .spark import Spark
from .standins import disk, marks
from .standins.state import live_addresses

CHUNK = 256 * 1024


class Children:
    """Starts sessions and reaps every child, including the orphans that this process inherits."""

    def __init__(self) -> None:
        self._waiting: dict[int, tuple[subprocess.Popen[bytes], asyncio.Future[int]]] = {}

    def start(
        self, spark: Spark, command: str | None, env: dict[str, str]
    ) -> tuple[subprocess.Popen[bytes], asyncio.Future[int]]:
        if command and "full-disk" in spark.hardware.read()["faults"]:
            command = disk.IN_A_SHELL + command
        own_limit = resource.getrlimit(marks.SPARK)
        marks.set_mark(marks.SPARK, spark.mark)  # for the child to inherit
        try:
            process = subprocess.Popen(
                ["/bin/sh", "-c", command] if command else ["/bin/sh"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=spark.home,
                env=env,
                start_new_session=True,
            )
        finally:
            resource.setrlimit(marks.SPARK, own_limit)
        self._waiting[process.pid] = process, asyncio.get_running_loop().create_future()
        return self._waiting[process.pid]

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._waiting:
                    process, result = self._waiting.pop(ended[0])
                    process.returncode = os.waitstatus_to_exitcode(ended[1])
                    if not result.done():
                        result.set_result(process.returncode)


class Sshd:
    def __init__(
        self, spark: Spark, children: Children, host_key: asyncssh.SSHKey, client_key: asyncssh.SSHKey
    ) -> None:
        self.spark = spark
        self.connections: set[asyncssh.SSHServerConnection] = set()
        self._children = children
        self._listeners: dict[str, socket.socket] = {}
        self._handshakes: set[asyncio.Task[None]] = set()
        self._options = asyncssh.SSHServerConnectionOptions(
            config=None,
            server_factory=lambda: _Login(self),
            server_host_keys=[host_key],
            authorized_client_keys=asyncssh.import_authorized_keys(client_key.export_public_key().decode()),
            process_factory=self._session,
            encoding=None,
            allow_pty=False,
            agent_forwarding=False,
            gss_host=None,
        )

    def follow_faults(self) -> None:
        state, loop = self.spark.hardware.read(), asyncio.get_running_loop()
        faults, addresses = state["faults"], set(live_addresses(state).values())
        if "unplug" in faults or "crash" in faults:
            addresses = set() if "crash" in faults else addresses - {self.spark.address}
            for connection in list(self.connections):
                connection.abort()
        for address, listener in list(self._listeners.items()):
            loop.remove_reader(listener)
            if address not in addresses:
                self._listeners.pop(address).close()
        for address in addresses - self._listeners.keys():
            self._listeners[address] = socket.create_server((address, PORT))
            self._listeners[address].setblocking(False)
        # Frozen, the kernel still completes connections, and nobody accepts them.
        for listener in () if "freeze" in faults else self._listeners.values():
            loop.add_reader(listener, self._accept, listener)
        for connection in self.connections:
            transport: Any = connection._transport  # asyncssh has no public way to go deaf
            if transport:
                (transport.pause_reading if "freeze" in faults else transport.resume_reading)()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            handshake = asyncio.create_task(self._shake_hands(listener.accept()[0]))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)

    async def _shake_hands(self, connection: socket.socket) -> None:
        with suppress(OSError, asyncssh.Error):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncssh.run_server(connection, config=None, options=self._options)

    async def _session(self, session: asyncssh.SSHServerProcess[bytes]) -> None:
        if session.subsystem:
            session.exit(1)
            return
        client, port = session.get_extra_info("peername")[:2]
        env = self.spark.env | {"SSH_CONNECTION": f"{client} {port} {self.spark.address} {PORT}"}
        process, ended = self._children.start(self.spark, session.command, env)
        feeding = asyncio.create_task(_feed(session.stdin, process.stdin))
        closed = asyncio.create_task(session.channel.wait_closed())
        finished = asyncio.gather(
            ended, _drain(process.stdout, session.stdout), _drain(process.stderr, session.stderr)
        )
        waited_for: list[asyncio.Future[Any]] = [finished, closed]
        await asyncio.wait(waited_for, return_when=asyncio.FIRST_COMPLETED)
        if finished.done():
            if (code := ended.result()) < 0:
                session.exit_with_signal(signal.Signals(-code).name.removeprefix("SIG"))
            else:
                session.exit(code)
        # As with OpenSSH and no terminal, a process that loses its client only has its pipes closed.
        for task in (feeding, closed, finished):
            task.cancel()
        await asyncio.gather(feeding, closed, finished, return_exceptions=True)


class _Login(asyncssh.SSHServer):
    def __init__(self, sshd: Sshd) -> None:
        self._sshd = sshd

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._sshd.connections.add(conn)

    def connection_lost(self, exc: Exception | None) -> None:
        self._sshd.connections.discard(self._connection)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        """Forwards, as OpenSSH does, but never off this machine."""
        return re.fullmatch(r"127(\.\d+){3}", dest_host) is not None

    def auth_completed(self) -> None:
        self._sshd.spark.hardware.note("login", user=self._connection.get_extra_info("username"))


async def _feed(source: asyncssh.SSHReader[bytes], pipe: IO[bytes] | None) -> None:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), pipe
    )
    writer = asyncio.StreamWriter(transport, protocol, None, loop)
    try:
        while True:
            try:
                data = await source.read(CHUNK)
            except (asyncssh.SignalReceived, asyncssh.BreakReceived, asyncssh.TerminalSizeChanged):
                continue
            if not data:
                return
            writer.write(data)
            await writer.drain()
    except (OSError, asyncssh.Error):
        return
    finally:
        writer.close()


async def _drain(pipe: IO[bytes] | None, target: asyncssh.SSHWriter[bytes]) -> None:
    reader = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    try:
        with suppress(OSError, asyncssh.Error):
            while data := await reader.read(CHUNK):
                target.write(data)
                await target.drain()
    finally:
        transport.close()
