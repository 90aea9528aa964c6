"""Asks a ComfyUI or an Ollama to give its models back. Both answer before the memory has returned."""

import json
import socket

from sparkctl.wire.ranks import Unloader

DEADLINE = 3.0
MAX_REPLY_LENGTH = 2**20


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
        models = [model["name"] for model in json.loads(_ask(server, "/api/ps") or b"")["models"] or ()]
    except (ValueError, KeyError, TypeError):
        return False
    answers = [_ask(server, "/api/generate", {"model": model, "keep_alive": 0}) for model in models]
    return None not in answers


def _ask(server: Unloader, path: str, body: object = None) -> bytes | None:
    """Plain HTTP/1.0: the guard stays resident, and http.client would bring TLS and e-mail along."""
    method, content = ("GET", "") if body is None else ("POST", json.dumps(body))
    name = f"[{server.address}]" if ":" in server.address else server.address
    headers = (
        f"Host: {name}:{server.port}\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    )
    try:
        with socket.create_connection((server.address, server.port), DEADLINE) as connection:
            connection.sendall(f"{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{content}".encode())
            with connection.makefile("rb") as reply:
                head, _, rest = reply.read(MAX_REPLY_LENGTH).partition(b"\r\n\r\n")
    except OSError:
        return None
    return rest if head.split()[1:2] == [b"200"] else None
