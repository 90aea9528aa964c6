"""Sets `vm.min_free_kbytes` and the GPU clock cap on a node."""

from sparkctl.control.running_operation import RunningOperation
from sparkctl.remote.node import NodeClient
from sparkctl.wire.requests import Tune

TUNE_DEADLINE = 60.0


async def tune(run: RunningOperation, client: NodeClient) -> None:
    """Both settings end with the boot, and applying them twice does nothing."""
    request = Tune(run.context.cluster.kernel_min_free, client.node.clock_cap_mhz)
    if request != Tune():
        tuned = await client.ask(request, TUNE_DEADLINE)
        for kind, sentences in (("tuned", tuned.changes), ("warning", tuned.problems)):
            for sentence in sentences:
                run.record(kind, sentence, node=client.node.name)
