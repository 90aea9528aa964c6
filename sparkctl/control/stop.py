"""Step two: drain and stop what must go, and see every rank gone."""

import time
from collections.abc import Sequence

from sparkctl.control.facts import gather
from sparkctl.control.pace import looks
from sparkctl.control.run import Run, together
from sparkctl.control.server import Server
from sparkctl.engines.base import total
from sparkctl.policy.memory import expected_back
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Launch, Place
from sparkctl.units import show_time
from sparkctl.wire.requests import ReadLog, Stop

SAVED_LINES = 2000
# For a rank that has nothing to finish. SIGKILL at once would leak its shared memory.
SHORT_GRACE = 3.0
# Beyond the grace: the agent's wait after SIGKILL, and Docker's deadlines.
STOP_DEADLINE = 60.0


async def stop_all(run: Run, leaving: Sequence[tuple[Launch, str]]) -> list[str]:
    """What could not be seen to stop. That stop stays owed."""
    results = await together(stop(run, launch, reason) for launch, reason in leaving)
    return [problem for problems in results for problem in problems]


async def stop(run: Run, launch: Launch, reason: str | None = None) -> list[str]:
    world = run.world
    world.stopping.add(launch.id)
    try:
        if reason:
            run.say("stopping", f"stopping, because {reason}", workload=launch.group)
        answers = await world.look(launch.nodes)
        ranks = {rank.id: rank for news in answers.replies.values() for rank in news.ranks}
        whole = launch.phase == "serving" and all(
            p.id in ranks and ranks[p.id].running for p in launch.places
        )
        if whole and run.options.drain:
            await _drain(run, launch)
        if whole:
            await _note_memory(run, launch)
        else:
            found = {place.node: ranks[place.id].baseline for place in launch.places if place.id in ranks}
            launch.memory_due = {node: due for node, due in found.items() if due} | launch.memory_due
        run.changed_something = True
        launch.phase = "stopping"
        world.store.save(launch)
        reachable = [place for place in launch.places if place.node in answers.replies]
        problems = await _stop_ranks(run, launch, reachable, whole)
        problems += _owed(run, launch, answers.failures)
        if not problems:
            launch.phase, launch.ended = "over", time.time()
            world.store.save(launch)
            if reason:
                run.say("stopped", "every rank is gone", workload=launch.group)
        return problems
    finally:
        world.stopping.discard(launch.id)


async def _drain(run: Run, launch: Launch) -> None:
    placed = run.world.placed(launch)
    if placed is None or not placed.engine.request_metrics:
        return
    limit, shown = placed.settings.timeouts.drain, None
    async for _ in looks(limit, slowest=0.5):
        count = total(await Server(run.world, launch).metrics() or {}, *placed.engine.request_metrics)
        if count is None:
            run.say(
                "warning", "its open requests cannot be counted, so none is waited for", workload=launch.group
            )
        if not count:
            return
        if count != shown:
            run.tell(
                "draining",
                f"waiting for {count} open request(s), up to {show_time(limit)}",
                workload=launch.group,
            )
        shown = count
    run.say(
        "warning",
        f"{shown} request(s) still open after {show_time(limit)} are cut off",
        workload=launch.group,
    )


async def _note_memory(run: Run, launch: Launch) -> None:
    ids = {place.id for place in launch.places}
    for node, facts in (await gather(run.world, launch.nodes)).replies.items():
        for rank in facts.ranks:
            if rank.id in ids and (due := expected_back(facts, rank)):
                launch.memory_due[node] = due


async def _stop_ranks(run: Run, launch: Launch, places: Sequence[Place], whole: bool) -> list[str]:
    patient = run.world.settings(launch).timeouts.stop
    hasty = min(patient, SHORT_GRACE)
    placed = run.world.placed(launch)
    if whole:
        # Rank 0 first: it finishes the GPU's work and tells its peers to leave.
        heeded = placed is None or placed.engine.workers_heed_sigterm
        waves = [(places[:1], patient), (places[1:], patient if heeded else hasty)]
    else:
        waves = [(places, hasty)]
    outcomes = []
    for wave, grace in waves:
        outcomes += await together(_stop_rank(run, launch, place, grace) for place in wave)
    return list(filter(None, outcomes))


async def _stop_rank(run: Run, launch: Launch, place: Place, grace: float) -> str | None:
    client = run.world.fleet[place.node]
    run.stage(launch.workload, place.rank, place.node, "stopping")
    try:
        stopped = await client.ask(Stop(place.id, grace), grace + STOP_DEADLINE)
    except (Unreachable, AgentError) as error:
        return f"cannot stop {launch.workload} on {place.node}: {error}"
    if not stopped.gone:
        return f"cannot stop {launch.workload} on {place.node}: it outlives SIGKILL; reboot the node"
    if stopped.killed and launch.failure is None:
        message = f"rank {place.rank} was killed, having ignored SIGTERM for {show_time(grace)}"
        run.say("killed", message, node=place.node, workload=launch.group)
    await _save_log(run, client, launch, place)
    run.stage(launch.workload, place.rank, place.node, "stopped")
    return None


async def _save_log(run: Run, client: NodeClient, launch: Launch, place: Place) -> None:
    try:
        chunk = await client.ask(ReadLog(place.id, tail=SAVED_LINES))
    except (Unreachable, AgentError):
        return  # it never started, or the node's own copy must do
    run.world.store.save_log(launch.id, place.rank, chunk.lines)


def _owed(run: Run, launch: Launch, unreachable: dict[str, str]) -> list[str]:
    listed = run.world.last_good_cluster()[0].names if unreachable else ()
    for node in unreachable.keys() - set(listed):
        message = "is unreachable and no longer in cluster.yaml, so its rank is forgotten, not seen gone"
        run.say("warning", message, node=node, workload=launch.group)
        launch.places = tuple(place for place in launch.places if place.node != node)
    return [
        f"cannot stop {launch.workload} on {node}: {reason}; it will be stopped when the node answers"
        for node, reason in unreachable.items()
        if node in listed
    ]
