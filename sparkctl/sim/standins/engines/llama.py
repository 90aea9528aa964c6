"""Stand-ins for llama-server and ggml-rpc-server."""

import select
from contextlib import suppress
from typing import Any

from ..hardware import Hardware
from ..state import GIB, MIB, subnet
from . import flags, weights
from .api import Api, Reply, error, read_key_file
from .group import Group, Link, PeerLost, dial, listen
from .rank import Failure, Rank

OUT_OF_MEMORY = "CUDA error: out of memory"
WORKER_LOST = "Remote RPC server crashed or returned malformed response"
ABORTED = 134
COMPUTE_BUFFERS = GIB

SERVER_FLAGS: flags.Table = {
    "-m --model": str,
    "-c --ctx-size": int,
    "-ngl --gpu-layers --n-gpu-layers": str,
    "-fa --flash-attn": flags.one_of("on", "off", "auto"),
    "-fit --fit": flags.one_of("on", "off"),
    "-fitt --fit-target": lambda text: [int(part) for part in text.split(",")],
    "-ts --tensor-split": lambda text: [float(part) for part in text.split(",")],
    "--rpc": lambda text: [flags.endpoint(part) for part in text.split(",")],
    "-dev --device": lambda text: text.split(","),
    "-sm --split-mode": flags.one_of("none", "layer", "row", "tensor"),
    "-a --alias": str,
    "-b --batch-size": int,
    "-ub --ubatch-size": int,
    "-t --threads": int,
    "-np --parallel": int,
    "-ctk --cache-type-k": str,
    "-ctv --cache-type-v": str,
    "--port": flags.port,
    "--chat-template-kwargs": flags.json_object,
    "--spec-draft-n-max": int,
    **flags.each(str, "--host --load-mode --api-key --api-key-file"),
    **flags.each(None, "--metrics --jinja --kv-unified"),
}
WORKER_FLAGS: flags.Table = {
    "-H --host": str,
    "-p --port": flags.port,
    "-t --threads": int,
    "-d --device": str,
    "-c --cache": None,
}


class Workers(Group):
    """The main host dials its workers, where other engines' workers dial the head."""

    def add(self, link: Link) -> None:
        self._links.append(link)
        self.size += 1

    def ask(self, questions: list[object]) -> list[Any]:
        for link, question in zip(self._links, questions, strict=True):
            link.send(question)
        return [link.receive() for link in self._links]


class LlamaApi(Api):
    no_metrics = error(501, "This server does not support metrics endpoint.", "not_supported_error")
    loading = True

    def needs_key(self, path: str) -> bool:
        return path != "/health"

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        if self.loading:
            return error(503, "Loading model", "unavailable_error")
        return super().answer(method, path, authorization, body)

    def metrics(self) -> dict[str, float]:
        return {
            "llamacpp:requests_processing": self.active,
            "llamacpp:requests_deferred": 0,
            "llamacpp:tokens_predicted_total": self.generated_tokens,
            "llamacpp:prompt_tokens_total": self.prompt_tokens,
            "llamacpp:n_decode_total": self.generated_tokens,
        }

    def peer_lost(self) -> None:
        self.rank.log(WORKER_LOST)
        self.rank.exit(ABORTED)


def server(hardware: Hardware, words: list[str]) -> None:
    rank = Rank(hardware, "llama-server", 0)
    rank.run(lambda: _serve(rank, words))


def _serve(rank: Rank, words: list[str]) -> None:
    options, _ = flags.parse("llama-server", flags.LLAMA, SERVER_FLAGS, words)
    if "--model" not in options:
        raise Failure("error: --model is required")
    rank.wait_if_silent()
    workers = _connect(rank, options)
    key = read_key_file(rank, options.get("--api-key-file")) or options.get("--api-key")
    name = options.get("--alias", options["--model"].rpartition("/")[2])
    api = LlamaApi(rank, workers, name, key or rank.env.get("LLAMA_API_KEY"), options.get("--ctx-size", 0))
    api.has_metrics = "--metrics" in options
    host, port = options.get("--host", "127.0.0.1"), options.get("--port", 8080)
    api.serve(host, port)
    rank.log(f"main: HTTP server is listening, hostname: {host}, port: {port}")
    rank.log(f"srv    load_model: loading model '{options['--model']}'")
    model = weights.gguf(rank, options["--model"])
    rank.open_gpu()
    try:
        if rank.spend_fault("race") is not None:
            raise PeerLost
        api.context = _load(rank, workers, options, model)
    except PeerLost:
        raise Failure(WORKER_LOST, ABORTED) from None
    rank.log(f"llama_context: n_ctx         = {api.context}")
    rank.on_sigterm = lambda: rank.exit(0)
    api.loading = False
    rank.log("main: model loaded")
    rank.ready()
    rank.idle()


