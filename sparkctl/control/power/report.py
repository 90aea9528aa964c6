"""Describes the plugs and the witness. It asks `decide` what would happen if each node froze now."""

from sparkctl.api.power import PlugStatus, PowerStatus, WitnessStatus
from sparkctl.cluster.context import Context
from sparkctl.cluster.plugs import cuts_ago, daemons_node, plugged, proof_of, read_plug
from sparkctl.config.cluster import Node
from sparkctl.control.power.watch import PowerWatch
from sparkctl.control.power.witness import WitnessKeeper
from sparkctl.node.power.decision import Case, Frozen, decide, recent_cuts
from sparkctl.store.power import PowerRecords
from sparkctl.tasks import together
from sparkctl.wire.power import Sight


async def power_status(context: Context, watch: PowerWatch, keeper: WitnessKeeper) -> PowerStatus:
    notes = [context.config.read_or_last_valid()]
    cluster, power = context.config.current, context.config.current.power
    plugs = await together(_plug(context, node, watch, keeper) for node in plugged(context).values())
    witness = None
    if cluster.witness:
        witness = WitnessStatus(
            cluster.witness.node, daemons_node(context), keeper.report is not None, keeper.problem
        )
    warnings = tuple(filter(None, [*notes, *(power.warnings if plugs else ())]))
    rules = (power.after, power.off_for, power.limit, power.window, power.cure_stuck_clock)
    return PowerStatus(tuple(plugs), watch.operations.cycling, witness, *rules, warnings)


async def _plug(context: Context, node: Node, watch: PowerWatch, keeper: WitnessKeeper) -> PlugStatus:
    assert node.power is not None
    name, reading = node.name, await read_plug(node.power)
    record, proof = PowerRecords(context.store).of(name), proof_of(context, name)
    rules, is_own = context.config.current.power.rules, name == daemons_node(context)
    is_seen = keeper.report and keeper.report.has_sight if is_own else record.seen_by
    case = Case(
        name,
        Frozen(rules.after, (Sight.STALLS,) if is_seen else ()),
        rules,
        reading,
        proof.identity if proof else None,
        paused=context.store.paused,
        updating=record.condition.updating if record.condition else None,
        feeds_the_cutter=is_own and keeper.report is None,
        is_anothers=record.is_anothers,
        cuts_ago=cuts_ago(context, name),
    )
    verdict, held = decide(case), name in watch.nodes and watch.nodes[name].held
    is_proven = bool(proof and (reading.error or reading.identity == proof.identity))
    return PlugStatus(
        name,
        node.power.label,
        reading.error,
        is_on=None if reading.error else reading.is_on,
        watts=reading.watts,
        has_timer=reading.has_timer if reading.is_on else None,
        proven=is_proven,
        proven_at=proof.time if proof and is_proven else None,
        cuts=recent_cuts(rules, case.cuts_ago),
        runs_the_daemon=is_own,
        obstacle=held or (verdict.reason if verdict.off_for is None else None),
    )
