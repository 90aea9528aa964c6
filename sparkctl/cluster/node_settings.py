"""Works out the settings of each node's memory guard."""

from typing import Any

from sparkctl.cluster.context import Context
from sparkctl.remote.node import NodeClient
from sparkctl.store.wanted import Wanted
from sparkctl.wire.guard import GuardSettings


def guard_settings(context: Context, client: NodeClient, wanted: Wanted | None = None) -> GuardSettings:
    """Merge the settings: the profile's win over the node's and the cluster's."""
    wanted = wanted or context.goals.wanted
    chosen: dict[str, Any] = {}
    for guard in filter(
        None, (context.config.current.guard, client.node.guard, wanted.guard(client.node.name))
    ):
        chosen |= {name: value for name, value in guard if value is not None}
    # What is on its way out keeps its class until it is gone.
    leaving = filter(None, map(context.goals.placed, context.store.live_launches()))
    everything = (*leaving, *wanted.declared.values(), *(group.workload for group in wanted.jobs))
    return GuardSettings(**chosen, classes={placed.name: placed.settings.class_ for placed in everything})
