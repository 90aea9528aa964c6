"""The end of step five: with the engine up, look at its answers, clocks, KV tokens, rails and memory."""

import asyncio
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.cluster.engine_client import EngineClient
from sparkctl.cluster.expected_tests import misses_of
from sparkctl.cluster.facts import gather
from sparkctl.cluster.lease import why_never_idle
from sparkctl.control.progress import ProgressKind, Recorder
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.flaws import Verdicts, examine, judge_devices
from sparkctl.control.steps.rank_log import RankLog
from sparkctl.engines import ollama_api
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group, PlacedWorkload, nodes_of
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.policy.health import fault_of, problems_of
from sparkctl.policy.routes import CHAT, COMPLETIONS, HEALTH, describe
from sparkctl.policy.start_times import longest_phases
from sparkctl.store.records import Launch, LaunchPhase, PhaseTime
from sparkctl.tasks import in_background, together
from sparkctl.units import show_size, show_time
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Loaded

# A server that was left running may have a queue.
ANSWER_TIMEOUT = 60.0
RECOVERY_BEGINS_WITHIN = 10.0


async def check_after_start(
    run: RunningOperation, group: Group, launch: Launch, logs: Sequence[RankLog], phases: Sequence[PhaseTime]
) -> None:
    context, placed = run.context, group.workload
    await context.nodes.ask_each({place.node: Loaded(place.id) for place in launch.places})
    server = EngineClient(context, launch)
    async with in_background(_examine(run, placed, server)) as examining:
        facts = (await gather(context, launch.nodes)).replies
        launch.route, verdicts = await examining
    verdicts |= judge_devices(placed, launch, facts, {log.place.node: log.on_cpu for log in logs})
    launch.flaws = {kind: why for kind, why in verdicts.items() if why}
    launch.kv_tokens = logs[0].kv_tokens
    if launch.kv_tokens is None and placed.engine.serves_model:
        launch.kv_tokens = await server.kv_tokens(placed.engine)
    launch.stuck_clocks = tuple(_stuck_clocks(context, run, facts))
    launch.problems = (*_lost_rails(launch, logs), *run.known_problems)
    launch.missed_tests = misses_of(context, launch)
    launch.phase, launch.ready = LaunchPhase.SERVING, context.now()
    context.store.save(launch)
    context.store.set_budget(
        group.name, dataclasses.replace(context.store.budget(group.name), returning=False)
    )
    context.goals.note_measures(launch)
    context.changes.announce()

    for place in launch.places:
        run.stage(placed.name, place.rank, place.node, "ready")
    _announce_ready(run, launch, launch.ready - launch.started, phases, facts)
    for problem in problems_of(launch, placed.settings):
        run.record(EventKind.DEGRADED, problem, workload=group.name)


def _announce_ready(
    run: RunningOperation,
    launch: Launch,
    seconds: float,
    phases: Sequence[PhaseTime],
    facts: Mapping[str, Facts],
) -> None:
    """Record every figure as an event, and tell a waiting command the phases, as it prints the endpoint later."""
    ready, spent = f"ready in {show_time(seconds)}", longest_phases(phases)
    left = [f"{show_size(own.memory.available)} on {node}" for node, own in facts.items() if own.memory]
    memory = f"memory left: {', '.join(left)}" if left else ""
    figures = [
        f"{ready} at {launch.endpoint}" if launch.probe else ready,
        f"{launch.kv_tokens:,} KV tokens" if launch.kv_tokens else "",
        memory,
    ]
    run.context.events.record(EventKind.READY, "; ".join(filter(None, figures)), workload=launch.group)
    run.report(EventKind.READY, f"{ready} ({spent})" if spent else ready, workload=launch.group)
    if memory:
        run.report_routine(EventKind.MEMORY, memory, workload=launch.group)


async def _examine(
    run: RunningOperation, placed: PlacedWorkload, server: EngineClient
) -> tuple[str | None, Verdicts]:
    """Look for flaws, and warn of anything else that would surprise the owner."""
    launch, lease = server.launch, run.context.goals.lease_on(server.launch.group)
    route, verdicts, warning = None, Verdicts(), None
    if placed.answers_completions:
        answer, verdicts, route = await examine(server, placed, _answer_timeout(placed))
        if route == COMPLETIONS and answer.chat_refusal:
            refusal = describe(CHAT, answer.chat_refusal)
            warning = f"sparkctl takes it for a base model, which completes text and cannot chat: {refusal}"
        elif route == HEALTH:
            warning = f"it has no route that sparkctl can try the model on, so only {HEALTH} is watched"
    elif placed.engine.name == "ollama":
        warning = _about_ollamas_models(placed, launch, await server.read("/api/tags"))
    if warning:
        run.record(EventKind.WARNING, warning, workload=launch.group)
    if lease and await server.load(placed.engine) is None:
        run.record(EventKind.WARNING, why_never_idle(launch.group), workload=launch.group)
    return route, verdicts


