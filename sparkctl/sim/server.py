"""The one detached process behind a simulated cluster: its SSH servers, and the clock of its hardware.

Run by `SimCluster.start` as `python -m sparkctl.sim.server FOLDER CONTROL_FD [OWNER_PID]`.
"""

import asyncio
import ctypes
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import asyncssh

from .cluster import SimCluster
from .mains import Mains
from .network import PORT
from .spark import Spark
from .sshd import Children, Sshd
from .standins import locks, marks

BUSY_TICK_SECONDS = 0.05
IDLE_TICK_SECONDS = 0.25
PR_SET_CHILD_SUBREAPER = 36


class Server:
    def __init__(self, folder: Path, owner_pid: int | None) -> None:
        self._folder = folder
        self._owner_pid = owner_pid
        self._sparks = [Spark(path) for path in sorted((folder / "sparks").iterdir())]
        self._children = Children()
        host_key, client_key = self._make_keys()
        self._sshds = [Sshd(spark, self._children, host_key, client_key) for spark in self._sparks]
        self._wake = asyncio.Event()
        self._stopping = False

    async def run(self, control: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGCHLD, self._child_ended)
        loop.add_signal_handler(signal.SIGTERM, self._stop)
        for sshd in self._sshds:
            sshd.follow_faults()
        await asyncio.start_server(self._follow_faults, sock=control)
        self._plug_in()
        print("ready", flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            await self._keep_time()
        finally:
            marks.end_all(lambda pid: any(spark.owns(pid) for spark in self._sparks))
            self._children.reap()
            for spark in self._sparks:
                spark.remove_shared_memory()

    def _plug_in(self) -> None:
        """Each plug has threads of its own, which wait for this loop to act on a Spark's faults, as a test does."""
        sim = SimCluster(self._folder)
        for number, (spark, kind) in enumerate(zip(sim.sparks, sim.plugs, strict=False), 1):
            Mains(spark, kind, number)

    async def _keep_time(self) -> None:
        while not self._stopping and (self._owner_pid is None or marks.is_alive(self._owner_pid)):
            self._wake.clear()
            try:
                busy = [spark.hardware.tick() for spark in self._sparks]
            except FileNotFoundError:
                return  # the folder was deleted under us
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._wake.wait(), BUSY_TICK_SECONDS if any(busy) else IDLE_TICK_SECONDS
                )

    async def _follow_faults(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A connection carries no orders, only the hint to look at the state, so it needs no key."""
        for sshd in self._sshds:
            sshd.follow_faults()
        self._wake.set()
        await asyncio.sleep(0)  # aborted connections close on the loop's next turn
        writer.write(b"!")
        writer.close()

    def _child_ended(self) -> None:
        self._children.reap()
        self._wake.set()

    def _stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def _make_keys(self) -> tuple[asyncssh.SSHKey, asyncssh.SSHKey]:
        host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        keys = self._folder / "keys"
        keys.mkdir(mode=0o700)
        (keys / "client").touch(0o600)
        client_key.write_private_key(keys / "client")
        client_key.write_public_key(keys / "client.pub")
        public = host_key.export_public_key().decode()
        (keys / "known_hosts").write_text("".join(f"[{s.address}]:{PORT} {public}" for s in self._sparks))
        return host_key, client_key


async def _serve(folder: Path, control: socket.socket, owner_pid: int | None) -> None:
    await Server(folder, owner_pid).run(control)
    os._exit(0)  # open sessions need no orderly end: their processes are gone


def main() -> None:
    folder, control, *owner = sys.argv[1:]
    if os.fork():  # so that whoever started us is left with no child to wait for
        os._exit(0)
    os.write(locks.hold(Path(folder, "server.lock")), str(os.getpid()).encode())
    # Detached ranks become our children, so they are reaped even where PID 1 does not do that.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # The Sparks' folders are built while this process imports asyncssh. A line says that they are done.
    if sys.stdin.readline():
        asyncio.run(
            _serve(Path(folder), socket.socket(fileno=int(control)), int(owner[0]) if owner else None)
        )


if __name__ == "__main__":
    main()
