"""A workload's settings."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator

from sparkctl.config.arguments import Args, Argv, Command, Env
from sparkctl.config.build import Build
from sparkctl.config.cluster import MAX_NODES
from sparkctl.config.expect import Expect
from sparkctl.config.gateway import Api
from sparkctl.config.values import (
    TEXTS,
    Comparison,
    ControllerFile,
    Port,
    SettingError,
    Settings,
    Size,
    Time,
    Word,
    Words,
    described,
    one_of,
    typed_as,
)

ENGINES = ("flare", "vllm", "sglang", "llama.cpp", "ollama", "comfyui", "command", "external")
CLASSES = ("always-on", "primary", "burst")
"""In the order in which they start."""
ALL_NODES = "all"
REFUSED_DOCKER_OPTIONS = ("--rm", "--restart", "--name", "--entrypoint", "-t", "-it", "--tty")


class Memory(Settings):
    reserve: Size | None = None
    """Hold this much back on each node, neighbours included. It becomes the engine's own flag."""
    needs: Size | None = None
    """The least that it needs on each node. Absent, an estimate is used, which only warns."""


class Requires(Settings):
    driver: Comparison | None = None
    """What each node's NVIDIA driver must meet, such as `">=580.178"`. A bare version means at least that."""


class Timeouts(Settings):
    start: Time = 45 * 60.0
    """To become ready. A first start with kernel tuning has taken 36 minutes."""
    stall: Time = 5 * 60.0
    """Without any sign of progress, before it counts as hung."""
    drain: Time = 15 * 60.0
    """For open requests to finish before a stop. One answer at high effort can take this long."""
    stop: Time = 30.0
    """From the signal to stop until SIGKILL. Flare gets 1m unless this is set."""
    memory: Time = 5 * 60.0
    """For its memory to come back after a stop, which has taken more than three minutes."""


class Recovery(Settings):
    limit: Annotated[int, Field(ge=0)] = 3
    """Unattended relaunches within the window. With 0 it is never relaunched."""
    window: Time = 3600.0
    """The time over which relaunches are counted."""


class Ready(Settings):
    http: Word | None = None
    """Ready when this path on `port` answers, such as `/health`."""
    port: bool = False
    """Ready when `port` takes connections."""
    log: Word | None = None
    """Ready when a line of the log matches this regular expression."""

    @model_validator(mode="after")
    def _one_sign(self) -> Self:
        if sum(map(bool, (self.http, self.port, self.log))) != 1:
            raise ValueError("expected one of {http: /health}, {port: true} and {log: REGEX}")
        if self.http and not re.fullmatch(r"/[!-~]*", self.http):
            raise SettingError(("http",), f'expected a path such as /health, not "{self.http}"')
        try:
            re.compile(self.log or "")
        except re.error as error:
            raise SettingError(("log",), f"is not a regular expression: {error}") from None
        return self


class Docker(Settings):
    mounts: Words = ()
    """Each is `SOURCE:/TARGET[:ro]`, or one path for both."""
    entrypoint: Words = ()
    """The program to run in place of the engine's own. `image` keeps the image's entrypoint."""
    user: Word | None = None
    """As `docker run --user`. Absent, the image's own."""
    args: Argv = ()
    """Further options for `docker run`. Those that would hide the rank's log or exit, such as `--rm`, are
    refused."""

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        for position, mount in enumerate(self.mounts):
            if not re.fullmatch(r"[^:]+(:~?/[^:]*(:[\w,]+)?)?", mount):
                raise SettingError(("mounts", position), f'expected SOURCE:/TARGET[:ro], not "{mount}"')
        for position, word in enumerate(self.args):
            if word.partition("=")[0] in REFUSED_DOCKER_OPTIONS:
                message = f"{word} would hide the rank's log or exit from sparkctl; leave it out"
                raise SettingError(("args", position), message)
        return self


class Role(Settings):
    """What differs for rank 0, or for the others."""

    build: Build | None = None
    """Replaces the workload's `build`."""
    command: Command | None = None
    """Replaces the workload's `command`."""
    args: Args | None = None
    """Replaces the workload's `args`."""
    env: Env = Field(default_factory=dict)
    """Is added to the workload's `env`."""


class Workers(Role):
    ready: Ready | None = None
    """What the head waits for before it starts."""


