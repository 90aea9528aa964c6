"""Answers a client: checks its key, finds its model, and holds it while there is a switch."""

import asyncio
import time
import traceback
from collections.abc import Callable
from typing import Any

from aiohttp import web

from sparkctl.gateway import discovery
from sparkctl.gateway.apis import BY_PATH, TAKES_A_FORM, Api, Refusal
from sparkctl.gateway.body import BodyBudget, parse_json, read_body
from sparkctl.gateway.browsers import allow_origin, is_from_a_website, preflight_response
from sparkctl.gateway.clients import Clients, printable
from sparkctl.gateway.fields import Fields
from sparkctl.gateway.form import Form, boundary_in
from sparkctl.gateway.keys import Keys
from sparkctl.gateway.relay import Call, Relay, log
from sparkctl.gateway.router import RouteDecision, Router
from sparkctl.gateway.state import CLIENT_HEADER, Client
from sparkctl.gateway.table import HELD, UNAVAILABLE, Route
from sparkctl.gateway.upstream import NotReached
from sparkctl.store.history.requests import RequestRecord

MODELS = "/v1/models"
MAX_MODEL_NAME_LENGTH = 1024
RETRY_INTERVAL = 0.25
# OpenCode gives the list one second.
DISCOVERY_TIMEOUT = 0.5


