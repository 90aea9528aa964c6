"""An SSH tunnel to a server that only its own node can reach. It has its own login, which outlives the daemon."""

import asyncio
from pathlib import Path

import asyncssh

from sparkctl.gateway.table import Backend
from sparkctl.remote.errors import Unreachable
from sparkctl.remote.ssh import LOGIN_DEADLINE, Access, connect


class Tunnel:
    def __init__(self, backend: Backend, socket: Path) -> None:
        self._backend, self._socket = backend, socket
        self._connection: asyncssh.SSHClientConnection | None = None
        self._logging_in = asyncio.Lock()

    async def check(self, access: Access) -> None:
        """Log in, and raise ConnectionError unless the server listens. The forwarded socket accepts regardless."""
        try:
            connection = await self._log_in(access)
            async with asyncio.timeout(LOGIN_DEADLINE):
                _, writer = await connection.open_connection(self._backend.host, self._backend.port)
            writer.close()
        except asyncssh.ChannelOpenError as error:
            forbidden = error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED
            advice = (
                "; its SSH server forbids forwarding, so set `AllowTcpForwarding yes` in "
                "its sshd_config, or set the workload's `host`"
            )
            raise ConnectionError(error.reason + (advice if forbidden else "")) from error
        except (asyncssh.Error, Unreachable, TimeoutError) as error:
            raise ConnectionError(str(error) or "no answer over SSH") from error

    async def _log_in(self, access: Access) -> asyncssh.SSHClientConnection:
        async with self._logging_in:
            if self._connection is None or self._connection.is_closed():
                self.close()
                assert self._backend.ssh
                self._connection = await connect(self._backend.ssh, access)
                await self._connection.forward_local_path_to_port(
                    str(self._socket), self._backend.host, self._backend.port
                )
            return self._connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._socket.unlink(missing_ok=True)
