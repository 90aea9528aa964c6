"""Answers a client: checks its key, finds its model, and holds it while there is a switch."""

import time
import traceback
from collections.abc import Callable
from typing import Any

from aiohttp import web

from sparkctl.gateway import discovery
from sparkctl.gateway.apis import BY_PATH, TAKES_A_FORM, Api, Refusal
from sparkctl.gateway.browsers import is_from_a_website, let_the_page_read, permission
from sparkctl.gateway.clients import Clients
from sparkctl.gateway.fields import Fields
from sparkctl.gateway.form import Form, boundary_in
from sparkctl.gateway.intake import Room, parse, parse_form, read_body
from sparkctl.gateway.keys import Keys
from sparkctl.gateway.relay import Call, Relay, log
from sparkctl.gateway.router import Router, Verdict
from sparkctl.gateway.state import CLIENT_HEADER, Client
from sparkctl.gateway.table import HELD, UNAVAILABLE, Route
from sparkctl.gateway.upstream import NotReached

MODELS = "/v1/models"
MAX_MODEL_NAME_LENGTH = 1024
TRY_AGAIN_INTERVAL = 0.25
# OpenCode gives the list one second.
DISCOVERY_TIMEOUT = 0.5


class Front:
    def __init__(self, router: Router) -> None:
        self.router, self.keys, self.clients = router, Keys(), Clients()
        self._room = Room()

    async def answer(self, request: web.BaseRequest, is_last: Callable[[], bool]) -> web.StreamResponse:
        response = await self._answer(request, is_last)
        if not (response.prepared or self._is_shut_out(request)):
            let_the_page_read(request, response)
        return response

    def _is_shut_out(self, request: web.BaseRequest) -> bool:
        return not self.router.table.key_file and is_from_a_website(request)

    async def _answer(self, request: web.BaseRequest, is_last: Callable[[], bool]) -> web.StreamResponse:
        if request.path == "/health":
            return web.json_response({"status": "ok"})
        if request.method == "OPTIONS" and not self._is_shut_out(request):
            return permission(request)
        api, client = BY_PATH.get(request.path), None
        try:
            client = self._admit(request)
            if api and request.method == "POST":
                return await self._pass_on(request, api, client, is_last)
            if (request.method, request.path) in (("GET", discovery.TAGS), ("POST", discovery.SHOW)):
                return await self._discover(request)
            return await self._look_up(request, api)
        except Refusal as error:
            refusal = error.with_traceback(None)  # whose frames hold the body
        except ConnectionError:
            return web.Response(status=499)
        except Exception as error:  # its text may quote a prompt, so only its place is logged
            place = "".join(traceback.format_tb(error.__traceback__))
            log.error("Traceback of an unexpected %s:\n%s", type(error).__name__, place)
            refusal = Refusal(500, "gateway_error", "the gateway failed; its log says where")
        (client or self.clients.named(_address(request)))["refused"] += 1
        shape = api or (Api.MESSAGES if "anthropic-version" in request.headers else Api.CHAT)
        response = web.json_response(refusal.document(shape), status=refusal.status, headers=refusal.headers)
        if not request.content.is_eof():
            response.force_close()
        return response

    def _admit(self, request: web.BaseRequest) -> Client:
        headers, owner = request.headers, None
        self.keys.follow(file := self.router.table.key_file)
        if self.keys.problem:
            raise Refusal(503, "gateway_keys", "the gateway cannot read its keys; see `sparkctl status`", 60)
        if file:
            scheme, _, token = headers.get("Authorization", "").partition(" ")
            bearer = token.strip() if scheme.lower() == "bearer" else ""
            if (owner := self.keys.owner_of([bearer, headers.get("X-Api-Key", "")])) is None:
                how = "send it as `Authorization: Bearer KEY` or as `x-api-key`"
                raise Refusal(401, "invalid_api_key", f"the API key is missing or wrong; {how}")
        elif self._is_shut_out(request):
            raise Refusal(
                403, "forbidden_origin", "a web page may use the gateway only if it has `api_key_file`"
            )
        return self.clients.named(headers.get(CLIENT_HEADER) or owner or _address(request))

    async def _look_up(self, request: web.BaseRequest, api: Api | None) -> web.Response:
        router, path = self.router, request.path
        if api or not f"{path}/".startswith(f"{MODELS}/"):
            status, known = 405 if api else 404, ", ".join(BY_PATH)
            raise Refusal(status, "unknown_url", f"the gateway answers GET {MODELS}, and POST {known}")
        if request.method not in ("GET", "HEAD"):
            raise Refusal(405, "unknown_url", f"{MODELS} takes only GET")
        await router.learn_names()
        if name := path.removeprefix(MODELS)[1:]:
            return web.json_response(router.card(name, await self._judge(name)))
        cards = [router.card(name, verdict) for name in router.names() if (verdict := router.judge(name))]
        first, last = (cards[0]["id"], cards[-1]["id"]) if cards else (None, None)
        return web.json_response(
            {"object": "list", "data": cards, "has_more": False, "first_id": first, "last_id": last}
        )

    async def _discover(self, request: web.BaseRequest) -> web.Response:
        router = self.router

        def described(name: str, verdict: Verdict) -> tuple[dict[str, Any], tuple[str, ...]]:
            return router.card(name, verdict), (verdict.route or Route).capabilities

        if request.method == "GET":
            await router.learn_names(DISCOVERY_TIMEOUT)
            known = (described(name, verdict) for name in router.names() if (verdict := router.judge(name)))
            return web.json_response({"models": [discovery.tag(*one) for one in known]})
        with self._room.share() as hold:
            name = _model_in(parse(await read_body(request, hold)))
        if not name:
            raise Refusal(400, "invalid_model", f"`model` must be a name from {discovery.TAGS}")
        return web.json_response(discovery.show(*described(name, await self._judge(name))))

    async def _judge(self, name: str) -> Verdict:
        if (verdict := self.router.judge(name)) is None:
            await self.router.learn_names()
            if (verdict := self.router.judge(name)) is None:
                raise self.router.unknown(name)
        return verdict

    async def _pass_on(
        self, request: web.BaseRequest, api: Api, client: Client, is_last: Callable[[], bool]
    ) -> web.StreamResponse:
        with self._room.share() as hold:
            body = await _read(request, api, hold)
            call = Call(request, api, client, body, _model_in(body), lambda: hold(0), is_last)
            return await self._when_ready(call)

    async def _when_ready(self, call: Call) -> web.StreamResponse:
        """Nothing is awaited between a look at the table and being counted as open, so a drain misses nobody."""
        router, began = self.router, time.monotonic()
        while True:
            verdict, patience = await self._judge(call.name), float("inf")
            if (route := verdict.route) and route.target:
                try:
                    return await Relay(call, router.table, route, router.upstreams[route.target]).carry()
                except NotReached as error:
                    verdict, patience = Verdict(HELD, str(error), route), TRY_AGAIN_INTERVAL
            left = began + router.table.hold - time.monotonic()
            if verdict.state == UNAVAILABLE or left <= 0:
                raise router.unavailable(call.name, verdict)
            call.client["held"] += 1
            try:
                await router.wait_for_news(min(left, patience))
            finally:
                call.client["held"] -= 1


async def _read(request: web.BaseRequest, api: Api, hold: Callable[[int], None]) -> Fields | Form:
    data = await read_body(request, hold)
    boundary = boundary_in(request.headers.get("Content-Type", "")) if api in TAKES_A_FORM else None
    return parse_form(data, boundary) if boundary else parse(data)


def _model_in(body: Fields | Form) -> str:
    name = body.get("model") if body.raw("model") not in (b"", b"null") else ""
    if not isinstance(name, str) or len(name) > MAX_MODEL_NAME_LENGTH:
        raise Refusal(400, "invalid_model", f"`model` must be a name from {MODELS}")
    return name


def _address(request: web.BaseRequest) -> str:
    program = request.headers.get("User-Agent", "").partition(" ")[0]
    return f"{request.remote} ({program})" if program else str(request.remote)
