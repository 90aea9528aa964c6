"""Asks a ComfyUI or an Ollama to give its models back. Both answer before the memory has returned."""

import json

from sparkctl.node import probe
from sparkctl.wire.ranks import Unloader
from sparkctl.wire.requests import Http

DEADLINE = 3.0


def unload(server: Unloader, *, interrupt: bool = False) -> bool:
    """Whether the server took the request."""
    if server.kind == "ollama":
        return _unload_ollama(server)
    if interrupt:
        # The queue goes first, or the next render would start in place of the interrupted one.
        if _ask(server, "/queue", {"clear": True}) is None:
            return False
        _ask(server, "/interrupt", {})
    return _ask(server, "/free", {"unload_models": True, "free_memory": True}) is not None


def _unload_ollama(server: Unloader) -> bool:
    try:
        models = [model["name"] for model in json.loads(_ask(server, "/api/ps") or "")["models"] or ()]
    except (ValueError, KeyError, TypeError):
        return False
    answers = [_ask(server, "/api/generate", {"model": model, "keep_alive": 0}) for model in models]
    return None not in answers


def _ask(server: Unloader, path: str, body: object = None) -> str | None:
    text = None if body is None else json.dumps(body)
    reply = probe.fetch(Http(server.address, server.port, path, text, DEADLINE))
    return reply.body if reply.status == 200 else None
