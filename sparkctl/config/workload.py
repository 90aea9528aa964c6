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
    """The memory to leave free on each node, including what other workloads use. sparkctl turns it into the
    engine's own flag.
    """
    needs: Size | None = None
    """The least memory that the workload needs on each node. Without it, sparkctl uses an estimate, which can
    only warn.
    """


class Requires(Settings):
    driver: Comparison | None = None
    """The NVIDIA driver that each node must have, such as `">=580.178"`. A bare version means at least that."""


class Timeouts(Settings):
    start: Time = 45 * 60.0
    """How long the workload may take to become ready. A first start with kernel tuning has taken 36 minutes."""
    stall: Time = 5 * 60.0
    """How long it may show no sign of progress before it counts as hung."""
    drain: Time = 15 * 60.0
    """How long a stop waits for open requests to finish. One answer at high effort can take this long."""
    stop: Time = 30.0
    """How long a rank gets between the signal to stop and SIGKILL. Flare gets 1m unless this is set."""
    memory: Time = 5 * 60.0
    """How long to wait for the memory to come back after a stop. That has taken more than three minutes."""


class Recovery(Settings):
    limit: Annotated[int, Field(ge=0)] = 3
    """How many times within `window` sparkctl relaunches the workload by itself. With 0 it never does."""
    window: Time = 3600.0
    """The time over which relaunches are counted."""


class Ready(Settings):
    http: Word | None = None
    """The workload is ready when this path on `port` answers, such as `/health`."""
    port: bool = False
    """The workload is ready when `port` takes connections."""
    log: Word | None = None
    """The workload is ready when a line of its log matches this regular expression."""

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
    """Folders or files to mount, each as `SOURCE:/TARGET[:ro]`, or as one path for both."""
    entrypoint: Words = ()
    """The program to run in place of the engine's own. `image` keeps the image's entrypoint."""
    user: Word | None = None
    """The user in the container, as for `docker run --user`. The default is the image's own."""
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
    """Variables that are added to the workload's `env`."""


class Workers(Role):
    ready: Ready | None = None
    """The sign that these ranks are ready, which rank 0 waits for before it starts."""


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
    """The engine that serves the workload. `command` runs any program, and `external` is a service that you run
    yourself.
    """
    nodes: Placement = 1
    """The nodes that it runs on, in rank order. A number means that many of the cluster's first nodes."""
    class_: Annotated[str, one_of(CLASSES), Field(alias="class")] = "primary"
    """Workloads start in this order, and are stopped for memory in the reverse order."""
    exclusive: bool = False
    """Nothing else may share the workload's nodes. Even the `base` profile stops there while it runs."""
    group: bool | None = None
    """Whether the ranks start, fail and stop together, or each is an independent copy. The default depends on the
    engine.
    """
    backend: Annotated[str, one_of(["mp", "ray"])] | None = None
    """How vLLM runs across several nodes. The default is `mp`."""
    build: Build = Build()
    """The program or image to launch. The default is the engine's program on the node's `PATH`."""
    model: Word | None = None
    """A path on the nodes, or a Hugging Face id with an optional `@revision`."""
    host: Word | None = None
    """The address to listen on. The default is the node's management address, or loopback for ComfyUI and Ollama,
    which have no keys.
    """
    port: Port | None = None
    """The port that it serves on. The default is the engine's usual one."""
    rendezvous_port: Port | None = None
    """The port on which its ranks meet. The default is the engine's usual one."""
    cwd: Word | None = None
    """The folder that it starts in. The default is the home folder on the node."""
    command: Command | None = None
    """Your own command line, in place of the one that sparkctl builds. The environment, probes and diagnosis
    stay, and `args` is added after it.
    """
    args: Args = ()
    """Arguments that are passed after sparkctl's own flags. A flag that you give here replaces sparkctl's. A
    mapping in the list is sent as JSON. A command line is split as a shell would split it, with nothing expanded;
    a leading program name and comments are dropped.
    """
    env: Env = Field(default_factory=dict)
    """Environment variables, in addition to sparkctl's own and `HOME`, `USER` and `PATH`. None of the
    controller's variables is passed on. A value written `{file: PATH}` is a secret.
    """
    head: Role | None = None
    """Settings that differ for rank 0."""
    workers: Workers | None = None
    """Settings that differ for every other rank."""
    docker: Docker = Docker()
    """Options for the workload's container."""
    api_key_file: ControllerFile | None = None
    """A file on the controller with the key that clients must send. The key is treated as a secret."""
    ready: Ready | None = None
    """How sparkctl can tell that a `command` is ready. Give exactly one sign."""
    openai: bool = False
    """Says that a `command` serves the OpenAI API, so that it is ready only when a real completion comes back."""
    vision: bool = False
    """The model takes images, so `sparkctl test` shows it one."""
    memory: Memory = Memory()
    """The memory that it needs on each node, and the memory that it leaves free."""
    requires: Requires = Requires()
    """What the nodes must have before it is launched."""
    expect: Expect = Expect()
    """What the workload must show to become known-good. If it misses, it is `degraded`, and keeps running."""
    timeouts: Timeouts = Timeouts()
    """How long each phase may take."""
    launch_attempts: Annotated[int, Field(ge=1, le=10)] = 3
    """How many times each `up` or recovery tries to launch it. Only a race or a cause that sparkctl can cure is
    tried again.
    """
    recovery: Recovery = Recovery()
    """How often sparkctl may relaunch it by itself."""
    api: Api | None = None
    """How the gateway names this workload, and changes its requests."""
    unit: Word | None = None
    """For `external`: its systemd unit."""
    user_unit: Word | None = None
    """For `external`: its systemd user unit."""
    container: Word | None = None
    """For `external`: its Docker container."""
    control: bool = False
    """For `external`: sparkctl may stop the service to make room, and starts it again afterwards. Without this, a
    launch that needs the room is refused.
    """

    def for_rank(self, rank: int) -> "Workload":
        """Return this workload with `head` or `workers` laid over it."""
        role = self.workers if rank else self.head
        if role is None:
            return self
        changes = {
            name: value for name, value in role if name in ("build", "command", "args") and value is not None
        }
        return self.model_copy(update={**changes, "env": self.env | role.env})
