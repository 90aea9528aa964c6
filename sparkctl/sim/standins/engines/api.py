"""The OpenAI-style HTTP server that the stand-ins share. Each engine adjusts it by subclassing."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from ..state import Json
from .group import Group, PeerLost, listen
from .rank import Failure, Rank

PREFILL_CHUNK = 512
STEP_SECONDS = 0.05


class Reply(NamedTuple):
    status: int
    body: Json | str | Iterator[Json] = ""  # JSON, plain text, or server-sent events


def error(status: int, message: str, kind: str = "invalid_request_error") -> Reply:
    return Reply(status, {"error": {"message": message, "type": kind, "code": status}})


class Server:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self._client = threading.local()

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        raise NotImplementedError

    def serve(self, host: str, port: int) -> None:
        try:
            listeners = listen(self.rank, host, port)
        except OSError as problem:
            raise Failure(f"OSError: [Errno {problem.errno}] {os.strerror(problem.errno or 0)}") from None
        for listener in listeners:
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def client_has_left(self) -> bool:
        try:
            return not self._client.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as problem:
            return not isinstance(problem, BlockingIOError)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._talk, args=listener.accept(), daemon=True).start()

    def _talk(self, connection: socket.socket, address: tuple[str, int]) -> None:
        self._client.connection = connection
        with connection, suppress(OSError):
            _Handler(connection, address, self)  # type: ignore[arg-type]


class Api(Server):
    healthy = Reply(200, {"status": "ok"})
    no_metrics = Reply(404, {"detail": "Not Found"})
    checks_model_name = False

    def __init__(self, rank: Rank, group: Group, name: str, key: str | None, context: int) -> None:
        super().__init__(rank)
        self.group = group
        self.name = name
        self.key = key
        self.context = context
        self.kv_tokens = 0
        self.has_metrics = True
        self.active = self.completed = self.prompt_tokens = self.generated_tokens = 0
        # Only some engines count a prompt's tokens while they are still reading it.
        self.prefilled_tokens = self.prefill_steps = 0
        self._counting = threading.Lock()

    def needs_key(self, path: str) -> bool:
        return path not in ("/health", "/metrics")

    def metrics(self) -> dict[str, float]:
        return {}

    def health(self) -> Reply:
        return self.healthy

    def card(self) -> Json:
        return {
            "id": self.name,
            "object": "model",
            "owned_by": self.rank.engine,
            "max_model_len": self.context,
        }

    def peer_lost(self) -> None:
        threading.Event().wait()

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        if self.key and self.needs_key(path) and authorization != f"Bearer {self.key}":
            return error(401, "Invalid API Key", "authentication_error")
        if (method, path) == ("GET", "/health"):
            return self.health()
        if (method, path) == ("GET", "/v1/models"):
            return Reply(200, {"object": "list", "data": [self.card()]})
        if (method, path) == ("GET", "/metrics"):
            text = "".join(f"{name} {value}\n" for name, value in self.metrics().items())
            return Reply(200, text) if self.has_metrics else self.no_metrics
        if method == "POST" and path in ("/v1/chat/completions", "/v1/completions"):
            return self._complete(body, chat="chat" in path)
        return error(404, "Not Found", "not_found_error")

    def _complete(self, body: bytes, chat: bool) -> Reply:
        try:
            request = json.loads(body)
            prompt = request["messages" if chat else "prompt"]
            limit = int(request.get("max_completion_tokens") or request.get("max_tokens") or 1000)
        except (ValueError, KeyError, TypeError):
            return error(400, f"the body must be JSON with {'messages' if chat else 'a prompt'}")
        if self.checks_model_name and request.get("model") not in (None, "", self.name):
            return error(404, f"The model `{request['model']}` does not exist.", "NotFoundError")
        sentence = f"This is a simulated answer from {self.name} on {self.group.size} simulated Spark(s)."
        words = sentence.split(" ")
        tokens = [words[0], *(f" {word}" for word in words[1:])][:limit]
        usage = self._generate(len(json.dumps(prompt).split()), len(tokens))
        finish = "length" if len(tokens) < len(words) else "stop"
        head = {"id": f"cmpl-{os.urandom(8).hex()}", "created": int(time.time()), "model": self.name}

        def document(kind: str, field: str, text: str, reason: str | None) -> Json:
            content = {field: {"role": "assistant", "content": text}} if chat else {"text": text}
            choice = {"index": 0, **content, "finish_reason": reason}
            return {**head, "object": kind if chat else "text_completion", "choices": [choice]}

        if not request.get("stream"):
            return Reply(
                200, document("chat.completion", "message", "".join(tokens), finish) | {"usage": usage}
            )
        chunks = [document("chat.completion.chunk", "delta", token, None) for token in tokens]
        chunks.append(document("chat.completion.chunk", "delta", "", finish))
        if (request.get("stream_options") or {}).get("include_usage"):
            chunks.append(chunks[-1] | {"choices": [], "usage": usage})
        return Reply(200, iter(chunks))

    def _generate(self, prompt: int, generated: int) -> Json:
        with self._counting:
            self.active += 1
        try:
            self.group.step()
            self._take_long()
        except PeerLost:
            self.peer_lost()
        finally:
            with self._counting:
                self.active -= 1
        with self._counting:
            self.prefilled_tokens += prompt
            self.completed += 1
            self.prompt_tokens += prompt
            self.generated_tokens += generated
        return {"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated}

    def _take_long(self) -> None:
        while held := self.rank.hardware.read()["faults"].keys() & {"long-prefill", "slow-answer"}:
            if self.client_has_left():
                raise ConnectionAbortedError
            self.group.step()
            with self._counting:
                if "long-prefill" in held:
                    self.prefilled_tokens += PREFILL_CHUNK
                    self.prefill_steps += 1
                else:
                    self.generated_tokens += 1
            time.sleep(STEP_SECONDS)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server  # type: ignore[assignment]

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        status, content = self.server.answer(self.command, path, self.headers.get("Authorization", ""), body)
        if isinstance(content, dict):
            kind, text = "application/json", json.dumps(content, separators=(",", ":"))
        elif isinstance(content, str):
            kind, text = "text/plain", content
        else:
            events = [*map(json.dumps, content), "[DONE]"]
            kind, text = "text/event-stream", "".join(f"data: {event}\n\n" for event in events)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


def read_key_file(rank: Rank, name: str | None) -> str | None:
    if name is None:
        return None
    path = rank.view.find(name)
    if path is None or not path.is_file():
        raise Failure(f"error: failed to open file '{name}'")
    return path.read_text().strip()
