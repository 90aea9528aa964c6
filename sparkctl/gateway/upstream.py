"""The gateway's client for one launch's server: its connections, its key, its models and its open requests."""

import asyncio
import contextlib
import importlib
import json
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

import aiohttp
from yarl import URL

from sparkctl.address import url_of
from sparkctl.errors import ConfigError
from sparkctl.gateway.apis import Refusal
from sparkctl.gateway.keys import engines_key
from sparkctl.gateway.names import listed, main_model
from sparkctl.gateway.rewrite import objects_in
from sparkctl.gateway.table import Backend, Route, Table
from sparkctl.home import Home

if TYPE_CHECKING:
    from sparkctl.gateway.tunnel import Tunnel

CONNECT_TIMEOUT = 5.0
LISTING_TIMEOUT = 10.0
# Servers close an idle connection after 5 s, and a request that meets that close cannot be sent again.
KEEP_ALIVE_TIMEOUT = 2.0
CONNECTION_ERRORS = (OSError, aiohttp.ClientError)


class NotReached(Exception):
    """Nothing of the request was sent, so it may still wait and go elsewhere."""


class Upstream:
    def __init__(self, home: Home, group: str, backend: Backend, table: Callable[[], Table]) -> None:
        self.group, self._backend, self._home, self._table = group, backend, home, table
        self.url = url_of(backend.host, backend.port)
        self.models: dict[str, dict[str, Any]] = {}
        """The entries of the server's `/v1/models`, by name."""
        self.requests: set[asyncio.Timeout] = set()
        """One for each open request, which expires if the server is stopped under it."""
        self.last_used = time.monotonic()
        self._listed = self._avoided_until = 0.0
        self._listing = asyncio.Lock()
        self._key = backend.key
        self._tunnel: Tunnel | None = None
        self._socket = home.socket_beside(home.gateway / f"{os.getpid()}-{backend.generation}")
        self._session = self._new_session(keepalive_timeout=KEEP_ALIVE_TIMEOUT)
        # Some servers close a connection after a stream without having said so.
        self._stream_session = self._new_session(force_close=True)

    def _new_session(self, **reuse: Any) -> aiohttp.ClientSession:
        connector: aiohttp.BaseConnector
        if self._backend.ssh:
            connector, trace = (
                aiohttp.UnixConnector(str(self._socket), limit=0, **reuse),
                aiohttp.TraceConfig(),
            )
            trace.on_connection_create_start.append(self._check_tunnel)
        else:
            connector, trace = aiohttp.TCPConnector(limit=0, use_dns_cache=False, **reuse), None
        return aiohttp.ClientSession(
            connector=connector,
            headers={"Accept-Encoding": "identity"},
            skip_auto_headers=("Accept", "User-Agent"),
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[trace] if trace else None,
        )

    def own_name(self, asked: str, route: Route) -> str | None:
        """Return the server's name for the model, or None if it lists no models."""
        named = listed(asked, self.models) or listed(route.model, self.models)
        return named or (route.model if route.has_others else None) or main_model(self.models)

    @property
    def unused_for(self) -> float:
        return 0.0 if self.requests else time.monotonic() - self.last_used

    @property
    def failed_lately(self) -> bool:
        return time.monotonic() < self._avoided_until

    def _credentials(self) -> list[tuple[str, str]]:
        """Return the header with the server's key. The file is read once, as the server does at its launch."""
        if self._key is None and self._backend.key_file:
            try:
                self._key = engines_key(self._backend.key_file)
            except ConfigError as error:
                raise Refusal(502, "upstream_key", f"cannot ask {self.group}: {error}") from error
        return [("Authorization", f"Bearer {self._key.splitlines()[0]}")] if self._key else []

    def key_refused(self) -> Refusal:
        """Return the answer to a server's 401, which a client would take to be about its own key."""
        self._key = self._backend.key
        advice = "if its key file has changed, `sparkctl up` gives it the new one"
        return Refusal(
            502, "upstream_key", f"{self.group} refuses the key that the gateway has for it; {advice}"
        )

    async def request(
        self,
        path: str,
        headers: list[tuple[str, str]],
        timeout: float | None,
        body: AsyncIterator[bytes] | None = None,
        streams: bool = False,
    ) -> aiohttp.ClientResponse:
        """Send a POST, or a GET if there is no body. `timeout` limits each silence of the server."""
        if self._session.closed:
            raise NotReached(f"{self.group} was stopped")
        connect = None if self._backend.ssh else CONNECT_TIMEOUT  # a tunnel has deadlines of its own
        return await (self._stream_session if streams else self._session).request(
            "POST" if body else "GET",
            URL(self.url + path, encoded=True),
            headers=[*headers, *self._credentials()],
            data=body,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(connect=connect, sock_read=timeout),
        )

    async def list_models(self, unless_since: float = 0.0) -> None:
        if self._listed <= unless_since:
            async with self._listing:
                if self._listed <= unless_since:
                    asked = time.monotonic()
                    await self._list_models()
                    self._listed = asked

    async def _list_models(self) -> None:
        try:
            async with await self.request("/v1/models", [], LISTING_TIMEOUT) as reply:
                listing = await reply.read()
        except CONNECTION_ERRORS as error:
            raise self.not_reached(error) from error
        if reply.status == 401:
            raise self.key_refused()
        if reply.status in (429, 503):
            raise NotReached(f"{self.group} answers {reply.status} at {self.url}")
        with contextlib.suppress(ValueError, LookupError, TypeError):
            cards = objects_in(json.loads(listing)["data"])
            self.models = {card["id"]: card for card in cards if isinstance(card["id"], str)}

    def not_reached(self, error: Exception) -> NotReached:
        self._avoided_until = time.monotonic() + CONNECT_TIMEOUT
        number = getattr(error, "errno", None) or 0
        said = "no answer" if isinstance(error, TimeoutError) else str(getattr(error, "os_error", error))
        cause = os.strerror(number) if number > 0 else said
        return NotReached(f"{self.group} cannot be reached at {self.url}: {cause}")

    async def _check_tunnel(self, *_: object) -> None:
        if self._tunnel is None:
            # Only a gateway that needs SSH imports it, and in a thread, or every stream would pause.
            await asyncio.to_thread(importlib.import_module, "sparkctl.gateway.tunnel")
        from sparkctl.gateway.tunnel import Tunnel
        from sparkctl.remote.ssh import Access

        table = self._table()
        self._tunnel = self._tunnel or Tunnel(self._backend, self._socket)
        await self._tunnel.check(Access(self._home.daemon_key, table.ssh_config, table.agent_socket))

    async def close(self) -> None:
        """End the open requests, which would wait for ever on a node that has lost its power."""
        for deadline in self.requests:
            deadline.reschedule(0)
        while self.requests:
            await asyncio.sleep(0.01)
        await self._session.close()
        await self._stream_session.close()
        if self._tunnel:
            self._tunnel.close()
