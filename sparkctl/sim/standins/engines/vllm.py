"""A stand-in for `vllm serve` with the mp backend, or on the stand-in for Ray. This is its start, phase by phase."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..hardware import Hardware
from ..state import GIB, total_memory
from . import flags, nccl, ray, vllm_arguments, vllm_log, weights
from .group import PeerLost
from .rank import Failure
from .vllm_api import BLOCK_TOKENS, VllmApi
from .vllm_arguments import BACKEND
from .vllm_rank import Executor, VllmRank

OVERHEAD = 6 * GIB  # outside the share that --gpu-memory-utilization governs
ACTIVATIONS = 2 * GIB
MORE_MEMORY = "Try increasing `gpu_memory_utilization` when initializing the engine."
NO_NATIVE_FP4 = (
    "Your GPU does not have native support for FP4 computation but FP4 quantization is being used."
)


def main(hardware: Hardware, words: list[str]) -> None:
    rank = VllmRank(hardware, flags.peek_rank(words, "--node-rank"))
    rank.run(lambda: _serve(rank, words))


def _serve(rank: VllmRank, words: list[str]) -> None:
    try:
        options, name = vllm_arguments.read(rank, words)
        if options.get(BACKEND) == "ray":
            options |= _start_workers(rank, words, vllm_arguments.world_size(options))
        model = weights.checkpoint(rank, name, options.get("--revision", "main"))
        drafter = options.get("--speculative-config", {}).get("model")
        size = model.size + (weights.checkpoint(rank, drafter).size if drafter else 0)
    except Failure as failure:
        raise (
            failure if failure.code == 2 else Failure(vllm_log.traceback(vllm_log.SERVER, failure.message))
        ) from None
    start = Start(rank, options)
    tokens = start.run(name, model, size)
    rank.on_sigterm = lambda: rank.exit(0)
    if rank.number:
        rank.on_child_killed = start.follow_worker
        rank.ready()
        with suppress(PeerLost):
            start.group.follow()
        rank.idle()  # a headless rank outlives its head
    key = options.get("--api-key") or rank.env.get("VLLM_API_KEY")
    context = options.get("--max-model-len", 262144)
    api = VllmApi(rank, start.group, options.get("--served-model-name", name), key, context)
    api.kv_tokens, api.keeps_statistics = tokens, "--disable-log-stats" not in options
    rank.on_child_killed = lambda number: start.follow_worker(number, api)
    host, port = options.get("--host", "0.0.0.0"), options.get("--port", 8000)
    rank.log(rank.server.says("entry.py:139", f"Starting vLLM server on http://{host}:{port}"))
    api.serve(host, port)
    rank.log("INFO:     Application startup complete.")
    rank.ready()
    rank.idle()


def _start_workers(rank: VllmRank, words: list[str], size: int) -> dict[str, Any]:
    """Ray's workers are played by headless ranks. Returns where they all meet."""
    meeting = {"--nnodes": size, "--master-addr": rank.env.get("VLLM_HOST_IP", "")}
    headless = ["vllm", *words, BACKEND, "mp", "--headless", *(f"{k}={v}" for k, v in meeting.items())]
    if size > 1:
        ray.run_on_workers([[*headless, f"--node-rank={number}"] for number in range(1, size)])
    return meeting


