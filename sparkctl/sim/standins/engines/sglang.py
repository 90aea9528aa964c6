"""Stand-ins for `python3 -m sglang.launch_server`, and for the `boot.py` that drives it by environment."""

import os
import time
from contextlib import suppress
from typing import Any

from ..hardware import Hardware
from ..state import GIB
from . import flags, nccl, weights
from .api import Api, Reply, error
from .group import Group, PeerLost
from .rank import Failure, Rank

FLAGS: flags.Table = {
    "--model --model-path": str,
    "--tensor-parallel-size --tp-size": flags.count,
    "--pipeline-parallel-size --pp-size": flags.count,
    "--nnodes": flags.count,
    "--nccl-init-addr --dist-init-addr": flags.endpoint,
    "--port": flags.port,
    "--mem-fraction-static": flags.fraction,
    "--watchdog-timeout": float,
    **flags.each(int, "--node-rank --max-total-tokens --context-length --speculative-dspark-block-size"),
    **flags.each(int, "--ep-size --max-running-requests --chunked-prefill-size"),
    **flags.each(str, "--host --api-key --served-model-name --attention-backend --moe-runner-backend"),
    **flags.each(str, "--tool-call-parser --reasoning-parser --speculative-algorithm --fp8-gemm-backend"),
    **flags.each(str, "--revision"),
    **flags.each(None, "--enable-metrics --trust-remote-code --sleep-on-idle"),
    **flags.each(None, "--weight-loader-drop-cache-after-load"),
}
OFF = ("false", "0", "no", "n", "off")
BOOT_VARIABLES = {
    "NNODES": "--nnodes",
    "NODE_RANK": "--node-rank",
    "TP_SIZE": "--tp",
    "EP_SIZE": "--ep-size",
    "DIST_INIT_ADDR": "--dist-init-addr",
    "SERVER_PORT": "--port",
    "SERVED_MODEL_NAME": "--served-model-name",
    "API_KEY": "--api-key",
    "MEM_FRACTION_STATIC": "--mem-fraction-static",
    "MAX_TOTAL_TOKENS": "--max-total-tokens",
    "CONTEXT_LENGTH": "--context-length",
    "MAX_RUNNING_REQUESTS": "--max-running-requests",
    "CHUNKED_PREFILL_SIZE": "--chunked-prefill-size",
    "SPEC_ALGO": "--speculative-algorithm",
}
BOOT_DEFAULTS = (
    "--model-path /models/DeepSeek-V4.1-Flash --host 0.0.0.0 --port 8888 --attention-backend dsv4 "
    "--moe-runner-backend flashinfer_mxfp4 --tool-call-parser deepseekv41 --reasoning-parser deepseek-v41 "
    "--speculative-algorithm DSPARK --speculative-dspark-block-size 5"
)


class SglangApi(Api):
    healthy = Reply(200)

    def needs_key(self, path: str) -> bool:
        return not path.startswith(("/health", "/ready", "/metrics"))

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        if path in ("/health_generate", "/ready"):
            path = "/health"
        if self.rank.number and path != "/health":  # the other ranks run only a dummy server
            return error(404, "Not Found", "not_found_error")
        return super().answer(method, path, authorization, body)

    def metrics(self) -> dict[str, float]:
        values = {
            "num_running_reqs": self.active,
            "num_queue_reqs": 0,
            "generation_tokens_total": self.generated_tokens,
            "realtime_tokens_total": self.generated_tokens + self.prefilled_tokens,
            "max_total_num_tokens": self.kv_tokens,
            "token_usage": 0,
        }
        return {f'sglang:{name}{{model_name="{self.name}"}}': float(value) for name, value in values.items()}


def main(hardware: Hardware, words: list[str]) -> None:
    rank = Rank(hardware, "sglang", flags.peek_rank(words, "--node-rank"), "sglang::scheduler")
    rank.run(lambda: _serve(rank, words))


def boot(hardware: Hardware, words: list[str]) -> None:
    arguments = BOOT_DEFAULTS.split()
    arguments += [
        f"{flag}={os.environ[name]}" for name, flag in BOOT_VARIABLES.items() if os.environ.get(name)
    ]
    arguments += os.environ.get("EXTRA_SGLANG_ARGS", "").split()
    rank = Rank(hardware, "sglang", flags.peek_rank(arguments, "--node-rank"), "sglang::scheduler")

    def run() -> None:
        if words != ["run"]:
            raise Failure(f"boot.py: error: unrecognized arguments: {' '.join(words)}", 2)
        _serve(rank, arguments, announce=True)

    rank.run(run)


