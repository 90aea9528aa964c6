"""A stand-in for `ollama serve` 0.24. A model loads on first use, and stays until `keep_alive` is 0."""

import json
import threading
import time

from ..hardware import Hardware
from ..state import GIB, Json, loopback
from . import dialects, flags
from .api import Api, Reply, error
from .completion import Completion
from .group import Group
from .rank import Failure, Rank

VERSION = "0.24.0"
# The newest comes first, as in its lists.
MODELS = {"small:latest": 8 * GIB, "gpt-oss:20b": 14 * GIB, "gpt-oss:120b": 65 * GIB}
NEWEST = 1790000000
CHAT = "/v1/chat/completions"
GENERATING = ("/api/generate", "/api/chat", CHAT, "/v1/completions")


def main(hardware: Hardware, words: list[str]) -> None:
    rank = Rank(hardware, "ollama", 0)
    rank.on_sigterm = lambda: rank.exit(0)
    rank.run(lambda: _serve(rank, words))


def _serve(rank: Rank, words: list[str]) -> None:
    if words != ["serve"]:
        raise Failure(f"Error: a simulated Spark runs only `ollama serve`, not {' '.join(words)!r}")
    host, _, port = rank.env.get("OLLAMA_HOST", "").removeprefix("http://").partition(":")
    host = host or loopback(rank.hardware.read())
    try:
        number = flags.port(port or "11434")
    except ValueError:
        raise Failure("Error: invalid port specified in OLLAMA_HOST") from None
    Ollama(rank).serve(host, number)
    listening = f'msg="Listening on {host}:{number} (version {VERSION})"'
    rank.log(
        f"time={time.strftime('%FT%T.000Z', time.gmtime())} level=INFO source=routes.go:1864 {listening}"
    )
    rank.ready()
    rank.idle()


class Ollama(Api):
    def __init__(self, rank: Rank) -> None:
        super().__init__(rank, Group(rank), "Ollama", None, 4096)
        self._models = {} if self.traits.no_models else MODELS
        self._loaded: set[str] = set()
        self._one_at_a_time = threading.Lock()
        self._request = threading.local()

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        self._request.began = time.monotonic()
        if method == "POST" and path in GENERATING:
            return self._generate_with_model(path, body)
        if method == "POST" and path in (dialects.MESSAGES, dialects.RESPONSES):
            return dialects.answer(path, body, lambda chat: self._generate_with_model(CHAT, chat))
        cards = [
            {"id": name, "object": "model", "created": NEWEST - age, "owned_by": "library"}
            for age, name in enumerate(self._models)
        ]
        pages: dict[str, Json | str] = {
            "/": "Ollama is running",
            "/api/version": {"version": VERSION},
            "/api/tags": {"models": [_listed(name) for name in self._models]},
            "/api/ps": {"models": [self._running(name) for name in sorted(self._loaded)]},
            "/v1/models": {"object": "list", "data": cards or None},
        }
        return (
            Reply(200, pages[path]) if method == "GET" and path in pages else Reply(404, "404 page not found")
        )

    def answered(self, method: str, path: str, status: int) -> None:
        took = f"{(time.monotonic() - self._request.began) * 1000:.6f}ms"
        when = time.strftime("%Y/%m/%d - %H:%M:%S")
        self.rank.log(f'[GIN] {when} | {status} | {took:>13} | {"127.0.0.1":>15} | {method:<8} "{path}"')

    def refusal(self, request: Json) -> str | None:
        thinks = self.traits.thinks or request["model"].startswith("gpt-oss")
        if request.get("reasoning_effort") not in (None, "none") and not thinks:
            return f'"{request["model"]}" does not support thinking'
        return None

    def _write(self, request: Json, limit: int, chat: bool) -> Completion:
        completion = super()._write(request, limit, chat)
        completion.head["model"] = request["model"]
        return completion

    def _running(self, name: str) -> Json:
        return _listed(name) | {"size_vram": 0 if self.traits.on_cpu else MODELS[name]}

    def _generate_with_model(self, path: str, body: bytes) -> Reply:
        def refuse(status: int, message: str, kind: str) -> Reply:
            return (
                error(status, message, kind) if path.startswith("/v1") else Reply(status, {"error": message})
            )

        try:
            request = json.loads(body)
            name = request["model"] if ":" in request["model"] else f"{request['model']}:latest"
        except (ValueError, KeyError, TypeError):
            return refuse(400, "model is required", "invalid_request_error")
        if name not in self._models:
            return refuse(404, f"model '{request['model']}' not found", "not_found_error")
        asked, unload = (
            request.get("prompt") or request.get("messages"),
            request.get("keep_alive") in (0, "0"),
        )
        done = {"model": request["model"], "done": True}
        reply = Reply(200, {**done, "response": "", "done_reason": "unload" if unload else "load"})
        with self._one_at_a_time:  # so an unload waits for the answer that is being written
            if (asked or not unload) and name not in self._loaded:
                try:
                    if not self.traits.on_cpu:
                        self.rank.open_gpu()
                    self.rank.take(MODELS[name], "model requires more system memory than is available")
                except Failure as failure:
                    return refuse(500, failure.message, "api_error")
                self._loaded.add(name)
            if path.startswith("/v1"):
                reply = super().answer("POST", path, "", body)
            elif asked:
                self._generate(len(json.dumps(asked).split()), 6)
                text = f"This is a simulated answer from {name}."
                said = (
                    {"message": {"role": "assistant", "content": text}}
                    if "chat" in path
                    else {"response": text}
                )
                reply = Reply(200, {**done, **said, "done_reason": "stop"})
            if unload and name in self._loaded:
                self._loaded.remove(name)
                self.rank.give_back(MODELS[name])
                self.rank.note("free", freed=MODELS[name])
        return reply


def _listed(name: str) -> Json:
    return {"name": name, "model": name, "size": MODELS[name]}
