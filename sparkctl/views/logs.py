"""Rank logs: from the nodes while a rank is there, and from the store once it is gone."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from sparkctl.api.logs import Generation, Generations, LoggedRank
from sparkctl.cluster.context import Context
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, suggest
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Launch, LaunchPhase, RankLocation
from sparkctl.tasks import end, poll, together
from sparkctl.views.jobs import running_items, with_newest_job
from sparkctl.wire.requests import ReadLog

FOLLOW_WAIT = 5.0


def _choose(
    context: Context, workload: str | None, rank: int | None, previous: bool, generation: int | None
) -> list[tuple[Launch, RankLocation]]:
    """Choose the launches to show: those that run, and every attempt of the last operation that started any."""
    launches = with_newest_job(context, [launch for launch in context.store.launches() if launch.places])
    names = {launch.workload for launch in launches}
    names |= {group.workload.name for group in context.goals.wanted_groups()}
    names |= {group.workload.name for group in context.goals.wanted.jobs}
    if workload and workload not in names:
        raise ConfigError(f'no workload "{workload}" has run; {suggest(workload, names)}')
    launches = [launch for launch in launches if workload in (None, launch.workload)]
    last = max((launch.operation for launch in launches), default=0)
    shown = [one for one in launches if one.phase is not LaunchPhase.OVER or one.operation == last]
    shown = _that_died(context, launches) if previous else shown
    shown = shown if generation is None else [one for one in launches if one.id == generation]
    ranks = {place.rank for launch in shown for place in launch.places}
    if rank is not None and ranks and rank not in ranks:
        raise ConfigError(f"there is no rank {rank}; choose from: {', '.join(map(str, sorted(ranks)))}")
    return [(launch, place) for launch in shown for place in launch.places if rank in (None, place.rank)]


def _that_died(context: Context, launches: list[Launch]) -> list[Launch]:
    """Choose each group's last launch that died while it served, else its last that failed or was stopped."""
    down = {one.generation for one in context.history.incidents.values() if not one.ended}

    def order(launch: Launch) -> tuple[bool, bool, int]:
        has_failed = launch.failure is not None or launch.id in down
        return has_failed and launch.ready is not None, has_failed, launch.id

    ended = [one for one in launches if one.phase is LaunchPhase.OVER or one.failure or one.id in down]
    by_group = {launch.group: launch for launch in sorted(ended, key=order)}
    wanted = {group.name for group in context.goals.wanted_groups()}
    current = [launch for group, launch in by_group.items() if group in wanted]
    return sorted(current, key=lambda launch: launch.id) or sorted(ended, key=order)[-1:]


def list_generations(context: Context) -> Generations:
    """The items of a job count as one generation, unless they have failed."""
    found: dict[tuple[int, str], list[Launch]] = {}
    for launch in with_newest_job(context, [launch for launch in context.store.launches() if launch.places]):
        found.setdefault((launch.id, launch.workload), []).append(launch)
    listed = [
        Generation(
            number,
            workload,
            tuple(
                dict.fromkeys(LoggedRank(place.rank, place.node) for launch in own for place in launch.places)
            ),
            any(launch.phase is not LaunchPhase.OVER for launch in own),
            own[0].failure,
        )
        for (number, workload), own in found.items()
    ]
    return Generations(tuple(sorted(listed, key=lambda one: (one.running, one.generation), reverse=True)))


async def read_logs(
    context: Context,
    workload: str | None,
    rank: int | None,
    lines: int,
    *,
    previous: bool = False,
    generation: int | None = None,
) -> list[Document]:
    context.config.read_or_last_valid()
    return await together(
        _tail(context, *pair, lines) for pair in _choose(context, workload, rank, previous, generation)
    )


async def _tail(context: Context, launch: Launch, place: RankLocation, lines: int) -> Document:
    document = _heading(launch, place)
    if (saved := context.store.saved_log(launch.id, place.rank)) is not None:
        return document | {"lines": saved[-lines:] if lines else []}
    answers = await context.nodes.ask_each(
        {place.node: ReadLog(place.id, tail=lines, whole=bool(launch.item))}
    )
    if chunk := answers.replies.get(place.node):
        return document | {"lines": list(chunk.lines), "offset": chunk.offset}
    return document | {"lines": [], "error": answers.failures[place.node]}


def _heading(launch: Launch, place: RankLocation) -> Document:
    return {
        "workload": launch.workload,
        "rank": place.rank,
        "node": place.node,
        "generation": launch.id,
        "item": launch.item,
        "failure": launch.failure,
        "error": None,
    }


async def follow_logs(
    context: Context, workload: str | None, rank: int | None, lines: int
) -> AsyncGenerator[Document, None]:
    """Yield new lines until cancelled, also from the ranks of later attempts and restarts."""
    pieces: asyncio.Queue[Document] = asyncio.Queue(maxsize=64)
    offsets = {}
    for piece in await read_logs(context, workload, rank, lines):
        offsets[piece["generation"], piece["rank"], piece["item"]] = piece.get("offset")
        yield piece
    followers: dict[str, asyncio.Task[None]] = {}

    try:
        while True:
            for launch in (one for one in _live(context) if workload in (None, one.workload)):
                for place in launch.places:
                    if rank in (None, place.rank) and place.id not in followers:
                        start = offsets.get((launch.id, place.rank, launch.item)) or 0
                        follow = _follow(context, launch, place, start, pieces)
                        followers[place.id] = asyncio.create_task(follow)
            with contextlib.suppress(TimeoutError):
                yield await asyncio.wait_for(pieces.get(), 0.2)
    finally:
        await end(followers.values())


def _live(context: Context) -> list[Launch]:
    return [*context.store.live_launches(), *running_items(context)]


async def _follow(
    context: Context, launch: Launch, place: RankLocation, offset: int, pieces: asyncio.Queue[Document]
) -> None:
    client = context.nodes.get(place.node)
    async for _ in poll():
        with contextlib.suppress(Unreachable, AgentError):
            while client:
                chunk = await client.ask(
                    ReadLog(place.id, offset, wait=FOLLOW_WAIT, whole=bool(launch.item)), FOLLOW_WAIT * 3
                )
                if context.nodes.get(place.node) is not client:
                    break
                offset = chunk.offset
                if chunk.lines:
                    await pieces.put(_heading(launch, place) | {"lines": list(chunk.lines)})
                elif not chunk.rank.running:
                    return
        # Its rank may be yet to start, or its node may be yet to come back or have another name.
        places = {one.id: one for live in _live(context) for one in live.places}
        if place.id not in places:
            return
        place = places[place.id]
        client = context.nodes.get(place.node)
