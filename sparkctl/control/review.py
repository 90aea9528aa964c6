"""The end of step five: with the engine on the GPU, look at clocks, KV tokens, rails and the memory left."""

import time
from collections.abc import Iterator, Mapping, Sequence

from sparkctl.control.expected import misses_of
from sparkctl.control.facts import gather
from sparkctl.control.rank_log import RankLog
from sparkctl.control.run import Run
from sparkctl.control.server import Server
from sparkctl.plan.release import Group
from sparkctl.policy.clock import judge_clock
from sparkctl.policy.health import problems_of
from sparkctl.store.records import Launch
from sparkctl.tasks import together
from sparkctl.units import show_size, show_time
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Loaded

# For a server that was left running, and may have a queue.
ANSWER_WITHIN = 60.0


async def review(run: Run, group: Group, launch: Launch, logs: Sequence[RankLog]) -> None:
    world, placed = run.world, group.workload
    ranks = {place.node: place.id for place in launch.places}
    await world.fleet.each(ranks, lambda client: client.ask(Loaded(ranks[client.node.name])))
    facts = (await gather(world, launch.nodes)).replies
    launch.kv_tokens = logs[0].kv_tokens
    if launch.kv_tokens is None and placed.engine.serves_model:
        launch.kv_tokens = await Server(world, launch).kv_tokens(placed.engine)
    launch.stuck_clocks = tuple(_stuck_clocks(run, facts))
    launch.problems = (*_lost_rails(launch, logs), *run.known_problems)
    launch.missed_tests = misses_of(world, launch)
    launch.phase, launch.ready = "serving", time.time()
    world.store.save(launch)
    world.note_measures(launch)
    world.wake.set()

    for place in launch.places:
        run.stage(placed.name, place.rank, place.node, "ready")
    left = ", ".join(
        f"{show_size(own.memory.available)} on {node}" for node, own in facts.items() if own.memory
    )
    parts = [
        f"ready in {show_time(launch.ready - launch.started)}"
        + (f" at {launch.endpoint}" if launch.probe else ""),
        launch.kv_tokens and f"{launch.kv_tokens:,} KV tokens",
        left and f"memory left: {left}",
    ]
    run.say("ready", "; ".join(map(str, filter(None, parts))), workload=group.name)
    for problem in problems_of(launch, placed.settings):
        run.say("degraded", problem, workload=group.name)


async def confirm(run: Run, kept: Sequence[tuple[Group, Launch]]) -> list[str]:
    """Asks the models that were left running for a token, and says which gave none."""

    async def one(group: Group, launch: Launch) -> str | None:
        engine, server = group.workload.engine, Server(run.world, launch)
        if launch.phase == "serving" and group.workload.answers_completions:
            before = await server.load(engine)
            answer = await server.completes(min(ANSWER_WITHIN, group.workload.settings.timeouts.stall))
            # One that is too busy for another request is still making tokens.
            after = None if answer.ok else await server.load(engine)
            if not answer.ok and not (before and after and before.progress != after.progress):
                return f"{group.name} runs but does not answer ({answer.detail}); try `sparkctl restart`"
        await read_clocks_again(run, launch)
        run.tell("kept", "already running, and left as it is", workload=group.name)
        return None

    return list(filter(None, await together(one(*pair) for pair in kept)))


async def read_clocks_again(run: Run, kept: Launch) -> None:
    stuck = tuple(_stuck_clocks(run, (await gather(run.world, kept.nodes)).replies))
    for launch in run.world.store.live_launches():
        if launch.id == kept.id and launch.stuck_clocks != stuck:
            launch.stuck_clocks = stuck
            run.world.store.save(launch)
            for problem in stuck:
                run.say("degraded", problem, workload=launch.group)


def _stuck_clocks(run: Run, facts: Mapping[str, Facts]) -> Iterator[str]:
    for node, own in facts.items():
        verdict = judge_clock(own.gpu.samples, run.world.fleet[node].node.clock_cap_mhz)
        if verdict.level == "fail":
            yield f"{node}: {verdict.message}; {verdict.remedy}"
        elif verdict.level == "warn":
            run.say("warning", f"{verdict.message}; {verdict.remedy}", node=node)


def _lost_rails(launch: Launch, logs: Sequence[RankLog]) -> Iterator[str]:
    used = min((log.rails for log in logs if log.rails is not None), default=None)
    if used == 0:
        yield "the ranks talk over plain sockets, not RoCE"
    elif used is not None and launch.rails and used < min(launch.rails, 2):
        yield f"the engine uses {used} of the {launch.rails} rails to a peer; `sparkctl preflight` says why"
