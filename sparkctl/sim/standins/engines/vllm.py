"""A stand-in for `vllm serve` with the mp backend, or on the stand-in for Ray."""

import os
import re
import time
from contextlib import suppress
from typing import Any

from ..hardware import Hardware
from ..state import GIB, MEMORY_TOTAL
from . import flags, nccl, ray, weights
from .api import Api, Reply
from .group import Group, PeerLost
from .rank import Failure, Rank

OVERHEAD = 6 * GIB  # outside the share that --gpu-memory-utilization governs
ACTIVATIONS = 2 * GIB
BLOCK_TOKENS = 16
BACKEND = "--distributed-executor-backend"


def _human_number(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([kmgKMG])", text)
    if not found:
        return int(text)
    return int(
        float(found[1]) * (1024 if found[2].isupper() else 1000) ** ("kmg".index(found[2].lower()) + 1)
    )


FLAGS: flags.Table = {
    "-tp --tensor-parallel-size": flags.count,
    "-pp --pipeline-parallel-size": flags.count,
    BACKEND: flags.one_of("mp", "ray", "uni"),
    "--gpu-memory-utilization": flags.fraction,
    "--kv-cache-memory --kv-cache-memory-bytes": _human_number,
    "--speculative-config": flags.json_object,
    "--nnodes": flags.count,
    **flags.each(flags.port, "--port --master-port"),
    **flags.each(_human_number, "--max-model-len --max-num-batched-tokens"),
    **flags.each(int, "--node-rank --max-num-seqs --block-size --shutdown-timeout"),
    **flags.each(str, "--host --master-addr --served-model-name --api-key --chat-template --revision"),
    **flags.each(str, "--quantization --load-format --dtype --kv-cache-dtype --mamba-cache-mode"),
    **flags.each(str, "--linear-backend --moe-backend --mm-encoder-tp-mode --reasoning-parser"),
    **flags.each(str, "--tool-call-parser"),
    **flags.each(None, "--headless --trust-remote-code --enforce-eager --enable-auto-tool-choice"),
    **flags.each(None, "--enable-prefix-caching --enable-chunked-prefill --no-enable-flashinfer-autotune"),
}


class VllmApi(Api):
    healthy = Reply(200)
    checks_model_name = True

    def needs_key(self, path: str) -> bool:
        return path.startswith("/v1")

    def metrics(self) -> dict[str, float]:
        labels = f'{{engine="0",model_name="{self.name}"}}'
        blocks = self.kv_tokens // BLOCK_TOKENS
        cache = (
            f'block_size="{BLOCK_TOKENS}",kv_cache_size_tokens="{self.kv_tokens}",num_gpu_blocks="{blocks}"'
        )
        return {
            f"vllm:num_requests_running{labels}": float(self.active),
            f"vllm:num_requests_waiting{labels}": 0.0,
            f"vllm:generation_tokens_total{labels}": float(self.generated_tokens),
            f"vllm:prompt_tokens_total{labels}": float(self.prompt_tokens),
            f"vllm:kv_cache_usage_perc{labels}": min(1.0, self.holding_cache / 32),
            f"vllm:cache_config_info{{{cache}}}": 1.0,
        }


def main(hardware: Hardware, words: list[str]) -> None:
    number = flags.peek_rank(words, "--node-rank")
    rank = Rank(hardware, "vllm", number, f"VLLM::Worker_TP{number}" if number else "VLLM::EngineCore")
    rank.stream = 1
    rank.run(lambda: _serve(rank, words))


def _log(rank: Rank, line: str, process: str = "EngineCore") -> None:
    rank.log(f"({process} pid={os.getpid()}) INFO {time.strftime('%m-%d %H:%M:%S')} {line}")


def _serve(rank: Rank, words: list[str]) -> None:
    options, name = _read_arguments(rank, words)
    if options.get(BACKEND) == "ray":
        options |= _start_workers(rank, words, _world_size(options))
    model = weights.checkpoint(rank, name, options.get("--revision", "main"))
    drafter = options.get("--speculative-config", {}).get("model")
    size = model.size + (weights.checkpoint(rank, drafter).size if drafter else 0)
    rank.open_gpu()
    head = options.get("--master-addr", "127.0.0.1"), options.get("--master-port", 29501)
    try:
        group = nccl.connect(rank, head, options.get("--nnodes", 1))
        tokens = _load(rank, group, options, size // group.size, model)
    except PeerLost:
        echo = "RuntimeError: Engine core initialization failed. See root cause above."
        raise Failure(f"{nccl.PEER_LOST}\n{echo}") from None
    rank.on_sigterm = lambda: rank.exit(0)
    if rank.number:
        rank.ready()
        with suppress(PeerLost):
            group.follow()
        rank.idle()  # a headless rank outlives its head
    key = options.get("--api-key") or rank.env.get("VLLM_API_KEY")
    api = VllmApi(
        rank, group, options.get("--served-model-name", name), key, options.get("--max-model-len", 262144)
    )
    api.kv_tokens = tokens
    api.serve(options.get("--host", "0.0.0.0"), options.get("--port", 8000))
    rank.log(f"(APIServer pid={os.getpid()}) INFO:     Application startup complete.")
    rank.ready()
    rank.idle()


def _read_arguments(rank: Rank, words: list[str]) -> tuple[dict[str, Any], str]:
    if rank.view.modules is not None and "vllm" not in rank.view.modules:
        raise Failure("ModuleNotFoundError: No module named 'vllm'")
    if words[:1] != ["serve"]:
        raise Failure(f"vllm: error: argument subparser: invalid choice: '{' '.join(words[:1])}'", 2)
    options, names = flags.parse("vllm", flags.ARGPARSE, FLAGS, words[1:], positionals=1)
    if not names:
        raise Failure("vllm serve: error: the following arguments are required: model_tag", 2)
    if options.get(BACKEND) == "ray" and "--nnodes" in options:
        raise Failure("ValueError: nnodes > 1 can only be set when distributed executor backend is mp")
    nodes = _world_size(options) if options.get(BACKEND) == "ray" else options.get("--nnodes", 1)
    if _world_size(options) != nodes or rank.number >= nodes:
        raise Failure(f"ValueError: the world size and node rank do not fit {nodes} node(s) of 1 GPU each")
    if bool(rank.number) != ("--headless" in options):
        raise Failure("ValueError: every node rank above 0, and no other, must be --headless")
    if "--enable-auto-tool-choice" in options and "--tool-call-parser" not in options:
        raise Failure("TypeError: Error: --enable-auto-tool-choice requires --tool-call-parser")
    return options, names[0]


def _world_size(options: dict[str, Any]) -> int:
    return int(options.get("--tensor-parallel-size", 1) * options.get("--pipeline-parallel-size", 1))


def _start_workers(rank: Rank, words: list[str], size: int) -> dict[str, Any]:
    """Ray's workers are played by headless ranks. Returns where they all meet."""
    meeting = {"--nnodes": size, "--master-addr": rank.env.get("VLLM_HOST_IP", "")}
    headless = ["vllm", *words, BACKEND, "mp", "--headless", *(f"{k}={v}" for k, v in meeting.items())]
    if size > 1:
        ray.run_on_workers([[*headless, f"--node-rank={number}"] for number in range(1, size)])
    return meeting


def _load(rank: Rank, group: Group, options: dict[str, Any], size: int, model: weights.Model) -> int:
    share = options.get("--gpu-memory-utilization", 0.92)
    available, wanted = rank.available(), share * MEMORY_TOTAL
    free = f"({available / GIB:.2f}/{MEMORY_TOTAL / GIB:.2f} GiB) on startup"
    desired = f"({share}, {wanted / GIB:.2f} GiB)."
    if available < wanted:
        raise Failure(
            f"ValueError: Free memory on device cuda:0 {free} "
            f"is less than desired GPU memory utilization {desired}"
        )
    _log(rank, "Starting to load model...")
    began = time.monotonic()
    rank.load_weights(size, model.files, nccl.OUT_OF_MEMORY)
    _log(rank, f"Model loading took {size / GIB:.4f} GiB memory and {time.monotonic() - began:.6f} seconds")
    _log(rank, "Your GPU does not have native support for FP4 computation")
    _log(rank, "No available shared memory broadcast block found in 60 seconds.")
    cache = options.get("--kv-cache-memory-bytes") or int(wanted - size - ACTIVATIONS)
    if cache <= 0:
        raise Failure("ValueError: No available memory for the cache blocks.")
    _log(rank, f"Available KV cache memory: {cache / GIB:.2f} GiB")
    pinned = "--kv-cache-memory-bytes" in options
    # The overhead is squeezed before anything fails, so that passing the start check is enough.
    rank.take(cache + (0 if pinned else ACTIVATIONS), nccl.OUT_OF_MEMORY)
    rank.take(min(OVERHEAD, rank.available()), nccl.OUT_OF_MEMORY)
    tokens: int = min(group.gather(cache)) // model.bytes_per_token
    if rank.number == 0:
        _log(rank, f"GPU KV cache size: {tokens:,} tokens")
    _log(rank, f"Free memory on device {free}. Desired GPU memory utilization is {desired}")
    return tokens
