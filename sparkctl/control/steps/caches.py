"""Makes each rank's kernel cache ready for a start."""

from collections.abc import Sequence

from sparkctl.control.running_operation import RunningOperation
from sparkctl.engines.signatures import Cure
from sparkctl.event_kinds import EventKind
from sparkctl.plan.caches import COMPILING_ENGINES
from sparkctl.plan.ranks import RankPlan
from sparkctl.plan.release import Group
from sparkctl.policy.caches import keeps_tuning
from sparkctl.store.records import Launch
from sparkctl.tasks import together
from sparkctl.wire.caches import ClearTuning, OpenCache


async def open_caches(
    run: RunningOperation, group: Group, launch: Launch, plans: Sequence[RankPlan], failed: Sequence[Launch]
) -> None:
    """Prepare the ranks' caches, and set `launch.cold`. `failed` holds this launch's earlier attempts."""
    placed, context = group.workload, run.context
    compiles = placed.engine.name in COMPILING_ENGINES
    asked = run.options.empty_cache and not failed
    is_last = len(failed) + 1 == placed.settings.launch_attempts
    # A compile that was cut off can leave a bad file.
    suspected = compiles and bool(failed) and (is_last or failed[-1].cure == Cure.KERNELS.name)
    cached = [(context.nodes[plan.node], plan.spec.cache, plan.image) for plan in plans if plan.spec.cache]
    states = await together(
        client.ask(OpenCache(folder, image, empty=asked or suspected, put_back=not asked))
        for client, folder, image in cached
    )
    launch.cold = compiles and any(state.is_empty for state in states)
    if (asked or suspected) and any(state.is_empty for state in states):
        why = "as asked" if asked else "in case the kept one is damaged"
        run.record(EventKind.KERNEL_CACHE, f"starting with an empty kernel cache, {why}", workload=group.name)
    before = [one for one in context.store.launches() if one.group == group.name and one.id < launch.id]
    if len(plans) > 1 and not keeps_tuning(states, after_a_stall=bool(before) and before[-1].stalled):
        await together(client.ask(ClearTuning(folder)) for client, folder, _ in cached)
        why = "because ranks whose cached tuning differs would wait for each other for ever"
        run.record(EventKind.KERNEL_CACHE, f"its kernel tuning is done again, {why}", workload=group.name)
