"""llama.cpp: `llama-server` on rank 0, and on the others an RPC server that takes a share of the layers."""

import os
import re
from collections.abc import Sequence

from sparkctl.config.workload import Ready, Workload
from sparkctl.engines.base import Engine, Seat
from sparkctl.engines.flags import Flag, Variable, find, flag
from sparkctl.engines.signatures import Cure, Signature, fatal, race
from sparkctl.units import MIB

RPC_SERVER = "ggml-rpc-server"
CONTEXT = ("-c", "--ctx-size")
LAYERS = ("-ngl", "--gpu-layers", "--n-gpu-layers")


class LlamaCpp(Engine):
    name = "llama.cpp"
    default_program = ("llama-server",)
    default_port = 8080
    default_rendezvous_port = 50052
    transport = "tcp"
    workers_read_model = False
    workers_hold_rendezvous_port = True
    workers_ready = Ready(port=True)
    workers_take_args = False
    model_is_gguf = True
    probe_clears_cache = True
    model_flags = ("-m", "--model")
    takes_key_in_env = True
    key_flags = ("--api-key",)
    key_variables = ("LLAMA_API_KEY",)

    stages = (
        (r"Starting RPC server", "wait for rank 0"),
        (r"loading model", "load weights"),
        (r"model loaded", "start server"),
    )
    request_metrics = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
    progress_metrics = (
        "llamacpp:tokens_predicted_total",
        "llamacpp:prompt_tokens_total",
        "llamacpp:n_decode_total",
    )
    signatures = (
        Signature(
            "rpc-absent",
            r"Failed to connect to \S+:\d+",
            "rank 0 could not reach an RPC server, and would have loaded the whole model alone",
            Cure.RETRY,
            "check that no firewall blocks `rendezvous_port` on the fabric",
            at_once=True,
        ),
        race(
            "rpc-lost", r"Remote RPC server crashed or returned malformed response", "an RPC server went away"
        ),
        fatal(
            "no-gguf",
            r"failed to open GGUF file|invalid magic characters",
            "the model cannot be read",
            "check `model`",
        ),
        fatal(
            "rpc-device", r"invalid device: ", "llama.cpp has no such device", "correct --device in `args`"
        ),
    )

    def program(self, named: Sequence[str], rank: int) -> list[str]:
        program = super().program(named, rank)
        folder, name = os.path.split(program[-1])
        return (
            [*program[:-1], os.path.join(folder, RPC_SERVER)] if rank and name == "llama-server" else program
        )

    def flags(self, seat: Seat) -> list[Flag]:
        if seat.rank:
            return [
                flag(
                    "--host -H", _rpc_address(seat, seat.rank), "RPC has no key, so only the fabric gets it"
                ),
                flag("-p --port", seat.rendezvous_port, "rendezvous_port"),
                flag("-c --cache", None, "keep tensors on disk for the next start"),
            ]
        flags = [
            flag("-m --model", seat.model, "model"),
            *seat.address_flags(),
            flag("--metrics", None, "to count open requests before a stop"),
        ]
        if seat.model_id:
            flags.append(flag("--alias -a", seat.model_id, "the model's id, not its file's name"))
        if seat.key_path:
            flags.append(flag("--api-key-file", seat.key_path, "api_key_file"))
        if seat.size > 1:
            workers = (f"{_rpc_address(seat, rank)}:{seat.rendezvous_port}" for rank in range(1, seat.size))
            flags.append(flag("--rpc", ",".join(workers), "the other ranks' addresses"))
        reserve = seat.workload.memory.reserve
        if reserve and not self.reserve_defeated_by(seat.workload):
            flags += [
                flag("--fit -fit", "on", "memory.reserve"),
                flag("--fit-target", reserve // MIB, "memory.reserve, in MiB"),
            ]
        elif seat.size > 1:
            flags.append(
                flag("--tensor-split -ts", ",".join("1" * seat.size), "an equal share for each node")
            )
        return flags

    def env(self, seat: Seat) -> list[Variable]:
        return (
            [Variable("LLAMA_API_KEY", seat.key, "api_key_file")]
            if seat.key and seat.workload.command
            else []
        )

    def kv_tokens_in(self, line: str) -> int | None:
        match = re.search(r"n_slots = (\d+), n_ctx_slot = (\d+)(, kv_unified = 'true')?", line)
        return int(match[2]) * (1 if match[3] else int(match[1])) if match else None

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        args = workload.args
        if find(args, "--fit", "-fit") == "off":
            return "`args` turns --fit off"
        if find(args, "--fit-target") is not None:
            return "`args` sets --fit-target"
        if find(args, *CONTEXT) is not None and find(args, *LAYERS) is not None:
            return "`args` sets both -c and -ngl, which leaves --fit nothing to adjust"
        return None


def _rpc_address(seat: Seat, rank: int) -> str:
    link = seat.fabric.links[rank]
    cabled = [rail.address for rail in link.rails_to(seat.head)]
    return link.address if link.address in cabled or not cabled else cabled[0]
