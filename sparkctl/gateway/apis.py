"""The APIs that are routed, and the shape of an error in each."""

import json
import math
from enum import Enum
from typing import Any


class Api(Enum):
    CHAT = "/v1/chat/completions"
    COMPLETIONS = "/v1/completions"
    EMBEDDINGS = "/v1/embeddings"
    RESPONSES = "/v1/responses"
    MESSAGES = "/v1/messages"
    COUNT_TOKENS = "/v1/messages/count_tokens"
    RERANK = "/v1/rerank"
    COHERE_RERANK = "/v2/rerank"
    SCORE = "/v1/score"
    CLASSIFY = "/v1/classify"
    BARE_RERANK = "/rerank"
    BARE_SCORE = "/score"
    BARE_CLASSIFY = "/classify"
    POOLING = "/pooling"
    SPEECH = "/v1/audio/speech"
    TRANSCRIPTIONS = "/v1/audio/transcriptions"
    TRANSLATIONS = "/v1/audio/translations"
    IMAGES = "/v1/images/generations"
    IMAGE_EDITS = "/v1/images/edits"
    IMAGE_VARIATIONS = "/v1/images/variations"


BY_PATH = {api.value: api for api in Api}
ANTHROPIC = (Api.MESSAGES, Api.COUNT_TOKENS)
SAMPLED = (Api.CHAT, Api.COMPLETIONS, Api.RESPONSES, Api.MESSAGES)
TAKES_A_FORM = (Api.TRANSCRIPTIONS, Api.TRANSLATIONS, Api.SPEECH, Api.IMAGE_EDITS, Api.IMAGE_VARIATIONS)
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


class Refusal(Exception):
    """An error that the gateway itself answers with. Its message never quotes a body."""

    def __init__(self, status: int, code: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.retry_after = status, code, retry_after

    @property
    def headers(self) -> dict[str, str]:
        if self.retry_after is not None:
            return {"Retry-After": str(max(1, math.ceil(self.retry_after)))}
        return {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}

    def document(self, api: Api) -> dict[str, Any]:
        ours = self.status >= 500
        if api in ANTHROPIC:
            kind = _ANTHROPIC_TYPES.get(self.status, "api_error" if ours else "invalid_request_error")
            return {"type": "error", "error": {"type": kind, "message": str(self)}}
        kind = "server_error" if ours else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self.code}}

    def event(self, api: Api) -> bytes:
        """Return the error as an event, for a stream that has already had its 200."""
        document = self.document(api)
        if api is Api.RESPONSES:
            document |= {"type": "error", "code": self.code, "message": str(self), "param": None}
        name = "event: error\n" if "type" in document else ""
        return f"{name}data: {json.dumps(document)}\n\n".encode()


class InvalidJson(Refusal, ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(400, "invalid_json", f"the body is not a JSON object that can be used: {reason}")
