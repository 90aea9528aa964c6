"""The base class of the engines, with the behaviour that most of them share."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from sparkctl.config import placeholders
from sparkctl.config.arguments import Script
from sparkctl.config.workload import Ready, Workload
from sparkctl.engines.flags import Flag, Option, Variable, rough_words
from sparkctl.engines.metrics import Load, Metrics, parse_metrics, total
from sparkctl.engines.parallel import Split
from sparkctl.roce.fabric import Fabric, Link
from sparkctl.units import GIB
from sparkctl.wire import SECRET
from sparkctl.wire.memory import Memory

# With this, vLLM and SGLang get about the 0.80 to 0.85 that published recipes set by hand.
DEFAULT_RESERVE = 8 * GIB
# For a 64 GB Spark. It is still above the guard's warning.
SMALL_NODE, SMALL_RESERVE = 96 * GIB, 5 * GIB
API_KEY = "api-key"
"""The name of the secret that `api_key_file` gives."""
NO_COUNTS = (
    "sparkctl cannot count open requests: a stop will not wait for them, `--until-idle` "
    "will not end the workload, and only probes will notice a hang"
)
NOT_HTTP = "takes the server off plain HTTP on `port`, where sparkctl's probes and the gateway look for it"
OFFLINE = Variable(
    "HF_HUB_OFFLINE", "1", "the weights are on the node already, and must not change while the model runs"
)


@dataclass(frozen=True)
class RankSetting:
    """One rank's place in its group: all that its argv and environment are derived from."""

    workload: Workload
    rank: int
    fabric: Fabric
    memory: tuple[Memory | None, ...]
    """The memory of every rank's node."""
    host: str
    why_this_host: str
    port: int
    rendezvous_port: int
    model: str
    model_id: str | None = None
    """The Hugging Face id, where `model` is the snapshot that it resolved to."""
    key_path: str | None = None
    image_env: Mapping[str, str] = field(default_factory=dict)
    """The variables that its image sets."""
    installed_models: str | None = None
    """The engine's `system_models` on this node, if they are to be used."""

    @property
    def size(self) -> int:
        return len(self.fabric.links)

    @property
    def link(self) -> Link:
        return self.fabric.links[self.rank]

    @property
    def head(self) -> Link:
        return self.fabric.links[0]

    @property
    def key(self) -> str | None:
        return SECRET + API_KEY if self.key_path else None

    def tightest(self, fraction: Callable[[Memory, int], float]) -> tuple[Memory, int] | None:
        """The memory and the reserve of the node that allows the lowest fraction."""
        known = [(memory, reserve_of(self.workload, memory)) for memory in self.memory if memory]
        return min(known, key=lambda node: fraction(*node), default=None)

    def address_flags(self, host: Option, port: Option) -> list[Flag]:
        return [host.set(self.host, self.why_this_host), port.set(self.port, "the profile's `port`")]

    def meeting_flag(self, option: Option) -> Flag:
        why = f"{self.head.node}'s address on {self.head.interface}"
        return option.set(f"{self.head.address}:{self.rendezvous_port}", why)


