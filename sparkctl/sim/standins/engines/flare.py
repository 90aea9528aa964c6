"""A stand-in for `flare run` in manual mode."""

import re
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..hardware import Hardware
from ..state import GIB, MIB, Json, ports, subnet, total_memory
from . import flags, weights
from .api import Api, read_key_file
from .group import Group, PeerLost, Rendezvous
from .nccl import can_register_memory
from .rank import Failure, Rank

PEER_LOST = "Error: tensor-parallel peer disconnected"
LEFT_THE_MEETING = "Error: failed to fill whole buffer"
OUT_OF_MEMORY = "Error: CUDA error: out of memory"
LATER_ALLOCATIONS = 2 * GIB
PAGE_TOKENS = 64
REPEAT_SECONDS = 10
RULES = Rendezvous(
    seconds=1800,
    cannot_listen="Error: cannot listen for serving ranks on port {port}: {reason}",
    nobody_came="Error: timed out waiting for serving ranks",
    no_head="Error: timed out joining rank zero at {host}:{port}",
    bad_join="{problem}",
)


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT])(iB|B)?", text)
    if not found:
        raise ValueError(text)
    return int(float(found[1]) * (1000 if found[3] == "B" else 1024) ** ("KMGT".index(found[2]) + 1))


def _memory_limit(text: str) -> float:
    """Negative: leave this much free. Below 1: occupy this share. Otherwise: occupy at most this much."""
    if re.fullmatch(r"0?\.\d+", text):
        return float(text)
    return -_size(text[1:]) if text.startswith("-") else _size(text)


def _ip_literal(text: str) -> str:
    try:
        socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)
    except OSError:
        raise ValueError(text) from None
    return text


RANK_ZERO_FLAGS: flags.Table = {
    "--host": _ip_literal,
    "--port": flags.port,
    "--scheduler-policy": flags.one_of("balanced", "throughput"),
    "--transfer-streams": flags.count,
    "--stage-only": None,
    **flags.each(str, "--served-model-name --api-key-file"),
}
FLAGS: flags.Table = {
    **RANK_ZERO_FLAGS,
    "--rendezvous": flags.endpoint,
    "--memory-limit": _memory_limit,
    "--kv-cache-limit": flags.one_of("memory", "context", "concurrency"),
    "--embedding-table-storage": flags.one_of("disk", "ram"),
    "--embedding-table-cache-size": _size,
    "--package-cache --model-cache --core-cache": str,
    **flags.each(int, "--rank --tensor-parallel --max-concurrency --mtp-draft-tokens"),
    **flags.each(str, "--prefix-cache-drain-on-shutdown"),
    **flags.each(str, "--gpus --config --token-file --trust-store --publisher-keys"),
    **flags.each(str, "--dangerously-approve-key --dangerously-accept-publisher"),
    **flags.each(None, "--no-mtp-adaptive-verification --verify-weights --embedding-table-resident-scales"),
    **flags.each(None, "--offline --roce-ring --roce-chain --roce-switch-only"),
}


class FlareApi(Api):
    def metrics(self) -> dict[str, float]:
        return {
            "flare_active_requests": self.active,
            "flare_pending_requests": 0,
            "flare_generated_tokens_total": self.generated_tokens,
            "flare_prefill_tokens_total": self.prefilled_tokens,
            "flare_requests_completed_total": self.completed,
            "flare_requests_failed_total": 0,
            "flare_total_kv_pages": self.kv_tokens // PAGE_TOKENS,
            "flare_kv_page_tokens": PAGE_TOKENS,
            "flare_free_kv_pages": self.kv_tokens // PAGE_TOKENS * max(0, 32 - self.holding_cache) // 32,
            "flare_cached_kv_pages": 0,
        }

    def card(self) -> Json:
        return super().card() | {"flare": {"max_concurrency": 16, "sampling_ranges": {}}}

    def refusal(self, request: Json) -> str | None:
        if any(tool.get("function", {}).get("strict") for tool in request.get("tools") or ()):
            return "strict tool schemas require constrained tool generation"
        return super().refusal(request)

    def peer_lost(self) -> None:
        self.rank.log(PEER_LOST)
        self.rank.exit(1)


