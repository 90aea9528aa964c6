"""Serves the page, and the routes of the API that are open over TCP."""

import contextlib
import functools

from aiohttp import web
from aiohttp.typedefs import Handler

from sparkctl.api.errors import ApiError
from sparkctl.api.routes import PREFIX, ROUTES
from sparkctl.config.web import Web
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.app import errors_as_json, read_request, respond
from sparkctl.daemon.http.dispatch import replies
from sparkctl.daemon.http.route import Stream
from sparkctl.daemon.http.web import CALLER, Caller
from sparkctl.daemon.web.masking import Masking
from sparkctl.daemon.web.page import Page
from sparkctl.daemon.web.permissions import Permissions, require_keys, require_route, socket_only
from sparkctl.daemon.web.sites import require_own_site
from sparkctl.tasks import in_background

MAX_BODY_BYTES = 64 * 1024
COMPRESSED_FROM_BYTES = 8 * 1024


def build_web_app(daemon: Daemon, settings: Web, page: Page) -> web.Application:
    @web.middleware
    async def only_our_own_site(request: web.Request, handler: Handler) -> web.StreamResponse:
        require_own_site(settings, request.headers.get("Host", ""), request.headers.get("Origin"))
        return await handler(request)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(page.headers | {"Server": "sparkctl"})
        response.headers.setdefault("Cache-Control", "no-store")

    app = web.Application(middlewares=[errors_as_json, only_our_own_site], client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(add_headers)
    api = _Api(daemon)
    for path in page.files:
        app.router.add_get(path, page.serve)
    for name, route in ROUTES.items():
        app.router.add_route(route.method, PREFIX + route.path, functools.partial(api.serve, name))
    app.router.add_post("/v1/{name}", api.refuse_released)
    return app


class _Api:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._permissions, self._masking = Permissions(daemon.devices), Masking(daemon.context)

    async def serve(self, name: str, request: web.Request) -> web.StreamResponse:
        token = _token_in(request)
        device = self._permissions.identify(token, request.remote or "", is_link=name == "sign_in")
        require_route(name, request.path, device)
        require_keys(name, asked := await read_request(name, request))
        if device:  # it may have been revoked while its body came
            self._permissions.identify(token, request.remote or "")
        CALLER.set(Caller(token, request.headers.get("User-Agent", "")))
        if ROUTES[name].is_stream:
            async with in_background(self._hang_up_when_revoked(token, request)):
                return await respond(name, request, self._masked_replies(name, asked))
        response = await respond(name, request, self._masked_replies(name, asked))
        if (response.content_length or 0) >= COMPRESSED_FROM_BYTES:
            response.enable_compression()
        return response

    async def refuse_released(self, request: web.Request) -> web.StreamResponse:
        self._permissions.identify(_token_in(request), request.remote or "")
        raise socket_only(request.path)

    async def _masked_replies(self, name: str, asked: object) -> Stream:
        try:
            async with contextlib.aclosing(replies(self._daemon, name, asked)) as lines:
                async for line in lines:
                    yield await self._masking.of(name, line)
        except ApiError as error:  # one may quote a line of a profile
            said = await self._masking.of("error", {"message": error.message, "remedy": error.remedy})
            raise ApiError(error.code, **said) from None

    async def _hang_up_when_revoked(self, token: str, request: web.Request) -> None:
        while self._daemon.devices.device_of(token):
            await self._daemon.devices.revoked.subscribe().wait()
        if request.transport:
            request.transport.abort()


def _token_in(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