class Engine:
    name: ClassVar[str]
    default_program: ClassVar[tuple[str, ...]] = ()
    default_port: ClassVar[int | None] = None
    default_rendezvous_port: ClassVar[int] = 29500
    forms_group: ClassVar[bool] = True
    serves_model: ClassVar[bool] = True
    """True if the engine needs `model`, and is ready only when a completion comes back."""
    transport: ClassVar[str] = "nccl"
    """`nccl` and `flare` need RoCE; `tcp` only prefers the fabric."""
    workers_read_model: ClassVar[bool] = True
    workers_hold_port: ClassVar[bool] = False
    workers_hold_rendezvous_port: ClassVar[bool] = False
    workers_ready: ClassVar[Ready | None] = None
    workers_heed_sigterm: ClassVar[bool] = True
    reads_hub_cache: ClassVar[bool] = True
    workers_take_args: ClassVar[bool] = True
    head_only_flags: ClassVar[tuple[str, ...]] = ()
    """Flags with a value that the other ranks would reject."""
    model_is_gguf: ClassVar[bool] = False
    model_flags: ClassVar[tuple[str, ...]] = ()
    model_is_positional: ClassVar[bool] = False
    key_flags: ClassVar[tuple[str, ...]] = ()
    key_variables: ClassVar[tuple[str, ...]] = ()
    takes_key_in_env: ClassVar[bool] = False
    """The variables that give the engine its key, so that `api_key_file` works under a `command` too."""
    rank_option: ClassVar[Option | None] = None
    host_flags: ClassVar[tuple[str, ...]] = ("--host",)
    port_flags: ClassVar[tuple[str, ...]] = ("--port",)
    troubles: ClassVar[Mapping[Option, str]] = {}
    """Flags that get in sparkctl's way, each with what it does."""
    size_options: ClassVar[tuple[Option, ...]] = ()
    """The parallel sizes, which are whole numbers."""
    fraction_option: ClassVar[Option | None] = None
    """The flag that sets the share of the memory that the engine takes."""
    config_option: ClassVar[Option | None] = None
    """Names a file of settings, which the command line outranks."""
    stop_timeout: ClassVar[float | None] = None
    """For a profile that sets no `timeouts.stop`, where the usual one is too short."""
    own_models: ClassVar[str | None] = None
    """Where it keeps the models that it pulls, under the home folder."""
    system_models: ClassVar[str | None] = None
    """Where its makers' installer has it keep them."""
    address_variable: ClassVar[str | None] = None
    fills_memory: ClassVar[bool] = False
    has_no_key: ClassVar[bool] = False
    """True if the engine has no API key, so that it listens on loopback by default."""
    unloads: ClassVar[bool] = False
    """It can be asked to give its models back."""
    ready: ClassVar[Ready | None] = None
    docker_options: ClassVar[tuple[str, ...]] = ()

    request_metrics: ClassVar[tuple[str, ...]] = ()
    """Together, the requests that are running or queued."""
    progress_metrics: ClassVar[tuple[str, ...]] = ()
    """The generated tokens, then whatever else moves while work gets done."""
    kv_use_metric: ClassVar[str | None] = None
    load_path: ClassVar[str | None] = "/metrics"
    logs_only_work: ClassVar[bool] = False
    """Its log grows only when someone uses it, so the log's size is its progress."""
    probe_clears_cache: ClassVar[bool] = False
    """Any new request makes it put idle conversations aside, so a probe costs its users time."""

    def program(self, named: Sequence[str], rank: int) -> list[str]:
        """The start of argv. `named` is the user's binary or entrypoint, if any."""
        return list(named or self.default_program)

    def verb(self) -> list[str]:
        return []

    def flags(self, member: RankSetting) -> list[Flag]:
        return []

    def env(self, member: RankSetting) -> list[Variable]:
        return []

    def reserve_defeated_by(self, workload: Workload) -> str | None:
        return "this engine has no setting that leaves memory free"

    def volumes(self, workload: Workload) -> list[str]:
        """Docker volumes, as `NAME:/TARGET`, for what must outlive a container."""
        return []

    def leaves(self, workload: Workload, memory: Memory | None = None) -> int | None:
        """Estimate the memory that the engine will leave free, if it takes all the rest for its KV cache."""
        if not self.fills_memory or workload.command or self.reserve_defeated_by(workload):
            return None
        return reserve_of(workload, memory)

    def left_after_load(
        self, workload: Workload, memory: Memory, variables: Mapping[str, str] | None = None
    ) -> int | None:
        """About how much of `memory` will be available once the model is loaded. None if that is unknown.

        It also follows a fraction or size in `args` or `command`, and may be negative.
        """
        left = self.left_by_owner(words_of(workload, variables), memory)
        return self.leaves(workload, memory) if left is None else left

    def left_by_owner(self, words: Sequence[str], memory: Memory) -> int | None:
        """What the owner's own memory setting will leave, if these words have one that decides it."""
        return None

    def beside_weights(self, workload: Workload, variables: Mapping[str, str] | None = None) -> int:
        """What it is known to take besides its weights, where `left_after_load` cannot tell."""
        return 0

    def split(self, workload: Workload, size: int) -> Split | None:
        """The parallel sizes that it will run with, or None if they are unknown."""
        return None

    def cannot_split(self, workload: Workload, size: int) -> str | None:
        """Why the engine is sure to refuse the parallel sizes in `args`."""
        split = self.split(workload, size) if size > 1 and workload.backend != "ray" else None
        return split.mismatch(size) if split and not self.config_file(workload) else None

    def config_file(self, workload: Workload) -> str | None:
        return self.config_option.given(workload.args) if self.config_option else None

    def warnings(self, workload: Workload, size: int) -> Iterator[str]:
        """What the owner's own flags will do that is probably not meant."""
        words = words_of(workload)
        for option, effect in self.troubles.items():
            if option.given(words) is not None:
                yield f"{option.name} {effect}"
        if (split := self.split(workload, size)) and not self.config_file(workload):
            yield from filter(None, [split.mismatch(size)])
        if self.config_option and (file := self.config_file(workload)) and not workload.command:
            name = self.config_option.name
            if name not in workload.args:
                yield f"{file} is not read; write {name} and the file as two items of `args`"
            elif unset := self._left_to_defaults(workload):
                yield (
                    f"sparkctl does not read {name} {file}, and its own flags outrank that file; "
                    f"give {', '.join(unset)} in the profile"
                )

    def _left_to_defaults(self, workload: Workload) -> list[str]:
        """Name the settings for which sparkctl derives a flag from a default, and not from the profile."""
        has_memory = workload.memory.reserve or self.reserve_defeated_by(workload)
        given = {"`host`": workload.host, "`port`": workload.port, "`memory.reserve`": has_memory}
        return [key for key, value in given.items() if not value]

    def bad_value(self, args: Sequence[str]) -> str | None:
        """Name a size or a fraction that the engine would refuse, or could not serve with."""
        for option in self.size_options:
            if (given := option.given(args)) is not None and not (given.isdecimal() and int(given)):
                return f'has {option.name} "{given}"; it takes a whole number from 1 up'
        if (share := self.fraction_option) and (given := share.given(args)) is not None:
            with contextlib.suppress(ValueError):
                if 0 < float(given) <= 1:
                    return None
            return f'has {share.name} "{given}"; it takes a fraction such as 0.8'
        return None

    def misfit(self, workload: Workload, size: int) -> str | None:
        """Why the user's arguments cannot work across this many nodes."""
        return None

    def memory_problem(self, workload: Workload, memory: Mapping[str, Memory]) -> tuple[str, str] | None:
        """Return the node on which the engine's own start check will fail, and the reason."""
        return None

    def load(self, body: str) -> Load | None:
        """Read the engine's load from the answer at `load_path`."""
        metrics = parse_metrics(body)
        if (requests := total(metrics, *self.request_metrics)) is None:
            return None
        progress = tuple(total(metrics, name) for name in self.progress_metrics)
        return Load(round(requests), progress, progress[0], kv_used=self.kv_used(metrics))

    def kv_used(self, metrics: Metrics) -> float | None:
        return max((value for _, value in metrics.get(self.kv_use_metric or "", ())), default=None)

    def kv_from_metrics(self, metrics: Metrics) -> int | None:
        return None


