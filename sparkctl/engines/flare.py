"""Flare, in manual mode. It has no NCCL: it picks its own rails, and peers get their share from rank 0."""

import re
from collections.abc import Iterator, Sequence

from sparkctl.config.workload import Workload
from sparkctl.engines.base import Engine, RankSetting, number, withheld_on
from sparkctl.engines.flags import Flag, positional
from sparkctl.engines.metrics import Metrics, total
from sparkctl.engines.names import flare as names
from sparkctl.units import GIB, MIB, exact_size, exact_time
from sparkctl.wire.memory import Memory

# Flare never plans with this much of what is available, whatever its limit.
OWN_MARGIN = 2 * GIB
SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
HEAD_ONLY = (names.HOST, names.PORT, names.SERVED_NAME, names.KEY_FILE, names.SCHEDULER, names.STREAMS)


class Flare(Engine):
    name = "flare"
    default_program = ("flare",)
    default_port = 8000
    default_rendezvous_port = 29800
    rank_option = names.RANK
    fills_memory = True
    transport = "flare"
    workers_read_model = False
    reads_hub_cache = False
    model_is_positional = True
    head_only_flags = tuple(option.name for option in HEAD_ONLY)
    # Its makers' containers allow this long, for GPU work to drain.
    stop_timeout = 60.0
    # Its tables on disk need io_uring, which Docker's default profile blocks.
    docker_options = ("--security-opt", "seccomp=unconfined")

    request_metrics = ("flare_active_requests", "flare_pending_requests")
    progress_metrics = ("flare_generated_tokens_total", "flare_prefill_tokens_total")

    def verb(self) -> list[str]:
        return ["run"]

    def flags(self, member: RankSetting) -> list[Flag]:
        flags = [positional(member.model, "the profile's `model`")] if member.rank == 0 else []
        if member.size > 1:
            flags += [
                names.RANK.set(member.rank, "this node's place in `nodes`"),
                member.meeting_flag(names.MEETING),
            ]
        flags.append(names.GPUS.set(0, "a Spark has one GPU"))
        if member.fabric.topology == "ring" and names.CHAIN.given(member.workload.args) is None:
            flags.append(names.RING.set(None, "the nodes are cabled as a ring"))
        if member.rank == 0:
            flags += member.address_flags(names.HOST, names.PORT)
            flags += (
                [names.KEY_FILE.set(member.key_path, "the profile's `api_key_file`")]
                if member.key_path
                else []
            )
        if reserve := member.workload.memory.reserve:
            withheld = withheld_on(member) // MIB * MIB
            why = "memory.reserve" + " and the kernel's CMA pages" * bool(withheld)
            why += "; the minus sign means that this much is left free"
            # One word, since without its minus sign it would be a cap.
            flags.append(names.MEMORY_LIMIT.set(f"-{exact_size(reserve + withheld)}", why, joined=True))
        return flags

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        limit = names.MEMORY_LIMIT
        return None if limit.given(workload.args) is None else f"`args` sets {limit.name}"

    def left_by_owner(self, words: Sequence[str], memory: Memory) -> int | None:
        limit = names.MEMORY_LIMIT.given(words) or ""
        if size := re.fullmatch(r"(-?)(\d+(?:\.\d+)?)([KMGT])(?:iB)?", limit):
            taken = float(size[2]) * 1024 ** ("KMGT".index(size[3]) + 1)
            if size[1]:
                return int(taken) + OWN_MARGIN - memory.withheld
        elif 0 < (share := number(limit) or 0) <= 1:
            taken = share * memory.total
        else:
            return None
        # Where the limit is more than there is, the build decides what is left.
        return left if (left := int(memory.available - taken)) > OWN_MARGIN + memory.total // 20 else None

    def warnings(self, workload: Workload, size: int) -> Iterator[str]:
        drain = names.DRAIN_CACHE.given(workload.args)
        time = re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h)", drain or "")
        stop = workload.timeouts.stop
        if (drain == "on" and stop <= self.stop_timeout) or (
            time and float(time[1]) * SECONDS[time[2]] >= stop
        ):
            yield (
                f"{names.DRAIN_CACHE.name} {drain} may outlast the {exact_time(stop)} after which Flare is "
                "killed; raise `timeouts.stop`"
            )

    def kv_used(self, metrics: Metrics) -> float | None:
        pages = total(metrics, "flare_total_kv_pages")
        spare = total(metrics, "flare_free_kv_pages", "flare_cached_kv_pages")
        return max(0.0, 1 - spare / pages) if pages and spare is not None else None

    def kv_from_metrics(self, metrics: Metrics) -> int | None:
        pages, tokens = total(metrics, "flare_total_kv_pages"), total(metrics, "flare_kv_page_tokens")
        return round(pages * tokens) if pages and tokens else None
