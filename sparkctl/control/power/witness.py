"""Keeps the witness at its post: sends its orders, which also say that the daemon lives, and hears its report."""

import asyncio
import dataclasses
import math
from collections.abc import Iterator

from sparkctl.cluster.context import Context
from sparkctl.cluster.plugs import cuts_ago, daemons_node, plug_of, plugged, proof_of
from sparkctl.cluster.secrets import read_url
from sparkctl.control.power.neighbours import read_condition, whereabouts
from sparkctl.control.power.operations import PowerOperations
from sparkctl.errors import ConfigError
from sparkctl.event_kinds import EventKind
from sparkctl.node.power.decision import DaemonsTurn
from sparkctl.plan.release import nodes_of
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.power import PowerRecords, WitnessLink
from sparkctl.store.records import Event
from sparkctl.tasks import wait_for_event
from sparkctl.wire.power import InstructWitness, Receiver, WitnessOrders, WitnessReport

# Events come in bursts, and a pause must reach the witness at once.
QUICKEST = 0.5


def is_needed(context: Context, node: str) -> bool:
    wanted = context.goals.wanted
    displaced = (group for group, _ in wanted.displaced.values())
    return node in nodes_of([*wanted.groups, *wanted.jobs, *wanted.services, *displaced])


def daemons_turn(context: Context, node: str) -> DaemonsTurn | None:
    if (link := PowerRecords(context.store).witness) is None or not link.could_cut:
        return None
    is_of_this_boot = link.contact is not None and link.controller_boot == context.store.clock.boot
    return DaemonsTurn(
        context.now() - (link.contact or 0) if is_of_this_boot else math.inf, node == link.node
    )


class WitnessKeeper:
    def __init__(self, context: Context, operations: PowerOperations) -> None:
        self.context, self.operations, self.records = context, operations, PowerRecords(context.store)
        self.report: WitnessReport | None = None
        self.problem: str | None = None

    async def run_forever(self) -> None:
        context = self.context
        while True:
            added, began = context.events.added.subscribe(), context.now()
            try:
                await self._keep()
            except (Unreachable, AgentError, ConfigError) as error:
                self.report, self.problem = None, str(error)
            except Exception as error:  # a full disk under the store must not end the daemon
                context.problems.report_error("cannot update the witness", error)
            context.problems.set("witness", self.problem and f"the witness cannot do its job: {self.problem}")
            has_one = context.config.current.witness is not None
            await wait_for_event(
                added if has_one else asyncio.Event(), context.config.current.power.rules.interval
            )
            await asyncio.sleep(max(0.0, QUICKEST - (context.now() - began)))

    async def _keep(self) -> None:
        context, link = self.context, self.records.witness
        setting, own = context.config.current.witness, daemons_node(context)
        wanted = setting.node if setting and own not in (None, setting.node) else None
        self.problem = None
        if setting and not wanted and context.nodes.states.keys() >= context.nodes.keys():
            self.problem = "it is the daemon's own Spark" if own else "the daemon does not run on a Spark"
        if link and link.node != wanted and (own or not setting):
            await self._dismiss(link)
        elif wanted and own and wanted in context.nodes.states:
            await self._instruct(link or WitnessLink(wanted), own)
        elif wanted:
            self.report = None

    async def _dismiss(self, link: WitnessLink) -> None:
        """Tell a former witness to stop. One that is unreachable may still cut, so it is remembered until told."""
        self.report = None
        if link.node in self.context.nodes.states:
            await self.context.nodes[link.node].ask(InstructWitness(None))
        if link.node in self.context.nodes.states or link.node not in self.context.nodes:
            self.records.set_witness(None)

    async def _instruct(self, link: WitnessLink, own: str) -> None:
        context = self.context
        await read_condition(context, own)
        orders, sent = self._orders(link, own), context.now()
        could_cut = orders.plug is not None
        if could_cut and not link.could_cut:
            self.records.set_witness(link := dataclasses.replace(link, could_cut=True))
        report = await context.nodes[link.node].ask(InstructWitness(orders))
        deeds = [deed for deed in report.deeds if deed.number > link.acknowledged]
        acknowledged = max([link.acknowledged, *(deed.number for deed in deeds)])
        with context.store.transaction():
            self.records.set_witness(
                WitnessLink(link.node, sent, context.store.clock.boot, could_cut, acknowledged)
            )
            for deed in deeds:
                ago = max(0.0, report.now - deed.time)
                kind = EventKind.POWER if deed.kind == "cut" else EventKind.WITNESS
                message = f"{deed.message} (reported by the witness on {link.node})"
                context.events.add(Event(context.store.clock.wall() - ago, kind, own, None, message))
                if deed.kind == "cut":
                    self.records.spend(own, context.now() - ago, orders.rules.window)
                    self.records.change(own, last_cut=context.store.clock.wall() - ago)
        self.report = report
        if report.has_sight is False:
            self.problem = (
                f"{link.node} gets no SSH banner from {own} over the fabric, so it will not cut its power"
            )
        elif report.plug_error:
            self.problem = f"{link.node} cannot use the plug of {own}: {report.plug_error}"
        elif not orders.receivers:
            self.problem = (
                self.problem or "it has no way to notify you; give `witness` a `url_file` in cluster.yaml"
            )

    def _orders(self, link: WitnessLink, own: str) -> WitnessOrders:
        """Build the witness's orders, even if a secret is unreadable, since they also carry a pause."""
        context, condition = self.context, self.records.of(own).condition
        node, proof = plugged(context).get(own), proof_of(context, own)
        plug, receivers = None, list[Receiver]()
        try:
            receivers += self._receivers()
            plug = plug_of(node.power) if node and node.power and proof else None
        except ConfigError as error:
            self.problem = str(error)
        return WitnessOrders(
            own,
            whereabouts(context, own),
            context.config.current.power.rules,
            tuple(receivers),
            plug,
            proof.identity if proof else None,
            paused=context.store.paused,
            updating=condition.updating if condition else None,
            is_needed=is_needed(context, own),
            other_cycle=self.operations.cycling,
            cuts_ago=cuts_ago(context, own),
            has_rival=link.node in plugged(context),
            acknowledged=link.acknowledged,
        )

    def _receivers(self) -> Iterator[Receiver]:
        cluster = self.context.config.current
        if cluster.witness and cluster.witness.url_file:
            yield Receiver(read_url("the witness", cluster.witness.url_file))
        else:
            yield from filter(None, map(plain_receiver, cluster.notify))


def plain_receiver(url: str) -> Receiver | None:
    """Turn an apprise URL into a plain one, for the two services that take a bare POST."""
    scheme, _, rest = url.partition("://")
    service, is_secure = scheme.lower().removesuffix("s"), scheme.lower().endswith("s")
    if service not in ("ntfy", "json") or "?" in rest:
        return None
    if service == "ntfy" and "/" not in rest.strip("/"):  # a topic alone is on the public server
        return Receiver(f"https://ntfy.sh/{rest.strip('/')}")
    return Receiver(f"{'https' if is_secure else 'http'}://{rest}", is_json=service == "json")
