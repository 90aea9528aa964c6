"""Builds the gateway's table of routes from what is wanted and what runs."""

import collections
import dataclasses
import time
from collections.abc import Iterator, Sequence

from sparkctl.address import is_loopback
from sparkctl.cluster.activity import CurrentOperation
from sparkctl.cluster.context import Context
from sparkctl.cluster.offers import offers
from sparkctl.cluster.start_times import like_start
from sparkctl.config.cluster import LOCAL
from sparkctl.config.gateway import Api, Effort, Gateway
from sparkctl.gateway.names import shown_names
from sparkctl.gateway.table import HELD, UNAVAILABLE, Backend, Route, Rules, Table
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.policy.health import fault_of
from sparkctl.policy.hold import default_hold
from sparkctl.policy.routes import CHAT, COMPLETIONS, EMBEDDINGS
from sparkctl.store.records import (
    FALLBACK,
    PROFILE,
    DesiredState,
    Launch,
    LayerKind,
    Operation,
    OperationKind,
    OperationPhase,
    Origin,
)
from sparkctl.units import show_time
from sparkctl.wire import SECRET

FORMER_NAMES = 200
VERBS = {
    OperationKind.ROLLBACK: "going back to",
    OperationKind.RETURN: "going back to",
    OperationKind.BACK: "going back to",
    OperationKind.FALLBACK: "falling back to",
    OperationKind.RESTART: "restarting",
}


def build_table(context: Context, settings: Gateway, before: Table | None) -> Table:
    store, wanted = context.store, context.goals.wanted
    switches = [one.stored for one in context.activity.operations if _is_a_switch(one)]
    lease = wanted.layers[PROFILE].lease if PROFILE in wanted.layers else None
    serving = store.serving()
    groups = [group for group in wanted.groups if _has_an_api(group.workload)]
    routes = tuple(_route(context, group, serving, before) for group in groups)
    staying = (group for group in groups if not ((own := wanted.layer(group).lease) and own.on_demand))
    primaries = (group.workload.name for group in staying if group.workload.settings.class_ == "primary")
    known = [*before.former, *_names(before.routes)] if before else []
    until = store.clock.to_wall(lease.ends) if lease and lease.ends else None
    back_to = lease.back_to if lease else None
    own_start = max((_start_seconds(context, layer) for layer in wanted.layers.values()), default=0.0)
    return_takes = _start_seconds(context, back_to)
    return Table(
        listen=settings.listen,
        hold=default_hold(max(own_start, return_takes)) if settings.hold is None else settings.hold,
        idle=settings.idle,
        key_file=settings.api_key_file,
        aliases=settings.aliases,
        primary=next(primaries, None),
        routes=routes,
        serving=tuple(launch.id for launch in serving),
        former=tuple(name for name in dict.fromkeys(known) if name not in _names(routes))[-FORMER_NAMES:],
        reason=_what_is_going_on(context, next(iter(switches), None), until),
        returning=tuple(_listed(context.goals.groups(back_to))),
        switching=bool(switches),
        until=None if store.paused else until,
        ssh_config=context.config.current.ssh_config,
        agent_socket=context.nodes.access.agent_socket,
        return_takes=return_takes,
        offers=tuple(offers(context, settings, _has_an_api)),
    )


def short_holds(context: Context, starting: Sequence[Group]) -> Iterator[tuple[str, str]]:
    """Yield each model whose last start outlasted the owner's `gateway.hold`, with a warning. 0 asks for no hold."""
    gateway = context.config.current.gateway
    if gateway is None or not gateway.hold:
        return
    for placed in {one.workload.name: one.workload for one in starting if _has_an_api(one.workload)}.values():
        if (like := like_start(context.store, placed)) and like.seconds > gateway.hold:
            warning = (
                f"its last start took {show_time(like.seconds)}, but the gateway holds a request for only "
                f"{show_time(gateway.hold)}, so clients may get a 503; remove `gateway.hold` from cluster.yaml "
                "to hold them for a whole start"
            )
            yield placed.name, warning


def _is_a_switch(run: CurrentOperation) -> bool:
    return bool(run.busy_workloads) and run.stored.kind is not OperationKind.DOWN


def _stands_in_for(context: Context, group: Group) -> tuple[str, ...]:
    """Give a fallback's first model the names of the models that it replaces, so that their clients are served."""
    wanted = context.goals.wanted
    own = [one.workload for one in wanted.groups_of(FALLBACK) if _has_an_api(one.workload)]
    if not own or own[0].name != group.workload.name:
        return ()
    replaced = [one.workload for one in wanted.replaced if _has_an_api(one.workload)]
    names = (name for one in replaced for name in (one.name, *(one.settings.api or Api()).aliases))
    return tuple(name for name in names if name != group.workload.name)


def _start_seconds(context: Context, goal: DesiredState | None) -> float:
    """Return how long the release's models take to start. Those that share a node start one after another."""
    measured = context.store.releases.entry(goal.release).measured if goal else {}
    on_node: dict[str, float] = collections.defaultdict(float)
    for group in (group for group in context.goals.groups(goal) if _has_an_api(group.workload)):
        if group.name in measured:
            seconds = measured[group.name].start_seconds
        else:
            seconds = like.seconds if (like := like_start(context.store, group.workload)) else 0.0
        for node in group.nodes:
            on_node[node] += seconds
    return max(on_node.values(), default=0.0)


def _has_an_api(placed: PlacedWorkload) -> bool:
    settings, engine = placed.settings, placed.engine
    speaks = engine.serves_model or engine.name == "ollama" or settings.openai or settings.api is not None
    return speaks and placed.port is not None


