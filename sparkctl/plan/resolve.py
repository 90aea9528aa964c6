"""Places a profile's workloads on the cluster, and refuses what could never work there."""

import ipaddress
import itertools
import re
from collections.abc import Sequence
from typing import Any

from sparkctl.config import placeholders
from sparkctl.config.cluster import Cluster, Node
from sparkctl.config.files import LoadedProfile
from sparkctl.config.profile import JOB
from sparkctl.config.values import SettingError
from sparkctl.config.workload import ALL_NODES, SERVICE_KINDS, Workload
from sparkctl.engines import ENGINES
from sparkctl.engines.flags import find
from sparkctl.errors import suggest
from sparkctl.plan.job import as_workload
from sparkctl.plan.release import Placed, Release

FOR_A_SERVICE = {
    "engine",
    "nodes",
    "class_",
    "memory",
    "timeouts",
    "port",
    "host",
    "api",
    "control",
    *SERVICE_KINDS,
}
GID_VARIABLES = ("NCCL_IB_GID_INDEX", "B12X_ROCE_GID_INDEX")


def resolve(
    loaded: LoadedProfile,
    cluster: Cluster,
    base: LoadedProfile | None = None,
    *,
    command: Sequence[str] = (),
    trial: bool = False,
) -> Release:
    """With a `command`, the profile's job is placed too."""
    profile = loaded.settings
    placed: list[Placed] = []
    for source in filter(None, [loaded, base if base and base.name != loaded.name else None]):
        for name, workload in source.settings.workloads.items():
            # A profile that extends `base`, or has a workload of the same name, has its own version of it.
            if all(name != earlier.name for earlier in placed):
                placed.append(
                    _place(source, ("workloads", name), workload, cluster, placed, source is not loaded)
                )
    job = None
    if command:
        if profile.job is None:
            raise loaded.error((), f"{loaded.name} has no `job` section, such as `job: {{nodes: all}}`")
        job = _place(loaded, (JOB,), as_workload(profile.job, command, list(profile.vars)), cluster, placed)
    return Release(
        profile=loaded.name,
        workloads=tuple(placed),
        job=job,
        trial=trial,
        known_good_after=profile.known_good_after,
        guard=profile.guard,
    )


def _place(
    source: LoadedProfile,
    path: tuple[str, ...],
    workload: Workload,
    cluster: Cluster,
    earlier: Sequence[Placed],
    in_base: bool = False,
) -> Placed:
    variables = source.settings.vars_of(workload)
    try:
        settings, nodes = _following_args(workload, variables), _nodes(workload, cluster)
        new = Placed(name=path[-1], settings=settings, nodes=nodes, vars=variables, in_base=in_base)
        _check(new)
        for other in earlier:
            _check_sharing(new, other)
    except SettingError as error:
        raise source.error((*path, *error.path), str(error)) from None
    return new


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
    if not engine.default_program or workload.command is not None:
        return workload
    first = workload.args[0] if workload.args else None
    if engine.model_is_positional and isinstance(first, str) and not first.startswith("-"):
        if model := placeholders.fill_early(first, variables):
            changes["model"] = model
        changes["args"] = workload.args[1:]
    args = workload.for_rank(0).args
    for key, names in (("host", engine.host_flags), ("port", ["--port"]), ("model", engine.model_flags)):
        if value := placeholders.fill_early(find(args, *names) or "", variables):
            changes[key] = value
    if engine.has_no_key and find(args, *engine.host_flags) == "":
        changes["host"] = "0.0.0.0"
    if isinstance(address := workload.env.get(engine.address_variable or ""), str):
        raise SettingError(("env", engine.address_variable or ""), f'write "{address}" as `host` and `port`')
    if port := changes.get("port"):
        if not port.isdecimal() or not 0 < int(port) < 65536:
            raise SettingError(("args",), f'--port takes a number from 1 to 65535, not "{port}"')
        changes["port"] = int(port)
    return workload.model_copy(update=changes)


def _check(placed: Placed) -> None:
    settings, engine = placed.settings, placed.engine
    named = [kind for kind in SERVICE_KINDS if getattr(settings, kind)]
    if engine.name == "external":
        if len(named) != 1:
            raise SettingError(
                (), "an external service has exactly one of `unit`, `user_unit` and `container`"
            )
        for key in sorted(settings.model_fields_set - FOR_A_SERVICE):
            raise SettingError((key,), "means nothing for a service that sparkctl does not launch")
        return
    for key in (*named, *(["control"] if settings.control else [])):
        raise SettingError((key,), "is only for `engine: external`")
    if settings.api_key_file and engine.has_no_key:
        raise SettingError(("api_key_file",), f"{engine.name} has no keys; keep it on loopback")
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
    if new.name == earlier.name:
        raise SettingError((), f'a workload is called "{JOB}" too; give that one another name')
    own = [placed for placed in (new, earlier) if not placed.in_base]
    if len(own) == 1 and own[0].settings.exclusive:
        return  # it displaces `base`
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
