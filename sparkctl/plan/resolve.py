"""Places a profile's workloads on the cluster, and refuses what could never work there."""

import ipaddress
import itertools
import re
from typing import Any

from sparkctl.config import placeholders
from sparkctl.config.cluster import Cluster, Node
from sparkctl.config.files import LoadedProfile
from sparkctl.config.values import SettingError
from sparkctl.config.workload import ALL_NODES, Workload
from sparkctl.engines import ENGINES
from sparkctl.engines.flags import find
from sparkctl.errors import suggest
from sparkctl.plan.release import Placed, Release

GID_VARIABLES = ("NCCL_IB_GID_INDEX", "B12X_ROCE_GID_INDEX")


def resolve(loaded: LoadedProfile, cluster: Cluster, *, trial: bool = False) -> Release:
    profile = loaded.settings
    placed: list[Placed] = []
    for name, workload in profile.workloads.items():
        variables = profile.vars_of(workload)
        try:
            settings = _following_args(workload, variables)
            new = Placed(name=name, settings=settings, nodes=_nodes(workload, cluster), vars=variables)
            _check(new)
            for earlier in placed:
                _check_sharing(new, earlier)
        except SettingError as error:
            raise loaded.error(("workloads", name, *error.path), str(error)) from None
        placed.append(new)
    return Release(
        profile=loaded.name,
        workloads=tuple(placed),
        trial=trial,
        known_good_after=profile.known_good_after,
        guard=profile.guard,
    )


def _nodes(workload: Workload, cluster: Cluster) -> tuple[Node, ...]:
    wanted = workload.nodes
    if wanted == ALL_NODES:
        return cluster.nodes
    if isinstance(wanted, int):
        if wanted > len(cluster.nodes):
            have = f"{len(cluster.nodes)} ({', '.join(cluster.names)})"
            raise SettingError(("nodes",), f"needs {wanted} nodes, and the cluster has {have}")
        return cluster.nodes[:wanted]
    for position, name in enumerate(wanted):
        if name not in cluster.names:
            raise SettingError(("nodes", position), f'no node "{name}"; {suggest(name, cluster.names)}')
        if name in wanted[:position]:
            raise SettingError(("nodes", position), f'"{name}" is listed twice')
    return tuple(cluster.nodes[cluster.names.index(name)] for name in wanted)


def _following_args(workload: Workload, variables: dict[str, str]) -> Workload:
    """A port, host or model that is given in `args` is the one to check and to probe."""
    engine, changes = ENGINES[workload.engine], dict[str, Any]()
    if not engine.serves_model or workload.command is not None:
        return workload
    first = workload.args[0] if workload.args else None
    if engine.model_is_positional and isinstance(first, str) and not first.startswith("-"):
        if model := placeholders.fill_early(first, variables):
            changes["model"] = model
        changes["args"] = workload.args[1:]
    args = workload.for_rank(0).args
    for key, names in (("host", ["--host"]), ("port", ["--port"]), ("model", engine.model_flags)):
        if value := placeholders.fill_early(find(args, *names) or "", variables):
            changes[key] = value
    if port := changes.get("port"):
        if not port.isdecimal() or not 0 < int(port) < 65536:
            raise SettingError(("args",), f'--port takes a number from 1 to 65535, not "{port}"')
        changes["port"] = int(port)
    return workload.model_copy(update=changes)


def _check(placed: Placed) -> None:
    settings, engine = placed.settings, placed.engine
    for rank in range(len(placed.nodes)):
        _check_rank(placed, placed.of_rank(rank))
    if settings.backend and engine.name != "vllm":
        raise SettingError(("backend",), "is only for vllm")
    probes_port = settings.openai or (settings.ready and not settings.ready.log)
    if probes_port and not placed.port:
        raise SettingError(("openai" if settings.openai else "ready",), "needs `port`")
    if settings.workers and settings.workers.ready and settings.workers.ready.http:
        raise SettingError(("workers", "ready"), "takes {port: true}, for `rendezvous_port`, or {log: REGEX}")
    if placed.port == placed.rendezvous_port and len(placed.groups[0].ranks) > 1:
        raise SettingError(("port",), f"{placed.port} is also the port on which the ranks meet")
    if settings.host and settings.host != "localhost":
        try:
            ipaddress.ip_address(settings.host)
        except ValueError:
            raise SettingError(("host",), f'expected an IP address to bind, not "{settings.host}"') from None


def _check_rank(placed: Placed, settings: Workload) -> None:
    if settings.command is None:
        if placed.engine.serves_model and not settings.model:
            raise SettingError((), "`model` is missing")
        if not placed.engine.default_program and not (settings.build.binary or settings.build.image):
            raise SettingError((), "`command` is missing")
    for name in GID_VARIABLES:
        value = settings.env.get(name, "-1")
        if isinstance(value, str) and not re.fullmatch(r"-1|\d+|\$\{.*\}", value):
            raise SettingError(
                ("env", name), f'expected an index or -1, not "{value}"; best left to sparkctl'
            )


def _check_sharing(new: Placed, earlier: Placed) -> None:
    for (rank, node), (other_rank, other_node) in itertools.product(
        enumerate(new.node_names), enumerate(earlier.node_names)
    ):
        if node != other_node:
            continue
        if new.settings.exclusive or earlier.settings.exclusive:
            owner = new.name if new.settings.exclusive else earlier.name
            raise SettingError(("nodes",), f"shares {node} with {earlier.name}, and {owner} is exclusive")
        for port in set(new.ports_of(rank)) & set(earlier.ports_of(other_rank)):
            key = "port" if port == new.port else "rendezvous_port"
            raise SettingError(
                (key,), f"{earlier.name} already uses port {port} on {node}; set another `{key}`"
            )
