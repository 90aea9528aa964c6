"""vLLM with its own multi-process backend, or on Ray."""

import math
from collections.abc import Mapping, Sequence

from sparkctl.config.workload import Workload
from sparkctl.engines import ray
from sparkctl.engines.base import Engine, Seat, is_python, number, reserve_of
from sparkctl.engines.flags import Flag, Variable, find, flag
from sparkctl.engines.metrics import Metrics
from sparkctl.engines.nccl import nccl_env
from sparkctl.roce.fabric import EACH_HCA_CHOOSES
from sparkctl.units import GIB, show_size
from sparkctl.wire.memory import Memory

FRACTION = "--gpu-memory-utilization"
# A widely used mod adds this one, in GiB, to be given in the fraction's place.
SHARE_IN_GIB = "--gpu-memory-utilization-gb"
BACKEND = "--distributed-executor-backend"
TENSOR = ("--tensor-parallel-size", "-tp")
OTHER_SIZES = ("--pipeline-parallel-size", "-pp", "--data-parallel-size", "-dp")
PINNED_KV = ("--kv-cache-memory-bytes", "--kv-cache-memory")
# What vLLM takes outside its fraction; 5.4 to 6.7 GiB have been measured.
OVERHEAD = 6 * GIB


def fraction(memory: Memory, reserve: int) -> float:
    """A fraction of the total, which must come out of what is available."""
    return math.floor(100 * (memory.available - reserve - OVERHEAD) / memory.total) / 100


class Vllm(Engine):
    name = "vllm"
    default_program = ("vllm",)
    default_port = 8000
    default_rendezvous_port = 29521
    rank_flag = "--node-rank"
    fills_memory = True
    takes_key_in_env = True
    model_is_positional = True
    model_flags = ("--model",)
    key_flags = ("--api-key",)
    key_variables = ("VLLM_API_KEY",)

    signatures = ray.SIGNATURES
    stages = (
        ray.STAGE,
        (r"Starting to load model|Loading safetensors", "load weights"),
        (r"Model loading took", "size the KV cache"),
        (r"GPU KV cache size", "warm up"),
        (r"Application startup complete", "start server"),
    )
    kv_line = r"GPU KV cache size: (\d[\d,]*) tokens"
    kv_use_metric = "vllm:kv_cache_usage_perc"
    request_metrics = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    progress_metrics = (
        "vllm:generation_tokens_total",
        "vllm:prompt_tokens_total",
        "vllm:kv_cache_usage_perc",
    )

    def program(self, named: Sequence[str], rank: int) -> list[str]:
        return (
            [*named, "-m", "vllm.entrypoints.cli.main"] if is_python(named) else super().program(named, rank)
        )

    def verb(self) -> list[str]:
        return ["serve"]

    def flags(self, seat: Seat) -> list[Flag]:
        flags = [flag("", seat.model, "model")] if find(seat.workload.args, "--model") is None else []
        if seat.model_id:
            flags.append(
                flag("--served-model-name", seat.model_id, "the model's id, not its snapshot's path")
            )
        # With pipeline or data stages of the user's own, the nodes are not all tensor-parallel.
        if find(seat.workload.args, *OTHER_SIZES) is None:
            flags.append(flag(" ".join(TENSOR), seat.size, "one GPU on each node"))
        if seat.workload.backend == "ray":
            flags.append(flag(BACKEND, "ray", "backend"))
        elif seat.size > 1:
            flags += [
                flag(BACKEND, "mp", "several nodes without Ray"),
                flag("--nnodes", seat.size, "nodes"),
                flag("--node-rank", seat.rank, "this node's place in `nodes`"),
                flag(
                    "--master-addr", seat.head.address, f"{seat.head.node}'s address on {seat.head.interface}"
                ),
                flag("--master-port", seat.rendezvous_port, "rendezvous_port"),
            ]
        flags += [flag("--headless", None, "only rank 0 serves HTTP")] if seat.rank else seat.address_flags()
        reserve, known = reserve_of(seat.workload), list(filter(None, seat.memory))
        if known:
            tightest = min(known, key=lambda memory: fraction(memory, reserve))
            why = (
                f"({show_size(tightest.available)} available on the tightest node"
                f" - {show_size(reserve)} reserve - {show_size(OVERHEAD)} overhead) / {show_size(tightest.total)}"
            )
            flags.append(flag(f"{FRACTION} {SHARE_IN_GIB}", f"{fraction(tightest, reserve):.2f}", why))
        return flags

    def env(self, seat: Seat) -> list[Variable]:
        env = [
            Variable("HF_HUB_OFFLINE", "1", "the weights are on the node, and must not change under it"),
            Variable("VLLM_ENGINE_READY_TIMEOUT_S", f"{seat.workload.timeouts.start:.0f}", "timeouts.start"),
            *nccl_env(seat),
            *_b12x_env(seat),
            *(ray.env(seat) if seat.workload.backend == "ray" else ()),
        ]
        if seat.size > 1:
            env.append(
                Variable("VLLM_HOST_IP", seat.link.address, f"this node's address on {seat.link.interface}")
            )
        if seat.key:
            env.append(Variable("VLLM_API_KEY", seat.key, "api_key_file"))
        return env

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        if find(workload.args, *PINNED_KV) is not None:
            return "`args` pins the KV cache's size, which the memory fraction then does not limit"
        given = (name for name in (FRACTION, SHARE_IN_GIB) if find(workload.args, name) is not None)
        return next((f"`args` sets {name}" for name in given), None)

    def misfit(self, workload: Workload, size: int) -> str | None:
        asked, backend = find(workload.args, BACKEND), workload.backend or "mp"
        if asked in ("mp", "ray") and asked != backend:
            return (
                f"has {BACKEND} {asked}, and the backend is {backend}; write `backend: {asked}` in its place"
            )
        if (number(find(workload.args, *TENSOR)) or 0) > size:
            return f"asks for more GPUs than the {size} that its nodes have; leave the parallel size out"
        return None

    def memory_problem(self, workload: Workload, memory: Mapping[str, Memory]) -> tuple[str, str] | None:
        asked, reserve = number(find(workload.args, FRACTION)), reserve_of(workload)
        for node, own in memory.items():
            if asked and own.available < asked * own.total:
                return node, f"{FRACTION} {asked:g} asks for {show_size(asked * own.total)}"
            if not asked and not workload.command and fraction(own, reserve) <= 0:
                return node, f"the reserve and vLLM's overhead take {show_size(reserve + OVERHEAD)}"
        return None

    def kv_from_metrics(self, metrics: Metrics) -> int | None:
        sizes = (
            number(labels.get("kv_cache_size_tokens"))
            for labels, _ in metrics.get("vllm:cache_config_info", ())
        )
        return next((int(size) for size in sizes if size), None)


def _b12x_env(seat: Seat) -> list[Variable]:
    """b12x builds have a second RDMA path. It takes one index, and is not known to pick one by itself."""
    if seat.fabric.topology not in ("pair", "switch"):
        return []
    rails, why = list(seat.link.rails), "the same as for NCCL"
    if any(link.gid_index == EACH_HCA_CHOOSES for link in seat.fabric.links):
        rails = [rail for rail in rails if rail.address == seat.link.address]
        why = "one rail only, since a node's rails have different GID indexes"
    return [
        Variable("B12X_ROCE_HCA", ",".join(rail.hca for rail in rails), why),
        Variable("B12X_ROCE_GID_INDEX", str(rails[0].gid_index), why),
    ]
