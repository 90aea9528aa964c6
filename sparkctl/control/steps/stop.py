"""Step two: drain and stop what must go, and confirm that every rank has ended."""

import contextlib
from collections.abc import Iterable, Sequence

from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import gather
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.drain import drain
from sparkctl.control.steps.memory_release import empty_pools
from sparkctl.event_kinds import EventKind
from sparkctl.policy.memory import SLACK, expected_back
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Launch, LaunchPhase, RankLocation
from sparkctl.tasks import together
from sparkctl.units import show_time
from sparkctl.wire.requests import ReadLog, Stop
from sparkctl.wording import listed

SAVED_LINES = 2000
# For a rank that has nothing to finish, and may still tidy up.
SHORT_GRACE = 1.0
# Beyond the grace: the agent's wait after SIGKILL, and Docker's deadlines.
STOP_DEADLINE = 60.0


def on_its_nodes(launch: Launch) -> str:
    """Name a launch's nodes for a message, unless the name of its group does, as `ltx@spark-a` does."""
    return "" if "@" in launch.group else f" on {listed(launch.nodes)}"


async def still_occupied(context: Context, nodes: set[str]) -> bool:
    """Look for ranks whose stop is pending. Each blocks only the node on which it may still run."""
    stopping = [launch for launch in context.store.live_launches() if launch.phase is LaunchPhase.STOPPING]
    pending = {place.id: place.node for launch in stopping for place in launch.places if place.node in nodes}
    answers = await context.nodes.fetch_states(pending.values())
    seen = {rank.id for state in answers.replies.values() for rank in state.ranks}
    return bool(answers.failures or seen & pending.keys())


async def stop(run: RunningOperation, launch: Launch, reason: str | None = None) -> list[str]:
    """Stop a launch, and return what could not be confirmed as stopped. Supervision finishes that."""
    context = run.context
    with context.activity.stopping(launch.id):
        if reason:
            run.record(EventKind.STOPPING, f"stopping, because {reason}", workload=launch.group)
        await context.gateway.update()
        answers = await context.nodes.fetch_states(launch.nodes)
        ranks = {rank.id: rank for state in answers.replies.values() for rank in state.ranks}
        alive = all(place.id in ranks and ranks[place.id].running for place in launch.places)
        is_healthy = (
            launch.phase is LaunchPhase.SERVING and alive and not context.activity.why_hung(launch.id)
        )
        if is_healthy:
            if run.options.drain:
                await drain(run, launch)
            await _note_memory(run, launch)
        else:
            found = {place.node: ranks[place.id].baseline for place in launch.places if place.id in ranks}
            launch.memory_due = {node: due for node, due in found.items() if due} | launch.memory_due
        run.changed_something = True
        launch.phase = LaunchPhase.STOPPING
        context.store.save(launch)
        reachable = [place for place in launch.places if place.node in answers.replies]
        problems = await _stop_ranks(run, launch, reachable, is_healthy)
        problems += _pending_stops(run, launch, answers.failures)
        if not problems:
            launch.phase = LaunchPhase.OVER
            launch.memory_deadline = context.now() + context.goals.settings(launch).timeouts.memory
            context.store.save(launch)
            if reason:
                run.record(EventKind.STOPPED, f"stopped{on_its_nodes(launch)}", workload=launch.group)
            await _take_memory_back(run, launch)
        return problems


async def _note_memory(run: RunningOperation, launch: Launch) -> None:
    facts = (await gather(run.context, launch.nodes)).replies
    for place in launch.places:
        if place.node in facts and (due := expected_back(facts[place.node], place.id)):
            launch.memory_due[place.node] = due


async def _take_memory_back(run: RunningOperation, launch: Launch) -> None:
    """Empty the driver's pool now, since the next user of the memory may be no workload of ours."""

    async def still_short(nodes: Iterable[str]) -> list[str]:
        answers = await run.context.nodes.fetch_states(nodes)
        for node, state in answers.replies.items():
            if state.memory and state.memory.available >= launch.memory_due[node].available - SLACK:
                del launch.memory_due[node]
        return [node for node in answers.replies if node in launch.memory_due]

    short = await still_short(list(launch.memory_due))
    await still_short(await empty_pools(run, (await gather(run.context, short)).replies))
    run.context.store.save(launch)


async def _stop_ranks(
    run: RunningOperation, launch: Launch, places: Sequence[RankLocation], is_healthy: bool
) -> list[str]:
    full_grace = run.context.goals.settings(launch).timeouts.stop
    short_grace = min(full_grace, SHORT_GRACE)
    placed = run.context.goals.placed(launch)
    if is_healthy:
        # Rank 0 first: it finishes the GPU's work and tells its peers to leave.
        heeded = placed is None or placed.engine.workers_heed_sigterm
        batches = [(places[:1], full_grace), (places[1:], full_grace if heeded else short_grace)]
    else:
        batches = [(places, short_grace)]
    outcomes = []
    for batch, grace in batches:
        outcomes += await together(_stop_rank(run, launch, place, grace) for place in batch)
    return list(filter(None, outcomes))


async def _stop_rank(run: RunningOperation, launch: Launch, place: RankLocation, grace: float) -> str | None:
    client = run.context.nodes[place.node]
    run.stage(launch.workload, place.rank, place.node, "stopping")
    try:
        stopped = await client.ask(Stop(place.id, grace, run.context.store.cluster_id), grace + STOP_DEADLINE)
    except (Unreachable, AgentError) as error:
        return f"cannot stop {launch.workload} on {place.node}: {error}"
    if not stopped.gone:
        return (
            f"cannot stop {launch.workload} on {place.node}: "
            f"it is still there after SIGKILL; run `sudo reboot` on {place.node}"
        )
    if stopped.killed and launch.failure is None:
        message = f"rank {place.rank} was killed, having ignored SIGTERM for {show_time(grace)}"
        run.record(EventKind.KILLED, message, node=place.node, workload=launch.group)
    with contextlib.suppress(Unreachable, AgentError):  # it never started, or the node's own copy must do
        chunk = await client.ask(ReadLog(place.id, tail=SAVED_LINES))
        run.context.store.save_log(launch.id, place.rank, chunk.lines)
    run.stage(launch.workload, place.rank, place.node, "stopped")
    return None


def _pending_stops(run: RunningOperation, launch: Launch, unreachable: dict[str, str]) -> list[str]:
    listed = run.context.config.current.names
    for node in unreachable.keys() - set(listed):
        message = (
            "this node is unreachable and no longer in cluster.yaml, "
            "so its rank is forgotten, and may still be running"
        )
        run.record(EventKind.WARNING, message, node=node, workload=launch.group)
        launch.places = tuple(place for place in launch.places if place.node != node)
    return [
        f"cannot stop {launch.workload} on {node}: {reason}; it will be stopped when the node answers"
        for node, reason in unreachable.items()
        if node in listed
    ]
