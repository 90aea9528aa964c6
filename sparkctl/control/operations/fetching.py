"""Runs `sync`, and the first part of `up --sync`.

It claims no node and no layer, so it is never in the way of a `down` or a recovery. It has its own connections, so
that bulk never delays supervision. The store has only its request: the files on the nodes say how far it has come.
"""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from sparkctl.api.requests import HubLogin, Sync, Up
from sparkctl.cluster.context import Context
from sparkctl.control.operations import plans
from sparkctl.control.operations.transfer_progress import TransferProgress
from sparkctl.control.running_operation import RunningOperation
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Refused, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.node.files import write_atomically
from sparkctl.remote.fleet import Fleet
from sparkctl.store.records import PROFILE, Operation, OperationKind
from sparkctl.store.wanted import added_layer
from sparkctl.tasks import Changes, poll
from sparkctl.units import show_time
from sparkctl.weights.hub_login import read_hub_login
from sparkctl.weights.items import Item, items_for, items_of
from sparkctl.weights.session import TransferSession
from sparkctl.weights.sync import RESUME_HINT, Syncing
from sparkctl.weights.transfer import SyncOptions
from sparkctl.wire.weights import EndSync, Hub

# Long enough for a reboot, or for a laptop to find its network again.
WAITS_FOR_A_NODE = 15 * 60.0
RETRY_AFTER = 5.0
MAX_INTERRUPTIONS = 50
# A proxy's address may hold a password.
SECRET_FIELDS = ("hub_token", "hub_proxy")
SWITCHES = (OperationKind.UP, OperationKind.ROLLBACK, OperationKind.BACK, OperationKind.DOWN)


def _token_file(context: Context, operation: int) -> Path:
    return context.home.state / f"hub-token-{operation}"


def keep_token(context: Context, operation: int, login: HubLogin) -> None:
    """The next daemon needs the token to go on. It stays out of the database, which owners copy and share."""
    if login.hub_token or login.hub_proxy:
        secrets = json.dumps([login.hub_token, login.hub_proxy]).encode()
        write_atomically(_token_file(context, operation), secrets, mode=0o600)


def forget_tokens(context: Context, but_of: Collection[int]) -> None:
    kept = {_token_file(context, operation) for operation in but_of}
    for file in set(context.home.state.glob("hub-token-*")) - kept:
        file.unlink(missing_ok=True)


def refuse_if_overruled(context: Context, waiting: Operation, request: Up) -> None:
    """An `up` must not undo, hours afterwards, a later command that has switched or stopped the profile."""
    for later in context.store.operations.after(waiting.id):
        has_run = later.kind in SWITCHES and not later.automatic and later.options.only is not None
        stops_all = later.kind is OperationKind.DOWN and (not later.own or len(later.own) > 1)
        is_about_it = (added_layer(request.profile or "") if request.add else PROFILE) in later.own
        if has_run and (stops_all or is_about_it):
            command = shlex.join(["sparkctl", "up", request.profile or "", *["--add"] * request.add])
            raise Refused(
                f"{request.profile} has its files, but was not started, because `{later.kind}` "
                f"(operation {later.id}) was given in the meantime; to start it, run `{command}`"
            )


class _Interrupted(Exception):
    """A node was lost on the way, and another attempt may succeed."""

    def __init__(self, error: SparkctlError, required: Collection[str]) -> None:
        self.error, self.required = error, required