class RequestHandler:
    def __init__(self, router: Router, on_record: Callable[[RequestRecord], None] = lambda _: None) -> None:
        self.router, self.keys, self.clients = router, Keys(), Clients()
        self._budget, self._on_record = BodyBudget(), on_record

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        record, began = RequestRecord(round(time.time(), 3), "", request.path), time.monotonic()
        try:
            response = await self._answer(request, record, began)
            record.status = record.status if record.error else response.status
        finally:  # also when the client leaves
            if request.method == "POST" and request.path in BY_PATH:
                record.seconds = round(time.monotonic() - began, 3)
                self._on_record(record)
        if not (response.prepared or self._is_forbidden_origin(request)):
            allow_origin(request, response)
        return response

    def _is_forbidden_origin(self, request: web.BaseRequest) -> bool:
        return not self.router.table.key_file and is_from_a_website(request)

    async def _answer(
        self, request: web.BaseRequest, record: RequestRecord, began: float
    ) -> web.StreamResponse:
        if request.path == "/health":
            return web.json_response({"status": "ok"})
        if request.method == "OPTIONS" and not self._is_forbidden_origin(request):
            return preflight_response(request)
        api, client = BY_PATH.get(request.path), None
        try:
            client = self._authenticate(request)
            record.client = client["name"]
            if api and request.method == "POST":
                with self._budget.share() as reserve:
                    body = await _read(request, api, reserve)
                    call = Call(request, api, client, body, _model_in(body), reserve, record, began)
                    record.model = printable(call.name) or None
                    return await self._forward(call)
            if (request.method, request.path) in (("GET", discovery.TAGS), ("POST", discovery.SHOW)):
                return await self._discover(request)
            return await self._list_models(request, api)
        except Refusal as error:
            refusal = error.with_traceback(None)  # its frames would keep the body in memory
        except ConnectionError:
            return web.Response(status=499)
        except Exception as error:  # its text may quote a prompt, so only its place is logged
            place = "".join(traceback.format_tb(error.__traceback__))
            log.error("Traceback of an unexpected %s:\n%s", type(error).__name__, place)
            refusal = Refusal(
                500,
                "gateway_error",
                "the gateway failed on this request; its log on the controller has the traceback",
            )
        client = client or self.clients.named(_address(request))
        client["refused"] += 1
        record.client, record.status, record.error = client["name"], refusal.status, refusal.code
        shape = api or (Api.MESSAGES if "anthropic-version" in request.headers else Api.CHAT)
        response = web.json_response(refusal.document(shape), status=refusal.status, headers=refusal.headers)
        if not request.content.is_eof():
            response.force_close()
        return response

    def _authenticate(self, request: web.BaseRequest) -> Client:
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
        elif self._is_forbidden_origin(request):
            raise Refusal(
                403,
                "forbidden_origin",
                "a web page may use the gateway only if the gateway has an `api_key_file` in cluster.yaml",
            )
        return self.clients.named(headers.get(CLIENT_HEADER) or owner or _address(request))

    async def _list_models(self, request: web.BaseRequest, api: Api | None) -> web.Response:
        router, path = self.router, request.path
        if api or not f"{path}/".startswith(f"{MODELS}/"):
            status, known = 405 if api else 404, ", ".join(BY_PATH)
            raise Refusal(status, "unknown_url", f"the gateway answers GET {MODELS}, and POST {known}")
        if request.method not in ("GET", "HEAD"):
            raise Refusal(405, "unknown_url", f"{MODELS} takes only GET")
        await router.learn_names()
        if name := path.removeprefix(MODELS)[1:]:
            return web.json_response(router.card(name, await self._decide(name)))
        cards = [router.card(name, decision) for name in router.names() if (decision := router.decide(name))]
        first, last = (cards[0]["id"], cards[-1]["id"]) if cards else (None, None)
        return web.json_response(
            {"object": "list", "data": cards, "has_more": False, "first_id": first, "last_id": last}
        )

    async def _discover(self, request: web.BaseRequest) -> web.Response:
        router = self.router

        def described(name: str, decision: RouteDecision) -> tuple[dict[str, Any], tuple[str, ...]]:
            return router.card(name, decision), (decision.route or Route).capabilities

        if request.method == "GET":
            await router.learn_names(DISCOVERY_TIMEOUT)
            known = (
                described(name, decision) for name in router.names() if (decision := router.decide(name))
            )
            return web.json_response({"models": [discovery.tag(*one) for one in known]})
        with self._budget.share() as reserve:
            name = _model_in(parse_json(await read_body(request, reserve)))
        if not name:
            raise Refusal(400, "invalid_model", f"`model` must be a name from {discovery.TAGS}")
        return web.json_response(discovery.show(*described(name, await self._decide(name))))

    async def _decide(self, name: str) -> RouteDecision:
        if (decision := self.router.decide(name)) is None:
            await self.router.learn_names()
            if (decision := self.router.decide(name)) is None:
                raise self.router.unknown(name)
        return decision

    async def _forward(self, call: Call) -> web.StreamResponse:
        """Relay a request once its model is ready.

        Nothing is awaited between reading the table and counting the request as open, so a drain misses none.
        """
        router, now = self.router, asyncio.get_running_loop().time
        began = now()
        while True:
            decision, retry_in = await self._decide(call.name), float("inf")
            call.record.workload = decision.route.workload if decision.route else None
            route, hold, asked = decision.route, router.table.hold, now()
            ready = route.workload if route and route.target else None
            if router.holding.holds(call.client["name"], ready, began, asked, hold):
                decision, retry_in = RouteDecision(HELD, "the model is being measured", route), RETRY_INTERVAL
            elif route and route.target:
                try:
                    return await Relay(call, router.table, route, router.upstreams[route.target]).run()
                except NotReached as error:
                    decision, retry_in = RouteDecision(HELD, str(error), route), RETRY_INTERVAL
                    asked = now()
            left = hold - (asked - began)
            if decision.state == UNAVAILABLE or left <= 0:
                raise router.unavailable(call.name, decision)
            call.client["held"] += 1
            try:
                await router.wait_for_change(min(left, retry_in), decision.offer)
            finally:
                call.client["held"] -= 1
                call.record.held_seconds = round(now() - began, 3)


async def _read(request: web.BaseRequest, api: Api, reserve: Callable[[int], None]) -> Fields | Form:
    data = await read_body(request, reserve)
    if api in TAKES_A_FORM and (boundary := boundary_in(request.headers.get("Content-Type", ""))):
        try:
            return Form(data, boundary)
        except ValueError as error:
            raise Refusal(400, "invalid_form", f"the body is not a multipart form: {error}") from None
    return parse_json(data)


def _model_in(body: Fields | Form) -> str:
    name = body.get("model") if body.raw("model") not in (b"", b"null") else ""
    if not isinstance(name, str) or len(name) > MAX_MODEL_NAME_LENGTH:
        raise Refusal(400, "invalid_model", f"`model` must be a name from {MODELS}")
    return name


def _address(request: web.BaseRequest) -> str:
    program = request.headers.get("User-Agent", "").partition(" ")[0]
    return f"{request.remote} ({program})" if program else str(request.remote)
