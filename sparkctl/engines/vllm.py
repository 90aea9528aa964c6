"""vLLM with its own multi-process backend, or on Ray."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import ClassVar

from sparkctl.config.workload import Workload
from sparkctl.engines import ray
from sparkctl.engines.base import (
    NO_COUNTS,
    NOT_HTTP,
    OFFLINE,
    Engine,
    RankSetting,
    is_python,
    number,
    reserve_of,
    words_of,
)
from sparkctl.engines.compilers import compiler_env
from sparkctl.engines.flags import Flag, Variable, positional
from sparkctl.engines.metrics import Metrics
from sparkctl.engines.names import vllm as names
from sparkctl.engines.nccl import nccl_env
from sparkctl.engines.parallel import Split, split_of
from sparkctl.roce.fabric import EACH_HCA_CHOOSES
from sparkctl.units import GIB, show_size
from sparkctl.wire.memory import Memory

OTHER_SIZES = (names.PIPELINE, names.DATA, names.PREFILL_CONTEXT)
PINNED_KV = (names.KV_BYTES, names.KV_BLOCKS)
# What vLLM takes outside its fraction; 5.4 to 6.7 GiB have been measured.
OVERHEAD = 6 * GIB
# The part of it that imports and NCCL have taken by the time of vLLM's start check. This is an estimate.
BEFORE_START_CHECK = 2 * GIB
# It is part of the compile cache's key, so it must not follow `timeouts.start`, which sparkctl enforces.
READY_TIMEOUT = 7 * 24 * 3600


def fraction(memory: Memory, reserve: int) -> float:
    """A fraction of the total, which must come out of what is available."""
    return math.floor(100 * (memory.available - reserve - OVERHEAD) / memory.total) / 100


def share_in(words: Sequence[str], memory: Memory) -> tuple[str, int] | None:
    """The owner's own limit as it was written, and its size on this node."""
    for option, unit in ((names.SHARE_IN_GIB, GIB), (names.FRACTION, memory.total)):
        if asked := number(option.given(words)):
            return f"{option.name} {asked:g}", int(asked * unit)
    return None


