"""Places a profile's workloads on the cluster, with `base` and its job."""

from collections.abc import Sequence
from typing import Any

from sparkctl.config import placeholders
from sparkctl.config.cluster import Cluster, Node
from sparkctl.config.files import LoadedProfile
from sparkctl.config.profile import JOB
from sparkctl.config.values import SettingError
from sparkctl.config.workload import ALL_NODES, Workload
from sparkctl.engines import ENGINES
from sparkctl.engines.flags import find
from sparkctl.errors import no_such_node
from sparkctl.plan.job import as_workload
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.plan.rules import check_sharing, check_workload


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
    placed: list[PlacedWorkload] = []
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
            raise loaded.error(
                (),
                f"{loaded.name} has no `job` section, so it cannot run a command; "
                "add one, such as `job: {nodes: all}`",
            )
        job = _place(loaded, (JOB,), as_workload(profile.job, command, list(profile.vars)), cluster, placed)
    return Release(
        profile=loaded.name,
        workloads=tuple(placed),
        job=job,
        trial=trial,
        known_good_after=profile.known_good_after,
        guard=profile.guard,
        fallback=profile.fallback,
    )


def _place(
    source: LoadedProfile,
    path: tuple[str, ...],
    workload: Workload,
    cluster: Cluster,
    earlier: Sequence[PlacedWorkload],
    in_base: bool = False,
) -> PlacedWorkload:
    variables = source.settings.vars_of(workload)
    try:
        settings, nodes = _with_time_to_stop(_following_args(workload, variables)), _nodes(workload, cluster)
        new = PlacedWorkload(name=path[-1], settings=settings, nodes=nodes, vars=variables, in_base=in_base)
        check_workload(new)
        for other in earlier:
            check_sharing(new, other)
    except SettingError as error:
        raise source.error((*path, *error.path), str(error)) from None
    return new


def _nodes(workload: Workload, cluster: Cluster) -> tuple[Node, ...]:
    # A plug is no part of a release.
    wanted, nodes = workload.nodes, tuple(node.model_copy(update={"power": None}) for node in cluster.nodes)
    if wanted == ALL_NODES:
        return nodes
    if isinstance(wanted, int):
        if wanted > len(cluster.nodes):
            have = f"{len(cluster.nodes)} ({', '.join(cluster.names)})"
            raise SettingError(("nodes",), f"needs {wanted} nodes, and the cluster has {have}")
        return nodes[:wanted]
    for position, name in enumerate(wanted):
        if name not in cluster.names:
            raise SettingError(("nodes", position), no_such_node(name, cluster.names))
        if name in wanted[:position]:
            raise SettingError(("nodes", position), f'"{name}" is listed twice')
    return tuple(nodes[cluster.names.index(name)] for name in wanted)


def _with_time_to_stop(workload: Workload) -> Workload:
    usual = ENGINES[workload.engine].stop_timeout
    if usual is None or "stop" in workload.timeouts.model_fields_set:
        return workload
    return workload.model_copy(update={"timeouts": workload.timeouts.model_copy(update={"stop": usual})})


def _following_args(workload: Workload, variables: dict[str, str]) -> Workload:
    """A port, host or model that is given in `args` is the one to check and to probe."""
    engine, changes = ENGINES[workload.engine], dict[str, Any]()
    if not engine.default_program or workload.command is not None:
        return workload
    first = workload.args[0] if workload.args else None
    if engine.model_is_positional and isinstance(first, str) and not first.startswith("-"):
        model = workload.model if first == "${model}" else placeholders.fill_early(first, variables)
        if model is None or (workload.model not in (None, model) and "/" not in model):
            raise SettingError(
                ("args", 0),
                f'"{first}" is neither a flag nor a model; `args` takes only the engine\'s own '
                "arguments, and the program goes in `build.binary`",
            )
        changes["model"] = model
        changes["args"] = workload.args[1:]
    args = workload.for_rank(0).args
    for key, names in (
        ("host", engine.host_flags),
        ("port", engine.port_flags),
        ("model", engine.model_flags),
    ):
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