def main(hardware: Hardware, words: list[str]) -> None:
    if words == ["--version"]:
        print("flare 0.2.0 (simulated)")
        sys.exit(0)
    rank = Rank(hardware, "flare", flags.peek_rank(words, "--rank"))
    if not rank.view.init:
        rank.on_sigterm = lambda: None  # PID 1 with no handler
    rank.run(lambda: Flare(rank, words).run())


class Flare:
    def __init__(self, rank: Rank, words: list[str]) -> None:
        if words[:1] != ["run"]:
            raise Failure(f"error: unrecognized subcommand '{' '.join(words[:1])}'", 2)
        self.rank = rank
        self.group = Group(rank)
        self.options, self.core = flags.parse("flare", flags.CLAP, FLAGS, words[1:], positionals=1)
        self.stage = ""
        self.stage_began = self.last_row = 0.0
        self.counter: Callable[[], str] = str
        for flag in RANK_ZERO_FLAGS if rank.number else ():
            if flag in self.options:
                raise Failure(f"error: '{flag}' is only for rank zero", 2)
        if bool(self.core) == bool(rank.number):
            raise Failure("error: rank zero takes a core, and the other ranks take none", 2)
        if rank.number and "--rendezvous" not in self.options:
            raise Failure("Error: a multi-host core requires --rendezvous")

    def run(self) -> None:
        threading.Thread(target=self._repeat_rows, daemon=True).start()
        try:
            self._start_and_serve()
        except (Failure, PeerLost) as problem:
            if self.stage:
                self._row("  FAILED  ")
            raise problem if isinstance(problem, Failure) else Failure(PEER_LOST) from None

    def _start_and_serve(self) -> None:
        if "HOME" not in self.rank.env:
            raise Failure("Error: cannot resolve home directory")
        model = self._meet(self._verify_core())
        if "--stage-only" in self.group.gather(list(self.options))[0]:
            return
        tokens = self._allocate_cache(model, self._load(model))
        self._pass("Read model configuration")
        if self.group.size > 1:
            self._connect_roce()
            self._pass("Join host prefix stores")
        self.group.gather("ready")
        if self.rank.number == 0:
            self._serve(model, tokens)
        host, port = self.options["--rendezvous"]
        self.rank.log(f"Serving rank {self.rank.number} of {self.group.size} for rank zero at {host}:{port}")
        self.rank.ready()
        self.group.follow()

    def _verify_core(self) -> weights.Model:
        if self.rank.number:
            return weights.Model({}, [])
        self._begin("Verify core")
        if not self.rank.view.find(self.core[0]):
            raise Failure(f"Error: cannot access core {self.core[0]}: No such file or directory (os error 2)")
        model = weights.read_folder(self.rank, self.core[0])
        if model.marker.get("ranks", 1) > 1 and "--rendezvous" not in self.options:
            raise Failure("Error: a multi-host core requires --rendezvous")
        if model.marker.get("ranks") == 1 and "--rendezvous" in self.options:
            raise Failure("Error: --rendezvous applies only to a multi-host core")
        self._check_trust()
        self._end()
        self._pass("Verify stored data")
        return model

    def _check_trust(self) -> None:
        store = self.rank.view.find(
            self.options.get("--trust-store") or self._own(".config/flare/trust.toml")
        )
        if "--dangerously-approve-key" not in self.options and not (
            store and "[[trusted]]" in store.read_text()
        ):
            raise Failure(
                "Error: unattended first use requires --dangerously-approve-key FINGERPRINT "
                "--dangerously-accept-publisher NAMESPACE"
            )

    def _own(self, path: str) -> str:
        return f"{self.rank.view.home or self.rank.env['HOME']}/{path}"

    def _meet(self, model: weights.Model) -> weights.Model:
        race = self.rank.spend_fault("race")
        try:
            if "--rendezvous" in self.options:
                self._join(model)
            self.rank.wait_if_silent()
            if race is not None:
                raise Failure("Error: tensor-parallel graph completion deadline expired")
            model = weights.Model(self.group.gather(model.marker)[0], model.files)
            if self.group.size > 1:
                self._distribute(model)
        except PeerLost:
            raise Failure(LEFT_THE_MEETING) from None
        return model

    def _join(self, model: weights.Model) -> None:
        if self.rank.number == 0:  # a peer is silent while it dials
            self._begin("Wait for tensor-parallel hosts")
        try:
            self.group.meet(self.options["--rendezvous"], model.marker.get("ranks"), RULES)
        except Failure as failure:
            if failure.message.startswith("Error: "):
                raise
            if failure.message.startswith("failed to read"):
                raise PeerLost from None
            raise Failure(
                "Error: serving rank has an incompatible protocol, duplicate rank, or invalid rank"
            ) from None

    def _distribute(self, model: weights.Model) -> None:
        """A peer is asked whether it trusts the key only once its share has come."""
        if self.rank.number == 0:
            self._end(f"{self.group.size - 1} peer ranks")
            self._begin("Distribute rank cores over CX7")
            self.group.gather("verified")
            self._end("all rank cores verified")
            return
        cache = self.options.get("--core-cache") or self._own(".cache/flare/cores")
        share = f"{model.marker.get('name', 'core')}-rank{self.rank.number}"
        if self.rank.view.find(f"{cache}/{share}"):
            self._pass("Verify cached rank core")
        else:
            self._pass("Receive rank core over CX7")
            self._pass("Verify rank core")
            self._keep(f"{cache}/{share}")
        self._check_trust()
        self.group.gather("verified")

    def _keep(self, folder: str) -> None:
        """What a container writes outside its mounts goes with it."""
        path = Path(folder)
        for parent in path.parents[:4]:
            if real := self.rank.view.find(str(parent)):
                with suppress(OSError):
                    (real / path.relative_to(parent)).mkdir(parents=True, exist_ok=True)
                return

    def _load(self, model: weights.Model) -> int:
        self._pass("Prepare model")
        self._begin("Initialize GPU")
        self.rank.open_gpu("Error: CUDA driver version is insufficient for CUDA runtime version")
        self._end()
        self._begin("Allocate model memory")
        size = model.size // self.group.size
        if self.options.get("--embedding-table-storage") == "ram":
            size += int(model.marker.get("table_gib", 0) * GIB)
        elif not self.rank.view.io_uring:
            raise Failure("Error: io_uring setup failed: Operation not permitted (os error 1)")
        if self.rank.cache_is_full():
            raise Failure(OUT_OF_MEMORY)
        self._end()
        self._begin("Load weights", lambda: f"{self._loaded() * size / GIB:.1f} / {size / GIB:.1f} GiB")
        self.rank.load_weights(size, model.files, OUT_OF_MEMORY)
        self._end(f"{size / GIB:.1f} GiB")
        self._pass("Prepare kernels")
        self._pass("Prepare execution")
        return size

    def _loaded(self) -> float:
        """A slow load counts up, and one that is held does not."""
        seconds = (self.rank.fault("slow-load") or {}).get("seconds")
        return min(1.0, (time.monotonic() - self.stage_began) / seconds) if seconds else 0.0

    def _allocate_cache(self, model: weights.Model, loaded: int) -> int:
        self._begin("Plan cache")
        total = total_memory(self.rank.hardware.read())
        try:
            system = _size(self.rank.env["FLARE_HOST_SYSTEM_RESERVE"])
        except (KeyError, ValueError):
            system = total // 20
        limit = self.options.get("--memory-limit", 0)
        limit = int(limit * total if 0 < limit < 1 else limit)
        if 0 < limit <= loaded + LATER_ALLOCATIONS:
            raise Failure(f"Error: memory limit is {limit} bytes, but the model needs {loaded} bytes")
        budget = self.rank.available() - 64 * MIB - 2 * GIB - system - LATER_ALLOCATIONS
        budget = min(budget, limit - loaded - LATER_ALLOCATIONS) if limit > 0 else budget + limit
        if budget <= 0:
            raise Failure(
                "Error: available memory cannot hold execution state and minimum KV capacity: "
                f"rank {self.rank.number} needs {LATER_ALLOCATIONS} bytes for 16 continuation rows and "
                f"1 KV pages, but only {max(0, budget + LATER_ALLOCATIONS)} bytes are available"
            )
        budget = min(self.group.gather(budget))
        self._end(f"per GPU: {loaded / GIB:.2f} GiB loaded · {budget / GIB:.2f} GiB cache budget")
        self._begin("Allocate cache")
        self.rank.take(budget + LATER_ALLOCATIONS, OUT_OF_MEMORY)
        tokens: int = budget // model.bytes_per_token // PAGE_TOKENS * PAGE_TOKENS
        self._end(
            f"{budget / GIB:.1f} GiB · {tokens} KV tokens · 177 shared snapshot slots · limited by memory"
        )
        return tokens

    def _connect_roce(self) -> None:
        self._begin("Connect RoCE transport")
        rank, size = self.rank, self.group.size
        active = [port for port in ports(rank.hardware.read()) if port["active"] and rank.view.infiniband]
        indexes = [port["gid_index"] if port["address"] else None for port in active]
        if not any(indexes):
            raise Failure("Error: no active RDMA device has a RoCEv2 IPv4 GID")
        index = 3 if set(indexes) == {3} else min(filter(None, indexes))
        if not can_register_memory(rank):
            raise Failure(
                "Error: RoCE transport setup failed: ibv_reg_mr(pinned region): Cannot allocate memory"
            )
        own = {subnet(p["address"]): p["hca"] for p in active if p["address"] and p["gid_index"] == index}
        subnets: list[Any] = self.group.gather(list(own))
        peers = [peer for peer in range(size) if peer != rank.number]
        if "--roce-ring" in self.options:
            peers = [peer for peer in peers if abs(peer - rank.number) in (1, size - 1)]
        if "--roce-chain" in self.options:
            peers = [peer for peer in peers if abs(peer - rank.number) == 1]
        rails = {peer: sorted(own[net] for net in subnets[peer] if net in own)[:2] for peer in peers}
        for peer, hcas in rails.items():
            if not hcas:
                raise Failure(f"Error: 0 of {len(own)} RoCE rails have a link to rank {peer}")
        listing = "; ".join(f"rank {peer} {','.join(hcas)}" for peer, hcas in rails.items())
        self._end(f"{min(map(len, rails.values()))} rails per peer: {listing}")

    def _serve(self, model: weights.Model, tokens: int) -> None:
        self._pass("Load tokenizer")
        self._begin("Start server")
        name = self.options.get("--served-model-name") or model.marker.get("name", self.core[0])
        api = FlareApi(
            self.rank, self.group, name, read_key_file(self.rank, self.options.get("--api-key-file")), 1048576
        )
        api.kv_tokens = tokens
        host, port = self.options.get("--host", "127.0.0.1"), self.options.get("--port", 8000)
        self.rank.on_sigterm = self._stop
        api.serve(host, port)
        self._end(f"http://{host}:{port} · {api.context} tokens/request")
        self.rank.ready()
        self.rank.idle()

    def _stop(self) -> None:
        self.group.release()
        self.rank.exit(0)

    def _repeat_rows(self) -> None:
        """A timer repeats the pending row, whether or not anything moves."""
        while True:
            time.sleep(1)
            if self.stage and time.monotonic() - self.last_row >= REPEAT_SECONDS:
                self._row(" PENDING  ", self.counter())

    def _begin(self, stage: str, counter: Callable[[], str] = str) -> None:
        self.stage, self.stage_began, self.counter = stage, time.monotonic(), counter
        self._row(" PENDING  ", counter())

    def _end(self, detail: str = "") -> None:
        self._row("    OK    ", detail)
        self.stage = ""

    def _pass(self, stage: str) -> None:
        self._begin(stage)
        self._end()

    def _row(self, status: str, detail: str = "") -> None:
        parts = (f"[{status}] {self.stage}.", detail, f"{time.monotonic() - self.stage_began:.1f}s")
        self.last_row = time.monotonic()
        self.rank.log("  ".join(filter(None, parts)))
