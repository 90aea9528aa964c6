"""A stand-in for ComfyUI. A prompt's one known node, `SimulatedRender`, says what the render costs."""

import json
import os
import threading
import time
from typing import Any, NamedTuple, NoReturn

from ..hardware import Hardware
from ..state import GIB, Json, free_memory, loopback, total_memory
from . import flags
from .rank import Failure, Rank
from .server import Reply, Server
from .work import OUT_OF_MEMORY, Work, amount

CONTEXT = 1 * GIB  # stays after /free
KEPT_HISTORY = 10000
FLAGS: flags.Table = {
    "--port": flags.port,
    **flags.each(amount, "--reserve-vram --vram-headroom"),
    **flags.each(str, "--listen --output-directory --input-directory --temp-directory --user-directory"),
    **flags.each(None, "--disable-pinned-memory --dont-upcast-attention --cache-none --disable-smart-memory"),
    **flags.each(None, "--disable-dynamic-vram --disable-mmap --disable-auto-launch --highvram --lowvram"),
}


class Render(NamedTuple):
    number: int
    id: str
    graph: Json
    work: Work
    deaf: bool

    def listed(self) -> list[object]:
        return [self.number, self.id, self.graph, {}, list(self.graph)]


def main(hardware: Hardware, words: list[str]) -> NoReturn:
    rank = Rank(hardware, "comfyui", 0, process_name="python")
    rank.run(lambda: Comfy(rank, words).run())


class Comfy(Server):
    def __init__(self, rank: Rank, words: list[str]) -> None:
        super().__init__(rank)
        self._words = words
        self._total = total_memory(rank.hardware.read())
        self._changed = threading.Condition()
        self._pending: list[Render] = []
        self._running: Render | None = None
        self._history: Json = {}
        self._count = self._models = 0
        self._interrupted = self._asked_to_free = False

    def run(self) -> None:
        words = list(self._words)
        if "--listen" in words and [*words, "-"][words.index("--listen") + 1].startswith("-"):
            words.insert(words.index("--listen") + 1, "0.0.0.0")
        options, _ = flags.parse("main.py", flags.ARGPARSE, FLAGS, words)
        self.rank.open_gpu()
        self.rank.take(CONTEXT, OUT_OF_MEMORY)
        self.rank.log(f"Total VRAM {self._total >> 20} MB, total RAM {self._total >> 20} MB")
        self.rank.wait_for_load()
        host, port = options.get("--listen", loopback(self.rank.hardware.read())), options.get("--port", 8188)
        self.serve(host, port)
        self.rank.log(f"Starting server\n\nTo see the GUI go to: http://{host}:{port}")
        self.rank.ready()
        while True:
            self._take_a_turn()

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        path = path.removeprefix("/api")
        try:
            request = dict(json.loads(body or b"{}"))
        except (ValueError, TypeError):
            return Reply(500, "500 Internal Server Error")
        with self._changed:
            self._changed.notify()
            return self._get(path) if method == "GET" else self._post(path, request)

    def _get(self, path: str) -> Reply:
        running = [self._running.listed()] if self._running else []
        if path == "/system_stats":
            return Reply(200, self._statistics())
        if path == "/queue":
            return Reply(
                200, {"queue_running": running, "queue_pending": [r.listed() for r in self._pending]}
            )
        if path == "/prompt":
            return Reply(200, {"exec_info": {"queue_remaining": len(running) + len(self._pending)}})
        if path == "/history" or path.startswith("/history/"):
            wanted = path[len("/history/") :]
            return Reply(200, {key: entry for key, entry in self._history.items() if wanted in ("", key)})
        return Reply(404, "404: Not Found")

    def _post(self, path: str, request: Json) -> Reply:
        if path == "/prompt":
            return self._enqueue(request.get("prompt"))
        if path == "/queue":
            unwanted = request.get("delete", [])
            self._pending = [r for r in self._pending if not request.get("clear") and r.id not in unwanted]
        elif path == "/interrupt":
            self.rank.note("interrupt")
            if self._running and request.get("prompt_id") in (None, self._running.id):
                self._interrupted = True
        elif path == "/free":
            # Cached outputs still refer to the models, so `unload_models` alone frees nothing.
            self._asked_to_free |= bool(request.get("free_memory"))
        else:
            return Reply(404, "404: Not Found")
        return Reply(200)

    def _enqueue(self, graph: Any) -> Reply:
        self.rank.log("got prompt")
        try:
            (node,) = graph.values()
            if node["class_type"] != "SimulatedRender":
                return _refusal(f"Cannot execute because node {node['class_type']} does not exist.")
            inputs = dict(node["inputs"])
            deaf, until = bool(inputs.pop("deaf", False)), inputs.pop("until", None)
            work = Work(until=until and str(until), **{name: amount(value) for name, value in inputs.items()})
        except (AttributeError, KeyError, TypeError, ValueError):
            return _refusal("A simulated prompt is one SimulatedRender node, with its own inputs.")
        render = Render(self._count, os.urandom(16).hex(), graph, work, deaf)
        self._count += 1
        self._pending.append(render)
        return Reply(200, {"prompt_id": render.id, "number": render.number, "node_errors": {}})

    def _statistics(self) -> Json:
        system = {"ram_total": self._total, "ram_free": self.rank.available(), "comfyui_version": "0.0.0"}
        device = {
            "name": "cuda:0 NVIDIA GB10",
            "type": "cuda",
            "vram_total": self._total,
            "vram_free": free_memory(self.rank.hardware.read()),
            "torch_vram_total": self._models,
            "torch_vram_free": 0,
        }
        return {"system": system | {"argv": ["main.py", *self._words]}, "devices": [device]}

    def _take_a_turn(self) -> None:
        with self._changed:
            # With a timeout, because a signal that lands on another thread does not wake this one.
            self._changed.wait_for(lambda: self._pending or self._asked_to_free, 0.1)
            if self._asked_to_free:
                self.rank.give_back(self._models)
                self.rank.note("free", freed=self._models)
                self._models, self._asked_to_free = 0, False
            if not self._pending:
                return
            render = self._running = self._pending.pop(0)
            self._interrupted = False
        ending = self._execute(render)
        with self._changed:
            done = ending == "success"
            status = {
                "status_str": "success" if done else "error",
                "completed": done,
                "messages": [[f"execution_{ending}", {"prompt_id": render.id}]],
            }
            self._history[render.id] = {"prompt": render.listed(), "outputs": {}, "status": status}
            if len(self._history) > KEPT_HISTORY:
                del self._history[next(iter(self._history))]
            self.rank.note("render", prompt_id=render.id, ending=ending)
            self._running = None

    def _execute(self, render: Render) -> str:
        began, more = time.monotonic(), max(0, int(render.work.gib * GIB) - self._models)
        try:
            self.rank.take(more, OUT_OF_MEMORY)
        except Failure as failure:
            self.rank.log(failure.message)
            return "error"
        self._models += more
        if not render.work.keep_going(self.rank, lambda: self._interrupted and not render.deaf):
            self.rank.log("Processing interrupted")
            return "interrupted"
        self.rank.log(f"Prompt executed in {time.monotonic() - began:.2f} seconds")
        return "success"


def _refusal(message: str) -> Reply:
    return Reply(400, {"error": {"type": "invalid_prompt", "message": message}, "node_errors": {}})
