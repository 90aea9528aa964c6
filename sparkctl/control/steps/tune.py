"""Sets `vm.min_free_kbytes` and the GPU clock cap on a node."""

from sparkctl.cluster.context import Context
from sparkctl.control.progress import Recorder
from sparkctl.event_kinds import EventKind
from sparkctl.remote.node import NodeClient
from sparkctl.wire.requests import Tune

TUNE_DEADLINE = 60.0


async def tune(context: Context, recorder: Recorder, client: NodeClient) -> None:
    """Apply both settings. They last until the node reboots, and applying them twice changes nothing."""
    request = Tune(context.config.current.kernel_min_free, client.node.clock_cap_mhz)
    if request != Tune():
        tuned = await client.ask(request, TUNE_DEADLINE)
        for kind, sentences in ((EventKind.TUNED, tuned.changes), (EventKind.WARNING, tuned.problems)):
            for sentence in sentences:
                recorder.record(kind, sentence, node=client.node.name)
