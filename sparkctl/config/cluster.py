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
from sparkctl.errors import no_such_node

MAX_NODES = 16
LOCAL = "local"


class Guard(Settings):
    warn: Size | None = None
    """The guard records a warning when a node's available memory falls below this. The default is 1 GiB above
    `act`.
    """
    act: Size | None = None
    """The guard makes room when available memory falls below this, and takes burst work first. The default is 3
    GiB, or `warn` if that is lower. If `act` is 3 GiB or less, a model whose memory holds steady is stopped only
    below five twelfths of it.
    """
    watch: bool | None = None
    """The guard only reports, and never stops anything. `guard: watch` is short for this."""

    @model_validator(mode="before")
    @classmethod
    def _only_watching(cls, value: Any) -> Any:
        if isinstance(value, str) and value.lower() != "watch":
            raise ValueError(f'expected `watch`, or sizes such as {{warn: 8GiB, act: 3GiB}}, not "{value}"')
        return {"watch": True} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.warn is not None and self.act is not None and self.warn < self.act:
            raise SettingError(("warn",), "must not be below `act`, since the guard warns before it acts")
        return self


class Node(Settings):
    """One Spark. An entry such as `- spark-a` is short for one that has only `ssh`."""

    name: Name
    """The name that sparkctl uses for the node. The default is the host in `ssh`."""
    ssh: Word | None = None
    """Whatever `ssh` takes: an alias, `user@host` or `ssh://user@host:port`. `local` is the Spark that the daemon
    runs on. The default is the node's name.
    """
    clock_cap_mhz: Annotated[int, Field(ge=200, le=4000)] | None = None
    """A cap that you want on the GPU's clock. sparkctl applies it after each boot, and does not take it for a
    fault.
    """
    hcas: Words = ()
    """The only RoCE devices to use. By default, every rail that reaches the workload's other nodes is used."""
    guard: Guard | None = None
    """The memory guard's limits on this node. They win over the cluster's."""
    power: NodePlug | None = None
    """The smart plug that powers the node. Without one, sparkctl never cuts its power."""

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
    """An SSH configuration file, as for `ssh -F`. The default is your usual one."""
    base: Name | None = None
    """A profile whose workloads run beside every other profile."""
    kernel_min_free: Size | None = None
    """The kernel's `vm.min_free_kbytes`, which sparkctl sets again after each boot. By default it is left alone."""
    guard: Guard | None = None
    """The memory guard's limits, as amounts of available memory."""
    gateway: Gateway | None = None
    """One address for whichever model is active. There is no gateway unless this is set; `{}` gives the defaults."""
    metrics: Metrics | None = None
    """Prometheus metrics from the daemon. There are none unless this is set; `{}` gives the defaults."""
    web: Web | None = None
    """The web page, and the API over TCP. There is neither unless this is set; `{}` gives the defaults."""
    notify: Notify = ()
    """Apprise URLs that get a message about each recovery, failure, rollback, guard action and stuck clock."""
    power: Power = Power()
    """When sparkctl may cut a node's power by itself. The node's plug must have passed `sparkctl power test`."""
    witness: Witness | None = None
    """A node that watches the daemon's own Spark, and cycles its plug if it freezes."""
    heartbeat: Heartbeat | None = None
    """A URL that the daemon requests each minute, so that an outside service can alert you when the requests stop."""

    @model_validator(mode="after")
    def _each_node_once(self) -> Self:
        for position, node in enumerate(self.nodes):
            for earlier in self.nodes[:position]:
                if node.name == earlier.name:
                    raise SettingError(("nodes", position), f'"{node.name}" is listed twice')
                if node.destination == earlier.destination:
                    raise SettingError(
                        ("nodes", position),
                        f"this is the same machine as {earlier.name}; list each Spark once",
                    )
                if node.power and earlier.power and node.power.place == earlier.power.place:
                    message = f"is the plug of {earlier.name} too; each node needs an outlet of its own"
                    raise SettingError(("nodes", position, "power"), message)
        if self.witness and (name := self.witness.node) not in self.names:
            raise SettingError(("witness",), no_such_node(name, self.names))
        return self

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes)