class Fetching:
    """The fetching of one operation."""

    def __init__(self, run: RunningOperation, request: Sync | Up, others: "Fetches") -> None:
        self.run, self.context, self.request, self._others = run, run.context, request, others
        self.profile = request.profile or ""
        self.names: set[str] = set()
        """What it may write, which no other sync may write at the same time."""
        self.result: Document | None = None
        self._name = f"{run.context.store.cluster_id}-{run.operation}"
        self._destinations: set[str] = set()
        self._copies: list[Document] = []
        self._is_resumed = self._has_begun = run.last_number > 0
        self.progress = TransferProgress(run)

    async def fetch(self) -> None:
        items = await self._read_items()
        options = SyncOptions(self.profile, hub=await self._hub(), only_missing=isinstance(self.request, Up))
        if isinstance(self.request, Sync):
            options = options._replace(source=self.request.from_, include=self.request.include)
        await self._others.wait_for_turn(self, {item.name for item in items})
        for interruptions in itertools.count(1):
            try:
                self.result = await self._attempt(items, options)
            except _Interrupted as interruption:
                if interruptions == MAX_INTERRUPTIONS:
                    raise interruption.error from None
                await self._wait_for(interruption.required)
                items = await self._read_items()
            else:
                return

    async def _read_items(self) -> list[Item]:
        context, request = self.context, self.request
        await context.config.settle_names()
        if isinstance(request, Sync):
            items = items_of(context.home, context.config.read_for_placing(), request.profile)
        else:
            proposal = await plans.propose(context, request)
            plans.require_possible(context, proposal)
            items = items_for(placed for release in proposal.fresh.values() for placed in release.own)
            self.profile = next((one.profile for one in proposal.fresh.values()), self.profile)
        self.run.stored.headline = (
            f"sync {self.profile}" if isinstance(request, Sync) else f"up {self.profile} --sync"
        )
        for item in (item for item in items if item.kind == "build"):
            item.launched = self._last_launched(item)
        return items

    def _last_launched(self, item: Item) -> dict[str, str]:
        store, contents = self.context.store, dict[str, str]()
        for entry in sorted(store.releases.entries(), key=lambda entry: entry.used):
            for placed in store.release(entry.id).everything:
                if placed.settings.build == item.placed.settings.build:
                    ranks = {node: placed.node_names.index(node) for node in placed.pins}
                    own = {node: users[0].rank for node, users in item.users.items()}
                    # The head and a worker may run different programs of the build.
                    alike = (node for node in ranks if node in own and bool(ranks[node]) == bool(own[node]))
                    contents |= {node: build for node in alike if (build := placed.pins[node].build)}
        return contents

    async def _hub(self) -> Hub:
        token = proxy = None
        with contextlib.suppress(FileNotFoundError):
            token, proxy = json.loads(_token_file(self.context, self.run.operation).read_bytes())
        if self.request.hub_endpoint is not None:
            return Hub(self.request.hub_endpoint.rstrip("/"), token, proxy)
        own = await asyncio.to_thread(read_hub_login)
        return Hub(own.endpoint, token or own.token, proxy or own.proxy)

    async def _attempt(self, items: Sequence[Item], options: SyncOptions) -> Document:
        nodes = self.context.nodes
        # It is the owner's order, which a node obeys whichever daemon controls its ranks.
        fleet = Fleet(dataclasses.replace(nodes.access, cluster=None), nodes.new_client)
        fleet.follow({node.name: node for node in self.context.config.current.nodes})
        session = TransferSession(fleet, self.progress, self._name)
        syncing = Syncing(session, items, options)
        try:
            await syncing.plan()
            self._others.narrow(self, syncing.to_write)
            if syncing.to_write or isinstance(self.request, Sync):
                self.accept()
            await syncing.run()
        except SparkctlError as error:
            # A node that is away from the start is a refusal. One that goes away later is waited for.
            lost = await session.lost_nodes(syncing.required_nodes if self._has_begun else ())
            if isinstance(error, ConfigError) or not lost:
                raise
            self.accept()
            message = f"lost the connection to {', '.join(lost)}; the sync goes on when it is back"
            self.run.report(EventKind.WAITING, message)
            raise _Interrupted(error, syncing.required_nodes) from error
        finally:
            self._has_begun = self._has_begun or self.run.stored.accepted
            self._copies += syncing.copies
            self._destinations |= {fleet[node].node.destination for node in session.tried}
            await fleet.close()
        return syncing.report() | {"copies": self._copies}

    async def _wait_for(self, required: Collection[str]) -> None:
        await asyncio.sleep(RETRY_AFTER)
        nodes = self.context.nodes
        async for _ in poll(WAITS_FOR_A_NODE, slowest=RETRY_AFTER):
            if not (away := (await nodes.fetch_states([one for one in required if one in nodes])).failures):
                return
        node, why = next(iter(away.items()))
        raise SparkctlError(
            f"cannot go on with the sync: {node} has not answered for {show_time(WAITS_FOR_A_NODE)} ({why})\n"
            f"  {RESUME_HINT}"
        )

    def accept(self) -> None:
        """From here on the command need not stay."""
        if not (run := self.run).stored.accepted:
            run.stored.accepted = True
            self.context.store.save(run.stored)
            self.context.events.record(EventKind.OPERATION, run.stored.headline)
            run.publish({"accepted": run.operation})

    async def clean_up(self, ending: str) -> None:
        """End its agents, which would otherwise finish their downloads, and those that an earlier daemon left."""
        _token_file(self.context, self.run.operation).unlink(missing_ok=True)
        if self.run.stored.accepted:  # so nobody may be watching
            self.context.events.record(EventKind.OPERATION, f"sync {self.profile}: {ending}".splitlines()[0])
        nodes = self.context.nodes
        used = [
            name
            for name, one in nodes.items()
            if self._is_resumed or one.node.destination in self._destinations
        ]
        ended = await nodes.ask_each({name: EndSync(self._name) for name in used if not nodes[name].problem})
        for node in used if self.run.stored.cancel_requested else ():
            if not ended.replies.get(node):
                self.progress.warn(
                    f"{node} does not answer, so a download that it had begun may go on to its end"
                )


class Fetches:
    """The operations that are fetching. Two that would write the same model, image or build take turns."""

    def __init__(self) -> None:
        self._all: list[Fetching] = []
        self._changes = Changes()

    @contextlib.contextmanager
    def of(self, run: RunningOperation, request: Sync | Up) -> Iterator[Fetching]:
        self._all.append(fetching := Fetching(run, request, self))
        try:
            yield fetching
        finally:
            self._all.remove(fetching)
            self._changes.announce()

    def profile_of(self, run: RunningOperation) -> str | None:
        return next((one.profile for one in self._all if one.run is run), None)

    def narrow(self, fetching: Fetching, names: set[str]) -> None:
        """Let others have what a sync has found whole, such as the models of `base`."""
        fetching.names = names
        self._changes.announce()

    async def wait_for_turn(self, fetching: Fetching, names: set[str]) -> None:
        while other := next((one for one in self._all if one.names & names), None):
            changed = self._changes.subscribe()
            if other.run.stored.accepted:  # else it may yet find that it need not write them
                fetching.accept()
            message = (
                f"waiting for operation {other.run.operation}, which is syncing {min(other.names & names)}"
            )
            fetching.progress.tell(message)
            await changed.wait()
        fetching.names = names
