"""Says whose the nodes are, if this daemon has run nothing and another controls them.

Its own empty answer, such as "No workload has run yet", would be untrue of the cluster. Scripts rely on that answer
and its exit code, so the advice comes beside it.
"""

import asyncio
import contextlib

from sparkctl.cluster.context import Context
from sparkctl.cluster.nodes import STATE_TIMEOUT
from sparkctl.cluster.other_controller import controller_of, taken_by_another
from sparkctl.errors import ConfigError, Refused

# Each route, with the command to give the other controller.
COMMANDS = {
    **{name: name for name in ("logs", "releases", "history", "jobs", "scoreboard", "test", "bench")},
    **{name: name for name in ("restart", "rollback", "back")},
    **dict.fromkeys(("release", "diff", "mark", "note"), "releases"),
    **dict.fromkeys(("incidents", "incident"), "why"),
    **dict.fromkeys(("job", "retry"), "jobs"),
    "follow_logs": "logs -f",
    "dry_run_rollback": "rollback --dry-run",
    "gateway_requests": "gateway requests",
    "pause": "pause",
}


async def advice_if_elsewhere(context: Context, route: str, request: object | None) -> str | None:
    """Refuse `pause` and `resume`, whose success would make the owner trust a supervision that goes on as before."""
    if route not in COMMANDS or context.store.layers or context.store.releases.count():
        return None
    nodes = context.nodes
    with contextlib.suppress(ConfigError):  # the handler says that, if it needs the file
        context.config.read_or_last_valid()
    states = dict(nodes.states)

    async def ask(node: str) -> None:
        states.update((await nodes.fetch_states([node])).replies)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(STATE_TIMEOUT):
            await asyncio.gather(*(ask(node) for node in nodes if not states))
    taken = {
        node: states[node] for node in nodes if node in states and nodes.has_other_controller(states[node])
    }
    # If this machine's own database was lost, an empty answer is all that there is.
    if not taken or not controller_of(context, taken).options:
        return None
    advice = taken_by_another(
        context, taken, COMMANDS[route] if getattr(request, "paused", True) else "resume"
    )
    if route == "pause":
        raise Refused(advice)
    return advice
