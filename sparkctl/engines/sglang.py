"""SGLang. Its other ranks answer `/health` with 200 whatever happens, and only log a SIGTERM."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import ClassVar

from sparkctl.config.workload import Workload
from sparkctl.engines.base import (
    NO_COUNTS,
    NOT_HTTP,
    OFFLINE,
    Engine,
    RankSetting,
    is_python,
    number,
    words_of,
)
from sparkctl.engines.compilers import compiler_env
from sparkctl.engines.flags import Flag, Variable
from sparkctl.engines.metrics import Metrics
from sparkctl.engines.names import sglang as names
from sparkctl.engines.nccl import nccl_env
from sparkctl.engines.parallel import Split, split_of
from sparkctl.units import GIB, show_size
from sparkctl.wire.memory import Memory

# Graphs and prefill peaks come out of the same remainder as the reserve; measured at a 1M context.
WORKING_MEMORY, MEASURED_CONTEXT, MEASURED_ON = 15 * 10**9, 2**20, 119 * GIB
# What is assumed of them at a short context.
MIN_WORKING_MEMORY = 2 * GIB
BALANCE = 0.9
BALANCE_CHECK = "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"
OFF = ("false", "0", "no", "n", "off")
MODULE = "sglang.launch_server"


def working_memory(memory: Memory) -> int:
    return int(WORKING_MEMORY * min(1, memory.total / MEASURED_ON))


def fraction(memory: Memory, reserve: int) -> float:
    """A fraction of what SGLang finds available before the weights load, not of the total."""
    room = memory.available - reserve - working_memory(memory)
    return math.floor(100 * room / max(memory.available + memory.withheld, 1)) / 100


class SGLang(Engine):
    name = "sglang"
    default_program = ("python3",)
    default_port = 30000
    default_rendezvous_port = 20000
    rank_option = names.RANK
    fills_memory = True
    workers_hold_port = True
    workers_heed_sigterm = False
    model_flags = names.MODEL.spellings
    host_flags = names.HOST.spellings
    port_flags = names.PORT.spellings
    key_flags = names.KEY.spellings
    key_variables = ("API_KEY",)
    size_options = (names.TENSOR, names.PIPELINE, names.DATA)
    fraction_option = names.FRACTION
    config_option = names.CONFIG
    troubles: ClassVar = dict.fromkeys((names.CERTIFICATE, names.GRPC), NOT_HTTP)

    kv_use_metric = "sglang:token_usage"
    request_metrics = ("sglang:num_running_reqs", "sglang:num_queue_reqs")
    progress_metrics = (
        "sglang:generation_tokens_total",
        "sglang:realtime_tokens_total",
        "sglang:token_usage",
    )

    def program(self, named: Sequence[str], rank: int) -> list[str]:
        program = super().program(named, rank)
        return [*program, "-m", MODULE] if is_python(program) else program

    def flags(self, member: RankSetting) -> list[Flag]:
        flags = [names.MODEL.set(member.model, "the profile's `model`")]
        if split := split_of(member.workload.args, member.size, names.TENSOR, [names.PIPELINE]):
            why = (
                "the nodes that are left after the pipeline stages in `args`"
                if split.others
                else "one GPU on each node"
            )
            flags.append(names.TENSOR.set(split.tensor if split.others else member.size, why))
        if member.model_id:
            flags.append(
                names.SERVED_NAME.set(
                    member.model_id, "so that clients see the model's id, and not its snapshot's path"
                )
            )
        if member.size > 1:
            flags += [
                names.NODES.set(member.size, "the profile's `nodes`"),
                names.RANK.set(member.rank, "this node's place in `nodes`"),
                member.meeting_flag(names.MEETING),
            ]
        flags += [
            *member.address_flags(names.HOST, names.PORT),
            names.COUNTERS.set(None, "to count open requests before a stop"),
        ]
        if member.key and member.rank == 0:
            flags.append(names.KEY.set(member.key, "api_key_file; SGLang takes it only in argv"))
        if node := member.tightest(fraction):
            tightest, reserve = node
            why = (
                f"1 - ({show_size(reserve + tightest.withheld)} reserve"
                f" + {show_size(working_memory(tightest))} for graphs and prefill)"
                f" / {show_size(tightest.available + tightest.withheld)} available on the tightest node"
            )
            flags.append(names.FRACTION.set(f"{fraction(tightest, reserve):.2f}", why))
        return flags

    def env(self, member: RankSetting) -> list[Variable]:
        return [OFFLINE, *compiler_env(member), *nccl_env(member)]

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        return None if names.FRACTION.given(workload.args) is None else f"`args` sets {names.FRACTION.name}"

    def left_by_owner(self, words: Sequence[str], memory: Memory) -> int | None:
        # A pinned cache may stay far below the fraction.
        if not (asked := number(names.FRACTION.given(words))) or names.KV_TOKENS.given(words) is not None:
            return None
        context = min(1, (number(names.CONTEXT.given(words)) or 0) / MEASURED_CONTEXT)
        working = max(MIN_WORKING_MEMORY, context * working_memory(memory))
        return int(memory.available - asked * (memory.available + memory.withheld) - working)

    def split(self, workload: Workload, size: int) -> Split | None:
        args = workload.args
        if workload.command or names.NODES.given(args) not in (None, str(size)):
            return None
        split = split_of(args, size, names.TENSOR, [names.PIPELINE])
        # Replicas take no share of the nodes: each needs as many GPUs again.
        replicas = int(number(names.DATA.given(args)) or 1)
        if split and replicas > 1 and names.DATA_IN_ATTENTION.given(args) is None:
            return Split(split.tensor, {**split.others, names.DATA.name: replicas})
        return split

    def warnings(self, workload: Workload, size: int) -> Iterator[str]:
        yield from super().warnings(workload, size)
        words = words_of(workload)
        is_sglang = MODULE in words or ("sglang", "serve") in pairwise(words)
        if is_sglang and all(option.given(words) is None for option in (names.COUNTERS, names.CONFIG)):
            yield f"`command` gives no {names.COUNTERS.name}, so {NO_COUNTS}"

    def memory_problem(self, workload: Workload, memory: Mapping[str, Memory]) -> tuple[str, str] | None:
        seen = {node: own.available + own.withheld for node, own in memory.items()}
        least, most = min(seen, key=seen.__getitem__), max(seen, key=seen.__getitem__)
        if seen[least] < BALANCE * seen[most] and str(workload.env.get(BALANCE_CHECK)).lower() not in OFF:
            return (
                least,
                f"SGLang wants every node to have at least 90% of the {show_size(seen[most])} that {most} has",
            )
        for node, own in memory.items():
            if (reserve := self.leaves(workload, own)) is not None and fraction(own, reserve) <= 0:
                taken = show_size(reserve + working_memory(own))
                return node, f"the reserve and SGLang's working memory take {taken}"
        return None

    def kv_from_metrics(self, metrics: Metrics) -> int | None:
        return next((int(value) for _, value in metrics.get("sglang:max_total_num_tokens", ())), None)
