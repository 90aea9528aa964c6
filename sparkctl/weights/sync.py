"""`sync`: plans everything and checks the disks before it writes anything."""

import collections
from collections.abc import Sequence
from typing import Any

from sparkctl.errors import Refused, SparkctlError
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.setup.visit import listed
from sparkctl.tasks import together
from sparkctl.units import GIB, show_amount
from sparkctl.weights.crew import Crew
from sparkctl.weights.errand import Errand, Options
from sparkctl.weights.images import ImageErrand
from sparkctl.weights.items import Item
from sparkctl.weights.models import ModelErrand
from sparkctl.wire.weights import Room

# Ranks and the guard must still be able to write their logs.
HEADROOM = GIB
RESUMES = "what has arrived is kept, and the next sync goes on from there"


async def sync(crew: Crew, items: Sequence[Item], options: Options) -> dict[str, Any]:
    errands = [(ImageErrand if item.is_image else ModelErrand)(crew, item, options) for item in items]
    if silent := await crew.connect(node for errand in errands for node in errand.asked_first):
        raise Refused(listed("cannot reach every node, so nothing was changed", silent))
    for errand in errands:
        await errand.plan()
        errands += (ModelErrand(crew, item, options) for item in errand.further_items())
    await _check_room(crew, errands)
    try:
        for errand in errands:
            await errand.carry_out()
        for errand in errands:
            await _confirm(crew, errand.item)
    except SparkctlError as error:
        raise SparkctlError(f"{error}\n  {RESUMES}") from error
    return {
        "profile": options.profile,
        "ok": True,
        "items": [{"name": errand.item.name, "nodes": errand.item.nodes} for errand in errands],
        "copies": [copy for errand in errands for copy in errand.copies],
    }


async def _check_room(crew: Crew, errands: Sequence[Errand]) -> None:
    disks: dict[tuple[str, int], list[Room]] = collections.defaultdict(list)

    async def measure(errand: Errand, node: str) -> None:
        try:
            room = await errand.room_on(node)
        except (AgentError, Unreachable) as error:
            raise Refused(f"cannot write {errand.item.name} on {node}: {error}") from error
        if room.denied:
            remedy = room.denied.remedy(crew.facts[node].login.user)
            raise Refused(f"cannot write {errand.item.name} on {node}: {room.denied}\n  next: {remedy}")
        disks[node, room.device].append(room)

    await together(measure(errand, node) for errand in errands for node in errand.needy)
    short = {}
    for (node, _), rooms in sorted(disks.items()):
        needed = sum(room.needed for room in rooms)
        if (needed := needed + min(HEADROOM, needed // 10)) > rooms[0].free:
            short[f"{node}, at {rooms[0].folder}"] = (
                f"needs {show_amount(needed)}, has {show_amount(rooms[0].free)}"
            )
    if short:
        raise Refused(listed("not enough disk space, so nothing was changed; make room on", short))


async def _confirm(crew: Crew, item: Item) -> None:
    """By the check that a launch will make."""
    answers = await crew.find(item, item.nodes)
    problems = answers.failures | {
        node: f"it {one.error}" for node, one in answers.replies.items() if one.error
    }
    if problems:
        raise SparkctlError(listed(f"{item.name} still cannot be used", problems))
