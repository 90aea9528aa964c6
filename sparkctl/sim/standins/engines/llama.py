"""A stand-in for llama-server. The lab compares it with the real one."""

import time
from itertools import pairwise
from typing import Any, NoReturn

from ..hardware import Hardware
from ..state import GIB, MIB
from . import flags, weights
from .api import read_key_file
from .group import Group, Link, PeerLost, dial
from .llama_api import ABORTED, WORKER_LOST, LlamaApi
from .llama_rpc import HELLO, OUT_OF_MEMORY
from .rank import Failure, Rank

DEFAULT_PORT = 8080  # 9931 in newer builds
AUTOMATIC_SLOTS = 4
LIBRARY_VERBOSITY = 4  # below this, nothing is printed about tensors and buffers
STARTED = time.monotonic()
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
    "-devd --spec-draft-device --device-draft": lambda text: text.split(","),
    "-lv --verbosity --log-verbosity": int,
    "-sm --split-mode": flags.one_of("none", "layer", "row", "tensor"),
    "-cram --cache-ram": int,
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
    "-lm --load-mode": str,
    **flags.each(str, "--host --api-key --api-key-file"),
    **flags.each(None, "--metrics --jinja --kv-unified --version"),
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


def server(hardware: Hardware, words: list[str]) -> None:
    rank = Rank(hardware, "llama-server", 0)
    rank.run(lambda: _serve(rank, words))


def _log(rank: Rank, line: str) -> None:
    minutes, microseconds = divmod(int((time.monotonic() - STARTED) * 1e6), 60_000_000)
    digits = f"{microseconds:08}"
    rank.log(f"{minutes}.{digits[:2]}.{digits[2:5]}.{digits[5:]} {line}")


def _leave(rank: Rank, reason: str | None = None) -> NoReturn:
    _log(rank, "I srv    operator(): operator(): cleaning up before exit...")
    if reason:
        _log(rank, f"E srv  server_run_i: exiting due to {reason}")
    rank.exit(1 if reason else 0)


def _serve(rank: Rank, words: list[str]) -> None:
    options, _ = flags.parse("llama-server", flags.LLAMA, SERVER_FLAGS, words)
    if "--version" in options:
        raise Failure("version: 1.0.0-dev (build 1, commit simulated)", 0)
    if "--model" not in options:  # the real one would start as a router, with no model
        raise Failure("error: --model is required")
    rank.wait_if_silent()
    workers = _connect(rank, options)
    _check_devices(words, workers)
    api = LlamaApi(rank, workers, options, _keys(rank, options))
    _log(rank, "I srv  llama_server: initializing ...")
    host, port = options.get("--host", "127.0.0.1"), options.get("--port", DEFAULT_PORT)
    try:
        api.serve(host, port)
    except Failure:
        _log(rank, f"E srv         start: couldn't bind HTTP server socket, hostname: {host}, port: {port}")
        _leave(rank, "HTTP server error")
    _open_slots(rank, api, options, _load_or_leave(rank, workers, options))
    rank.on_sigterm = lambda: _leave(rank)
    api.loading = False
    _log(rank, "I srv  server_run_i: model loaded")
    _log(rank, f"I srv  server_on_li: listening on http://{host}:{port}")
    rank.ready()
    rank.idle()


def _connect(rank: Rank, options: dict[str, Any]) -> Workers:
    workers = Workers(rank)
    for host, port in options.get("--rpc", []):
        if link := dial(rank, host, port):
            workers.add(link)
        else:
            _log(rank, f"E Failed to connect to {host}:{port}")  # and goes on without it
    try:
        # A worker that is frozen, or has another client, holds this up before anything is printed.
        workers.ask([HELLO] * (workers.size - 1))
    except PeerLost:
        raise Failure(WORKER_LOST, ABORTED) from None
    return workers


def _check_devices(words: list[str], workers: Workers) -> None:
    """Flags take effect from left to right, so an RPC device exists only after --rpc."""
    devices = ["CUDA0"]
    for flag, value in pairwise(words):
        if flag == "--rpc":
            devices += [f"RPC{number}" for number in range(workers.size - 1)]
        elif flag in ("-dev", "--device", "-devd", "--spec-draft-device", "--device-draft"):
            for device in value.split(","):
                if device not in devices:
                    raise Failure(f'error while handling argument "{flag}": invalid device: {device}')


def _keys(rank: Rank, options: dict[str, Any]) -> list[str]:
    try:
        lines = (read_key_file(rank, options.get("--api-key-file")) or "").splitlines()
    except Failure as failure:
        raise Failure(f'error while handling argument "--api-key-file": {failure.message}') from None
    given = [options.get("--api-key"), rank.env.get("LLAMA_API_KEY")]
    return [key for key in (*given, *lines) if key and not key.startswith("#")]


def _load_or_leave(rank: Rank, workers: Workers, options: dict[str, Any]) -> int:
    name = options["--model"]
    verbose = options.get("--log-verbosity", 3) >= LIBRARY_VERBOSITY
    _log(rank, f"I srv    load_model: loading model '{name}'")
    try:
        model = weights.gguf(rank, name)
        rank.open_gpu()
        if verbose:
            _log(rank, "I load_tensors: loading model tensors, this can take a while...")
        if rank.spend_fault("race") is not None:
            raise PeerLost
        context = _load(rank, workers, options, model)
    except PeerLost:
        raise Failure(WORKER_LOST, ABORTED) from None
    except Failure as failure:
        _log(rank, f"E {failure.message}")
        _log(rank, f"E srv    load_model: failed to load model, '{name}'")
        _leave(rank, "model loading error")
    if verbose:
        _log(rank, f"I llama_context: n_ctx                 = {context}")
    return context


def _open_slots(rank: Rank, api: LlamaApi, options: dict[str, Any], context: int) -> None:
    """Slots share one cache, unless --parallel divides it among them."""
    automatic = options.get("--parallel", -1) < 1
    unified = automatic or "--kv-unified" in options
    api.slots = AUTOMATIC_SLOTS if automatic else options["--parallel"]
    api.context = context if unified else context // api.slots
    sizes = f"n_slots = {api.slots}, n_ctx_slot = {api.context}, kv_unified = '{str(unified).lower()}'"
    _log(rank, f"I srv    load_model: initializing, {sizes}")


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