def _connect(rank: Rank, options: dict[str, Any]) -> Workers:
    workers = Workers(rank)
    for host, port in options.get("--rpc", []):
        if link := dial(rank, host, port):
            workers.add(link)
        else:
            rank.log(f"Failed to connect to {host}:{port}")  # and goes on without it
    devices = ["CUDA0", *(f"RPC{number}" for number in range(workers.size - 1))]
    for device in options.get("--device", []):
        if device not in devices:
            raise Failure(f'error while handling argument "--device": invalid device: {device}')
    return workers


def _load(rank: Rank, workers: Workers, options: dict[str, Any], model: weights.Model) -> int:
    """Splits the model by layers, the workers first and this host last. Returns the context size."""
    default_devices = [*(f"RPC{number}" for number in range(workers.size - 1)), "CUDA0"]
    devices = options.get("--device", default_devices)
    split = dict(zip(devices, options.get("--tensor-split", [1] * len(devices)), strict=False))
    shares = [split.get(device, 0) / (sum(split.values()) or 1) for device in default_devices]
    context: int = options.get("--ctx-size") or 131072
    if not options.get("--ctx-size") and options.get("--fit") != "off":
        margin = options.get("--fit-target", [1024])[0] * MIB + COMPUTE_BUFFERS
        available = [*workers.ask(["available"] * (workers.size - 1)), rank.available()]
        room = min((free - margin) / share for free, share in zip(available, shares, strict=True) if share)
        context = max(4096, min(context, int(room - model.size) // model.bytes_per_token))
    *theirs, own = (
        share * (model.size + context * model.bytes_per_token) + COMPUTE_BUFFERS for share in shares
    )
    for problem in workers.ask([{"load": size} for size in theirs]):
        if problem:
            raise Failure(problem)
    rank.load_weights(own, model.files, OUT_OF_MEMORY)
    return context


def rpc_server(hardware: Hardware, words: list[str]) -> None:
    # It is told no rank, so the record takes its Spark's place in the alphabet, and at least 1.
    place = ord(hardware.read()["name"][-1]) - ord("a")
    rank = Rank(hardware, "ggml-rpc-server", max(1, place))
    rank.run(lambda: _work(rank, words))


def _work(rank: Rank, words: list[str]) -> None:
    options, _ = flags.parse("ggml-rpc-server", flags.LLAMA, WORKER_FLAGS, words)
    host, port = options.get("--host", "127.0.0.1"), options.get("--port", 50052)
    rank.wait_if_silent()
    rank.open_gpu()
    race = rank.spend_fault("race")
    try:
        listeners = listen(rank, host, port)
    except OSError:
        raise Failure("Failed to create server socket") from None
    if subnet(host) != "127.0.0":
        rank.log(f"WARNING: Host ('{host}') is != '127.0.0.1'")
    rank.log(f"Starting RPC server v3.0.0\n  endpoint       : {host}:{port}")
    rank.ready()
    while True:  # one client at a time, like the real one
        link = Link(select.select(listeners, [], [])[0][0].accept()[0])
        rank.log("Accepted client connection")
        with suppress(PeerLost):
            while True:
                question = link.receive()
                if race is not None:
                    raise Failure("recv failed")
                link.send(_answer(rank, question))
        link.close()
        rank.give_back()
        rank.log("Client connection closed")


def _answer(rank: Rank, question: object) -> object:
    rank.wait_if_hung()
    if isinstance(question, dict):
        try:
            rank.load_weights(question["load"], [], OUT_OF_MEMORY)
        except Failure as failure:
            rank.log(failure.message)
            return "alloc_tensor_range: failed to allocate RPC0 buffer"
    return rank.available() if question == "available" else None
