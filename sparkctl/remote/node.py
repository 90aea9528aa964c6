"""A node as the daemon sees it: one connection, made when it is first needed and kept."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

import asyncssh

from sparkctl import wire
from sparkctl.config.cluster import LOCAL, Node
from sparkctl.remote import bundle
from sparkctl.remote.channel import BROKEN, Channel
from sparkctl.remote.errors import LoginRefused, Unreachable
from sparkctl.remote.local import open_local
from sparkctl.remote.ssh import Access, Hop, connect, route_of
from sparkctl.wire.facts import Login
from sparkctl.wire.request import Reply, Request
from sparkctl.wire.requests import Hello

log = logging.getLogger("sparkctl")

AGENT_DEADLINE = 20.0
USUAL_DEADLINE = 15.0
CALL_DEADLINE = 45.0


class NodeClient:
    def __init__(self, node: Node, access: Access) -> None:
        self.node, self.access = node, access
        self.problem: str | None = None
        """Why the last attempt to reach it failed."""
        self.refuses_login = False
        """The last attempt reached its sshd, which is a sign of life."""
        self._ssh: asyncssh.SSHClientConnection | None = None
        self._agent: tuple[Channel, Login] | None = None
        self._connecting: asyncio.Task[tuple[Channel, Login]] | None = None
        self._is_closed = False

    @property
    def connected(self) -> bool:
        return self._agent is not None and self._agent[0].is_open

    @property
    def route(self) -> tuple[Hop, ...]:
        """How it was last logged in to. Empty for `ssh: local`."""
        return route_of(self._ssh)

    @property
    def needs_agent(self) -> bool:
        """Whether that login used a key that only an SSH agent holds."""
        return any(hop.needs_agent for hop in self.route)

    async def login(self) -> Login:
        return (await self._reach())[1]

    async def ask(self, request: Request[Reply], deadline: float = USUAL_DEADLINE) -> Reply:
        channel, _ = await self._reach()
        began = time.monotonic()
        try:
            async with asyncio.timeout(deadline):
                reply = await channel.ask(request)
        except TimeoutError:
            self.problem = f"no answer within {deadline:g}s: it looks frozen or cut off"
            raise Unreachable(self.problem) from None
        self.problem = None
        log.debug("%s answered %s in %.3fs", self.node.name, type(request).__name__, time.monotonic() - began)
        return reply

    async def call(self, function: Callable[..., object], *arguments: object) -> Any:
        """Runs a function there, for one-off work that the resident agent should not carry.

        Its module may import what the agent may.
        """
        library = f"{(await self.login()).state_dir}/{bundle.archive_name()}"
        channel = await self._open()
        try:
            async with asyncio.timeout(CALL_DEADLINE):
                result = await channel.call(bundle.call_line(function, arguments, library))
                channel.close()
                await channel.wait_closed()
                return result
        except TimeoutError:
            raise Unreachable(f"no answer within {CALL_DEADLINE:g}s") from None
        finally:
            channel.close()

    def hand_over(self, successor: "NodeClient") -> None:
        """Give the connection to the client that has the node's new name. This one asks nothing more."""
        if self.connected:
            successor._ssh, successor._agent, self._ssh, self._agent = self._ssh, self._agent, None, None
        self.close()

    def close(self) -> None:
        self._is_closed = True
        if self._connecting:
            self._connecting.cancel()
        if self._agent:
            self._agent[0].close()
        if self._ssh:
            self._ssh.close()

    async def wait_closed(self) -> None:
        if self._agent:
            await self._agent[0].wait_closed()
        if self._ssh:
            await self._ssh.wait_closed()

    async def _reach(self) -> tuple[Channel, Login]:
        if self._agent and self.connected:
            return self._agent
        if self._is_closed:
            raise Unreachable("its connection was closed")
        # One login at a time, which goes on when whoever asked first loses patience.
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
            self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
        connecting = self._connecting
        await asyncio.wait([connecting])
        if connecting.cancelled() or self._is_closed:
            raise Unreachable("its connection was closed")
        return connecting.result()

    async def _connect(self) -> tuple[Channel, Login]:
        try:
            channel = await self._open()
            self._agent = channel, await _greet(channel, Hello(self.access.cluster, self.access.place))
            self._check_machine(*self._agent)
        except Unreachable as error:
            self.problem, self.refuses_login = str(error), isinstance(error, LoginRefused)
            raise
        self.problem, self.refuses_login = None, False
        return self._agent

    def _check_machine(self, channel: Channel, login: Login) -> None:
        try:
            if self.access.check_machine and login.machine:
                self.access.check_machine(self.node, login.machine)
        except BaseException:
            # The SSH connection goes too, since the destination may lead elsewhere at the next try.
            self._agent = None
            channel.close()
            if self._ssh:
                self._ssh.close()
            raise

    async def _open(self) -> Channel:
        if self.node.destination == LOCAL:
            return await open_local()
        if self._ssh is None or self._ssh.is_closed():
            self._ssh = await connect(self.node.destination, self.access)
        command = f"python3 {' '.join(bundle.PYTHON_FLAGS)} '{bundle.LOADER}'"
        process: asyncssh.SSHClientProcess[bytes]
        try:
            async with asyncio.timeout(AGENT_DEADLINE):
                process = await self._ssh.create_process(command, encoding=None, request_pty=False)
        except BROKEN as error:
            self._ssh.abort()
            raise Unreachable(f"cannot start the agent: {str(error) or 'no answer'}") from error
        stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
        return Channel(stdin.write, stdout, stderr, process.close, process.wait_closed)


async def _greet(channel: Channel, hello: Hello) -> Login:
    try:
        async with asyncio.timeout(AGENT_DEADLINE):
            await channel.start_agent()
            login = await channel.ask(hello)
        if login.wire_version != wire.VERSION:
            raise Unreachable(
                f"its agent speaks version {login.wire_version}, not {wire.VERSION}; "
                "run `sparkctl daemon stop`, and try again"
            )
    except TimeoutError:
        channel.close()
        raise Unreachable(f"the agent did not start within {AGENT_DEADLINE:g}s") from None
    except BaseException:
        channel.close()
        raise
    return login
