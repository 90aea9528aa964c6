"""Measures each rail, one at a time, since a link that carries 13 Gb/s still says 200."""

from collections.abc import AsyncIterator

from sparkctl.checks.input import CheckInput, Speed
from sparkctl.checks.rails import hops_of
from sparkctl.cluster.context import Context
from sparkctl.errors import Refused
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.roce import perftest
from sparkctl.roce.paths import Hop
from sparkctl.tasks import in_background, poll
from sparkctl.wire.requests import Execute, Executed, FindListeners

DEADLINE = 15.0


def nodes_used(inputs: CheckInput) -> list[str]:
    return list(dict.fromkeys(hop.node for hop in hops_of(inputs)))


async def measure(context: Context, inputs: CheckInput) -> AsyncIterator[Speed]:
    # One direction is enough for a pair, whose two hops are the same cable.
    cables = {frozenset((hop.rail.address, hop.far.address)): hop for hop in reversed(hops_of(inputs))}
    if not cables:
        reason = "no rail joins two of these nodes; `sparkctl preflight` says why"
        raise Refused(f"cannot measure the bandwidth: {reason}")
    for node, facts in inputs.facts.items():
        in_use = any(node in (hop.node, hop.peer) for hop in cables.values())
        if in_use and any(rank.running for rank in facts.ranks):
            advice = "run `sparkctl down --all` first"
            raise Refused(f"cannot measure the bandwidth while a workload runs on {node}; {advice}")
    for hop in reversed(cables.values()):
        try:
            ended = await _run_both_ends(context, hop)
            gigabits = perftest.parse_gigabits(ended.output)
            error = " ".join(ended.output.split())[-200:] if ended.code else "ib_write_bw printed no result"
        except (Unreachable, AgentError) as failure:
            gigabits, error = None, str(failure)
        yield Speed(hop.node, hop.rail.hca, hop.peer, gigabits, error if gigabits is None else None)


async def _run_both_ends(context: Context, hop: Hop) -> Executed:
    near, far = context.nodes[hop.node], context.nodes[hop.peer]
    async with in_background(far.ask(Execute(perftest.command(hop.far), DEADLINE), DEADLINE + 5)) as server:
        # A connection would count as its one client, so the kernel's table says when it listens.
        async for _ in poll(DEADLINE):
            if server.done():
                return server.result()
            listeners = (await far.ask(FindListeners((perftest.PORT,)))).found or ()
            if any(one.address in (hop.far.address, "0.0.0.0", "::") for one in listeners):
                break
        ended = await near.ask(Execute(perftest.command(hop.rail, hop.far.address), DEADLINE), DEADLINE + 5)
        await server  # the next rail needs its port
        return ended