def _about_ollamas_models(placed: PlacedWorkload, launch: Launch, tags: str | None) -> str | None:
    models = ollama_api.models_in(tags or "")
    if models == []:
        return (
            "it has no models; set OLLAMA_MODELS in `env` to the folder that holds yours, "
            f"or download one with `ollama pull`, with OLLAMA_HOST={launch.endpoint}, on {launch.nodes[0]}"
        )
    names, wanted = [str(model.get("name")) for model in models or ()], placed.settings.model
    if names and wanted and not {wanted, f"{wanted}:latest"} & set(names):
        return f"it does not have {wanted}, which `model` names; it has {', '.join(names)}"
    return None


def _answer_timeout(placed: PlacedWorkload) -> float:
    return min(ANSWER_TIMEOUT, placed.settings.timeouts.stall)


async def why_not_serving(context: Context, groups: Sequence[Group]) -> list[str]:
    """Say which groups do not serve. One that supervision is relaunching is waited for."""
    activity, quiet_since = context.activity, monotonic()
    while True:
        serving = context.store.serving_by_group()
        answers = await context.nodes.fetch_states(context.nodes.reachable(nodes_of(groups)))
        seen, wanted = context.nodes.ranks_seen(answers.replies), context.goals.wanted_groups()
        faults = {
            group.name: fault_of(serving[group.name], seen, None)
            if group.name in serving
            else "it is not running"
            for group in groups
            if group in wanted and not activity.operation_on(group.workload.name)
        }
        if not (faults := {name: fault for name, fault in faults.items() if fault}):
            return []
        if any(map(activity.is_recovering, faults)):
            quiet_since = monotonic()
        elif monotonic() - quiet_since > RECOVERY_BEGINS_WITHIN:
            whys = (
                (name, context.store.budget(name).halted or activity.why_not_serving(name)) for name in faults
            )
            return [f"{name} does not serve: {why or faults[name]}" for name, why in whys]
        await asyncio.sleep(0.5)


async def probe_kept_groups(run: RunningOperation, kept: Sequence[tuple[Group, Launch]]) -> list[str]:
    """Ask the models that were left running for a token, and say which gave none."""

    async def one(group: Group, launch: Launch) -> str | None:
        engine, server = group.workload.engine, EngineClient(run.context, launch)
        if all(one.id != launch.id for one in run.context.store.serving()):
            return None
        if launch.phase is LaunchPhase.SERVING and group.workload.answers_completions:
            before = await server.load(engine)
            answer = await server.completes(_answer_timeout(group.workload))
            # One that is too busy for another request is still making tokens.
            after = None if answer.ok else await server.load(engine)
            if not answer.ok and not (before and after and before.progress != after.progress):
                return (
                    f"{group.name} runs but does not answer ({answer.detail}); "
                    f"try `sparkctl restart {group.workload.name}`"
                )
        await read_clocks_again(run.context, run, launch)
        run.report(ProgressKind.KEPT, "already running, and left as it is", workload=group.name)
        return None

    return list(filter(None, await together(one(*pair) for pair in kept)))


async def read_clocks_again(context: Context, recorder: Recorder, kept: Launch) -> None:
    stuck = tuple(_stuck_clocks(context, recorder, (await gather(context, kept.nodes)).replies))
    for launch in context.store.live_launches():
        if launch.id == kept.id and launch.stuck_clocks != stuck:
            launch.stuck_clocks = stuck
            context.store.save(launch)
            for problem in stuck:
                recorder.record(EventKind.DEGRADED, problem, workload=launch.group)


def _stuck_clocks(context: Context, recorder: Recorder, facts: Mapping[str, Facts]) -> Iterator[str]:
    for node, own in facts.items():
        verdict = judge_clock(own.gpu.samples, context.nodes[node].node.clock_cap_mhz, node)
        if verdict.level == "fail":
            yield f"{node}: {verdict.message}; {verdict.remedy}"
        elif verdict.level == "warn":
            recorder.record(EventKind.WARNING, f"{verdict.message}; {verdict.remedy}", node=node)


def _lost_rails(launch: Launch, logs: Sequence[RankLog]) -> Iterator[str]:
    used = min((log.rails for log in logs if log.rails is not None), default=None)
    if used == 0:
        yield "the ranks talk over plain sockets, not RoCE, which is much slower; `sparkctl preflight` checks the rails"
    elif used is not None and launch.rails and used < min(launch.rails, 2):
        yield f"the engine uses {used} of the {launch.rails} rails to a peer; `sparkctl preflight` says why"
