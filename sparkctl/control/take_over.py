"""Has the nodes take their orders from here. The new goal is stored first, so no old one is acted on."""

from sparkctl.control.run import Run
from sparkctl.errors import SparkctlError
from sparkctl.wire.requests import TakeOver


async def take_over(run: Run) -> None:
    world, store = run.world, run.world.store
    answers = await world.fleet.each(world.fleet, lambda client: client.ask(TakeOver(store.cluster_id)))
    # Read only now, when the other controller can start nothing more.
    afterwards = await world.look(answers.replies)
    known = (news.controller for news in afterwards.replies.values() if news.controller)
    store.skip_to_generation(max((number for one in known for number in one.generations.values()), default=0))
    for node, count in answers.replies.items():
        message = f"takes its orders from here now, with {count} rank(s) of the other's"
        run.say("take-over", message, node=node)
    for node, reason in (answers.failures | afterwards.failures).items():
        raise SparkctlError(f"cannot take {node} over: {reason}; run the same command again when it is fit")
