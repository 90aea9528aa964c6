"""A group's HTTP server, asked from its own node."""

import contextlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from sparkctl.control.world import World
from sparkctl.engines.base import Engine
from sparkctl.engines.metrics import Load, parse_metrics
from sparkctl.policy.pulse import PROBE_TOKENS
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Launch
from sparkctl.wire.requests import Http, HttpReply

QUICK = 5.0
# A base model has no chat template, and an embedding model completes nothing.
QUESTIONS: Mapping[str, Mapping[str, object]] = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": PROBE_TOKENS},
    "/v1/completions": {"prompt": "Hi", "max_tokens": PROBE_TOKENS},
    "/v1/embeddings": {"input": "Hi"},
}


class Answer(NamedTuple):
    ok: bool
    detail: str = ""
    final: bool = False
    """The server is up and refuses, so waiting will not help."""


class Server:
    def __init__(self, world: World, launch: Launch) -> None:
        self.world, self.launch = world, launch

    async def request(self, path: str, body: object = None, timeout: float = QUICK) -> HttpReply:
        probe, head = self.launch.probe, self.launch.places[0]
        if probe is None or head.node not in self.world.fleet:
            return HttpReply(None, "it has no port")
        text = None if body is None else json.dumps(body)
        request = Http(probe.address, probe.port, path, text, timeout, head.id, probe.key)
        try:
            return await self.world.fleet[head.node].ask(request, timeout + QUICK)
        except (Unreachable, AgentError) as error:
            return HttpReply(None, str(error))

    async def responds(self, path: str) -> Answer:
        reply = await self.request(path, timeout=30.0)  # SGLang's /health may take 20 s
        return Answer(reply.status is not None and 200 <= reply.status < 300, _describe(path, reply))

    async def completes(self, timeout: float) -> Answer:
        """`/health` stays 200 with a dead rank; only a token proves that the whole group works."""
        listing = await self.request("/v1/models")
        if listing.status not in (200, 404):
            return Answer(False, _describe("/v1/models", listing), final=listing.status in (401, 403))
        model = "default"
        with contextlib.suppress(ValueError, LookupError, TypeError):
            model = json.loads(listing.body)["data"][0]["id"]
        refusals = []
        for path, question in QUESTIONS.items():
            reply = await self.request(path, {"model": model, **question}, timeout)
            if reply.status == 200 and _has_content(reply.body):
                return Answer(True)
            if reply.status in (None, 429, 503):
                return Answer(False, _describe(path, reply))
            refusals.append(reply)
        final = all((reply.status or 0) < 500 for reply in refusals)
        return Answer(False, _describe(next(iter(QUESTIONS)), refusals[0]), final)

    async def load(self, engine: Engine) -> Load | None:
        reply = await self.request(engine.load_path) if engine.load_path else None
        return engine.load(reply.body) if reply and reply.status == 200 else None

    async def kv_tokens(self, engine: Engine) -> int | None:
        return engine.kv_from_metrics(parse_metrics((await self.request("/metrics")).body))


def _has_content(body: str) -> bool:
    try:
        answer = json.loads(body)
    except ValueError:
        return False
    return isinstance(answer, dict) and bool(answer.get("choices") or answer.get("data"))


def _describe(path: str, reply: HttpReply) -> str:
    body = " ".join(reply.body.split())[:300]
    return f"{path}: {body}" if reply.status is None else f"{path} answered {reply.status} {body}".strip()