def _placement(value: object) -> int | str | tuple[str, ...]:
    if isinstance(value, list | tuple) and value and all(isinstance(name, str) for name in value):
        return tuple(map(str, value))
    if not isinstance(value, str | int):
        raise ValueError(f"expected a count, a list of node names, or all, not {described(value)}")
    if not re.fullmatch(r"-?[\d.]+", str(value)) or str(value).count(".") > 1:
        return ALL_NODES if str(value).lower() == ALL_NODES else (str(value),)
    if not str(value).isdecimal() or not 1 <= int(value) <= MAX_NODES:
        raise ValueError(f"expected a count from 1 to {MAX_NODES}, not {value}")
    return int(value)


_COUNT = {"type": "integer", "minimum": 1, "maximum": MAX_NODES}
Placement = Annotated[
    Any, PlainValidator(_placement), typed_as("count, list or `all`", _COUNT, TEXTS, {"type": "string"})
]
SERVICE_KINDS = ("unit", "user_unit", "container")


class Workload(Settings):
    """One server: a model across its nodes, a ComfyUI, a speech service."""

    engine: Annotated[str, one_of(ENGINES, comfy="comfyui")]
    """What serves it. `command` runs anything, and `external` is a service that you keep yourself."""
    nodes: Placement = 1
    """Where it runs, in rank order. A count takes the cluster's first nodes."""
    class_: Annotated[str, one_of(CLASSES), Field(alias="class")] = "primary"
    """Workloads start in this order, and give way in the reverse."""
    exclusive: bool = False
    """Nothing else may share its nodes, and the `base` profile leaves them until it ends."""
    group: bool | None = None
    """Whether its ranks start, fail and stop together, or each is a copy on its own. Absent, as the engine
    has it."""
    backend: Annotated[str, one_of(["mp", "ray"])] | None = None
    """How vLLM spans its nodes. Absent, `mp`."""
    build: Build = Build()
    """What is launched. Absent, the engine's name on the node's `PATH`."""
    model: Word | None = None
    """A path on the nodes, or a Hugging Face id with an optional `@revision`."""
    host: Word | None = None
    """The address to bind. Absent, the node's management address; for ComfyUI and Ollama, which have no keys,
    loopback."""
    port: Port | None = None
    """The port that it serves on. Absent, the engine's usual one."""
    rendezvous_port: Port | None = None
    """The port on which its ranks meet. Absent, the engine's usual one."""
    cwd: Word | None = None
    """The folder that it starts in. Absent, the node's home."""
    command: Command | None = None
    """Replaces the derived argv, and keeps the environment, probes and diagnosis. `args` follow it."""
    args: Args = ()
    """Passed after the derived flags, each of which gives way to one of yours. A mapping in the list is sent
    as JSON. A command line is split as a shell would split it, less a leading program name and comments, with
    nothing expanded."""
    env: Env = Field(default_factory=dict)
    """Its variables, beside the derived ones and `HOME`, `USER` and `PATH`; nothing of the controller's is
    passed on. A value written `{file: PATH}` is a secret."""
    head: Role | None = None
    """What differs for rank 0."""
    workers: Workers | None = None
    """What differs for every other rank."""
    docker: Docker = Docker()
    """Adjusts its container."""
    api_key_file: ControllerFile | None = None
    """Holds the key that clients must send. It is a secret."""
    ready: Ready | None = None
    """The one sign that a `command` is ready."""
    openai: bool = False
    """Gives a `command` the probes of a model, so that ready means a real completion."""
    vision: bool = False
    """The model takes images, so `sparkctl test` shows it one."""
    memory: Memory = Memory()
    """What it needs on each node, and what it leaves."""
    requires: Requires = Requires()
    """What the nodes must have before it is launched."""
    expect: Expect = Expect()
    """What it must show to become known-good. A miss means `degraded`, and stops nothing."""
    timeouts: Timeouts = Timeouts()
    """How long each phase may take."""
    launch_attempts: Annotated[int, Field(ge=1, le=10)] = 3
    """For each `up` or recovery. Only a race or a curable cause is tried again."""
    recovery: Recovery = Recovery()
    """The budget for unattended relaunches."""
    api: Api | None = None
    """What the gateway does for it."""
    unit: Word | None = None
    """For `external`: its systemd unit."""
    user_unit: Word | None = None
    """For `external`: its systemd user unit."""
    container: Word | None = None
    """For `external`: its Docker container."""
    control: bool = False
    """For `external`: it may be stopped when displaced, and is started again afterwards. Otherwise whatever
    would displace it is refused."""

    def for_rank(self, rank: int) -> "Workload":
        """Return this workload with `head` or `workers` laid over it."""
        role = self.workers if rank else self.head
        if role is None:
            return self
        changes = {
            name: value for name, value in role if name in ("build", "command", "args") and value is not None
        }
        return self.model_copy(update={**changes, "env": self.env | role.env})