def _names(routes: Sequence[Route]) -> list[str]:
    return [name for route in routes for name in (route.workload, *route.aliases)]


def _listed(groups: Sequence[Group]) -> list[str]:
    served = (group.workload for group in groups if _has_an_api(group.workload))
    return [name for one in served for name in shown_names(one.name, (one.settings.api or Api()).aliases)]


def _route(context: Context, group: Group, serving: Sequence[Launch], before: Table | None) -> Route:
    placed, api = group.workload, group.workload.settings.api or Api()
    effort = api.effort or Effort()
    sampling = api.sampling.model_dump(exclude_none=True) if api.sampling else {}
    rules = Rules(effort.default, effort.map, api.drop_strict, sampling, api.both_reasoning_names)
    own = [launch for launch in serving if launch.group == group.name]
    route = Route(
        placed.name,
        group.name,
        tuple(dict.fromkeys([*api.aliases, *_stands_in_for(context, group)])),
        model=placed.settings.model,
        rules=rules,
        has_others=placed.engine.name == "ollama",
        capabilities=_capabilities(placed, own[0].route if own else None),
    )
    run = context.activity.operation_on(placed.name)
    switch = run.stored if run and _is_a_switch(run) else None
    replaced = switch.options.replace if switch else ()
    wanted = (one for one in own if one.identity == group.identity and one.id not in replaced)
    launch = next((one for one in wanted if not context.activity.is_stopping(one.id)), None)
    fault = launch and _fault(context, launch)
    if launch and not fault:
        return dataclasses.replace(route, target=_target(context, group, launch, before))
    if switch:
        return dataclasses.replace(route, state=HELD, reason=_what_is_going_on(context, switch, None))
    halted = context.store.budget(group.name).halted
    is_left_down = halted or (context.store.paused and not context.activity.is_recovering(group.name))
    reason = halted or context.activity.why_not_serving(group.name) or fault or "it is being recovered"
    return dataclasses.replace(route, state=UNAVAILABLE if is_left_down else HELD, reason=reason)


def _capabilities(placed: PlacedWorkload, path: str | None) -> tuple[str, ...]:
    """Say what a model can do. Any chat model is offered tools, since nothing says which can call them."""
    if path in (None, CHAT):
        return ("completion", "tools", *(["vision"] if placed.settings.vision else []))
    return ("completion",) if path == COMPLETIONS else ("embedding",) if path == EMBEDDINGS else ()


def _fault(context: Context, launch: Launch) -> str | None:
    """Look for a dead rank, since a head without its worker still takes requests. A silent node is no fault."""
    seen = context.nodes.ranks_seen(context.nodes.states)
    return fault_of(launch, seen, context.activity.why_hung(launch.id))


def _target(context: Context, group: Group, launch: Launch, before: Table | None) -> Backend | None:
    if (probe := launch.probe) is None:
        return None
    placed, rank = group.workload, group.ranks[0]
    node, host = placed.nodes[rank], placed.settings.host
    on_loopback = is_loopback(host) if host else placed.engine.has_no_key
    hops = context.nodes[node.name].route if node.name in context.nodes else ()
    is_behind = len(hops) > 1 or any(hop.target.proxy_command for hop in hops)
    # The way to a node is known only after a login, which a new daemon has yet to make.
    earlier = (route.target for route in (before.routes if before else ()) if route.target)
    was_behind = any(target.ssh and target.generation == launch.id for target in earlier)
    ssh = node.destination if node.destination != LOCAL and (on_loopback or is_behind or was_behind) else None
    if probe.key and probe.key.startswith(SECRET):
        file = placed.secret_files(rank).get(probe.key.removeprefix(SECRET))
        return Backend(launch.id, probe.address, probe.port, ssh, key_file=file)
    return Backend(launch.id, probe.address, probe.port, ssh, key=probe.key)


def _what_is_going_on(context: Context, operation: Operation | None, until: float | None) -> str:
    wanted = context.goals.wanted
    if operation:
        keys = [key for key in (*operation.own, FALLBACK, PROFILE) if key in wanted.layers]
        verb = "going back to" if operation.phase is OperationPhase.REVERTING else VERBS.get(operation.kind)
        verb = verb or ("starting" if operation.origin is Origin.DEMAND else None)
        return (
            f"sparkctl is {verb or 'switching to'} {wanted.releases[keys[0]].profile}"
            if keys
            else "nothing is up"
        )
    if jobs := wanted.keys(LayerKind.JOB):
        return f"{wanted.releases[jobs[0]].profile} is running a job"
    if PROFILE not in wanted.layers:
        return "no profile is up" if wanted.groups else "nothing is up"
    profile, lease, down = (
        wanted.releases[PROFILE].profile,
        wanted.layers[PROFILE].lease,
        wanted.layers[PROFILE].down,
    )
    if FALLBACK in wanted.layers:
        return f"{wanted.releases[FALLBACK].profile} serves in place of {profile}"
    if down:
        return f"{profile if set(down) >= set(wanted.names_of(PROFILE)) else ', '.join(down)} is down"
    if until:
        day = "" if time.localtime(until)[:3] == time.localtime(context.store.clock.wall())[:3] else "%a "
        return f"{profile} is active until {time.strftime(f'{day}%H:%M', time.localtime(until))}"
    if lease and lease.idle is not None:
        return f"{profile} is active until it has been idle for {show_time(lease.idle)}"
    return f"{profile} is active"
