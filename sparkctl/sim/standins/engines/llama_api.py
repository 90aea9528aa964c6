"""The HTTP side of the llama-server stand-in."""

import json
from typing import Any

from ..state import Json
from .api import Api, Reply, error
from .group import Group
from .rank import Rank

WORKER_LOST = "Remote RPC server crashed or returned malformed response"
ABORTED = 134


class LlamaApi(Api):
    no_metrics = error(
        501, "This server does not support metrics endpoint. Start it with `--metrics`", "not_supported_error"
    )
    loading = True
    slots = 0

    def __init__(self, rank: Rank, group: Group, options: dict[str, Any], keys: list[str]) -> None:
        super().__init__(rank, group, options.get("--alias", options["--model"]), None, 0)
        self.has_metrics = "--metrics" in options
        self._path = options["--model"]
        self._keys = keys

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        if self.loading:
            return error(503, "Loading model", "unavailable_error")
        if path in ("/health", "/v1/health"):
            return self.healthy
        if self._keys and authorization.removeprefix("Bearer ") not in self._keys:
            return error(401, "Invalid API Key", "authentication_error")
        if (method, path) == ("GET", "/slots"):
            return Reply(200, json.dumps([self._slot(number) for number in range(self.slots)]))
        if (method, path) == ("GET", "/props"):
            return Reply(200, self._properties())
        return super().answer(method, path, authorization, body)

    def card(self) -> Json:
        return {"id": self.name, "object": "model", "owned_by": "llamacpp", "meta": {"n_ctx": self.context}}

    def metrics(self) -> dict[str, float]:
        return {
            "llamacpp:requests_processing": self.active,
            "llamacpp:requests_deferred": 0,
            "llamacpp:tokens_predicted_total": self.generated_tokens,
            "llamacpp:prompt_tokens_total": self.prompt_tokens,
            "llamacpp:n_decode_total": self.generated_tokens + self.prefill_steps,
        }

    def peer_lost(self) -> None:
        self.rank.log(WORKER_LOST)
        self.rank.exit(ABORTED)

    def _slot(self, number: int) -> Json:
        return {"id": number, "n_ctx": self.context, "is_processing": number < self.active}

    def _properties(self) -> Json:
        return {
            "default_generation_settings": {"n_ctx": self.context},
            "total_slots": self.slots,
            "model_alias": self.name,
            "model_path": self._path,
            "build_info": "b1-simulated",
        }
