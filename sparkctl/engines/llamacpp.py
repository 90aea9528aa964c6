"""llama.cpp: `llama-server` on rank 0, and on the others an RPC server that takes a share of the layers."""

import os
from collections.abc import Iterator, Sequence
from typing import ClassVar

from sparkctl.config.workload import Ready, Workload
from sparkctl.engines.base import NO_COUNTS, NOT_HTTP, Engine, RankSetting, withheld_on, words_of
from sparkctl.engines.flags import Flag, Option, Variable
from sparkctl.engines.names import llamacpp as names
from sparkctl.units import MIB, show_size

RPC_SERVER = "ggml-rpc-server"
ALL_LAYERS = 999
DEFAULT_PROMPT_CACHE = 8192 * MIB
OFF = ("off", "disabled", "false", "0")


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
    model_flags = names.MODEL.spellings
    takes_key_in_env = True
    key_flags = names.KEY.spellings
    key_variables = ("LLAMA_API_KEY",)
    troubles: ClassVar = {
        names.CERTIFICATE: NOT_HTTP,
        names.PREFIX: "moves the routes that sparkctl's probes and the gateway use",
    }

    request_metrics = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
    progress_metrics = (
        "llamacpp:tokens_predicted_total",
        "llamacpp:prompt_tokens_total",
        "llamacpp:n_decode_total",
    )

    def program(self, named: Sequence[str], rank: int) -> list[str]:
        program = super().program(named, rank)
        folder, name = os.path.split(program[-1])
        return (
            [*program[:-1], os.path.join(folder, RPC_SERVER)] if rank and name == "llama-server" else program
        )

    def flags(self, member: RankSetting) -> list[Flag]:
        if member.rank:
            _, address = member.link.nearest_to(member.head)
            return [
                names.WORKER_HOST.set(
                    address, "RPC has no key, so it listens only on the cable between the Sparks"
                ),
                names.WORKER_PORT.set(member.rendezvous_port, "the profile's `rendezvous_port`"),
                names.WORKER_CACHE.set(None, "keep tensors on disk for the next start"),
            ]
        workload = member.workload
        flags = [
            names.MODEL.set(member.model, "the profile's `model`"),
            *member.address_flags(names.HOST, names.PORT),
            names.COUNTERS.set(None, "to count open requests before a stop"),
        ]
        if member.model_id:
            flags.append(
                names.SERVED_NAME.set(
                    member.model_id, "so that clients see the model's id, and not its file's name"
                )
            )
        if member.key_path:
            flags.append(names.KEY_FILE.set(member.key_path, "the profile's `api_key_file`"))
        if member.size > 1:
            addresses = (link.nearest_to(member.head)[1] for link in member.fabric.links[1:])
            workers = (f"{address}:{member.rendezvous_port}" for address in addresses)
            flags.append(names.WORKERS.set(",".join(workers), "the other ranks' addresses"))
        if reserve := workload.memory.reserve:
            flags.append(
                names.LAYERS.set(ALL_LAYERS, "a layer on the CPU takes the same memory, and is slower")
            )
        if reserve and not self.reserve_defeated_by(workload):
            cache = _prompt_cache(workload) or 0
            why = f"memory.reserve and the {show_size(cache)} of its prompt cache, in MiB"
            flags += [
                names.FIT.set("on", "memory.reserve"),
                names.FIT_TARGET.set((reserve + cache + withheld_on(member)) // MIB, why),
            ]
        elif member.size > 1:
            flags.append(names.SPLIT.set(",".join("1" * member.size), "an equal share for each node"))
        # A derived flag would outrank the variable by which the owner gave the same setting.
        in_env = {option.name for option, variable in names.IN_ENV.items() if variable in workload.env}
        return [flag for flag in flags if flag.names[0] not in in_env]

    def env(self, member: RankSetting) -> list[Variable]:
        if member.key and member.workload.command:
            return [Variable("LLAMA_API_KEY", member.key, "api_key_file")]
        return []

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        if _setting(workload, names.FIT) in OFF:
            return f"the profile turns {names.FIT.name} off"
        if _setting(workload, names.FIT_TARGET) is not None:
            return f"the profile sets {names.FIT_TARGET.name}"
        if _setting(workload, names.CONTEXT) is not None:
            return f"the profile sets {names.CONTEXT.name}, and only a smaller context would free memory"
        return None

    def warnings(self, workload: Workload, size: int) -> Iterator[str]:
        yield from super().warnings(workload, size)
        if _prompt_cache(workload) is None:
            yield (
                f"{names.PROMPT_CACHE.name} -1 lets the prompt cache grow until the memory "
                "guard stops the server; give it a size in MiB"
            )
        is_server = any(os.path.basename(word) == "llama-server" for word in words_of(workload))
        if workload.command and is_server and _setting(workload, names.COUNTERS) is None:
            yield f"`command` gives no {names.COUNTERS.name}, so {NO_COUNTS}"


def _setting(workload: Workload, option: Option) -> str | None:
    given, in_env = option.given(words_of(workload)), workload.env.get(names.IN_ENV[option])
    return in_env if given is None and isinstance(in_env, str) else given


def _prompt_cache(workload: Workload) -> int | None:
    """Return the prompt cache's size, or None if it has no limit. `--fit` does not count it as the GPU's memory."""
    given = _setting(workload, names.PROMPT_CACHE) or ""
    if given == "-1":
        return None
    return int(given) * MIB if given.isdecimal() else DEFAULT_PROMPT_CACHE