def _serve(rank: Rank, words: list[str], announce: bool = False) -> None:
    options = _read_arguments(rank, words)
    settings = ", ".join(f"{flag[2:].replace('-', '_')}={value!r}" for flag, value in options.items())
    rank.log("Ignore import error when loading sglang.srt.models.glm4v")
    rank.log("Failed to get GPU memory capacity from nvidia-smi. Falling back to torch.cuda.mem_get_info().")
    rank.log(f"server_args=ServerArgs({settings})")  # the key too, as the real one does
    model = weights.checkpoint(rank, options["--model-path"], options.get("--revision", "main"))
    rank.open_gpu()
    _log(rank, "Init parallel begin.")
    began = time.monotonic()
    try:
        group = nccl.connect(rank, options.get("--dist-init-addr", ("", 0)), options.get("--nnodes", 1))
        _log(rank, f"Init parallel ends. elapsed={time.monotonic() - began:.2f} s")
        tokens = _load(rank, group, options, model)
    except PeerLost:
        raise Failure(nccl.PEER_LOST) from None
    name = options.get("--served-model-name", options["--model-path"])
    api = SglangApi(rank, group, name, options.get("--api-key"), options["--context-length"])
    api.kv_tokens, api.has_metrics = tokens, "--enable-metrics" in options
    host, port = options.get("--host", "127.0.0.1"), options.get("--port", 30000)
    if rank.number:
        _follow(api, host, port)
        return

    def stop() -> None:
        group.release()
        rank.exit(0)

    rank.on_sigterm = stop
    api.serve(host, port)
    rank.log("The server is fired up and ready to roll!")
    if announce:
        _test_and_warm_up(rank, port)
    rank.ready()
    rank.idle()


def _test_and_warm_up(rank: Rank, port: int) -> None:
    """`boot.py` does this while the server already answers, and ends it if the first answer is wrong."""
    if rank.env.get("SKIP_SMOKE") != "1":
        rank.wait_if_hung()
        rank.log("Fresh inference passed: 19 + 23 = 42")
        batch = rank.env.get("MAX_RUNNING_REQUESTS", "4")
        rank.log(f"Warm-up done in 0s (4 prompt sizes + one batch of {batch})")
    ending = ". Key is in /state/api-key." if rank.env.get("API_KEY") else ", no API key."
    rank.log(f"Ready: API on port {port} (rank 0){ending}")


def _log(rank: Rank, line: str) -> None:
    rank.log(f"[{time.strftime('%Y-%m-%d %H:%M:%S')} TP{rank.number}] {line}")


def _follow(api: SglangApi, host: str, port: int) -> None:
    rank = api.rank
    rank.on_sigterm = lambda: rank.log("SIGTERM received. Waiting for rank 0.")
    if host != "127.0.0.1":  # which simulated Sparks share, so it is left to rank 0
        api.serve(host, port)
    rank.ready()
    with suppress(PeerLost):
        api.group.follow()
        return
    rank.idle()  # rank 0 died without a word, so only SIGKILL ends this one


def _read_arguments(rank: Rank, words: list[str]) -> dict[str, Any]:
    if rank.view.modules is not None and "sglang" not in rank.view.modules:
        raise Failure("ModuleNotFoundError: No module named 'sglang'")
    options, _ = flags.parse("launch_server.py", flags.ARGPARSE, FLAGS, words)
    if "--model-path" not in options:
        raise Failure("launch_server.py: error: the following arguments are required: --model-path", 2)
    nodes = options.get("--nnodes", 1)
    gpus = options.get("--tp-size", 1) * options.get("--pp-size", 1)
    if gpus % nodes:
        raise Failure("AssertionError: tp_size must be divisible by number of nodes")
    if gpus != nodes or rank.number >= nodes:
        raise Failure("RuntimeError: CUDA error: invalid device ordinal")
    if nodes > 1 and "--dist-init-addr" not in options:
        raise Failure("AssertionError: please provide --dist-init-addr as host:port of head node")
    return {"--context-length": 262144, **options}


def _available(rank: Rank) -> str:
    return f"avail mem={rank.available() / GIB:.2f} GB"


def _load(rank: Rank, group: Group, options: dict[str, Any], model: weights.Model) -> int:
    own = rank.available()
    before = min(group.gather(own))
    if before < 0.9 * own:
        unbalanced = "The memory capacity is unbalanced. Some GPUs may be occupied by other processes."
        if rank.env.get("SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK", "").lower() not in OFF:
            raise Failure(f"RuntimeError: {unbalanced}")
        _log(rank, unbalanced)
    _log(rank, f"Load weight begin. avail mem={own / GIB:.2f} GB")
    began = time.monotonic()
    rank.load_weights(model.size // group.size, model.files, nccl.OUT_OF_MEMORY)
    elapsed = f"elapsed={time.monotonic() - began:.2f} s"
    _log(rank, f"Load weight end. {elapsed}, type=SimulatedForCausalLM, {_available(rank)}")
    share = options.get("--mem-fraction-static", 0.85)
    cache = min(group.gather(rank.available())) - before * (1 - share)
    if cache <= 0:
        raise Failure(
            "RuntimeError: Loaded weights leave no GPU memory for the KV cache "
            f"under --mem-fraction-static={share}"
        )
    tokens = int(cache // model.bytes_per_token)
    tokens = min(tokens, options.get("--max-total-tokens", tokens))
    if not tokens:
        raise Failure("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.")
    rank.take(tokens * model.bytes_per_token, nccl.OUT_OF_MEMORY)
    _log(rank, f"Memory pool end. {_available(rank)}")
    _log(rank, f"Capture target decode CUDA graph begin. backend=full, {_available(rank)}")
    # Graphs and prefill peaks grow with the context, to about 15 GB at a million tokens.
    rank.take((2 + 12 * min(1, options["--context-length"] / 2**20)) * GIB, nccl.OUT_OF_MEMORY)
    chunk = options.get("--chunked-prefill-size", 8192)
    _log(rank, f"max_total_num_tokens={tokens}, chunked_prefill_size={chunk}")
    group.gather("ready")
    return tokens
