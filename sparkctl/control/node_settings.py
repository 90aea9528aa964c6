"""What is set on a node itself: the guard's thresholds, `vm.min_free_kbytes` and the clock cap."""

from typing import Any

from sparkctl.control.run import Run
from sparkctl.control.world import World
from sparkctl.plan.release import Release
from sparkctl.remote.node import NodeClient
from sparkctl.wire.guard import GuardSettings
from sparkctl.wire.requests import Tune

TUNE_DEADLINE = 60.0


def guard_settings(world: World, client: NodeClient, release: Release | None = None) -> GuardSettings:
    """The profile's over the node's over the cluster's. The profile is the wanted one unless it is given."""
    if release is None and (wanted := world.store.wanted):
        release = world.store.release(wanted.release)
    chosen: dict[str, Any] = {}
    for guard in filter(None, (world.cluster.guard, client.node.guard, release and release.guard)):
        chosen |= {name: value for name, value in guard if value is not None}
    # What is on its way out keeps its class until it is gone.
    leaving = filter(None, map(world.placed, world.store.live_launches()))
    classes = {
        placed.name: placed.settings.class_ for placed in (*leaving, *(release.everything if release else ()))
    }
    return GuardSettings(**chosen, classes=classes)


async def tune(run: Run, client: NodeClient) -> None:
    """Both settings end with the boot, and applying them twice does nothing."""
    request = Tune(run.world.cluster.kernel_min_free, client.node.clock_cap_mhz)
    if request != Tune():
        tuned = await client.ask(request, TUNE_DEADLINE)
        for kind, sentences in (("tuned", tuned.changes), ("warning", tuned.problems)):
            for sentence in sentences:
                run.say(kind, sentence, node=client.node.name)