def reserve_of(workload: Workload, memory: Memory | None = None) -> int:
    """Return the memory to leave free. The engines' own defaults would take all of a Spark's shared memory."""
    if workload.memory.reserve is not None:
        return workload.memory.reserve
    return SMALL_RESERVE if memory and memory.total < SMALL_NODE else DEFAULT_RESERVE


def withheld_on(member: RankSetting) -> int:
    """Return the memory that an engine counts as available but cannot use, which a reserve must cover too."""
    return max((memory.withheld for memory in member.memory if memory), default=0)


def words_of(workload: Workload, variables: Mapping[str, str] | None = None) -> list[str]:
    """Return the arguments that the owner gives the engine, from `command` and `args`."""
    command = workload.command or ()
    parts = [command.shell] if isinstance(command, Script) else command
    words = [word for part in parts for word in (rough_words(part) if isinstance(part, str) else ["{}"])]
    words += [word if isinstance(word, str) else "{}" for word in workload.args]
    return [(variables and placeholders.fill_early(word, variables)) or word for word in words]


def is_python(program: Sequence[str]) -> bool:
    return bool(program) and os.path.basename(program[-1]).startswith("python")


def number(text: object) -> float | None:
    return float(text) if isinstance(text, str) and re.fullmatch(r"\d*\.?\d+", text) else None
