"""Works out the settings of each node's memory guard."""

from typing import Any

from sparkctl.cluster.context import Context
from sparkctl.plan.release import Release
from sparkctl.remote.node import NodeClient
from sparkctl.wire.guard import GuardSettings


def guard_settings(context: Context, client: NodeClient, release: Release | None = None) -> GuardSettings:
    """Merge the settings: the profile's (by default the wanted one) win over the node's and the cluster's."""
    release = release or context.goals.wanted_release()
    chosen: dict[str, Any] = {}
    for guard in filter(None, (context.config.current.guard, client.node.guard, release and release.guard)):
        chosen |= {name: value for name, value in guard if value is not None}
    # What is on its way out keeps its class until it is gone.
    leaving = filter(None, map(context.goals.placed, context.store.live_launches()))
    wanted = release.everything if release else ()
    classes = {placed.name: placed.settings.class_ for placed in (*leaving, *wanted)}
    return GuardSettings(**chosen, classes=classes)
