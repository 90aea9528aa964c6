"""`sync`: plans everything and checks the disks before it writes anything."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

from sparkctl.api.sync import Synced, SyncedItem
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Refused, SparkctlError, suggest
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.fleet import problem_list, refuse_unreachable
from sparkctl.tasks import together
from sparkctl.units import GIB, show_amount
from sparkctl.weights.builds import BuildTransfer
from sparkctl.weights.images import ImageTransfer
from sparkctl.weights.items import Item
from sparkctl.weights.missing import needs_work
from sparkctl.weights.models import ModelTransfer
from sparkctl.weights.session import TransferSession
from sparkctl.weights.transfer import SyncOptions, Transfer
from sparkctl.wire.codec import encode
from sparkctl.wire.weights import Room

# Ranks and the guard must still be able to write their logs.
HEADROOM = GIB
RESUME_HINT = "what has arrived is kept, and the next sync goes on from there"
TRANSFERS: dict[str, type[Transfer]] = {
    "model": ModelTransfer,
    "image": ImageTransfer,
    "build": BuildTransfer,
}


class Syncing:
    def __init__(self, session: TransferSession, items: Sequence[Item], options: SyncOptions) -> None:
        self.session, self.items, self.options = session, items, options
        self.transfers: list[Transfer] = []

    @property
    def required_nodes(self) -> list[str]:
        """As at a launch, `up --sync` does not wait for a node that only `base` uses."""
        each = (item.own_nodes if self.options.only_missing else item.nodes for item in self.items)
        return list(dict.fromkeys(filter(None, [*itertools.chain(*each), self.options.source])))

    @property
    def copies(self) -> list[Document]:
        return [encode(copy) for transfer in self.transfers for copy in transfer.completed]

    @property
    def to_write(self) -> set[str]:
        return {transfer.item.name for transfer in self.transfers if transfer.targets}

    async def plan(self) -> None:
        """It changes nothing, and raises if the sync would not work."""
        session, options = self.session, self.options
        if (source := options.source) is not None and source not in session.fleet:
            raise ConfigError(f'--from: there is no node "{source}"; {suggest(source, session.fleet)}')
        refuse_unreachable(await session.connect(self.required_nodes))
        items = await together(map(self._if_missing, self.items)) if options.only_missing else self.items
        self.transfers = [TRANSFERS[item.kind](session, item, options) for item in items if item]
        for transfer in self.transfers:
            await self._plan(transfer)
            self.transfers += (ModelTransfer(session, item, options) for item in transfer.further_items())
        self.transfers = [transfer for transfer in self.transfers if not transfer.is_skipped]
        await _check_room(session, self.transfers)

    async def _plan(self, transfer: Transfer) -> None:
        try:
            await transfer.plan()
        except Refused as error:
            if transfer.item.own_nodes or not self.options.only_missing:
                raise
            transfer.is_skipped = True
            transfer.leave(f"{transfer.item.name}, which `base` needs, is left as it is: {error}")

    async def _if_missing(self, item: Item) -> Item | None:
        item = dataclasses.replace(item, nodes=await self.session.answering(item.nodes))
        answers = await self.session.find(item, item.nodes)
        return item if answers.failures or needs_work(item, answers.replies) else None

    async def run(self) -> None:
        try:
            for transfer in self.transfers:
                await transfer.run()
            for transfer in self.transfers:
                if transfer.item.kind != "build" or not transfer.left:
                    await _confirm(self.session, transfer.item)
        except SparkctlError as error:
            raise SparkctlError(f"{error}\n  {RESUME_HINT}") from error

    def report(self) -> Document:
        items = ((transfer.item, tuple(transfer.left)) for transfer in self.transfers)
        synced = tuple(SyncedItem(item.kind, item.name, tuple(item.nodes), left) for item, left in items)
        document: Document = encode(Synced(self.options.profile, True, synced, ()))
        return document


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
