"""The connections to one launch's server."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import aiohttp

from sparkctl.errors import ConfigError
from sparkctl.gateway.address import url_of
from sparkctl.gateway.apis import Refusal
from sparkctl.gateway.keys import read_lines
from sparkctl.gateway.rewrite import objects_in
from sparkctl.gateway.table import Table, Target
from sparkctl.home import Home

if TYPE_CHECKING:
    from sparkctl.gateway.tunnel import Tunnel

CONNECT_DEADLINE = 5.0
LISTING_DEADLINE = 10.0
# Servers close an idle connection after 5 s, and a request that meets that cannot be sent again.
KEEP_ALIVE = 2.0
NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class NotReached(Exception):
    """Nothing of the request was sent, so it may still wait and go elsewhere."""


class Upstream:
    def __init__(self, home: Home, group: str, target: Target) -> None:
        self.group, self.target, self._home = group, target, home
        self.url = url_of(target.host, target.port)
        self.models: dict[str, dict[str, Any]] = {}
        """The server's own cards, by name."""
        self._listed = self._avoided_until = 0.0
        self.requests: set[asyncio.Timeout] = set()
        self._listing = asyncio.Lock()
        self._key = target.key
        self._tunnel: Tunnel | None = None
        self._socket = home.socket_beside(home.gateway / f"{os.getpid()}-{target.generation}")
        # llama.cpp may close a connection after a stream without saying so.
        self._kept, self._once = self._session(keepalive_timeout=KEEP_ALIVE), self._session(force_close=True)

    def _session(self, **options: Any) -> aiohttp.ClientSession:
        connector = (
            aiohttp.UnixConnector(str(self._socket), limit=0, **options)
            if self.target.ssh
            else aiohttp.TCPConnector(limit=0, **options)
        )
        return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    def session(self, *, streamed: bool) -> aiohttp.ClientSession:
        return self._once if streamed else self._kept

    def own_name(self, asked: str, declared: str | None) -> str | None:
        """What the server calls the model. None if it lists none, and then the request's own name stays."""
        return next((name for name in (asked, declared, *self.models) if name in self.models), None)

    @property
    def failed_lately(self) -> bool:
        return time.monotonic() < self._avoided_until

    def credentials(self) -> dict[str, str]:
        """Read once, since the server keeps the key that it was launched with."""
        if self._key is None and self.target.key_file:
            try:
                self._key = next(iter(read_lines(self.target.key_file)), None)
            except ConfigError as error:
                raise Refusal(502, "upstream_key", f"cannot ask {self.group}: {error}") from error
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}

    def key_refused(self) -> Refusal:
        """Passed on as 401, it would tell the client that its own key is wrong."""
        self._key = self.target.key
        advice = "if its key file has changed, `sparkctl up` gives it the new one"
        return Refusal(
            502, "upstream_key", f"{self.group} refuses the key that the gateway has for it; {advice}"
        )

    async def reach(self, table: Table, listed_since: float = 0.0) -> None:
        """Makes sure of the way there, and of the names that the server goes by."""
        try:
            if self.target.ssh:
                await self._check_tunnel(table)
            if self._listed <= listed_since:
                async with self._listing:
                    if self._listed <= listed_since and not self._once.closed:
                        await self._list_models()
        except (OSError, aiohttp.ClientError) as error:
            raise self.not_reached(error) from error

    def not_reached(self, error: Exception) -> NotReached:
        self._avoided_until = time.monotonic() + CONNECT_DEADLINE
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else str(error) or "no answer"
        return NotReached(f"{self.group} cannot be reached at {self.url}: {cause}")

    async def _check_tunnel(self, table: Table) -> None:
        # Imported only by a gateway that needs SSH, which doubles its memory.
        from sparkctl.gateway.tunnel import Tunnel
        from sparkctl.remote.ssh import Access

        self._tunnel = self._tunnel or Tunnel(self.target, self._socket)
        await self._tunnel.check(Access(self._home.daemon_key, table.ssh_config, table.agent_socket))

    async def _list_models(self) -> None:
        limit = aiohttp.ClientTimeout(LISTING_DEADLINE, sock_connect=CONNECT_DEADLINE)
        url, headers = f"{self.url}/v1/models", self.credentials()
        async with self._once.get(url, headers=headers, timeout=limit, allow_redirects=False) as reply:
            if reply.status == 401:
                raise self.key_refused()
            if reply.status in (429, 503):
                raise NotReached(f"{self.group} answers {reply.status} at {self.url}")
            with contextlib.suppress(ValueError, LookupError, TypeError):
                cards = objects_in(json.loads(await reply.read())["data"])
                self.models = {card["id"]: card for card in cards if isinstance(card["id"], str)}
        self._listed = time.monotonic()

    @contextlib.asynccontextmanager
    async def open_request(self) -> AsyncIterator[asyncio.Timeout]:
        """Counted from the moment that it is admitted. The timeout expires if the server is stopped under it."""
        async with asyncio.timeout(None) as cut:
            self.requests.add(cut)
            try:
                yield cut
            finally:
                self.requests.discard(cut)

    async def close(self) -> None:
        """A node that has lost its power closes no connection, so its requests would wait for ever."""
        for cut in self.requests:
            cut.reschedule(0)
        while self.requests:
            await asyncio.sleep(0.01)
        await self._kept.close()
        await self._once.close()
        if self._tunnel:
            self._tunnel.close()
