"""SGLang. Its other ranks answer `/health` with 200 whatever happens, and only log a SIGTERM."""

import math
from collections.abc import Mapping, Sequence

from sparkctl.config.workload import Workload
from sparkctl.engines.base import Engine, Seat, is_python, reserve_of
from sparkctl.engines.flags import Flag, Variable, find, flag
from sparkctl.engines.metrics import Metrics
from sparkctl.engines.nccl import nccl_env
from sparkctl.units import show_size
from sparkctl.wire.memory import Memory

FRACTION = "--mem-fraction-static"
# Graphs and prefill peaks come out of the same remainder as the reserve; measured at a 1M context.
WORKING_MEMORY = 15 * 10**9
BALANCE = 0.9
BALANCE_CHECK = "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"


def fraction(available: int, reserve: int) -> float:
    """A fraction of what is available before the weights load, not of the total."""
    return math.floor(100 * (1 - (reserve + WORKING_MEMORY) / max(available, 1))) / 100


class SGLang(Engine):
    name = "sglang"
    default_program = ("python3",)
    default_port = 30000
    default_rendezvous_port = 20000
    rank_flag = "--node-rank"
    fills_memory = True
    workers_hold_port = True
    workers_heed_sigterm = False
    model_flags = ("--model-path", "--model")
    key_flags = ("--api-key",)
    key_variables = ("API_KEY",)

    stages = (
        (r"Init torch distributed begin", "meet the other ranks"),
        (r"Load weight begin", "load weights"),
        (r"Load weight end", "size the KV cache"),
        (r"max_total_num_tokens=\d", "warm up"),
        (r"The server is fired up", "start server"),
    )
    kv_line = r"max_total_num_tokens=(\d+)"
    kv_use_metric = "sglang:token_usage"
    request_metrics = ("sglang:num_running_reqs", "sglang:num_queue_reqs")
    progress_metrics = (
        "sglang:generation_tokens_total",
        "sglang:realtime_tokens_total",
        "sglang:token_usage",
    )

    def program(self, named: Sequence[str], rank: int) -> list[str]:
        program = super().program(named, rank)
        return [*program, "-m", "sglang.launch_server"] if is_python(program) else program

    def flags(self, seat: Seat) -> list[Flag]:
        flags = [flag("--model-path --model", seat.model, "model")]
        # With pipeline stages of the user's own, the nodes are not all tensor-parallel.
        if find(seat.workload.args, "--pp-size", "--pp", "--pipeline-parallel-size") in (None, "1"):
            flags.append(flag("--tp --tp-size --tensor-parallel-size", seat.size, "one GPU on each node"))
        if seat.model_id:
            flags.append(
                flag("--served-model-name", seat.model_id, "the model's id, not its snapshot's path")
            )
        if seat.size > 1:
            meeting = f"{seat.head.address}:{seat.rendezvous_port}"
            flags += [
                flag("--nnodes", seat.size, "nodes"),
                flag("--node-rank", seat.rank, "this node's place in `nodes`"),
                flag("--dist-init-addr", meeting, f"{seat.head.node}'s address on {seat.head.interface}"),
            ]
        flags += [
            *seat.address_flags(),
            flag("--enable-metrics", None, "to count open requests before a stop"),
        ]
        if seat.key and seat.rank == 0:
            flags.append(flag("--api-key", seat.key, "api_key_file; SGLang takes it only in argv"))
        reserve, known = reserve_of(seat.workload), [memory.available for memory in seat.memory if memory]
        if known:
            why = (
                f"1 - ({show_size(reserve)} reserve + {show_size(WORKING_MEMORY)} for graphs and prefill)"
                f" / {show_size(min(known))} available on the tightest node"
            )
            flags.append(flag(FRACTION, f"{fraction(min(known), reserve):.2f}", why))
        return flags

    def env(self, seat: Seat) -> list[Variable]:
        offline = Variable("HF_HUB_OFFLINE", "1", "the weights are on the node, and must not change under it")
        return [offline, *nccl_env(seat)]

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        return None if find(workload.args, FRACTION) is None else f"`args` sets {FRACTION}"

    def memory_problem(self, workload: Workload, memory: Mapping[str, Memory]) -> tuple[str, str] | None:
        ordered = sorted(memory, key=lambda node: memory[node].available)
        least, most = memory[ordered[0]].available, memory[ordered[-1]].available
        if least < BALANCE * most and workload.env.get(BALANCE_CHECK) not in ("0", "false"):
            return ordered[0], f"SGLang wants 90% of the {show_size(most)} that {ordered[-1]} has"
        if (reserve := self.leaves(workload)) is not None and fraction(least, reserve) <= 0:
            taken = show_size(reserve + WORKING_MEMORY)
            return ordered[0], f"the reserve and SGLang's working memory take {taken}"
        return None

    def kv_from_metrics(self, metrics: Metrics) -> int | None:
        return next((int(value) for _, value in metrics.get("sglang:max_total_num_tokens", ())), None)