class Vllm(Engine):
    name = "vllm"
    default_program = ("vllm",)
    default_port = 8000
    default_rendezvous_port = 29521
    rank_option = names.RANK
    fills_memory = True
    takes_key_in_env = True
    model_is_positional = True
    model_flags = names.MODEL.spellings
    host_flags = names.HOST.spellings
    port_flags = names.PORT.spellings
    key_flags = names.KEY.spellings
    key_variables = ("VLLM_API_KEY",)
    size_options = (names.TENSOR, *OTHER_SIZES)
    fraction_option = names.FRACTION
    config_option = names.CONFIG
    troubles: ClassVar = {
        names.NO_COUNTERS: f"turns vLLM's counters off, so {NO_COUNTS}",
        **dict.fromkeys((names.SOCKET, names.CERTIFICATE, names.GRPC), NOT_HTTP),
    }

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

    def flags(self, member: RankSetting) -> list[Flag]:
        args = member.workload.args
        flags = [positional(member.model, "the profile's `model`")] if names.MODEL.given(args) is None else []
        if member.model_id:
            flags.append(
                names.SERVED_NAME.set(
                    member.model_id, "so that clients see the model's id, and not its snapshot's path"
                )
            )
        split = split_of(args, member.size, names.TENSOR, OTHER_SIZES)
        if split and not split.others:
            flags.append(names.TENSOR.set(member.size, "one GPU on each node"))
        elif split and split.tensor > 1:
            flags.append(
                names.TENSOR.set(
                    split.tensor, "the nodes that are left after the other parallel sizes in `args`"
                )
            )
        if member.workload.backend == "ray":
            flags.append(names.BACKEND.set("ray", "the profile's `backend`"))
        elif member.size > 1:
            head = member.head
            flags += [
                names.BACKEND.set("mp", "several nodes without Ray"),
                names.NODES.set(member.size, "the profile's `nodes`"),
                names.RANK.set(member.rank, "this node's place in `nodes`"),
                names.HEAD_ADDRESS.set(head.address, f"{head.node}'s address on {head.interface}"),
                names.HEAD_PORT.set(member.rendezvous_port, "the profile's `rendezvous_port`"),
            ]
        if member.rank:
            flags.append(names.HEADLESS.set(None, "only rank 0 serves HTTP"))
        else:
            flags += member.address_flags(names.HOST, names.PORT)
        if (node := member.tightest(fraction)) and names.SHARE_IN_GIB.given(args) is None:
            tightest, reserve = node
            why = (
                f"({show_size(tightest.available)} available on the tightest node"
                f" - {show_size(reserve)} reserve - {show_size(OVERHEAD)} overhead) / {show_size(tightest.total)}"
            )
            flags.append(names.FRACTION.set(f"{fraction(tightest, reserve):.2f}", why))
        return flags

    def env(self, member: RankSetting) -> list[Variable]:
        env = [
            OFFLINE,
            Variable("VLLM_ENGINE_READY_TIMEOUT_S", str(READY_TIMEOUT), "`timeouts.start` is the only limit"),
            *compiler_env(member),
            *nccl_env(member),
            *_b12x_env(member),
            *(ray.env(member) if member.workload.backend == "ray" else ()),
        ]
        if member.size > 1:
            why = f"this node's address on {member.link.interface}"
            env.append(Variable("VLLM_HOST_IP", member.link.address, why))
        if member.key:
            env.append(Variable("VLLM_API_KEY", member.key, "api_key_file"))
        return env

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        if any(option.given(workload.args) is not None for option in PINNED_KV):
            return "`args` pins the KV cache's size, which the memory fraction then does not limit"
        given = (one for one in (names.FRACTION, names.SHARE_IN_GIB) if one.given(workload.args) is not None)
        return next((f"`args` sets {option.name}" for option in given), None)

    def left_by_owner(self, words: Sequence[str], memory: Memory) -> int | None:
        # With a pinned cache it rests on the weights, part of which may stay on disk.
        if any(option.given(words) is not None for option in PINNED_KV):
            return None
        share = share_in(words, memory)
        return memory.available - share[1] - OVERHEAD if share else None

    def beside_weights(self, workload: Workload, variables: Mapping[str, str] | None = None) -> int:
        pinned = names.KV_BYTES.given(words_of(workload, variables)) or ""
        if not (size := re.fullmatch(r"(\d+(?:\.\d+)?)([kmgtKMGT]?)", pinned)):
            return 0
        # A capital letter is binary, and a small one decimal.
        power = " kmgt".index(size[2].lower() or " ")
        return int(float(size[1]) * (1024 if size[2].isupper() else 1000) ** power) + OVERHEAD

    def split(self, workload: Workload, size: int) -> Split | None:
        if workload.command or names.NODES.given(workload.args) not in (None, str(size)):
            return None
        return split_of(workload.args, size, names.TENSOR, OTHER_SIZES)

    def warnings(self, workload: Workload, size: int) -> Iterator[str]:
        yield from super().warnings(workload, size)
        words = words_of(workload)
        limits = (names.FRACTION, names.SHARE_IN_GIB, names.CONFIG, *PINNED_KV)
        is_bare = ("vllm", "serve") in pairwise(words) and all(one.given(words) is None for one in limits)
        if workload.command and is_bare:
            yield (
                f"`command` gives no {names.FRACTION.name}, so vLLM takes 92% of the node's "
                f"memory or more; add `{names.FRACTION.name} 0.8`"
            )

    def misfit(self, workload: Workload, size: int) -> str | None:
        asked, backend = names.BACKEND.given(workload.args), workload.backend or "mp"
        if asked in ("mp", "ray") and asked != backend:
            given = f"{names.BACKEND.name} {asked}"
            return f"has {given}, and the backend is {backend}; write `backend: {asked}` in its place"
        if (number(names.TENSOR.given(workload.args)) or 0) > size:
            return f"asks for more GPUs than the {size} that its nodes have; leave the parallel size out"
        return None

    def memory_problem(self, workload: Workload, memory: Mapping[str, Memory]) -> tuple[str, str] | None:
        for node, own in memory.items():
            share, reserve = share_in(words_of(workload), own), reserve_of(workload, own)
            if share and own.available - BEFORE_START_CHECK < share[1]:
                first = f"after the {show_size(BEFORE_START_CHECK)} or so that vLLM takes to start"
                return node, f"{share[0]} asks for {show_size(share[1])} {first}"
            if not share and not workload.command and fraction(own, reserve) <= 0:
                return node, f"the reserve and vLLM's overhead take {show_size(reserve + OVERHEAD)}"
        return None

    def kv_from_metrics(self, metrics: Metrics) -> int | None:
        sizes = (
            number(labels.get("kv_cache_size_tokens"))
            for labels, _ in metrics.get("vllm:cache_config_info", ())
        )
        return next((int(size) for size in sizes if size), None)


def _b12x_env(member: RankSetting) -> list[Variable]:
    """b12x builds have a second RDMA path. It takes one index, and is not known to pick one by itself."""
    if member.fabric.topology not in ("pair", "switch"):
        return []
    rails, why = list(member.link.rails), "the same as for NCCL"
    if any(link.gid_index == EACH_HCA_CHOOSES for link in member.fabric.links):
        rails = [rail for rail in rails if rail.address == member.link.address]
        why = "one rail only, since a node's rails have different GID indexes"
    return [
        Variable("B12X_ROCE_HCA", ",".join(rail.hca for rail in rails), why),
        Variable("B12X_ROCE_GID_INDEX", str(rails[0].gid_index), why),
    ]
