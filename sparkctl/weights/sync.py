"""`sync`: plans everything and checks the disks before it writes anything."""

import collections
from collections.abc import Sequence
from typing import Any

from sparkctl.errors import ConfigError, Refused, SparkctlError, suggest
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.setup.session import problem_list, refuse_unreachable
from sparkctl.tasks import together
from sparkctl.units import GIB, show_amount
from sparkctl.weights.images import ImageTransfer
from sparkctl.weights.items import Item
from sparkctl.weights.models import ModelTransfer
from sparkctl.weights.session import TransferSession
from sparkctl.weights.transfer import SyncOptions, Transfer
from sparkctl.wire.weights import Room

# Ranks and the guard must still be able to write their logs.
HEADROOM = GIB
RESUME_HINT = "what has arrived is kept, and the next sync goes on from there"


async def sync(session: TransferSession, items: Sequence[Item], options: SyncOptions) -> dict[str, Any]:
    if (source := options.source) is not None and source not in session.fleet:
        raise ConfigError(f'--from: there is no node "{source}"; {suggest(source, session.fleet)}')
    transfers = [(ImageTransfer if one.is_image else ModelTransfer)(session, one, options) for one in items]
    required = [node for transfer in transfers for node in transfer.required_nodes]
    refuse_unreachable(await session.connect(required))
    for transfer in transfers:
        await transfer.plan()
        transfers += (ModelTransfer(session, item, options) for item in transfer.further_items())
    await _check_room(session, transfers)
    try:
        for transfer in transfers:
            await transfer.run()
        for transfer in transfers:
            await _confirm(session, transfer.item)
    except SparkctlError as error:
        raise SparkctlError(f"{error}\n  {RESUME_HINT}") from error
    return {
        "profile": options.profile,
        "ok": True,
        "items": [{"name": transfer.item.name, "nodes": transfer.item.nodes} for transfer in transfers],
        "copies": [copy for transfer in transfers for copy in transfer.completed],
    }


async def _check_room(session: TransferSession, transfers: Sequence[Transfer]) -> None:
    disks: dict[tuple[str, int], list[Room]] = collections.defaultdict(list)

    async def measure(transfer: Transfer, node: str) -> None:
        try:
            room = await transfer.room_on(node)
        except (AgentError, Unreachable) as error:
            raise Refused(f"cannot write {transfer.item.name} on {node}: {error}") from error
        if room.denied:
            remedy = room.denied.remedy(session.facts[node].login.user)
            raise Refused(f"cannot write {transfer.item.name} on {node}: {room.denied}\n  next: {remedy}")
        disks[node, room.device].append(room)

    await together(measure(transfer, node) for transfer in transfers for node in transfer.targets)
    short = {}
    for (node, _), rooms in sorted(disks.items()):
        needed = sum(room.needed for room in rooms)
        if (needed := needed + min(HEADROOM, needed // 10)) > rooms[0].free:
            place = f"{node}, at {rooms[0].folder}"
            short[place] = f"needs {show_amount(needed)}, has {show_amount(rooms[0].free)}"
    if short:
        raise Refused(problem_list("not enough disk space, so nothing was changed; make room on", short))


async def _confirm(session: TransferSession, item: Item) -> None:
    """Check the item on its nodes as a launch will."""
    answers = await session.find(item, item.nodes)
    unusable = {node: f"it {one.error}" for node, one in answers.replies.items() if one.error}
    if problems := answers.failures | unusable:
        raise SparkctlError(problem_list(f"{item.name} still cannot be used", problems))
