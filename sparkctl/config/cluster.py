"""`cluster.yaml`: the nodes, and what holds for all of them."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sparkctl.config.destination import with_name
from sparkctl.config.gateway import Gateway
from sparkctl.config.monitoring import Metrics, Notify
from sparkctl.config.power import Heartbeat, NodePlug, Power, Witness
from sparkctl.config.values import ControllerFile, Name, SettingError, Settings, Size, Version, Word, Words
from sparkctl.config.web import Web
from sparkctl.errors import suggest

MAX_NODES = 16
LOCAL = "local"


class Guard(Settings):
    warn: Size | None = None
    """Record a warning when a node's available memory falls below this. Absent, 1 GiB above `act`."""
    act: Size | None = None
    """Make room when it falls below this, burst work first. Absent, 3 GiB, or `warn` if that is lower. Up to
    3 GiB, a model that holds steady is stopped only below five twelfths of it."""
    watch: bool | None = None
    """Only report, and never stop anything. `guard: watch` is short for this."""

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
    """One Spark. Its `ssh` alone, as in `- spark-a`, is short for all of this."""

    name: Name
    """What sparkctl calls it. Absent, the host in `ssh`."""
    ssh: Word | None = None
    """Whatever `ssh` takes: an alias, `user@host` or `ssh://user@host:port`. `local` is the Spark that the
    daemon runs on. Absent, the name."""
    clock_cap_mhz: Annotated[int, Field(ge=200, le=4000)] | None = None
    """A deliberate cap on the GPU's clock. It is applied after each boot, and not taken for a fault."""
    hcas: Words = ()
    """The only RoCE devices to use. Absent, every rail that reaches the workload's other nodes."""
    guard: Guard | None = None
    """The memory guard's lines on this node. They win over the cluster's."""
    power: NodePlug | None = None
    """The smart plug that feeds it. Absent, its power is never cut."""

    @model_validator(mode="before")
    @classmethod
    def _named_by_host(cls, value: Any) -> Any:
        return with_name(value)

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


class Cluster(Settings):
    """The nodes, and what holds for all of them."""

    version: Version = 1
    """The version of this file's format."""
    nodes: Annotated[tuple[Node, ...], Field(min_length=1, max_length=MAX_NODES)]
    """The Sparks, from 1 to 16, in rank order."""
    ssh_config: ControllerFile | None = None
    """As `ssh -F`. Absent, your own."""
    base: Name | None = None
    """A profile whose workloads run beside every other."""
    kernel_min_free: Size | None = None
    """`vm.min_free_kbytes`, applied again after each boot. Absent, it is left alone."""
    guard: Guard | None = None
    """The memory guard's lines, in available memory."""
    gateway: Gateway | None = None
    """One address for whichever model is active. Absent, there is no gateway; `{}` gives the defaults."""
    metrics: Metrics | None = None
    """Prometheus metrics from the daemon. Absent, there are none; `{}` gives the defaults."""
    web: Web | None = None
    """The web page, and the API over TCP. Absent, there is neither; `{}` gives the defaults."""
    notify: Notify = ()
    """Apprise URLs, which hear of each recovery, failure, rollback, guard action and stuck clock."""
    power: Power = Power()
    """When a node that has a proven plug is cut with nobody there."""
    witness: Witness | None = None
    """A node that watches the daemon's own Spark, and cycles its plug if it freezes."""
    heartbeat: Heartbeat | None = None
    """A URL that is requested each minute, so that a service outside can raise the alarm on silence."""

    @model_validator(mode="after")
    def _each_node_once(self) -> Self:
        for position, node in enumerate(self.nodes):
            for earlier in self.nodes[:position]:
                if node.name == earlier.name:
                    raise SettingError(("nodes", position), f'"{node.name}" is listed twice')
                if node.destination == earlier.destination:
                    raise SettingError(("nodes", position), f"is the same machine as {earlier.name}")
                if node.power and earlier.power and node.power.place == earlier.power.place:
                    message = f"is the plug of {earlier.name} too; each node needs an outlet of its own"
                    raise SettingError(("nodes", position, "power"), message)
        if self.witness and (name := self.witness.node) not in self.names:
            raise SettingError(("witness",), f'no node "{name}"; {suggest(name, self.names)}')
        return self

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes)
