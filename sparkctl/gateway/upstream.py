"""One launch's server: the way there, its key, its names and its open requests."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from sparkctl.address import url_of
from sparkctl.errors import ConfigError
from sparkctl.gateway.apis import Refusal
from sparkctl.gateway.keys import engines_key
from sparkctl.gateway.names import listed, main_model
from sparkctl.gateway.pool import Pool, read_head
from sparkctl.gateway.rewrite import objects_in
from sparkctl.gateway.table import Route, Table, Target
from sparkctl.home import Home

if TYPE_CHECKING:
    from sparkctl.gateway.tunnel import Tunnel

CONNECT_DEADLINE = 5.0
LISTING_DEADLINE = 10.0
BROKEN = (OSError, aiohttp.ClientError, HttpProcessingError)


class NotReached(Exception):
    """Nothing of the request was sent, so it may still wait and go elsewhere."""


class Upstream:
    def __init__(self, home: Home, group: str, target: Target, table: Callable[[], Table]) -> None:
        self.group, self.target, self._home, self._table = group, target, home, table
        self.url = url_of(target.host, target.port)
        self.pool = Pool(self._connect, self.url.removeprefix("http://"))
        self.models: dict[str, dict[str, Any]] = {}
        """The server's own cards, by name."""
        self.requests: set[asyncio.Timeout] = set()
        """One for each open request, which expires if the server is stopped under it."""
        self._listed = self._avoided_until = 0.0
        self._listing = asyncio.Lock()
        self._key = target.key
        self._tunnel: Tunnel | None = None

    def own_name(self, asked: str, route: Route) -> str | None:
        """What the server calls the model. None if it lists none, and then the request's own name stays."""
        named = listed(asked, self.models) or listed(route.model, self.models)
        return named or (route.model if route.has_others else None) or main_model(self.models)

    @property
    def failed_lately(self) -> bool:
        return time.monotonic() < self._avoided_until

    def credentials(self) -> list[tuple[str, str]]:
        """Read once, since the server keeps the key that it was launched with."""
        if self._key is None and self.target.key_file:
            try:
                self._key = engines_key(self.target.key_file)
            except ConfigError as error:
                raise Refusal(502, "upstream_key", f"cannot ask {self.group}: {error}") from error
        return [("Authorization", f"Bearer {self._key.splitlines()[0]}")] if self._key else []

    def key_refused(self) -> Refusal:
        """Passed on as 401, it would tell the client that its own key is wrong."""
        self._key = self.target.key
        advice = "if its key file has changed, `sparkctl up` gives it the new one"
        return Refusal(
            502, "upstream_key", f"{self.group} refuses the key that the gateway has for it; {advice}"
        )

    async def connection(self) -> ResponseHandler:
        try:
            return await self.pool.take()
        except OSError as error:
            raise self._not_reached(error) from error

    async def list_models(self, unless_since: float = 0.0) -> None:
        if self._listed <= unless_since:
            async with self._listing:
                if self._listed <= unless_since:
                    asked = time.monotonic()
                    await self._list_models()
                    self._listed = asked

    async def _list_models(self) -> None:
        headers, connection, content = self.credentials(), await self.connection(), None
        try:
            self.pool.send(connection, "GET /v1/models", headers, silence=LISTING_DEADLINE)
            head, content = await read_head(connection)
            listing = await content.read()
        except BROKEN as error:
            raise self._not_reached(error) from error
        finally:
            self.pool.give_back(connection, content)
        if head.code == 401:
            raise self.key_refused()
        if head.code in (429, 503):
            raise NotReached(f"{self.group} answers {head.code} at {self.url}")
        with contextlib.suppress(ValueError, LookupError, TypeError):
            cards = objects_in(json.loads(listing)["data"])
            self.models = {card["id"]: card for card in cards if isinstance(card["id"], str)}

    def _not_reached(self, error: Exception) -> NotReached:
        self._avoided_until = time.monotonic() + CONNECT_DEADLINE
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else str(error) or "no answer"
        return NotReached(f"{self.group} cannot be reached at {self.url}: {cause}")

    async def _connect(self, handler: Callable[[], ResponseHandler]) -> tuple[object, ResponseHandler]:
        loop = asyncio.get_running_loop()
        if self.target.ssh:
            return await loop.create_unix_connection(handler, await self._tunnel_entrance())
        async with asyncio.timeout(CONNECT_DEADLINE):
            return await loop.create_connection(handler, self.target.host, self.target.port)

    async def _tunnel_entrance(self) -> str:
        # Only a gateway that needs SSH pays for its import.
        from sparkctl.gateway.tunnel import Tunnel
        from sparkctl.remote.ssh import Access

        home, table = self._home, self._table()
        socket = home.socket_beside(home.gateway / f"{os.getpid()}-{self.target.generation}")
        self._tunnel = self._tunnel or Tunnel(self.target, socket)
        await self._tunnel.check(Access(home.daemon_key, table.ssh_config, table.agent_socket))
        return str(socket)

    async def close(self) -> None:
        """A node that has lost its power closes no connection, so its requests would wait for ever."""
        self.pool.close()
        for cut in self.requests:
            cut.reschedule(0)
        while self.requests:
            await asyncio.sleep(0.01)
        if self._tunnel:
            self._tunnel.close()
