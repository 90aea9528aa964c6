"""A workload's settings."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator

from sparkctl.config.arguments import Args, Argv, Command, Env
from sparkctl.config.build import Build
from sparkctl.config.cluster import MOST_NODES
from sparkctl.config.expect import Expect
from sparkctl.config.gateway import Api
from sparkctl.config.values import (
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
)

ENGINES = ("flare", "vllm", "sglang", "llama.cpp", "ollama", "comfyui", "command", "external")
CLASSES = ("always-on", "primary", "burst")
"""In the order in which they start."""
ALL_NODES = "all"


class Memory(Settings):
    reserve: Size | None = None
    needs: Size | None = None


class Requires(Settings):
    driver: Comparison | None = None


class Timeouts(Settings):
    start: Time = 45 * 60.0
    """A first start with kernel tuning has taken 36 minutes."""
    stall: Time = 5 * 60.0
    drain: Time = 15 * 60.0
    """One answer at high effort can take this long."""
    stop: Time = 30.0
    memory: Time = 5 * 60.0
    """Memory has come back more than three minutes after a clean exit."""


class Recovery(Settings):
    limit: Annotated[int, Field(ge=0)] = 3
    window: Time = 3600.0


class Ready(Settings):
    http: Word | None = None
    port: bool = False
    log: Word | None = None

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
    entrypoint: Words = ()
    user: Word | None = None
    args: Argv = ()

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        for position, mount in enumerate(self.mounts):
            if not re.fullmatch(r"[^:]+(:~?/[^:]*(:[\w,]+)?)?", mount):
                raise SettingError(("mounts", position), f'expected SOURCE:/TARGET[:ro], not "{mount}"')
        for position, word in enumerate(self.args):
            if word.partition("=")[0] in (
                "--rm",
                "--restart",
                "--name",
                "--entrypoint",
                "-t",
                "-it",
                "--tty",
            ):
                message = f"{word} would hide the rank's log or exit from sparkctl; leave it out"
                raise SettingError(("args", position), message)
        return self


class Role(Settings):
    """What differs for rank 0, or for the others."""

    build: Build | None = None
    command: Command | None = None
    args: Args | None = None
    env: Env = Field(default_factory=dict)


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
    if not str(value).isdecimal() or not 1 <= int(value) <= MOST_NODES:
        raise ValueError(f"expected a count from 1 to {MOST_NODES}, not {value}")
    return int(value)


Placement = Annotated[Any, PlainValidator(_placement)]
SERVICE_KINDS = ("unit", "user_unit", "container")


class Workload(Settings):
    engine: Annotated[str, one_of(ENGINES, comfy="comfyui")]
    nodes: Placement = 1
    class_: Annotated[str, one_of(CLASSES), Field(alias="class")] = "primary"
    exclusive: bool = False
    group: bool | None = None
    backend: Annotated[str, one_of(["mp", "ray"])] | None = None
    build: Build = Build()
    model: Word | None = None
    host: Word | None = None
    port: Port | None = None
    rendezvous_port: Port | None = None
    cwd: Word | None = None
    command: Command | None = None
    args: Args = ()
    env: Env = Field(default_factory=dict)
    head: Role | None = None
    workers: Workers | None = None
    docker: Docker = Docker()
    api_key_file: ControllerFile | None = None
    ready: Ready | None = None
    openai: bool = False
    vision: bool = False
    memory: Memory = Memory()
    requires: Requires = Requires()
    expect: Expect = Expect()
    timeouts: Timeouts = Timeouts()
    launch_attempts: Annotated[int, Field(ge=1, le=10)] = 3
    recovery: Recovery = Recovery()
    api: Api | None = None
    unit: Word | None = None
    user_unit: Word | None = None
    container: Word | None = None
    control: bool = False

    def for_rank(self, rank: int) -> "Workload":
        """With `head` or `workers` laid over the rest."""
        role = self.workers if rank else self.head
        if role is None:
            return self
        changes = {
            name: value for name in ("build", "command", "args") if (value := getattr(role, name)) is not None
        }
        return self.model_copy(update={**changes, "env": self.env | role.env})
