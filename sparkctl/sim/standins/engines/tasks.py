"""The routes of models that complete nothing, in the shapes that vLLM gives them."""

import json
from collections.abc import Callable

from ..state import Json
from .server import Reply

EMBEDDING = [0.6, 0.8]


def _embed(name: str, body: bytes) -> Json:
    texts = json.loads(body)["input"]
    count = len(texts) if isinstance(texts, list) else 1
    data = [{"index": index, "object": "embedding", "embedding": EMBEDDING} for index in range(count)]
    return {"object": "list", "model": name, "data": data}


def _rerank(name: str, body: bytes) -> Json:
    request = json.loads(body)
    asked = set(request["query"].lower().split())
    results = [
        {
            "index": index,
            "document": {"text": text},
            "relevance_score": len(asked & set(text.lower().split())) / max(len(asked), 1),
        }
        for index, text in enumerate(request["documents"])
    ]
    return {"model": name, "results": sorted(results, key=lambda one: -one["relevance_score"])}


def _classify(name: str, body: bytes) -> Json:
    count = len(_embed(name, body)["data"])
    data = [{"index": i, "label": "Default", "probs": [0.75, 0.25], "num_classes": 2} for i in range(count)]
    return {"object": "list", "model": name, "data": data}


def _transcribe(name: str, body: bytes) -> Json:
    head, _, sound = body.partition(b"RIFF")
    if b'name="file"' not in head or sound[4:8] != b"WAVE":
        raise ValueError("Invalid or unsupported audio file.")
    return {"text": " This is a simulated transcription.", "usage": {"type": "duration", "seconds": 1}}


ROUTES: dict[str, dict[str, Callable[[str, bytes], Json]]] = {
    "embed": {"/v1/embeddings": _embed},
    "rerank": dict.fromkeys(("/rerank", "/v1/rerank", "/v2/rerank"), _rerank),
    "classify": {"/classify": _classify},
    "transcribe": dict.fromkeys(("/v1/audio/transcriptions", "/v1/audio/translations"), _transcribe),
}
NO_SUCH_ROUTE = Reply(404, {"detail": "Not Found"})
