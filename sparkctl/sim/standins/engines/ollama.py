"""A stand-in for `ollama serve`. A model loads on first use, and stays until `keep_alive` is 0."""

import json
import threading

from ..hardware import Hardware
from ..state import GIB, Json, loopback
from . import flags
from .api import Api, Reply
from .group import Group
from .rank import Failure, Rank

MODELS = {"small:latest": 8 * GIB, "gpt-oss:20b": 14 * GIB, "gpt-oss:120b": 65 * GIB}
GENERATING = ("/api/generate", "/api/chat", "/v1/chat/completions", "/v1/completions")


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
    rank.log(f'level=INFO source=routes.go msg="Listening on {host}:{number} (version 0.0.0)"')
    rank.ready()
    rank.idle()


class Ollama(Api):
    def __init__(self, rank: Rank) -> None:
        super().__init__(rank, Group(rank), "Ollama", None, 4096)
        self._loaded: set[str] = set()
        self._one_at_a_time = threading.Lock()

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        if method == "POST" and path in GENERATING:
            return self._generate_with_model(path, body)
        pages: dict[str, Json | str] = {
            "/": "Ollama is running",
            "/api/version": {"version": "0.0.0"},
            "/api/tags": {"models": [_listed(name) for name in MODELS]},
            "/api/ps": {"models": [_listed(name) for name in sorted(self._loaded)]},
            "/v1/models": {"object": "list", "data": [{"id": name, "object": "model"} for name in MODELS]},
        }
        return (
            Reply(200, pages[path]) if method == "GET" and path in pages else Reply(404, "404 page not found")
        )

    def _generate_with_model(self, path: str, body: bytes) -> Reply:
        try:
            request = json.loads(body)
            name = request["model"] if ":" in request["model"] else f"{request['model']}:latest"
        except (ValueError, KeyError, TypeError):
            return Reply(400, {"error": "model is required"})
        if name not in MODELS:
            return Reply(404, {"error": f"model '{request['model']}' not found"})
        asked, unload = (
            request.get("prompt") or request.get("messages"),
            request.get("keep_alive") in (0, "0"),
        )
        reply = Reply(200, {"model": name, "response": "", "done": True, "done_reason": "load"})
        with self._one_at_a_time:  # so an unload waits for the answer that is being written
            if (asked or not unload) and name not in self._loaded:
                try:
                    self.rank.open_gpu()
                    self.rank.take(MODELS[name], "model requires more system memory than is available")
                except Failure as failure:
                    return Reply(500, {"error": failure.message})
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
                reply = Reply(200, {"model": name, **said, "done": True, "done_reason": "stop"})
            elif unload:
                reply = Reply(200, {"model": name, "response": "", "done": True, "done_reason": "unload"})
            if unload and name in self._loaded:
                self._loaded.remove(name)
                self.rank.give_back(MODELS[name])
                self.rank.note("free", freed=MODELS[name])
        return reply


def _listed(name: str) -> Json:
    return {"name": name, "model": name, "size": MODELS[name], "size_vram": MODELS[name]}