class Start:
    def __init__(self, rank: VllmRank, options: dict[str, Any]) -> None:
        self.rank, self.options = rank, options
        self.nodes: int = options.get("--nnodes", 1)
        self.head = options.get("--master-addr", "127.0.0.1"), options.get("--master-port", 29501)
        self.share: float = options.get("--gpu-memory-utilization", 0.92)
        self.total = total_memory(rank.hardware.read())
        rank.on_child_killed = self._fail_without_a_word
        rank.start_children(alone=self.nodes == 1)
        self.group = Executor(rank)
        self.core = rank.core or rank.server

    def run(self, name: str, model: weights.Model, size: int) -> int:
        """Returns the number of tokens that the KV cache holds."""
        self._announce(name)
        try:
            self._meet()
            free = self._check_free_memory()
            self._load(size // self.nodes, model)
            began = time.monotonic()
            self._compile()
            cache = self._take_cache(size // self.nodes)
        except (Failure, PeerLost) as problem:
            cause = problem.message if isinstance(problem, Failure) else nccl.PEER_LOST
            report = vllm_log.worker_failed(self.rank.worker, cause)
            raise Failure(f"{report}\n{vllm_log.worker_never_came(self.rank.core)}") from None
        if self.rank.number == 0:
            self._check_context(cache, model.bytes_per_token)
            self._warm_up(free)
            self._announce_cache(cache // model.bytes_per_token, time.monotonic() - began)
        return cache // model.bytes_per_token

    def follow_worker(self, signal_number: int, api: VllmApi | None = None) -> None:
        """Once the model is loaded, a rank whose worker is killed says so, and exits with 0."""
        death = f"Worker proc VllmWorker-{self.rank.number} died unexpectedly (exit code: -{signal_number})"
        self.rank.log(
            self.core.says("multiproc_executor.py:403", f"{death}, shutting down executor.", "ERROR")
        )
        if api is None:
            self.rank.exit(0)
        api.die("RuntimeError: Executor failed.")

    def _fail_without_a_word(self, signal_number: int) -> None:
        self.rank.log(vllm_log.worker_never_came(self.rank.core))
        self.rank.exit(1)

    def _say(self, place: str, text: str, level: str = "INFO") -> None:
        self.rank.log(self.rank.worker.says(place, text, level))

    def _announce(self, name: str) -> None:
        if self.rank.core:
            line = f"Initializing a V1 LLM engine (v0.36.0) with config: model='{name}'"
            self.rank.log(self.core.says("core.py:162", line))
        else:
            where = (
                f"with head node address {self.head[0]}:{self.head[1]} for torch.distributed process group."
            )
            line = f"Launching vLLM (v0.36.0) headless multiproc executor, {where}"
            self.rank.log(self.core.says("serve.py:243", line))

    def _meet(self) -> None:
        number, method = self.rank.number, f"tcp://{self.head[0]}:{self.head[1]}"
        self.rank.open_gpu()
        place = f"world_size={self.nodes} rank={number} local_rank=0"
        self._say("parallel_state.py:2022", f"{place} distributed_init_method={method} backend=nccl")
        nccl.connect(self.rank, self.head, self.nodes, self.group)
        ranks = f"DP rank 0, PP rank 0, PCP rank 0, TP rank {number}"
        self._say(
            "parallel_state.py:2510", f"rank {number} in world size {self.nodes} is assigned as {ranks}"
        )

    def _check_free_memory(self) -> str:
        available = self.rank.available()
        free = f"({available / GIB:.2f}/{self.total / GIB:.2f} GiB) on startup"
        desired = f"({self.share}, {self.share * self.total / GIB:.2f} GiB)."
        if available < self.share * self.total:
            raise Failure(
                f"ValueError: Free memory on device cuda:0 {free} is less than desired GPU memory utilization "
                f"{desired} Decrease GPU memory utilization or reduce GPU memory used by other processes."
            )
        return f"Free memory on device {free}. Desired GPU memory utilization is {desired}"

    def _load(self, size: int, model: weights.Model) -> None:
        def bar(percent: int, done: int, times: str) -> None:
            if self.rank.number == 0:
                counts = f"{percent:3}% Completed | {done}/{shards}"
                self.rank.log(f"Loading safetensors checkpoint shards: {counts} [{times}]")

        shards, began = len(model.files) or 1, time.monotonic()
        self._say("model_runner.py", "Loading model from scratch...")
        bar(0, 0, "00:00<?, ?it/s")
        self.rank.load_weights(size, model.files, nccl.OUT_OF_MEMORY)
        took = time.monotonic() - began
        bar(100, shards, f"{took // 60:02.0f}:{int(took % 60):02}<00:00, {took / shards:5.2f}s/it")
        self._say("default_loader.py:581", f"Loading weights took {took:.2f} seconds")
        self._say("marlin.py:41", NO_NATIVE_FP4, "WARNING")
        self._say("model_runner.py", f"Model loading took {size / GIB:.2f} GiB memory and {took:.6f} seconds")

    def _compile(self) -> None:
        if "--enforce-eager" in self.options:
            return
        self._say("backends.py:1122", "Dynamo bytecode transform time: 0.00 s")
        graph = self._compiled_graph()
        if graph and graph.exists():
            hit = (
                "Directly load the compiled graph(s) for compile range (1, 8192) from the cache, took 0.000 s"
            )
            self._say("backends.py:271", hit)
        else:
            self._say("backends.py:378", "Compiling a graph for compile range (1, 8192) takes 0.00 s")
            with suppress(OSError):
                if graph:
                    graph.parent.mkdir(parents=True, exist_ok=True)
                    graph.write_text("simulated\n")
        self._say("monitor.py", "torch.compile took 0.00 s in total")

    def _compiled_graph(self) -> Path | None:
        """It is None in a container whose cache is on no mount, and so is lost with it."""
        env, view = self.rank.env, self.rank.view
        caches = env.get("XDG_CACHE_HOME") or f"{view.home or env.get('HOME', '/')}/.cache"
        root = Path(os.path.expanduser(env.get("VLLM_CACHE_ROOT") or f"{caches}/vllm"))
        graph = root / f"torch_compile_cache/rank_{self.rank.number}_0"
        places = ((view.find(str(parent)), graph.relative_to(parent)) for parent in graph.parents)
        return next((real / rest for real, rest in places if real), None)

    def _take_cache(self, weights_size: int) -> int:
        """Returns the smallest of the ranks' caches, in bytes."""
        pinned = self.options.get("--kv-cache-memory-bytes")
        cache = pinned or int(self.share * self.total - weights_size - ACTIVATIONS)
        if not pinned:
            self._say("gpu_worker.py:905", f"Available KV cache memory: {cache / GIB:.2f} GiB")
        if cache > 0:
            # The overhead is squeezed before anything fails, so that passing the start check is enough.
            self.rank.take(cache + (0 if pinned else ACTIVATIONS), nccl.OUT_OF_MEMORY)
            self.rank.take_up_to(min(OVERHEAD, self.rank.available()))
        return int(min(self.group.gather(cache)))

    def _check_context(self, cache: int, bytes_per_token: int) -> None:
        context = self.options.get("--max-model-len", 0)
        if cache <= 0:
            problem = f"No available memory for the cache blocks. {MORE_MEMORY}"
        elif context * bytes_per_token > cache:
            fits = cache // bytes_per_token // BLOCK_TOKENS * BLOCK_TOKENS
            problem = (
                f"To serve at least one request with the model's max seq len ({context}), "
                f"({context * bytes_per_token / GIB:.2f} GiB KV cache is needed, which is larger than the available "
                f"KV cache memory ({cache / GIB:.2f} GiB). Based on the available memory, the estimated maximum "
                f"model length is {fits}. {MORE_MEMORY} Decreasing `max_model_len` also reduces what is needed."
            )
        else:
            return
        raise Failure(vllm_log.core_failed(self.core, vllm_log.PLANNING, f"ValueError: {problem}"))

    def _warm_up(self, free_memory: str) -> None:
        """It takes a step on every rank, so a rank that hangs holds the start here."""
        eager = "--enforce-eager" in self.options
        if not eager:
            self._say("kernel_warmup.py:298", "JIT kernel warmup starting.")
        try:
            self.group.step()
        except PeerLost:
            raise Failure(vllm_log.core_failed(self.core, (), nccl.PEER_LOST)) from None
        if not eager:
            self._say("kernel_warmup.py:308", "JIT kernel warmup finished in 0.00s.")
            self.rank.log("Capturing CUDA graphs (FULL): 100%|██████████| 1/1 [00:00<00:00, 99.00it/s]")
            self._say("model_runner.py:1295", "Graph capturing finished in 0 secs, took 0.00 GiB")
        self._say("gpu_worker.py", free_memory)

    def _announce_cache(self, tokens: int, seconds: float) -> None:
        context = self.options.get("--max-model-len", 262144)
        concurrency = f"Maximum concurrency for {context:,} tokens per request: {tokens / context:.2f}x"
        self.rank.log(
            self.core.says("kv_cache_utils.py:1200", f"GPU KV cache size: {tokens:,} tokens, {concurrency}")
        )
        took = f"init engine (profile, create kv cache, warmup model) took {seconds:.2f} s"
        self.rank.log(self.core.says("core.py:440", took))
