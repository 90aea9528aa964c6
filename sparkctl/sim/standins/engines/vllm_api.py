"""vLLM's HTTP server, and what it does when its engine dies."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..state import Json
from . import dialects, nccl, vllm_log
from .api import STEP_SECONDS, Api, Reply, error
from .group import PeerLost
from .vllm_rank import EngineDead, VllmRank

BLOCK_TOKENS = 16
GUARDED = ("/v1", "/v2", "/inference", "/cohere")
CHAT = "/v1/chat/completions"
SERVER_ERROR = error(500, "The server had an error while processing your request.", "InternalServerError")
LAST_SECONDS = 0.5  # the real server goes on for up to 5 s without its engine


class VllmApi(Api):
    rank: VllmRank
    checks_model_name = True
    keeps_statistics = True

    def needs_key(self, path: str) -> bool:
        return path.startswith(GUARDED)

    def health(self) -> Reply:
        return Reply(503 if self.rank.dead else 200)

    def metrics(self) -> dict[str, float]:
        if not self.keeps_statistics:
            return {'python_info{implementation="CPython"}': 1.0}
        labels = f'{{engine="0",model_name="{self.name}"}}'
        blocks = self.kv_tokens // BLOCK_TOKENS
        cache = (
            f'block_size="{BLOCK_TOKENS}",kv_cache_size_tokens="{self.kv_tokens}",num_gpu_blocks="{blocks}"'
        )
        # The core reports after each step, so a request that reaches a hung engine is in no count.
        return {
            f"vllm:num_requests_running{labels}": float(self.holding_cache),
            f"vllm:num_requests_waiting{labels}": 0.0,
            f"vllm:generation_tokens_total{labels}": float(self.generated_tokens),
            f"vllm:prompt_tokens_total{labels}": float(self.prompt_tokens),
            f"vllm:kv_cache_usage_perc{labels}": min(1.0, self.holding_cache / 32),
            f"vllm:cache_config_info{{{cache}}}": 1.0,
        }

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        if self.key and self.needs_key(path) and authorization != f"Bearer {self.key}":
            return Reply(401, {"error": "Unauthorized"})
        try:
            reply = self._route(method, path, body)
        except EngineDead:
            return SERVER_ERROR
        return Reply(200, _ending_in_error(reply.body)) if isinstance(reply.body, Iterator) else reply

    def die(self, cause: str) -> None:
        """The server takes its engine's death for a reason to shut down in good order."""
        with self._counting:
            already, self.rank.dead = self.rank.dead, True
        if not already and self.rank.core:
            self.rank.log(vllm_log.core_died(self.rank.server, self.rank.core, cause))
            threading.Timer(LAST_SECONDS, self.rank.exit, [0]).start()

    def _route(self, method: str, path: str, body: bytes) -> Reply:
        def usual(path: str, body: bytes) -> Reply:
            return Api.answer(self, method, path, f"Bearer {self.key}", body)

        if path == "/ping":
            return self.health()
        if (method, path) == ("GET", "/version"):
            return Reply(200, {"version": "0.36.0"})
        if method == "POST" and not self.traits.task:
            if path == "/invocations":
                return usual(CHAT if b'"messages"' in body else "/v1/completions", body)
            if path in (dialects.MESSAGES, dialects.RESPONSES):
                return dialects.answer(path, body, lambda chat: usual(CHAT, chat))
            if path == f"{dialects.MESSAGES}/count_tokens":
                return Reply(200, {"input_tokens": len(body.split())})
        return usual(path, body)

    @contextmanager
    def _holding_cache(self) -> Iterator[None]:
        """A peer that dies under a request ends the engine. After an earlier death the first step hangs, as in NCCL."""
        try:
            with super()._holding_cache():
                yield
        except PeerLost:
            self.die(f"RuntimeError: Worker failed with error '{nccl.PEER_LOST.partition(': ')[2]}'")
            raise EngineDead from None

    def _decode(self, generated: int) -> Iterator[slice]:
        """Every token needs every rank. To save time, the ranks are asked only now and then."""
        asked = time.monotonic()
        for chunk in super()._decode(generated):
            yield chunk
            if time.monotonic() - asked > STEP_SECONDS:
                self.group.step()
                asked = time.monotonic()


def _ending_in_error(events: Iterator[Json]) -> Iterator[Json]:
    try:
        yield from events
    except EngineDead:
        assert isinstance(SERVER_ERROR.body, dict)
        yield SERVER_ERROR.body
