"""Makes this daemon the nodes' controller. The new goal is stored first, so that no old one is acted on."""

from sparkctl.control.running_operation import RunningOperation
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.wire.requests import TakeOver
from sparkctl.wording import counted


async def take_over(run: RunningOperation) -> None:
    context, store = run.context, run.context.store
    answers = await context.nodes.ask_each(dict.fromkeys(context.nodes, TakeOver(store.cluster_id)))
    # Read only now, when the other controller can start nothing more.
    afterwards = await context.nodes.fetch_states(answers.replies)
    known = (state.controller for state in afterwards.replies.values() if state.controller)
    store.skip_to_generation(max((number for one in known for number in one.generations.values()), default=0))
    for node, count in answers.replies.items():
        message = f"this sparkctl controls the node now, and found {counted(count, 'rank')} of the previous one there"
        run.record(EventKind.TAKE_OVER, message, node=node)
    for node, reason in (answers.failures | afterwards.failures).items():
        raise SparkctlError(
            f"cannot take {node} over: {reason}; run the same command again once that is mended"
        )
