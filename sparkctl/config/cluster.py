"""`cluster.yaml`: the nodes, and what holds for all of them."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sparkctl.config.gateway import Gateway
from sparkctl.config.monitoring import Metrics, Notify
from sparkctl.config.values import (
    ControllerFile,
    Name,
    SettingError,
    Settings,
    Size,
    Version,
    Word,
    Words,
)

MOST_NODES = 16
LOCAL = "local"


class Guard(Settings):
    warn: Size | None = None
    act: Size | None = None
    watch: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_watching(cls, value: Any) -> Any:
        if isinstance(value, str) and value.lower() != "watch":
            raise ValueError(f'expected `watch`, or sizes such as {{warn: 8GiB, act: 3GiB}}, not "{value}"')
        return {"watch": True} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.warn is not None and self.act is not None and self.warn < self.act:
            raise SettingError(("warn",), "must not be below `act`")
        return self


class Node(Settings):
    name: Name
    ssh: Word | None = None
    clock_cap_mhz: Annotated[int, Field(ge=200, le=4000)] | None = None
    hcas: Words = ()
    guard: Guard | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_by_host(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"name": host_of(value), "ssh": value}
        if isinstance(value, dict) and "name" not in value and isinstance(value.get("ssh"), str):
            return {"name": host_of(value["ssh"]), **value}
        return value

    @model_validator(mode="after")
    def _is_a_destination(self) -> Self:
        if re.search(r"^-|\s", self.destination):
            raise SettingError(
                ("ssh",), "expected an alias, user@host or ssh://user@host:port, without options"
            )
        return self

    @property
    def destination(self) -> str:
        return LOCAL if (self.ssh or "").lower() == LOCAL else self.ssh or self.name


def host_of(destination: str) -> str:
    host = destination.removeprefix("ssh://").rpartition("@")[2]
    return re.sub(r":\d+/?$", "", host) if destination.startswith("ssh://") else host


class Cluster(Settings):
    version: Version = 1
    nodes: Annotated[tuple[Node, ...], Field(min_length=1, max_length=MOST_NODES)]
    ssh_config: ControllerFile | None = None
    base: Name | None = None
    kernel_min_free: Size | None = None
    guard: Guard | None = None
    gateway: Gateway | None = None
    metrics: Metrics | None = None
    notify: Notify = ()

    @model_validator(mode="after")
    def _each_node_once(self) -> Self:
        for position, node in enumerate(self.nodes):
            for earlier in self.nodes[:position]:
                if node.name == earlier.name:
                    raise SettingError(("nodes", position), f'"{node.name}" is listed twice')
                if node.destination == earlier.destination:
                    raise SettingError(("nodes", position), f"is the same machine as {earlier.name}")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes)
