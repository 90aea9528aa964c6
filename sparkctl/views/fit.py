"""Gathers what `fit` needs: the model's metadata, the nodes' memory, and this cluster's earlier starts."""

from collections.abc import Iterator

from sparkctl.api.fit import Fit, FitRequest
from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import FactsQuery, gather
from sparkctl.cluster.profiles import declared_profile
from sparkctl.config.cluster import MAX_NODES
from sparkctl.config.files import profile_files
from sparkctl.config.workload import Workload
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, SparkctlError, suggest
from sparkctl.node.weights.config import parse
from sparkctl.plan.needs import is_path, model_for, needs_of
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.policy.fit.estimate import OVERHEAD, EarlierStart, Estimate, Subject, estimate, weights_in
from sparkctl.policy.fit.kv import KV_DTYPES
from sparkctl.policy.memory import after_stopping
from sparkctl.store.records import FALLBACK, PROFILE
from sparkctl.units import GIB, show_size
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.facts import Facts
from sparkctl.wire.memory import Memory
from sparkctl.wording import counted

IDLE_SPARK = Memory(total=int(121.7 * GIB), available=115 * GIB, free=115 * GIB)


async def fit(context: Context, request: FitRequest) -> Fit:
    cluster = context.config.read()
    is_profile = request.model in profile_files(context.home)
    placed = _with_options(
        _of_profile(context, request) if is_profile else _unplaced(context, request), request
    )
    # Each node is asked as if it were the first rank, since any of them may have the model.
    alone = {
        node.name: placed.model_copy(update={"nodes": (node,)}) for node in (*placed.nodes, *cluster.nodes)
    }
    reached = (await context.nodes.fetch_states(alone)).replies
    query = FactsQuery(fresh=[Group(placed.name, alone[node], (0,)) for node in reached], query_gpu=False)
    facts = (await gather(context, reached, query)).replies
    copies = [model_for(alone[node], needs_of(alone[node], 0, own.login), own) for node, own in facts.items()]
    model, name = (
        next((one for one in copies if one.location and not one.error), Artifact()),
        placed.settings.model or "",
    )
    if not model.location and is_path(name):
        why = next((f"{name} {one.error}" for one in copies if one.error), f"no node that answers has {name}")
        raise SparkctlError(f"cannot tell whether it fits: {why}")
    config = parse(request.config).shape if request.config else model.config.shape
    weights, notes = request.weights or weights_in(model), list[str]()

    def on(count: int) -> Estimate:
        memory = _tightest(context, [facts[node] for node in list(alone)[:count] if node in facts])
        earlier = list(_earlier_starts(context, placed, count, is_profile))
        options = request.context, request.kv_dtype, request.kv_size, earlier
        return estimate(
            Subject(placed.of_rank(0), config, weights, memory or IDLE_SPARK, count, placed.vars, *options)
        )

    given = request.nodes or (len(placed.groups[0].ranks) if is_profile else None)
    counts = [given] if given else range(1, len(cluster.nodes) + 1)
    nodes = next((count for count in counts if on(count).fits is not False), counts[-1])
    found, more = on(nodes), range(nodes + 1, MAX_NODES + 1)
    if memory := _tightest(context, [facts[node] for node in list(alone)[:nodes] if node in facts]):
        notes.append(
            f"The node with the least memory has {show_size(memory.available)} "
            "available once the active profile has stopped."
        )
    else:
        notes.append(
            f"No node answers, so this assumes idle Sparks with {show_size(IDLE_SPARK.available)} available."
        )
    notes += (
        [f"The cluster has only {counted(len(cluster.nodes), 'node')}."] if nodes > len(cluster.nodes) else []
    )
    if request.reserve is not None and (obstacle := _why_no_reserve(placed)):
        notes.append(f"--reserve has no effect, since {obstacle}.")
    figures: Document = vars(found) | {"notes": (*found.notes, *notes)}
    return Fit(
        **figures,
        nodes=nodes,
        model=name,
        engine=placed.settings.engine,
        nodes_needed=next((count for count in more if on(count).fits), None) if found.fits is False else None,
        on_the_hub=None if model.location or request.weights is not None else name,
    )


def _why_no_reserve(placed: PlacedWorkload) -> str | None:
    settings = placed.of_rank(0)
    return (
        "`command` replaces the derived flags"
        if settings.command
        else placed.engine.reserve_defeated_by(settings)
    )


def _of_profile(context: Context, request: FitRequest) -> PlacedWorkload:
    own = declared_profile(context, request.model).own
    if not (models := [one for one in own if one.settings.engine in OVERHEAD and one.settings.model]):
        raise ConfigError(f"{request.model} has no workload with a `model` for one of {', '.join(OVERHEAD)}")
    return min(models, key=lambda one: one.settings.class_ != "primary")


def _unplaced(context: Context, request: FitRequest) -> PlacedWorkload:
    name = request.model
    if not name.isprintable() or not (is_path(name) or "/" in name):
        hint = suggest(name, profile_files(context.home))
        raise ConfigError(
            f'"{name}" is neither a path on the nodes, a Hub id such as org/name, nor a profile; {hint}'
        )
    is_gguf = "gguf" in name.lower() or (":" in name and not is_path(name))
    settings = Workload(engine="llama.cpp" if is_gguf else "vllm", model=name)
    return PlacedWorkload(name="model", settings=settings, nodes=context.config.current.nodes)


def _with_options(placed: PlacedWorkload, request: FitRequest) -> PlacedWorkload:
    settings = placed.settings
    for option, value, known in (
        ("--engine", request.engine, OVERHEAD),
        ("--kv-dtype", request.kv_dtype, KV_DTYPES),
    ):
        if value is not None and value not in known:
            raise ConfigError(f'{option}: "{value}" is not known; {suggest(value, known)}')
    if request.engine not in (None, settings.engine):  # one engine's flags mean nothing to another
        settings = Workload(engine=str(request.engine), model=settings.model, memory=settings.memory)
    if request.reserve is not None:
        settings = settings.model_copy(
            update={"memory": settings.memory.model_copy(update={"reserve": request.reserve})}
        )
    return placed.model_copy(update={"settings": settings})


def _tightest(context: Context, facts: list[Facts]) -> Memory | None:
    wanted = context.goals.wanted
    active = {name for key in (PROFILE, FALLBACK) for name in wanted.names_of(key)}
    leaving = {
        place.id
        for launch in context.store.live_launches()
        if launch.workload in active
        for place in launch.places
    }
    memories = filter(None, (after_stopping(own, leaving) for own in facts))
    return min(memories, key=lambda memory: memory.available, default=None)


def _earlier_starts(
    context: Context, placed: PlacedWorkload, nodes: int, is_profile: bool
) -> Iterator[EarlierStart]:
    """Yield the starts that differed only in their reserve. One flag can change the cache threefold."""
    settings, like = placed.settings, placed if is_profile else None
    for entry in context.store.releases.entries():
        for group in context.store.release(entry.id).groups() if entry.measured else ():
            own, measured = group.workload, entry.measured.get(group.name)
            is_same = (own.settings.engine, own.settings.model, len(group.ranks)) == (
                settings.engine,
                settings.model,
                nodes,
            )
            if is_same and measured and measured.kv_tokens and _flags(own) == _flags(like := like or own):
                yield EarlierStart(own.of_rank(0), own.vars, measured.kv_tokens)


def _flags(placed: PlacedWorkload) -> object:
    settings = placed.of_rank(0)
    return settings.args, settings.command, settings.env, placed.vars
