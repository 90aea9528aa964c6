"""A group's HTTP server, asked from its own node."""

import contextlib
import json
from typing import NamedTuple

from sparkctl.cluster.context import Context
from sparkctl.engines.base import Engine
from sparkctl.engines.metrics import Load, parse_metrics
from sparkctl.policy import routes
from sparkctl.policy.routes import CHAT, HEALTH, Question, describe
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Launch
from sparkctl.wire.requests import Http, HttpReply

DEFAULT_TIMEOUT = 5.0
MODELS = "/v1/models"
NO_ROUTE = (
    "it has none of the routes that sparkctl can try; "
    "give it another sign, such as `ready: {http: /health}`, and no `openai: true`"
)


class Answer(NamedTuple):
    ok: bool
    detail: str = ""
    final: bool = False
    """The server is up and refuses, so waiting will not help."""
    route: str | None = None
    reply: HttpReply | None = None
    chat_refusal: HttpReply | None = None


class EngineClient:
    def __init__(self, context: Context, launch: Launch) -> None:
        self.context, self.launch = context, launch
        self.model = "default"
        """The name that it was last seen to go by."""
        self.tokens_asked: int | None = None
        """It is None until the model has been given any work."""

    async def request(
        self, path: str, question: Question | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> HttpReply:
        probe, head = self.launch.probe, self.launch.places[0]
        if probe is None or head.node not in self.context.nodes:
            return HttpReply(None, "it has no port")
        body, tokens, mime_type = question or Question("")
        request = Http(probe.address, probe.port, path, body or None, timeout, head.id, probe.key, mime_type)
        try:
            reply = await self.context.nodes[head.node].ask(request, timeout + DEFAULT_TIMEOUT)
        except (Unreachable, AgentError) as error:
            reply = HttpReply(None, str(error))
        if question and reply.status in (None, 200):
            self.tokens_asked = tokens + (self.tokens_asked or 0)
        return reply

    async def responds(self, path: str) -> Answer:
        reply = await self.request(path, timeout=30.0)  # SGLang's /health may take 20 s
        return Answer(reply.status is not None and 200 <= reply.status < 300, describe(path, reply))

    async def completes(self, timeout: float) -> Answer:
        """Ask the model for a token. That proves the whole group, while `/health` stays 200 with a dead rank."""
        launch = self.launch
        if launch.route == HEALTH:
            return (await self.responds(HEALTH))._replace(route=HEALTH)
        listing = await self.request(MODELS)
        if listing.status not in (200, 404):
            return Answer(False, describe(MODELS, listing), final=listing.status in (401, 403))
        with contextlib.suppress(ValueError, LookupError, TypeError):
            self.model = str(json.loads(listing.body)["data"][0]["id"])
        refusals: dict[str, HttpReply] = {}
        settings = self.context.goals.settings(launch).for_rank(0)
        for route in routes.routes_to_try(settings, launch.route, chat_failed=CHAT in launch.flaws):
            reply, chat = await self.ask(route, timeout), refusals.get(CHAT)
            has_no_chat = routes.is_absent(chat) if chat else route == launch.route
            if routes.is_answer(route, reply) or (has_no_chat and routes.wants_other_fields(route, reply)):
                return Answer(True, route=route, reply=reply, chat_refusal=chat)
            if routes.is_busy(reply):
                return Answer(False, describe(route, reply))
            refusals[route] = reply
        return await self._without_an_answer(refusals, has_a_model=listing.status == 200)

    async def ask(self, route: str, timeout: float) -> HttpReply:
        return await self.request(route, routes.question(route, self.model), timeout)

    async def _without_an_answer(self, refusals: dict[str, HttpReply], has_a_model: bool) -> Answer:
        errors = {route: reply for route, reply in refusals.items() if not routes.is_absent(reply)}
        if errors or self.launch.route:
            final = all(reply.status and reply.status < 500 for reply in errors.values())
            route, reply = next(iter((errors or refusals).items()))
            return Answer(False, describe(route, reply), final, reply=reply)
        # An engine may serve what nothing here can ask for, such as images, or speech over a WebSocket.
        if has_a_model and not self.context.goals.settings(self.launch).openai:
            health = await self.request(HEALTH, timeout=30.0)
            if not routes.is_absent(health):
                return Answer(health.status == 200, describe(HEALTH, health), route=HEALTH)
        return Answer(False, f"{describe(CHAT, refusals[CHAT])}; {NO_ROUTE}", final=True)

    async def read(self, path: str | None) -> str | None:
        reply = await self.request(path) if path else None
        return reply.body if reply and reply.status == 200 else None

    async def load(self, engine: Engine) -> Load | None:
        body = await self.read(engine.load_path)
        return None if body is None else engine.load(body)

    async def kv_tokens(self, engine: Engine) -> int | None:
        return engine.kv_from_metrics(parse_metrics((await self.request("/metrics")).body))
